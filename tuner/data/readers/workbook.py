"""Excel and ODS workbooks, read with calamine."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tuner.data.column import to_text
from tuner.data.limits import MIN_ROWS
from tuner.data.optional_imports import import_optional
from tuner.data.parsing.numbers import count_decimal_votes, get_unanimous_mark
from tuner.data.readers.frames import normalize_frame, translate_library_errors
from tuner.data.readers.header import (
    HEADER_SEARCH_ROWS,
    count_nonblank,
    find_header_row,
    take_top_rows,
)
from tuner.data.readers.merged_cells import (
    Grid,
    MergedRange,
    collapse_merged_header,
    fill_down,
    fill_right,
    read_ods_merged_ranges,
)
from tuner.data.readers.sample import Row, sample_columns
from tuner.data.table_reader import TableReader
from tuner.data.text_normalization import fold_case, normalize_column_name
from tuner.errors import InvalidInputError, Option, make_unknown_name_error
from tuner.spec.table import ReadSpec


class _SheetScore(NamedTuple):
    """Orders sheets by how likely they hold the data, and not a data dictionary or a summary."""

    match_count: int
    """How many expected names the header contains."""
    is_header_first: bool
    """Whether the rows above the header are all narrower."""
    has_data: bool
    """Whether an expected name is above enough rows of typed or repeated values."""
    has_cells: bool


class WorkbookReader(TableReader):
    may_group_with_points = True

    def __init__(self, path: Path, read_spec: ReadSpec, expected_names: Collection[str]) -> None:
        super().__init__(path.name)
        self._calamine = import_optional("python_calamine", extra="excel")
        if path.suffix.lower() == ".zip":
            raise InvalidInputError(f"{self.source} is a zip archive. Extract the table from it.")
        with translate_library_errors("an Excel workbook", self.source), path.open("rb") as file:
            self._workbook = self._calamine.CalamineWorkbook.from_filelike(file)
            sheet = self._choose_sheet(read_spec.sheet, expected_names)
            grid: Grid = sheet.to_python(skip_empty_area=False)
            ranges = [
                cell_range
                for cell_range in self._get_merged_ranges(path, sheet)
                if cell_range.top < len(grid) and cell_range.left < len(grid[0])
            ]
        if ranges and not read_spec.header_row:
            header_index, _ = find_header_row(take_top_rows(_format_rows(grid)), expected_names)
            collapse_merged_header(grid, ranges, header_index)
        fill_down(grid, ranges)
        self._locate_data(_format_rows(grid), read_spec, expected_names)
        # A range that starts in the first column is a heading or a comment that spans the table.
        fill_right(
            grid, [r for r in ranges if r.top >= self._data_start and r.left > sheet.start[1]]
        )
        self._rows = grid[self._data_start :]
        cells = (cell for row in self._rows[:HEADER_SEARCH_ROWS] for cell in row)
        texts = (cell.strip() for cell in cells if isinstance(cell, str))
        self.decimal = read_spec.decimal or get_unanimous_mark(count_decimal_votes(texts))

    def _exceeds_row_count(self, max_rows: int) -> bool:
        return len(self._rows) > max_rows

    def read_unfiltered(self, text_columns: Collection[str] = ()) -> pd.DataFrame:
        frame = pd.DataFrame(self._rows, columns=self.names, dtype=object)
        return normalize_frame(frame.mask(frame == ""), self.names)

    def _choose_sheet(self, requested_name: str | None, expected_names: Collection[str]) -> Any:
        """Return the requested sheet, else the first visible worksheet with the best score."""
        all_names = self._workbook.sheet_names
        if requested_name is not None:
            for name in all_names:
                if fold_case(name) == fold_case(requested_name):
                    return self._load_sheet(name)
            raise make_unknown_name_error("sheet", requested_name, all_names, "sheet")
        visible_names, hidden_names = list[str](), list[str]()
        for metadata in self._workbook.sheets_metadata:
            if metadata.typ == self._calamine.SheetTypeEnum.WorkSheet:
                is_visible = metadata.visible == self._calamine.SheetVisibleEnum.Visible
                (visible_names if is_visible else hidden_names).append(metadata.name)
        sheet, score = self._find_best_sheet(visible_names, expected_names)
        if not score.match_count:
            hidden_sheet, hidden_score = self._find_best_sheet(hidden_names, expected_names)
            if hidden_score.match_count:
                raise InvalidInputError(
                    t"only the hidden sheet {hidden_sheet.name!r} of {self.source} has the "
                    t"expected columns. Pass {Option('sheet')} to read it."
                )
        if sheet is None:
            raise InvalidInputError(f"{self.source} is empty.")
        if len(all_names) > 1:
            self.notes.append(f"Read the sheet {sheet.name!r}. --sheet selects another.")
        return sheet

    def _find_best_sheet(
        self, names: Iterable[str], expected_names: Collection[str]
    ) -> tuple[Any, _SheetScore]:
        best_sheet, best_score = None, _SheetScore(0, False, False, False)
        for name in names:
            sheet = self._load_sheet(name)
            if (score := _score_sheet(sheet, expected_names)) > best_score:
                best_sheet, best_score = sheet, score
            if all(score) and score.match_count == len(set(expected_names)):
                break
        return best_sheet, best_score

    def _load_sheet(self, name: str) -> Any:
        try:
            return self._workbook.get_sheet_by_name(name, load_merged_cells=True)
        except self._calamine.MergedCellsNotSupported:
            return self._workbook.get_sheet_by_name(name, load_merged_cells=False)

    def _get_merged_ranges(self, path: Path, sheet: Any) -> Iterable[MergedRange]:
        try:
            return [MergedRange(*start, *end) for start, end in sheet.merged_cell_ranges]
        except self._calamine.MergedCellsNotSupported:
            return read_ods_merged_ranges(path, sheet.name)


def _format_rows(grid: Grid) -> Iterator[Row]:
    return ([to_text(cell) for cell in row] for row in grid)


def _score_sheet(sheet: Any, expected_names: Collection[str]) -> _SheetScore:
    rows = list(_format_rows(sheet.to_python(nrows=HEADER_SEARCH_ROWS)))
    header_index, match_count = find_header_row(rows, expected_names)
    if not match_count:
        return _SheetScore(0, False, False, has_cells=any(map(count_nonblank, rows)))
    header, expected = rows[header_index], set(map(normalize_column_name, expected_names))
    is_header_first = all(count_nonblank(r) < count_nonblank(header) for r in rows[:header_index])
    samples = sample_columns(rows[header_index + 1 :], len(header))
    has_data = any(
        sample.present.total() >= MIN_ROWS
        and (sample.is_typed or len(sample.present) < sample.present.total())
        for name, sample in zip(header, samples, strict=True)
        if normalize_column_name(name) in expected
    )
    return _SheetScore(match_count, is_header_first, has_data, has_cells=True)
