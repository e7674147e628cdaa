"""Write a table in batches, in the format that the file's suffix selects."""

import gzip
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from tuner.data.optional_imports import import_optional
from tuner.data.text_normalization import format_count
from tuner.errors import InvalidInputError
from tuner.model.output_files import count_escaped_cells, format_csv, open_atomically

type WriteBatch = Callable[[pd.DataFrame], Counter[str]]
"""Write rows, and return the number of formula-escaped cells in each column."""

# These suffixes are rejected, because other programs would not parse the file as CSV.
_OTHER_SUFFIXES = {".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".zip", ".bz2", ".xz"}


@contextmanager
def open_table_writer(path: Path, *, source: Path | None = None) -> Iterator[WriteBatch]:
    suffixes = path.name.lower().split(".")[1:]
    if path.suffix.lower() in _OTHER_SUFFIXES:
        raise InvalidInputError(
            f"cannot write {path}: name a .csv, .tsv, .csv.gz or .parquet file.", field="out"
        )
    with open_atomically(path, source=source) as file, ExitStack() as exit_stack:
        if suffixes[-1:] == ["parquet"]:
            yield _make_parquet_writer(file, exit_stack)
            return
        stream: BinaryIO | gzip.GzipFile = file
        if suffixes[-1:] == ["gz"]:
            stream = exit_stack.enter_context(gzip.GzipFile("", "wb", 1, file))
        yield make_text_writer(stream.write, "\t" if "tsv" in suffixes[-2:] else ",")


def make_text_writer(write: Callable[[bytes], object], delimiter: str = ",") -> WriteBatch:
    is_first_batch = True

    def write_batch(batch: pd.DataFrame) -> Counter[str]:
        nonlocal is_first_batch
        write(format_csv(batch, header=is_first_batch, delimiter=delimiter).encode())
        is_first_batch = False
        return count_escaped_cells(batch)

    return write_batch


def format_escape_notes(escaped_counts: Counter[str]) -> list[str]:
    return [
        f"Column {name!r}: {format_count(count, 'cell')} written with a leading apostrophe, "
        "because a spreadsheet would run the text as a formula. --out FILE.parquet keeps the exact "
        "values."
        for name, count in escaped_counts.items()
    ]


def _make_parquet_writer(file: BinaryIO, exit_stack: ExitStack) -> WriteBatch:
    arrow, parquet = (import_optional(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
    writer = None

    def write_batch(batch: pd.DataFrame) -> Counter[str]:
        nonlocal writer
        # Categories differ between batches, and a Parquet column has one type.
        decoded = batch.astype(dict.fromkeys(batch.select_dtypes("category"), "str"))
        table = arrow.Table.from_pandas(decoded, preserve_index=False)
        writer = writer or exit_stack.enter_context(parquet.ParquetWriter(file, table.schema))
        writer.write_table(table)
        return Counter()

    return write_batch
