"""Inferring the task from the target column, and encoding its classes."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tuner.data.cell_errors import ListOption
from tuner.data.column import Floats, RawColumn, is_missing_marker, to_text
from tuner.data.limits import MAX_CLASSES
from tuner.data.parsing.numbers import MAX_EXACT_INTEGER, is_zero_padded
from tuner.data.schema import Field, Task
from tuner.data.text_normalization import quote_text
from tuner.data.type_inference import ColumnParser, ParsedColumn
from tuner.errors import InvalidInputError, Message, Option

_MAX_ARBITRARY_CLASSES = 5
_MAX_NUMBERED_CLASSES = 20
_MAX_LABEL_SPELLINGS = 100
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}|")


@dataclass(frozen=True)
class Target:
    field: Field
    values: np.ndarray
    outcomes: np.ndarray
    """The regression values, or the class indices."""
    task: Task
    reason: str
    classes: tuple[str | bool | int, ...] = ()
    labels: tuple[str, ...] = ()


def may_contain_labels(spellings: Collection[str]) -> bool:
    """Return whether `spellings` may be labels, such as 01, that numeric parsing would change."""
    return len(spellings) <= _MAX_LABEL_SPELLINGS and not all(
        map(_CANONICAL_INTEGER.fullmatch, spellings)
    )


def read_target(
    column: RawColumn, parsed: ParsedColumn, task: Task | None, parser: ColumnParser
) -> Target:
    """Encode the target. `column` and `parsed` have the same rows, with no missing value."""
    reason = "as asked"
    if task is None:
        task, reason = _infer_task(parsed)
    if task == "regression":
        if np.ptp(parsed.values) == 0:
            raise _make_target_error(column, "has one value in every row.")
        values = np.asarray(parsed.values, dtype=np.float64)
        return Target(parsed.field, values, values, task, reason)
    if parsed.field.kind == "number" and not _can_be_integer_labels(column, parsed.values):
        _check_class_count(column, pd.unique(parsed.values).size)
        parsed = parser.read(column, "text")
    codes, classes = _encode_classes(parsed)
    _check_class_count(column, len(classes))
    if parsed.field.kind == "text":
        for label in filter(is_missing_marker, parsed.field.levels):
            flag = ListOption("missing", label).format_flag()
            parser.add_note(column, f"{label!r} is a class. If it means missing, pass {flag}.")
        labels = parsed.field.levels
    else:
        first_rows = np.flatnonzero(~pd.Series(codes).duplicated())
        cells = column.cells.iloc[first_rows[np.argsort(codes[first_rows])]]
        labels = tuple(to_text(cell).strip() for cell in cells)
    return Target(
        parsed.field, classes[codes], codes, task, reason, tuple(classes.tolist()), labels
    )


def _infer_task(parsed: ParsedColumn) -> tuple[Task, str]:
    if isinstance(parsed.values, pd.Categorical):
        content = "text" if parsed.field.kind == "text" else "booleans"
        return "classification", f"it holds {content}"
    distinct = pd.unique(parsed.values[:10_000])
    if len(distinct) > _MAX_NUMBERED_CLASSES:
        return "regression", "it holds many distinct numbers"
    distinct, counts = np.unique(parsed.values, return_counts=True)
    if len(distinct) <= 2:
        return "classification", "it holds two values"
    if (distinct % 1 != 0).any():
        return "regression", "it holds fractions"
    if len(distinct) <= _MAX_ARBITRARY_CLASSES:
        return "classification", f"it holds only {len(distinct)} integers"
    description = f"integers from {to_text(distinct[0])} to {to_text(distinct[-1])}"
    # Numbered classes start at 0 or 1. So do counts, but their large values are rare.
    if (
        len(distinct) <= _MAX_NUMBERED_CLASSES
        and distinct[0] in (0, 1)
        and counts.min() >= max(3, counts.max() / 50)
    ):
        return "classification", f"its {description} look like class numbers"
    return "regression", f"its {description} look like quantities"


def _can_be_integer_labels(column: RawColumn, values: Floats) -> bool:
    """Return False for codes such as 007, and for fractions, which scikit-learn rejects."""
    if (values % 1 != 0).any() or np.abs(values).max() >= MAX_EXACT_INTEGER:
        return False
    return column.is_numeric or not any(map(is_zero_padded, column.texts))


def _encode_classes(parsed: ParsedColumn) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(parsed.values, pd.Categorical):
        codes, numbers = pd.factorize(parsed.values, sort=True)
        return codes, numbers.astype(np.int64)
    codes, categories = parsed.values.codes, parsed.values.categories.to_numpy(dtype=object)
    if parsed.field.kind == "text":
        return codes, categories
    return codes, np.unique(codes).astype(bool)


def _check_class_count(column: RawColumn, count: int) -> None:
    if count == 1:
        label = quote_text(to_text(column.cells.iloc[0]))
        raise _make_target_error(column, f"has only one class, {label}. At least 2 are required.")
    remedy = t"Check {Option('target')}, or pass {Option('task', 'regression')} for quantities."
    if count > MAX_CLASSES:
        raise _make_target_error(
            column, t"has {count:,} classes, and the limit is {MAX_CLASSES:,}. {remedy}"
        )
    if count == len(column.cells):
        raise _make_target_error(column, t"has {count} distinct classes in {count} rows. {remedy}")


def _make_target_error(column: RawColumn, problem: Message) -> InvalidInputError:
    return InvalidInputError(t"the target {column.name!r} {problem}", field="target")
