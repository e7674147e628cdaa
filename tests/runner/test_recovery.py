"""Recovery from crashes, signals, suspended workers and database outages."""

import os
import resource
import signal
import time

import psutil
import pytest
from optuna.distributions import IntDistribution

from tests.postgres import PASSWORD, PostgresServer
from tests.runner.doubles import FakeGridStrategy, FakeObjective
from tests.runner.process_helpers import (
    STUDY_NAME,
    ScriptedObjective,
    find_heartbeats,
    is_alive,
    read_states,
    read_trials,
    wait_until,
)
from tuner import optimize
from tuner.errors import TunerError
from tuner.runner import Interrupted
from tuner.storage import Limits, Store, StudyDefinition

SHORT_LEASE = 2
LONG_TIMEOUT = 10**6


def test_a_rerun_retries_a_killed_trial_before_its_lease_expires(
    spawn_optimize, run_optimize, tmp_path
):
    script = ScriptedObjective(tmp_path, {1: "die once"})
    assert spawn_optimize(script, n_trials=3, lease=LONG_TIMEOUT).wait() == -signal.SIGKILL

    trials = run_optimize(script, n_trials=3).trials

    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 3
    assert [call.x for call in script.read_calls() if call.number == 1] == [trials[1].value] * 2


def test_a_pool_replaces_workers_and_fails_only_the_trial_that_always_crashes(
    run_optimize, tmp_path
):
    script = ScriptedObjective(tmp_path, {1: "die", 3: "die once"})
    trials = run_optimize(script, n_trials=6, n_jobs=2).trials

    assert [trial.state.name for trial in trials] == ["COMPLETE", "FAIL"] + ["COMPLETE"] * 4
    assert "died" in trials[1].user_attrs["failure"]
    assert [call.x for call in script.read_calls() if call.number == 1] == [
        trials[1].params["x"]
    ] * 3


def test_a_crashing_parameter_set_in_a_batch_is_isolated(sqlite_url):
    def score(params):
        return os.kill(os.getpid(), signal.SIGKILL) if params["x"] == 150 else 1

    space = {"x": IntDistribution(1, 200)}
    options = {
        "strategy": FakeGridStrategy(space),
        "storage": sqlite_url,
        "trial_timeout": LONG_TIMEOUT,
    }
    trials = optimize(FakeObjective(score, space), **options).trials

    assert sorted(trial.params["x"] for trial in trials) == list(range(1, 201))
    assert [trial.params["x"] for trial in trials if trial.state.name != "COMPLETE"] == [150]


def test_workers_that_die_before_any_trial_are_not_replaced_indefinitely():
    class CrashingObjective(FakeObjective):
        def make_default_strategy(self):
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(TunerError, match="keep dying"):
        optimize(CrashingObjective(), n_trials=1, trial_timeout=LONG_TIMEOUT)


def test_workers_end_with_their_killed_parent_and_a_rerun_resumes(
    spawn_optimize, run_optimize, tmp_path
):
    script = ScriptedObjective(tmp_path, {0: "hang with the GIL", 1: "wait"})
    parent = spawn_optimize(script, n_trials=4, n_jobs=2)
    script.wait_for_trial(0), script.wait_for_trial(1)
    descendants = parent.process.children(recursive=True)
    assert not any(PASSWORD in " ".join(process.cmdline()) for process in descendants)
    parent.process.kill()

    wait_until(lambda: not any(map(is_alive, descendants)), timeout=60)
    assert [
        trial.state.name for trial in run_optimize(ScriptedObjective(tmp_path), n_trials=4).trials
    ] == ["COMPLETE"] * 4


@pytest.mark.parametrize(
    ("storage_url", "n_jobs", "number", "send"),
    [
        ("sqlite", 1, signal.SIGTERM, os.kill),
        ("postgres", 1, signal.SIGTERM, os.kill),
        ("sqlite", 2, signal.SIGINT, os.killpg),
        ("postgres", 2, signal.SIGTERM, os.kill),
    ],
    indirect=["storage_url"],
)
def test_a_signal_keeps_finished_work_and_releases_the_rest(
    spawn_optimize, storage_url, tmp_path, n_jobs, number, send
):
    script = ScriptedObjective(
        tmp_path, {3: "wait", 4: "hang with the GIL" if send is os.kill else "wait"}
    )
    child = spawn_optimize(script, n_trials=9, n_jobs=n_jobs)
    script.wait_for_trial(3), script.wait_for_trial(2 + n_jobs)
    descendants = child.process.children(recursive=True)
    send(child.process.pid, number)

    assert child.wait() != 0
    assert "to resume" in child.output
    assert child.output.count("Traceback") == 1  # The caller's own: it does not catch the signal.
    assert PASSWORD not in child.output
    assert read_states(storage_url) == ["COMPLETE"] * 3 + ["WAITING"] * n_jobs
    with Store(storage_url) as store:
        assert store.get_study(STUDY_NAME).list_workers() == []
    wait_until(lambda: not any(map(is_alive, descendants)))


def test_sigterm_kills_an_in_process_worker_that_is_blocked_in_native_code(
    spawn, sqlite_url, tmp_path
):
    script = ScriptedObjective(tmp_path, {1: "hang with the GIL"})
    child = spawn(optimize, script, n_trials=3, storage=sqlite_url, study_name=STUDY_NAME)
    script.wait_for_trial(1)
    wait_until(lambda: child.process.status() == psutil.STATUS_SLEEPING)
    child.process.terminate()

    assert child.wait() == -signal.SIGKILL
    wait_until(lambda: read_states(sqlite_url) == ["COMPLETE", "WAITING"])
    assert "to resume" in child.output


def test_a_process_that_a_trial_forks_does_not_inherit_its_workers_signals(spawn, sqlite_url):
    def objective(trial):
        if (pid := os.fork()) == 0:
            os._exit(
                signal.set_wakeup_fd(-1) != -1 or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
            )
        return os.waitpid(pid, 0)[1]

    spawn(
        optimize, objective, n_trials=1, storage=sqlite_url, study_name=STUDY_NAME
    ).assert_success()
    assert read_trials(sqlite_url)[0].value == 0


def test_a_signal_during_a_batch_keeps_its_finished_trials(
    storage_url, run_optimize, forced_batches
):
    def objective(trial):
        calls.append(None)
        if len(calls) == 30:
            try:
                signal.raise_signal(signal.SIGTERM)
            except KeyboardInterrupt:
                return -1  # As an estimator does that stops training early.
        return 1

    calls = []
    with pytest.raises(Interrupted):
        run_optimize(objective, n_trials=99)
    assert [trial.value for trial in read_trials(storage_url) if trial.value] == [1] * 29
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_result_after_lease_expiry_is_dropped_and_its_worker_continues(
    spawn_optimize, storage_url, run_optimize, tmp_path
):
    script = ScriptedObjective(tmp_path, {1: "wait once"})
    late = spawn_optimize(script, n_trials=3, lease=SHORT_LEASE)
    script.wait_for_trial(1)
    late.process.suspend()
    values = [trial.value for trial in run_optimize(lambda trial: 7.0, n_trials=3).trials]
    with Store(storage_url) as store:
        store.open_study(STUDY_NAME, StudyDefinition(), Limits(budget=5))
    script.release()
    late.process.resume()

    late.assert_success()
    assert "dropped 1 result" in late.output
    assert [trial.value for trial in read_trials(storage_url)[:3]] == values
    assert values[1] == 7
    assert read_states(storage_url) == ["COMPLETE"] * 5


def test_a_trial_that_holds_the_gil_past_its_lease_is_not_reaped(
    spawn_optimize, run_optimize, tmp_path
):
    script = ScriptedObjective(tmp_path, {0: "hold the GIL"})
    # Its wall clock is also wrong by years.
    holder = spawn_optimize(script, n_trials=2, lease=3, callbacks=[ClockOffsetCallback()])
    script.wait_for_trial(0)

    trials = run_optimize(script, n_trials=2, callbacks=[lambda *_: script.release()]).trials

    holder.assert_success()
    assert trials[0].duration.total_seconds() > 3
    assert [call.number for call in script.read_calls()] == [0, 1]


class ClockOffsetCallback:
    """Sets back the clock of the process that unpickles it."""

    def __reduce__(self):
        return set_clock_back, ()


def set_clock_back():
    get_real_time = time.time
    time.time = lambda: get_real_time() - 10**8
    return lambda *_: None


def test_a_killed_heartbeat_process_is_restarted(spawn, sqlite_url, tmp_path):
    script = ScriptedObjective(tmp_path, {0: "wait"})
    child = spawn(optimize, script, n_trials=1, storage=sqlite_url, trial_timeout=LONG_TIMEOUT)
    script.wait_for_trial(0)

    [first] = find_heartbeats(child.process)
    first.kill()
    wait_until(lambda: find_heartbeats(child.process) not in ([], [first]))
    script.release()
    child.assert_success()


def test_the_trial_timeout_kills_the_worker_process(run_optimize, tmp_path):
    script = ScriptedObjective(tmp_path, {1: "hang with the GIL"})
    trials = run_optimize(script, n_trials=3, trial_timeout=3).trials

    assert [trial.state.name for trial in trials] == ["COMPLETE", "FAIL", "COMPLETE"]
    assert trials[1].user_attrs["failure"] == "it exceeded the trial timeout of 3 s"
    assert not psutil.pid_exists(script.wait_for_trial(1).pid)


def test_workers_survive_a_database_restart_longer_than_their_leases(
    spawn, postgres_binaries, tmp_path
):
    script = ScriptedObjective(tmp_path, {2: "wait", 3: "wait"})
    with PostgresServer(postgres_binaries) as server:
        url = server.create_database()
        child = spawn(
            optimize, script, n_trials=8, n_jobs=2, storage=url, study_name=STUDY_NAME, lease=5
        )
        script.wait_for_trial(2), script.wait_for_trial(3)
        server.stop()
        script.release()
        time.sleep(5)
        server.start()

        child.assert_success()
        assert read_states(url) == ["COMPLETE"] * 8
    assert sorted(call.number for call in script.read_calls()) == list(range(8))
    assert "waiting for postgresql" in child.output
    assert PASSWORD not in child.output


def test_a_full_disk_is_a_clear_error_and_leaves_the_study_intact(spawn, sqlite_url, tmp_path):
    def objective(trial):
        trial.set_user_attr("padding", "x" * 20_000)
        return trial.suggest_float("x", 0, 1)

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))
        optimize(objective, n_trials=300, storage=sqlite_url, study_name=STUDY_NAME)

    child = spawn(fill_the_disk)
    assert child.wait() != 0
    assert child.output.splitlines()[-1].startswith("tuner.errors.StorageError: cannot use sqlite")
    assert 0 < read_states(sqlite_url).count("COMPLETE") < 300

    optimize(objective, n_trials=300, storage=sqlite_url, study_name=STUDY_NAME)
    assert read_states(sqlite_url) == ["COMPLETE"] * 300
