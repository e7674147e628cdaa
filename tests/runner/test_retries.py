"""A retried trial keeps its parameters, and nothing else of the interrupted attempt."""

import itertools
import os
import signal

import optuna
import pytest
from optuna.pruners import SuccessiveHalvingPruner
from optuna.samplers import GridSampler, RandomSampler

from tests.runner.process_helpers import STUDY_NAME, read_trials


def record_attempt(trial, value):
    """Store every kind of per-trial state. The final suggestion publishes it."""
    trial.set_constraint("shared", value)
    trial.set_constraint(f"only {value}", value)
    trial.set_user_attr("shared", value)
    trial.set_user_attr(f"only {value}", value)
    trial.study._storage.set_trial_system_attr(trial._trial_id, f"plugin {value}", value)
    trial.report(value, 1)
    trial.should_prune()
    return trial.suggest_float("x", 0, 1)


def interrupt_attempt(trial):
    record_attempt(trial, -1)
    raise KeyboardInterrupt


def assert_only_retry_is_stored(trial, **enqueued_attrs):
    assert trial.constraints == {"shared": 1, "only 1": 1}
    assert trial.user_attrs == {"shared": 1, "only 1": 1, **enqueued_attrs}
    assert trial.intermediate_values == {1: 1}
    assert trial.system_attrs["completed_rung_0"] == 1
    assert [key for key in trial.system_attrs if "plugin" in key] == ["plugin 1"]


def create_pruner():
    return SuccessiveHalvingPruner(min_resource=1)


def test_retry_after_ctrl_c_keeps_only_what_was_enqueued(run_optimize, storage_url):
    optuna_study = optuna.create_study(storage=storage_url, study_name=STUDY_NAME)
    enqueued_attrs = {"source": "queue", "shared": 0}
    optuna_study.enqueue_trial({"x": 0.5}, user_attrs=enqueued_attrs)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_optimize(interrupt_attempt, n_trials=1, pruner=create_pruner())
        [waiting] = read_trials(storage_url)
        assert waiting.user_attrs == enqueued_attrs
        assert waiting.system_attrs == {"fixed_params": {"x": 0.5}}

    [trial] = run_optimize(
        lambda trial: record_attempt(trial, 1), n_trials=1, pruner=create_pruner()
    ).trials

    assert_only_retry_is_stored(trial, source="queue")
    assert trial.params == {"x": 0.5}


def test_retry_after_a_worker_is_killed(run_optimize, tmp_path):
    def objective(trial):
        if (marker := tmp_path / "killed").exists():
            return record_attempt(trial, 1)
        marker.write_text(repr(record_attempt(trial, -1)))
        return os.kill(os.getpid(), signal.SIGKILL)

    [trial] = run_optimize(
        objective, n_trials=1, trial_timeout=10**6, pruner=create_pruner()
    ).trials

    assert_only_retry_is_stored(trial)
    assert repr(trial.value) == (tmp_path / "killed").read_text()


def test_retry_of_a_trial_that_got_its_row_during_a_batch(run_optimize, forced_batches):
    def objective(trial):
        if next(call_indices) == 20:
            trial.set_user_attr("stale", True)
            interrupt_attempt(trial)
        return trial.suggest_float("x", 0, 1)

    call_indices = itertools.count()
    options = {"n_trials": 21, "sampler": RandomSampler(), "pruner": create_pruner()}
    with pytest.raises(KeyboardInterrupt):
        run_optimize(objective, **options)
    assert_only_retry_is_stored(
        run_optimize(lambda trial: record_attempt(trial, 1), **options).trials[20]
    )


def test_retry_keeps_the_attributes_of_the_sampler(run_optimize):
    sampler = GridSampler({"x": [0.0, 0.5, 1.0]})
    with pytest.raises(KeyboardInterrupt):
        run_optimize(interrupt_attempt, sampler=sampler)
    trials = run_optimize(lambda trial: record_attempt(trial, 1), sampler=sampler).trials
    assert sorted(trial.params["x"] for trial in trials) == [0, 0.5, 1]


def test_retry_replaces_a_constraint_that_was_stored_without_an_undo_record(
    run_optimize, storage_url
):
    stale_attrs = {"constraints:shared": -1, "completed_rung_0": -1}
    waiting = optuna.create_trial(state=optuna.trial.TrialState.WAITING, system_attrs=stale_attrs)
    optuna.create_study(storage=storage_url, study_name=STUDY_NAME).add_trial(waiting)
    [trial] = run_optimize(
        lambda trial: record_attempt(trial, 1), n_trials=1, pruner=create_pruner()
    ).trials
    assert_only_retry_is_stored(trial)
