"""Formats scores and parameters for the terminal, the report and the dashboard."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tuner.search.result import HoldoutScore, StudyResult

FLAG_PATTERN = re.compile(r"(?<!\S)--[a-z-]+(?: (?:\d+|simplest)\b)?")
"""A command-line flag in a sentence, with its value."""

_DISPLAY_NAMES = {
    "roc": "ROC",
    "auc": "AUC",
    "ovr": "OvR",
    "ovo": "OvO",
    "r2": "R²",
    "d2": "D²",
    "f1": "F1",
    "brier": "Brier",
    "matthews": "Matthews",
    "corrcoef": "correlation",
    "poisson": "Poisson",
    "jaccard": "Jaccard",
}
_METRIC_DESCRIPTIONS = {
    "roc_auc": "how often a row of the positive class is ranked above a row of the other: "
    "0.5 is chance and 1 is perfect",
    "accuracy": "the share of rows whose class is predicted correctly",
    "balanced_accuracy": "the share of each class's rows predicted correctly, averaged",
    "r2": "the share of the target's variance that is explained: 0 is no better than its mean "
    "and 1 is perfect",
    "precision": "the share of rows predicted positive that are positive",
    "recall": "the share of positive rows that are found",
    "f1": "the harmonic mean of precision and recall: 1 is perfect",
    "neg_mean_absolute_error": "the average miss, in the target's units",
    "neg_root_mean_squared_error": "the typical miss in the target's units, with large misses "
    "counting for more",
}


@dataclass(frozen=True)
class ScoreFormatter:
    """Formats the scores of one metric. Errors, which scorers negate, are positive again."""

    metric: str
    typical_score: float
    """With `standard_error`, it determines the number of decimals."""
    standard_error: float

    @classmethod
    def from_result(cls, result: StudyResult) -> Self:
        return cls(result.metric, result.best.cv_score, result.best.standard_error)

    @property
    def sign(self) -> int:
        return -1 if self.metric.startswith("neg_") else 1

    @property
    def name(self) -> str:
        words = self.metric.removeprefix("neg_").split("_")
        return " ".join(_DISPLAY_NAMES.get(word, word) for word in words)

    @property
    def description(self) -> str | None:
        return _METRIC_DESCRIPTIONS.get(self.metric)

    def format_score(self, value: float) -> str:
        return self.format_difference(self.sign * value)

    def format_difference(self, value: float) -> str:
        """Format a difference between scores or a standard error, without changing its sign."""
        if not math.isfinite(value):
            return "undefined"
        magnitude = abs(self.typical_score) if self.sign < 0 else max(abs(self.typical_score), 1)
        magnitude = magnitude if 0 < magnitude < math.inf else 1
        if not 1e-4 <= magnitude < 1e7:
            return f"{value:z.4g}"
        decimals = max((2 if magnitude < 1 else 3) - math.floor(math.log10(magnitude)), 0)
        decimals += 0 < self.standard_error < 10 ** (1 - decimals)
        return f"{value:z,.{decimals}f}"

    def format_interval(self, score: HoldoutScore) -> str:
        """Return "" if the bounds are equal, as for the ROC AUC of a constant prediction."""
        low, high = map(self.format_score, (score.low, score.high)[:: self.sign])
        return "" if low == high else f"{low} to {high}"


def format_value(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 1_000 <= abs(value) < 1e9 else f"{value:.4g}"


def format_params(params: Mapping[str, object]) -> str:
    pairs = (f"{name}={format_value(value)}" for name, value in params.items())
    return ", ".join(pairs) or "defaults"


def format_count(count: float, noun: str, plural: str | None = None) -> str:
    return f"{count:,.0f} {noun if round(count) == 1 else plural or noun + 's'}"
