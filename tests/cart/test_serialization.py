import json

import numpy as np
import pytest

from tests.cart.datasets import assert_identical, sample_dataset
from tuner.cart import CARTClassifier
from tuner.cart.serialization import deserialize_tree, serialize_tree


@pytest.fixture(scope="module")
def dataset():
    return sample_dataset(np.random.default_rng(3), "gini", 200)


@pytest.fixture(scope="module")
def fitted_tree(dataset):
    return dataset.fit(CARTClassifier(splitter="oblique", shrinkage=3.0, max_leaf_nodes=25))


def restore_estimator(document, original):
    parts = original.categories_, original.feature_names_in_, original.classes_
    return CARTClassifier().set_fitted_tree(deserialize_tree(document), *parts)


def test_tree_round_trips_through_strict_json(dataset, fitted_tree):
    copy = restore_estimator(
        json.loads(json.dumps(serialize_tree(fitted_tree.tree_), allow_nan=False)), fitted_tree
    )
    assert_identical(copy, fitted_tree)
    assert np.array_equal(copy.predict_proba(dataset.X), fitted_tree.predict_proba(dataset.X))


def test_corrupted_tree_is_rejected_or_routes_every_row_to_a_leaf(dataset, fitted_tree):
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(300):
        document = serialize_tree(fitted_tree.tree_)
        lists = [*document["splits"].values(), *document["terms"].values(), document["levels"]]
        corrupted = lists[rng.integers(len(lists))]
        corrupted[rng.integers(len(corrupted))] = rng.choice([-1, 0, 1, 2, 3, 70, 2**31, None, "x"])
        try:
            copy = restore_estimator(document, fitted_tree)
        except ValueError:
            rejected_count += 1
        else:
            assert (copy.tree_.children_left[copy.apply(dataset.X)] == -1).all()
    assert 100 < rejected_count < 300
