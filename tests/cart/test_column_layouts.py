"""Binary features, sorting in each node and reused scratch space do not change the tree."""

import numpy as np
import pandas as pd
import pytest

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
from tuner.cart import CARTRegressor, tree_builder
from tuner.cart.kernels import binary_features
from tuner.cart.maximal_tree import MaximalTree
from tuner.cart.training_data import PresortedData, TrainingData


def add_binary_features(rng, dataset):
    """Return the problem with columns of two values, inserted before and after its own."""
    is_high = dataset.y > np.median(dataset.y)
    for index in range(10):
        chosen = rng.random(len(is_high)) < choose_option(rng, 0.02, 0.3, 0.9) + 0.15 * is_high
        values = choose_option(rng, (0, 1), (1, 0), (-2.5, 1e9), (3, 3))
        dataset.X.insert(
            choose_option(rng, 0, dataset.X.shape[1]), f"binary {index}", np.where(chosen, *values)
        )
    return dataset


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_layout_builds_the_same_trees(criterion, seed, monkeypatch):
    rng = np.random.default_rng([seed, len(criterion)])
    dataset = sample_dataset(
        rng, criterion, choose_option(rng, 40, 700), n_categories=choose_option(rng, 5, 30)
    )
    growth_params = sample_growth_params(rng, dataset) | {
        "max_features": choose_option(rng, None, 1, 5)
    }
    dataset = add_binary_features(rng, dataset)
    dataset.X["a"] = choose_option(rng, 0, 1e13) + dataset.X["a"]
    if growth_params["monotonic_cst"]:
        growth_params["monotonic_cst"] = [
            (name not in ("color", "shape")) * choose_option(rng, 0, 1, -1) for name in dataset.X
        ]
    params = growth_params | sample_subtree_params(rng) | {"random_state": seed}
    base_estimator = make_estimator(criterion, **growth_params, random_state=seed)

    def build_trees(min_binary_features, sorting_cost):
        monkeypatch.setattr(binary_features, "_MIN_BINARY_FEATURES", min_binary_features)
        monkeypatch.setattr(tree_builder, "_SORTING_COST", sorting_cost)
        table = PresortedData(base_estimator, dataset.X, dataset.y, dataset.weights)
        maximal_tree = MaximalTree.build(base_estimator, table, None, [1, 2, 5, 9])
        return maximal_tree.fit_estimator(make_estimator(criterion, **params)), dataset.fit(
            make_estimator(criterion, **params)
        )

    all_presorted, *others = *build_trees(99, 99), *build_trees(1, 99), *build_trees(99, 0)
    for other in others:
        assert_identical(other, all_presorted)


def test_only_numbers_with_at_most_two_values_and_none_missing_are_binary():
    rare = np.arange(1000) >= 990
    X = pd.DataFrame({f"binary {index}": rare for index in range(6)})
    X = X.assign(constant=4, low=1 - rare, text=rare.astype(str), missing=np.where(rare, np.nan, 1))
    X["third value"] = np.where(np.arange(1000) == 5, 2, rare)
    binary = TrainingData(CARTRegressor(), X, rare).binary_features
    assert binary.minority_side.tolist() == [1] * 7 + [-1, 0, 0, 0]
    assert np.diff(binary.starts).tolist() == (7 * rare).tolist()


@pytest.mark.parametrize("splitter", SPLITTERS)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_scratch_space_of_another_tree_gives_the_same_tree(criterion, splitter, monkeypatch):
    rng = np.random.default_rng(len(criterion))
    dataset = add_binary_features(rng, sample_dataset(rng, criterion, 300, n_categories=30))
    params = {"splitter": splitter, "max_leaf_nodes": 40}
    expected = dataset.fit(make_estimator(criterion, **params))
    allocate_scratch, allocated = tree_builder._allocate_scratch, []

    def reuse_scratch(*arguments):
        allocated.append(allocate_scratch(*arguments))
        return allocated[0]

    monkeypatch.setattr(tree_builder, "_allocate_scratch", reuse_scratch)
    make_estimator(criterion, **params).fit(dataset.X, rng.permutation(dataset.y), dataset.weights)
    assert_identical(dataset.fit(make_estimator(criterion, **params)), expected)
    assert len(allocated) == 2
