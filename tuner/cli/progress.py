"""The progress bar, and the messages for compilation and interruption."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from tuner.cli.console import stderr

if TYPE_CHECKING:
    from tuner.runner import Progress


@contextmanager
def show_progress(metric: str) -> Iterator[Callable[[Progress], None]]:
    """Yield a callback that updates a progress bar, which is shown only on a terminal."""
    from rich import progress

    columns = (
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns,
        console=stderr,
        transient=True,
        disable=not stderr.is_terminal,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("starting", total=None)

        def update_bar(state: Progress) -> None:
            parts = [
                f"{state.finished_count:,}"
                + (f"/{state.budget:,}" if state.budget else "")
                + " trials"
            ]
            parts += [f"{state.failed_count:,} failed"] * (state.failed_count > 0)
            parts += [] if state.best_value is None else [f"best {metric} {state.best_value:.4g}"]
            bar.update(
                task,
                description=", ".join(parts),
                completed=state.finished_count,
                total=state.budget,
            )

        yield update_bar


@contextmanager
def announce_compilation() -> Iterator[None]:
    from tuner.cart import on_compile

    message = "Compiling the tree's kernels. This is done once, and takes 10 to 30 seconds."
    with on_compile(lambda: stderr.print(message)):
        yield


@contextmanager
def exit_on_interrupt(message: str) -> Iterator[None]:
    """On SIGINT or SIGTERM, print `message` and exit with 128 plus the signal number."""
    from tuner.runner.processes.signals import handle_interrupts

    try:
        with handle_interrupts():
            yield
    except KeyboardInterrupt as interruption:
        stderr.print(message, soft_wrap=True)
        raise typer.Exit(128 + getattr(interruption, "signal", signal.SIGINT)) from None
