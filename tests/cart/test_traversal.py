import numpy as np
import pytest

from tests.cart.datasets import SPLITTERS, sample_dataset
from tests.cart.reference_tree import goes_left
from tuner.cart import CARTRegressor
from tuner.cart.splits import ObliqueSplit


def find_reference_leaf(tree, row):
    node = 0
    while split := tree.split(node):
        if isinstance(split, ObliqueSplit):
            total = 0.0
            for term in split.terms:
                value = row[term.feature]
                total += term.coefficient * (term.fill if np.isnan(value) else value)
            left = total <= split.threshold
        else:
            left = goes_left(split, row[split.feature])
        node = tree.children_left[node] + (not left)
    return node


@pytest.mark.parametrize("n_categories", [0, 9, 150])
@pytest.mark.parametrize("splitter", SPLITTERS)
def test_traversal_matches_split_definitions_at_thresholds(splitter, n_categories):
    rng = np.random.default_rng(n_categories)
    dataset = sample_dataset(rng, "squared_error", 600, n_categories or 2)
    X = dataset.X if n_categories else dataset.X[list("abcd")]
    X = X.mask(rng.random(X.shape) < 0.1)
    estimator = CARTRegressor(splitter=splitter, min_category_size=3).fit(X[:400], dataset.y[:400])
    tree = estimator.tree_
    thresholds = tree.threshold[(tree.feature == 0) & np.isfinite(tree.threshold)]
    X["a"] = np.resize([*thresholds, *np.nextafter(thresholds, 9), np.nan], len(X))
    expected = [find_reference_leaf(tree, row) for row in estimator.encode(X)]
    assert estimator.apply(X).tolist() == expected


def test_float32_rows_are_compared_with_the_float64_threshold():
    tree = CARTRegressor().fit([[0.0], [0.2]], [0, 1])
    assert float(np.float32(0.1)) > tree.tree_.threshold[0] == 0.1
    assert tree.predict(np.float32([[0.1]])) == 1
