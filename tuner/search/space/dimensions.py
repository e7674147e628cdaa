"""One parameter's values: a list of choices, or a range on a linear or a log scale."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

# Optuna's distributions are bounded, so an unbounded tail is truncated at this probability.
TAIL_PROBABILITY = 1e-6
_MAX_STEP_COUNT = 1_000_000


@dataclass(frozen=True)
class CategoricalDimension:
    values: tuple[Any, ...]
    """In stored form: see `ChoiceEncoder`."""
    population: tuple[Any, ...] = field(default=(), compare=False)
    """`values` with their repeats, which weight random draws."""

    @property
    def distribution(self) -> CategoricalDistribution:
        return CategoricalDistribution(self.values)

    def __contains__(self, value: object) -> bool:
        return any(type(value) is type(choice) and value == choice for choice in self.values)

    def draw(self, rng: np.random.Generator, count: int) -> list[Any]:
        population = self.population or self.values
        return [population[index] for index in rng.integers(len(population), size=count)]


@dataclass(frozen=True)
class NumericDimension:
    """An inclusive range. A fraction runs from 0 at `low` to 1 at `high`, along its scale."""

    distribution: IntDistribution | FloatDistribution
    prior: Any = None
    """A scipy distribution that random draws follow, in place of the scale."""
    descending: bool = field(default=False, compare=False)
    """Whether a grid lists it from high to low, which breaks ties between equal scores."""
    support: tuple[int, ...] = ()
    """The sorted values that a discrete `prior` can take, if it skips integers in the range."""

    @property
    def low(self) -> float:
        return self.distribution.low

    @property
    def high(self) -> float:
        return self.distribution.high

    @property
    def is_integer(self) -> bool:
        return isinstance(self.distribution, IntDistribution)

    @cached_property
    def values(self) -> Sequence[float] | None:
        """All values, or None if the range is continuous or has over `_MAX_STEP_COUNT`."""
        low, high, step = self.low, self.high, self.distribution.step
        if self.support:
            return self.support
        if low == high:
            return (low,)
        if step is None or (high - low) / step > _MAX_STEP_COUNT:
            return None
        if self.is_integer:
            return range(int(low), int(high) + 1, int(step))
        return [self.get_step_value(index) for index in range(round((high - low) / step) + 1)]

    def __contains__(self, value: object) -> bool:
        return self.is_compatible(value) and self.snap(value) == value  # type: ignore[arg-type]

    def is_compatible(self, value: object) -> bool:
        """Return whether `value` suits the type and scale of this range, ignoring its bounds."""
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        right_type = isinstance(value, int) or (not self.is_integer and math.isfinite(value))
        return right_type and (value > 0 or not self.distribution.log)

    def get_step_value(self, index: int) -> float:
        if self.is_integer:
            return int(self.low + index * int(self.distribution.step or 1))
        # In decimal, so that three steps of 0.1 are 0.3.
        return float(Decimal(str(self.low)) + index * Decimal(str(self.distribution.step)))

    def snap(self, value: float) -> float:
        """Return the value of this range that is nearest to `value`."""
        value = min(max(value, self.low), self.high)
        if self.support:
            index = bisect_left(self.support, value)
            neighbors = self.support[max(index - 1, 0) : index + 1]
            return min(neighbors, key=lambda neighbor: abs(neighbor - value))
        if (step := self.distribution.step) is None:
            return float(value)
        return self.get_step_value(round((value - self.low) / step))

    def get_fraction(self, value: float) -> float:
        scale = math.log if self.distribution.log else float
        span = scale(self.high) - scale(self.low)
        return (scale(value) - scale(self.low)) / span if span else 0.5

    def interpolate(self, fraction: float) -> float:
        """Return the number at `fraction`, which may be outside the range or between its steps."""
        if self.distribution.log:
            return float(self.low * (self.high / self.low) ** fraction)
        return self.low + fraction * (self.high - self.low)

    def get_value_at(self, fraction: float) -> float:
        # Twelve digits keep 0.01 from showing as 0.010000000000000002.
        return self.snap(float(f"{self.interpolate(fraction):.12g}"))

    def get_spaced_values(self, count: int) -> list[float]:
        return list(dict.fromkeys(self.get_value_at(index / (count - 1)) for index in range(count)))

    def draw(self, rng: np.random.Generator, count: int) -> list[Any]:
        return [self.snap(value) for value in self._draw_unsnapped(rng, count).tolist()]

    def _draw_unsnapped(self, rng: np.random.Generator, count: int) -> Any:
        prior = self.prior
        if prior and not type(getattr(prior, "dist", prior)).__module__.startswith("scipy."):
            # Only SciPy's own `rvs` is known to agree with `ppf`.
            random_state = np.random.RandomState(rng.bit_generator)
            return np.array([prior.rvs(random_state=random_state) for _ in range(count)])
        fractions = rng.random(count)
        if prior:
            return prior.ppf(TAIL_PROBABILITY + fractions * (1 - 2 * TAIL_PROBABILITY))
        # Extend each side by half a step, so that the bounds are as likely as other values.
        margin = (self.distribution.step or 0) / 2
        low, high = self.low - margin, self.high + margin
        if self.distribution.log:
            return low * (high / low) ** fractions
        return low + fractions * (high - low)


type Dimension = CategoricalDimension | NumericDimension
