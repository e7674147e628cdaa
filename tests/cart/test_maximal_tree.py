import numpy as np
import pytest
from sklearn.base import clone

from tests.cart.datasets import (
    CRITERIA,
    SPLITTERS,
    assert_identical,
    choose_option,
    make_estimator,
    sample_dataset,
    sample_growth_params,
    sample_subtree_params,
)
from tuner.cart import CARTClassifier, CARTRegressor
from tuner.cart.maximal_tree import MaximalTree
from tuner.cart.parameters import get_parameter_kind
from tuner.cart.training_data import PresortedData


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("splitter", SPLITTERS)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_extracted_subtree_equals_a_direct_fit(criterion, splitter, seed):
    rng = np.random.default_rng([seed, len(criterion), len(splitter)])
    dataset = sample_dataset(rng, criterion, 260, n_categories=choose_option(rng, 5, 60))
    growth_params = sample_growth_params(rng, dataset) | {
        "splitter": splitter,
        "random_state": seed,
    }
    growth_params["max_features"] = choose_option(rng, None, 3)
    if criterion in ("gini", "entropy"):
        growth_params["class_weight"] = choose_option(rng, None, "balanced", {0: 2.5})
    rows = rng.choice(260, 190, replace=seed == 0)
    sizes = [3] if splitter == "lookahead" else [1, 2, 3, 4, 7, 0.06, 30, 500]
    base_estimator = make_estimator(criterion, **growth_params)
    table = PresortedData(base_estimator, dataset.X, dataset.y, dataset.weights)
    maximal_tree = MaximalTree.build(base_estimator, table, rows, sizes)
    for size in sizes * (8 // len(sizes)):
        params = growth_params | sample_subtree_params(rng) | {"min_samples_leaf": size}
        subtree = maximal_tree.fit_estimator(make_estimator(criterion, **params))
        assert_identical(
            subtree, dataset.select_rows(rows).fit(make_estimator(criterion, **params))
        )


def test_subtrees_within_growth_limits_equal_a_direct_fit():
    dataset = sample_dataset(np.random.default_rng(0), "squared_error", 500)
    limits = {"max_depth": 6, "min_samples_split": 5, "min_impurity_decrease": 0.003}
    base_estimator = CARTRegressor(splitter="oblique", max_leaf_nodes=20, **limits)
    table = PresortedData(base_estimator, dataset.X, dataset.y, dataset.weights)
    maximal_tree = MaximalTree.build(base_estimator, table, leaf_sizes=range(1, 21))
    for size in range(1, 21):
        params = base_estimator.get_params() | {"min_samples_leaf": size, "max_depth": 3 + size % 4}
        assert_identical(
            maximal_tree.fit_estimator(CARTRegressor(**params)),
            dataset.fit(CARTRegressor(**params)),
        )


def test_buffers_grow_when_every_large_node_forks():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 30)), rng.standard_cauchy(600)
    maximal_tree = MaximalTree.build(
        CARTRegressor(), PresortedData(CARTRegressor(), X, y), None, range(1, 301)
    )
    for size in (1, 2, 17, 150, 300):
        subtree = maximal_tree.fit_estimator(CARTRegressor(min_samples_leaf=size))
        assert_identical(subtree, CARTRegressor(min_samples_leaf=size).fit(X, y))


def test_fold_has_only_its_own_classes_and_categories():
    X = np.array([["a"], ["b"], ["c"], ["c"], ["d"]], dtype=object)
    y = np.array(["p", "q", "r", "r", "s"])
    estimator = CARTClassifier(class_weight="balanced", monotonic_cst=[0])
    maximal_tree = MaximalTree.build(estimator, PresortedData(estimator, X, y), np.array([1, 2, 3]))
    assert maximal_tree.arrays.values[0].tolist() == [0, 0.5, 0.5, 0]
    maximal_tree.fit_estimator(estimator)
    assert estimator.classes_.tolist() == ["q", "r"]
    assert estimator.categories_[0].tolist() == ["b", "c"]
    assert estimator.predict(X).tolist() == ["r", "q", "r", "r", "r"]


@pytest.mark.parametrize(
    "relaxed_limit",
    [
        {"max_depth": 4},
        {"min_samples_split": 2},
        {"min_samples_leaf": 2},
        {"min_impurity_decrease": 0.0},
    ],
)
def test_subtree_beyond_growth_limits_is_rejected(relaxed_limit):
    X, y = np.arange(40.0).reshape(-1, 1), np.arange(40.0)
    limits = {"max_depth": 3, "min_samples_split": 4, "min_impurity_decrease": 0.1}
    maximal_tree = MaximalTree.build(
        CARTRegressor(**limits), PresortedData(CARTRegressor(), X, y), None, [1, 3]
    )
    assert maximal_tree.contains_subtree(CARTRegressor(**limits).get_params())
    with pytest.raises(ValueError, match="exceed the built limits"):
        maximal_tree.fit_estimator(CARTRegressor(**limits | relaxed_limit))


def test_leaf_sizes_are_shared_except_under_lookahead():
    assert get_parameter_kind("min_samples_leaf", "oblique") == "shared"
    assert get_parameter_kind("min_samples_leaf", "lookahead") == "growth"
    estimator = CARTRegressor(splitter="lookahead")
    with pytest.raises(ValueError, match="one min_samples_leaf"):
        MaximalTree.build(estimator, PresortedData(estimator, [[0], [1]], [0, 1]), None, [1, 2])


def test_forked_oblique_split_is_correct_with_nodes_without_numeric_features():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 4))
    y = X[:, 0] + X[:, 1] + rng.normal(size=20_000)
    growth_params = {"splitter": "oblique", "max_features": 3, "categorical_features": [2, 3]}
    X[:, 2:], growth_params["random_state"] = X[:, 2:] > 0, 0
    base_estimator, sizes = CARTRegressor(**growth_params), [1, 4, 8]
    maximal_tree = MaximalTree.build(
        base_estimator, PresortedData(base_estimator, X, y), None, sizes
    )
    for size in sizes:
        subtree = maximal_tree.fit_estimator(CARTRegressor(min_samples_leaf=size, **growth_params))
        assert np.array_equal(subtree.predict(X), clone(subtree).fit(X, y).predict(X))
