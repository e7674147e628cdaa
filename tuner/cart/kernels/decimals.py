"""Rounding thresholds and coefficients to short decimals, so that rules print them exactly."""

import math

from tuner.cart.kernels.jit import cold

# Every power of ten that float64 represents exactly.
_POWERS_OF_TEN = tuple(10.0**exponent for exponent in range(23))


@cold
def round_decimal(value: float, tolerance: float) -> float:
    """Round `value` to a multiple of the largest power of ten that is at most `tolerance`."""
    if not 1e-22 < tolerance < 1e22:
        return value
    n_decimals = -math.floor(math.log10(tolerance))
    scale = _POWERS_OF_TEN[abs(n_decimals)]
    if abs(value) >= tolerance * 1e14:
        return value
    if n_decimals >= 0:
        return math.floor(value * scale + 0.5) / scale
    return math.floor(value / scale + 0.5) * scale


@cold
def choose_threshold(low: float, high: float, precision: float) -> float:
    """Return the midpoint rounded to the relative `precision`, with `low <= result < high`."""
    tolerance = min(high / 2 - low / 2, max(-low, high) * precision)
    threshold = round_decimal(low / 2 + high / 2, tolerance)
    return threshold if low <= threshold < high else low
