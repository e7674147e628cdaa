"""Serializing a study spec: TOML for study files, and JSON for the database."""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import tomli_w

from tuner.errors import InvalidInputError, StorageError, hide_passwords
from tuner.spec.study import StudySpec, TuneSpec
from tuner.spec.validation import validate_spec

_MAX_FILE_BYTES = 10 * 2**20
_FORMAT_VERSION = 2
_VERSION_1_VALUES = {"group_duplicates": False}
_TOP_LEVEL_KEYS = {"data", "folds", "target", "timeout", "trials", "workers"}


def read_study_file(path: Path, flags: Mapping[str, Any]) -> TuneSpec:
    """Read a study file, with `flags` overriding its keys. Its `data` is relative to `path`."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InvalidInputError(f"{path} exceeds the limit of {_MAX_FILE_BYTES >> 20} MiB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        spec = validate_spec(TuneSpec, tomllib.loads(text))
        _check_top_level_keys(spec)
        if (spec.data is None) == (spec.example is None):
            raise InvalidInputError('set exactly one key, data = "FILE" or example = "NAME".')
    except UnicodeError as error:
        raise InvalidInputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInputError(
            f"{path} is not valid TOML: {error}{_quote_error_line(error, text)}"
        ) from error
    except InvalidInputError as error:
        raise InvalidInputError(t"{path}: {error}", error.field) from error
    resolved = (
        {} if spec.data is None else {"data": str(path.parent / Path(spec.data).expanduser())}
    )
    return validate_spec(TuneSpec, vars(spec) | resolved | dict(flags))


def to_toml(spec: StudySpec) -> str:
    return tomli_w.dumps(_get_non_default_values(spec))


def serialize_spec(spec: StudySpec) -> bytes:
    """Return JSON that includes defaults, so that a new default cannot change a stored study."""
    values = {field.name: getattr(spec, field.name) for field in fields(StudySpec)}
    return json.dumps({"version": _FORMAT_VERSION, "spec": values}).encode()


def deserialize_spec(content: bytes) -> StudySpec:
    try:
        document = json.loads(content)
        if document["version"] > _FORMAT_VERSION:
            raise StorageError("the study was stored by a newer tuner. Upgrade this one.")
        implied = _VERSION_1_VALUES if document["version"] == 1 else {}
        return validate_spec(StudySpec, implied | document["spec"])
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InvalidInputError(t"the study's stored spec cannot be read: {error}") from error


def _quote_error_line(error: Exception, text: str) -> str:
    """Return the repr of the line that `error` names, which reveals invisible characters."""
    match = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(match[1]) - 1] if match else ""
    return f": {hide_passwords(line)!r:.100}" if line else "."


def _check_top_level_keys(spec: TuneSpec) -> None:
    """Reject a study key appended to the file, which TOML assigns to the last table."""
    spaces = [spec.space] if isinstance(spec.space, dict) else spec.space or []
    for table in (spec.params, *spaces, *spec.settings):
        for key in _TOP_LEVEL_KEYS & table.keys():
            raise InvalidInputError(
                f"{key} belongs above the first [table] heading. Move it up.", key
            )


def _get_non_default_values(spec: StudySpec) -> dict[str, Any]:
    """Return the fields that differ from their defaults, with the name and data source first."""
    values = {
        field.name: value
        for field in fields(StudySpec)
        if (value := getattr(spec, field.name)) != field.default
        and (value or field.default is not MISSING)
    }
    return {name: values[name] for name in ("name", "data", "example") if name in values} | values
