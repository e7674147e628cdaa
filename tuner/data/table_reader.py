"""The pipeline that locates a table and yields its data rows, for tuning and prediction alike."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice

import pandas as pd

from tuner.data.limits import MAX_CELLS, MAX_COLUMNS, MAX_ROWS
from tuner.data.parsing.numbers import DecimalMark
from tuner.data.readers.header import (
    count_nonblank,
    count_subheader_rows,
    find_header_row,
    is_data_row,
    take_top_rows,
)
from tuner.data.readers.row_filters import RowFilter
from tuner.data.readers.sample import ColumnSample, Row, is_label, sample_columns
from tuner.data.text_normalization import format_count, format_names, normalize_text
from tuner.errors import InvalidInputError, Option
from tuner.spec.table import ReadSpec

_SAMPLE_CELLS = 5_000


class TableReader(ABC):
    """Named columns whose cells are numbers, dates, or text that has yet to be parsed.

    A subclass reads the rows of one format. `read` and `read_batches` filter them.
    """

    decimal: DecimalMark | None = None
    """The decimal mark that the whole table implies."""
    may_group_with_points = False
    """Whether the format is common in locales that write 1234 as 1.234."""
    row_label_column: str | None = None
    """The name assigned to a column of row labels that the header omits."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.names: list[str] = []
        self.headings: dict[str, str] = {}
        """Maps a name to its header cell, if that has extra whitespace."""
        self.samples: dict[str, ColumnSample] = {}
        """The first cells of each column as text. Empty for formats that store column names."""
        self.notes: list[str] = []
        self._header_rows: list[Row] = []
        self._data_start = 0

    @abstractmethod
    def _exceeds_row_count(self, max_rows: int) -> bool:
        """Return whether there are more than `max_rows` rows, without parsing them."""

    @abstractmethod
    def read_unfiltered(self, text_columns: Collection[str] = ()) -> pd.DataFrame:
        """Return all rows below the header. `text_columns` are not parsed as numbers."""

    def _iter_unfiltered(
        self, batch_size: int, text_columns: Collection[str]
    ) -> Iterator[pd.DataFrame]:
        frame = self.read_unfiltered(text_columns)
        for start in range(0, len(frame), batch_size):
            yield frame.iloc[start : start + batch_size]

    def read(self, text_columns: Collection[str] = ()) -> pd.DataFrame:
        """Return all data rows, after checking the size limits."""
        if self._exceeds_row_count(max_rows := min(MAX_ROWS, MAX_CELLS // len(self.names))):
            raise InvalidInputError(
                f"{self.source} has over {max_rows:,} rows of {len(self.names):,} columns. The "
                f"limits are {MAX_ROWS:,} rows and {MAX_CELLS:,} cells. Tune on a sample."
            )
        (frame,) = self._filter_rows([self.read_unfiltered(text_columns)], {})
        return frame

    def read_batches(
        self,
        batch_size: int,
        text_columns: Collection[str] = (),
        categories: Mapping[str, Container[str]] | None = None,
    ) -> Iterator[pd.DataFrame]:
        """Yield the data rows in batches. `categories` are the training categories by column."""
        return self._filter_rows(self._iter_unfiltered(batch_size, text_columns), categories or {})

    def _filter_rows(
        self, batches: Iterable[pd.DataFrame], categories: Mapping[str, Container[str]]
    ) -> Iterator[pd.DataFrame]:
        row_filter = RowFilter(self._header_rows, self.samples, categories)
        is_empty = True
        for batch in row_filter.filter_batches(batches):
            is_empty = False
            yield batch
        if is_empty:
            raise InvalidInputError(f"{self.source} has column names but no rows.")
        self.notes.extend(row_filter.format_notes(self.format_row_location))

    def format_row_location(self, index: int) -> str:
        """Format the row with the index label `index` as a spreadsheet numbers it."""
        return f"row {self._data_start + index + 1:,}"

    def get_spellings(self, name: str) -> Collection[str]:
        """Return sampled cells of the column `name` as written."""
        return self.samples[name].counts if self.samples else ()

    def _check_column_count(self, column_count: int) -> None:
        if column_count > MAX_COLUMNS:
            raise InvalidInputError(
                f"{self.source} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}."
            )

    def _set_names(self, header: Row) -> None:
        self._check_column_count(len(header))
        self.names = [
            normalize_text(cell) or get_default_name(index) for index, cell in enumerate(header)
        ]
        pairs = zip(self.names, header, strict=True)
        self.headings = {
            name: cell for name, cell in pairs if name != cell and normalize_text(cell)
        }
        self._header_rows = [header]
        if duplicates := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InvalidInputError(
                f"{self.source} has more than one column named {format_names(duplicates)}. "
                "Give each column its own name in the header."
            )

    def _locate_data(
        self, rows: Iterator[Row], read_spec: ReadSpec, expected_names: Collection[str]
    ) -> list[Row]:
        """Find the header and the first data row in `rows`, and return the sampled data rows."""
        top_rows = take_top_rows(rows, read_spec.data_row or read_spec.header_row or 0)
        header_index = self._choose_header_row(top_rows, read_spec, expected_names)
        header = top_rows[header_index]
        body = [*top_rows[header_index + 1 :], *islice(rows, _SAMPLE_CELLS // len(header))]
        self._set_names(self._complete_header(header, body))
        extra_missing = [marker.strip() for marker in read_spec.missing]
        if read_spec.data_row:
            skipped_count = read_spec.data_row - header_index - 2
        elif skipped_count := count_subheader_rows(header, body, extra_missing):
            self.notes.append(
                f"{format_count(skipped_count, 'row')} of units or survey headings below the "
                "header skipped. --data-row overrides this."
            )
        self._data_start = header_index + 1 + skipped_count
        # Concatenated files also repeat their titles and subheaders.
        titles = [row for row in top_rows[:header_index] if count_nonblank(row) == 1]
        subheaders = [] if read_spec.data_row else body[:skipped_count]
        self._header_rows = [header, *subheaders, *(row for row in titles if is_label(row[0]))]
        data_rows = [row for row in body[skipped_count:] if row not in self._header_rows]
        samples = sample_columns(data_rows, len(self.names), extra_missing)
        self.samples = dict(zip(self.names, samples, strict=True))
        return data_rows

    def _complete_header(self, header: Row, body: Sequence[Row]) -> Row:
        """Return `header` with a cell for each column of `body`."""
        return header

    def _choose_header_row(
        self, rows: Sequence[Row], read_spec: ReadSpec, expected_names: Collection[str]
    ) -> int:
        nonempty_indices = [index for index, row in enumerate(rows) if count_nonblank(row)]
        if not nonempty_indices:
            raise InvalidInputError(f"{self.source} is empty.")
        if read_spec.header_row:
            index = read_spec.header_row - 1
            if index not in nonempty_indices:
                raise InvalidInputError(
                    t"row {index + 1} of {self.source} is empty. Check {Option('header_row')}."
                )
        else:
            index, match_count = find_header_row(rows, expected_names)
            if not match_count and is_data_row(rows[index]):
                raise InvalidInputError(
                    t"{self.source} starts with values ({format_names(rows[index])}), not column "
                    t"names. Add a header row, or pass {Option('header_row')} if these are names."
                )
            if skipped_count := nonempty_indices.index(index):
                self.notes.append(
                    f"The header is row {index + 1}; {format_count(skipped_count, 'row')} above it "
                    "skipped. --header-row overrides this."
                )
        if read_spec.data_row and read_spec.data_row <= index + 1:
            raise InvalidInputError(
                t"{Option('data_row', read_spec.data_row)} must exceed header row {index + 1}."
            )
        return index


def get_default_name(index: int) -> str:
    """Return the name of the column at `index` if its header cell is blank."""
    return f"(column {index + 1})"
