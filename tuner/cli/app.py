"""Registers the commands, and converts their errors to a message and an exit code."""

import sys
from typing import Annotated, NoReturn

import typer

from tuner.cli import dashboard, models, status, studies
from tuner.cli.console import stderr
from tuner.errors import TunerError, escape_control_characters, format_with_flags, hide_passwords

app = typer.Typer(
    help="Tune a decision tree, or any scikit-learn estimator, on a table.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("tune")(studies.tune_study)
app.command("predict")(models.predict_table)
app.command("export")(models.export_model)
app.command("submit")(studies.submit_study)
app.command("worker")(studies.run_worker)
app.command("status")(status.show_status)
app.command("stop")(status.stop_study)
app.command("delete")(status.delete_study)
app.command("report")(studies.fetch_outputs)
app.command("dashboard")(dashboard.serve_dashboard)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"tuner {version('tuner')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def run_app() -> None:
    # A character that the terminal's encoding lacks must not abort the command.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="tuner", standalone_mode=False) or 0)
    except typer.TyperException as error:
        _exit_with_error(f"{error.format_message()} (see --help)", error.exit_code)
    except (TunerError, OSError) as error:
        _exit_with_error(format_with_flags(error))
    except MemoryError:
        _exit_with_error("out of memory. Use fewer workers, or a sample of the table.")


def _exit_with_error(message: str, exit_code: int = 1) -> NoReturn:
    # A URL that is passed as the wrong argument appears in a message about a file or a study.
    lines = hide_passwords(f"error: {message}").splitlines()
    stderr.print("\n".join(map(escape_control_characters, lines)), soft_wrap=True)
    sys.exit(exit_code)
