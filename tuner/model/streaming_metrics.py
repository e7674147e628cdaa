"""Accumulate metrics over batches of rows, in bounded memory."""

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from tuner.data.column import Floats

# Rounding bounds the number of distinct scores, and merges only odds within 0.01% of each other.
_LOG_ODDS_DECIMALS = 4


class ClassificationAccumulator:
    def __init__(self) -> None:
        self.row_count = 0
        self._correct_count = 0
        self._score_counts = [pd.Series(dtype=float)] * 2
        """For each class of a binary target, the row count by rounded log-odds."""

    def add(self, y_true: Floats, y_pred: np.ndarray, probabilities: Floats | None) -> None:
        """`y_true` and `y_pred` are class indices."""
        self.row_count += len(y_true)
        self._correct_count += int(np.count_nonzero(y_true == y_pred))
        if probabilities is not None and probabilities.shape[1] == 2:
            scores = logit(probabilities[:, 1].clip(0, 1)).clip(-1e3, 1e3).round(_LOG_ODDS_DECIMALS)
            for class_index, counts in enumerate(self._score_counts):
                new_counts = pd.Series(scores[y_true == class_index]).value_counts(sort=False)
                self._score_counts[class_index] = counts.add(new_counts, fill_value=0)

    def compute_scores(self) -> dict[str, float]:
        scores = {"accuracy": self._correct_count / self.row_count}
        if all(sizes := list(map(len, self._score_counts))):
            y_true, counts = np.repeat([0, 1], sizes), pd.concat(self._score_counts)
            scores["ROC AUC"] = float(roc_auc_score(y_true, counts.index, sample_weight=counts))
        return scores


class RegressionAccumulator:
    def __init__(self) -> None:
        self.row_count = 0
        self._mean = self._total_squares = self._squared_error = self._absolute_error = 0.0

    def add(self, y_true: Floats, y_pred: Floats) -> None:
        if not len(y_true):
            return
        # Merging centred sums avoids the cancellation of raw sums of squares.
        delta = float(y_true.mean()) - self._mean
        weight = len(y_true) / (self.row_count + len(y_true))
        batch_squares = float(y_true.var()) * len(y_true)
        self._total_squares += batch_squares + delta * delta * self.row_count * weight
        self._mean += delta * weight
        self.row_count += len(y_true)
        self._squared_error += float(np.square(y_true - y_pred).sum())
        self._absolute_error += float(np.abs(y_true - y_pred).sum())

    def compute_scores(self) -> dict[str, float]:
        r2 = {"R2": 1 - self._squared_error / self._total_squares} if self._total_squares else {}
        return r2 | {
            "RMSE": (self._squared_error / self.row_count) ** 0.5,
            "MAE": self._absolute_error / self.row_count,
        }
