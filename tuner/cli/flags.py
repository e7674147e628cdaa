"""Turns the fields of a spec into flags, so that each option is defined once."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import Field, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any, get_args, get_origin

import typer


def expand_spec_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter that is annotated with a spec by one flag for each of its fields.

    `command` receives the validated spec. If the annotation is `Annotated[dict, TheSpec]`, it
    receives only the flags that were passed, so that they can override a study file.
    """
    signature = inspect.signature(command)
    specs = {
        name: spec
        for name, parameter in signature.parameters.items()
        if (spec := _find_spec_class(parameter.annotation))
    }

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        from tuner.spec.validation import validate_spec

        for name, spec in specs.items():
            values = {field.name: arguments.pop(field.name) for field in _get_flag_fields(spec)}
            flags = {key: value for key, value in values.items() if value is not None}
            expects_spec = signature.parameters[name].annotation is spec
            arguments[name] = validate_spec(spec, flags) if expects_spec else flags
        command(**arguments)

    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, original in signature.parameters.items()
        for parameter in (
            map(_make_flag, _get_flag_fields(specs[name])) if name in specs else [original]
        )
    ]
    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _find_spec_class(annotation: Any) -> Any:
    return next(filter(is_dataclass, (annotation, *get_args(annotation))), None)


def _get_flag_fields(spec: Any) -> Iterator[Field[Any]]:
    return (field for field in fields(spec) if "description" in field.metadata)


def _make_flag(field: Field[Any]) -> inspect.Parameter:
    name = field.name.replace("_", "-")
    value_type: Any = list[str] if get_origin(field.type) is tuple else field.type
    if value_type == float | str | None:  # A duration.
        value_type = str
    has_default = not any(field.default is empty for empty in (None, (), False))
    option = typer.Option(
        f"--{name}/--no-{name}" if value_type == bool | None else f"--{name}",
        help=field.metadata["description"] + (f" Default: {field.default}." if has_default else ""),
        show_default=False,
        metavar=field.metadata["value"],
    )
    annotation = Annotated[value_type | None, option]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
