"""Runs commands, in this process or in a subprocess."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from tuner.cli.app import run_app

ROOT = Path(__file__).parents[2]


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)

    def get_error_line(self):
        """Return the error message, after checking that it is one line and the last."""
        assert self.exit_code == 1, self
        (line,) = [line for line in self.stderr.splitlines() if line.startswith("error: ")]
        assert self.stderr.endswith(line + "\n")
        return line


def run_tuner(*arguments):
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    argv = patch.object(sys, "argv", ["tuner", *map(str, arguments)])
    with argv, redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            run_app()
        except SystemExit as exit:
            exit_code = exit.code
    return CommandResult(
        exit_code, *(stream.buffer.getvalue().decode() for stream in (stdout, stderr))
    )


def start_tuner(*arguments, python=(), **environment):
    path = os.pathsep.join([str(ROOT), str(Path.cwd())])
    return subprocess.Popen(
        [sys.executable, *python, "-m", "tuner", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": path} | environment,
    )


def wait_for_exit(process):
    try:
        stdout, stderr = process.communicate(timeout=180)
    finally:
        process.kill()
    return CommandResult(process.returncode, stdout, stderr)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
