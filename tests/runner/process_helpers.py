"""Run studies in real processes, controlled and observed through files in a directory."""

import ctypes
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import optuna
import psutil

from tuner.storage import Store

ROOT = Path(__file__).parents[2]
WAIT_TIMEOUT = 120
STUDY_NAME = "study"


def wait_until(condition, timeout=WAIT_TIMEOUT):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)
    return result


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def find_heartbeats(parent):
    children = filter(is_alive, parent.children())
    return [child for child in children if "heartbeat_main" in " ".join(child.cmdline())]


def read_trials(url, name=STUDY_NAME):
    """Read the trials with stock Optuna."""
    with Store(url) as store:
        storage = store.make_optuna_storage()
    try:
        return optuna.load_study(study_name=name, storage=storage).trials
    finally:
        storage.engine.dispose()


def read_states(url, name=STUDY_NAME):
    return [trial.state.name for trial in read_trials(url, name)]


class Call(NamedTuple):
    pid: int
    number: int
    x: float


class ScriptedObjective:
    """An objective that logs its calls, and runs the entry of `actions` for the trial number."""

    def __init__(self, directory, actions=None):
        self.directory = directory
        self.actions = actions or {}

    def __call__(self, trial):
        x = trial.suggest_float("x", 0, 1)
        self.run_action(trial.number, x)
        return x

    def run_action(self, number, x):
        is_retry = any(call.number == number for call in self.read_calls())
        with (self.directory / "calls").open("a") as log:
            log.write(json.dumps([os.getpid(), number, x]) + "\n")
        action = self.actions.get(number, "")
        if action == "die" or (action == "die once" and not is_retry):
            os.kill(os.getpid(), signal.SIGKILL)
        if action == "wait" or (action == "wait once" and not is_retry):
            wait_until((self.directory / "released").exists)
        while action == "hold the GIL" and not (self.directory / "released").exists():
            ctypes.PyDLL(None).sleep(5)
        if action == "hang with the GIL":
            # Unlike sleep, no signal interrupts this: it locks a mutex that it already holds.
            lock, mutex = ctypes.PyDLL(None).pthread_mutex_lock, ctypes.create_string_buffer(64)
            signal.alarm(2 * WAIT_TIMEOUT)  # In case the test fails to kill it.
            lock(mutex), lock(mutex)

    def read_calls(self):
        log_path = self.directory / "calls"
        lines = log_path.read_text().split("\n")[:-1] if log_path.exists() else []
        return [Call(*json.loads(line)) for line in lines]

    def wait_for_trial(self, number):
        return wait_until(lambda: [call for call in self.read_calls() if call.number == number])[0]

    def release(self):
        (self.directory / "released").touch()


class ChildProcess:
    """Calls a function in a new interpreter, in a process group of its own."""

    def __init__(self, log_path, function, args, kwargs, environment):
        self._log_path = log_path
        with log_path.open("w") as output:
            self.popen = subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=ROOT,
                env=os.environ | environment,
                start_new_session=True,
            )
        self.process = psutil.Process(self.popen.pid)
        with self.popen.stdin as pipe:
            cloudpickle.dump((function, args, kwargs), pipe)

    @property
    def output(self):
        return self._log_path.read_text()

    def wait(self):
        return self.popen.wait(WAIT_TIMEOUT)

    def assert_success(self):
        assert self.wait() == 0, self.output

    def kill(self):
        if self.popen.poll() is None:
            for process in (*self.process.children(recursive=True), self.process):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.popen.wait()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT.
    function, args, kwargs = pickle.load(sys.stdin.buffer)
    function(*args, **kwargs)
