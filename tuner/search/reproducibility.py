"""Detects edited code by scoring recorded trials again.

The unit of work is one fold of one trial, so the cost of a single trial covers several trials.
A score that differs is then computed repeatedly, which separates an edit from run-to-run noise.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution
from optuna.trial import TrialState

from tuner.trials import Params, TrialRecord

type ScoreFold = Callable[[Params, int], Mapping[str, float]]
"""Return each metric's score for a parameter set on one fold, or raise if the fit fails."""

_MAX_CHEAP_TRIAL_SECONDS = 0.25
_MAX_CHEAP_TOTAL_SECONDS = 2.0
_MAX_SAMPLE_COUNT = 30
_MAX_REPEAT_COUNT = 30
_MAX_FAILURE_COUNT = 3
# Another processor or BLAS thread count changes the last digits of a score reproducibly.
_RELATIVE_TOLERANCE = 1e-7
_FOLD_SPREAD_TOLERANCE = 1e-3


@dataclass(frozen=True)
class _Sample:
    """Recorded scores by metric: of one fold, or the mean over `folds` if only that is stored."""

    record: TrialRecord
    folds: Sequence[int]
    scores: Mapping[str, float]
    fold_spreads: Mapping[str, float]

    def get_tolerance(self, metric: str) -> float:
        magnitude = abs(self.scores[metric]) if math.isfinite(self.scores[metric]) else 0.0
        spread = self.fold_spreads.get(metric, 0.0)
        return max(_RELATIVE_TOLERANCE * magnitude, _FOLD_SPREAD_TOLERANCE * spread, 1e-15)


@dataclass(frozen=True)
class _Mismatch:
    sample: _Sample
    metric: str
    score: float

    @property
    def size(self) -> float:
        """The difference as a multiple of the tolerance."""
        difference = abs(self.score - self.sample.scores[self.metric])
        return float(np.nan_to_num(difference, nan=np.inf)) / self.sample.get_tolerance(self.metric)


@dataclass
class _Rescorer:
    """Scores samples within a budget: one trial's folds, or more while trials are cheap."""

    score_fold: ScoreFold
    fold_count: int
    durations: list[float] = field(default_factory=list)

    @property
    def is_cheap(self) -> bool:
        return bool(self.durations) and (
            statistics.median(self.durations) * self.fold_count < _MAX_CHEAP_TRIAL_SECONDS
        )

    def can_afford(self, fold_count: int, *, max_seconds: float) -> bool:
        within_one_trial = len(self.durations) + fold_count <= self.fold_count
        return within_one_trial or (self.is_cheap and sum(self.durations) < max_seconds)

    def score(self, params: Params, folds: Sequence[int]) -> dict[str, float]:
        """Return each metric's mean over `folds`."""
        fold_scores = []
        for fold in folds:
            start = time.perf_counter()
            try:
                fold_scores.append(self.score_fold(params, fold))
            finally:
                self.durations.append(time.perf_counter() - start)
        return {
            metric: sum(scores[metric] for scores in fold_scores) / len(folds)
            for metric in fold_scores[0]
        }


def find_score_change(
    records: Sequence[TrialRecord],
    score_fold: ScoreFold,
    metric: str,
    fold_sizes: Sequence[int],
    include_failures: bool,
) -> str | None:
    """Describe a recorded result that `score_fold` does not reproduce, or return None.

    With `include_failures`, it is also a change if trials that raised an error now succeed.
    """
    rescorer = _Rescorer(score_fold, fold_count := len(fold_sizes))
    mismatches: list[_Mismatch] = []
    for sample in islice(_iter_samples(records, metric, fold_count), _MAX_SAMPLE_COUNT):
        # One fold stays in reserve, to measure the noise in a score that differs.
        if rescorer.durations and not rescorer.can_afford(
            fold_count if mismatches else len(sample.folds) + 1,
            max_seconds=_MAX_CHEAP_TOTAL_SECONDS / 2,
        ):
            break
        try:
            scores = rescorer.score(sample.record.params, sample.folds)
        except Exception as error:
            return f"trial {sample.record.number} now fails with {type(error).__name__}: {error}"
        mismatches += [
            mismatch
            for name, recorded in sample.scores.items()
            if (score := scores.get(name, math.nan)) != recorded
            and (mismatch := _Mismatch(sample, name, score)).size > 1
        ]
    largest = max(mismatches, key=lambda mismatch: mismatch.size, default=None)
    if largest and not _is_noise(largest, rescorer, fold_sizes[largest.sample.folds[0]]):
        sample = largest.sample
        location = f" on fold {sample.folds[0] + 1}" if len(sample.folds) < fold_count else ""
        return (
            f"trial {sample.record.number} scored {sample.scores[largest.metric]:.8g}{location}, "
            f"and now scores {largest.score:.8g}"
        )
    if include_failures and (rescorer.is_cheap or not rescorer.durations):
        return _find_fixed_failure(records, rescorer, metric)
    return None


def _is_noise(mismatch: _Mismatch, rescorer: _Rescorer, fold_size: int) -> bool:
    sample, scores = mismatch.sample, [mismatch.score]
    while len(scores) == 1 or (
        len(scores) <= _MAX_REPEAT_COUNT
        and rescorer.can_afford(len(sample.folds), max_seconds=_MAX_CHEAP_TOTAL_SECONDS)
    ):
        try:
            scores.append(rescorer.score(sample.record.params, sample.folds)[mismatch.metric])
        except Exception:
            return False
    # The range of a few repeats underestimates the noise, so they get a larger factor.
    factor = max(3.0, _MAX_REPEAT_COUNT / (len(scores) - 1))
    difference = abs(sum(scores) / len(scores) - sample.scores[mismatch.metric])
    # A few repeats of a metric that counts rows can agree, although one prediction is unstable.
    if not rescorer.is_cheap and math.isclose(difference * fold_size, 1):
        return True
    return math.isfinite(difference) and difference <= factor * (max(scores) - min(scores))


def _find_fixed_failure(
    records: Sequence[TrialRecord], rescorer: _Rescorer, metric: str
) -> str | None:
    """Trials that crashed or timed out have no fold scores, and are not run in this process."""
    failures = [
        record
        for record in records
        if record.outcome.state is TrialState.FAIL
        and None in record.outcome.details.get("scores", ())
    ]
    for record in failures[:_MAX_FAILURE_COUNT]:
        failed_fold = record.outcome.details["scores"].index(None)
        try:
            if math.isnan(rescorer.score(record.params, [failed_fold])[metric]):
                return None
        except Exception:
            return None
        if not rescorer.can_afford(1, max_seconds=_MAX_CHEAP_TOTAL_SECONDS):
            break
    return f"trial {failures[0].number} failed, and now succeeds" if failures else None


def _iter_samples(
    records: Sequence[TrialRecord], metric: str, fold_count: int
) -> Iterator[_Sample]:
    """Yield one fold of each selected trial, then a second fold of each, and so on."""
    selected = enumerate(_select_records(records))
    samples = [_list_samples(record, metric, fold_count, index) for index, record in selected]
    for depth in range(fold_count):
        yield from (trial_samples[depth] for trial_samples in samples if depth < len(trial_samples))


def _select_records(records: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Order the complete trials so that the first few exercise as much code as possible.

    The order is the best trial, one for each choice, the worst, the extremes of each numeric
    parameter, and then trials spread evenly over the study.
    """
    complete = [record for record in records if record.outcome.state is TrialState.COMPLETE]
    if not complete:
        return []
    by_score = sorted(complete, key=lambda record: list(record.outcome.values or ()), reverse=True)
    selected, numeric_names = [by_score[0]], set[str]()
    covered_choices = set(by_score[0].params.items())
    for record in by_score:
        choices = set()
        for name, value in record.params.items():
            if isinstance(record.distributions[name], CategoricalDistribution):
                choices.add((name, value))
            else:
                numeric_names.add(name)
        if not choices <= covered_choices:
            selected.append(record)
            covered_choices |= choices
    selected.append(by_score[-1])
    for name in sorted(numeric_names):
        by_value = sorted(
            (record for record in complete if name in record.params),
            key=lambda record: record.params[name],
        )
        selected += [by_value[0], by_value[-1]]
    selected += complete[:: len(complete) // _MAX_SAMPLE_COUNT + 1]
    return list({record.number: record for record in selected}.values())[:_MAX_SAMPLE_COUNT]


def _list_samples(
    record: TrialRecord, metric: str, fold_count: int, first_fold: int
) -> list[_Sample]:
    details: Mapping[str, Any] = record.outcome.details
    if len(details.get("scores", ())) != fold_count:
        (value, *_) = record.outcome.values or ()
        return [_Sample(record, range(fold_count), {metric: value}, {})]
    stored = {**details.get("all_scores", {}), metric: details["scores"]}
    columns = {name: np.array(scores, dtype=float) for name, scores in stored.items()}
    with np.errstate(invalid="ignore"):
        spreads = {name: float(np.nan_to_num(column.std())) for name, column in columns.items()}
    folds = [(first_fold + offset) % fold_count for offset in range(fold_count)]
    # Many edits leave a perfect score, or an error of zero, as it is.
    folds.sort(key=lambda fold: columns[metric][fold] in (0, 1))
    samples = []
    for fold in folds:
        scores = {name: float(column[fold]) for name, column in columns.items()}
        defined = {name: score for name, score in scores.items() if not math.isnan(score)}
        samples.append(_Sample(record, [fold], defined, spreads))
    return samples
