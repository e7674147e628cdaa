"""Selecting the reader for a data frame or a file."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from tuner.data.paths import require_file
from tuner.data.readers.frames import FrameReader, ParquetReader
from tuner.data.readers.workbook import WorkbookReader
from tuner.data.table_reader import TableReader
from tuner.spec.table import ReadSpec

type Source = str | Path | pd.DataFrame

_GZIP_SIGNATURE = b"\x1f\x8b"
_PARQUET_SIGNATURE = b"PAR1"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_table(source: Source, read_spec: ReadSpec, expected_names: Collection[str]) -> TableReader:
    """Locate the table in `source`. `expected_names` identify its sheet and its header row."""
    if isinstance(source, pd.DataFrame):
        return FrameReader(source)
    path = require_file(source)
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == _PARQUET_SIGNATURE:
        return ParquetReader(path)
    if signature in _WORKBOOK_SIGNATURES:
        return WorkbookReader(path, read_spec, expected_names)
    # chardet and CleverCSV are slow to import, and workers and loaded models never need them.
    from tuner.data.readers.delimited import DelimitedReader
    from tuner.data.readers.text_file import TextFile

    file_source = TextFile(path, is_gzipped=signature.startswith(_GZIP_SIGNATURE))
    return DelimitedReader(file_source, read_spec, expected_names)
