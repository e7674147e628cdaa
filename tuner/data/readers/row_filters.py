"""Removing the rows that are not data: repeated headers, totals, comments and trailing empty rows.

The rules depend on the file and not on column roles, so tuning and prediction get the same rows.
An empty row above the last data row is retained, as a row whose values are all missing.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, repeat

import numpy as np
import pandas as pd

from tuner.data.column import Mask, is_missing_marker, to_text
from tuner.data.parsing.numbers import is_number
from tuner.data.readers.sample import ColumnSample, Row, is_label
from tuner.data.text_normalization import format_count, normalize_text

_TOTAL = r"(?:grand |sub-?)?(?:totals?|sum):?"
_SUBTOTAL = rf"{_TOTAL}|.+ total|totals? \(.*\)"
_AVERAGE = r"(?:average|mean|median):?"
SUMMARY_LABEL = re.compile(rf"{_SUBTOTAL}|{_AVERAGE}|(?:min|max|count):?", re.IGNORECASE)
_COMMENT = re.compile(
    r"(?:(?:data )?sources?|notes?) ?:|copyright\b"
    r"|(?:exported|generated|downloaded|printed)(?:$|:| (?:on|at|by|from|with|using)\b| \d)"
    r"|[*#]+ |©|```|\(?\d+ (?:rows?|row\(s\)|records?)\b",
    re.IGNORECASE,
)
_MAX_FOOTER_ROWS = 20


def find_blank_cells(cells: pd.Series) -> Mask:
    is_blank = cells.isna() | (cells == "") if cells.dtype.kind == "O" else cells.isna()
    return np.asarray(is_blank, dtype=bool)


def find_empty_rows(frame: pd.DataFrame) -> Mask:
    candidates = np.arange(len(frame))
    # A numeric column excludes most rows at the lowest cost.
    for _, cells in sorted(frame.items(), key=lambda item: item[1].dtype.kind == "O"):
        if not len(candidates):
            break
        cells = cells if len(candidates) == len(frame) else cells.iloc[candidates]
        candidates = candidates[find_blank_cells(cells)]
    is_empty = np.zeros(len(frame), dtype=bool)
    is_empty[candidates] = True
    return is_empty


class RowFilter:
    """Filters the batches of one table.

    `header_rows` are the rows of the header, which concatenated files repeat. `samples` has an
    entry for each column, or none if the format has no footers. `categories` maps a column to its
    training categories, which never label a total or a comment.
    """

    def __init__(
        self,
        header_rows: Sequence[Row],
        samples: Mapping[str, ColumnSample],
        categories: Mapping[str, Container[str]],
    ) -> None:
        self._header_rows = header_rows
        self._samples = samples
        self._categories = categories
        self._counts: Counter[str] = Counter()
        self._first_indices: dict[str, int] = {}
        self._previous_label = ""
        """The `_label_column` of the last data row in the previous batch."""

    def filter_batches(self, batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Yield the data rows of `batches`, in non-empty frames."""
        pending: list[pd.DataFrame] = []  # a footer, unless data follows in a later batch
        has_data = False
        for batch in batches:
            if len(batch.columns) > 1:
                batch = self._drop_rows(batch, "header", self._find_repeated_headers(batch))
            if len(self._samples) < 2:
                yield from filter(len, [batch])
                continue
            batch = self._drop_totals_and_comments(batch)
            end = self._find_footer_start(batch)
            if end:
                yield from filter(len, pending)
                yield batch.iloc[:end]
                pending, has_data = [], True
                if self._label_column:
                    self._previous_label = to_text(batch[self._label_column].iloc[end - 1])
            pending.append(batch.iloc[end:])
        if not has_data:
            yield from filter(len, pending)
            return
        for footer in filter(len, pending):
            footer = self._drop_rows(footer, "empty", find_empty_rows(footer))
            labels = [_get_first_cell(footer, position) for position in range(len(footer))]
            self._record_dropped_rows(footer.index, labels)

    def format_notes(self, format_row: Callable[[int], str]) -> Iterator[str]:
        """Describe the rows that `filter_batches` dropped."""
        for kind, count in self._counts.items():
            if kind == "header":
                yield f"{format_count(count, 'repeated header row')} skipped."
            elif kind == "empty":
                yield f"{format_count(count, 'empty row')} at the end skipped."
            else:
                others = f", and {count - 1:,} more" if count > 1 else ""
                yield f"Skipped the {kind} in {format_row(self._first_indices[kind])}{others}."

    def _drop_rows(self, batch: pd.DataFrame, kind: str, is_dropped: Mask) -> pd.DataFrame:
        if not is_dropped.any():
            return batch
        self._counts[kind] += int(is_dropped.sum())
        return batch[~is_dropped]

    def _find_repeated_headers(self, batch: pd.DataFrame) -> Mask:
        is_header = np.zeros(len(batch), dtype=bool)
        for header_row in self._header_rows:
            is_header[_find_equal_rows(batch, header_row)] = True
        return is_header

    @cached_property
    def _label_column(self) -> str | None:
        """The first non-empty column, where a subtotal or a comment has its text."""
        return next((name for name, sample in self._samples.items() if sample.present), None)

    @cached_property
    def _value_columns(self) -> list[str]:
        """The other columns in which a data row usually has a value."""
        names = (name for name, sample in self._samples.items() if sample.is_mostly_present)
        return [name for name in names if name != self._label_column]

    @cached_property
    def _unsummable_columns(self) -> list[str]:
        """The non-numeric `_value_columns`, which a total leaves blank."""
        return [
            name
            for name in self._value_columns
            if not is_number(self._samples[name].present.most_common(1)[0][0])
        ]

    def _drop_totals_and_comments(self, batch: pd.DataFrame) -> pd.DataFrame:
        """Drop subtotals and comments, at any position. Both have a label and blank cells."""
        name = self._label_column
        if name is None or batch[name].dtype.kind != "O" or not self._value_columns:
            return batch
        if self._unsummable_columns:
            has_blanks = find_empty_rows(batch[self._unsummable_columns])
        else:
            has_blanks = np.any([find_blank_cells(batch[n]) for n in self._value_columns], axis=0)
        if not has_blanks.any():
            return batch
        candidates = batch[has_blanks]
        labels = candidates[name].astype("str").fillna("")
        is_total = labels.str.strip().str.fullmatch(_SUBTOTAL, case=False).to_numpy(bool)
        is_alone = find_empty_rows(candidates.drop(columns=name))
        comments = [text for text in labels[is_alone].unique() if self._is_comment(name, text)]
        totals = [text for text in labels[is_total].unique() if self._is_total(batch[name], text)]
        non_data_labels = {*totals, *comments}
        if not non_data_labels:
            return batch
        # A label that also occurs in a complete row is a category.
        other_labels = batch[name][~has_blanks]
        non_data_labels -= {*other_labels[other_labels.isin(non_data_labels)]}
        is_label_row = labels.isin(
            [text for text in non_data_labels if not self._is_category(name, text)]
        )
        is_dropped = has_blanks.copy()
        is_dropped[has_blanks] = is_label_row.to_numpy(bool) & (is_total | is_alone)
        self._record_dropped_rows(batch.index[is_dropped], batch[name][is_dropped])
        return batch[~is_dropped]

    def _record_dropped_rows(self, indices: Iterable[int], labels: Iterable[object]) -> None:
        for index, label in zip(indices, labels, strict=True):
            kind = "total" if SUMMARY_LABEL.fullmatch(str(label).strip()) else "comment"
            self._counts[kind] += 1
            self._first_indices[kind] = min(index, self._first_indices.get(kind, index))

    def _is_total(self, cells: pd.Series, text: str) -> bool:
        """Return False for a name such as `Colgate Total`, unless `cells` have its prefix."""
        prefix = text.strip().rpartition(" ")[0]
        if not prefix or re.fullmatch(rf"{_TOTAL}|total.*", text.strip(), re.IGNORECASE):
            return True
        is_known = self._samples[cells.name].is_typed or prefix == self._previous_label
        return is_known or bool((cells == prefix).any())

    def _is_category(self, name: str, text: str) -> bool:
        return text in self._categories.get(name, ())

    def _is_comment(self, name: str, text: str) -> bool:
        """Return whether `text`, the only value in its row, is not a value of the column `name`."""
        sample, text = self._samples[name], text.strip()
        if _COMMENT.match(text):
            return True
        is_sentence, has_many_blanks = _is_sentence(text), len(self._value_columns) > 1
        if sample.is_typed:
            is_word = not sample.is_missing(text) and is_label(text)
            return is_word and (is_sentence or has_many_blanks)
        if text.istitle():  # A name of three words.
            return False
        sentence_count = sum(n for other, n in sample.present.items() if _is_sentence(other))
        return is_sentence and has_many_blanks and sentence_count <= sample.present.total() / 4

    def _find_footer_start(self, batch: pd.DataFrame) -> int:
        """Return the position after the last data row of `batch`."""
        positions = np.flatnonzero(~find_empty_rows(batch))[::-1]
        for position in positions[:_MAX_FOOTER_ROWS].tolist():
            if not self._is_footer_row(batch, position):
                return int(position) + 1
        return int(positions[_MAX_FOOTER_ROWS]) + 1 if len(positions) > _MAX_FOOTER_ROWS else 0

    def _is_footer_row(self, batch: pd.DataFrame, position: int) -> bool:
        """Return whether the row starts with a unique label of a statistic or a comment."""
        row = batch.iloc[position]
        row = row[~find_blank_cells(row)]
        name, label = row.index[0], row.iloc[0]
        if not isinstance(label, str):
            return False
        text, sample = label.strip(), self._samples[name]
        if re.fullmatch(_TOTAL, text, re.IGNORECASE):
            is_footer = True
        elif re.fullmatch(_AVERAGE, text, re.IGNORECASE) and self._unsummable_columns:
            is_footer = sample.is_typed or row.index.intersection(self._unsummable_columns).empty
        elif SUMMARY_LABEL.fullmatch(text):
            is_footer = sample.is_typed
        else:
            is_footer = len(row) <= min(2, len(self._value_columns)) and bool(_COMMENT.match(text))
        return (
            is_footer
            and sample.counts[text] <= 1
            and (batch[name] == label).sum() == 1
            and not self._is_category(name, text)
        )


def _is_sentence(text: str) -> bool:
    return len(text.split()) > 2


def _get_first_cell(batch: pd.DataFrame, position: int) -> object:
    row = batch.iloc[position]
    return row.iloc[find_blank_cells(row).argmin()]


def _find_equal_rows(batch: pd.DataFrame, row: Row) -> np.ndarray:
    """Return the positions of the rows of `batch` that equal `row`, up to missing markers."""

    def normalize(cell: object) -> str:
        text = normalize_text(to_text(cell))
        return "" if is_missing_marker(text) else text

    pairs = list(zip((cells for _, cells in batch.items()), chain(row, repeat("")), strict=False))
    nonblank = [(cells, text) for cells, text in pairs if normalize(text)]
    labels = [(cells, text) for cells, text in nonblank if not is_number(text.strip())]
    # A data row can equal a header of numbers, such as pandas' default.
    if not labels or any(cells.dtype.kind != "O" for cells, _ in labels):
        return np.array([], dtype=int)
    # Select by the last label, because a concatenated file has a byte-order mark in the first.
    cells, text = labels[-1]
    positions = np.flatnonzero(cells.isin([text, text.strip()]))
    for cells, text in pairs:
        if not len(positions):
            break
        codes, distinct = pd.factorize(cells.iloc[positions])
        # The null code -1 selects the last entry.
        is_equal = [normalize(cell) == normalize(text) for cell in (*distinct, "")]
        positions = positions[np.array(is_equal)[codes]]
    return positions
