"""Importing the optional libraries for Parquet and Excel files."""

from importlib import import_module
from types import ModuleType

from tuner.errors import InvalidInputError


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an error that names the package `extra` that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InvalidInputError(
            f"{extra.title()} files need {module.partition('.')[0]}. "
            f"Install tuner with its [{extra}] extra, or use a CSV file."
        ) from error
