"""Categorical choices that JSON changes or cannot represent."""

import enum
import json
from pathlib import Path

import joblib
import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution
from optuna.samplers import BruteForceSampler, GridSampler, NSGAIISampler, TPESampler

from tests.runner.process_helpers import STUDY_NAME
from tuner import optimize
from tuner.runner import AllTrialsFailedError
from tuner.storage import ExperimentConflictError

pytestmark = pytest.mark.filterwarnings(
    "ignore::optuna.exceptions.ExperimentalWarning",
    "ignore:Choices for a categorical distribution",
    "ignore:.*not supported by `GridSampler`",
)

Color = enum.Enum("Color", ["RED", "BLUE"])
LAYERS = [(8,), (8, 4)]
JSON_CHOICES = {
    "layers": LAYERS,
    "lists": [[1], [1, (2, 3)]],
    "weights": [None, {0: 1, 1: 5}, {True: 2.0}],
    "floats": [np.float64(0.5), np.float64("inf")],
    "not literals": [(float("inf"), 1), (1,)],
    "text": ["<b>", "<=50K"],
}
OBJECT_CHOICES = {
    "integers": list(np.arange(2)),
    "callables": [dict, np.mean, json.dumps],
    "others": [Color.RED, Color.BLUE, Path("a"), b"a", frozenset("ab"), {(0, 1): 2}],
}


def create_objective(choices_by_name):
    def objective(trial):
        total = trial.suggest_float("x", 0, 1)
        for name, choices in choices_by_name.items():
            choice = trial.suggest_categorical(name, choices)
            total += [choice is item or name == "text" for item in choices].index(True)
        return total

    return objective


def count_layers(trial):
    return len(trial.suggest_categorical("layers", LAYERS))


def test_tuples_run_in_worker_processes_and_come_back_as_tuples():
    study = optimize(create_objective({"layers": LAYERS}), n_trials=40, n_jobs=2)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE"}
    assert {trial.params["layers"] for trial in study.trials} == set(LAYERS)


@pytest.mark.parametrize(
    ("choices_by_name", "sampler"),
    [
        (JSON_CHOICES, TPESampler(n_startup_trials=2)),
        (JSON_CHOICES | OBJECT_CHOICES, NSGAIISampler(population_size=3)),
    ],
    ids=["tpe", "nsgaii"],
)
def test_objective_gets_its_own_objects_across_workers_and_resumes(
    run_optimize, choices_by_name, sampler
):
    objective = create_objective(choices_by_name)
    run_optimize(objective, n_trials=5, sampler=sampler)
    with joblib.parallel_config(backend="threading"):
        trials = run_optimize(objective, n_trials=16, n_jobs=2, sampler=sampler).trials
    assert [trial.user_attrs for trial in trials] == [{}] * 16


@pytest.mark.parametrize("choices", [LAYERS, [dict, list]])
@pytest.mark.parametrize("is_grid", [True, False])
def test_exhaustive_sampler_visits_each_choice_once_across_a_resume(sqlite_url, choices, is_grid):
    def objective(trial):
        return choices.index(trial.suggest_categorical("choice", choices))

    sampler = GridSampler({"choice": choices}) if is_grid else BruteForceSampler()
    for n_trials in (1, 9):
        study = optimize(
            objective, n_trials=n_trials, sampler=sampler, storage=sqlite_url, study_name=STUDY_NAME
        )
    assert sorted(trial.value for trial in study.trials) == [0, 1]


def test_resume_of_choices_that_were_stored_as_lists_runs_an_enqueued_tuple(
    run_optimize, storage_url
):
    stock = optuna.create_study(storage=storage_url, study_name=STUDY_NAME)
    distributions = {"layers": CategoricalDistribution(LAYERS)}
    stock.add_trial(
        optuna.create_trial(value=1, params={"layers": (8,)}, distributions=distributions)
    )
    stock.enqueue_trial({"layers": (8, 4)})

    trials = run_optimize(count_layers, n_trials=14).trials
    assert (trials[1].value, trials[1].params) == (2, {"layers": [8, 4]})
    assert {trial.state.name for trial in trials} == {"COMPLETE"}


@pytest.mark.parametrize(("old", "new"), [(LAYERS, [(8,), (8, 5)]), ([dict, list], [dict, set])])
def test_changed_choices_are_refused(sqlite_url, old, new):
    options = {"storage": sqlite_url, "study_name": STUDY_NAME}
    optimize(create_objective({"choice": old}), n_trials=1, **options)
    with pytest.raises(ExperimentConflictError, match="choices of 'choice'"):
        optimize(create_objective({"choice": new}), n_trials=2, **options)


def test_choices_with_one_stored_form_are_refused():
    with pytest.raises(AllTrialsFailedError, match="'function' has two choices"):
        optimize(create_objective({"function": [lambda: 1, lambda: 2]}), n_trials=1)
