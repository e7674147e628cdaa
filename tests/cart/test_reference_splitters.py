"""Lookahead and oblique trees agree with an independent implementation at every split."""

from collections import Counter

import numpy as np
import pytest

from tests.cart.datasets import CRITERIA, choose_option, make_estimator
from tests.cart.reference_splitters import (
    ReferenceNode,
    find_greedy_split,
    find_lookahead_split,
    find_oblique_split,
)
from tuner.cart.splits import ObliqueSplit

SEED_COUNT = 10


def create_root(rng, criterion, X, signal):
    signal = (signal - signal.mean()) / signal.std() + 0.3 * rng.normal(size=len(X))
    if criterion in ("gini", "entropy"):
        y = np.digitize(signal, choose_option(rng, [0], [-0.5, 0.4]))
    else:
        y = np.exp(signal / 2)
    weights = choose_option(rng, np.ones(len(X)), rng.uniform(0.5, 2, len(X)))
    return ReferenceNode(X, y, weights, criterion, choose_option(rng, 1, 1, 6))


def iterate_splits(root, splitter):
    """Fit a tree, and yield each internal node's rows, its split, and which rows go left."""
    estimator = make_estimator(
        root.criterion, splitter=splitter, max_depth=3, min_samples_leaf=root.min_samples_leaf
    ).fit(root.X, root.y, root.weights)
    tree, is_visited = estimator.tree_, estimator.decision_path(root.X).toarray().T > 0
    for index in np.flatnonzero(tree.children_left >= 0):
        is_left = is_visited[tree.children_left[index], is_visited[index]]
        yield root.select_rows(is_visited[index]), tree.split(index), is_left


@pytest.mark.parametrize("criterion", CRITERIA)
def test_lookahead_splits_match_reference(criterion):
    outcomes = Counter()
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng([seed, len(criterion)])
        X = rng.normal(size=(rng.integers(70, 130), 6))
        X[:, 1] = X[:, 1].round(1)
        signal = np.sign((X[:, 1] - 0.3) * (X[:, 4] + 0.2)) + rng.random() * X[:, 2]
        root = create_root(rng, criterion, X, signal)
        for node, split, is_left in iterate_splits(root, "lookahead"):
            column, max_left = find_lookahead_split(node)
            assert split.feature == column, f"seed {seed}"
            assert np.array_equal(is_left, node.X[:, column] <= max_left), f"seed {seed}"
            greedy = find_greedy_split(node)
            outcomes[(column, max_left) == (greedy.column, greedy.max_left)] += 1
    assert min(outcomes[True], outcomes[False]) >= 5, "The tables must exercise both outcomes."


@pytest.mark.parametrize("criterion", CRITERIA)
def test_oblique_splits_match_reference(criterion):
    outcomes = Counter()
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng([seed, len(criterion)])
        # With 40 columns, only the 32 most correlated enter the regression.
        X = rng.normal(size=(rng.integers(70, 160), 40 if seed == 0 else 5))
        signal = X[:, -3:] @ rng.normal(size=3)
        X = (X + rng.normal(size=X.shape[1])) * 10 ** rng.uniform(-3, 3, X.shape[1])
        X[rng.random(X.shape) < choose_option(rng, 0, 0.05)] = np.nan
        root = create_root(rng, criterion, X, signal)
        for node, split, is_left in iterate_splits(root, "oblique"):
            expected = find_oblique_split(node)
            assert isinstance(split, ObliqueSplit) == (expected is not None), f"seed {seed}"
            outcomes[expected is not None] += 1
            if expected:
                terms, expected_left = expected
                assert {t.feature: (t.coefficient, t.fill) for t in split.terms} == terms
                assert split.terms[0].feature == next(iter(terms))
                assert np.array_equal(is_left, expected_left), f"seed {seed}"
    assert min(outcomes[True], outcomes[False]) >= 5, "The tables must exercise both outcomes."
