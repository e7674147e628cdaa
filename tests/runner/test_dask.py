"""A real scheduler with two worker processes, through joblib's backend."""

import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import dask
import joblib
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

from tests.cli.commands import ROOT, start_tuner, wait_for_exit
from tests.postgres import PASSWORD
from tests.runner.process_helpers import (
    STUDY_NAME,
    WAIT_TIMEOUT,
    ScriptedObjective,
    read_states,
    wait_until,
)
from tuner import optimize
from tuner.errors import TunerError
from tuner.storage import Store

ANY_FREE_PORT = "127.0.0.1:0"


@pytest.fixture(scope="module")
def cluster():
    # Dask's nanny would limit threads itself, and it changes this process's environment to do so.
    two_threads = {"distributed.nanny.pre-spawn-environ": {"OPENBLAS_NUM_THREADS": 2}}
    with (
        mock.patch.dict(os.environ),
        dask.config.set(two_threads),
        # Otherwise the cluster removes a killed worker that takes 15 s to restart.
        dask.config.set({"distributed.deploy.lost-worker-timeout": f"{WAIT_TIMEOUT}s"}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": ANY_FREE_PORT, "dashboard": False},
            worker_dashboard_address=ANY_FREE_PORT,
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, WAIT_TIMEOUT)
        yield client


def optimize_on_dask(objective, **options):
    with joblib.parallel_config(backend="dask"):
        return optimize(objective, n_jobs=None, study_name=STUDY_NAME, **options)


def test_both_workers_share_a_study_and_a_killed_one_is_replaced(client, storage_url, tmp_path):
    script = ScriptedObjective(tmp_path, {0: "wait", 1: "wait", 3: "die once"})
    with ThreadPoolExecutor() as thread:
        future = thread.submit(optimize_on_dask, script, n_trials=8, storage=storage_url)
        try:
            pids = {script.wait_for_trial(0).pid, script.wait_for_trial(1).pid}
            assert pids == set(client.run(os.getpid).values())
        finally:
            script.release()

    assert [trial.state.name for trial in future.result().trials] == ["COMPLETE"] * 8
    assert sorted(call.number for call in script.read_calls()) == [0, 1, 2, 3, 3, 4, 5, 6, 7]
    assert PASSWORD not in repr((client.get_scheduler_logs(), client.get_worker_logs()))


def test_the_command_runs_its_trials_on_the_schedulers_workers(client, sqlite_url, tmp_path):
    flags = ("--backend", "dask", "--scheduler", client.scheduler.address, "--storage", sqlite_url)
    study = ROOT / "studies" / "svm.toml"
    result = wait_for_exit(
        start_tuner("tune", study, "--trials", 6, "--out", tmp_path, "--json", *flags)
    ).json
    pids = {int(worker.rpartition(":")[2]) for worker in pd.read_csv(result["trials"]).worker}
    assert result["n_trials"] == 6
    assert pids <= set(client.run(os.getpid).values())


def test_the_trial_timeout_stops_a_trial_on_a_dask_worker(client, sqlite_url, tmp_path):
    script = ScriptedObjective(tmp_path, {0: "hang with the GIL"})
    trials = optimize_on_dask(script, n_trials=2, storage=sqlite_url, trial_timeout=2).trials
    assert "trial timeout" in trials[0].user_attrs["failure"]


def test_dask_workers_use_one_thread_and_need_no_storage(client):
    def count_threads(trial):
        return max(pool["num_threads"] for pool in threadpool_info())

    assert [trial.value for trial in optimize_on_dask(count_threads, n_trials=3).trials] == [1] * 3


def test_dask_workers_stop_when_the_caller_is_killed(client, spawn, sqlite_url, tmp_path):
    script, address = ScriptedObjective(tmp_path, {0: "wait", 1: "wait"}), client.scheduler.address

    def run_caller():
        with Client(address), joblib.parallel_config(backend="dask"):
            optimize(script, n_jobs=2, storage=sqlite_url, study_name=STUDY_NAME)

    caller = spawn(run_caller)
    script.wait_for_trial(0), script.wait_for_trial(1)
    caller.process.kill()
    caller.wait()
    script.release()
    with Store(sqlite_url) as store:
        wait_until(lambda: not store.get_study(STUDY_NAME).list_workers())
    assert set(read_states(sqlite_url)) == {"COMPLETE"}


def test_losing_the_scheduler_is_an_error_and_leaves_nothing_running(client, sqlite_url, tmp_path):
    script = ScriptedObjective(tmp_path, {0: "wait", 1: "wait"})
    with ThreadPoolExecutor() as thread:
        future = thread.submit(optimize_on_dask, script, n_trials=8, storage=sqlite_url)
        try:
            script.wait_for_trial(0), script.wait_for_trial(1)
            client.close()
            with pytest.raises(TunerError, match="resume"):
                future.result(WAIT_TIMEOUT)
        finally:
            script.release()
    assert read_states(sqlite_url) == ["WAITING"] * 2
