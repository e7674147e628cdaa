"""Writes api.md from the numpydoc docstrings of the public API: `python -m docs.build_api`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

PAGE = Path(__file__).with_name("api.md")
PUBLIC_NAMES = {
    "Searching": ["tuner:TunerSearchCV", "tuner:optimize", "tuner:make_objective"],
    "Estimators": ["tuner:CARTClassifier", "tuner:CARTRegressor", "tuner.cart:warm_up"],
    "Models": ["tuner:save_model", "tuner:load_model", "tuner:export_model", "tuner:plot_tree"],
    "Tables": [
        "tuner.data:load_dataset",
        "tuner.data:describe",
        "tuner.spec.table:ColumnSpec",
        "tuner.spec.table:ReadSpec",
    ],
}
INTRODUCTION = """# API reference

Generated from the docstrings by `make docs`. [Commands](commands.md) covers the command line.

Invalid input raises a `ValueError`. Outside the estimators it is `tuner.errors.InvalidInputError`,
or its subclass `NotFoundError` or `ConflictError`. Its `field` names the argument at fault, if
there is one. A database that cannot be used raises `tuner.errors.StorageError`.
"""
_SECTION_HEADING = re.compile(r"^([A-Z][A-Za-z ]+)\n-{3,}\n", re.MULTILINE)
_TABLE_SECTIONS = ("Parameters", "Attributes", "Returns", "Raises")


def format_entries(heading: str, body: str) -> str:
    lines = [f"| {heading} | Type | Description |", "|---|---|---|"]
    for entry in re.split(r"\n(?=\S)", body.strip()):
        first_line, _, description = entry.partition("\n")
        name, _, type_name = first_line.partition(" : ")
        cells = (f"`{name}`", type_name, " ".join(description.split()))
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines)


def format_docstring(documented: Any) -> Iterator[str]:
    summary, *sections = _SECTION_HEADING.split(inspect.getdoc(documented) or "")
    yield summary.strip()
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        if heading in _TABLE_SECTIONS:
            yield format_entries(heading, body)
        elif heading == "Examples":
            yield f"```pycon\n{textwrap.dedent(body).strip()}\n```"
        else:
            yield body.strip()


def list_methods(documented: Any) -> list[str]:
    """Return the public methods with a numpydoc docstring that tuner defines."""
    return [
        name
        for name, method in inspect.getmembers(documented, inspect.isfunction)
        if inspect.isclass(documented) and not name.startswith("_")
        if method.__module__.startswith("tuner") and _SECTION_HEADING.search(method.__doc__ or "")
    ]


def build_page() -> str:
    blocks = [INTRODUCTION.strip()]
    for title, paths in PUBLIC_NAMES.items():
        blocks.append(f"## {title}")
        for path in paths:
            documented = resolve_name(path)
            blocks += [f"### `{path.replace(':', '.')}`", *format_docstring(documented)]
            for name in list_methods(documented):
                heading = f"#### `{documented.__name__}.{name}`"
                blocks += [heading, *format_docstring(getattr(documented, name))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build_page(), "utf-8")
