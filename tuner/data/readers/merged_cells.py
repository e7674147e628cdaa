"""Merged cells of a worksheet, whose value is stored only in the top left cell."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

from tuner.data.readers.header import MAX_SUBHEADER_ROWS

type Grid = list[list[Any]]

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class MergedRange(NamedTuple):
    """Zero-based, inclusive bounds."""

    top: int
    left: int
    bottom: int
    right: int


def read_ods_merged_ranges(path: Path, sheet_name: str) -> Iterator[MergedRange]:
    """Yield the merged ranges of an ODS sheet, which calamine does not provide."""
    with ZipFile(path) as archive, archive.open("content.xml") as content:
        is_selected, row, column = False, 0, 0
        for event, element in iterparse(content, events=("start", "end")):
            tag = element.tag.removeprefix(_ODS)
            if event == "start":
                if tag == "table":
                    is_selected, row = element.get(f"{_ODS}name") == sheet_name, 0
            elif tag == "table-row":
                row, column = row + int(element.get(f"{_ODS}number-rows-repeated", 1)), 0
                element.clear()
            elif is_selected and tag in ("table-cell", "covered-table-cell"):
                height = int(element.get(f"{_ODS}number-rows-spanned", 1))
                width = int(element.get(f"{_ODS}number-columns-spanned", 1))
                if height * width > 1:
                    yield MergedRange(row, column, row + height - 1, column + width - 1)
                column += int(element.get(f"{_ODS}number-columns-repeated", 1))


def collapse_merged_header(grid: Grid, ranges: Sequence[MergedRange], header_index: int) -> None:
    """If the header's cells are merged over several rows, move the lowest names to the last."""
    header_ranges = [
        merged
        for merged in ranges
        if merged.top <= header_index <= merged.bottom <= merged.top + MAX_SUBHEADER_ROWS
        and grid[merged.top][merged.left] != ""
    ]
    top = min((merged.top for merged in header_ranges), default=header_index)
    bottom = max((merged.bottom for merged in header_ranges), default=header_index)
    if len(rows := grid[top : bottom + 1]) > 1:
        columns = zip(*reversed(rows), strict=True)
        names = [next((cell for cell in cells if cell != ""), "") for cells in columns]
        grid[top : bottom + 1] = [*([""] * len(names) for _ in rows[1:]), names]


def fill_down(grid: Grid, ranges: Sequence[MergedRange]) -> None:
    """Copy the value of each range to the other rows of its first column."""
    for top, left, bottom, _ in ranges:
        if (value := grid[top][left]) != "":
            for row in grid[top + 1 : bottom + 1]:
                row[left] = value


def fill_right(grid: Grid, ranges: Sequence[MergedRange]) -> None:
    """Copy the first column of each range to its other columns."""
    for top, left, bottom, right in ranges:
        for row in grid[top : bottom + 1]:
            for column in range(left + 1, min(right + 1, len(row))):
                row[column] = row[left]
