"""Declares a field that is both a flag and a TOML key.

Specs are standard dataclasses, which only `validate_spec` passes to pydantic: `--help` reads their
fields, and must not pay for importing pydantic or building validators.
"""

from dataclasses import field
from typing import Any


def option(default: Any, description: str, value: str | None = None, **constraints: Any) -> Any:
    """Return a dataclass field. `value` is the metavar, and `constraints` are pydantic's: ge=1."""
    metadata = {"description": description, "value": value, **constraints}
    return field(default=default, metadata=metadata)
