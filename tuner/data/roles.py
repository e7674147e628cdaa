"""Resolving the column names in a `ColumnSpec` against a table's header."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuner.data.dataset import Role
from tuner.data.schema import Kind
from tuner.data.text_normalization import Header, format_names
from tuner.errors import InvalidInputError, Option
from tuner.spec.table import ColumnSpec

_ROLE_BY_OPTION: dict[str, Role] = {role: role for role in ("target", "weight", "group", "time")}
_ROLE_BY_OPTION["drop"] = "left out"
_KIND_BY_OPTION: dict[str, Kind] = {"numeric": "number", "categorical": "text", "date": "date"}


@dataclass(frozen=True)
class ColumnRoles:
    """The requested roles and types, with each column name spelled as in the table."""

    target: str
    weight: str | None
    group: str | None
    time: str | None
    by_column: Mapping[str, Role]
    kinds: Mapping[str, Kind]


def match_roles(spec: ColumnSpec, names: Sequence[str]) -> ColumnRoles:
    """Resolve each column in `spec` to one of the table's `names`."""
    if spec.target is None:
        raise InvalidInputError(
            t"set {Option('target')} to the column to predict: {format_names(names, 12)}."
        )
    header = Header(names)
    by_column = _resolve_options(spec, header, _ROLE_BY_OPTION)
    return ColumnRoles(
        target=header.require_column(spec.target),
        weight=spec.weight and header.require_column(spec.weight),
        group=spec.group and header.require_column(spec.group),
        time=spec.time and header.require_column(spec.time),
        by_column=by_column,
        kinds=_resolve_options(spec, header, _KIND_BY_OPTION),
    )


def _resolve_options[T](spec: ColumnSpec, header: Header, values: Mapping[str, T]) -> dict[str, T]:
    """Map each column to the entry of `values` for the option of `spec` that names it."""
    option_by_column: dict[str, str] = {}
    for option in values:
        requested = getattr(spec, option)
        for name in [requested] if isinstance(requested, str) else requested or ():
            previous = option_by_column.setdefault(
                column := header.require_column(name, option), option
            )
            # Weights, groups and times are never features, so dropping them too is harmless.
            if previous != option and (option != "drop" or previous == "target"):
                raise InvalidInputError(
                    t"column {column!r} is passed to both {Option(previous)} and {Option(option)}."
                )
    return {column: values[option] for column, option in option_by_column.items()}
