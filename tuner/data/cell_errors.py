"""Collecting the invalid cells of all columns into one error."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import Self

from tuner.data.text_normalization import format_count, format_names, quote_text
from tuner.errors import InvalidInputError, Message, Option, format_with_flags

MAX_EXAMPLES = 5
_MAX_ERROR_LINES = 20


class ListOption(Option):
    """An option that takes a tuple in Python, and one shell-quoted item for each flag."""

    def __str__(self) -> str:
        return f"{self.name}={(self.value,)!r}"

    def format_flag(self) -> str:
        return f"--{self.name} {shlex.quote(str(self.value))}"


@dataclass
class _InvalidCells:
    problem: Message
    count: int = 0
    examples: dict[str, int] = field(default_factory=dict)
    """Maps the text of each of the first distinct cells to its row index."""


class CellErrors:
    """A context manager that raises one `InvalidInputError` on exit if any cell was reported.

    Parsers continue with a missing value in place of an invalid cell. That can cause another
    `InvalidInputError` in the block, which this error replaces.
    """

    def __init__(self, format_row: Callable[[int], str]) -> None:
        self._format_row = format_row
        self._cells: dict[tuple[str, str], _InvalidCells] = {}

    def __bool__(self) -> bool:
        return bool(self._cells)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None or isinstance(error, InvalidInputError):
            self.raise_if_any()

    def add(
        self, column_name: str, problem: Message, count: int, examples: Iterable[tuple[int, str]]
    ) -> None:
        """Record `count` cells that have `problem`. `examples` are (row index, text) pairs."""
        key = column_name, format_with_flags(problem)
        cells = self._cells.setdefault(key, _InvalidCells(problem))
        cells.count += count
        for index, text in examples:
            if len(cells.examples) < MAX_EXAMPLES:
                cells.examples.setdefault(text, index)

    def raise_if_any(self) -> None:
        if not self._cells:
            return
        keys = list(self._cells)
        lines = [self._format_line(key[0], self._cells[key]) for key in keys[:_MAX_ERROR_LINES]]
        if omitted := dict.fromkeys(name for name, _ in keys[_MAX_ERROR_LINES:]):
            lines.append(f"There are more invalid cells in {format_names(omitted, 100)}.")
        if (column_count := len({name for name, _ in keys})) > 1:
            lines.insert(0, f"{column_count:,} columns have invalid cells.")
        raise InvalidInputError(reduce(lambda text, line: t"{text}\n{line}", lines)) from None

    def _format_line(self, column_name: str, cells: _InvalidCells) -> Message:
        (first_text, first_row), *others = (
            (quote_text(text) if text else "an empty cell", self._format_row(index))
            for text, index in cells.examples.items()
        )
        line = t"column {column_name!r}, {first_row}: {first_text} {cells.problem}"
        if cells.count == 1:
            return line
        examples = ", ".join(f"{text} in {row}" for text, row in others)
        remainder = format_count(cells.count - 1, "more cell")
        return t"{line} This also applies to {remainder}{examples and f', such as {examples}'}."
