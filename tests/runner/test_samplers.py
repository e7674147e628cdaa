"""Optuna's samplers and pruners in worker processes, and reused for several studies."""

import pickle

import joblib
import optuna
import pytest
from optuna import pruners, samplers
from sklearn.base import clone
from sklearn.datasets import load_iris

from tuner import CARTClassifier, TunerSearchCV, optimize
from tuner.runner.storage_cache import CachedStorage

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


class CustomGeneticSampler(samplers.NSGAIISampler):
    pass


SAMPLER_FACTORIES = {
    "random": lambda: samplers.RandomSampler(seed=0),
    "tpe": lambda: samplers.TPESampler(seed=0, n_startup_trials=3),
    "grouped tpe": lambda: samplers.TPESampler(
        seed=0, n_startup_trials=3, multivariate=True, group=True
    ),
    "nsgaii": lambda: samplers.NSGAIISampler(seed=0, population_size=3),
    "nsgaiii": lambda: samplers.NSGAIIISampler(seed=0, population_size=3),
    "qmc": lambda: samplers.QMCSampler(seed=0, scramble=True),
    "nested": lambda: samplers.PartialFixedSampler(
        {"y": 0.5}, samplers.NSGAIISampler(seed=0, population_size=3)
    ),
}
PRUNER_FACTORIES = {
    "hyperband": pruners.HyperbandPruner,
    "wrapped hyperband": lambda: pruners.PatientPruner(pruners.HyperbandPruner(), patience=0),
    "halving": pruners.SuccessiveHalvingPruner,
}


def compute_sum(trial):
    return trial.suggest_float("x", 0, 1) + trial.suggest_float("y", 0, 1)


def create_pruned_objective(step_count):
    def objective(trial):
        value = compute_sum(trial)
        for step in range(step_count):
            trial.report(value + step, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    return objective


def get_results(study):
    return [(trial.state.name, trial.params, trial.last_step) for trial in study.trials]


@pytest.mark.parametrize("name", SAMPLER_FACTORIES)
def test_a_reused_sampler_behaves_like_a_new_one(sqlite_url, name):
    sampler = SAMPLER_FACTORIES[name]()
    optimize(
        lambda trial: trial.suggest_int("n", 0, 9), n_trials=8, sampler=sampler, storage=sqlite_url
    )

    study = optimize(compute_sum, n_trials=10, sampler=sampler, storage=sqlite_url)

    expected = optimize(compute_sum, n_trials=10, sampler=SAMPLER_FACTORIES[name]())
    assert get_results(study) == get_results(expected)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE"}


@pytest.mark.parametrize("name", SAMPLER_FACTORIES)
def test_a_sampler_that_stock_optuna_has_used_runs_in_two_workers(name):
    sampler = SAMPLER_FACTORIES[name]()
    optuna.create_study(sampler=sampler).optimize(compute_sum, n_trials=8)
    with joblib.parallel_config(backend="threading"):
        study = optimize(compute_sum, n_trials=24, n_jobs=2, sampler=sampler)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 24


@pytest.mark.parametrize("sampler_class", [samplers.NSGAIISampler, CustomGeneticSampler])
def test_a_genetic_sampler_runs_in_worker_processes(sampler_class):
    study = optimize(compute_sum, n_trials=30, n_jobs=2, sampler=sampler_class(population_size=4))
    generation_key = f"{sampler_class.__name__}:generation"
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 30
    assert study.trials[-1].system_attrs[generation_key] >= 4


@pytest.mark.parametrize("name", ["tpe", "nsgaii"])
def test_a_search_with_a_sampler_can_be_refitted_cloned_and_pickled(sqlite_url, name):
    X, y = load_iris(return_X_y=True)
    options = {"strategy": SAMPLER_FACTORIES[name](), "n_trials": 8, "storage": sqlite_url}
    search = TunerSearchCV(CARTClassifier(), {"min_samples_leaf": range(1, 40)}, **options)

    expected = search.fit(X, y).cv_results_["params"]

    assert search.fit(X[::2], y[::2]).n_trials_ == 8
    copy = clone(pickle.loads(pickle.dumps(search))).set_params(storage=None)
    assert copy.fit(X, y).cv_results_["params"] == expected


def test_qmc_skips_a_point_that_another_worker_takes_concurrently(run_optimize, monkeypatch):
    def read_then_lose_race(storage, study_id):
        system_attrs = read_system_attrs(storage, study_id)
        for key, index in system_attrs.items():
            if key.startswith("qmc:") and index == 1:
                storage._stored_study.set_system_attrs({key: 2})
        return system_attrs

    options = {"sampler": samplers.QMCSampler(), "random_state": 0}
    sequence = [trial.params for trial in optimize(compute_sum, n_trials=6, **options).trials]
    read_system_attrs = CachedStorage.get_study_system_attrs
    monkeypatch.setattr(CachedStorage, "get_study_system_attrs", read_then_lose_race)

    points = [trial.params for trial in run_optimize(compute_sum, n_trials=5, **options).trials]

    assert points == sequence[:3] + sequence[4:]


def test_a_constraints_function_keeps_its_identity():
    class Recorder:
        call_count = 0

        def __call__(self, trial):
            self.call_count += 1
            return [0]

    with pytest.warns(Warning, match="constraints_func"):
        sampler = samplers.NSGAIISampler(constraints_func=(recorder := Recorder()))
    optimize(compute_sum, n_trials=3, sampler=sampler)
    assert recorder.call_count == 3


@pytest.mark.parametrize("name", PRUNER_FACTORIES)
def test_pruning_with_a_seed_is_repeatable_without_a_study_name(name):
    def run_study(pruner, step_count):
        options = {"n_trials": 20, "random_state": 0, "sampler": samplers.RandomSampler()}
        return get_results(optimize(create_pruned_objective(step_count), pruner=pruner, **options))

    reused_pruner = PRUNER_FACTORIES[name]()
    run_study(reused_pruner, 200)  # Both pruners derive their resources from the step count.

    expected = run_study(PRUNER_FACTORIES[name](), 10)
    assert "PRUNED" in {state for state, _, _ in expected}
    assert run_study(reused_pruner, 10) == expected
