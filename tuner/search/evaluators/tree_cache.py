"""A cache of the expensive results per fold: presorted data, transformers and maximal trees."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np
from cachetools import LRUCache
from sklearn.pipeline import Pipeline

from tuner.cart.kernels.subtree_metrics import ScoredRows
from tuner.cart.maximal_tree import MaximalTree
from tuner.cart.subtree_scoring import SubtreeScorer, encode_scored_rows, select_scored_rows
from tuner.cart.training_data import PresortedData
from tuner.search.evaluators.base import EvaluationContext
from tuner.search.evaluators.growth_limits import BuildRequest, GrowthLimits
from tuner.search.rows import Indices, get_final_step
from tuner.trials import Params

MAX_CACHE_BYTES = 1 << 30
_MIN_MISS_COUNT = 3
"""Misses before a tree is built for the whole space, which costs several single builds."""


@dataclass(frozen=True)
class ParameterGroup:
    """Parameter sets that differ only in subtree parameters, and have `params` in common."""

    params: Params
    key: Hashable
    table_key: Hashable
    """Equal for groups whose trees read the same presorted data."""


@dataclass(frozen=True)
class FoldData:
    """A fold as the tree reads it. In a Pipeline, that is the output of the transformers."""

    table: PresortedData
    train: Indices
    """Row indices into `table`."""
    get_scored_rows: Callable[[bool], ScoredRows | None]
    """Return the training rows if the argument is True, else the validation rows."""
    transformers: Pipeline | None = None

    @property
    def nbytes(self) -> int:
        """Memory that only this fold retains: `table`, and at most as much in scored rows."""
        return 0 if self.transformers is None else 2 * self.table.nbytes


class CachedTree:
    """A maximal tree, with the scorers of its subtrees."""

    def __init__(
        self, fold_data: FoldData, tree: Any, limits: GrowthLimits, include_train: bool
    ) -> None:
        self.fold_data, self.limits = fold_data, limits
        tree.set_params(**limits.estimator_params)
        self.maximal_tree = MaximalTree.build(
            tree, fold_data.table, fold_data.train, limits.leaf_sizes
        )
        self._scorers: dict[bool, SubtreeScorer] = {}
        self._scorers = {training: self.get_scorer(training) for training in {False, include_train}}

    def get_scorer(self, training: bool) -> SubtreeScorer:
        """Return a side's scorer. One created here is not cached, so `nbytes` is constant."""
        cached = self._scorers.get(training)
        return cached or SubtreeScorer(self.maximal_tree, self.fold_data.get_scored_rows(training))

    @property
    def nbytes(self) -> int:
        scorer_bytes = sum(scorer.nbytes for scorer in self._scorers.values())
        return self.maximal_tree.nbytes + self.fold_data.nbytes + scorer_bytes

    def fit(self, estimator: Any) -> Any:
        """Fit `estimator`, of this tree's parameter group, by extracting its subtree."""
        self.maximal_tree.fit_estimator(get_final_step(estimator)[1])
        if (transformers := self.fold_data.transformers) is not None:
            estimator.steps = [*transformers.steps, estimator.steps[-1]]
        return estimator


class TreeCache:
    """A thread-safe LRU cache of at most `MAX_CACHE_BYTES`."""

    def __init__(self, context: EvaluationContext, *, has_few_groups: bool) -> None:
        self._context = context
        self._lock = threading.RLock()
        self._entries: LRUCache[Hashable, Any] = LRUCache(MAX_CACHE_BYTES, attrgetter("nbytes"))
        self._presorted_tables: LRUCache[Hashable, PresortedData] = LRUCache(2)
        self._miss_counts: LRUCache[Hashable, int] = LRUCache(10_000)
        # Each of a few groups is requested repeatedly, so build for the whole space at once.
        self._initial_miss_count = _MIN_MISS_COUNT if has_few_groups else 0

    def get_tree(
        self, group: ParameterGroup, fold: int, request: BuildRequest, include_train: bool
    ) -> CachedTree:
        """Return a maximal tree that contains the subtrees of `request`, building it on a miss."""
        with suppress(MemoryError):
            return self._get_or_build_tree(group, fold, request, include_train)
        with self._lock:
            # The cache must not take the memory that one tree needs.
            self._entries = LRUCache(self._entries.currsize // 2, attrgetter("nbytes"))
            self._miss_counts[group.key, fold, request.anticipated.leaf_sizes] = 0
        return self._get_or_build_tree(group, fold, request, include_train)

    def _get_or_build_tree(
        self, group: ParameterGroup, fold: int, request: BuildRequest, include_train: bool
    ) -> CachedTree:
        key = group.key, fold, request.anticipated.leaf_sizes
        with self._lock:
            cached: CachedTree | None = self._entries.get(key)
            if cached is not None and cached.limits.contains(request.required):
                return cached
            estimator = self._context.build_estimator(group.params)
            fold_data = self._get_fold_data(estimator, group, fold)
            tree = get_final_step(estimator)[1]
            self._miss_counts[key] = self._miss_counts.get(key, self._initial_miss_count) + 1
            if self._miss_counts[key] >= _MIN_MISS_COUNT:
                # Reset the count, or an undersized cache would cause a full build in each trial.
                self._miss_counts[key] = 0
                extra_limits = request.anticipated if cached is None else cached.limits
                limits = request.required.merge(extra_limits)
                return self._store(key, CachedTree(fold_data, tree, limits, include_train))
        return CachedTree(fold_data, tree, request.required, include_train)

    def _get_fold_data(self, estimator: Any, group: ParameterGroup, fold: int) -> FoldData:
        if isinstance(estimator, Pipeline) and len(estimator.steps) > 1:
            key = group.table_key, fold
            cached: FoldData | None = self._entries.get(key)
            return cached or self._store(key, _fit_transformers(self._context, estimator, fold))
        rows, (train, validation) = self._context.rows, self._context.folds[fold]
        table = self._presorted_tables.get(group.table_key)
        if table is None:
            weights = rows.get_final_step_weights(estimator)
            table = PresortedData(get_final_step(estimator)[1], rows.X, rows.y, weights)
            self._presorted_tables[group.table_key] = table

        def get_scored_rows(training: bool) -> ScoredRows:
            return select_scored_rows(table, train if training else validation, rows.sample_weight)

        return FoldData(table, train, get_scored_rows)

    def _store[Entry](self, key: Hashable, entry: Entry) -> Entry:
        with suppress(ValueError):  # Larger than the whole cache.
            self._entries[key] = entry
        return entry


def _fit_transformers(context: EvaluationContext, pipeline: Pipeline, fold: int) -> FoldData:
    transformers, train = pipeline[:-1], context.get_fold_rows(fold, pipeline, training=True)
    X = transformers.fit_transform(train.X, train.y)
    table = PresortedData(pipeline[-1], X, train.y, train.get_final_step_weights(pipeline))

    @cache
    def get_scored_rows(training: bool) -> ScoredRows | None:
        # Transform the training rows again: `transform` may differ from `fit_transform`.
        rows = context.get_fold_rows(fold, pipeline, training=training)
        X = rows.X
        # Call each step, since a Pipeline that ends in a stateless step reports itself unfitted.
        for _, step in transformers.steps:
            X = X if step is None or step == "passthrough" else step.transform(X)
        return encode_scored_rows(table, X, rows.y, rows.sample_weight)

    return FoldData(table, np.arange(len(train)), get_scored_rows, transformers)
