"""Validating and encoding targets and weights."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.class_weight import compute_class_weight

from tuner.cart.splits import Array


def validate_target(y: Any, n_rows: int) -> Any:
    if y is None:
        raise ValueError("A tree requires y to be passed, but the target y is None.")
    if not isinstance(y, pd.Series) and not (type(y) is np.ndarray and y.ndim == 1):
        shape = np.asarray(y).shape
        if len(shape) == 2 and shape[1] > 1:
            raise ValueError(
                f"y should be a 1d array, got shape {shape}. Several targets are not supported: "
                "wrap the tree in MultiOutputClassifier or MultiOutputRegressor."
            )
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows but y has {len(y)}.")
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    return y


def encode_classes(y: Any) -> tuple[Array, Array]:
    """Return each row's class index as a float, and the sorted classes."""
    codes, uniques = pd.factorize(y)
    if codes.min() < 0:
        raise ValueError(f"Input y contains NaN or None, first in row {codes.argmin()}.")
    labels = np.asarray(uniques, dtype=y.dtype if isinstance(y, np.ndarray) else None)
    if labels.dtype.kind == "f":
        assert_all_finite(labels, input_name="y")
    if labels.dtype.kind == "O" and not all(isinstance(label, str) for label in labels):
        raise ValueError("Unknown label type: y must hold only text, or have a numeric type.")
    if labels.dtype.kind == "f" and (labels != np.floor(labels)).any():
        raise ValueError("Unknown label type: continuous. To predict numbers, use CARTRegressor.")
    classes, index = np.unique(labels, return_inverse=True)
    return index.astype(np.float64)[codes], classes


def encode_numbers(y: Any) -> Array:
    numbers = np.require(np.asarray(y, dtype=np.float64), requirements=["C", "A"])
    if not np.isfinite(numbers).all():
        raise ValueError(
            f"Input y contains NaN or infinity, first in row {np.isfinite(numbers).argmin()}."
        )
    return numbers


def validate_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, expected {(n_rows,)}.")
    _require_non_negative("sample_weight", weights)
    return weights


def compute_class_weights(class_weight: Any, classes: Array, counts: Array) -> Array:
    """Return the weight of each of `classes`, which have `counts` training rows."""
    if isinstance(class_weight, str):
        return np.asarray(counts.sum() / (len(classes) * counts))
    weights = np.asarray(compute_class_weight(class_weight, classes=classes, y=classes))
    _require_non_negative("class_weight", weights)
    return weights


def _require_non_negative(name: str, weights: Array) -> None:
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"{name} must be finite and not negative.")
