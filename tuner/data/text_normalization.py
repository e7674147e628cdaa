"""Normalizing text for comparison, and formatting names and counts for messages."""

import unicodedata
from collections.abc import Iterable, Sequence

from tuner.errors import InvalidInputError, make_unknown_name_error

INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\N{ZERO WIDTH SPACE}\N{BYTE ORDER MARK}"))
_MAX_QUOTE_LENGTH = 40


def normalize_text(text: str) -> str:
    """Remove invisible characters, collapse whitespace, and apply Unicode NFC."""
    if not text.isprintable():
        text = text.translate(INVISIBLE_CHARACTERS)
    return " ".join(unicodedata.normalize("NFC", text).split())


def fold_case(text: str) -> str:
    """Return the key of Unicode's canonical caseless match."""
    return unicodedata.normalize(
        "NFC", unicodedata.normalize("NFD", normalize_text(text)).casefold()
    )


def normalize_column_name(name: str) -> str:
    """Return a key that is equal for `Blood Pressure` and `blood_pressure`."""
    return fold_case(name.replace("_", " "))


class Header:
    """Finds a column by its exact name, or else by `normalize_column_name`."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = dict.fromkeys(names)
        self._names_by_key: dict[str, list[str]] = {}
        for name in names:
            self._names_by_key.setdefault(normalize_column_name(name), []).append(name)

    def find_column(self, name: str) -> str | None:
        if normalize_text(name) in self._names:
            return normalize_text(name)
        matches = self._names_by_key.get(normalize_column_name(name), [])
        if len(matches) > 1:
            raise InvalidInputError(f"{name!r} matches several columns: {format_names(matches)}.")
        return matches[0] if matches else None

    def require_column(self, name: str, field: str | None = None) -> str:
        """Return the table's spelling of `name`. If absent, raise an error for option `field`."""
        if (match := self.find_column(name)) is None:
            raise make_unknown_name_error("column", name, self._names, field)
        return match


def quote_text(text: str) -> str:
    return repr(text if len(text) <= _MAX_QUOTE_LENGTH else text[:_MAX_QUOTE_LENGTH] + "...")


def format_names(texts: Iterable[str], limit: int = 4) -> str:
    """Quote the first `limit` of `texts`, and count the rest: `'a', 'b' and 7 more`."""
    items = list(texts)
    text = ", ".join(map(quote_text, items[:limit]))
    return text if len(items) <= limit else f"{text} and {len(items) - limit:,} more"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
