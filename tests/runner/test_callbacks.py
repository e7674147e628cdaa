"""Workers wait for the callbacks, which run in the calling process."""

import time

import joblib
import pytest
from optuna.samplers import RandomSampler
from optuna.study import MaxTrialsCallback

from tests.runner.doubles import FakeGridStrategy, FakeObjective
from tuner import optimize
from tuner.storage import Store


def suggest_x(trial):
    return trial.suggest_float("x", 0, 1)


def test_each_worker_runs_at_most_one_trial_after_a_stop(run_optimize, storage_url):
    study = run_optimize(
        suggest_x, n_jobs=2, sampler=RandomSampler(), callbacks=[MaxTrialsCallback(30)]
    )

    assert 30 <= len(study.trials) <= 32
    with Store(storage_url) as store:
        assert (
            store.database.read(
                lambda transaction: transaction.fetch_rows("SELECT * FROM tuner_claims")
            )
            == []
        )


def test_a_grid_waits_for_a_callback_that_outlasts_the_wait_timeout(monkeypatch):
    def stop_slowly(study, trial):
        trial_counts.append(len(study.trials))
        if len(trial_counts) == 20:
            time.sleep(0.3)
            study.stop()

    monkeypatch.setattr("tuner.runner.worker._CALLBACK_WAIT_TIMEOUT", 0.02)
    objective, trial_counts = FakeObjective(), []
    with joblib.parallel_config(backend="threading"):
        study = optimize(
            objective,
            strategy=FakeGridStrategy(objective.distributions),
            n_jobs=3,
            callbacks=[stop_slowly],
        )
    assert 20 <= len(study.trials) == len(trial_counts) <= 23


def test_an_error_in_a_callback_ends_the_waiting_workers(sqlite_url):
    def raise_error(study, trial):
        raise LookupError("from the callback")

    with joblib.parallel_config(backend="threading"), pytest.raises(LookupError):
        optimize(suggest_x, n_jobs=2, storage=sqlite_url, study_name="a", callbacks=[raise_error])
    with Store(sqlite_url) as store:
        status = store.get_study("a").get_status()
    assert 1 <= status.complete <= 2
    assert status.workers == ()
