"""A parsed training table, and its serialization."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.data.schema import Kind, Schema, Task
from tuner.errors import StorageError

Role = Literal["feature", "target", "weight", "group", "time", "left out"]

_FORMAT_VERSION = 1
_OPTIONAL_ARRAYS = ("weights", "groups", "times")


@dataclass(frozen=True)
class Column:
    """The role, type and statistics of one input column, for display."""

    name: str
    role: Role
    kind: Kind | None = None
    """None if the column was dropped without parsing."""
    reason: str = ""
    missing: int = 0
    distinct: int | None = None
    """The number of categories; None for numbers and dates."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """A parsed training table, as `load_dataset` returns it.

    Attributes
    ----------
    source : str
        The file name, for messages.
    features : pandas.DataFrame
        Float and categorical columns. Dates are days since 1970.
    target : numpy.ndarray
        The class or value of each row.
    task, task_reason : str
        "classification" or "regression", and why it was selected.
    weights, groups, times : numpy.ndarray or None
        The weight, group code and time of each row. Rows are sorted by `times`, if present.
    schema : Schema
        The column types and formats, for `save_model`.
    columns : tuple of Column
        The role of each input column, including excluded ones.
    notes : tuple of str
        Skipped rows, conversions and warnings to show to the user.

    Examples
    --------
    >>> from tuner.data import load_dataset
    >>> from tuner.spec.table import ColumnSpec
    >>> frame = pd.DataFrame({"x": [1.5, 2.5] * 5, "y": ["no", "yes"] * 5})
    >>> dataset = load_dataset(frame, ColumnSpec(target="y"))
    >>> Dataset.from_bytes(dataset.to_bytes()).schema.labels
    ('no', 'yes')
    """

    source: str
    features: pd.DataFrame
    target: np.ndarray
    task: Task
    task_reason: str
    weights: NDArray[np.float64] | None
    groups: NDArray[np.int64] | None
    times: NDArray[np.float64] | None
    schema: Schema
    columns: tuple[Column, ...]
    notes: tuple[str, ...]

    def to_bytes(self) -> bytes:
        """Return a compressed NumPy archive with one array for each column and a JSON header."""
        header = {
            "version": _FORMAT_VERSION,
            "source": self.source,
            "task": self.task,
            "task_reason": self.task_reason,
            "schema": self.schema.to_document(),
            "columns": [asdict(column) for column in self.columns],
            "notes": self.notes,
        }
        arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
        for index, field in enumerate(self.schema.features):
            cells = self.features[field.name]
            arrays[f"feature{index}"] = (cells.cat.codes if field.levels else cells).to_numpy()
        arrays["target"] = self.target
        if self.target.dtype == object:
            arrays["target"] = pd.Categorical(self.target, self.schema.target_field.levels).codes
        for name in _OPTIONAL_ARRAYS:
            if (values := getattr(self, name)) is not None:
                arrays[name] = values
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **arrays)
        return zlib.compress(archive.getbuffer(), level=1)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Deserialize the result of `to_bytes`. Raise `StorageError` if it is unreadable."""
        try:
            with np.load(io.BytesIO(zlib.decompress(content)), allow_pickle=False) as arrays:
                return cls._from_arrays(arrays)
        except (zlib.error, zipfile.BadZipFile, LookupError, TypeError, ValueError) as error:
            raise StorageError("the study's stored table is damaged. Submit it again.") from error

    @classmethod
    def _from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        from pydantic import TypeAdapter

        header = json.loads(arrays["header"].tobytes())
        if header["version"] > _FORMAT_VERSION:
            raise StorageError("the study's table was stored by a newer tuner. Upgrade this one.")
        schema = TypeAdapter(Schema).validate_python(header["schema"])
        features = {}
        for index, field in enumerate(schema.features):
            values = arrays[f"feature{index}"]
            if field.levels:
                values = pd.Categorical.from_codes(values, pd.Index(field.levels, dtype="str"))
            features[field.name] = values
        target = arrays["target"]
        if schema.target_field.kind == "text":
            target = np.array(schema.target_field.levels, dtype=object)[target]
        return cls(
            source=header["source"],
            features=pd.DataFrame(features, copy=False),
            target=target,
            task=header["task"],
            task_reason=header["task_reason"],
            schema=schema,
            columns=tuple(Column(**column) for column in header["columns"]),
            notes=tuple(header["notes"]),
            **{name: arrays.get(name) for name in _OPTIONAL_ARRAYS},
        )
