"""Tables that store their column names and types: data frames and Parquet files."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from tuner.data.column import is_typed_number, to_text
from tuner.data.optional_imports import import_optional
from tuner.data.parsing.numbers import exceeds_float_precision
from tuner.data.table_reader import TableReader
from tuner.errors import InvalidInputError


class FrameReader(TableReader):
    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__("the table")
        self._frame = frame
        self._set_names([to_text(name) for name in frame.columns])

    def _exceeds_row_count(self, max_rows: int) -> bool:
        return len(self._frame) > max_rows

    def read_unfiltered(self, text_columns: Collection[str] = ()) -> pd.DataFrame:
        return normalize_frame(self._frame.reset_index(drop=True), self.names)


class ParquetReader(TableReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path.name)
        parquet = import_optional("pyarrow.parquet", extra="parquet")
        with translate_library_errors("a Parquet file", self.source):
            self._file = parquet.ParquetFile(path)
            self._stored_names = [
                name for name in self._file.schema_arrow.names if not name.startswith("__index_")
            ]
        self._set_names(self._stored_names)

    def _exceeds_row_count(self, max_rows: int) -> bool:
        return bool(self._file.metadata.num_rows > max_rows)

    def read_unfiltered(self, text_columns: Collection[str] = ()) -> pd.DataFrame:
        with translate_library_errors("a Parquet file", self.source):
            return self._to_frame(self._file.read(self._stored_names))

    def _iter_unfiltered(
        self, batch_size: int, text_columns: Collection[str]
    ) -> Iterator[pd.DataFrame]:
        start = 0
        with translate_library_errors("a Parquet file", self.source):
            for batch in self._file.iter_batches(batch_size, columns=self._stored_names):
                frame = self._to_frame(batch)
                frame.index += start
                start += len(frame)
                yield frame

    def _to_frame(self, rows: Any) -> pd.DataFrame:
        # By default a null converts integers to floats, which rounds large ones.
        dtypes = {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}
        frame = rows.to_pandas(ignore_metadata=True, types_mapper=lambda t: dtypes.get(str(t)))
        return normalize_frame(frame, self.names)


def normalize_frame(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return `frame` with the column `names`, and its object columns normalized."""
    columns = (_normalize_objects(cells) for _, cells in frame.items())
    return pd.DataFrame(dict(zip(names, columns, strict=True)), index=frame.index, copy=False)


def _normalize_objects(cells: pd.Series) -> pd.Series:
    """Keep numbers as numbers, even beside text. Other objects, such as dates, become ISO text."""
    if cells.dtype != object:
        return cells
    match pd.api.types.infer_dtype(cells):
        case "string" | "boolean" | "empty" | "integer":
            return cells
        case "floating" | "mixed-integer-float" | "decimal":
            numbers = cells.map(float, na_action="ignore").astype(float)
            if not exceeds_float_precision(numbers):
                return numbers
    values = [
        None if is_null else cell if is_typed_number(cell) else to_text(cell)
        for cell, is_null in zip(cells.tolist(), cells.isna().tolist(), strict=True)
    ]
    dtype = object if any(map(is_typed_number, values)) else "str"
    return pd.Series(values, cells.index, dtype)


@contextmanager
def translate_library_errors(format_name: str, source: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError:
        raise
    except Exception as error:  # each library has its own errors, with no common base
        reason = " ".join(str(error).split())
        raise InvalidInputError(f"cannot read {source} as {format_name}: {reason}") from error
