"""The bytes of a text file: chardet detects the encoding, and CleverCSV the delimiter."""

import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import chardet
import clevercsv

from tuner.data.limits import MAX_LINE_LENGTH
from tuner.errors import InvalidInputError, Option, make_unknown_name_error

_UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Detectors cannot distinguish legacy code pages by a table's few accented words.
_ENCODINGS = ("ascii", *_UNICODE_ENCODINGS, "cp1252")
_DETECTION_BYTES = 16 * 2**20
_BLOCK_BYTES = 2**18
_DELIMITERS = [",", ";", "\t", "|"]
_DETECTION_LINES = 50
# The default format of R's write.table.
_SPACE_DELIMITED_HEADER = re.compile(r'"[^"]*"(?: "[^"]*")+')


class ScanResult(NamedTuple):
    exceeds_line_count: bool
    has_quotes: bool


@dataclass(frozen=True)
class TextFile:
    path: Path
    is_gzipped: bool

    def open_binary(self) -> IO[bytes] | gzip.GzipFile:
        return gzip.open(self.path) if self.is_gzipped else self.path.open("rb")

    def open_text(self, encoding: str) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open_binary(), encoding)

    def iter_blocks(self) -> Iterator[bytes]:
        with self.open_binary() as file:
            yield from iter(partial(file.read, _BLOCK_BYTES), b"")

    def iter_lines(self, encoding: str) -> Iterator[str]:
        with self.open_text(encoding) as file:
            while line := file.readline(MAX_LINE_LENGTH + 1):
                self._check_line_length(len(line))
                yield line

    def scan_lines(self, max_lines: int | None) -> ScanResult:
        """Check the line length limit without parsing. Stop early beyond `max_lines` lines."""
        line_count = line_length = 0
        has_quotes = False
        for block in self.iter_blocks():
            line_end = max(block.rfind(b"\n"), block.rfind(b"\r"))
            line_length = len(block) + (line_length if line_end < 0 else -line_end - 1)
            self._check_line_length(line_length)
            has_quotes = has_quotes or b'"' in block
            if max_lines is not None:
                line_count += block.count(b"\n" if b"\n" in block else b"\r")
                if line_count > max_lines:
                    return ScanResult(True, has_quotes)
        return ScanResult(False, has_quotes)

    def _check_line_length(self, length: int) -> None:
        if length > MAX_LINE_LENGTH:
            raise InvalidInputError(
                f"{self.path.name} has a line longer than the limit of {MAX_LINE_LENGTH >> 20} "
                "MiB. A table needs one line for each row."
            )

    def detect_encoding(self) -> str:
        with self.open_binary() as file:
            head = file.read(_DETECTION_BYTES + 1)
        result = chardet.detect(head, include_encodings=_ENCODINGS, max_bytes=_DETECTION_BYTES)
        if result["encoding"] is None:
            raise InvalidInputError(
                t"{self.path.name} looks like a binary file, not a CSV, TSV, Parquet or Excel "
                t"table. If it is text, set {Option('encoding')} to a codec such as shift_jis."
            )
        return result["encoding"].replace("ascii", "utf-8")  # its superset, and faster in pandas


def validate_encoding(name: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), name).encoding
    except LookupError:
        raise make_unknown_name_error("encoding", name, _ENCODINGS, "encoding") from None


def validate_delimiter(value: str) -> str:
    delimiter = "\t" if value in ("tab", r"\t") else value
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise InvalidInputError(
            t"{Option('delimiter')} must be one ASCII character or 'tab', not {value!r}."
        )
    return delimiter


def detect_delimiter(head: str) -> str:
    """Return the delimiter of the text `head`, whose last line may be truncated."""
    lines = head.replace("\0", "").split("\n")
    if _SPACE_DELIMITED_HEADER.fullmatch(lines[0]):
        return " "
    sample = "\n".join(lines[: min(_DETECTION_LINES, max(len(lines) - 1, 2))])
    dialect = clevercsv.Detector().detect(sample, delimiters=_DELIMITERS)
    return dialect.delimiter if dialect and dialect.delimiter in _DELIMITERS else ","
