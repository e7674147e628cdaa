"""Chooses a study's output directory, without overwriting unrelated files."""

import re
from contextlib import suppress
from itertools import count
from pathlib import Path

from tuner.errors import ConflictError, InvalidInputError, Option
from tuner.model.output_files import check_replaceable
from tuner.service.finalization import MODEL_FILE, REPORT_FILE, TRIALS_FILE, TRIALS_HEADER_PREFIX

_DEFAULT_PARENT = Path("tuner-out")
_MAX_NAME_LENGTH = 60
_FILE_SIGNATURES = {
    TRIALS_FILE: TRIALS_HEADER_PREFIX.encode(),
    REPORT_FILE: b'name="generator" content="tuner',
}
_SIGNATURE_SEARCH_BYTES = 1_000


def choose_directory(study: str, study_id: str | None, out: str | None, *, overwrite: bool) -> Path:
    """Return `out`, or else the first of tuner-out/NAME, NAME-2, ... that `study` may write to.

    If `study_id` is None, the files of any study with the same name count as this study's.
    """
    if out is not None:
        _check_directory(directory := Path(out).expanduser(), study, study_id, overwrite)
        return directory
    name = re.sub(r"[^\w-]+", "_", study)[:_MAX_NAME_LENGTH]
    directory, suffixes = _DEFAULT_PARENT / name, count(2)
    while True:
        try:
            _check_directory(directory, study, study_id, overwrite)
            return directory
        except InvalidInputError:
            if not directory.exists():
                raise
        directory = _DEFAULT_PARENT / f"{name}-{next(suffixes)}"


def _check_directory(directory: Path, study: str, study_id: str | None, overwrite: bool) -> None:
    if overwrite and (directory / MODEL_FILE).exists():
        return
    check_replaceable(directory / MODEL_FILE, study, study_id)
    for name, signature in _FILE_SIGNATURES.items():
        if (path := directory / name).exists() and not (
            overwrite or _has_signature(path, signature)
        ):
            raise ConflictError(
                t"{path} was not written by tuner. "
                t"Pass another {Option('out')}, or {Option('overwrite', True)}."
            )


def _has_signature(path: Path, signature: bytes) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return signature in file.read(_SIGNATURE_SEARCH_BYTES)
    return False
