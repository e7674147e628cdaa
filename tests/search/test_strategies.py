"""Strategies, through `TunerSearchCV`, on an estimator whose score is a known function."""

import logging

import cloudpickle
import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution, IntDistribution
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning

from tuner import CARTClassifier, TunerSearchCV, make_objective

OPTIMUM = {"x": 37, "y": 0.3}
ONE_SPLIT = [([0], [1])]


class QuadraticEstimator(BaseEstimator):
    def __init__(self, x=0, y=0.3, kind="valid"):
        self.x, self.y, self.kind = x, y, kind

    def fit(self, X):
        if self.kind != "valid":
            raise ValueError(f"cannot be {self.kind}")
        return self

    def score(self, X):
        return -(((self.x - OPTIMUM["x"]) / 100) ** 2) - (self.y - OPTIMUM["y"]) ** 2


def run_search(space, **options):
    options = {"cv": ONE_SPLIT, "random_state": 0} | options
    return TunerSearchCV(QuadraticEstimator(), space, **options).fit(np.zeros((2, 1)))


def list_tried_params(search):
    return [tuple(sorted(trial.params.items())) for trial in search.trials_]


@pytest.mark.parametrize("strategy", ["tpe", "random", "refine", "grid", "qmc", "nsgaii"])
def test_a_small_space_is_exhausted_without_duplicates(strategy):
    search = run_search({"x": range(30, 40), "y": [0.1, 0.3, 0.5]}, strategy=strategy, n_trials=100)
    assert len(list_tried_params(search)) == len(set(list_tried_params(search))) == 30
    assert search.best_params_ == OPTIMUM


@pytest.mark.parametrize("strategy", ["tpe", "random", "refine", "grid", "qmc"])
def test_one_seed_gives_the_same_trials(strategy):
    space = {"x": range(100), "y": FloatDistribution(0, 1)}
    first, repeated = (
        run_search(space, strategy=strategy, n_trials=40, widen=True) for _ in range(2)
    )
    assert list_tried_params(first) == list_tried_params(repeated)
    if strategy != "grid":
        assert list_tried_params(first) != list_tried_params(
            run_search(space, strategy=strategy, n_trials=40, random_state=1)
        )


@pytest.mark.parametrize("strategy", ["tpe", "refine"])
def test_adaptive_strategies_outperform_random_search(strategy):
    space = {"x": range(1_000), "y": FloatDistribution(0, 10)}

    def compute_mean_score(name):
        runs = (
            run_search(space, strategy=name, n_trials=100, random_state=seed) for seed in range(3)
        )
        return np.mean([run.best_score_ for run in runs])

    assert compute_mean_score(strategy) > compute_mean_score("random") / 2


def test_any_optuna_sampler_can_be_the_strategy():
    class AscendingSampler(optuna.samplers.RandomSampler):
        def sample_independent(self, study, trial, name, distribution):
            return distribution.low + len(
                study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
            )

    search = run_search({"x": range(50)}, strategy=AscendingSampler(), n_trials=3)
    assert [trial.params["x"] for trial in search.trials_] == [0, 1, 2]


def test_random_draws_follow_a_scipy_distribution():
    search = run_search({"y": stats.norm(5, 0.1)}, strategy="random", n_trials=200)
    assert np.std(search.cv_results_["param_y"]) == pytest.approx(0.1, rel=0.2)


def test_manual_scores_only_the_queued_parameter_sets():
    param_sets = [{"x": 1}, {"x": 2, "y": 0.5}, {"x": 1}]
    assert (
        run_search(None, strategy="manual", settings=param_sets).cv_results_["params"]
        == param_sets[:2]
    )


@pytest.mark.parametrize("strategy", ["tpe", "random", "grid"])
def test_queued_parameter_sets_come_first_and_count_toward_the_budget(strategy):
    search = run_search(
        {"x": range(10)}, strategy=strategy, settings=[{"x": 37}, {"x": 4}], n_trials=5
    )
    assert [trial.params["x"] for trial in search.trials_[:2]] == [37, 4]
    assert len(set(list_tried_params(search))) == 5
    assert search.best_params_ == {"x": 37}


@pytest.mark.parametrize("strategy", ["tpe", "refine", "grid"])
def test_a_queued_parameter_set_may_give_a_parameter_that_is_not_searched(strategy):
    queued = [{"x": 37, "y": 0.5}, {"y": 0.25}]
    search = run_search({"x": range(90, 200)}, strategy=strategy, settings=queued, n_trials=30)
    assert [trial.params for trial in search.trials_ if "y" in trial.params] == queued
    assert search.n_trials_ == 30


@pytest.mark.parametrize("strategy", ["tpe", "random", "refine", "grid"])
def test_widening_follows_the_best_value_past_the_edge(strategy):
    search = run_search({"x": IntDistribution(1, 20)}, strategy=strategy, widen=True, n_trials=80)
    assert search.best_params_ == {"x": 37}


def test_a_users_range_is_not_expanded_and_its_edge_is_reported(caplog):
    with caplog.at_level(logging.WARNING):
        search = run_search({"x": range(1, 21)}, strategy="grid")
    assert search.best_params_ == {"x": 20}
    assert [(edge.parameter, edge.side) for edge in search.edges_] == [("x", "high")]
    assert "widen=True" in caplog.text


def test_a_plateau_ends_the_study():
    search = run_search({"x": range(37, 1_000)}, strategy="grid", plateau=10)
    assert search.n_trials_ == 11


def test_a_grid_that_begins_with_invalid_parameter_sets_is_still_exhausted():
    with pytest.warns(FitFailedWarning, match="50 x ValueError: cannot be broken"):
        search = run_search({"kind": ["broken", "valid"], "x": range(50)}, strategy="grid")
    assert search.n_trials_ == 100
    assert search.best_params_ == {"kind": "valid", "x": 37}


def test_a_search_whose_first_trials_all_fail_stops_with_the_error():
    with pytest.raises(ValueError, match=r"all 10 trials failed.*cannot be broken"):
        run_search({"kind": ["broken"], "x": range(1_000)}, strategy="grid")


def test_a_grid_above_the_size_limit_is_rejected():
    with pytest.raises(ValueError, match="limit is 10,000,000"):
        run_search({"x": range(100_000), "y": range(100_000)}, strategy="grid")


def test_an_unknown_strategy_gets_the_nearest_name():
    with pytest.raises(ValueError, match="Did you mean 'refine'"):
        run_search({"x": [1]}, strategy="refined")


@pytest.mark.parametrize("name", ["tpe", "grid", "random", "refine", "manual"])
def test_an_unused_strategy_can_be_sent_to_worker_processes(name):
    objective = make_objective(CARTClassifier(), *load_iris(return_X_y=True))
    strategy = objective.make_strategy(name, [{"max_depth": 2}])
    assert cloudpickle.loads(cloudpickle.dumps(strategy)).is_adaptive == (name == "tpe")
