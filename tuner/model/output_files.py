"""Write output files atomically, and format CSV with spreadsheet formulas escaped."""

import json
import os
import re
import shutil
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from tuner.errors import ConflictError, InvalidInputError, Option
from tuner.permissions import get_permission_mask

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\n", "\r")
_POSSIBLE_FORMULA = r"^ *[-=+@\t\n\r]"
_NUMBER_OR_SIGN = re.compile(r"[+-][0-9.,]*(?:[0-9][eE][+-]?[0-9]+)?%?")


@contextmanager
def open_atomically(path: str | Path, *, source: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` after it is written and synced.

    An existing file keeps its permissions. A new file is no more readable than `source`.
    """
    try:
        if Path(path).exists() and not Path(path).is_file():
            with Path(path).open("wb") as device:  # A device, such as /dev/stdout.
                yield device
            return
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            mode = 0o666 & get_permission_mask(source, target)
            with open(temporary_path, "xb", opener=partial(os.open, mode=mode)) as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: str | Path, content: bytes | str, *, source: Path | None = None) -> None:
    with open_atomically(path, source=source) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def check_replaceable(
    model_path: str | Path, study: str | None, study_id: str | None = None
) -> None:
    """Raise unless `model_path` is writable, and is absent or contains the model of `study`."""
    path = Path(model_path).absolute()
    directory = next(parent for parent in path.parents if os.path.lexists(parent))
    if not directory.is_dir() or not os.access(directory, os.W_OK | os.X_OK):
        raise InvalidInputError(
            f"cannot write {model_path}: {directory} is not a writable directory."
        )
    if not path.exists():
        return
    try:
        provenance = json.loads(path.read_bytes())["provenance"]
        stored_study, stored_id = provenance["study"], provenance["study_id"]
    except OSError, ValueError, LookupError, TypeError, RecursionError:
        problem = "exists and is not a tuner model"
    else:
        if stored_study == study and (None in (stored_id, study_id) or stored_id == study_id):
            return
        owner = "an earlier study named" if stored_study == study else "the study"
        origin = f"of {owner} {stored_study!r}" if stored_study else "saved by save_model"
        problem = f"contains the model {origin}"
    raise ConflictError(
        t"{model_path} {problem}. Use another path, or pass {Option('overwrite', True)}."
    )


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    if path.exists() and any(path.samefile(source.expanduser()) for source in inputs):
        raise ConflictError(t"{Option('out', str(path))} would replace an input. Use another path.")


def format_csv(frame: pd.DataFrame, *, header: bool = True, delimiter: str = ",") -> str:
    """Return `frame` as CSV. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    columns = dict(enumerate(_prepare_column(cells) for _, cells in frame.items()))
    names = header and [_escape_formula(str(name)) for name in frame.columns]
    text = pd.DataFrame(columns).to_csv(
        index=False, header=names, sep=delimiter, lineterminator="\n"
    )
    return str(text)


def count_escaped_cells(frame: pd.DataFrame) -> Counter[str]:
    """Count the cells of each column to which `format_csv` adds an apostrophe."""
    counts: Counter[str] = Counter()
    for name, cells in frame.items():
        if cells.dtype.kind != "O":
            continue
        if cells.dtype == "str":
            cells = cells[cells.str.contains(_POSSIBLE_FORMULA)]
        for cell, count in cells.value_counts(sort=False).items():
            if count and _escape_formula(cell) != str(cell):
                counts[str(name)] += count
    return counts


def _prepare_column(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind == "f" and cells[:1_000].nunique() < min(len(cells), 1_000) / 2:
        # A tree has few distinct predictions, and float formatting dominates the write time.
        codes, distinct = pd.factorize(cells)
        return pd.Series(pd.Categorical.from_codes(codes, distinct.astype("str")), cells.index)
    if cells.dtype.kind != "O":
        return cells
    if cells.dtype == "str" and not cells.str.contains(_POSSIBLE_FORMULA).any():
        return cells
    return cells.map(_escape_formula, na_action="ignore")


def _escape_formula(cell: object) -> str:
    text = str(cell)
    is_formula = text.lstrip(" ").startswith(_FORMULA_PREFIXES)
    return f"'{text}" if is_formula and not _NUMBER_OR_SIGN.fullmatch(text) else text
