"""SQL literals and expressions that all dialects evaluate alike."""

import json
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction

# Bounds the error of a parser that computes in extended precision, before it rounds to a double.
_PARSER_RELATIVE_ERROR = Fraction(1, 10**18)
# Integers of this many digits, and powers of ten up to this exponent, are exact doubles.
_MAX_EXACT_DIGITS, _MAX_EXACT_EXPONENT = 15, 22
_MAX_BIGINT_EXPONENT = 62


def format_literal(value: str | float, *, is_output: bool = False) -> str:
    """Return the SQL for `value`. `is_output` marks a prediction, which is never compared."""
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float):
        if math.isfinite(value) and not _is_parsed_exactly(value, is_output):
            return _format_binary_float(value)
        # Without an exponent, DuckDB parses a DECIMAL, whose conversion to DOUBLE can round.
        return repr(value) if "e" in repr(value) else f"{value!r}e0"
    if isinstance(value, int):
        return repr(value)
    if value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    # JSON is the only escape syntax in common, and raw line breaks do not survive text files.
    return f"(JSON({format_literal(json.dumps([value]))}) ->> 0)"


def _is_parsed_exactly(value: float, is_output: bool) -> bool:
    """SQLite 3.40 computes `digits * 10**exponent` as a long double, and so rounds twice."""
    _, digits, exponent = Decimal(repr(value)).as_tuple()
    # Long decimals need a long double wider than a double. Most outputs are long, and stay legible.
    is_too_long = len(digits) > _MAX_EXACT_DIGITS and not is_output
    if is_too_long or abs(int(exponent)) > _MAX_EXACT_EXPONENT:
        return False
    decimal = Fraction(repr(value))
    return all(float(decimal * (1 + sign * _PARSER_RELATIVE_ERROR)) == value for sign in (-1, 1))


def _format_binary_float(value: float) -> str:
    """Return an integer scaled by powers of two, which no database rounds."""
    mantissa, exponent = math.frexp(value)
    step_count, remainder = divmod(abs(exponent - 53), _MAX_BIGINT_EXPONENT)
    factors = [2**remainder, *[2**_MAX_BIGINT_EXPONENT] * step_count]
    scaling = "".join(f" {'/' if exponent < 53 else '*'} {factor}" for factor in factors)
    return f"(CAST({int(mantissa * 2**53)} AS DOUBLE PRECISION){scaling} /* {value!r} */)"


def format_in(expression: str, values: Iterable[str | float]) -> str:
    literals = ", ".join(dict.fromkeys(map(format_literal, values)))
    return f"{expression} IN ({literals})" if literals else "1 = 0"


def format_case(cases: Sequence[tuple[str, str]], default: str) -> str:
    if not cases:
        return default
    lines = [f"WHEN {condition} THEN {result}" for condition, result in cases]
    return "\n      ".join(["CASE", *lines, f"ELSE {default} END"])
