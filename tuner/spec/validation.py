"""Building a spec from flags or TOML keys, and translating pydantic's errors."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from tuner.errors import InvalidInputError, make_unknown_name_error


def validate_spec[SpecT](spec: type[SpecT], raw_values: Mapping[str, Any]) -> SpecT:
    """Build a `spec`. Keys may contain hyphens, and a string may replace a one-item list."""
    types = {field.name: field.type for field in fields(spec)}  # type: ignore[arg-type]
    values: dict[str, Any] = {}
    for key, value in raw_values.items():
        if (name := key.replace("-", "_")) not in types:
            raise make_unknown_name_error("key", key, types)
        if name in values:
            raise InvalidInputError(f"{name} is set twice, once as {key}.", name)
        is_list = get_origin(types[name]) is tuple
        values[name] = [value] if is_list and isinstance(value, str) else value
    try:
        return TypeAdapter(spec).validate_python(values)
    except ValidationError as error:
        detail = error.errors()[0]
    if isinstance(cause := detail.get("ctx", {}).get("error"), InvalidInputError):
        raise cause
    name = str(detail["loc"][0])
    if detail["type"] == "literal_error":
        choices = [choice for part in get_args(types[name]) for choice in get_args(part) or [part]]
        names = (choice for choice in choices if isinstance(choice, str))
        raise make_unknown_name_error(name, str(detail["input"]), names, field=name)
    problem = detail["msg"].replace("Input", "it", 1)
    raise InvalidInputError(f"{name} = {detail['input']!r:.80}: {problem}.", field=name)
