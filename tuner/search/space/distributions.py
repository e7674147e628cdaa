"""Conversion of a SciPy distribution, or any object with `rvs`, to a range or a list of choices."""

from typing import Any

import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution

from tuner.search.space.dimensions import TAIL_PROBABILITY, NumericDimension

_SAMPLE_SIZE = 1_000
_MAX_SCANNED_INTEGERS = 100_000


def convert_distribution(prior: Any) -> NumericDimension | list[Any]:
    """Return a dimension that draws from `prior`, or else a sample of it, with its repeats."""
    family = getattr(prior, "dist", prior)
    is_discrete = hasattr(prior, "pmf")
    if not (hasattr(prior, "ppf") and hasattr(prior, "support")):
        return _draw_sample(prior)
    if hasattr(family, "xk"):
        values = family.xk[family.pk > 0] + (prior.support()[0] - family.xk[0])
        if (values % 1).any():
            repeats = np.ceil(family.pk[family.pk > 0] * _SAMPLE_SIZE).astype(int)
            return list(np.repeat(values, repeats).tolist())
        low, high = prior.support()
        return _make_integer_range(prior, low, high, values)
    bounds = np.array(prior.support())
    if not np.isfinite(bounds).all():
        try:
            quantiles = prior.ppf([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
        except RecursionError:  # A SciPy subclass that defines only `_rvs` has no `ppf`.
            return _draw_sample(prior)
        bounds = np.where(np.isfinite(bounds), bounds, quantiles)
    low, high = bounds.tolist()
    if not is_discrete:
        is_log = getattr(family, "name", None) in ("loguniform", "reciprocal") and low > 0
        return NumericDimension(FloatDistribution(low, high, log=is_log), prior)
    values = np.arange(low, high + 1) if high - low <= _MAX_SCANNED_INTEGERS else None
    return _make_integer_range(
        prior, low, high, None if values is None else values[prior.pmf(values) > 0]
    )


def _make_integer_range(prior: Any, low: float, high: float, values: Any) -> NumericDimension:
    is_sparse = values is not None and len(values) <= high - low
    support = tuple(map(int, values)) if is_sparse else ()
    return NumericDimension(IntDistribution(int(low), int(high)), prior, support=support)


def _draw_sample(prior: Any) -> list[Any]:
    # The sample is stored with the study as its choices, so the seed is constant.
    random_state = np.random.RandomState(0)
    return [prior.rvs(random_state=random_state) for _ in range(_SAMPLE_SIZE)]
