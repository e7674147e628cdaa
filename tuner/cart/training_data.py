"""Training data, validated and encoded, and the sample of it that one tree is built from."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import validate_data

from tuner.cart import feature_encoding, targets
from tuner.cart.kernels.binary_features import find_binary_features
from tuner.cart.kernels.matrix import as_matrix, as_read_only
from tuner.cart.kernels.sorted_indices import select_rows, sort_columns, write_rows
from tuner.cart.kernels.workspace import BinaryFeatures
from tuner.cart.splits import Array


class TrainingData:
    """`X`, `y` and `sample_weight`, encoded. `target` holds numbers, or indices into `classes`.

    The encoding depends on `estimator` only through its task and `categorical_features`.
    """

    def __init__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> None:
        table = feature_encoding.as_table(X)
        n_rows, n_columns = table.shape
        self.feature_names = None if isinstance(table, np.ndarray) else _get_names(estimator, X)
        declared = feature_encoding.resolve_categorical_features(
            estimator.categorical_features, n_columns, self.feature_names
        )
        self.cells, self.categories = feature_encoding.encode_training(table, declared)
        self.matrix = as_matrix(self.cells)
        self.is_category = feature_encoding.get_category_mask(self.categories)
        y = targets.validate_target(y, n_rows)
        self.classes: Array | None = None
        if is_classifier(estimator):
            target, self.classes = targets.encode_classes(y)
        else:
            target = targets.encode_numbers(y)
        self.target = as_read_only(target)
        self.sample_weight = targets.validate_weights(sample_weight, n_rows)

    @cached_property
    def binary_features(self) -> BinaryFeatures:
        return find_binary_features(self.matrix, self.is_category)

    def sort_columns(self, rows: Array, columns: Array, sorted_indices: Array) -> None:
        """Fill `sorted_indices` with the order of `rows` in each of `columns`."""
        sort_columns(self.matrix, rows, columns, sorted_indices)


class PresortedData(TrainingData):
    """A table that is sorted once for all the folds of a search."""

    @cached_property
    def _presorted(self) -> Array:
        n_rows, n_columns = self.cells.shape
        sorted_indices = np.empty((n_columns + 2, n_rows), np.int64)
        sort_columns(self.matrix, np.arange(n_rows), np.arange(n_columns), sorted_indices)
        return sorted_indices

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes + self.target.nbytes * (self.matrix.n_columns + 2)

    def sort_columns(self, rows: Array, columns: Array, sorted_indices: Array) -> None:
        if len(columns) == 0 or (rows[1:] <= rows[:-1]).any():
            super().sort_columns(rows, columns, sorted_indices)
            return
        positions = np.full(self.matrix.n_rows, -1, np.int32)
        positions[rows] = np.arange(len(rows))
        write_rows(rows, sorted_indices)
        select_rows(as_read_only(self._presorted), columns, positions, sorted_indices)


def _get_names(estimator: Any, X: Any) -> Array | None:
    estimator = copy.copy(estimator)
    validate_data(estimator, X, skip_check_array=True)
    return getattr(estimator, "feature_names_in_", None)


@dataclass(frozen=True)
class TrainingSample:
    """The rows that one tree is built from. Nothing here depends on the table's other rows.

    `rows` excludes those of zero weight. `target` and `weights` are indexed by table row; the
    first numbers classes among `classes_present`, and the second is None if all are `weight_unit`.
    """

    rows: Array
    target: Array
    classes_present: Array
    weights: Array | None
    weight_unit: float

    @classmethod
    def from_table(cls, table: TrainingData, rows: Array, class_weight: Any) -> Self:
        target, weights, present = table.target, table.sample_weight, np.zeros(1, np.intp)
        if table.classes is not None:
            labels = target.astype(np.intp)
            counts = np.bincount(labels[rows], minlength=len(table.classes))
            present = np.flatnonzero(counts)
            if len(present) < len(counts):
                target = as_read_only((np.cumsum(counts > 0) - 1.0)[labels])
            if class_weight is not None:
                class_weights = np.zeros(len(counts))
                class_weights[present] = targets.compute_class_weights(
                    class_weight, table.classes[present], counts[present]
                )
                weights = class_weights[labels] * (1.0 if weights is None else weights)
        if weights is None:
            return cls(rows, target, present, None, 1.0)
        row_weights = weights[rows]
        max_weight = float(row_weights.max())
        if max_weight == 0:
            raise ValueError("Sample weights must contain at least one non-zero number.")
        # Dividing by a power of two is exact.
        unit = float(np.ldexp(1.0, np.frexp(max_weight)[1] - 1))
        rows = rows[row_weights / unit > 0]
        if weights[rows].min() == max_weight:
            return cls(rows, target, present, None, max_weight)
        return cls(rows, target, present, weights / unit, unit)
