"""Formatting a dataset's columns and notes for the terminal."""

import textwrap
from collections.abc import Sequence

from tuner.data.dataset import Column, Dataset
from tuner.data.text_normalization import format_count
from tuner.errors import escape_control_characters

_KIND_HEADINGS = {"number": "Numbers", "text": "Categories", "boolean": "Booleans", "date": "Dates"}
_HEADING_WIDTH = 12
_MAX_LIST_LINES = 4
_MAX_NAME_LENGTH = 30
_MAX_NOTES = 10


def describe(dataset: Dataset, width: int = 80) -> list[str]:
    """Summarize the target, columns and notes of a dataset. Long lists are truncated.

    Parameters
    ----------
    dataset : Dataset
        The result of `load_dataset`.
    width : int, default=80
        The maximum line length.

    Returns
    -------
    list of str
        The lines, with control characters escaped.

    Examples
    --------
    >>> import pandas as pd
    >>> from tuner.data import describe, load_dataset
    >>> from tuner.spec.table import ColumnSpec
    >>> frame = pd.DataFrame({"x": [1.5, 2.5] * 5, "y": ["no", "yes"] * 5})
    >>> describe(load_dataset(frame, ColumnSpec(target="y")))[0]
    'Table       the table: 10 rows, 1 feature'
    """
    text_width = width - _HEADING_WIDTH
    features = [column for column in dataset.columns if column.role == "feature"]
    size = f"{format_count(len(dataset.target), 'row')}, {format_count(len(features), 'feature')}"
    entries = [("Table", f"{dataset.source}: {size}"), ("Target", _format_task(dataset))]
    for kind, heading in _KIND_HEADINGS.items():
        if names := [_truncate_name(column) for column in features if column.kind == kind]:
            entries.append((heading, _format_list(names, text_width)))
    if missing := [
        f"{_truncate_name(column)} ({column.missing:,})" for column in features if column.missing
    ]:
        entries.append(("Missing", _format_list(missing, text_width)))
    excluded: dict[str, list[str]] = {}
    for column in dataset.columns:
        if column.role == "left out":
            excluded.setdefault(column.reason, []).append(_truncate_name(column))
        elif column.role in ("weight", "group", "time"):
            entries.append((column.role.title(), _truncate_name(column)))
    entries += [
        ("Left out", f"{_format_list(names, text_width)} ({reason})")
        for reason, names in excluded.items()
    ]
    entries += [("Note", note) for note in dataset.notes[:_MAX_NOTES]]
    if len(dataset.notes) > _MAX_NOTES:
        entries.append(("Note", f"The report has {len(dataset.notes) - _MAX_NOTES} more notes."))
    return [line for heading, text in entries for line in format_entry(heading, text, width)]


def _format_task(dataset: Dataset) -> str:
    task: str = dataset.task
    if dataset.schema.labels:
        task += f", {len(dataset.schema.labels):,} classes"
    hint = "; --task overrides" if dataset.schema.target_field.kind == "number" else ""
    reason = dataset.task_reason + (hint if dataset.task_reason != "as asked" else "")
    return f"{dataset.schema.target}: {task} ({reason})"


def _truncate_name(column: Column) -> str:
    name = column.name
    return name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 3] + "..."


def _format_list(names: Sequence[str], text_width: int) -> str:
    """Join the `names` that fit in `_MAX_LIST_LINES` lines, and count the rest."""
    if len(text := ", ".join(names)) <= _MAX_LIST_LINES * text_width:
        return text
    count = 1
    while len(", ".join(names[: count + 1])) <= _MAX_LIST_LINES * text_width - _MAX_NAME_LENGTH:
        count += 1
    return f"{', '.join(names[:count])} and {len(names) - count:,} more"


def format_entry(heading: str, text: str, width: int) -> list[str]:
    return textwrap.wrap(
        escape_control_characters(text),
        width,
        initial_indent=heading.ljust(_HEADING_WIDTH),
        subsequent_indent=" " * _HEADING_WIDTH,
        break_on_hyphens=False,
    )
