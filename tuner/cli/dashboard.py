"""The `dashboard` command."""

import signal
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

import typer

from tuner.cli.console import StorageOption, stderr
from tuner.spec.study import DEFAULT_STORAGE


def serve_dashboard(
    storage: StorageOption = DEFAULT_STORAGE,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 selects a free port.")
    ] = 8080,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="The address to bind. Any client can delete studies."),
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A host name that browsers use for the dashboard, besides localhost and IP "
            "addresses. Repeatable.",
        ),
    ] = None,
) -> None:
    """Watch studies in a browser, with optuna-dashboard."""
    from tuner.service.dashboard import open_dashboard

    with (
        suppress(KeyboardInterrupt),
        open_dashboard(storage, host, port, allow_host or ()) as server,
    ):
        # As PID 1 in a container, the process ignores SIGTERM unless it has a handler.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        address, port = server.socket.getsockname()
        if not ip_address(address).is_loopback:
            stderr.print("warning: the dashboard has no login, and other machines can reach it.")
        stderr.print(
            f"The dashboard is at http://{address}:{port}/ (Ctrl-C stops it).", soft_wrap=True
        )
        server.serve_forever()
