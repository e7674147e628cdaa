"""The evaluator interface, and the evaluator that refits as `cross_val_score` does."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tuner.search.metrics import Scoring
from tuner.search.rows import Fold, Rows
from tuner.search.seeding import clone_with_seed
from tuner.trials import Params


@dataclass(frozen=True, eq=False)
class EvaluationContext:
    """Everything except the parameter set that a score depends on."""

    estimator: Any
    rows: Rows
    folds: Sequence[Fold]
    scoring: Scoring
    seed: int

    def build_estimator(self, params: Params) -> Any:
        return clone_with_seed(self.estimator, params, self.seed)

    def get_fold_rows(self, fold: int, estimator: Any, *, training: bool) -> Rows:
        """Return a copy of a fold's training or validation rows, which `estimator` may modify."""
        return self.rows.take_fold(self.folds[fold], estimator, training=training)

    @cached_property
    def independent_fold_count(self) -> float:
        """Distinct validation rows divided by the mean fold size. Repeats do not increase it."""
        is_validated = np.zeros(len(self.rows), dtype=bool)
        for fold in self.folds:
            is_validated[fold.validation] = True
        return float(is_validated.sum() / np.mean([len(fold.validation) for fold in self.folds]))


class FoldScores:
    """Result tables with a row per parameter set and a column per fold. NaN until filled."""

    def __init__(self, param_set_count: int, fold_count: int, *, include_train: bool) -> None:
        make_table = partial(np.full, (param_set_count, fold_count), np.nan)
        self.include_train = include_train
        self.validation: defaultdict[str, NDArray[np.float64]] = defaultdict(make_table)
        self.train: defaultdict[str, NDArray[np.float64]] = defaultdict(make_table)
        self.sides = [(self.validation, False), *[(self.train, True)] * include_train]
        self.leaves, self.depth = make_table(), make_table()
        self.fit_time, self.score_time = make_table(), make_table()
        self.score_names: dict[str, None] = {}
        """The names of the scores that the scorers returned, in order."""
        self.errors: dict[int, Exception] = {}

    def score(
        self, context: EvaluationContext, estimator: Any, indices: list[int], fold: int
    ) -> None:
        """Call the scorers on the fitted `estimator`, and store the scores at all `indices`."""
        for tables_by_metric, training in self.sides:
            start = time.perf_counter()
            rows = context.get_fold_rows(fold, estimator, training=training)
            primary_score, scores = context.scoring.score(estimator, rows)
            self.score_names |= dict.fromkeys(scores)
            for name, score in (scores | {context.scoring.primary_name: primary_score}).items():
                tables_by_metric[name][indices, fold] = score
            if not training:
                self.score_time[indices, fold] = (time.perf_counter() - start) / len(indices)

    @contextmanager
    def record_errors(self, indices: Iterable[int]) -> Iterator[None]:
        """Catch an exception, and record it for the parameter sets at `indices`."""
        try:
            yield
        except Exception as error:
            for index in indices:
                self.errors.setdefault(index, error)


class Batch(Protocol):
    def score_fold(self, fold: int) -> None:
        """Fill column `fold` of the scores, for the parameter sets that have not failed."""

    def fit_estimator(self, index: int, fold: int) -> Any:
        """Return the estimator of parameter set `index`, fitted on the fold's training rows."""


class Evaluator(Protocol):
    """Scores trials and owns the work that they share. It may also record model sizes."""

    shares_work: bool
    slow_parameters: tuple[str, ...]
    """The parameters whose change invalidates the shared work, slowest first."""

    def create_batches(
        self, param_sets: Sequence[Params], params: Mapping[int, Params], fold_scores: FoldScores
    ) -> list[Batch]:
        """Partition `params`, the decoded `param_sets` by index, into batches."""


@dataclass
class RefitEvaluator:
    context: EvaluationContext
    shares_work: bool = False
    slow_parameters: tuple[str, ...] = ()

    def create_batches(
        self, param_sets: Sequence[Params], params: Mapping[int, Params], fold_scores: FoldScores
    ) -> list[Batch]:
        return [RefitBatch(self.context, params, fold_scores)]


@dataclass(frozen=True)
class RefitBatch:
    context: EvaluationContext
    params: Mapping[int, Params]
    fold_scores: FoldScores

    def score_fold(self, fold: int) -> None:
        for index in sorted(self.params.keys() - self.fold_scores.errors.keys()):
            with self.fold_scores.record_errors([index]):
                start = time.perf_counter()
                estimator = self.fit_estimator(index, fold)
                self.fold_scores.fit_time[index, fold] = time.perf_counter() - start
                self.fold_scores.score(self.context, estimator, [index], fold)

    def fit_estimator(self, index: int, fold: int) -> Any:
        estimator = self.context.build_estimator(self.params[index])
        return self.context.get_fold_rows(fold, estimator, training=True).fit(estimator)
