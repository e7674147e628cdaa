"""A study's trials, arranged for charts and tables."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from tuner.search.outcomes import LEAVES
from tuner.trials import FAILURE, TrialRecord

type FloatArray = NDArray[np.float64]


class ParameterAxis(NamedTuple):
    """The distinct values of one parameter, in ascending order."""

    values: list[Any]
    scale: Literal["linear", "log", "categorical"]

    @property
    def positions(self) -> FloatArray:
        """The position of each value on the axis, from 0 to 1."""
        numbers = range(len(self.values)) if self.scale == "categorical" else self.values
        positions = np.array(numbers, dtype=float)
        positions = np.log(positions) if self.scale == "log" else positions
        return np.asarray((positions - positions[0]) / (np.ptp(positions) or 1))

    def include_value(self, value: object) -> ParameterAxis:
        """Return an axis that also has `value`, on a scale that can show it."""
        if value in self.values:
            return self
        scale = self.scale
        if not isinstance(value, int | float):
            scale = "categorical"
        elif scale == "log" and value <= 0:
            scale = "linear"
        return ParameterAxis(_sort_values([*self.values, value]), scale)


class TrialHistory:
    """`scored` and the arrays cover the eligible trials with a finite score, ordered by number."""

    def __init__(self, records: Sequence[TrialRecord]) -> None:
        self.records = sorted(records, key=lambda record: record.number)
        self.scored = [r for r in self.records if r.is_eligible and math.isfinite(r.value)]
        self.numbers = np.array([record.number for record in self.scored], dtype=int)
        self.scores = np.array([record.value for record in self.scored])
        self.leaf_counts = np.array([r.outcome.user_attrs.get(LEAVES, np.nan) for r in self.scored])

    @property
    def late_gain(self) -> float:
        """The increase in the best score over the second half of the trials."""
        middle_number = self.records[(len(self.records) - 1) // 2].number
        early_count = max(int((self.numbers <= middle_number).sum()), 1)
        return float(self.scores.max() - self.scores[:early_count].max())

    @cached_property
    def axes(self) -> dict[str, ParameterAxis]:
        """The axis of each parameter that has more than one value."""
        values_by_name: dict[str, set[Any]] = {}
        distributions: dict[str, BaseDistribution] = {}
        for record in self.scored:
            distributions.update(record.distributions)
            for name, value in record.params.items():
                values_by_name.setdefault(name, set()).add(value)
        return {
            name: _create_axis(_sort_values(values), distributions[name])
            for name, values in values_by_name.items()
            if len(values) > 1
        }

    def rank_trials(self, count: int, extra_numbers: Container[int]) -> dict[int, TrialRecord]:
        """Return, by rank, the top `count` trials and those with a number in `extra_numbers`."""
        ranked = enumerate(sorted(self.scored, key=lambda record: -record.value), start=1)
        return {rank: r for rank, r in ranked if rank <= count or r.number in extra_numbers}

    def count_failures(self) -> Counter[str]:
        """Return the number of failed trials by reason."""
        failed = (r.outcome for r in self.records if r.outcome.state == TrialState.FAIL)
        return Counter(str(o.user_attrs.get(FAILURE, "no reason given")) for o in failed)


def _create_axis(values: list[Any], distribution: BaseDistribution) -> ParameterAxis:
    if not isinstance(distribution, IntDistribution | FloatDistribution):
        return ParameterAxis(values, "categorical")
    return ParameterAxis(values, "log" if distribution.log and min(values) > 0 else "linear")


def _sort_values(values: Iterable[Any]) -> list[Any]:
    """Sort numbers first. `None` follows them, since it usually means no limit."""
    return sorted(values, key=lambda v: (0, v) if isinstance(v, int | float) else (1, str(v)))
