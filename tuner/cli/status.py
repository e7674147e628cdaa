"""The `status`, `stop` and `delete` commands."""

import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli.console import JsonOption, NameArgument, StorageOption, print_json, stdout
from tuner.errors import escape_control_characters
from tuner.spec.study import DEFAULT_STORAGE

if TYPE_CHECKING:
    from tuner.storage import StudyStatus

_REFRESH_SECONDS = 1.0
_MAX_LISTED_WORKERS = 6


def show_status(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: all.")] = None,
    live: Annotated[
        bool, typer.Option("--live", "--watch", help="Refresh until Ctrl-C, or until NAME ends.")
    ] = False,
    storage: StorageOption = DEFAULT_STORAGE,
    as_json: JsonOption = False,
) -> None:
    """Show progress, best score, rate, time left, failures and workers."""
    from rich.live import Live

    from tuner.service.control import poll_statuses

    redraws = live and stdout.is_terminal and not as_json
    view = Live(console=stdout, auto_refresh=False)
    with suppress(KeyboardInterrupt), view if redraws else nullcontext():
        for statuses in poll_statuses(storage, name):
            if as_json:
                documents = [_to_document(status) for status in statuses]
                print_json({"studies": documents} if name is None else documents[0])
            elif redraws:
                view.update(_format_statuses(statuses, name), refresh=True)
            else:
                stdout.print(_format_statuses(statuses, name), soft_wrap=True)
            if not live or (name is not None and statuses[0].state in ("ended", "finished")):
                return
            time.sleep(_REFRESH_SECONDS)


def stop_study(name: NameArgument, storage: StorageOption = DEFAULT_STORAGE) -> None:
    """Stop a study, and keep its trials.

    Running trials are still recorded. Submit or tune the study again to resume it.
    """
    from tuner.service import control

    status = control.stop_study(storage, name)
    action = "Stopped" if status.ending == "stopped" else "Nothing to stop in"
    stdout.print(f"{action} {name}: {status.finished:,} trials. tuner report fetches its model.")


def delete_study(name: NameArgument, storage: StorageOption = DEFAULT_STORAGE) -> None:
    """Remove a study, its trials and its table from the database."""
    from tuner.service import control

    stdout.print(f"Deleted {name} and its {control.delete_study(storage, name).finished:,} trials.")


def _to_document(status: StudyStatus) -> dict[str, object]:
    failures = [failure._asdict() for failure in status.failures]
    summary = {"study": status.name, "n_trials": status.finished}
    return summary | asdict(status) | {"failures": failures}


def _format_statuses(statuses: list[StudyStatus], name: str | None) -> str:
    if not statuses:
        return "No studies yet."
    return "\n".join(_format_overview(statuses) if name is None else _format_detail(statuses[0]))


def _format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align `rows` in columns. Cells are never wrapped or truncated, so names can be copied."""
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*map(escape_control_characters, row))
    lines = stdout.render_lines(table, stdout.options.update_width(sys.maxsize), pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def _format_overview(statuses: list[StudyStatus]) -> list[str]:
    header = ("Study", "State", "Trials", "Failed", "Best", "Rate", "Left", "Workers")
    rows = [
        (
            status.name,
            status.state + "!" * bool(status.problem),
            _format_trials(status),
            f"{status.failed:,}",
            _format_best_value(status),
            _format_rate(status) if status.state == "running" else "-",
            _format_time_left(status),
            str(len(status.workers)),
        )
        for status in statuses
    ]
    problems = (f"! {status.name}: {status.problem}" for status in statuses if status.problem)
    return [*_format_table([header, *rows]), *map(escape_control_characters, problems)]


def _format_detail(status: StudyStatus) -> list[str]:
    counts = {name: getattr(status, name) for name in ("pruned", "failed", "running", "queued")}
    other_counts = "".join(f", {count:,} {name}" for name, count in counts.items() if count)
    workers = ", ".join(status.workers[:_MAX_LISTED_WORKERS])
    ellipsis = ", ..." * (len(status.workers) > _MAX_LISTED_WORKERS)
    entries = [
        ("Study", status.name),
        ("State", _format_state(status)),
        ("Trials", f"{_format_trials(status)} ({status.complete:,} complete{other_counts})"),
        ("Best", f"{_format_best_value(status)} {status.metric or ''}"),
        ("Rate", _format_rate(status)),
        ("Time left", _format_time_left(status)),
        ("Workers", f"{len(status.workers)}: {workers}{ellipsis}" if workers else "none"),
        *(("Failed", f"trial {number}: {reason}") for number, reason in status.failures),
        *([("Problem", status.problem)] if status.problem else []),
    ]
    return _format_table(entries)


def _format_state(status: StudyStatus) -> str:
    if status.ending:
        return f"{status.state} ({status.ending})"
    if status.state == "waiting":
        return "waiting for a worker" if status.submitted else "waiting: run it again to resume"
    return status.state


def _format_trials(status: StudyStatus) -> str:
    return f"{status.finished:,}" + (f"/{status.budget:,}" if status.budget else "")


def _format_best_value(status: StudyStatus) -> str:
    return "-" if status.best_value is None else f"{status.best_value:.5g}"


def _format_rate(status: StudyStatus) -> str:
    if not status.rate:
        return "-"
    return f"{status.rate:,.0f}/s" if status.rate >= 10 else f"{status.rate * 60:.3g}/min"


def _format_time_left(status: StudyStatus) -> str:
    seconds = status.seconds_left
    return "-" if seconds is None else str(timedelta(seconds=round(seconds)))
