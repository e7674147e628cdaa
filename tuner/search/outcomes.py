"""Cross-validation of batches fold by fold, and conversion of the scores to trial outcomes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.trial import TrialState

from tuner.search.evaluators.base import Batch, EvaluationContext, FoldScores
from tuner.search.metrics import Scoring
from tuner.trials import FAILURE, Outcome, ShouldPrune

STANDARD_ERROR = "standard_error"
LEAVES = "leaves"
DEPTH = "depth"

_MAX_REASON_LENGTH = 1_000


def compute_outcomes(
    context: EvaluationContext,
    batches: Sequence[Batch],
    fold_scores: FoldScores,
    should_prune: ShouldPrune | None,
    raise_errors: bool,
) -> list[Outcome]:
    """Run `batches`, which fill `fold_scores`, on each fold, and return the outcomes."""
    scoring, fold_count = context.scoring, len(context.folds)
    steps: dict[int, float] = {}
    for fold in range(fold_count):
        for batch in batches:
            batch.score_fold(fold)
        if raise_errors and fold_scores.errors:
            raise fold_scores.errors[min(fold_scores.errors)]
        if should_prune is not None:
            running_mean = float(fold_scores.validation[scoring.primary_name][0, : fold + 1].mean())
            if np.isnan(running_mean):
                break
            steps[fold] = running_mean
            # Pruning after the last fold would save no work.
            if should_prune(fold, running_mean) and len(steps) < fold_count:
                (details,) = _collect_details(fold_scores, scoring, len(steps))
                return [Outcome(TrialState.PRUNED, [running_mean], {}, details, steps)]
    outcomes = _create_outcomes(fold_scores, scoring, context.independent_fold_count)
    return [outcomes[0]._replace(intermediate_values=steps)] if steps else outcomes


def _create_outcomes(
    fold_scores: FoldScores, scoring: Scoring, sample_size: float
) -> list[Outcome]:
    """Convert whole columns at once, since a batch may hold thousands of parameter sets."""
    scores = fold_scores.validation[scoring.primary_name]
    statistics = {}
    with np.errstate(invalid="ignore", over="ignore"):
        means = scores.mean(axis=1)
        if scores.shape[1] > 1:
            statistics[STANDARD_ERROR] = scores.std(axis=1, ddof=1) / np.sqrt(sample_size)
    statistics |= {LEAVES: fold_scores.leaves.mean(axis=1), DEPTH: fold_scores.depth.mean(axis=1)}
    attributes = _transpose({name: column.tolist() for name, column in statistics.items()})
    for name, column in statistics.items():
        for row in np.flatnonzero(~np.isfinite(column)).tolist():
            del attributes[row][name]
    details = _collect_details(fold_scores, scoring, scores.shape[1])
    outcomes = [
        Outcome(TrialState.COMPLETE, [mean], user_attrs, trial_details, {})
        for mean, user_attrs, trial_details in zip(means.tolist(), attributes, details, strict=True)
    ]
    for row in {*np.flatnonzero(np.isnan(means)).tolist(), *fold_scores.errors}:
        reason = {FAILURE: _describe_failure(fold_scores, scoring, row)}
        outcomes[row] = Outcome(TrialState.FAIL, None, reason, details[row], {})
    return outcomes


def format_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:_MAX_REASON_LENGTH]


def _describe_failure(fold_scores: FoldScores, scoring: Scoring, row: int) -> str:
    if (error := fold_scores.errors.get(row)) is not None:
        return format_error(error)
    fold = int(np.argmin(np.isfinite(fold_scores.validation[scoring.primary_name][row]))) + 1
    return f"{scoring.primary_name} is NaN on fold {fold}"


def _collect_details(
    fold_scores: FoldScores, scoring: Scoring, fold_count: int
) -> list[dict[str, Any]]:
    columns: dict[str, list[Any]] = {}
    for name, table in (("fit_time", fold_scores.fit_time), ("score_time", fold_scores.score_time)):
        times = np.nan_to_num(table[:, :fold_count])
        columns[name] = times.mean(axis=1).round(7).tolist()
        columns[f"std_{name}"] = times.std(axis=1).round(7).tolist()
    for tables, training in fold_scores.sides:
        side = "train_scores" if training else "scores"
        columns[side] = _to_json_rows(tables[scoring.primary_name][:, :fold_count])
        if names := fold_scores.score_names or (scoring.metrics if scoring.is_multimetric else ()):
            by_metric = {name: _to_json_rows(tables[name][:, :fold_count]) for name in names}
            columns[f"all_{side}"] = _transpose(by_metric)
    return _transpose(columns)


def _to_json_rows(table: NDArray[np.float64]) -> list[Any]:
    """Convert `table` to JSON values: NaN becomes null, and infinity a string."""
    rows: list[Any] = table.tolist()
    for row, fold in np.argwhere(~np.isfinite(table)).tolist():
        rows[row][fold] = None if np.isnan(table[row, fold]) else str(table[row, fold])
    return rows


def _transpose(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
