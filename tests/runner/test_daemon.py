"""`serve`, the loop behind `tuner worker`."""

import os
import signal
import time

import pytest

from tests.postgres import PASSWORD
from tests.runner.process_helpers import (
    STUDY_NAME,
    ScriptedObjective,
    is_alive,
    read_states,
    wait_until,
)
from tuner.errors import InvalidInputError, Option
from tuner.runner import Task, run_daemon, run_finalizer, scheduler
from tuner.storage import Limits, Store, StudyDefinition


@pytest.fixture
def store(storage_url):
    with Store(storage_url) as store:
        yield store


def submit_study(store, name=STUDY_NAME, budget=3, **limits):
    return store.open_study(name, StudyDefinition(), Limits(budget, **limits), submitted=True)


def count_trials(study):
    return {"count": b"%d" % len(study.get_records())}


def suggest_x(trial):
    return trial.suggest_float("x", 0, 1)


def has_finished(study):
    return study.get_status().state == "finished"


def test_daemons_share_a_study_and_finalize_it_once(spawn, store, storage_url, tmp_path):
    def finalize(study):
        with (tmp_path / "finalizer_pids").open("a") as log:
            print(os.getpid(), file=log)
        return count_trials(study)

    script, study = (
        ScriptedObjective(tmp_path, {0: "wait", 1: "wait"}),
        submit_study(store, budget=6),
    )
    daemons = [
        spawn(run_daemon, storage_url, Task(script), finalize, until_idle=True) for _ in range(2)
    ]
    assert script.wait_for_trial(0).pid != script.wait_for_trial(1).pid
    script.release()

    for daemon in daemons:
        daemon.assert_success()
    assert (len(script.read_calls()), study.get_blob("count")) == (6, b"6")
    assert len((tmp_path / "finalizer_pids").read_text().split()) == 1
    assert not any(PASSWORD in daemon.output for daemon in daemons)


def test_a_daemon_polls_replaces_a_crashed_worker_and_exits_cleanly(
    spawn, store, storage_url, tmp_path
):
    script = ScriptedObjective(tmp_path, {1: "die once", 4: "wait"})
    daemon = spawn(run_daemon, storage_url, Task(script), count_trials)
    wait_until(lambda: "waiting for studies" in daemon.output)
    study = submit_study(store)
    wait_until(lambda: has_finished(study))
    assert study.get_blob("count") == b"3"

    submit_study(store, budget=9)
    script.wait_for_trial(4)
    descendants = daemon.process.children(recursive=True)
    daemon.process.terminate()
    daemon.wait()
    assert read_states(storage_url) == ["COMPLETE"] * 4 + ["WAITING"]
    assert (study.list_workers(), study.get_blob("count")) == ([], None)
    wait_until(lambda: not any(map(is_alive, descendants)))


def test_a_declined_study_does_not_block_the_others(spawn, sqlite_url):
    def load_task(study):
        if study.name == "invalid":
            raise InvalidInputError(f"it needs postgresql://me:{PASSWORD}@127.0.0.1/other")
        if study.name == "crashing":
            os.kill(os.getpid(), signal.SIGKILL)
        return Task(suggest_x)

    def finalize(study):
        return {"count": 1 / 0} if study.name == "unfinalizable" else count_trials(study)

    def assert_declined():
        declined = run_daemon(sqlite_url, load_task, finalize, until_idle=True)
        assert sorted(declined) == ["crashing", "invalid", "unfinalizable"]

    with Store(sqlite_url) as store:
        studies = [
            submit_study(store, name) for name in ("crashing", "invalid", "unfinalizable", "valid")
        ]
        local = store.open_study("not submitted", StudyDefinition(), Limits(1))
        daemon = spawn(assert_declined)
        daemon.assert_success()
        crashing, invalid, unfinalizable, valid = (study.get_status() for study in studies)
        assert local.get_trials() == []
    assert "3 processes died" in crashing.problem
    assert "declined it: it needs postgresql://me:***@" in invalid.problem
    assert ("ZeroDivisionError" in unfinalizable.problem, unfinalizable.state) == (True, "ended")
    assert (valid.state, valid.problem) == ("finished", None)
    assert PASSWORD not in daemon.output


def test_a_daemon_enforces_the_trial_timeout(spawn, sqlite_url, tmp_path):
    script = ScriptedObjective(tmp_path, {0: "hang with the GIL"})
    with Store(sqlite_url) as store:
        study = submit_study(store, budget=1, trial_timeout=1)
        spawn(run_daemon, sqlite_url, Task(script), count_trials, until_idle=True).assert_success()
        assert study.get_status().failures == ((0, "it exceeded the trial timeout of 1 s"),)


def run_scheduler(store, load_task, marker_directory, study_name=None):
    config = scheduler.DaemonConfig(
        "no heartbeat", 10**6, study_name, until_idle=True, marker_directory=marker_directory
    )
    return scheduler.StudyScheduler(config, store, load_task, count_trials).run()


def test_studies_get_equal_time_regardless_of_trial_duration(sqlite_url, tmp_path, monkeypatch):
    class FakeClock:
        now = 0.0
        sleep = time.sleep

        def monotonic(self):
            return self.now

    def load_task(study):
        def objective(trial):
            clock.now += seconds[study.name]
            calls.append((study.name, trial.number))
            if (study.name, trial.number) == ("slow", 2):
                submit_study(store, "late", budget=50)
            return 0

        return Task(objective)

    monkeypatch.setattr(scheduler, "time", clock := FakeClock())
    seconds, calls = {"slow": 20, "fast": 2, "late": 2}, []
    with Store(sqlite_url) as store:
        submit_study(store, "slow", budget=7), submit_study(store, "fast", budget=70)
        assert run_scheduler(store, load_task, tmp_path) == {}

    def sum_seconds_between(first, last):
        names = [name for name, _ in calls[calls.index(first) : calls.index(last)]]
        return {name: names.count(name) * duration for name, duration in seconds.items()}

    assert sum_seconds_between(("slow", 0), ("slow", 2)) == {"slow": 40, "fast": 40, "late": 0}
    # A new study gets an equal share, with no credit for the time before its submission.
    assert sum_seconds_between(("slow", 3), ("slow", 5)) == pytest.approx(
        dict.fromkeys(seconds, 40), abs=2
    )


def test_an_idle_worker_selects_the_study_with_the_fewest_workers(store, tmp_path):
    def load_task(study):
        order.append(study.name)
        return Task(suggest_x)

    order, busy, _ = [], submit_study(store, "busy"), submit_study(store, "unattended")
    busy.create_session(scheduler.WorkerIdentity("worker", "no heartbeat")).commit_and_claim()
    run_scheduler(store, load_task, tmp_path)
    assert order == ["unattended", "busy"]


def test_a_named_study_is_served_alone_even_if_it_was_not_submitted(store, tmp_path):
    other, named = submit_study(store), store.open_study("named", StudyDefinition(), Limits(2))
    run_scheduler(store, Task(suggest_x), tmp_path, study_name="named")
    assert (named.get_blob("count"), other.get_trials()) == (b"2", [])


def test_a_declined_study_spells_options_as_flags(sqlite_url, tmp_path, caplog):
    def load_task(study):
        raise InvalidInputError(t"Pass {Option('allow_import', 'xgboost')}.")

    with Store(sqlite_url) as store:
        study = submit_study(store)
        assert run_scheduler(store, load_task, tmp_path) == {
            STUDY_NAME: "Pass --allow-import xgboost."
        }
        assert study.get_status().problem.endswith("Pass --allow-import xgboost.")
    assert "Pass --allow-import xgboost." in caplog.text


def test_the_daemon_continues_after_a_running_study_is_deleted(store, tmp_path, caplog):
    def load_task(study):
        return Task(suggest_x if study.name == "remaining" else lambda trial: study.delete())

    _, remaining = submit_study(store, "deleted"), submit_study(store, "remaining")
    assert run_scheduler(store, load_task, tmp_path) == {}
    assert has_finished(remaining)
    assert "'deleted' was deleted" in caplog.text


def test_another_process_takes_over_from_a_killed_finalizer(spawn, store, storage_url):
    def crash_in_finalizer():
        with Store(storage_url) as store:
            run_finalizer(
                store.get_study(STUDY_NAME),
                lambda _: os.kill(os.getpid(), signal.SIGKILL),
                lease=10**6,
            )

    (study := submit_study(store)).stop()
    assert spawn(crash_in_finalizer).wait() == -signal.SIGKILL
    assert run_finalizer(study, count_trials)
    assert run_finalizer(study, pytest.fail)
    assert study.get_blob("count") == b"0"
