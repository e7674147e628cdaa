"""Inferring the type of a column, and parsing it as that type."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import pandas as pd

from tuner.data.cell_errors import ListOption
from tuner.data.column import Floats, RawColumn, is_missing_marker
from tuner.data.parsing.categories import (
    BOOLEAN_CATEGORIES,
    is_boolean,
    read_booleans,
    read_categories,
)
from tuner.data.parsing.dates import (
    SERIAL_DATES_NOTE,
    DateOrder,
    fit_century_start,
    infer_date_order,
    is_date,
    read_dates,
)
from tuner.data.parsing.numbers import (
    are_codes,
    has_float_collisions,
    is_ambiguous,
    is_number,
    is_zero_padded,
    parse_number,
    read_numbers,
)
from tuner.data.schema import Field, Kind
from tuner.data.table_reader import TableReader
from tuner.data.text_normalization import format_count, format_names
from tuner.errors import Message, Option
from tuner.spec.table import ReadSpec

# With this few distinct numbers, frequent words make a column categorical: 0, 1, 2 and 3+.
_MAX_CATEGORY_LIKE_VALUES = 10
_MAX_INVALID_WORDS = 3


@dataclass(frozen=True)
class ParsedColumn:
    field: Field
    values: Floats | pd.Categorical


def infer_kind(column: RawColumn) -> Kind:
    """Return the type of most cells, so that parsing reports a few invalid ones."""
    if column.is_numeric:
        return "text" if has_float_collisions(column.cells) else "number"
    if column.is_datetime:
        return "date"
    sample = column.sample
    if (
        sample
        and all(map(is_boolean, sample))
        and all(is_boolean(text) or is_missing_marker(text) for text in column.texts)
    ):
        return "boolean"
    if _is_predominant(is_number, sample):
        return "number" if _has_consistent_unit(sample) and not are_codes(column.texts) else "text"
    return "date" if _is_predominant(is_date, sample) else "text"


def _is_predominant(is_valid: Callable[[str], bool], sample: Mapping[str, int]) -> bool:
    invalid_counts = [count for text, count in sample.items() if not is_valid(text)]
    valid_count = len(sample) - len(invalid_counts)
    invalid_fraction = sum(invalid_counts) / max(sum(sample.values()), 1)
    if valid_count > _MAX_CATEGORY_LIKE_VALUES:
        return invalid_fraction <= 0.1 or len(invalid_counts) <= _MAX_INVALID_WORDS
    return valid_count > 0 and (
        invalid_fraction <= 0.01 or (invalid_counts == [1] and invalid_fraction <= 0.25)
    )


def _has_consistent_unit(sample: Mapping[str, int]) -> bool:
    """Return False for categories such as `1 year` and `2 years`, or `12 Main` and `7 High`."""
    units = {parse_number(text, "point").unit for text in sample} - {""}
    return len(units) <= (1 if len(sample) <= 2 * _MAX_CATEGORY_LIKE_VALUES else _MAX_INVALID_WORDS)


class ColumnParser:
    """Parses the columns of one training table, and records notes on unexpected conversions."""

    def __init__(self, table: TableReader, read_spec: ReadSpec, keep_case: bool) -> None:
        self._table = table
        self._read_spec = read_spec
        self._keep_case = keep_case
        self._date_order: DateOrder | None = None
        self._columns_by_note: dict[str, list[str]] = {}

    @property
    def notes(self) -> list[str]:
        return [
            f"Column {format_names(names)}: {note}" for note, names in self._columns_by_note.items()
        ]

    def add_note(self, column: RawColumn, note: str) -> None:
        self._columns_by_note.setdefault(note, []).append(column.name)

    def infer_shared_date_order(self, columns: list[RawColumn]) -> None:
        """Set the default date order, if all unambiguous date `columns` agree on one."""
        orders = {infer_date_order(column.sample) for column in columns if not column.is_datetime}
        if len(orders := orders - {None}) == 1:
            self._date_order = orders.pop()

    def read(self, column: RawColumn, kind: Kind) -> ParsedColumn:
        option = ListOption("categorical", column.name)
        remedy = t"Fix the cell, add it to the {Option('missing')} option, or pass {option}."
        match kind:
            case "number":
                return self._read_numbers(column, remedy)
            case "date":
                return self._read_dates(column, remedy)
            case "boolean":
                booleans = read_booleans(column, remedy)
                return ParsedColumn(Field(column.name, kind, BOOLEAN_CATEGORIES), booleans)
            case "text":
                return self._read_categories(column)

    def _read_numbers(self, column: RawColumn, remedy: Message) -> ParsedColumn:
        numbers = read_numbers(
            column, decimal=self._read_spec.decimal, default=self._table.decimal, remedy=remedy
        )
        decimal, unit = numbers.decimal, numbers.unit
        if unit:
            conversion = "12% as 0.12" if unit == "%" else f"without the {unit!r}"
            self.add_note(column, f"read as numbers, {conversion}.")
        if decimal is None and not column.is_numeric and self._table.may_group_with_points:
            self._check_ambiguous_points(column)
        return ParsedColumn(
            Field(column.name, "number", decimal=decimal, unit=unit), numbers.values
        )

    def _check_ambiguous_points(self, column: RawColumn) -> None:
        """Report 1.234 beside 950, whose order depends on the mark. Alone, only its scale does."""
        is_ambiguous_text = list(map(is_ambiguous, column.untyped_texts))
        if not any(is_ambiguous_text):
            return
        pairs = zip(column.texts, is_ambiguous_text, strict=True)
        if any(is_number(text) and text != "0" for text, ambiguous in pairs if not ambiguous):
            column.report_texts(
                is_ambiguous_text,
                t"is ambiguous. Pass {Option('decimal', 'point')} if the point marks decimals, "
                t"or {Option('decimal', 'comma')} if it marks thousands.",
            )
        self.add_note(
            column, "a point was read as decimal. If it marks thousands, pass --decimal comma."
        )

    def _read_dates(self, column: RawColumn, remedy: Message) -> ParsedColumn:
        dates = read_dates(
            column,
            order=self._read_spec.date_order,
            default_order=self._date_order,
            century_start=self._read_spec.century_start,
            remedy=remedy,
        )
        if dates.has_serials:
            self.add_note(column, SERIAL_DATES_NOTE)
        if inferred_start := dates.century_start:
            self.add_note(
                column,
                f"two-digit years were read as {inferred_start} to {inferred_start + 99}. "
                "--century-start overrides this.",
            )
        # A spreadsheet can save the same dates with two-digit years for prediction.
        start = self._read_spec.century_start or inferred_start or fit_century_start(dates.values)
        field = Field(column.name, "date", date_order=dates.order, century_start=start)
        return ParsedColumn(field, dates.values)

    def _read_categories(self, column: RawColumn) -> ParsedColumn:
        values, merged_count = read_categories(column, keep_case=self._keep_case)
        if merged_count:
            # Notes appear in the report, so this one quotes no value.
            self.add_note(
                column,
                f"{format_count(merged_count, 'spelling')} merged into a category that differs "
                "only in letter case. --keep-case disables this.",
            )
        return ParsedColumn(Field(column.name, "text", tuple(values.categories.tolist())), values)

    def check_leading_zeros(self, column: RawColumn, spellings: Collection[str]) -> None:
        """Add a note for zero padding. `spellings` are the cells before CSV parsing."""
        if any(map(is_zero_padded, spellings if column.is_numeric else column.sample)):
            self.add_note(
                column, "read as numbers despite leading zeros. For codes, pass --categorical."
            )

    def check_numeric_categories(self, column: RawColumn) -> None:
        """Add a note if the categorical `column` consists mostly of numbers."""
        sample = column.sample
        words = [text for text in sample if not is_number(text)]
        if sample and not words and are_codes(column.texts):
            self.add_note(
                column,
                "read as categories, as some of its codes would be equal as numbers. "
                "--numeric overrides this.",
            )
        elif words and sum(sample[text] for text in words) < sample.total() / 2:
            self.add_note(
                column,
                f"mostly numbers, but read as categories because of {format_names(words, 2)}. "
                f"If that means missing, pass {ListOption('missing', words[0]).format_flag()}.",
            )
