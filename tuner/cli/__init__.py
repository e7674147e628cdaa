"""The command line: parses arguments, calls `tuner.service`, and prints the results.

Commands import what they need when they run, so that `--help` loads no numerical library.
"""

import atexit
import gc


def main() -> None:
    # The libraries allocate many objects. Scanning them for cycles, during import and again at
    # exit, would take a quarter of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)

    from tuner.cli.app import run_app

    run_app()
