"""One column of a table, before type inference."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.data.cell_errors import MAX_EXAMPLES, CellErrors
from tuner.errors import Message

type Floats = NDArray[np.floating]
type Codes = NDArray[np.signedinteger]
type Mask = NDArray[np.bool_]

_SAMPLE_SIZE = 1_000

# Missing-value markers that programs write. None is a word, so they apply to every column.
UNIVERSAL_MISSING_MARKERS = frozenset(
    {"", "?", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "<NA>", "\\N"}
)
# Markers that can be real categories, so they apply only to numbers, dates and booleans.
TYPED_MISSING_MARKERS = frozenset(
    {"na", "n.a.", "none", "nil", "missing", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "."}
    | {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
    | {marker.casefold() for marker in UNIVERSAL_MISSING_MARKERS}
)


def is_missing_marker(text: str) -> bool:
    return text.casefold() in TYPED_MISSING_MARKERS


def is_typed_number(cell: object) -> bool:
    """Return whether the file format or data frame stores `cell` as a number."""
    return isinstance(cell, int | float | Decimal | np.number) and not isinstance(
        cell, bool | np.timedelta64
    )


def to_text(cell: object) -> str:
    """Format `cell` as a CSV file would store it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float | np.floating) and cell.is_integer() and abs(float(cell)) < 1e16:
        return str(int(cell))
    return "" if cell is None else str(cell).removesuffix(" 00:00:00")


def format_cells(cells: pd.Series) -> pd.Series:
    """Apply `to_text` to each non-null cell."""
    if cells.dtype == "str" or cells.dtype.kind in "iu":
        return cells.astype("str")
    return _widen_float32(cells).astype(object).map(to_text, na_action="ignore").astype("str")


def _widen_float32(cells: pd.Series | pd.Index) -> pd.Series | pd.Index:
    """Convert through text, so that a float32 0.1 does not become 0.10000000149011612."""
    return pd.Series(cells).astype("str").astype(float) if cells.dtype == np.float32 else cells


@dataclass
class RawColumn:
    """A column whose distinct cells are parsed once, with the results broadcast to the rows."""

    name: str
    cells: pd.Series
    format_row: Callable[[int], str]
    """Formats a label of `cells.index` for messages: "row 212"."""
    extra_missing: Sequence[str] = ()
    errors: CellErrors | None = None
    """Collects invalid cells. If None, the first report raises."""
    is_reported: Mask | None = field(default=None, init=False)
    """For each row, whether it was reported as invalid. None if no row was."""

    @property
    def is_numeric(self) -> bool:
        return self.cells.dtype.kind in "iuf"

    @property
    def is_datetime(self) -> bool:
        return bool(self.cells.dtype.kind == "M")

    @cached_property
    def _factorized(self) -> tuple[Codes, pd.Index]:
        codes, distinct = pd.factorize(self.cells)
        # The codes of all text columns are in memory at once, so use the narrowest dtype.
        return codes.astype(np.min_scalar_type(-len(distinct) - 2)), distinct

    def count_distinct(self) -> int:
        return len(self._factorized[1])

    @cached_property
    def texts(self) -> list[str]:
        """The stripped distinct cells in order of appearance, then "" for the null code -1."""
        return [*self._format_distinct(self._factorized[1]), ""]

    @cached_property
    def is_typed(self) -> list[bool]:
        """For each of `texts`, whether it formats a stored number, and so has a decimal point."""
        distinct = self._factorized[1]
        if distinct.dtype == "str":
            return [False] * len(self.texts)
        return [*map(is_typed_number, distinct.tolist()), False]

    @cached_property
    def untyped_texts(self) -> list[str]:
        """`texts`, with "" in place of each stored number."""
        pairs = zip(self.texts, self.is_typed, strict=True)
        return ["" if is_typed else text for text, is_typed in pairs]

    def _format_distinct(self, cells: pd.Index) -> list[str]:
        texts = [to_text(cell).strip() for cell in _widen_float32(cells).tolist()]
        if self.extra_missing:
            return ["" if text in self.extra_missing else text for text in texts]
        return texts

    def count_texts(self) -> NDArray[np.intp]:
        """Return the row count of each of `texts`."""
        return np.roll(np.bincount(self._factorized[0] + 1, minlength=len(self.texts)), -1)

    @cached_property
    def sample(self) -> Counter[str]:
        """Counts of the non-missing cells in a random sample of rows."""
        codes = self._factorized[0]
        sample = self._draw_sample(codes)
        if sample.total() < _SAMPLE_SIZE // 10 and len(codes) > _SAMPLE_SIZE:
            is_present = np.array([not is_missing_marker(text) for text in self.texts])
            return self._draw_sample(codes[is_present[codes]])
        return sample

    def _draw_sample(self, codes: Codes) -> Counter[str]:
        # A fixed stride could alias with a periodic pattern in the rows.
        sampled_codes = np.random.default_rng(0).choice(
            codes, min(len(codes), _SAMPLE_SIZE), replace=False
        )
        sampled_codes, counts = np.unique(sampled_codes[sampled_codes >= 0], return_counts=True)
        sample: Counter[str] = Counter()
        texts = self._format_distinct(self._factorized[1][sampled_codes])
        for text, count in zip(texts, counts.tolist(), strict=True):
            if not is_missing_marker(text):
                sample[text] += count
        return sample

    def broadcast(self, values: NDArray[np.generic]) -> np.ndarray:
        """Expand `values`, one for each of `texts`, to one for each row."""
        codes = self._factorized[0]
        if codes.itemsize == values.itemsize == 1:
            # NumPy would first widen every code to eight bytes.
            table = values.take(np.arange(256).astype(np.int8), mode="wrap").tobytes()
            return np.frombuffer(bytearray(codes.data).translate(table), values.dtype)
        return values.take(codes)

    def report_rows(self, is_invalid: Mask, problem: Message) -> None:
        """Report the rows where `is_invalid` is true. Each row keeps its first `problem`."""
        if self.is_reported is not None:
            is_invalid = is_invalid & ~self.is_reported
        if not is_invalid.any():
            return
        self.is_reported = is_invalid | (False if self.is_reported is None else self.is_reported)
        cells = self.cells[is_invalid]
        examples = [
            (index, "" if pd.isna(cell) else to_text(cell).strip())
            for index, cell in cells.drop_duplicates().head(MAX_EXAMPLES).items()
        ]
        errors = CellErrors(self.format_row) if self.errors is None else self.errors
        errors.add(self.name, problem, len(cells), examples)
        if self.errors is None:
            errors.raise_if_any()

    def report_texts(self, is_invalid: Sequence[bool] | Mask, problem: Message) -> None:
        """Like `report_rows`, with one entry of `is_invalid` for each of `texts`."""
        if (mask := np.asarray(is_invalid)).any():
            self.report_rows(self.broadcast(mask), problem)

    def report_unparsed(self, values: Floats, problem: Message) -> None:
        """Report each of `texts` whose entry of `values` is NaN, except missing markers."""
        is_unparsed = np.isnan(values)
        is_unparsed[is_unparsed] = [
            not is_missing_marker(self.texts[index]) for index in np.flatnonzero(is_unparsed)
        ]
        self.report_texts(is_unparsed, problem)
