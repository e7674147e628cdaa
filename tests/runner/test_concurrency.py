"""Many processes on trial study or trial database."""

import multiprocessing
import os
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing

import joblib
import optuna
import psutil
import pytest
from optuna.distributions import IntDistribution
from threadpoolctl import threadpool_info

from tests.runner.doubles import FakeGridStrategy, FakeObjective, SampledStrategy
from tests.runner.process_helpers import (
    STUDY_NAME,
    WAIT_TIMEOUT,
    ScriptedObjective,
    read_states,
    read_trials,
    wait_until,
)
from tuner import optimize
from tuner.errors import InvalidInputError, TunerError
from tuner.runner.processes.pools import LocalPool
from tuner.storage import Store


def run_concurrently(jobs):
    """Fork a process for each of `jobs`, and start them together at a barrier."""
    import alembic.command  # noqa: F401 (once here, rather than in every process)
    import optuna.storages._rdb.models  # noqa: F401

    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(len(jobs))

    def run_job(function):
        barrier.wait()
        function()

    processes = [context.Process(target=run_job, args=[function]) for function in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(jobs)


def make_job(objective, url, name=STUDY_NAME, **options):
    return lambda: optimize(objective, storage=url, study_name=name, **options)


def test_32_processes_share_a_new_database(spawn, storage_url, tmp_path):
    script = ScriptedObjective(tmp_path)
    spawn(run_concurrently, [make_job(script, storage_url, n_trials=32)] * 32).assert_success()

    trials = read_trials(storage_url)
    assert [(trial.number, trial.state.name) for trial in trials] == [
        (n, "COMPLETE") for n in range(32)
    ]
    assert len({trial.value for trial in trials}) == len(script.read_calls()) == 32


def test_three_studies_start_concurrently_in_an_empty_database(spawn, storage_url, tmp_path):
    jobs = [make_job(ScriptedObjective(tmp_path), storage_url, name, n_trials=2) for name in "abc"]
    spawn(run_concurrently, jobs).assert_success()
    assert [read_states(storage_url, name) for name in "abc"] == [["COMPLETE"] * 2] * 3


def test_batches_of_many_workers_meet_the_budget_with_distinct_samples(spawn, storage_url):
    options = {"n_trials": 1500, "sampler": optuna.samplers.RandomSampler(seed=0)}
    jobs = [make_job(lambda trial: trial.suggest_float("x", 0, 1), storage_url, **options)] * 4
    spawn(run_concurrently, jobs).assert_success()

    trials = read_trials(storage_url)
    assert [trial.number for trial in trials] == list(range(1500))
    assert len({trial.value for trial in trials}) == 1500


@pytest.mark.parametrize(("strategy", "size"), [(FakeGridStrategy, 300), (SampledStrategy, 30)])
def test_workers_evaluate_each_parameter_set_once(spawn, storage_url, tmp_path, strategy, size):
    def score(params):
        with (tmp_path / "scored").open("a") as log:
            print(params["x"], file=log)
        time.sleep(0.002)
        return params["x"]

    space = {"x": IntDistribution(1, size)}
    jobs = [make_job(FakeObjective(score, space), storage_url, strategy=strategy(space))] * 4
    spawn(run_concurrently, jobs).assert_success()

    assert sorted(map(int, (tmp_path / "scored").read_text().split())) == list(range(1, size + 1))
    assert read_states(storage_url) == ["COMPLETE"] * size


def test_queued_trials_are_evaluated_once(spawn, storage_url, tmp_path):
    optuna_study = optuna.create_study(storage=storage_url, study_name=STUDY_NAME)
    for index in range(40):
        optuna_study.enqueue_trial({"x": index / 40})
    script = ScriptedObjective(tmp_path)
    spawn(run_concurrently, [make_job(script, storage_url, n_trials=42)] * 4).assert_success()

    counts = Counter(call.x for call in script.read_calls())
    assert [counts[index / 40] for index in range(40)] == [1] * 40
    assert read_states(storage_url) == ["COMPLETE"] * 42


def test_a_pool_meets_its_budget_and_a_rerun_adds_nothing(run_optimize, tmp_path):
    script = ScriptedObjective(tmp_path)
    for _ in range(2):
        assert (
            len(run_optimize(script, n_trials=4, n_jobs=3).trials) == len(script.read_calls()) == 4
        )
    assert os.getpid() not in {call.pid for call in script.read_calls()}


def test_resume_in_a_new_process_does_not_replay_draws(spawn_optimize, run_optimize, tmp_path):
    run_optimize(ScriptedObjective(tmp_path), n_trials=3, random_state=0)
    spawn_optimize(ScriptedObjective(tmp_path), n_trials=6, random_state=0).assert_success()
    assert len({call.x for call in ScriptedObjective(tmp_path).read_calls()}) == 6


def test_a_slow_trial_shows_as_running_with_its_parameters(spawn_optimize, storage_url, tmp_path):
    script, start_time = ScriptedObjective(tmp_path, {1: "wait"}), time.time()
    child = spawn_optimize(script, n_trials=2, environment={"TZ": "Etc/GMT+12"})
    call = script.wait_for_trial(1)

    running = read_trials(storage_url)[1]
    assert (running.state.name, running.params) == ("RUNNING", {"x": call.x})
    assert start_time - 1 < running.datetime_start.timestamp() < time.time() + 1
    with Store(storage_url) as store:
        status = store.get_study(STUDY_NAME).get_status()
        assert (status.state, status.complete, status.running) == ("running", 1, 1)
        assert status.workers[0].endswith(f":{call.pid}")
        assert status.seconds_left == pytest.approx(1 / status.rate)
        store.get_study(STUDY_NAME).stop()
        assert store.get_study(STUDY_NAME).get_status().state == "ending"
    script.release()
    child.assert_success()
    assert read_states(storage_url) == ["COMPLETE"] * 2


@pytest.mark.parametrize("is_created_by_optuna", [False, True])
def test_a_reader_does_not_end_the_run(spawn, sqlite_url, tmp_path, is_created_by_optuna):
    script = ScriptedObjective(tmp_path)
    if is_created_by_optuna:  # Not yet in WAL mode, so the reader does block writers.
        optuna.create_study(storage=sqlite_url, study_name=STUDY_NAME)
    else:
        make_job(script, sqlite_url, n_trials=1)()
    with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM trials").fetchall()
        child = spawn(make_job(script, sqlite_url, n_trials=20))
        wait_until(lambda: child.popen.poll() is not None or "waiting for" in child.output)
        assert (child.popen.poll() is None) == is_created_by_optuna
    child.assert_success()
    assert read_states(sqlite_url) == ["COMPLETE"] * 20


def test_workers_of_a_deleted_study_stop_and_its_successor_inherits_nothing(
    spawn_optimize, storage_url, run_optimize, tmp_path
):
    script = ScriptedObjective(tmp_path, {1: "wait"})
    child = spawn_optimize(script, n_trials=5)
    script.wait_for_trial(1)
    optuna.delete_study(study_name=STUDY_NAME, storage=storage_url)  # As the dashboard does.
    successor = run_optimize(lambda trial: 7.0, n_trials=2)
    script.release()

    assert child.wait() != 0
    assert "'study' was deleted" in child.output
    assert [(trial.value, trial.params) for trial in successor.trials] == [(7.0, {})] * 2


def test_a_trial_that_the_dashboard_finishes_keeps_that_result(storage_url, run_optimize):
    def objective(trial):
        if trial.number == 1:
            optuna.load_study(study_name=STUDY_NAME, storage=storage_url).tell(1, 99.0)
        return trial.suggest_float("x", 0, 1)

    trials = run_optimize(objective, n_trials=3).trials
    assert [trial.value == 99 for trial in trials] == [False, True, False]


def test_workers_limit_their_threads(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)

    def count_threads(trial):
        return max(pool["num_threads"] for pool in threadpool_info())

    assert optimize(count_threads, n_trials=1, n_jobs=2).best_value == 1


def get_child_pid():
    """Wait for the result, so that the pool does not send SIGTERM to a child that is finishing."""
    with LocalPool(os.getpid, 1) as pool:
        pool.start_workers()
        [pid] = pool.wait(WAIT_TIMEOUT)
    return pid


def test_an_idle_worker_is_reused_until_the_working_directory_changes(monkeypatch, tmp_path):
    first_pid = get_child_pid()
    assert get_child_pid() == first_pid
    monkeypatch.chdir(tmp_path)
    assert get_child_pid() != first_pid


def test_an_idle_worker_that_was_killed_is_replaced():
    psutil.Process(killed_pid := get_child_pid()).kill()
    study = optimize(lambda trial: os.getpid(), n_trials=1, trial_timeout=10**6)
    assert study.best_value not in (killed_pid, os.getpid())


def test_a_process_that_multiprocessing_started_does_not_wait_for_idle_workers(spawn, sqlite_url):
    spawn(
        run_concurrently, [make_job(lambda trial: 0, sqlite_url, n_trials=1, n_jobs=2)]
    ).assert_success()


def test_joblibs_threads_can_be_the_workers(run_optimize, tmp_path):
    def wait_for_second_thread(trial):
        (tmp_path / f"{threading.get_ident()}.thread").touch()
        wait_until(lambda: len(list(tmp_path.glob("*.thread"))) == 2)
        return os.getpid()

    with joblib.parallel_config(backend="threading", n_jobs=2):
        trials = run_optimize(wait_for_second_thread, n_trials=20, n_jobs=None).trials
    assert [trial.value for trial in trials] == [os.getpid()] * 20


def test_an_unpicklable_objective_is_rejected():
    with (
        closing(sqlite3.connect(":memory:")) as connection,
        pytest.raises(InvalidInputError, match="sent"),
    ):
        optimize(lambda trial: id(connection), n_trials=1, n_jobs=2)


def test_an_error_in_a_worker_reaches_the_caller_and_leaves_nothing_running(sqlite_url):
    class FailingObjective(FakeObjective):
        def evaluate(self, param_sets, should_prune=None):
            raise TunerError("evaluation failed")

    with pytest.raises(TunerError, match="evaluation failed"):
        make_job(FailingObjective(), sqlite_url, n_trials=5, n_jobs=2)()
    assert set(read_states(sqlite_url)) == {"WAITING"}
