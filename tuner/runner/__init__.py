"""Run studies in this process, in a joblib pool or as a daemon, for any kind of objective."""

from tuner.runner.daemon import run_daemon
from tuner.runner.finalization import FinalizeHook, run_finalizer
from tuner.runner.processes.signals import Interrupted
from tuner.runner.progress import Progress
from tuner.runner.supervisor import AllTrialsFailedError, run_study
from tuner.runner.task import Task, TaskLoader

__all__ = [
    "AllTrialsFailedError",
    "FinalizeHook",
    "Interrupted",
    "Progress",
    "Task",
    "TaskLoader",
    "run_daemon",
    "run_finalizer",
    "run_study",
]
