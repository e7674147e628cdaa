"""Influence functions: each row's first-order effect on the score, for the common metrics.

The sum of their squares over independent rows or groups estimates the score's variance without
resampling. For ROC AUC this is DeLong's method.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.search.rows import Rows

type Floats = NDArray[np.float64]

_REGRESSION_METRICS = (
    "neg_mean_absolute_error",
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "r2",
)


def compute_influences(metric: str | None, model: Any, rows: Rows) -> Floats | None:
    """Return each row's influence, or None for another `metric` or a multi-output target."""
    y = np.asarray(rows.y).ravel()
    if metric not in ("accuracy", "roc_auc", *_REGRESSION_METRICS) or y.size != len(rows):
        return None
    weights = np.ones(len(rows)) if rows.sample_weight is None else np.asarray(rows.sample_weight)
    if metric == "roc_auc":
        return _compute_auc_influences(model, rows.X, y, weights)
    predictions = np.ravel(model.predict(rows.X))
    if metric == "accuracy":
        return _compute_mean_influences(y == predictions, weights)
    errors = y.astype(np.float64) - predictions
    if metric == "neg_mean_absolute_error":
        return -_compute_mean_influences(np.abs(errors), weights)
    squares = errors**2
    if metric == "r2":
        deviations = (y - np.average(y, weights=weights)) ** 2
        total = weights @ deviations
        return np.asarray(weights * ((weights @ squares) / total * deviations - squares) / total)
    mse_influences = -_compute_mean_influences(squares, weights)
    if metric == "neg_mean_squared_error":
        return mse_influences
    return np.asarray(mse_influences / (2 * np.sqrt(np.average(squares, weights=weights))))


def _compute_mean_influences(values: NDArray[Any], weights: Floats) -> Floats:
    return np.asarray(weights * (values - np.average(values, weights=weights)) / weights.sum())


def _compute_auc_influences(model: Any, X: Any, y: Any, weights: Floats) -> Floats:
    has_margin = hasattr(model, "decision_function")
    responses = model.decision_function(X) if has_margin else model.predict_proba(X)[:, -1]
    ranks = np.unique(responses, return_inverse=True)[1]

    def compute_class_influences(own_weights: Floats, other_weights: Floats) -> Floats:
        rank_weights = np.bincount(ranks, other_weights)
        fraction_below = (rank_weights.cumsum() - rank_weights / 2) / other_weights.sum()
        return _compute_mean_influences(fraction_below[ranks], own_weights)

    positive = weights * (y == model.classes_[-1])
    negative = weights - positive
    positive_influences = compute_class_influences(positive, negative)
    return positive_influences - compute_class_influences(negative, positive)
