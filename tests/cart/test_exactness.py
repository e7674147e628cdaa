from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import entr
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tests.cart.datasets import (
    CRITERIA,
    SPLITTERS,
    assert_identical,
    get_splits,
    make_estimator,
    sample_dataset,
    sample_growth_params,
    sample_subtree_params,
)
from tests.cart.reference_tree import ReferenceTree
from tuner.cart.splits import NumericSplit


def assert_same_node(tree, index, node):
    assert tree.n_node_samples[index] == len(node.rows)
    assert tree.value[index, 0] == pytest.approx(node.value, abs=1e-10)
    assert tree.impurity[index] == pytest.approx(node.impurity, abs=1e-10)
    split = tree.split(index)
    if isinstance(split, NumericSplit):
        split = replace(split, threshold=pytest.approx(split.threshold, abs=1e-11))
    assert split == node.split
    for offset, child in enumerate(node.children):
        assert_same_node(tree, tree.children_left[index] + offset, child)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("criterion", CRITERIA)
def test_tree_matches_reference(criterion, seed):
    rng = np.random.default_rng([seed, len(criterion)])
    # Large nodes are scanned in blocks. The reference is too slow to build deep trees on them.
    is_large = seed % 4 == 0
    dataset = sample_dataset(
        rng, criterion, rng.integers(150, 400) if is_large else rng.integers(8, 70)
    )
    estimator = make_estimator(
        criterion, **sample_growth_params(rng, dataset), **sample_subtree_params(rng)
    )
    if is_large:
        estimator.set_params(max_depth=2)
    dataset.fit(estimator)
    weights = np.ones(len(dataset.y)) if dataset.weights is None else dataset.weights
    is_category = [categories is not None for categories in estimator.categories_]
    reference = ReferenceTree(
        estimator.get_params(), estimator.encode(dataset.X), dataset.y, weights, is_category
    )
    assert_same_node(estimator.tree_, 0, reference.root)
    leaves = estimator.apply(dataset.X[weights > 0])
    row_counts = np.bincount(leaves, minlength=estimator.tree_.node_count)
    assert np.array_equal(row_counts[leaves], estimator.tree_.n_node_samples[leaves])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "poisson"])
def test_categorical_split_is_the_best_of_all_subsets(criterion, seed):
    rng = np.random.default_rng(seed)
    dataset = sample_dataset(rng, criterion, 120, n_categories=7)
    dataset = replace(
        dataset, X=dataset.X[["color"]].fillna("none"), y=dataset.y + (criterion == "poisson")
    )

    def compute_loss(X):
        tree = replace(dataset, X=X).fit(make_estimator(criterion, max_depth=1)).tree_
        return tree.impurity[1:] @ tree.weighted_n_node_samples[1:] or np.inf

    categories = dataset.X["color"].unique()
    subsets = (
        s for size in range(1, len(categories) // 2 + 1) for s in combinations(categories, size)
    )
    assert compute_loss(dataset.X) == pytest.approx(
        min(compute_loss(dataset.X.isin(s)) for s in subsets)
    )


@pytest.mark.parametrize("weight_spread", [0, 4])
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_subset_search_matches_brute_force_on_eight_categories(criterion, weight_spread):
    rng = np.random.default_rng(0)
    subsets = (np.arange(1, 128)[:, None] >> np.arange(8)) & 1
    for _ in range(40):
        n_rows, n_classes, leaf_size = (
            rng.choice([16, 300]),
            rng.choice([3, 12]),
            rng.integers(1, 4),
        )
        codes = rng.integers(8, size=(n_rows, 3))
        y = np.r_[0, 1, 2, rng.zipf(1.6, n_rows - 3) % n_classes]
        weights = rng.lognormal(sigma=weight_spread, size=n_rows)
        goes_left = np.concatenate([subsets[:, column] for column in codes.T])
        goes_left = goes_left[np.minimum(goes_left.sum(1), n_rows - goes_left.sum(1)) >= leaf_size]
        sides = np.stack([goes_left, 1 - goes_left]) @ (np.eye(n_classes)[y] * weights[:, None])
        fractions = sides / sides.sum(2, keepdims=True)
        impurity = (
            1 - (fractions**2).sum(2) if criterion == "gini" else entr(fractions).sum(2) / np.log(2)
        )

        model = make_estimator(
            criterion, max_depth=1, min_samples_leaf=leaf_size, min_category_size=1
        )
        tree = model.fit(pd.DataFrame(codes).astype("category"), y, weights).tree_
        actual = tree.impurity[1:] @ tree.weighted_n_node_samples[1:]
        assert actual == pytest.approx((impurity * sides.sum(2)).sum(0).min())


SKLEARN_PARAM_SETS = [
    {"max_depth": 4},
    {"min_samples_leaf": 0.04, "min_samples_split": 0.15},
    {"min_weight_fraction_leaf": 0.05},
    {"max_leaf_nodes": 12},
    {"min_impurity_decrease": 0.004},
    {"ccp_alpha": 0.006},
    {"max_depth": 4, "monotonic_cst": [1, -1, 0, 1, 0]},
]


@pytest.mark.parametrize("weights", [None, 0.1], ids=["counted", "weighted"])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_tie_in_a_large_node_selects_the_lower_threshold(criterion, weights):
    x = np.arange(3000.0)
    for edge in range(700, 740):
        y = 1 + ((edge <= x) & (x < 3000 - edge))
        sample_weight = weights and np.where(y == 1, weights, 1)
        tree = make_estimator(criterion, max_depth=1).fit(np.c_[x, -x], y, sample_weight).tree_
        assert tree.split(0).feature == 0
        if criterion != "absolute_error":
            assert tree.threshold[0] == edge - 0.5


def make_tie_free_pair(criterion, n_classes, params):
    """Return both libraries' trees, and data with random weights so that no gains tie."""
    rng = np.random.default_rng(n_classes)
    X = rng.normal(size=(1200, 5)).astype(np.float32)
    y = np.exp((X[:, 0] - X[:, 1] + X[:, 2] * X[:, 3] + 2 * rng.normal(size=1200)) / 4)
    X[rng.random(X.shape) < [0, 0, 0.1, 0, 0.1]] = np.nan
    sklearn_type = DecisionTreeRegressor
    if criterion in ("gini", "entropy"):
        y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / (n_classes + 0.5)))
        sklearn_type, params = DecisionTreeClassifier, {"class_weight": "balanced", **params}
    params = {"criterion": criterion, "min_samples_leaf": 25, **params}
    return (
        make_estimator(**params),
        sklearn_type(**params, random_state=0),
        (X, y, rng.lognormal(size=1200)),
    )


@pytest.mark.parametrize("params", SKLEARN_PARAM_SETS, ids=lambda params: list(params)[-1])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_tree_matches_sklearn_without_ties(criterion, params):
    for n_classes in (2,) if "monotonic_cst" in params else (2, 4):
        estimator, sklearn_tree, data = make_tie_free_pair(criterion, n_classes, params)
        estimator.fit(*data), sklearn_tree.fit(*data)
        X = np.random.default_rng(9).normal(size=(500, 5)).astype(np.float32)
        X[::7, 2] = X[::11, 0] = np.nan
        method = "predict_proba" if hasattr(estimator, "classes_") else "predict"
        assert getattr(estimator, method)(X) == pytest.approx(
            getattr(sklearn_tree, method)(X), abs=1e-9
        )
        assert estimator.feature_importances_ == pytest.approx(
            sklearn_tree.feature_importances_, abs=1e-9
        )
        assert estimator.get_depth() == sklearn_tree.get_depth()
        assert estimator.get_n_leaves() == sklearn_tree.get_n_leaves()
        assert np.array_equal(
            estimator.decision_path(X).sum(1), sklearn_tree.decision_path(X).sum(1)
        )


@pytest.mark.parametrize("criterion", CRITERIA)
def test_pruning_path_matches_sklearn(criterion):
    estimator, sklearn_tree, data = make_tie_free_pair(criterion, 3, {})
    path, expected = (
        tree.cost_complexity_pruning_path(*data) for tree in (estimator, sklearn_tree)
    )
    assert path.ccp_alphas == pytest.approx(expected.ccp_alphas, abs=1e-10)
    assert path.impurities == pytest.approx(expected.impurities, abs=1e-10)
    for alpha, impurity in zip(path.ccp_alphas, path.impurities, strict=True):
        tree = estimator.set_params(ccp_alpha=alpha).fit(*data).tree_
        leaves = np.where(tree.children_left < 0, tree.weighted_n_node_samples, 0)
        assert leaves @ tree.impurity / leaves.sum() == pytest.approx(impurity)


def sample_case(criterion, splitter, seed):
    rng = np.random.default_rng([seed, len(criterion), len(splitter)])
    dataset = sample_dataset(rng, criterion, 300, n_categories=14)
    params = sample_growth_params(rng, dataset) | {"splitter": splitter, "random_state": 0}
    params |= {"max_features": [None, 4][seed % 2], "max_leaf_nodes": [None, None, 30][seed % 3]}
    return rng, dataset, params


@pytest.mark.parametrize("splitter", SPLITTERS)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_tree_is_invariant_to_row_order(criterion, splitter):
    for seed in range(6):
        rng, dataset, params = sample_case(criterion, splitter, seed)
        shuffled = dataset.select_rows(rng.permutation(len(dataset.y)))
        assert_identical(
            *(variant.fit(make_estimator(criterion, **params)) for variant in (dataset, shuffled))
        )


@pytest.mark.parametrize("splitter", SPLITTERS)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_tree_is_invariant_to_weight_scale(criterion, splitter):
    for seed, scale in enumerate([0.1, 3.0, 1e-250, 7e250, 1 / 3, 1e-9]):
        _, dataset, params = sample_case(criterion, splitter, seed)
        weights = np.ones(300) if dataset.weights is None else dataset.weights
        expected = dataset.fit(make_estimator(criterion, **params))
        scaled = replace(dataset, weights=weights * scale).fit(make_estimator(criterion, **params))
        assert get_splits(scaled) == get_splits(expected)
        assert scaled.predict(dataset.X) == pytest.approx(expected.predict(dataset.X))


@pytest.mark.parametrize("splitter", SPLITTERS)
@pytest.mark.parametrize("criterion", CRITERIA[2:])
def test_target_scale_changes_only_the_values(criterion, splitter):
    for seed, scale in enumerate([0.1, 3.0, 1e-250, 7e250, 1 / 3, 1e-9]):
        _, dataset, params = sample_case(criterion, splitter, seed)
        expected = dataset.fit(make_estimator(criterion, **params))
        scaled = replace(dataset, y=dataset.y * scale).fit(make_estimator(criterion, **params))
        assert get_splits(scaled) == get_splits(expected)
        assert scaled.predict(dataset.X) / scale == pytest.approx(expected.predict(dataset.X))
