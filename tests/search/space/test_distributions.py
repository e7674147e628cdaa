"""Parameters that are given as SciPy distributions or other objects with `rvs`."""

import numpy as np
import optuna
import pytest
from scipy import stats
from sklearn.base import BaseEstimator

from tuner import TunerSearchCV, make_objective
from tuner.search.space.search_space import SearchSpace

SPARSE = stats.rv_discrete(values=([2, 10, 40], [0.8, 0.15, 0.05]))
ONE_SPLIT = [([0], [1])]
X = np.zeros((2, 1))


class ParameterScorer(BaseEstimator):
    def __init__(self, x=0, noise=0.0):
        self.x, self.noise = x, noise

    def fit(self, X, y=None):
        return self

    def score(self, X, y=None):
        return self.x + self.noise


class BareGenerator:
    def rvs(self, random_state):
        return random_state.choice([2, 10, 40], p=[0.8, 0.15, 0.05])


class SamplingOnly(stats.rv_continuous):
    def _rvs(self, size=None, random_state=None):
        return random_state.choice([2, 10, 40], size=size, p=[0.8, 0.15, 0.05])


class EvenIntegers(stats.rv_discrete):
    def _pmf(self, k):
        return (k % 2 == 0) / 3


def get_tried_values(space, **options):
    search = TunerSearchCV(ParameterScorer(), space, cv=ONE_SPLIT, random_state=0, **options)
    return [params["x"] for params in search.fit(X).cv_results_["params"]]


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (SPARSE, [2, 10, 40]),
        (SPARSE(loc=1), [3, 11, 41]),
        (stats.rv_discrete(values=([0.1, 0.5, 2.5], [0.8, 0.15, 0.05])), [0.1, 0.5, 2.5]),
        (BareGenerator(), [2, 10, 40]),
        (SamplingOnly(), [2, 10, 40]),
        ([2] * 16 + [10] * 3 + [40], [2, 10, 40]),
    ],
)
def test_random_draws_have_the_distributions_frequencies(distribution, expected):
    space = {"x": distribution, "noise": stats.uniform()}
    tried = get_tried_values(space, strategy="random", n_trials=300)
    values, counts = np.unique(tried, return_counts=True)
    assert values.tolist() == expected
    assert counts / 300 == pytest.approx([0.8, 0.15, 0.05], abs=0.06)


@pytest.mark.parametrize("strategy", ["random", "grid", "tpe", "refine", "qmc"])
@pytest.mark.parametrize(
    ("distribution", "support"),
    [
        (SPARSE, [2, 10, 40]),
        (EvenIntegers(a=2, b=6), [2, 4, 6]),
        (stats.rv_discrete(values=([1, 2, 3], [0.5, 0, 0.5])), [1, 3]),
    ],
)
def test_every_strategy_exhausts_exactly_the_support(strategy, distribution, support):
    assert sorted(get_tried_values({"x": distribution}, strategy=strategy, n_trials=9)) == support


def test_widening_does_not_leave_a_sparse_support():
    tried = get_tried_values({"x": SPARSE}, strategy="random", n_trials=9, widen=True)
    assert sorted(tried) == [2, 10, 40]


def test_an_optuna_study_stays_in_the_support():
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial({"x": 10})
    study.optimize(make_objective(ParameterScorer(), X, space={"x": SPARSE}, cv=ONE_SPLIT), 15)
    assert study.trials[0].params == {"x": 10}
    assert all(trial.params["x"] == trial.value in (2, 10, 40) for trial in study.trials)
    assert study.best_params == {"x": 40}


def test_fingerprints_are_those_of_stored_studies():
    assert SearchSpace.parse({"x": SPARSE, "y": BareGenerator()}).get_fingerprint() == {
        "parameter 'x'": "a range of integers",
        "parameter 'y'": "the choices [2, 10, 40]",
    }
