"""Detection of best values at the bounds of their ranges, and expansion of those ranges."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from optuna.distributions import FloatDistribution, IntDistribution

from tuner.search.result import Edge
from tuner.search.space.dimensions import NumericDimension
from tuner.search.space.search_space import SearchSpace
from tuner.trials import History, Proposal, Strategy, TrialRecord, find_best

_EDGE_MARGIN = 0.02
"""A continuous draw never equals a bound, so this fraction of the range counts as its edge."""
_EXPANSION_FACTOR = 0.5
_FIRST_CHECK_TRIAL_COUNT = 20
_CHECK_RATIO = 1.5
_MIN_TWO_PARAMETERS = ("min_samples_split", "max_leaf_nodes")
_FRACTION_NAMES = ("min_samples_", "fraction", "max_features", "max_samples", "subsample", "ratio")


class RangeExpansionStrategy:
    """Recreates a strategy over expanded ranges.

    It checks the best trial when the space is exhausted and, if `is_periodic`, after 20, 30,
    45, ... trials. Fixed counts make the trials independent of the batch sizes.
    """

    def __init__(
        self, factory: Callable[[SearchSpace], Strategy], space: SearchSpace, *, is_periodic: bool
    ) -> None:
        self._factory = factory
        self._space = space
        self._strategy = factory(space)
        self._next_check = _FIRST_CHECK_TRIAL_COUNT if is_periodic else 2**62
        self.is_adaptive = self._strategy.is_adaptive

    def propose(self, history: History, count: int) -> list[Proposal]:
        records = history.records
        while len(records) >= self._next_check:
            self._expand(find_best(records[: self._next_check]))
            self._next_check = int(self._next_check * _CHECK_RATIO)
        count = max(1, min(count, self._next_check - len(records) - history.pending_count))
        while not (proposals := self._strategy.propose(history, count)):
            if history.pending_count or not self._expand(history.best):
                break
        return proposals

    def _expand(self, best: TrialRecord | None) -> bool:
        if best is None or not (expansions := _find_expansions(self._space, best)):
            return False
        ranges = {edge.parameter: expanded for edge, expanded in expansions}
        self._space = self._space.replace_ranges(ranges)
        self._strategy = self._factory(self._space)
        return True


def find_edges(space: SearchSpace, records: Sequence[TrialRecord]) -> tuple[Edge, ...]:
    """Return the parameters whose best value is at a bound of all ranges searched so far."""
    if (best := find_best(records)) is None:
        return ()
    searched = {}
    for name, dimension in _get_expandable_ranges(space).items():
        recorded = (record.distributions.get(name) for record in records)
        ranges = [
            item for item in recorded if isinstance(item, IntDistribution | FloatDistribution)
        ]
        if ranges:
            low, high = min(item.low for item in ranges), max(item.high for item in ranges)
            kind: Any = type(dimension.distribution)
            searched[name] = NumericDimension(kind(low, high, log=dimension.distribution.log))
    return tuple(edge for edge, _ in _find_expansions(space.replace_ranges(searched), best))


def _get_expandable_ranges(space: SearchSpace) -> dict[str, NumericDimension]:
    """Return the contiguous numeric ranges that are the same in every branch."""
    return {
        name: dimension
        for name, dimension in space.dimensions.items()
        if isinstance(dimension, NumericDimension)
        and dimension.low < dimension.high
        and not dimension.support
        and all(branch.get(name, dimension) == dimension for branch in space.branches)
    }


def _find_expansions(space: SearchSpace, best: TrialRecord) -> list[tuple[Edge, NumericDimension]]:
    expansions = []
    for name, dimension in _get_expandable_ranges(space).items():
        value = best.params.get(name)
        if value is None or not dimension.is_compatible(value):
            continue
        margin = 0 if dimension.distribution.step else _EDGE_MARGIN
        fraction = dimension.get_fraction(value)
        upwards = fraction > 0.5
        if margin < fraction < 1 - margin or (upwards and _is_upper_bound_final(name, value, best)):
            continue
        expanded = _expand_range(name, dimension, upwards=upwards)
        if (expanded.low, expanded.high) != (dimension.low, dimension.high):
            expansions.append((Edge(name, value, "high" if upwards else "low"), expanded))
    return expansions


def _is_upper_bound_final(name: str, limit: float, best: TrialRecord) -> bool:
    """Return whether raising `limit` is useless, as when the trees did not reach it."""
    if name.endswith("shrinkage"):
        # Ranking metrics would raise it until the tree never predicts the minority class.
        return True
    attribute = {"max_depth": "depth", "max_leaf_nodes": "leaves"}.get(name.rpartition("__")[2], "")
    return bool(best.outcome.user_attrs.get(attribute, limit) <= limit - 1)


def _expand_range(name: str, dimension: NumericDimension, *, upwards: bool) -> NumericDimension:
    minimum, maximum = _infer_domain(name, dimension)
    bound = dimension.interpolate(1 + _EXPANSION_FACTOR if upwards else -_EXPANSION_FACTOR)
    bound = min(max(bound, minimum), maximum)
    if step := dimension.distribution.step:
        steps = (bound - dimension.low) / step
        index = math.ceil(steps - 1e-9) if upwards else math.floor(steps + 1e-9)
        if not minimum <= dimension.get_step_value(index) <= maximum:
            index += -1 if upwards else 1
        bound = dimension.get_step_value(index)
    low = dimension.low if upwards else min(bound, dimension.low)
    high = max(bound, dimension.high) if upwards else dimension.high
    kind: Any = type(dimension.distribution)
    return NumericDimension(kind(low, high, log=dimension.distribution.log, step=step))


def _infer_domain(name: str, dimension: NumericDimension) -> tuple[float, float]:
    """Infer a parameter's valid bounds from its name and range. Estimators publish none."""
    if dimension.low < 0:
        return -math.inf, math.inf
    if dimension.is_integer:
        return min(dimension.low, 2 if name.endswith(_MIN_TWO_PARAMETERS) else 1), 2**31 - 1
    if name.endswith("min_weight_fraction_leaf"):
        return 0, 0.5
    is_fraction = dimension.high <= 1 and any(part in name for part in _FRACTION_NAMES)
    # Many parameters accept any small positive number but not zero.
    minimum = 1e-300 if dimension.distribution.log else dimension.low / 10
    return minimum, 1 if is_fraction else 1e300
