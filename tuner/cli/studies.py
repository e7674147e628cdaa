"""The `tune`, `submit`, `worker` and `report` commands."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tuner.cli.console import (
    AllowImportOption,
    JsonOption,
    NameArgument,
    StorageOption,
    print_json,
    stderr,
    stdout,
)
from tuner.cli.flags import expand_spec_flags
from tuner.cli.progress import announce_compilation, exit_on_interrupt, show_progress
from tuner.spec.study import DEFAULT_STORAGE, MAX_WORKERS, SubmitSpec, TuneSpec

if TYPE_CHECKING:
    from tuner.service.plan import Plan
    from tuner.service.studies import WrittenOutputs

SourceArgument = Annotated[
    str, typer.Argument(metavar="DATA|STUDY.toml", help="A table, or a TOML study file.")
]


@expand_spec_flags
def tune_study(
    source: SourceArgument,
    flags: Annotated[dict[str, Any], TuneSpec],
    allow_import: AllowImportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a study locally, and write its model, trials and report.

    Running the same command again resumes the study.
    """
    from tuner.service import studies

    allowed = tuple(allow_import or ())
    with announce_compilation():
        plan, spec, storage = studies.prepare_study(source, flags, allowed)
        _show_plan(plan, as_json)
        resume = f"Interrupted. Study {plan.name} keeps its trials: run the same command to resume."
        with exit_on_interrupt(resume), show_progress(plan.objective.metric_name) as progress:
            outputs = studies.tune_study(plan, spec, storage, allowed, progress)
    _show_outputs(outputs, as_json)


@expand_spec_flags
def submit_study(
    source: SourceArgument,
    flags: Annotated[dict[str, Any], SubmitSpec],
    allow_import: AllowImportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store a study and its table in the database, for workers to run.

    Submit it again with more trials to continue it.
    """
    from tuner.service import studies

    with announce_compilation():
        plan, _, storage = studies.prepare_study(source, flags, tuple(allow_import or ()))
    _show_plan(plan, as_json)
    status = studies.submit_study(plan, storage)
    name = shlex.quote(status.name)
    if as_json:
        print_json({"study": status.name, "n_trials": status.finished, **asdict(status)})
    elif status.state == "finished":
        stdout.print(f"\n{name} is finished already. Submit it with more --trials to continue.")
    else:
        steps = {"Run it": "worker", "Watch it": f"status {name}", "Fetch it": f"report {name}"}
        lines = (f"{purpose:<12}tuner {command}" for purpose, command in steps.items())
        stdout.print("\n".join(["", f"Submitted {name}.", *lines]), soft_wrap=True)


def run_worker(
    storage: StorageOption = DEFAULT_STORAGE,
    workers: Annotated[
        int, typer.Option(min=-1, max=MAX_WORKERS, help="Processes, or -1 for one per core.")
    ] = 1,
    study: Annotated[str | None, typer.Option(metavar="NAME", help="Run only this study.")] = None,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit once no study is left to work on.")
    ] = False,
    allow_import: AllowImportOption = None,
) -> None:
    """Wait for submitted studies, and run them."""
    from tuner.service import studies

    allowed = tuple(allow_import or ())
    with exit_on_interrupt("Stopped. Finished trials are kept; any worker can resume the rest."):
        studies.run_worker(
            storage, n_jobs=workers, study=study, until_idle=until_idle, allow_import=allowed
        )


def fetch_outputs(
    name: NameArgument,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The directory. Default: tuner-out/NAME.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace another study's outputs in --out.")
    ] = False,
    storage: StorageOption = DEFAULT_STORAGE,
    allow_import: AllowImportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fetch a study's model, trials and report, even while it is running."""
    from tuner.service import studies

    allowed = tuple(allow_import or ())
    with announce_compilation():
        outputs = studies.fetch_outputs(
            storage, name, out=out, overwrite=overwrite, allow_import=allowed
        )
    _show_outputs(outputs, as_json)


def _show_plan(plan: Plan, as_json: bool) -> None:
    console = stderr if as_json else stdout
    console.print("\n".join(plan.format_description(min(console.width, 80))), soft_wrap=True)


def _show_outputs(outputs: WrittenOutputs, as_json: bool) -> None:
    from tuner.report.summary import format_summary

    result = outputs.result
    if not as_json:
        stdout.print(f"\n{format_summary(result, outputs.paths)}", soft_wrap=True)
        return
    print_json(
        {
            "study": result.study,
            "n_trials": result.n_trials,
            "best_params": result.chosen.setting,
            "cv_score": result.chosen.cv_score,
            "test_score": result.test and result.test.value,
            **{path.stem: path for path in outputs.paths},  # model, trials and report
            **asdict(result),
        }
    )
