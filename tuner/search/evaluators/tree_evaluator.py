"""Scoring of CART parameter sets as subtrees of one maximal tree per fold."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tuner.cart.parameters import SUBTREE_PARAMETERS, get_parameter_kind
from tuner.cart.subtree_scoring import group_equal_subtrees
from tuner.search.evaluators.base import Batch, EvaluationContext, FoldScores, RefitBatch
from tuner.search.evaluators.growth_limits import BuildRequest, SpaceLimits, resolve_param_columns
from tuner.search.evaluators.tree_cache import CachedTree, ParameterGroup, TreeCache
from tuner.search.rows import get_final_step
from tuner.search.space.search_space import SearchSpace
from tuner.trials import Params

_MAX_EAGER_GROUP_COUNT = 16


class TreeEvaluator:
    """The `Evaluator` of `CARTClassifier` and `CARTRegressor`."""

    shares_work = True

    def __init__(self, context: EvaluationContext, space: SearchSpace) -> None:
        self.context = context
        self._prefix, tree = get_final_step(context.estimator)
        self._fixed_params = tree.get_params()
        self._subtree_names = {self._prefix + name: name for name in SUBTREE_PARAMETERS}
        self._step_names = {self._prefix.removesuffix("__"), "steps"}
        self.get_space_limits = cache(partial(SpaceLimits, space, self._prefix, self._fixed_params))

        names = [name for name in space.distributions if name not in self._subtree_names]
        names.sort(key=self._changes_table, reverse=True)
        splitter, leaf = self._prefix + "splitter", self._prefix + "min_samples_leaf"
        splitters = space.get_values(splitter) if splitter in names else [tree.splitter]
        if leaf in space.distributions and not all(map(_shares_leaf_sizes, splitters or ())):
            names.append(leaf)
        self.slow_parameters: tuple[str, ...] = tuple(names)
        group_count = math.prod(len(space.get_values(name) or ()) or math.inf for name in names)
        band_count = self.get_space_limits(len(context.folds[0].train)).band_count
        has_few_groups = group_count * band_count <= _MAX_EAGER_GROUP_COUNT
        self.cache = TreeCache(context, has_few_groups=has_few_groups)

    def create_batches(
        self, param_sets: Sequence[Params], params: Mapping[int, Params], scores: FoldScores
    ) -> list[Batch]:
        """Return a batch per parameter group, and one for the parameter sets that need a refit."""
        groups: defaultdict[frozenset[Any], dict[int, Params]] = defaultdict(dict)
        subtree_names = self._subtree_names
        for index, encoded in enumerate(param_sets):
            # The key includes the type, since 1 is a count and 1.0 a fraction.
            key = frozenset([(n, v, type(v)) for n, v in encoded.items() if n not in subtree_names])
            groups[key][index] = params[index]
        batches: list[Batch] = []
        unshared = dict(params)
        for key, members in groups.items():
            if (batch := self._create_batch(key, members, scores)) is not None:
                batches.append(batch)
                for index in batch.params:
                    del unshared[index]
        return [*batches, RefitBatch(self.context, unshared, scores)] if unshared else batches

    def _create_batch(
        self, key: Any, members: dict[int, Params], scores: FoldScores
    ) -> SubtreeBatch | None:
        first = next(iter(members.values()))
        if not self._step_names.isdisjoint(first):
            return None
        columns = {
            name: [params.get(full_name, self._fixed_params[name]) for params in members.values()]
            for full_name, name in self._subtree_names.items()
        }
        splitter = first.get(self._prefix + "splitter", self._fixed_params["splitter"])
        share_sizes = _shares_leaf_sizes(splitter)
        requests = {}
        for row_count in {len(fold.train) for fold in self.context.folds}:
            subtrees, invalid = resolve_param_columns(columns, row_count)
            if invalid:  # Leave these to RefitBatch, whose fit raises the validation error.
                valid = dict(item for i, item in enumerate(members.items()) if i not in invalid)
                return self._create_batch(key, valid, scores) if valid else None
            limits = self.get_space_limits(row_count)
            requests[row_count] = limits.partition(subtrees, share_sizes=share_sizes)
        common_params = {name: first[name] for name in first if name not in self._subtree_names}
        table_key = frozenset(item for item in key if self._changes_table(item[0]))
        group = ParameterGroup(common_params, key, table_key)
        return SubtreeBatch(self, group, members, requests, scores)

    def _changes_table(self, name: str) -> bool:
        if not name.startswith(self._prefix):
            return True
        return get_parameter_kind(name.removeprefix(self._prefix), "best") == "table"


def _shares_leaf_sizes(splitter: Any) -> bool:
    return get_parameter_kind("min_samples_leaf", splitter) == "shared"


class SubtreeBatch:
    """The parameter sets of one `ParameterGroup`."""

    def __init__(
        self,
        evaluator: TreeEvaluator,
        group: ParameterGroup,
        params: Mapping[int, Params],
        requests: Mapping[int, list[BuildRequest]],
        scores: FoldScores,
    ) -> None:
        """`params` is keyed by index in `scores`, and `requests` by training row count."""
        self._context, self._cache = evaluator.context, evaluator.cache
        self._group, self._requests, self._scores = group, requests, scores
        self.params = params
        self._indices = np.fromiter(params, np.intp)

    def score_fold(self, fold: int) -> None:
        scores = self._scores
        for request in self._get_requests(fold):
            indices = self._indices[request.selection]
            if scores.errors and scores.errors.keys() >= set(indices.tolist()):
                continue
            with scores.record_errors(map(int, indices)):
                start = time.perf_counter()
                tree = self._cache.get_tree(self._group, fold, request, scores.include_train)
                build_end = time.perf_counter()
                is_scored = self._score_from_node_sums(tree, request, fold)
                scores.fit_time[indices, fold] = (build_end - start) / len(indices)
                scores.score_time[indices, fold] = (time.perf_counter() - build_end) / len(indices)
                if not is_scored:
                    self._score_from_predictions(tree, request, fold)

    def fit_estimator(self, index: int, fold: int) -> Any:
        requests = self._get_requests(fold)
        request = next(request for request in requests if index in self._indices[request.selection])
        tree = self._cache.get_tree(self._group, fold, request, include_train=False)
        return tree.fit(self._context.build_estimator(self.params[index]))

    def _get_requests(self, fold: int) -> list[BuildRequest]:
        return self._requests[len(self._context.folds[fold].train)]

    def _score_from_node_sums(self, tree: CachedTree, request: BuildRequest, fold: int) -> bool:
        """Score the subtrees without predicting. Return False if a metric does not support it."""
        scores, cells = self._scores, (self._indices[request.selection], fold)
        for tables_by_metric, training in scores.sides:
            scorer = tree.get_scorer(training)
            for name, metric in self._context.scoring.metrics.items():
                result = scorer.score(request.subtrees, metric.standard_name, metric.pos_label)
                scores.leaves[cells], scores.depth[cells] = result.leaves, result.depth
                if result.scores is None:
                    return False
                tables_by_metric[name][cells] = result.scores
        return True

    def _score_from_predictions(self, tree: CachedTree, request: BuildRequest, fold: int) -> None:
        """Call the scorers, once per distinct subtree if they read only predictions."""
        scores, indices = self._scores, self._indices[request.selection]
        groups = [[offset] for offset in range(len(indices))]
        if all(metric.reads_only_predictions for metric in self._context.scoring.metrics.values()):
            groups = group_equal_subtrees(tree.maximal_tree, request.subtrees)
        for group in groups:
            if pending := [i for i in indices[group].tolist() if i not in scores.errors]:
                with scores.record_errors(pending):
                    estimator = tree.fit(self._context.build_estimator(self.params[pending[0]]))
                    scores.score(self._context, estimator, pending, fold)
