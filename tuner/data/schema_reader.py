"""Parsing new rows by a stored schema."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import narwhals as nw
import numpy as np
import pandas as pd

from tuner.data.category_digests import TrainingCategories, find_unseen_categories
from tuner.data.cell_errors import CellErrors
from tuner.data.column import Floats, Mask, RawColumn, is_missing_marker, to_text
from tuner.data.parsing.categories import CategoryMatcher, read_booleans
from tuner.data.parsing.dates import (
    DEFAULT_CENTURY_START,
    SERIAL_DATES_NOTE,
    DateOrder,
    read_dates,
)
from tuner.data.parsing.numbers import (
    DecimalMark,
    parse_number,
    parse_numeric_markers,
    read_numbers,
)
from tuner.data.readers.frames import FrameReader
from tuner.data.schema import Field, Schema
from tuner.data.table_reader import TableReader
from tuner.data.text_normalization import Header, format_count, format_names, quote_text
from tuner.data.type_inference import infer_kind
from tuner.errors import InvalidInputError, Option, suggest_name
from tuner.spec.table import ReadSpec

_REMEDY = t"Fix the cell, or add it to the {Option('missing')} option."
_MAX_UNSEEN_EXAMPLES = 100
_TARGET_SCAN_ROWS = 10_000


class SchemaReader:
    """Converts batches of a table's rows into the features that a model was fitted on.

    A column keeps its training type, but its format may differ: the cells determine the decimal
    mark and the date order, and the schema supplies the default where they are ambiguous.
    """

    def __init__(self, schema: Schema, table: TableReader, read_spec: ReadSpec) -> None:
        self._schema = schema
        self._read_spec = read_spec
        self._table = table
        self._missing = (*schema.missing, *(marker.strip() for marker in read_spec.missing))
        header = Header(table.names)
        self._column_names = _match_columns(schema.features, header, table)
        self.target_column = header.find_column(schema.target)
        if self.target_column in self._column_names.values():
            self.target_column = None
        elif self.target_column is not None:
            self._column_names[schema.target] = self.target_column
        fields = (*schema.features, schema.target_field)
        text_fields = [f for f in fields if f.kind == "text" and f.name in self._column_names]
        self._matchers = {field.name: CategoryMatcher(field.levels) for field in text_fields}
        self.categories = {
            self._column_names[field.name]: TrainingCategories(field) for field in text_fields
        }
        """The training categories, by the table's name for each categorical column."""
        # Later batches must agree with the format of earlier ones.
        self._date_orders: dict[str, DateOrder | None] = {}
        self._decimal_marks: dict[str, DecimalMark | None] = {}
        self.unseen_counts: dict[str, Counter[str]] = {}
        """By feature, the row count of each category that is not in the training data."""
        self.imputed_counts: Counter[tuple[str, str]] = Counter()
        """By feature and its `missing_category`, the number of imputed cells."""
        self._conversion_notes: dict[str, str] = {}
        self._ignored_counts: Counter[str] = Counter()
        self._first_ignored_cells: dict[str, str] = {}

    @property
    def notes(self) -> dict[str, str]:
        """By feature, the conversions that the user may not intend."""
        notes = dict(self._conversion_notes)
        for name, count in self._ignored_counts.items():
            notes[name] = (
                f"{format_count(count, 'invalid cell')} in rows without a target read as missing, "
                f"first {self._first_ignored_cells[name]}. {notes.get(name, '')}"
            ).rstrip()
        return notes

    def read_features(self, rows: pd.DataFrame, errors: CellErrors) -> pd.DataFrame:
        """Parse the features of `rows`, and add their invalid cells to `errors`."""
        features = self._schema.features
        columns = {field.name: self._read_feature(field, rows, errors) for field in features}
        for field in features:
            if field.levels or field.omitted_digests:
                self._count_unseen(field, columns[field.name])
        return pd.DataFrame(columns, copy=False)

    def read_target(self, rows: pd.DataFrame) -> Floats:
        """Return values or class indices (-1 for an unknown class), with NaN where missing."""
        field = self._schema.target_field
        values = self._parse_column(field, self._make_column(rows[self.target_column], None))
        if not (classes := self._schema.classes):
            return np.asarray(values)
        if isinstance(values, pd.Categorical):
            indices = np.where(values.codes < len(classes), values.codes, -1)
        else:
            indices = pd.Index(classes, dtype=float).get_indexer(values)
        return np.where(pd.isna(values), np.nan, indices)

    def _make_column(self, cells: pd.Series, errors: CellErrors | None) -> RawColumn:
        return RawColumn(cells.name, cells, self._table.format_row_location, self._missing, errors)

    def _read_feature(
        self, field: Field, rows: pd.DataFrame, errors: CellErrors
    ) -> Floats | pd.Categorical:
        cells = rows[self._column_names[field.name]]
        if self.target_column is not None:
            # Tuning does not validate rows without a target, so they must not fail prediction.
            column = self._make_column(cells, CellErrors(str))
            values = self._parse_column(field, column)
            if column.is_reported is None:
                return values
            if (is_unlabeled := self._find_unlabeled_rows(rows)).any() and self._has_labeled_row:
                cells = self._mask_invalid_cells(field, cells, is_unlabeled)
        return self._parse_column(field, self._make_column(cells, errors))

    def _find_unlabeled_rows(self, rows: pd.DataFrame) -> Mask:
        column = self._make_column(rows[self.target_column], None)
        classes, markers = self._schema.target_field.levels, parse_numeric_markers(self._missing)
        is_missing = [
            text not in classes
            and (is_missing_marker(text) or parse_number(text, "point").value in markers)
            for text in column.texts
        ]
        return column.broadcast(np.array(is_missing))

    @cached_property
    def _has_labeled_row(self) -> bool:
        """False for an empty target column: the table is not a training table."""
        batches = self._table.read_batches(_TARGET_SCAN_ROWS, self.categories, self.categories)
        return any(not self._find_unlabeled_rows(batch).all() for batch in batches)

    def _mask_invalid_cells(self, field: Field, cells: pd.Series, is_unlabeled: Mask) -> pd.Series:
        """Return `cells` with nulls for the invalid cells of unlabeled rows, and count those."""
        # Labeled rows come first, so that they determine the unit and the date order.
        order = np.argsort(is_unlabeled, kind="stable")
        self._parse_column(field, column := self._make_column(cells.iloc[order], CellErrors(str)))
        is_ignored = np.zeros(len(cells), dtype=bool)
        if column.is_reported is not None:
            is_ignored[order] = column.is_reported & is_unlabeled[order]
        for index, cell in cells[is_ignored].head(1).items():
            example = f"{quote_text(to_text(cell))} in {self._table.format_row_location(index)}"
            self._first_ignored_cells.setdefault(field.name, example)
            self._ignored_counts[field.name] += int(is_ignored.sum())
        return cells.mask(is_ignored)

    def _parse_column(self, field: Field, column: RawColumn) -> Floats | pd.Categorical:
        match field.kind:
            case "number":
                return self._read_numbers(field, column)
            case "date":
                return self._read_dates(field, column)
            case "boolean":
                return read_booleans(column, _REMEDY)
            case "text":
                return self._read_categories(field, column)

    def _read_categories(self, field: Field, column: RawColumn) -> pd.Categorical:
        values = self._matchers[field.name].match_cells(column)
        if (category := field.missing_category) and (missing_count := int(values.isna().sum())):
            self.imputed_counts[field.name, category] += missing_count
            return values.fillna(category)
        return values

    def _read_numbers(self, field: Field, column: RawColumn) -> Floats:
        if not column.is_numeric and infer_kind(column) == "boolean":
            codes = read_booleans(column, _REMEDY).codes
            return np.where(codes < 0, np.nan, codes)
        values, decimal, unit = read_numbers(
            column,
            decimal=self._read_spec.decimal or self._decimal_marks.get(field.name),
            default=self._table.decimal or field.decimal,
            remedy=_REMEDY,
        )
        if not column.is_numeric and column.is_reported is None:
            self._decimal_marks[field.name] = decimal
        if unit and field.unit and unit != field.unit:
            column.report_rows(
                ~np.isnan(values),
                f"is in {quote_text(unit)}, but the model was tuned on {quote_text(field.unit)}. "
                "Convert the column first.",
            )
        elif unit == "%" and not field.unit:
            self._conversion_notes[field.name] = "12% was read as 0.12; training had no % signs."
        elif field.unit == "%" and not unit and (np.abs(values) > 1).any():
            self._conversion_notes[field.name] = "12 was read as 1200%; training had % signs."
        return values

    def _read_dates(self, field: Field, column: RawColumn) -> Floats:
        if isinstance(self._table, FrameReader) and column.cells.dtype.kind == "f":
            return self._read_numbers(field, column)  # already days since 1970
        century_start = self._read_spec.century_start or field.century_start
        dates = read_dates(
            column,
            order=self._read_spec.date_order or self._date_orders.get(field.name),
            default_order=field.date_order,
            century_start=century_start or DEFAULT_CENTURY_START,
            remedy=t"{_REMEDY} For another format, pass {Option('date_order')}.",
        )
        if dates.has_serials:
            self._conversion_notes[field.name] = SERIAL_DATES_NOTE
        if dates.order and column.is_reported is None:
            self._date_orders[field.name] = dates.order
        return dates.values

    def _count_unseen(self, field: Field, values: pd.Categorical) -> None:
        known_count = len(field.levels)
        if not (categories := values.categories[known_count:].tolist()):
            return
        counts = np.bincount(values.codes[values.codes >= known_count] - known_count).tolist()
        for category, count, is_unseen in zip(
            categories, counts, find_unseen_categories(field, categories), strict=False
        ):
            if is_unseen:
                totals = self.unseen_counts.setdefault(field.name, Counter())
                # Further categories are counted under "", so that memory stays bounded.
                is_listed = category in totals or len(totals) < _MAX_UNSEEN_EXAMPLES
                totals[category if is_listed else ""] += count


def _match_columns(fields: Sequence[Field], header: Header, table: TableReader) -> dict[str, str]:
    columns_by_field = {field.name: header.find_column(field.name) for field in fields}
    # If the model needs both `a` and `A`, one column must not match both.
    match_counts = Counter(columns_by_field.values())
    matched = {
        name: column
        for name, column in columns_by_field.items()
        if column is not None and (column == name or match_counts[column] == 1)
    }
    if absent_names := [name for name in columns_by_field if name not in matched]:
        unused_names = [name for name in table.names if name not in match_counts]
        hint = suggest_name(absent_names[0], unused_names)
        noun = "column" if len(absent_names) == 1 else "columns"
        raise InvalidInputError(
            f"{table.source} lacks the {noun} {format_names(absent_names, 8)}, "
            f"which the model needs.{' ' + hint if hint.endswith('?') else ''}"
        )
    return matched


def prepare_rows(schema: Schema, rows: object) -> pd.DataFrame:
    """Parse the features in `rows`: any data frame, or an array in the order of `schema`."""
    frame = _to_frame(rows, [field.name for field in schema.features])
    table = FrameReader(frame)
    reader = SchemaReader(schema, table, ReadSpec())
    reader.target_column = None  # no notes are shown here, so every invalid cell must raise
    with CellErrors(table.format_row_location) as errors:
        features = reader.read_features(table.read_unfiltered(), errors)
    return features.set_axis(frame.index)


def _to_frame(rows: object, names: list[str]) -> pd.DataFrame:
    if isinstance(rows, pd.DataFrame):
        return rows
    if nw.dependencies.is_into_dataframe(rows):
        columns = nw.from_native(rows, eager_only=True).iter_columns()
        return pd.DataFrame({column.name: column.to_numpy() for column in columns})
    cells = rows if isinstance(rows, np.ndarray) else np.array(rows, dtype=object)
    if cells.shape[1:] != (len(names),):
        raise InvalidInputError(
            f"the model takes rows of {format_count(len(names), 'cell')} ({format_names(names)}), "
            f"but the array has shape {cells.shape}. Pass a data frame to match columns by name."
        )
    return pd.DataFrame(cells, columns=names, copy=False)
