"""Errors that a user can act on. The command line shows them without a traceback.

A message that mentions an option is a template string with an `Option` in it, so that each front
end can spell the option its own way: `InvalidInputError(t"Pass {Option('sheet', 'Q1')}.")`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from string.templatelib import Template, convert
from typing import NamedTuple

_MAX_LISTED_NAMES = 12
_PASSWORD_PATTERN = re.compile(r"(:/+[^\s:/@]*:)\S+(?=@)|(password=)[^\s&]+", re.IGNORECASE)

type Message = str | Template


class Option(NamedTuple):
    """A field of a spec or a Python argument, with the value to give it if there is one."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"

    def format_flag(self) -> str:
        """Return the command line's spelling."""
        flag = f"--{self.name.replace('_', '-')}"
        return flag if self.value is None or self.value is True else f"{flag} {self.value}"


class TunerError(Exception):
    """An error whose message names the cause and the remedy. `str` spells options as Python does.

    `field` is the option at fault. By default it is the first one in the message.
    """

    def __init__(self, message: Message, field: str | None = None) -> None:
        self._parts = tuple(_flatten(message))
        options = (part.name for part in self._parts if isinstance(part, Option))
        self.field = field or next(options, None)
        super().__init__(self.format_message(str))

    def format_message(self, format_option: Callable[[Option], str]) -> str:
        """Return the message, with each option spelled by `format_option`."""
        return "".join(
            part if isinstance(part, str) else format_option(part) for part in self._parts
        )


class InvalidInputError(TunerError, ValueError):
    """A file, option or argument is invalid."""


class NotFoundError(InvalidInputError):
    """A study, file or database does not exist."""


class ConflictError(InvalidInputError):
    """The request contradicts a stored study or an existing file."""


class StorageError(TunerError):
    """The database cannot be opened, read or written."""


def _flatten(value: object) -> Iterator[str | Option]:
    """Yield the text and options of a message, and of the templates and errors nested in it."""
    if isinstance(value, TunerError):
        yield from value._parts
    elif not isinstance(value, Template):
        yield value if isinstance(value, Option) else str(value)
    else:
        for part in value:
            if isinstance(part, str):
                yield part
            elif part.conversion or part.format_spec:
                yield format(convert(part.value, part.conversion), part.format_spec)
            else:
                yield from _flatten(part.value)


def format_with_flags(message: Message | BaseException) -> str:
    """Return `message` as the command line shows it, which is also how notes are stored."""
    return "".join(p if isinstance(p, str) else p.format_flag() for p in _flatten(message))


def hide_passwords(text: str) -> str:
    """Mask the password of any URL or connection string in `text`."""
    return _PASSWORD_PATTERN.sub(r"\1\2***", text)


def escape_control_characters(text: str) -> str:
    """Return `text` in a form that cannot send commands to a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def suggest_name(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of the `valid` names, or lists them."""
    by_folded = {option.casefold(): option for option in valid}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    if not by_folded:
        return "There are none."
    listed = ", ".join(map(repr, list(by_folded.values())[:_MAX_LISTED_NAMES]))
    return f"Choose from {listed}{', ...' if len(by_folded) > _MAX_LISTED_NAMES else '.'}"


def make_unknown_name_error(
    kind: str, name: str, valid: Iterable[str], field: str | None = None
) -> InvalidInputError:
    """Return the error for a `name` of some `kind` that is not among the `valid` ones."""
    return InvalidInputError(f"no {kind} named {name!r}. {suggest_name(name, valid)}", field)
