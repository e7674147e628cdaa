import weakref

import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

from tuner import CARTClassifier, make_objective
from tuner.search.evaluators import tree_cache


def test_cached_trees_are_released_when_memory_runs_out(monkeypatch):
    live_trees = weakref.WeakSet()

    class LimitedTree(tree_cache.CachedTree):
        def __init__(self, *arguments):
            if len(live_trees) >= 3:
                raise MemoryError
            super().__init__(*arguments)
            live_trees.add(self)

    monkeypatch.setattr(tree_cache, "CachedTree", LimitedTree)
    X, y = load_iris(return_X_y=True)
    objective = make_objective(CARTClassifier(), X, y, space={"max_depth": range(1, 5)})
    (outcome,) = objective.evaluate([{"max_depth": 3}])
    expected = cross_val_score(CARTClassifier(max_depth=3), X, y).mean()
    assert outcome.values == pytest.approx([expected], abs=1e-9)
