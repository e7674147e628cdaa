"""The decrease in test score when one column is shuffled.

scikit-learn's `permutation_importance` shuffles every column, which takes minutes on a wide table.
"""

import time
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import is_classifier

from tuner.cart import CARTClassifier, CARTRegressor
from tuner.cart.rules import get_feature_names
from tuner.report.analysis.refit_budget import compute_time_budget, sample_indices
from tuner.report.context import ReportContext
from tuner.search.rows import Rows

_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 500, 5_000, 1_000_000
_MAX_COLUMNS, _MAX_REPEATS = 20, 3
_REPEAT_TIMEOUT = 0.5


class PermutationImportance(NamedTuple):
    score_decreases: list[tuple[str, float]]
    """Each column's name and mean decrease, largest first."""
    row_count: int
    unused_count: int
    unmeasured_count: int


def compute_permutation_importance(
    context: ReportContext, test: Rows
) -> PermutationImportance | None:
    """Return None if the metric is undefined on the sample of `test`."""
    names = get_feature_names(context.model)
    row_count = min(max(_MAX_CELLS // len(names), _MIN_ROWS), _MAX_ROWS)
    rows = test.take(sample_indices(context, test, row_count))
    if (columns := context.model_report.find_used_columns()) is None:
        columns = _rank_columns(context.model, rows, len(names))
    model, scorer, rows = context.model_report.prepare_scoring(rows)
    decreases: dict[int, list[float]] = {}
    rng, start, timeout = np.random.default_rng(0), time.monotonic(), compute_time_budget(context)
    with warnings.catch_warnings(action="ignore"), config_context(skip_parameter_validation=True):
        try:
            base_score = rows.score(scorer, model)
        except ValueError:
            return None
        for _ in range(_MAX_REPEATS):
            for column in columns[:_MAX_COLUMNS]:
                shuffled = replace(rows, X=_shuffle_column(rows.X, column, rng))
                decreases.setdefault(column, []).append(base_score - shuffled.score(scorer, model))
                if time.monotonic() - start > timeout:
                    break
            if time.monotonic() - start > _REPEAT_TIMEOUT:
                break
    if not np.isfinite(base_score):
        return None
    means = [(str(names[column]), float(np.mean(values))) for column, values in decreases.items()]
    means.sort(key=lambda pair: -pair[1])
    unused_count, unmeasured_count = len(names) - len(columns), len(columns) - len(means)
    return PermutationImportance(means, len(rows), unused_count, unmeasured_count)


def _rank_columns(model: Any, rows: Rows, column_count: int) -> list[int]:
    """Return every column index. On a wide table, order them by a surrogate tree's importances."""
    if column_count <= _MAX_COLUMNS:
        return list(range(column_count))
    tree_type = CARTClassifier if is_classifier(model) else CARTRegressor
    surrogate = tree_type(max_depth=8).fit(rows.X, model.predict(rows.X))
    return list(np.argsort(-surrogate.feature_importances_, kind="stable").tolist())


def _shuffle_column(X: Any, column: int, rng: np.random.Generator) -> Any:
    order = rng.permutation(len(X))
    if isinstance(X, pd.DataFrame):
        X = X.copy(deep=False)
        X.isetitem(column, X.iloc[:, column].array[order])
    else:
        X = np.array(X)
        X[:, column] = X[order, column]
    return X
