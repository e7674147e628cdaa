"""An objective never sees the provisional id or number of a trial in a batch."""

import itertools

import optuna
import pytest
from optuna.samplers import RandomSampler
from optuna_dashboard import save_note
from optuna_dashboard._note import get_note_from_system_attrs

from tuner import optimize
from tuner.storage.workers.worker_session import WorkerSession


def save_value_as_note(trial):
    value = trial.suggest_float("x", 0, 1)
    save_note(trial, repr(value))
    return value


def assert_notes_match_values(study):
    system_attrs = study._storage.get_study_system_attrs(study._study_id)
    notes = [
        get_note_from_system_attrs(system_attrs, trial._trial_id)["body"] for trial in study.trials
    ]
    assert notes == [repr(trial.value) for trial in study.trials]


def test_every_dashboard_note_is_attached_to_its_trial(run_optimize, forced_batches):
    assert_notes_match_values(
        run_optimize(save_value_as_note, n_trials=40, sampler=RandomSampler())
    )


def test_dashboard_notes_are_attached_in_a_study_without_storage(forced_batches):
    assert_notes_match_values(optimize(save_value_as_note, n_trials=20, sampler=RandomSampler()))


@pytest.mark.parametrize(
    "get_id", [lambda trial: trial._trial_id, lambda trial: trial.study.trials[-1]._trial_id]
)
def test_an_id_first_read_during_a_batch_is_the_stored_one(run_optimize, forced_batches, get_id):
    def objective(trial):
        assert isinstance(trial, optuna.Trial)
        return get_id(trial) if next(call_indices) >= 25 else 0

    call_indices = itertools.count()
    trials = run_optimize(objective, n_trials=30, sampler=RandomSampler()).trials[25:]
    assert [trial.value for trial in trials] == [trial._trial_id for trial in trials]


def test_an_objective_that_reads_no_id_is_still_batched(forced_batches, monkeypatch):
    def objective(trial):
        trial.set_user_attr("kind", trial.suggest_categorical("kind", ["a", "b"]))
        trial.set_constraint("limit", 0)
        trial.report(0, 0)
        return trial.should_prune() + trial.suggest_float("x", 0, 1)

    def count_commit(*arguments):
        next(commit_counter)
        commit_and_claim(*arguments)

    commit_and_claim, commit_counter = WorkerSession.commit_and_claim, itertools.count()
    monkeypatch.setattr(WorkerSession, "commit_and_claim", count_commit)
    assert len(optimize(objective, n_trials=200, sampler=RandomSampler()).trials) == 200
    assert next(commit_counter) < 30
