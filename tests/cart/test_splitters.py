import numpy as np
import pandas as pd
import pytest

from tests.cart.datasets import assert_identical
from tuner.cart import CARTClassifier, CARTRegressor


def sample_train_test(seed, n_columns=10):
    return np.random.default_rng(seed).normal(size=(2, 2000, n_columns))


def compute_test_score(tree, target, X, X_test):
    return tree.fit(X, target(X)).score(X_test, target(X_test))


def compute_xor(X):
    return X[:, 3] * X[:, -2] > 0


@pytest.mark.parametrize("n_columns", [10, 100])
@pytest.mark.parametrize("seed", range(5))
def test_lookahead_solves_xor_at_depth_two(seed, n_columns):
    tables = sample_train_test(seed, n_columns)
    assert compute_test_score(CARTClassifier(max_depth=2), compute_xor, *tables) < 0.7
    assert (
        compute_test_score(CARTClassifier(max_depth=2, splitter="lookahead"), compute_xor, *tables)
        >= 0.98
    )


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
def test_lookahead_finds_thresholds_away_from_the_median(criterion):
    tree = CARTRegressor(criterion=criterion, max_depth=2, splitter="lookahead")
    assert (
        compute_test_score(tree, lambda X: 1 + compute_xor(X - 0.3), *sample_train_test(0)) > 0.95
    )


def test_lookahead_solves_xor_of_a_category_and_a_number():
    X = pd.DataFrame(sample_train_test(0)[0]).add_prefix("x").assign(side=["left", "right"] * 1000)
    y = (X["side"] == "left") ^ (X["x4"] > 0)
    assert CARTClassifier(max_depth=2, splitter="lookahead").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("splitter", ["lookahead", "oblique"])
def test_greedy_split_is_kept_when_it_is_sufficient(splitter):
    X = sample_train_test(0)[0]
    y = (X[:, 0] > 0) & (X[:, 1] > -1.5)
    assert_identical(CARTClassifier(splitter=splitter).fit(X, y), CARTClassifier().fit(X, y))


@pytest.mark.parametrize("seed", range(8))
def test_one_oblique_split_of_two_terms_finds_a_diagonal_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-30, 30, 10) if seed else np.ones(10)
    X, X_test = (sample_train_test(seed) + 100 * seed) * scales
    tree = CARTClassifier(max_depth=1, splitter="oblique")
    score = compute_test_score(tree, lambda X: X[:, 0] / scales[0] > X[:, 1] / scales[1], X, X_test)
    assert score >= 0.98
    assert {term.feature for term in tree.tree_.split(0).terms} == {0, 1}
    assert tree.feature_importances_[:2] == pytest.approx(0.5, abs=0.05)


def test_an_oblique_split_finds_its_columns_in_a_wide_table():
    tree = CARTClassifier(max_depth=1, splitter="oblique")
    assert (
        compute_test_score(tree, lambda X: X[:, 70] > X[:, 99], *sample_train_test(0, 100)) >= 0.98
    )


def test_oblique_split_imputes_the_median_for_missing_values():
    X = sample_train_test(0, 2)[0] + 5
    tree = CARTClassifier(max_depth=1, splitter="oblique").fit(X, X[:, 0] > X[:, 1])
    assert tree.predict([[np.nan, 4.5], [np.nan, 5.5]]).tolist() == [True, False]
