"""Parsing formatted numbers: 1234.5, 1.234,5, $1,234.50, (12), 12%, 12 kg."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tuner.data.column import Floats, RawColumn
from tuner.errors import Message, Option

DecimalMark = Literal["point", "comma"]

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
PLAIN_NUMBER = {
    "point": re.compile(rf"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"),
    "comma": re.compile(rf"[+-]?(?:[0-9]+(?:,[0-9]+)?|,[0-9]+){_EXPONENT}"),
}
_GROUPED = {
    # Indian grouping has pairs before the last three digits: 12,34,567.
    "point": re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{2})*(?:[, '][0-9]{3})+(?:\.[0-9]+)?"),
    "comma": re.compile(r"[1-9][0-9]{0,2}(?:[. '][0-9]{3})+(?:,[0-9]+)?"),
}
_TO_PYTHON = {"point": str.maketrans("", "", ", '"), "comma": str.maketrans(",", ".", ". '")}
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_CURRENCY = r"(?:(?:R|US|A|C)?\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)"
# A spreadsheet's accounting format writes -12 as (12) or $ (12), and zero as $ - or - €.
_ACCOUNTING_NEGATIVE = re.compile(rf"({_CURRENCY}?) *\((.*)\)( *{_CURRENCY})?")
_ACCOUNTING_ZERO = re.compile(rf"({_CURRENCY}) *-|- *({_CURRENCY})")
_DECORATED = re.compile(
    rf"(?P<sign>[+-]?)(?P<currency>{_CURRENCY}?) *(?P<late_sign>-?)"
    r"(?P<digits>[0-9.,][0-9., ']*?)(?P<trailing_sign>-?)"
    rf"(?P<unit> ?(?:{_CURRENCY}|%|°[CF]?)| [^\W\d_][^\s]{{0,9}})?"
)
_INFINITY = re.compile(r"[+-]?inf(?:inity)?", re.IGNORECASE)
_MAX_DECORATED_LENGTH = 60
MAX_EXACT_INTEGER = 2**53
_EXACT_DIGITS = 15


class Number(NamedTuple):
    value: float
    unit: str = ""


class Numbers(NamedTuple):
    """A parsed column, with its decimal mark and unit."""

    values: Floats
    decimal: DecimalMark | None = None
    unit: str = ""


_NOT_A_NUMBER = Number(np.nan)


def parse_number(text: str, decimal: DecimalMark) -> Number:
    """Parse `text` with the mark `decimal`. The value is NaN if `text` is not a number."""
    if PLAIN_NUMBER[decimal].fullmatch(text) or _INFINITY.fullmatch(text):
        return Number(float(text.replace(",", ".")))
    if len(text) > _MAX_DECORATED_LENGTH:
        return _NOT_A_NUMBER
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    if negative := _ACCOUNTING_NEGATIVE.fullmatch(text):
        text = negative.expand(r"-\1\2\3")
    elif zero := _ACCOUNTING_ZERO.fullmatch(text):
        return Number(0.0, zero[1] or zero[2])
    if not (parts := _DECORATED.fullmatch(text)):
        return _NOT_A_NUMBER
    digits, sign = parts["digits"], parts["sign"] + parts["late_sign"] + parts["trailing_sign"]
    if len(sign) > 1 or not (
        PLAIN_NUMBER[decimal].fullmatch(digits) or _GROUPED[decimal].fullmatch(digits)
    ):
        return _NOT_A_NUMBER
    literal = sign + digits.translate(_TO_PYTHON[decimal])
    unit = parts["currency"] + (parts["unit"] or "").strip()
    # A spreadsheet holds 12% as 0.12, and the same sheet saved as CSV must give the same number.
    return Number(float(literal + "e-2" if unit == "%" else literal), unit)


@lru_cache(maxsize=4_096)
def _get_valid_marks(text: str) -> tuple[DecimalMark, ...]:
    marks: tuple[DecimalMark, ...] = ("point", "comma")
    return tuple(mark for mark in marks if parse_number(text, mark) is not _NOT_A_NUMBER)


def is_number(text: str) -> bool:
    return bool(_get_valid_marks(text))


def is_ambiguous(text: str) -> bool:
    """Return whether the mark in `text` can be a decimal or a thousands separator: 1,234."""
    return ("," in text or "." in text) and len(_get_valid_marks(text)) == 2


def is_zero_padded(text: str) -> bool:
    return len(text) > 1 and text[0] == "0" and text.isdigit()


def are_codes(texts: Collection[str]) -> bool:
    """Return whether distinct nonzero integers in `texts` are equal as floats: 007 and 7."""
    # One 05 among many unpadded numbers is a spelling of 5.
    are_padded = sum(map(is_zero_padded, texts)) > len(texts) / 10
    if not are_padded and max(map(len, texts), default=0) <= _EXACT_DIGITS:
        return False
    integers = {text for text in texts if text.removeprefix("-").isdecimal() and text.strip("-0")}
    return len(set(map(float, integers))) < len(integers)


def has_float_collisions(cells: pd.Series) -> bool:
    """Return whether distinct stored integers in `cells` are equal as floats."""
    if cells.dtype.kind not in "iu" or not exceeds_float_precision(cells):
        return False
    distinct = cells.dropna().drop_duplicates()
    return not distinct.astype(float).is_unique


def exceeds_float_precision(numbers: pd.Series) -> bool:
    extremes = numbers.min(), numbers.max()
    return any(
        pd.notna(extreme) and abs(float(extreme)) >= MAX_EXACT_INTEGER for extreme in extremes
    )


def parse_numeric_markers(markers: Iterable[str]) -> list[float]:
    """Return the values of those missing-value `markers` that are numbers, such as -999."""
    return [
        parse_number(marker, "point").value
        for marker in markers
        if "point" in _get_valid_marks(marker)
    ]


def count_decimal_votes(texts: Iterable[str], max_votes: int = 200) -> Counter[DecimalMark]:
    """Count, for each decimal mark, the `texts` that are valid only with that mark."""
    votes: Counter[DecimalMark] = Counter()
    for text in texts:
        if ("," in text or "." in text) and len(marks := _get_valid_marks(text)) == 1:
            votes.update(marks)
            if votes.total() == max_votes:
                break
    return votes


def get_unanimous_mark(votes: Counter[DecimalMark]) -> DecimalMark | None:
    return next(iter(votes)) if len(votes) == 1 else None


def read_numbers(
    column: RawColumn, *, decimal: DecimalMark | None, default: DecimalMark | None, remedy: Message
) -> Numbers:
    """Parse `column`, and report its invalid cells with `advice`.

    The decimal mark of text cells is `decimal`, else the one that they imply, else `default`.
    Cells that are stored as numbers keep their value.
    """
    if column.is_numeric:
        dtype = np.float32 if column.cells.dtype == np.float32 else np.float64
        numbers = Numbers(column.cells.to_numpy(dtype, na_value=np.nan), decimal or default)
    else:
        decimal = decimal or _infer_decimal_mark(column, default)
        parsed = [
            parse_number(text, "point" if is_typed else decimal or "point")
            for text, is_typed in zip(column.texts, column.is_typed, strict=True)
        ]
        values = np.array([number.value for number in parsed])
        column.report_unparsed(values, t"is not a number. {remedy}")
        numbers = Numbers(column.broadcast(values), decimal, _infer_unit(column, parsed, remedy))
    if markers := parse_numeric_markers(column.extra_missing):
        values = np.where(np.isin(numbers.values, markers), np.nan, numbers.values)
        numbers = numbers._replace(values=values)
    if column.cells.dtype.kind not in "iu" and (is_infinite := np.isinf(numbers.values)).any():
        column.report_rows(is_infinite, t"is infinite. {remedy}")
        numbers = numbers._replace(values=np.where(is_infinite, np.nan, numbers.values))
    return numbers


def _infer_decimal_mark(column: RawColumn, default: DecimalMark | None) -> DecimalMark | None:
    if votes := count_decimal_votes(column.untyped_texts):
        return votes.most_common(1)[0][0]
    if default is None:
        column.report_texts(
            ["," in text and is_ambiguous(text) for text in column.untyped_texts],
            t"is ambiguous. Pass {Option('decimal', 'point')} if the comma marks thousands, "
            t"or {Option('decimal', 'comma')} if it marks decimals.",
        )
    return default


def _infer_unit(column: RawColumn, parsed: list[Number], remedy: Message) -> str:
    """Return the first unit in `parsed`, and report the cells that conflict with it."""
    if not (unit := next((number.unit for number in parsed if number.unit), "")):
        return ""

    def has_conflict(number: Number, is_typed: bool) -> bool:
        if number.unit:
            return number.unit != unit
        # Beside 12%, a bare 15 could be 15% or 1500%. A spreadsheet stores 15% as 0.15.
        return unit == "%" and abs(number.value) > (1 if is_typed else 0)

    column.report_texts(
        list(map(has_conflict, parsed, column.is_typed, strict=True)),
        t"is not in {unit!r}, the unit of the column. {remedy}",
    )
    return unit
