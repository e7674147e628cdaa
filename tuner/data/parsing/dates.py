"""Parsing dates into days since 1970. Times with a zone are converted to UTC."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tuner.data.column import Floats, RawColumn
from tuner.errors import Message, Option

DateOrder = Literal["day-first", "month-first"]

_TIME = (
    r"(?P<time>(?:T|,? +)\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
    r"(?: ?(?:Z|(?:UTC|GMT)(?:[+-]\d\d?(?::?\d\d)?)?|[+-]\d\d(?::?\d\d)?))?)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.])\d\d?\1\d\d?{_TIME}|[12]\d{{3}}-(?:0[1-9]|1[0-2])")
_YEAR_LAST = re.compile(
    # 1.2.10 is a version number, but 01.02.10 is a date.
    r"(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$)"
    rf"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{{4}}|\d\d){_TIME}"
)
_MONTH_NAMED = re.compile(
    rf"(?:[a-z]{{3,9}}, )?(?:{_DAY}[ /-]?{_MONTH}[ /-]?|{_MONTH} {_DAY},? (?=\d{{4}}))"
    rf"(?P<year>\d{{4}}|\d\d){_TIME}",
    re.IGNORECASE,
)
_COMPACT_DATE = r"[12]\d{3}[01]\d[0-3]\d"
_ISO_BASIC = re.compile(rf"{_COMPACT_DATE}T\d{{4}}(?:\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?")
_MONTH_AND_YEAR = re.compile(rf"{_MONTH}[ -][12]\d{{3}}", re.IGNORECASE)
_NAMED_OFFSET = re.compile(r"(?:UTC|GMT)([+-])(\d\d?):?(\d\d)?$")
# These two are read only in a column that is known to hold dates: elsewhere they are numbers.
_SERIAL = re.compile(r"[1-7]\d{4}(?:[.,]\d+)?")  # 1927 to 2119, so never a year or 99999
_COMPACT = re.compile(rf"{_COMPACT_DATE}(?:\d{{6}})?")
# Explicit formats are fast in pandas. "mixed" is lenient but slow, so it comes last.
_FORMATS = {
    _YEAR_FIRST: ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "mixed"),
    _COMPACT: ("%Y%m%d", "%Y%m%d%H%M%S"),
    _ISO_BASIC: ("ISO8601",),
    _MONTH_AND_YEAR: ("%b %Y", "%B %Y", "mixed"),
    _MONTH_NAMED: ("%d-%b-%Y", "%d%b%Y", "%d %b %Y %H:%M", "%d %b %Y %H:%M:%S", "mixed"),
}
_MICROSECONDS_PER_DAY = 86_400e6
DEFAULT_CENTURY_START = 1969  # as in POSIX
# The default reads these as 2040 to 2068, but in a table they are often birth years.
_AMBIGUOUS_YEARS = range(40, 69)
_MIN_CERTAIN_1900S_YEAR = 85
_MIN_YEAR_GAP = 10
_SERIAL_OF_1970 = 25_569
SERIAL_DATES_NOTE = "numbers such as 45292 were read as Excel's dates (that one is 2024-01-01)."


class Dates(NamedTuple):
    """A parsed column, with the conventions that later tables need to be parsed alike."""

    values: Floats
    order: DateOrder | None = None
    century_start: int | None = None
    """The inferred start of the century of two-digit years, if one was required."""
    has_serials: bool = False


def is_date(text: str) -> bool:
    if parts := _YEAR_LAST.fullmatch(text):
        low, high = sorted((int(parts["first"]), int(parts["second"])))
        return 1 <= low <= 12 and high <= 31
    return any(
        pattern.fullmatch(text)
        for pattern in (_YEAR_FIRST, _ISO_BASIC, _MONTH_NAMED, _MONTH_AND_YEAR)
    )


def infer_date_order(texts: Iterable[str]) -> DateOrder | None:
    """Return the order of day and month in the first unambiguous date of `texts`."""
    for text in texts:
        if parts := _YEAR_LAST.fullmatch(text):
            if int(parts["second"]) > 12:
                return "month-first"
            # No country writes the month first between dots.
            if int(parts["first"]) > 12 or parts["mark"] == ".":
                return "day-first"
    return None


def read_dates(
    column: RawColumn,
    *,
    order: DateOrder | None,
    default_order: DateOrder | None,
    century_start: int | None,
    remedy: Message,
) -> Dates:
    """Parse `column`, and report its invalid cells with `advice`.

    The order of day and month is `order`, else the one that the cells imply, else `default_order`.
    Two-digit years are in the 100 years from `century_start`, which is inferred if None.
    """
    if column.is_datetime:
        return Dates(_to_days(pd.to_datetime(column.cells, utc=True)))
    if (days := _parse_iso_column(column)) is not None:
        return Dates(days)
    matches = [_YEAR_LAST.fullmatch(text) or _MONTH_NAMED.fullmatch(text) for text in column.texts]
    if any(match and match.re is _YEAR_LAST for match in matches):
        order = order or infer_date_order(column.texts) or default_order
        if order is None:
            _report_ambiguous_order(column)
    else:
        order = None
    inferred_start = None if century_start else _infer_century_start(column, matches)
    century_start = century_start or inferred_start or DEFAULT_CENTURY_START
    texts = [
        _normalize_date(match, order, century_start) if match else text
        for text, match in zip(column.texts, matches, strict=True)
    ]
    values = _parse_dates(texts)
    serials = [i for i in np.flatnonzero(np.isnan(values)) if _SERIAL.fullmatch(texts[i])]
    values[serials] = [_parse_serial(texts[index]) for index in serials]
    column.report_unparsed(values, t"is not a {order + ' ' if order else ''}date. {remedy}")
    return Dates(column.broadcast(values), order, inferred_start, bool(serials))


def fit_century_start(days: Floats) -> int | None:
    """Return the start of the 100 years centred on `days`, unless the default contains them."""
    extremes = np.array([np.fmin.reduce(days), np.fmax.reduce(days)])
    if np.isnan(extremes).any():
        return None
    first, last = np.floor(extremes).astype("M8[D]").astype("M8[Y]").astype(int) + 1970
    if last - first >= 100 or DEFAULT_CENTURY_START <= first <= last < DEFAULT_CENTURY_START + 100:
        return None
    return int(first - (99 - (last - first)) // 2)


def _infer_century_start(column: RawColumn, matches: Sequence[re.Match[str] | None]) -> int | None:
    """Place the century boundary in the middle of the widest gap between the two-digit years.

    Return None if no year is ambiguous, or if the years do not determine the boundary.
    """
    years = [int(m["year"]) if m and len(m["year"]) == 2 else -1 for m in matches]
    if not any(is_ambiguous := [year in _AMBIGUOUS_YEARS for year in years]):
        return None
    distinct = sorted(set(years) - {-1})
    gap, first = max((b - a, b) for a, b in pairwise([distinct[-1] - 100, *distinct]))
    if gap >= _MIN_YEAR_GAP and distinct[-1] >= _MIN_CERTAIN_1900S_YEAR:
        return 1900 + first - gap // 2
    column.report_texts(
        is_ambiguous,
        t"has an ambiguous century. Set {Option('century_start')} to the earliest possible year: "
        t"1930 reads two-digit years as 1930 to 2029.",
    )
    return None


def _parse_serial(text: str) -> float:
    """Convert an Excel serial date, which has millisecond precision."""
    milliseconds = round((float(text.replace(",", ".")) - _SERIAL_OF_1970) * 86_400e3)
    return milliseconds * 1_000 / _MICROSECONDS_PER_DAY


def _parse_iso_column(column: RawColumn) -> Floats | None:
    """Fast path for ISO 8601, which avoids factorizing. Return None for any other column."""
    cells = column.cells
    if cells.dtype != "str" or column.extra_missing:
        return None
    if not (cells.str.match(r"\d{4}-\d\d-\d\d|$") | cells.isna()).all():
        return None
    try:
        return _to_days(pd.to_datetime(cells, format="ISO8601", utc=True, cache=False))
    except ValueError:
        return None


def _report_ambiguous_order(column: RawColumn) -> None:
    matches = map(_YEAR_LAST.fullmatch, column.texts)
    column.report_texts(
        [bool(match and int(match["first"]) != int(match["second"])) for match in matches],
        t"is ambiguous. Pass {Option('date_order', 'day-first')} "
        t"or {Option('date_order', 'month-first')}.",
    )


def _normalize_date(match: re.Match[str], order: DateOrder | None, century_start: int) -> str:
    """Expand a two-digit year, and rewrite an all-numeric date in ISO order."""
    year = int(match["year"])
    if len(match["year"]) == 2:
        year = century_start + (year - century_start) % 100
    if match.re is _MONTH_NAMED:
        return f"{match.string[: match.start('year')]}{year:04}{match['time'] or ''}"
    day, month = int(match["first"]), int(match["second"])
    if order == "month-first":
        day, month = month, day
    if month > 12:
        return ""  # the lenient parser would swap day and month back
    return f"{year:04}-{month:02}-{day:02}{(match['time'] or '').lstrip(',')}"


def _parse_dates(spellings: Sequence[str]) -> Floats:
    """Return days since 1970, with NaN for each of `spellings` that is not a date."""
    texts = pd.Series([_normalize_offset(text) for text in spellings], dtype=object)
    days = np.full(len(texts), np.nan)
    for pattern, formats in _FORMATS.items():
        pending = texts[np.isnan(days)]
        pending = pending[pending.str.fullmatch(pattern)]
        for date_format in formats:
            if len(pending):
                days[pending.index] = _to_days(
                    pd.to_datetime(pending, format=date_format, errors="coerce", utc=True)
                )
                pending = pending[np.isnan(days[pending.index])]
    return days


def _normalize_offset(text: str) -> str:
    """Rewrite GMT+1 as +01:00. The lenient parser follows POSIX, and would invert the sign."""
    if not (("GMT" in text or "UTC" in text) and (zone := _NAMED_OFFSET.search(text))):
        return text
    return f"{text[: zone.start()]}{zone[1]}{zone[2]:0>2}:{zone[3] or '00'}"


def _to_days(timestamps: pd.Series | pd.DatetimeIndex) -> Floats:
    naive = pd.DatetimeIndex(timestamps).tz_localize(None).as_unit("us")
    return np.where(naive.isna(), np.nan, naive.asi8 / _MICROSECONDS_PER_DAY)
