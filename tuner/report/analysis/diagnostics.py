"""Diagnostics of the chosen model's predictions for the test set."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup
from sklearn.base import is_classifier

from tuner.report.analysis.history import FloatArray
from tuner.report.charts import model_charts
from tuner.report.context import ReportContext
from tuner.search.rows import Indices, Rows

_MAX_ROWS, _MAX_CLASSES, _MAX_ERRORS = 50_000, 30, 8


class ConfusionMatrix(NamedTuple):
    labels: list[str]
    counts: Indices
    """A row for each actual class, and a column for each predicted class."""
    is_pooled: bool
    """Whether the last row and column combine several classes."""
    top_errors: list[tuple[str, str, int]]
    """The most frequent misclassifications: actual class, predicted class and count."""


@dataclass(frozen=True)
class Diagnostics:
    row_count: int
    charts: dict[str, Markup]
    confusion: ConfusionMatrix | None = None
    error_percentiles: dict[int, float] | None = None
    """The 50th and 90th percentiles of a regressor's absolute errors."""


def compute_diagnostics(context: ReportContext, test: Rows) -> Diagnostics:
    if len(test) > _MAX_ROWS:
        test = test.take(np.random.default_rng(0).permutation(len(test))[:_MAX_ROWS])
    if is_classifier(context.model):
        return _diagnose_classifier(context, test)
    actual, predicted = np.ravel(test.y), np.ravel(context.model.predict(test.X))
    charts = {
        "fit": model_charts.draw_fit_chart(actual, predicted),
        "residuals": model_charts.draw_residual_chart(actual, predicted),
        "errors": model_charts.draw_histogram(actual - predicted, "actual - predicted"),
    }
    percentiles = {q: float(np.percentile(abs(actual - predicted), q)) for q in (50, 90)}
    return Diagnostics(len(test), charts, error_percentiles=percentiles)


def _diagnose_classifier(context: ReportContext, test: Rows) -> Diagnostics:
    model, y = context.model, np.ravel(test.y)
    classes = pd.Index(model.classes_).append(pd.Index(y)).unique()
    actual, predicted = classes.get_indexer(y), classes.get_indexer(np.ravel(model.predict(test.X)))
    by_frequency = np.argsort(-np.bincount(actual, minlength=len(classes)), kind="stable")
    shown_codes = np.sort(by_frequency[:_MAX_CLASSES])
    labels = [context.format_class(value) for value in classes]
    confusion = _compute_confusion_matrix(labels, shown_codes, actual, predicted)
    if (scores := _predict_class_scores(model, test.X)) is None:
        return Diagnostics(len(test), {}, confusion)
    if context.positive_class is None:
        is_true, probabilities = scores.argmax(axis=1) == actual, scores.max(axis=1)
    else:
        code = classes.get_loc(context.positive_class)
        shown_codes, is_true, probabilities = np.array([code]), actual == code, scores[:, code]
    one_vs_rest = [
        (actual == code, scores[:, code])
        for code in shown_codes
        if code < scores.shape[1] and 0 < (actual == code).sum() < len(actual)
    ]
    charts, weights = {}, test.sample_weight
    if one_vs_rest:
        charts["roc"] = model_charts.draw_roc_chart(one_vs_rest, weights)
    if hasattr(model, "predict_proba"):
        charts["calibration"] = model_charts.draw_calibration_chart(is_true, probabilities, weights)
    return Diagnostics(len(test), charts, confusion)


def _predict_class_scores(model: Any, X: Any) -> FloatArray | None:
    """Return a column of probabilities or decision values for each class, if `model` has them."""
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(X))
    if not hasattr(model, "decision_function"):
        return None
    scores = np.asarray(model.decision_function(X))
    scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    return scores if scores.shape[1] == len(model.classes_) else None


def _compute_confusion_matrix(
    labels: list[str], shown_codes: Indices, actual: Indices, predicted: Indices
) -> ConfusionMatrix:
    """Pool the classes outside `shown_codes` in the last row and column."""
    errors = np.column_stack([actual, predicted])[actual != predicted]
    pairs, pair_counts = np.unique(errors, axis=0, return_counts=True)
    top_errors = [
        (labels[pairs[index, 0]], labels[pairs[index, 1]], int(pair_counts[index]))
        for index in np.argsort(-pair_counts, kind="stable")[:_MAX_ERRORS]
    ]
    shown_labels = [labels[code] for code in shown_codes]
    if pooled_count := len(labels) - len(shown_codes):
        shown_labels.append(f"({pooled_count:,} more)")
    positions = np.full(len(labels), len(shown_codes))
    positions[shown_codes] = np.arange(len(shown_codes))
    counts = np.zeros((len(shown_labels), len(shown_labels)), dtype=int)
    np.add.at(counts, (positions[actual], positions[predicted]), 1)
    return ConfusionMatrix(shown_labels, counts, pooled_count > 0, top_errors)
