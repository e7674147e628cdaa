import pytest

from tests.runner.process_helpers import STUDY_NAME, ChildProcess
from tuner import optimize


@pytest.fixture
def spawn(tmp_path):
    children = []

    def spawn(function, *args, environment=None, **kwargs):
        log_path = tmp_path / f"child-{len(children)}.log"
        children.append(ChildProcess(log_path, function, args, kwargs, environment or {}))
        return children[-1]

    yield spawn
    for child in children:
        child.kill()


@pytest.fixture
def forced_batches(monkeypatch):
    """Batch the trials of this process, regardless of the machine's load."""
    monkeypatch.setattr("tuner.runner.batch_sizer._FAST_TRIAL_SECONDS", 10**3)
    monkeypatch.setattr("tuner.runner.batch_sizer._TARGET_BATCH_SECONDS", 10**6)


@pytest.fixture
def spawn_optimize(spawn, storage_url):
    """Call `optimize` on the test's study, in another process."""
    return lambda objective, **options: spawn(
        optimize, objective, storage=storage_url, study_name=STUDY_NAME, **options
    )


@pytest.fixture
def run_optimize(storage_url):
    """Call `optimize` on the test's study, in this process."""
    return lambda objective, **options: optimize(
        objective, storage=storage_url, study_name=STUDY_NAME, **options
    )
