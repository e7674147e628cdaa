"""Small seeded datasets and parameter sets that exercise edge cases."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tuner.cart import CARTClassifier, CARTRegressor
from tuner.cart.serialization import serialize_tree

CRITERIA = ["gini", "entropy", "squared_error", "absolute_error", "poisson"]
SPLITTERS = ["best", "lookahead", "oblique"]


def make_estimator(criterion, **params):
    estimator_type = CARTClassifier if criterion in ("gini", "entropy") else CARTRegressor
    return estimator_type(criterion=criterion, **params)


def choose_option(rng, *options):
    return options[rng.integers(len(options))]


@dataclass
class Dataset:
    X: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray | None

    def select_rows(self, rows):
        weights = None if self.weights is None else self.weights[rows]
        return Dataset(self.X.iloc[rows], self.y[rows], weights)

    def fit(self, estimator):
        return estimator.fit(self.X, self.y, self.weights)


def sample_dataset(rng, criterion, n_rows, n_categories=5):
    """Return features with ties, missing values and categories, and a target based on them."""
    numbers = rng.normal(size=(n_rows, 4))
    numbers[:, 1] = numbers[:, 1].round()
    numbers[:, 2] = numbers[:, 2].round(1)
    codes = rng.integers(n_categories, size=(n_rows, 2)) // rng.integers(1, 3, size=(n_rows, 2))
    signal = numbers[:, :3].sum(axis=1) + codes[:, 0] % 2 + rng.normal(size=n_rows)
    X = pd.DataFrame(numbers, columns=list("abcd"))
    X.insert(1, "color", [f"c{code:03}" for code in codes[:, 0]])
    X["shape"] = [f"s{code:03}" for code in codes[:, 1]]
    X = X.mask(rng.random(X.shape) < rng.choice([0, 0, 0.2], size=X.shape[1]))
    if criterion in ("gini", "entropy"):
        y = np.digitize(signal, choose_option(rng, [0.5], [0.5], [-1, 0, 1, 2]))
        y = np.unique(y, return_inverse=True)[1]
    else:
        y = choose_option(rng, np.abs(signal), np.abs(signal).round())
    weights = choose_option(
        rng, None, None, rng.integers(4, size=n_rows) * 1.0, rng.lognormal(size=n_rows)
    )
    return Dataset(X, y, weights)


def sample_growth_params(rng, dataset):
    can_constrain = dataset.y.dtype.kind == "f" or dataset.y.max() == 1
    return {
        "min_weight_fraction_leaf": choose_option(rng, 0.0, 0.0, 0.05),
        "min_category_size": choose_option(rng, 1, 1, 4),
        "monotonic_cst": choose_option(rng, None, None, [1, 0, 1, -1, 0, 0])
        if can_constrain
        else None,
    }


def sample_subtree_params(rng):
    return {
        "max_depth": choose_option(rng, None, None, 2, 4),
        "min_samples_split": choose_option(rng, 2, 2, 9),
        "min_samples_leaf": choose_option(rng, 1, 1, 2, 5),
        "min_impurity_decrease": choose_option(rng, 0.0, 0.0, 0.004),
        "max_leaf_nodes": choose_option(rng, None, None, 7),
        "ccp_alpha": choose_option(rng, 0.0, 0.0, 0.011),
        "shrinkage": choose_option(rng, 0.0, 6.0),
    }


def get_splits(estimator):
    tree = estimator.tree_
    return [(tree.children_left[node], tree.split(node)) for node in range(tree.node_count)]


def assert_identical(first, second):
    assert serialize_tree(first.tree_) == serialize_tree(second.tree_)
    for actual, expected in zip(first.categories_, second.categories_, strict=True):
        assert np.array_equal(actual, expected)
    assert np.array_equal(getattr(first, "classes_", 0), getattr(second, "classes_", 0))
