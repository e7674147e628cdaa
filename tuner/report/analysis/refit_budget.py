"""Limits the time of the report's own fits, by using fewer folds and then fewer rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv

from tuner.report.context import ReportContext
from tuner.report.formatting import format_count
from tuner.search.objective import Objective
from tuner.search.rows import Indices, Rows

_TARGET_SECONDS = 0.4
"""Folds are added while the estimated duration stays within this."""
_MIN_BUDGET_SECONDS, _MAX_BUDGET_SECONDS = 2.0, 30.0
_SEARCH_TIME_FRACTION = 0.03
_MIN_ROWS, _MIN_ROWS_PER_CLASS = 1_000, 20


class RefitPlan(NamedTuple):
    objective: Objective
    description: str
    """For example "2 of the 5 folds"."""
    is_sample: bool


def compute_time_budget(context: ReportContext) -> float:
    """Return the seconds that one analysis may take."""
    details = (record.outcome.details for record in context.records)
    fold_seconds = sum(d.get("fit_time", 0) + d.get("score_time", 0) for d in details)
    budget = _SEARCH_TIME_FRACTION * float(fold_seconds * len(context.objective.folds))
    return min(max(budget, _MIN_BUDGET_SECONDS), _MAX_BUDGET_SECONDS)


def plan_refits(
    context: ReportContext, *, fit_count: int, score_count: int, min_folds: int, max_folds: int
) -> RefitPlan | None:
    """Plan `fit_count` fits and `score_count` scorings per fold, or return None if too slow."""
    objective, row_count = context.objective, len(context.objective.rows)
    fit_time = context.model_report.estimate_fit_seconds() or _estimate_time(context, "fit_time")
    seconds = max(fit_count * fit_time + score_count * _estimate_time(context, "score_time"), 1e-6)
    fold_count = min(max(int(_TARGET_SECONDS / seconds), min_folds), max_folds)
    # Use the last folds, because those of a time-ordered study train on the most rows.
    folds: list[Any] = objective.folds[-fold_count:]
    description = format_count(len(objective.folds), "fold")
    if len(folds) < len(objective.folds):
        description = f"{len(folds)} of the {description}"
    max_rows = compute_time_budget(context) / (seconds * len(folds)) * row_count
    if max_rows < min(_MIN_ROWS, row_count) / 3:
        return None
    sample = sample_indices(context, objective.rows, max(round(max_rows, -3), _MIN_ROWS))
    if is_sample := len(sample) < row_count:
        positions = np.full(row_count, -1)
        positions[sample] = np.arange(len(sample))
        folds = [[side[side >= 0] for side in map(positions.take, fold)] for fold in folds]
        if not all(len(side) for fold in folds for side in fold):
            return None
        description += f", on a sample of {format_count(len(sample), 'row')}"
    rows = objective.rows.take(sample) if is_sample else objective.rows
    objective = replace(objective, rows=rows, splitter=check_cv(folds))
    return RefitPlan(objective, description, is_sample)


def sample_indices(context: ReportContext, rows: Rows, count: float) -> Indices:
    """Return `count` sorted indices of `rows`, and more if a class would be too small to score."""
    if count >= len(rows):
        return np.arange(len(rows))
    order = np.random.default_rng(0).permutation(len(rows))
    is_selected = np.arange(len(rows)) < count
    if is_classifier(context.model):
        classes = pd.Series(pd.factorize(np.ravel(rows.y))[0][order])
        is_selected |= classes.groupby(classes).cumcount().to_numpy() < _MIN_ROWS_PER_CLASS
    return np.sort(order[is_selected])


def _estimate_time(context: ReportContext, key: str) -> float:
    """Return the chosen trial's seconds per fold under `key`, or the trials' mean if larger."""
    times = {record.number: record.outcome.details.get(key, 0) for record in context.history.scored}
    return float(max(times.get(context.result.chosen.number, 0), np.mean([*times.values()])))
