"""Building a `Dataset` from a table: select the rows, parse the columns, and run the checks."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

from tuner.data import quality_checks
from tuner.data.cell_errors import CellErrors, ListOption
from tuner.data.column import UNIVERSAL_MISSING_MARKERS, Floats, Mask, RawColumn
from tuner.data.dataset import Column, Dataset, Role
from tuner.data.limits import MIN_ROWS
from tuner.data.parsing.numbers import is_number
from tuner.data.readers.formats import Source, open_table
from tuner.data.readers.row_filters import find_empty_rows
from tuner.data.roles import match_roles
from tuner.data.schema import Kind, Schema
from tuner.data.table_reader import TableReader, get_default_name
from tuner.data.target import Target, may_contain_labels, read_target
from tuner.data.text_normalization import format_count, format_names
from tuner.data.type_inference import ColumnParser, ParsedColumn, infer_kind
from tuner.errors import InvalidInputError, Option
from tuner.spec.table import ColumnSpec, ReadSpec


def load_dataset(source: Source, columns: ColumnSpec, reading: ReadSpec | None = None) -> Dataset:
    """Read a table, infer its column types and task, and exclude unusable columns.

    Parameters
    ----------
    source : str, pathlib.Path or pandas.DataFrame
        A data frame, or the path of a CSV, TSV, Parquet, Excel or ODS file.
    columns : ColumnSpec
        The target, and optionally the roles and types of other columns.
    reading : ReadSpec, optional
        Overrides the detected file format.

    Returns
    -------
    Dataset
        The rows that have a target.

    Raises
    ------
    InvalidInputError
        If the table is unreadable or ambiguous, has invalid cells, or exceeds a limit.

    Examples
    --------
    >>> import pandas as pd
    >>> from tuner.data import load_dataset
    >>> from tuner.spec.table import ColumnSpec
    >>> frame = pd.DataFrame({"price": ["$1.50", "$2.25"] * 5, "sold": ["no", "yes"] * 5})
    >>> dataset = load_dataset(frame, ColumnSpec(target="sold"))
    >>> dataset.task, dataset.features["price"].tolist()[:2]
    ('classification', [1.5, 2.25])
    """
    read_spec = reading or ReadSpec()
    role_names = [columns.target, columns.weight, columns.group, columns.time, *columns.drop]
    table = open_table(source, read_spec, [name for name in role_names if name])
    return _DatasetLoader(table, columns, read_spec).load()


class _DatasetLoader:
    def __init__(self, table: TableReader, spec: ColumnSpec, read_spec: ReadSpec) -> None:
        self._table = table
        self._task = spec.task
        self._missing = tuple(marker.strip() for marker in read_spec.missing)
        self._roles = match_roles(spec, table.names)
        self._parser = ColumnParser(table, read_spec, spec.keep_case)
        self._errors = CellErrors(table.format_row_location)
        self._columns: dict[str, Column] = {}
        self._notes: list[str] = []
        self._frame = self._read_rows()

    def load(self) -> Dataset:
        weight, group, time = self._roles.weight, self._roles.group, self._roles.time
        with self._errors:
            target = self._read_target()
            columns = {name: self._get_raw_column(name) for name in self._table.names}
            kinds = self._infer_kinds(columns)
            parsed = self._read_features(columns, kinds)
            times = self._read_times(columns[time], kinds[time]) if time else None
            weights = self._read_weights(columns[weight]) if weight else None
            groups = self._read_groups(columns[group]) if group else None
        assert target is not None
        order = slice(None) if times is None else np.argsort(times, kind="stable")
        features = pd.DataFrame({c.field.name: c.values[order] for c in parsed}, copy=False)
        leakage_notes = quality_checks.check_target_leakage(
            features, target.outcomes[order], is_classification=target.task == "classification"
        )
        return Dataset(
            source=self._table.source,
            features=features,
            target=target.values[order],
            task=target.task,
            task_reason=target.reason,
            weights=None if weights is None else weights[order],
            groups=None if groups is None else groups[order],
            times=None if times is None else times[order],
            schema=Schema(
                features=tuple(column.field for column in parsed),
                target_field=target.field,
                classes=target.classes,
                labels=target.labels,
                missing=self._missing,
            ),
            columns=tuple(self._columns[name] for name in columns if name in self._columns),
            notes=(*leakage_notes, *self._table.notes, *self._notes, *self._parser.notes),
        )

    def _get_raw_column(self, name: str) -> RawColumn:
        return RawColumn(
            name, self._frame[name], self._table.format_row_location, self._missing, self._errors
        )

    def _read_rows(self) -> pd.DataFrame:
        table, roles = self._table, self._roles
        text_columns = {name for name, kind in roles.kinds.items() if kind == "text"}
        if roles.group:
            text_columns.add(roles.group)
        if self._task == "classification" or may_contain_labels(table.get_spellings(roles.target)):
            text_columns.add(roles.target)
        frame = table.read(text_columns)
        if (is_empty := find_empty_rows(frame)).any():
            self._notes.append(f"{format_count(int(is_empty.sum()), 'empty row')} skipped.")
            frame = frame[~is_empty]
        if frame.empty:
            raise InvalidInputError(f"{table.source} has column names but no rows.")
        return frame

    def _read_target(self) -> Target | None:
        """Parse the target and drop the rows where it is missing. Return None if it is invalid."""
        column = self._get_raw_column(self._roles.target)
        kind = self._roles.kinds.get(column.name) or infer_kind(column)
        if self._task == "regression":
            kind = "number"
        elif kind == "date":
            raise InvalidInputError(
                t"the target {column.name!r} contains dates. Predict a number of days instead, "
                t"or pass {ListOption('categorical', column.name)} to use each date as a class.",
                field="target",
            )
        parsed = self._parser.read(column, kind)
        if self._errors:
            return None
        if (is_missing := pd.isna(parsed.values)).any():
            self._drop_rows_without_target(column, is_missing)
            column = self._get_raw_column(column.name)
            parsed = ParsedColumn(parsed.field, parsed.values[~is_missing])
        if len(self._frame) < MIN_ROWS:
            raise InvalidInputError(
                f"{self._table.source} has only {format_count(len(self._frame), 'row')} with a "
                f"target, and tuning needs at least {MIN_ROWS}."
            )
        target = read_target(column, parsed, self._task, self._parser)
        self._columns[column.name] = Column(
            column.name, "target", target.field.kind, distinct=len(target.labels) or None
        )
        return target

    def _drop_rows_without_target(self, column: RawColumn, is_missing: Mask) -> None:
        if is_missing.all():
            raise InvalidInputError(
                f"the target {column.name!r} is missing in every row.", "target"
            )
        first = self._table.format_row_location(self._frame.index[is_missing.argmax()])
        self._notes.append(
            f"{format_count(int(is_missing.sum()), 'row')} without a target skipped, first {first}."
        )
        self._frame = self._frame[~is_missing]

    def _infer_kinds(self, columns: dict[str, RawColumn]) -> dict[str, Kind]:
        # Factorizing dominates the cost of text columns, and releases the GIL.
        with ThreadPoolExecutor() as pool:
            for name, column in columns.items():
                if not (name in self._roles.by_column or column.is_numeric or column.is_datetime):
                    pool.submit(column.count_distinct)
        kinds = {}
        for name, column in columns.items():
            role = self._roles.by_column.get(name)
            if role == "left out":
                self._columns[name] = Column(name, role, reason="as asked")
            elif role in (None, "time"):
                kinds[name] = self._roles.kinds.get(name) or infer_kind(column)
        self._parser.infer_shared_date_order(
            [columns[name] for name in kinds if kinds[name] == "date"]
        )
        return kinds

    def _read_features(
        self, columns: dict[str, RawColumn], kinds: dict[str, Kind]
    ) -> list[ParsedColumn]:
        features = []
        for index, name in enumerate(columns):
            if name in self._roles.by_column:
                continue
            feature = self._read_feature(columns[name], kinds[name])
            if isinstance(feature, ParsedColumn):
                features.append(feature)
            elif feature != "empty" or name != get_default_name(index):
                self._columns[name] = Column(name, "left out", kinds[name], reason=feature)
        if not features:
            raise self._make_no_features_error()
        return features

    def _read_feature(self, column: RawColumn, kind: Kind) -> ParsedColumn | str:
        """Return the parsed feature, or the reason to exclude it."""
        is_explicit = column.name in self._roles.kinds
        if column.name == self._table.row_label_column and not is_explicit:
            return "row labels"
        if kind == "text" and not is_explicit:
            if quality_checks.is_text_id(column):
                return "an id or free text"
            self._parser.check_numeric_categories(column)
        parsed = self._parser.read(column, kind)
        values = parsed.values
        missing_count = int(np.count_nonzero(pd.isna(values)))
        if missing_count == len(values):
            return "empty"
        if not is_explicit:
            if not missing_count and quality_checks.is_constant(values):
                return "one value in every row"
            if kind == "number":
                if reason := quality_checks.detect_numeric_id(column.name, values):
                    return reason
                self._parser.check_leading_zeros(column, self._table.get_spellings(column.name))
        self._columns[column.name] = Column(
            column.name,
            "feature",
            kind,
            reason="as asked" if is_explicit else "",
            missing=missing_count,
            distinct=len(parsed.field.levels) or None,
        )
        heading = self._table.headings.get(column.name, "")
        field = replace(parsed.field, complete=not missing_count, heading=heading)
        return ParsedColumn(field, values)

    def _make_no_features_error(self) -> InvalidInputError:
        by_reason: dict[str, list[str]] = {}
        for column in self._columns.values():
            if column.role == "left out":
                by_reason.setdefault(column.reason, []).append(column.name)
        problem = f"{self._table.source} has no usable column besides the target"
        if not by_reason:
            return InvalidInputError(f"{problem}.")
        excluded = "; ".join(
            f"{format_names(names)} ({reason})" for reason, names in by_reason.items()
        )
        return InvalidInputError(
            t"{problem}. Excluded: {excluded}. "
            t"To include one, set the {Option('numeric')} or {Option('categorical')} option.",
            field="data",
        )

    def _read_required(self, column: RawColumn, role: Role, kind: Kind) -> Floats:
        values = np.asarray(self._parser.read(column, kind).values, dtype=np.float64)
        column.report_rows(np.isnan(values), f"is not a valid {role}. Every row needs one.")
        self._columns[column.name] = Column(column.name, role, kind)
        return values

    def _read_times(self, column: RawColumn, kind: Kind) -> np.ndarray:
        is_numeric = kind == "number" or (kind == "text" and all(map(is_number, column.sample)))
        return self._read_required(column, "time", "number" if is_numeric else "date")

    def _read_weights(self, column: RawColumn) -> np.ndarray:
        weights = self._read_required(column, "weight", "number")
        column.report_rows(weights < 0, "is negative. Weights must be at least 0.")
        if not weights.any():
            raise InvalidInputError(f"every weight in column {column.name!r} is zero.", "weight")
        return weights

    def _read_groups(self, column: RawColumn) -> np.ndarray:
        is_missing = [text in UNIVERSAL_MISSING_MARKERS for text in column.texts]
        column.report_texts(is_missing, "is not a valid group. Every row needs one.")
        codes, groups = pd.factorize(self._parser.read(column, "text").values)
        self._columns[column.name] = Column(column.name, "group", "text", distinct=len(groups))
        return np.asarray(codes, dtype=np.int64)
