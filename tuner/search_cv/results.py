"""A study's trials in the columns of scikit-learn's `cv_results_`."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.trial import TrialState
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from tuner.search.objective import Objective
from tuner.service.search import restore_fold_scores
from tuner.trials import FAILURE, Params, TrialRecord

_TIME_COLUMNS = {
    "mean_fit_time": "fit_time",
    "std_fit_time": "std_fit_time",
    "mean_score_time": "score_time",
    "std_score_time": "std_score_time",
}
_MAX_LISTED_REASONS = 5


def build_cv_results(
    objective: Objective, records: Sequence[TrialRecord], error_score: float | str
) -> dict[str, Any]:
    """Return `cv_results_`. A pruned trial has NaN for its skipped folds and for its mean."""
    details = restore_fold_scores(objective, records)
    param_sets = [objective.get_params(dict(sorted(record.params.items()))) for record in records]
    results: dict[str, Any] = {
        column: np.array([detail.get(key) for detail in details], dtype=float)
        for column, key in _TIME_COLUMNS.items()
    }
    for name in dict.fromkeys(name for params in param_sets for name in params):
        results[f"param_{name}"] = _build_parameter_column(name, param_sets)
    results["params"] = param_sets
    failed = np.array([record.outcome.state is TrialState.FAIL for record in records])
    infeasible = np.array([record.violation > 0 for record in records])
    values = np.full(len(records), np.nan)
    for index, record in enumerate(records):
        if record.outcome.state is TrialState.COMPLETE:
            values[index] = record.value
    for column, scores in _build_score_tables(objective, details):
        if not isinstance(error_score, str):
            scores[failed[:, None] & np.isnan(scores)] = error_score
        results |= {f"split{fold}_{column}": row for fold, row in enumerate(scores.T)}
        means = results[f"mean_{column}"] = scores.mean(axis=1)
        if column in ("test_score", f"test_{objective.metric_name}"):
            np.copyto(means, values, where=~np.isnan(values))
        with np.errstate(invalid="ignore"):  # The deviation of infinite scores is NaN.
            results[f"std_{column}"] = scores.std(axis=1)
        if column.startswith("test_"):
            ranks = rankdata(np.where(np.isnan(means) | infeasible, np.inf, -means), method="min")
            results[f"rank_{column}"] = ranks.astype(np.int32)
    return results


def warn_of_failures(records: Sequence[TrialRecord], error_score: float | str) -> None:
    failed = [record.outcome for record in records if record.outcome.state is TrialState.FAIL]
    if failed:
        reasons = Counter(str(outcome.user_attrs.get(FAILURE)) for outcome in failed)
        summary = "".join(
            f"\n{count} x {reason}" for reason, count in reasons.most_common(_MAX_LISTED_REASONS)
        )
        warnings.warn(
            f"{len(failed)} of {len(records)} parameter sets failed, and are scored "
            f"{error_score}. error_score='raise' shows the traceback.{summary}",
            FitFailedWarning,
            stacklevel=3,
        )


def _build_score_tables(
    objective: Objective, details: Sequence[Mapping[str, Any]]
) -> Iterator[tuple[str, NDArray[np.float64]]]:
    """Yield a column suffix and an (n_trials, n_folds) array for each metric and subset."""
    subsets = {"test": "scores"} | ({"train": "train_scores"} if objective.train_scores else {})
    padding: list[float | None] = [None] * len(objective.folds)

    def to_array(rows: Iterable[list[float | None]]) -> NDArray[np.float64]:
        return np.array([(row + padding)[: len(padding)] for row in rows], dtype=float)

    metrics = dict.fromkeys(name for detail in details for name in detail.get("all_scores", ()))
    if not metrics:
        for subset, key in subsets.items():
            yield f"{subset}_score", to_array(detail.get(key, padding) for detail in details)
    for metric in metrics:
        for subset, key in subsets.items():
            rows = (detail.get(f"all_{key}", {}).get(metric, padding) for detail in details)
            yield f"{subset}_{metric}", to_array(rows)


def _build_parameter_column(name: str, param_sets: Sequence[Params]) -> np.ma.MaskedArray:
    """Return the values of parameter `name`, masked where a parameter set lacks it."""
    is_missing = [name not in params for params in param_sets]
    values = [params[name] for params in param_sets if name in params]
    is_numeric = all(isinstance(value, int | float) for value in values)
    column = np.zeros(len(param_sets), dtype=np.array(values).dtype if is_numeric else object)
    column[np.logical_not(is_missing)] = np.fromiter(values, dtype=object)
    return np.ma.MaskedArray(column, mask=is_missing)
