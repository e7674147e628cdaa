"""CSV and TSV files. A sample of rows determines the layout, and pandas parses the file."""

import csv
import re
import warnings
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from typing import Any

import clevercsv
import pandas as pd

from tuner.data.column import UNIVERSAL_MISSING_MARKERS, is_missing_marker
from tuner.data.limits import MAX_LINE_LENGTH
from tuner.data.parsing.categories import is_boolean
from tuner.data.parsing.numbers import (
    PLAIN_NUMBER,
    are_codes,
    count_decimal_votes,
    exceeds_float_precision,
    get_unanimous_mark,
    is_ambiguous,
    is_number,
)
from tuner.data.quality_checks import is_id_name
from tuner.data.readers.row_filters import find_blank_cells
from tuner.data.readers.sample import Row, is_typed_value
from tuner.data.readers.text_file import (
    TextFile,
    detect_delimiter,
    validate_delimiter,
    validate_encoding,
)
from tuner.data.table_reader import TableReader, get_default_name
from tuner.data.text_normalization import format_count
from tuner.errors import InvalidInputError, Option
from tuner.spec.table import ReadSpec

_HEAD_LENGTH = 5_000
_DECIMAL_VOTES_PER_COLUMN = 30
_MIN_UNQUOTED_ROW_LABELS = 5
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*\[')
_QUOTES_REMEDY = t"Remove the quote, or pass {Option('quotes', 'literal')} to read it as text"

csv.field_size_limit(MAX_LINE_LENGTH)


class DelimitedReader(TableReader):
    def __init__(
        self, file: TextFile, read_spec: ReadSpec, expected_names: Collection[str]
    ) -> None:
        super().__init__(file.path.name)
        self._file = file
        self._quotes = read_spec.quotes
        self._quoting: Any = csv.QUOTE_NONE if read_spec.quotes == "literal" else csv.QUOTE_MINIMAL
        self._has_quotes = True
        with self._translate_errors():
            self._detect_dialect(read_spec)
            sampled_rows = self._locate_data(self._iter_rows(), read_spec, expected_names)
            self._check_long_rows(self._named_width, len(sampled_rows))
        # Row numbers are computed on demand, in one pass over the file for all messages.
        self._unnumbered_rows = enumerate(self._iter_data_rows())
        self._offset_changes = [(-1, self._data_start + 1)]
        self._last_numbered_index = -1
        cells = (islice(s.counts, _DECIMAL_VOTES_PER_COLUMN) for s in self.samples.values())
        votes = count_decimal_votes(chain.from_iterable(cells))
        if self._delimiter == ",":
            del votes["comma"]  # here a cell such as "1,2" is more often a list than a decimal
        self.decimal = read_spec.decimal or get_unanimous_mark(votes)
        self.may_group_with_points = self._delimiter == ";"

    def _detect_dialect(self, read_spec: ReadSpec) -> None:
        if read_spec.encoding:
            self._encoding = validate_encoding(read_spec.encoding)
        else:
            self._encoding = self._file.detect_encoding()
            if not self._encoding.lower().startswith("utf"):
                self.notes.append(
                    "The file is not Unicode, and was read as Windows-1252 (Western European). "
                    "If characters are garbled, pass --encoding."
                )
        with self._file.open_text(self._encoding) as file:
            self._head = file.read(_HEAD_LENGTH)
            self._newline = "\r" if file.newlines == "\r" else "\n"
        if _JSON_START.match(self._head) and not read_spec.header_row:
            raise InvalidInputError(
                f"{self.source} is JSON, not a CSV, TSV, Parquet or Excel table. Convert it first."
            )
        if read_spec.delimiter:
            self._delimiter = validate_delimiter(read_spec.delimiter)
        else:
            self._delimiter = detect_delimiter(self._head)
        self._is_padded = f"{self._delimiter} " in self._head

    def _complete_header(self, header: Row, body: Sequence[Row]) -> Row:
        if self._has_row_labels(header, body):
            self.row_label_column = get_default_name(0)
            self.notes.append("The header has one cell too few: the first column is row labels.")
            header = ["", *header]
        self._named_width = len(header)
        # Some programs end each row but the header with a delimiter.
        return [*header, *[""] * (max(map(len, body), default=0) - len(header))]

    def _has_row_labels(self, header: Row, body: Sequence[Row]) -> bool:
        """Return whether each row starts with a unique label that has no name, as R writes."""
        rows = [row for row in body if len(row) > 1 and row != header]
        if {len(row) for row in rows} != {len(header) + 1} or not any(r[-1].strip() for r in rows):
            return False
        labels = [row[0] for row in rows]
        if len(set(labels)) < len(labels):
            return False
        if f'\n"{labels[0]}"{self._delimiter}' in self._head:
            return True
        # An unquoted delimiter in each row, such as a decimal comma, also adds a cell.
        if len(labels) < _MIN_UNQUOTED_ROW_LABELS or is_id_name(header[0]):
            return False
        if all(map(str.isdecimal, labels)):
            return all(first < second for first, second in pairwise(map(float, labels)))
        return not any(map(is_number, labels))

    def _exceeds_row_count(self, max_rows: int) -> bool:
        # Each cell takes at least one byte, so a small file needs no line count.
        max_size = max_rows * len(self.names)
        is_small = not self._file.is_gzipped and self._file.path.stat().st_size <= max_size
        return self._scan_lines(None if is_small else max_rows + self._data_start)

    def _scan_lines(self, max_lines: int | None) -> bool:
        with self._translate_errors():
            exceeds_line_count, self._has_quotes = self._file.scan_lines(max_lines)
        return exceeds_line_count

    def read(self, text_columns: Collection[str] = ()) -> pd.DataFrame:
        frame = super().read(text_columns)
        with self._translate_errors():
            self._check_short_rows(frame)
        return frame

    def read_unfiltered(self, text_columns: Collection[str] = ()) -> pd.DataFrame:
        options = self._build_parser_options(text_columns)
        declared = options["dtype"]
        hints = {name: _choose_text_dtype(self.samples[name].counts) for name in declared}
        options["dtype"] = {name: hint for name, hint in hints.items() if hint} or None
        with self._translate_errors():
            frame = pd.read_csv(self._file.path, **options)
            if misparsed := [
                name
                for name, cells in frame.items()
                if not _is_text_dtype(cells.dtype)
                and (name in declared or self._has_lost_digits(name, cells))
            ]:
                options["dtype"] = dict.fromkeys([*declared, *misparsed], "str")
                frame = pd.read_csv(self._file.path, **options)
            self._check_stray_quotes(frame)
        return frame

    def _iter_unfiltered(
        self, batch_size: int, text_columns: Collection[str]
    ) -> Iterator[pd.DataFrame]:
        self._scan_lines(None)
        options = self._build_parser_options(text_columns)
        options |= {"chunksize": batch_size, "low_memory": False}
        with self._translate_errors(), pd.read_csv(self._file.path, **options) as batches:
            for batch in batches:
                self._check_stray_quotes(batch)
                yield batch

    def format_row_location(self, index: int) -> str:
        # pandas skips blank lines, so a row's number is its index plus a growing offset.
        with self._translate_errors():
            unnumbered_count = max(index - self._last_numbered_index, 0)
            for row_index, (row_number, _) in islice(self._unnumbered_rows, unnumbered_count):
                self._last_numbered_index = row_index
                if row_number - row_index != self._offset_changes[-1][1]:
                    self._offset_changes.append((row_index, row_number - row_index))
        position = bisect_right(self._offset_changes, index, key=lambda change: change[0])
        return f"row {index + self._offset_changes[position - 1][1]:,}"

    def _iter_rows(self) -> Iterator[Row]:
        reader = csv.reader(
            self._file.iter_lines(self._encoding),
            delimiter=self._delimiter,
            skipinitialspace=self._is_padded,
            quoting=self._quoting,
        )
        row_number = 0
        try:
            for row in reader:
                row_number += 1
                self._check_column_count(len(row))
                yield row
        except csv.Error as error:
            raise InvalidInputError(
                t"{self.source}, row {row_number + 1:,}: a quoted cell is longer than the limit of "
                t"{MAX_LINE_LENGTH >> 20} MiB. {_QUOTES_REMEDY}."
            ) from error

    def _iter_data_rows(self) -> Iterator[tuple[int, Row]]:
        """Yield the rows that pandas parses, each with its spreadsheet row number."""
        for row_number, row in islice(enumerate(self._iter_rows(), 1), self._data_start, None):
            if len(self.names) == 1 or len(row) > 1 or "".join(row).strip():
                yield row_number, row

    def _build_parser_options(self, text_columns: Collection[str]) -> dict[str, Any]:
        dtype, markers = {}, {}
        for name, sample in self.samples.items():
            if name not in text_columns and self._are_plain_numbers(sample.counts):
                sampled_markers = filter(is_missing_marker, sample.counts)
                markers[name] = [*UNIVERSAL_MISSING_MARKERS, "NA", *sampled_markers]
            else:
                dtype[name] = "str"
        return {
            "compression": "gzip" if self._file.is_gzipped else None,
            "sep": self._delimiter,
            "quoting": self._quoting,
            "encoding": self._encoding,
            "skiprows": self._data_start,
            "names": self.names,
            "index_col": False,
            "dtype": dtype,
            "na_values": markers,
            "keep_default_na": False,
            "decimal": "," if self.decimal == "comma" else ".",
            "skipinitialspace": self._is_padded,
            # In a table of one column, a blank line is a row whose cell is missing.
            "skip_blank_lines": len(self.names) > 1,
        }

    def _are_plain_numbers(self, cells: Collection[str]) -> bool:
        texts = [text for text in cells if not is_missing_marker(text)]
        if self.decimal is None and self._delimiter != "," and any(map(is_ambiguous, texts)):
            return False
        are_plain = all(map(PLAIN_NUMBER[self.decimal or "point"].fullmatch, texts))
        return bool(texts) and are_plain and not are_codes(texts)

    def _has_lost_digits(self, name: str, cells: pd.Series) -> bool:
        """Detect numbers that pandas parsed above later text, or large integers that it rounded."""
        if cells.dtype.kind != "f":
            return cells.dtype.kind not in "iu"
        texts = self.samples[name].counts
        has_fractions = any(set(text) & set(".,") for text in texts if len(text) > 1)
        return not has_fractions and exceeds_float_precision(cells)

    def _check_long_rows(self, width: int, max_rows: int | None = None) -> None:
        """Raise if one of the first `max_rows` rows has a value beyond `width` cells."""
        for row_number, row in islice(self._iter_data_rows(), max_rows):
            if "".join(row[width:]).strip() or len(row) > len(self.names):
                raise InvalidInputError(
                    t"{self.source}, row {row_number:,}: {len(row):,} cells under "
                    t"{format_count(width, 'column name')}. Quote cells that contain "
                    t"{self._delimiter!r}, or pass {Option('delimiter')} or {Option('header_row')}."
                )

    def _check_short_rows(self, frame: pd.DataFrame) -> None:
        """Add a note if a row of `frame` has fewer cells than the header."""
        last_column = frame[self.names[self._named_width - 1]]
        if len(self.names) == 1 or not find_blank_cells(last_column).any():
            return
        delimiter = self._delimiter.encode()
        delimiter_count = sum(block.count(delimiter) for block in self._file.iter_blocks())
        if delimiter_count == (len(frame) + 1) * (len(self.names) - 1):
            return
        if row_numbers := [
            row_number
            for index, (row_number, row) in enumerate(self._iter_data_rows())
            if len(row) < self._named_width and index in frame.index
        ]:
            self.notes.append(
                f"{format_count(len(row_numbers), 'row')} had fewer cells than the header, first "
                f"row {row_numbers[0]:,}. The absent cells were read as missing."
            )

    def _check_stray_quotes(self, frame: pd.DataFrame) -> None:
        """Raise if two stray quotes enclose whole rows, which is valid CSV for one cell."""
        if self._quotes or not self._has_quotes or len(self.names) == 1:
            return
        for position, (name, cells) in enumerate(frame.items()):
            if not _is_text_dtype(cells.dtype):
                continue
            is_multiline = cells.str.contains(self._newline, regex=False, na=False)
            for index, cell in cells[is_multiline].items():
                if self._contains_rows(lines := cell.split(self._newline), position):
                    raise InvalidInputError(
                        t"column {name!r}, {self.format_row_location(index)}: a quote encloses "
                        t"{format_count(len(lines) - 1, 'more row')}. {_QUOTES_REMEDY}. "
                        t"If this is one cell, pass {Option('quotes', 'standard')}."
                    )

    def _contains_rows(self, lines: list[str], position: int) -> bool:
        """Return whether the `lines` of a cell at column `position` align with the columns."""
        rows = [line.split(self._delimiter) for line in lines]
        rows[0] = [""] * position + rows[0]
        rows[-1] += [""] * (len(self.names) - position - 1)
        if any(len(row) != len(self.names) for row in rows):
            return False
        return any(
            is_typed_value(text) if sample.is_typed else text in sample.present
            for row in rows
            for index, (text, sample) in enumerate(
                zip(map(str.strip, row), self.samples.values(), strict=True)
            )
            if index != position
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                yield
        except pd.errors.ParserError as error:
            self._check_long_rows(len(self.names))
            reason = str(error).rpartition("error: ")[2].strip()
            if reason.startswith("EOF inside string"):
                row_number = max(row_number for row_number, _ in self._iter_data_rows())
                raise InvalidInputError(
                    t"{self.source}: a quote opens in row {row_number:,} and never closes. "
                    t"{_QUOTES_REMEDY}."
                ) from error
            raise InvalidInputError(f"cannot read {self.source}: {reason}.") from error
        except UnicodeError as error:
            raise InvalidInputError(
                t"{self.source} is not {self._encoding} text. Set {Option('encoding')} to a codec "
                t"such as cp1252, cp1251 or shift_jis, or save the file as UTF-8."
            ) from error
        except (OSError, EOFError, zlib.error, clevercsv.Error) as error:
            raise InvalidInputError(f"cannot read {self.source}: {error}.") from error


def _choose_text_dtype(counts: Counter[str]) -> str | None:
    """Return None where possible: with pyarrow, inferring text is faster than declaring it."""
    if all(is_number(text) or is_boolean(text) or is_missing_marker(text) for text in counts):
        return "str"
    has_few_values = len(counts) < counts.total() / 4
    return "category" if has_few_values and pd.StringDtype().storage == "python" else None


def _is_text_dtype(dtype: Any) -> bool:
    return bool((dtype.categories.dtype if dtype == "category" else dtype) == "str")
