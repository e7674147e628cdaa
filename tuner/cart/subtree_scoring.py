"""scikit-learn's common metrics for many subtrees of one maximal tree at once."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.cart import CARTRegressor, feature_encoding, targets, warm_up
from tuner.cart.kernels import subtree_metrics as kernels
from tuner.cart.kernels.matrix import Matrix, as_matrix, as_read_only
from tuner.cart.kernels.subtree_extraction import SUBTREE_PARAMS, allocate_subtree, extract_subtree
from tuner.cart.kernels.subtree_metrics import LeafHeap, NodeSums, ScoredRows
from tuner.cart.maximal_tree import MaximalTree
from tuner.cart.splits import Array
from tuner.cart.training_data import TrainingData

Floats = NDArray[np.float64]


class SubtreeScores(NamedTuple):
    leaves: Floats
    depth: Floats
    scores: Floats | None
    """None if node sums do not determine the metric on these rows: call its scorer instead."""


def select_scored_rows(table: TrainingData, rows: Any, sample_weight: Any = None) -> ScoredRows:
    """Select `rows` to score. `sample_weight` is by table row, and may differ from training's."""
    weights = targets.validate_weights(sample_weight, len(table.target))
    return _pack_rows(table.matrix, table.target, weights, rows)


def encode_scored_rows(
    table: TrainingData, X: Any, y: Any, sample_weight: Any
) -> ScoredRows | None:
    """Encode `X` and `y` as `table` does. Return None if `y` has a class that `table` lacks."""
    cells = feature_encoding.encode(feature_encoding.as_table(X), table.categories)
    if cells.shape != (len(y), table.matrix.n_columns):
        raise ValueError(f"X has shape {cells.shape}, expected {len(y), table.matrix.n_columns}.")
    target = np.ravel(y)
    if table.classes is not None:
        target = pd.Index(table.classes).get_indexer(target)
        if target.min() < 0:
            return None
    target = targets.encode_numbers(target)
    weights = targets.validate_weights(sample_weight, len(y))
    return _pack_rows(as_matrix(cells), target, weights, np.arange(len(y)))


def _pack_rows(matrix: Matrix, target: Any, weights: Any, rows: Any) -> ScoredRows:
    weights = np.ones(len(target)) if weights is None else np.ascontiguousarray(weights)
    return ScoredRows(matrix, as_read_only(target), as_read_only(weights), np.array(rows, np.int64))


def precompile_scoring() -> None:
    """Compile or load the kernels that build, extract and score trees."""
    warm_up()
    estimator = CARTRegressor()
    tree = MaximalTree.build(estimator, TrainingData(estimator, np.eye(2), np.arange(2.0)))
    param_sets = np.array([tree.resolve_params(estimator.get_params())], SUBTREE_PARAMS)
    SubtreeScorer(tree, select_scored_rows(tree.table, tree.rows)).score(param_sets, "r2")


def group_equal_subtrees(tree: MaximalTree, param_sets: Array) -> list[list[int]]:
    """Group the indices of the `SUBTREE_PARAMS` records `param_sets` by their subtree."""
    subtree, groups = allocate_subtree(tree.arrays), defaultdict(list)
    for index, params in enumerate(param_sets):
        splits = subtree.split[: extract_subtree(tree.arrays, params, subtree)]
        groups[sha256(splits.data).digest(), float(params["shrinkage"])].append(index)
    return list(groups.values())


class SubtreeScorer:
    """Scores subtrees from the node sums of one set of rows. Threads may share it."""

    def __init__(self, tree: MaximalTree, scored: ScoredRows | None) -> None:
        """If `scored` is None, `score` returns only leaf counts and depths."""
        self.arrays = arrays = tree.arrays
        self.scored = scored = scored or select_scored_rows(tree.table, [])
        classes = tree.table.classes
        classify = classes is not None
        self._class_indices = (
            {} if classes is None else {c: i for i, c in enumerate(classes.tolist())}
        )
        n_nodes, n_classes = arrays.values.shape
        width = n_classes + 1 if classify else kernels.N_REGRESSION_SUMS
        self.node_sums = NodeSums(np.zeros((n_nodes, width)), np.zeros(n_nodes, dtype=np.int32))
        stack = np.empty((len(arrays.splits.records), 4), dtype=np.int64)
        reordered = scored._replace(rows=scored.rows.copy())
        kernels.sum_rows(arrays, reordered, classify, stack, self.node_sums)

        target, weight = scored.target[scored.rows], scored.weight[scored.rows]
        self.weight = weight.sum()
        # Where these rows make a metric undefined, scikit-learn's scorer computes the result.
        self._formulas: dict[str | None, Formula] = {}
        if self.weight == 0 or np.ptp(target[weight > 0]) == 0:
            return
        if not classify:
            self.total_squares = weight @ (target - np.average(target, weights=weight)) ** 2
            self._formulas = _REGRESSION_METRICS
            return
        self.class_weights = self.node_sums.sums[0, :-1]
        self.class_has_rows = np.bincount(target.astype(np.intp), minlength=n_classes) > 0
        self._formulas = _LABEL_METRICS
        if len(tree.classes_present) == n_classes and self.class_weights.all():
            self._formulas = _BINARY_METRICS if n_classes == 2 else _MULTICLASS_METRICS

    @property
    def nbytes(self) -> int:
        arrays = (*self.node_sums, self.scored.rows, self.scored.weight)
        return sum(array.nbytes for array in arrays)

    def score(self, param_sets: Array, metric: str | None, pos_label: Any = None) -> SubtreeScores:
        """`param_sets` are `SUBTREE_PARAMS` records, and `metric` is the name of a scorer."""
        positive = self._class_indices.get(1 if pos_label is None else pos_label, 1)
        formula = self._formulas.get(metric)
        batch = _Batch(self, param_sets, positive)
        with np.errstate(all="ignore"):
            scores = batch.measure(kernels.SIZE) if formula is None else formula(batch)
        return SubtreeScores(*batch.sizes, None if formula is None else scores)


class _Batch:
    """A batch of subtrees, and the statistics that formulas combine."""

    sizes: tuple[Floats, Floats]
    """Leaf counts and depths, which every call of `measure` sets."""

    def __init__(self, scorer: SubtreeScorer, param_sets: Array, positive: int) -> None:
        self.scorer, self.positive, self._param_sets = scorer, positive, param_sets

    def measure(self, statistic: int, positive: int = 0, width: int = 1) -> Floats:
        arrays = self.scorer.arrays
        results = np.zeros((len(self._param_sets), 2 + width))
        heap = LeafHeap(np.empty(len(arrays.nodes), dtype=np.int64), np.empty(len(arrays.nodes)))
        subtree, sums = allocate_subtree(arrays), self.scorer.node_sums
        kernels.measure_subtrees(
            arrays, self._param_sets, sums, statistic, positive, subtree, heap, results
        )
        self.sizes = results[:, 0], results[:, 1]
        return results[:, 2] if width == 1 else results[:, 2:]

    def count_confusion(self) -> tuple[Floats, Floats, Floats]:
        """Return the correct weight, weight and row count by subtree and predicted class."""
        k = len(self.scorer.class_weights)
        results = self.measure(kernels.CONFUSION, width=3 * k)
        return results[:, :k], results[:, k : 2 * k], results[:, 2 * k :]

    def sum_squares(self) -> Floats:
        return np.maximum(self.measure(kernels.SQUARED_ERROR), 0)

    def sum_abs_errors(self) -> Floats:
        arrays = self.scorer.arrays
        errors, subtree = self.measure(kernels.ABSOLUTE_ERROR), allocate_subtree(arrays)
        for i in np.flatnonzero(self._param_sets["shrinkage"] > 0):
            extract_subtree(arrays, self._param_sets[i], subtree)
            errors[i] = kernels.sum_absolute_errors(arrays, self.scorer.scored, subtree)
        return errors


type Formula = Callable[[_Batch], Any]


def _score_accuracy(batch: _Batch) -> Any:
    return batch.count_confusion()[0].sum(axis=1) / batch.scorer.weight


def _score_balanced_accuracy(batch: _Batch) -> Any:
    correct, true = batch.count_confusion()[0], batch.scorer.class_weights
    return (correct[:, true > 0] / true[true > 0]).mean(axis=1)


def _score_matthews(batch: _Batch) -> Any:
    correct, predicted, _ = batch.count_confusion()
    true, total = batch.scorer.class_weights, predicted.sum(axis=1)
    variance = (total**2 - (predicted**2).sum(axis=1)) * (total**2 - true @ true)
    covariance = correct.sum(axis=1) * total - (predicted * true).sum(axis=1)
    return _divide_or_zero(covariance, np.sqrt(variance))


def _score_classes(name: str, average: str, batch: _Batch) -> Any:
    correct, predicted, n_predicted = batch.count_confusion()
    true = batch.scorer.class_weights
    total = {"precision": predicted, "recall": true, "f1": (predicted + true) / 2}[name]
    scores = _divide_or_zero(correct, total)
    if average == "binary":
        return scores[:, batch.positive]
    if average == "weighted":
        return (scores * true).sum(axis=1) / true.sum()
    # Average over the classes that are true or predicted for any row, even one of zero weight.
    seen = batch.scorer.class_has_rows | (n_predicted > 0)
    return scores.sum(axis=1) / seen.sum(axis=1)


def _divide_or_zero(numerator: Any, denominator: Any) -> Any:
    return np.where(denominator == 0, 0.0, numerator / denominator)


def _score_ovr_auc(batch: _Batch, *, weighted: bool) -> Any:
    areas = [batch.measure(kernels.AUC, k) for k in range(len(batch.scorer.class_weights))]
    return np.average(areas, axis=0, weights=batch.scorer.class_weights if weighted else None)


_PER_CLASS = ("precision", "recall", "f1")
_LABEL_METRICS: dict[str | None, Formula] = {
    "accuracy": _score_accuracy,
    "balanced_accuracy": _score_balanced_accuracy,
    "matthews_corrcoef": _score_matthews,
    **{f"{name}_micro": _score_accuracy for name in _PER_CLASS},
    **{f"{name}_macro": partial(_score_classes, name, "macro") for name in _PER_CLASS},
    **{f"{name}_weighted": partial(_score_classes, name, "weighted") for name in _PER_CLASS},
}
_MULTICLASS_METRICS: dict[str | None, Formula] = {
    **_LABEL_METRICS,
    "neg_log_loss": lambda batch: -batch.measure(kernels.LOG_LOSS) / batch.scorer.weight,
    "neg_brier_score": lambda batch: -batch.measure(kernels.BRIER) / batch.scorer.weight,
    "roc_auc_ovr": partial(_score_ovr_auc, weighted=False),
    "roc_auc_ovr_weighted": partial(_score_ovr_auc, weighted=True),
}
_BINARY_METRICS: dict[str | None, Formula] = {
    **_LABEL_METRICS,
    **{name: partial(_score_classes, name, "binary") for name in _PER_CLASS},
    "neg_log_loss": _MULTICLASS_METRICS["neg_log_loss"],
    "neg_brier_score": lambda batch: _MULTICLASS_METRICS["neg_brier_score"](batch) / 2,
    "roc_auc": lambda batch: batch.measure(kernels.AUC, 1),
    "average_precision": lambda batch: batch.measure(kernels.AVERAGE_PRECISION, batch.positive),
}
_REGRESSION_METRICS: dict[str | None, Formula] = {
    "r2": lambda batch: 1 - batch.sum_squares() / batch.scorer.total_squares,
    "neg_mean_squared_error": lambda batch: -batch.sum_squares() / batch.scorer.weight,
    "neg_root_mean_squared_error": lambda batch: (
        -np.sqrt(batch.sum_squares() / batch.scorer.weight)
    ),
    "neg_mean_absolute_error": lambda batch: -batch.sum_abs_errors() / batch.scorer.weight,
}
