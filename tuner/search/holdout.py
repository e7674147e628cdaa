"""Test-set scores with confidence intervals, from influence functions or the bootstrap."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils import get_tags

from tuner.family import get_search_family
from tuner.search.influence import compute_influences
from tuner.search.metrics import make_dummy_estimator, own_score
from tuner.search.objective import Objective
from tuner.search.outcomes import format_error
from tuner.search.result import Baseline, HoldoutScore
from tuner.search.rows import Indices, Rows
from tuner.trials import FAILURE, Outcome

_RESAMPLE_COUNT = 100
_RESAMPLE_ROW_COUNT = 5_000
_MIN_RESAMPLE_UNIT_COUNT = 50
"""The minimum expected number of groups, and of minority-class rows, in a resample."""
_PROPORTION_METRICS = ("accuracy", "roc_auc", "precision", "recall", "f1", "jaccard")
"""Substrings of the names of the metrics that lie between 0 and 1."""
_RESPONSE_METHODS = ("predict", "predict_proba", "decision_function")


class ScoreEstimate(NamedTuple):
    value: float
    standard_error: float
    unit_count: int
    """The number of independent rows or groups."""


def score_holdout(objective: Objective, model: Any, test: Rows) -> HoldoutScore:
    """Return the score on `test` with a 95% interval, or NaNs if the metric is undefined."""
    value, standard_error, unit_count = estimate_score(objective, model, test)
    quantile = float(stdtrit(max(min(unit_count, _RESAMPLE_COUNT) - 1, 1), 0.975))
    name = objective.scoring.primary.standard_name or ""
    if math.isnan(value):
        return HoldoutScore(value, value, value)
    if any(part in name for part in _PROPORTION_METRICS):
        if value in (0, 1):  # The variance estimate is 0, so use the sample size.
            row_count = len(test) if name == "accuracy" else _count_minority_rows(test)
            return _compute_wilson_interval(value, 1 / min(row_count, unit_count), quantile)
        return _compute_wilson_interval(value, standard_error**2 / (value * (1 - value)), quantile)
    upper_bound = 0.0 if name.startswith("neg_") else math.inf
    if name in ("r2", "explained_variance", "matthews_corrcoef") or name.startswith("d2_"):
        upper_bound = 1.0
    margin = quantile * standard_error
    return HoldoutScore(value, value - margin, min(value + margin, upper_bound))


def score_baselines(objective: Objective, test: Rows | None) -> tuple[Baseline, ...]:
    """Score a dummy estimator and the untuned estimator on the same folds and `test` rows."""
    untuned = objective.copy_without_space()
    name = f"untuned {get_search_family(objective.estimator).name}"
    baselines = [_score_baseline(name, untuned, objective.untuned_outcome, test)]
    if (dummy := make_dummy_estimator(objective.estimator)) is not None:
        constant = replace(untuned, estimator=dummy, rows=replace(objective.rows, fit_params={}))
        outcome = constant.untuned_outcome
        baselines.insert(0, _score_baseline("constant guess", constant, outcome, test))
    return tuple(baselines)


def _score_baseline(
    name: str, objective: Objective, outcome: Outcome, test: Rows | None
) -> Baseline:
    if outcome.values is None:
        return Baseline(name, None, None, failure=outcome.user_attrs[FAILURE])
    try:
        with warnings.catch_warnings(action="ignore"):
            score = None if test is None else score_holdout(objective, objective.refit({}), test)
    except Exception as error:  # It must not prevent the tuned model from being saved.
        return Baseline(name, outcome.values[0], None, failure=format_error(error))
    return Baseline(name, outcome.values[0], score)


def estimate_score(objective: Objective, model: Any, rows: Rows) -> ScoreEstimate:
    """Return the score on `rows` and its standard error over groups, or else over rows."""
    metric, units = objective.scoring.primary, np.arange(len(rows))
    if rows.groups is not None:
        groups = pd.factorize(np.asarray(rows.groups), use_na_sentinel=False)[0]
        units = groups if groups.any() else units
    unit_count = int(units.max()) + 1
    if metric.reads_only_predictions:
        model = _CachedPredictor(model, rows.X)
        rows = Rows(np.arange(len(rows)), _to_native_array(rows.y), rows.sample_weight)
    score = partial(_score_rows, objective, model, rows)
    with warnings.catch_warnings(action="ignore"), config_context(skip_parameter_validation=True):
        value = score(np.arange(len(rows)))
        if math.isnan(value) or unit_count < 2:
            return ScoreEstimate(value, 0.0, unit_count)
        if (row_influences := compute_influences(metric.standard_name, model, rows)) is not None:
            variance = (np.bincount(units, row_influences) ** 2).sum() * unit_count
        else:
            draw_count = _get_resample_size(rows, unit_count, classify=is_classifier(model))
            scores = np.array(list(map(score, _iter_resamples(units, draw_count, objective.seed))))
            variance = scores[np.isfinite(scores)].var(ddof=1) * draw_count
    standard_error = float(np.nan_to_num(np.sqrt(variance / (unit_count - 1))))
    return ScoreEstimate(value, standard_error, unit_count)


def _get_resample_size(rows: Rows, unit_count: int, *, classify: bool) -> int:
    """Return the number of units to draw. It is capped, so large tables cost no more."""
    fraction = _RESAMPLE_ROW_COUNT / len(rows)
    if classify:
        fraction = max(fraction, _MIN_RESAMPLE_UNIT_COUNT / _count_minority_rows(rows))
    return min(unit_count, max(_MIN_RESAMPLE_UNIT_COUNT, math.ceil(fraction * unit_count)))


def _iter_resamples(units: Indices, draw_count: int, seed: int) -> Iterator[Indices]:
    rng = np.random.default_rng(seed)
    sorted_indices, sizes = np.argsort(units, kind="stable"), np.bincount(units)
    ends = sizes.cumsum()
    for _ in range(_RESAMPLE_COUNT):
        drawn = rng.integers(len(sizes), size=draw_count)
        drawn_ends = sizes[drawn].cumsum()
        offsets = np.repeat(ends[drawn] - drawn_ends, sizes[drawn])
        yield sorted_indices[offsets + np.arange(drawn_ends[-1])]


def _score_rows(objective: Objective, model: Any, rows: Rows, indices: Indices) -> float:
    scorer, standard_name = objective.scorer, objective.scoring.primary.standard_name
    if scorer is own_score and standard_name is not None:
        scorer = get_scorer(standard_name)
    with suppress(ValueError):  # Such as log loss on rows that lack a class.
        result = rows.take(indices).score(scorer, model)
        is_named = isinstance(result, dict)
        return objective.scoring.get_primary_score(result) if is_named else float(result)
    return math.nan


class _CachedPredictor:
    """A proxy for a fitted estimator that takes row indices and returns cached predictions."""

    def __init__(self, model: Any, X: Any) -> None:
        self._tags = get_tags(model)
        if hasattr(model, "classes_"):
            self.classes_ = model.classes_
        get_predictions = cache(lambda method: _to_native_array(getattr(model, method)(X)))
        for method in _RESPONSE_METHODS:
            if hasattr(model, method):
                setattr(self, method, _make_lookup(get_predictions, method))

    def __sklearn_tags__(self) -> Any:
        return self._tags


def _make_lookup(get_predictions: Callable[[str], Any], method: str) -> Callable[[Indices], Any]:
    def get_rows(indices: Indices) -> Any:
        return get_predictions(method)[indices]

    get_rows.__name__ = method  # Scorers distinguish probabilities from labels by this name.
    return get_rows


def _to_native_array(values: Any) -> Any:
    """Convert object strings to NumPy strings, which metrics sort much faster."""
    array = np.asarray(values)
    return array.astype(str) if array.dtype == object and isinstance(array.flat[0], str) else array


def _count_minority_rows(rows: Rows) -> int:
    return int(np.bincount(pd.factorize(np.asarray(rows.y).ravel())[0]).min())


def _compute_wilson_interval(fraction: float, inverse_size: float, quantile: float) -> HoldoutScore:
    """Return Wilson's score interval for `fraction` at a sample size of 1 / `inverse_size`."""
    correction = quantile**2 * inverse_size
    center = (fraction + correction / 2) / (1 + correction)
    variance = correction * fraction * (1 - fraction) + correction**2 / 4
    margin = math.sqrt(variance) / (1 + correction)
    low, high = max(min(center - margin, fraction), 0), min(max(center + margin, fraction), 1)
    return HoldoutScore(fraction, low, high)
