"""Locating the header in the first rows of a text file or worksheet."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from tuner.data.parsing.numbers import is_number
from tuner.data.readers.sample import ColumnSample, Row, is_label, sample_columns
from tuner.data.text_normalization import normalize_column_name

HEADER_SEARCH_ROWS = 50
MAX_SUBHEADER_ROWS = 3
_MAX_LEADING_EMPTY_ROWS = 10_000
_SURVEY_LABEL = re.compile(r'(?:Open-Ended )?Response|\{"ImportId".*')


def count_nonblank(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def take_top_rows(rows: Iterator[Row], extra_count: int = 0) -> list[Row]:
    """Consume the leading empty `rows`, the rows to search for the header, and `extra_count`."""
    top_rows = []
    for row in islice(rows, _MAX_LEADING_EMPTY_ROWS):
        top_rows.append(row)
        if count_nonblank(row):
            break
    return [*top_rows, *islice(rows, HEADER_SEARCH_ROWS + extra_count)]


def find_header_row(rows: Sequence[Row], expected_names: Collection[str]) -> tuple[int, int]:
    """Return the index of the header in `rows`, and how many of `expected_names` it contains.

    The header is the first full-width row among those with the most expected names.
    """
    expected = set(map(normalize_column_name, expected_names))
    # The first cell is not counted: pandas and R leave it blank above row labels.
    scores = {
        index: (
            len(expected.intersection(map(normalize_column_name, row))),
            count_nonblank(row[1:]),
        )
        for index, row in enumerate(rows)
        if count_nonblank(row)
    }
    match_count, width = max(scores.values(), default=(0, 0))
    # A data row can be one cell wider than the header, and contain an expected name by chance.
    min_score = match_count, max(width - 1, min(width, 2))
    return next((index for index, score in scores.items() if score >= min_score), 0), match_count


def is_data_row(row: Row) -> bool:
    """Return whether `row` is mostly numbers, other than pandas' default names 0, 1, 2."""
    is_default_header = list(row) == [str(index) for index in range(len(row))]
    return not is_default_header and sum(is_number(cell.strip()) for cell in row) > len(row) / 2


def count_subheader_rows(header: Row, body: Sequence[Row], extra_missing: Collection[str]) -> int:
    """Return how many leading rows of `body` hold units, descriptions or survey headings."""
    if len(header) == 1:
        return 0
    first_cells = [row[0] if row else "" for row in (header, *body[:2])]
    # Qualtrics writes the question texts and, in CSV files, a row of identifiers.
    if first_cells[-1].startswith('{"ImportId"'):
        return len(first_cells) - 1
    if first_cells[:2] == ["StartDate", "Start Date"]:
        return 1
    # In concatenated files, the subheader recurs below each repeated header.
    end = next((index for index, row in enumerate(body) if row == header), len(body))
    for count in range(min(MAX_SUBHEADER_ROWS, end), 0, -1):
        if all(_has_only_labels(row) for row in body[:count]):
            samples = sample_columns(body[count:end], len(header), extra_missing)
            if all(_is_subheader(row, samples) for row in body[:count]):
                return count
    return 0


def _has_only_labels(row: Row) -> bool:
    return all(is_label(cell.strip()) for cell in row)


def _is_subheader(row: Row, samples: Sequence[ColumnSample]) -> bool:
    """Return whether the labels in `row` are inconsistent with the data in `samples`."""
    cells = [(cell.strip(), sample) for cell, sample in zip(row, samples, strict=False)]
    labels = [(text, sample) for text, sample in cells if not sample.is_missing(text)]
    if not labels or any(text in sample.counts for text, sample in labels):
        return False
    if any(_SURVEY_LABEL.fullmatch(text) for text, _ in labels) and len(labels) > 1:
        return True
    above_typed = {text for text, sample in labels if sample.is_typed}
    if len(above_typed) > 1:
        return True
    if not all(sample.is_typed or sample.is_categorical for _, sample in labels):
        return False
    if above_typed:
        return True
    # A data row can have a rare category, but hardly a third one in each of several columns.
    return len(labels) >= 3 and all(len(s.present) > 1 for _, s in labels)
