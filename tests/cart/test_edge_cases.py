import pickle

import numpy as np
import pytest

from tests.cart.datasets import CRITERIA, SPLITTERS, assert_identical, make_estimator
from tuner.cart import CARTClassifier, CARTRegressor
from tuner.cart.serialization import deserialize_tree, serialize_tree
from tuner.cart.splits import NumericSplit

MAX_FLOAT, MIN_SUBNORMAL = np.finfo(float).max, np.finfo(float).smallest_subnormal


def make_column(*values, dtype=float):
    return np.array(values, dtype)[:, np.newaxis]


@pytest.mark.parametrize(
    "X",
    [
        make_column(0, 1e-7),
        make_column(1_700_000_000, 1_700_000_001),
        make_column(1_700_000_000, 1_700_000_001, dtype=np.int32),
        make_column(1, np.nextafter(1, 2)),
        make_column(1, np.nextafter(np.float32(1), 2), dtype=np.float32),
        make_column(0, MIN_SUBNORMAL),
        make_column(-MAX_FLOAT, MAX_FLOAT),
        make_column(np.nextafter(MAX_FLOAT, 0), MAX_FLOAT),
    ],
)
def test_any_two_distinct_values_are_separated(X):
    tree = CARTClassifier().fit(X, [0, 1])
    assert tree.get_n_leaves() == 2
    assert tree.predict(X).tolist() == [0, 1]


@pytest.mark.parametrize("n_rows", [40, 3000])
def test_values_that_differ_only_in_their_last_bits_are_sorted(n_rows):
    steps = np.random.default_rng(0).permutation(n_rows) // 2
    X = make_column(*(1 + steps * np.finfo(float).eps), np.nan, -0.0, 0.0)
    y = np.array([*steps, -5, -9, -9])
    assert np.array_equal(CARTRegressor().fit(X, y).predict(X), y)


def test_threshold_is_a_short_decimal():
    tree = CARTClassifier().fit(make_column(1.8, 2.0), [0, 1])
    assert tree.tree_.threshold[0] == 1.9
    assert tree.predict(make_column(1.9, np.nextafter(1.9, 2))).tolist() == [0, 1]


@pytest.mark.parametrize("criterion", CRITERIA[2:])
@pytest.mark.parametrize(
    "y",
    [
        [1e-30, 1e-9],
        [1e9, 1e9 + 1],
        [MIN_SUBNORMAL, 2 * MIN_SUBNORMAL],
        [1, MAX_FLOAT],
        [1, 1 + 2e-16],
    ],
)
def test_any_two_distinct_targets_are_separated(criterion, y):
    assert (
        make_estimator(criterion).fit(make_column(0, 1), y).predict(make_column(0, 1)).tolist() == y
    )


@pytest.mark.parametrize("splitter", SPLITTERS)
@pytest.mark.parametrize("criterion", CRITERIA[:4])
def test_fit_handles_the_full_float64_range(criterion, splitter):
    rng = np.random.default_rng(0)
    X, y, weights = np.split(
        rng.normal(size=(400, 5)) * 10 ** rng.uniform(-307, 307, (400, 5)), [3, 4], 1
    )
    y = (y > 0).ravel() if criterion in ("gini", "entropy") else y.ravel()
    for sample_weight in (None, np.abs(weights.ravel()) ** 0.4):
        tree = make_estimator(criterion, splitter=splitter).fit(X, y, sample_weight)
        assert np.array_equal(tree.predict(X), y)
        assert np.isfinite(tree.feature_importances_).all()
        assert deserialize_tree(serialize_tree(tree.tree_)).node_count == tree.tree_.node_count


def test_constant_feature_splits_on_missingness():
    X = make_column(5, 5, np.nan, np.nan)
    tree = CARTClassifier().fit(X, [0, 0, 1, 1])
    assert tree.tree_.split(0) == NumericSplit(0, np.inf, missing_left=False)
    assert tree.predict(make_column(5, 99, np.nan)).tolist() == [0, 0, 1]


@pytest.mark.parametrize("label", [0, 1])
def test_missing_values_go_to_the_best_child(label):
    X = make_column(1, 2, 3, 4, np.nan)
    tree = CARTClassifier().fit(X, [0, 0, 1, 1, label])
    assert tree.tree_.split(0) == NumericSplit(0, 2.5, missing_left=label == 0)


@pytest.mark.parametrize(("y", "expected"), [([0, 0, 1], 0), ([0, 1, 1], 1)])
def test_missing_value_unseen_in_training_goes_to_the_larger_child(y, expected):
    assert CARTClassifier().fit(make_column(1, 2, 3), y).predict(make_column(np.nan)) == expected


def test_tie_selects_the_first_feature():
    assert CARTClassifier().fit([[0, 0], [1, 1]], [0, 1]).predict([[0, 1]]) == 0


def test_builder_takes_zero_gain_splits_and_skips_constant_features():
    X, y = [[7, 0, 0], [7, 0, 1], [7, 1, 0], [7, 1, 1]], [0, 1, 1, 0]
    tree = CARTClassifier().fit(X, y)
    assert tree.predict(X).tolist() == y
    assert 0 not in tree.tree_.feature


@pytest.mark.parametrize("splitter", SPLITTERS)
@pytest.mark.parametrize("value", [3.0, np.nan])
def test_constant_features_give_a_single_leaf(splitter, value):
    X = np.full((50, 2), value)
    tree = CARTRegressor(splitter=splitter).fit(X, np.arange(50))
    assert tree.predict(X).tolist() == [24.5] * 50
    assert (tree.get_depth(), tree.feature_importances_.tolist()) == (0, [0, 0])


def test_every_method_supports_a_depth_of_thousands():
    X, y = make_column(*range(4000)), np.arange(4000) % 2
    tree = CARTClassifier(shrinkage=0.01).fit(X, y)
    assert tree.get_depth() == 3999
    assert np.array_equal(tree.predict(X), y)
    assert tree.decision_path(X[-1:]).sum() == 4000
    assert_identical(pickle.loads(pickle.dumps(tree)), tree)
    assert deserialize_tree(serialize_tree(tree.tree_)).max_depth == 3999
    assert tree.cost_complexity_pruning_path(X, y).impurities[-1] == pytest.approx(0.5)


def test_fit_supports_one_class_per_row():
    X, y = np.random.default_rng(0).normal(size=(700, 2)), np.arange(700)
    assert np.array_equal(CARTClassifier(criterion="entropy").fit(X, y).predict(X), y)
