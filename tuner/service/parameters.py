"""Converts parameters and spaces from and to TOML, which has no None, tuple or distribution."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from optuna.distributions import FloatDistribution, IntDistribution

from tuner.data.parsing.categories import BOOLEAN_SPELLINGS, normalize_category
from tuner.data.schema import Schema
from tuner.errors import InvalidInputError, make_unknown_name_error
from tuner.search.space.dimensions import NumericDimension
from tuner.search.space.search_space import SearchSpace
from tuner.spec.study import TomlTable

_RANGE_KEYS = ("low", "high", "step", "log")
# These parameters make scikit-learn open files or unpickle a cache.
_FILE_PARAMETERS = ("memory", "input")


@dataclass(frozen=True)
class ParameterParser:
    steps: Collection[str]
    """The pipeline's step names. TOML parses `pca.whiten` as a table; it means `pca__whiten`."""
    schema: Schema | None = None
    """The classes and the feature names that the keys of a table may refer to."""

    def parse_params(self, table: TomlTable) -> dict[str, Any]:
        return {name: self._parse_value(name, value) for name, value in self._flatten(table)}

    def parse_space(self, tables: TomlTable | list[TomlTable], *, widen: bool) -> SearchSpace:
        branches = [
            {name: self._parse_dimension(name, value) for name, value in self._flatten(table)}
            for table in ([tables] if isinstance(tables, Mapping) else tables)
        ]
        return SearchSpace.parse(branches, widen=widen)

    def _flatten(self, table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            name = prefix + key.replace(".", "__")
            if name in self.steps and isinstance(value, Mapping):
                yield from self._flatten(value, f"{name}__")
            elif name.rpartition("__")[2] in _FILE_PARAMETERS:
                raise InvalidInputError(f"cannot set {name}: it makes a worker open files.", name)
            else:
                yield name, value

    def _parse_dimension(self, name: str, value: Any) -> Any:
        if isinstance(value, Mapping) and not _is_class_weight(name):
            return _parse_range(name, value)
        choices = value if isinstance(value, list) else [value]
        return [self._parse_value(name, choice) for choice in choices]

    def _parse_value(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(self._parse_value(name, item) for item in value)
        if not isinstance(value, Mapping):
            if not isinstance(value, str | int | float):
                raise InvalidInputError(f"{name} cannot be a date or a time: {value}.", name)
            return None if value == "None" else value
        if _is_class_weight(name) and self.schema and self.schema.classes:
            weights = {key: self._parse_value(name, item) for key, item in _join_keys(value)}
            return _key_by_class(name, weights, self.schema)
        features = {field.name for field in self.schema.features} if self.schema else set()
        return {
            key if key in features else _parse_key(key): self._parse_value(name, item)
            for key, item in value.items()
        }


def to_toml_space(space: SearchSpace) -> TomlTable | list[TomlTable]:
    """Invert `ParameterParser.parse_space`, for a space of scalar values."""
    tables = [
        {
            name: _to_toml_range(dimension)
            if isinstance(dimension, NumericDimension)
            else [to_toml_value(space.encoders[name].decode(value)) for value in dimension.values]
            for name, dimension in branch.items()
        }
        for branch in space.branches
    ]
    return tables[0] if len(tables) == 1 else tables


def to_toml_value(value: object) -> object:
    return "None" if value is None else value


def _to_toml_range(dimension: NumericDimension) -> TomlTable:
    step, log = dimension.distribution.step, dimension.distribution.log
    is_default_step = step is None or (dimension.is_integer and step == 1)
    bounds = {"low": dimension.low, "high": dimension.high}
    return bounds | ({"log": True} if log else {}) | ({} if is_default_step else {"step": step})


def _is_class_weight(name: str) -> bool:
    return name.rpartition("__")[2] == "class_weight"


def _parse_key(key: str) -> str | int:
    """Convert `key` to an integer if it denotes one. TOML keys are always strings."""
    return int(key) if key.removeprefix("-").isdecimal() else key


def _join_keys(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Undo TOML's dotted keys, which turn `{ 1.0 = 5 }` into `{"1": {"0": 5}}`."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _join_keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _key_by_class(name: str, weights: Mapping[str, Any], schema: Schema) -> dict[Any, Any]:
    classes = {key: _find_class(key, schema) for key in weights}
    matched_classes = [value for value in classes.values() if value is not None]
    if len(set(matched_classes)) < len(matched_classes):
        raise InvalidInputError(f"{name} has two keys for one class: {list(weights)}.", name)
    for key, target_class in classes.items():
        # As in scikit-learn, an extra key is an error only if a class is left without a weight.
        if target_class is None and len(matched_classes) < len(schema.classes):
            raise make_unknown_name_error(f"class in {name}", key, schema.labels, name)
    return {
        _parse_key(key) if target_class is None else target_class: weights[key]
        for key, target_class in classes.items()
    }


def _find_class(key: str, schema: Schema) -> str | int | None:
    """Return the class that `key` matches by the rules for target cells, or None."""
    if _parse_key(key) in schema.classes:
        return _parse_key(key)
    if key in schema.labels:
        return schema.classes[schema.labels.index(key)]
    matches = [
        value
        for value, label in zip(schema.classes, schema.labels, strict=True)
        if normalize_category(key) == normalize_category(label)
        or (
            isinstance(value, bool)
            and normalize_category(key) in BOOLEAN_SPELLINGS[str(value).lower()]
        )
    ]
    return matches[0] if len(matches) == 1 else None


def _parse_range(name: str, value: Mapping[str, Any]) -> IntDistribution | FloatDistribution:
    for key in value:
        if key not in _RANGE_KEYS:
            raise make_unknown_name_error(f"key of the range of {name}", key, _RANGE_KEYS, name)
    numbers: list[Any] = [value.get("low"), value.get("high"), value.get("step", 1)]
    if not all(type(number) in (int, float) and abs(number) < math.inf for number in numbers):
        raise InvalidInputError(
            f"the range of {name} needs numbers, as in {{ low = 1, high = 10 }}.", name
        )
    if not isinstance(value.get("log", False), bool):
        raise InvalidInputError(f"in the range of {name}, log must be true or false.", name)
    is_integer = all(type(number) is int for number in numbers)
    try:
        return IntDistribution(**value) if is_integer else FloatDistribution(**value)
    except (ValueError, ArithmeticError) as error:
        raise InvalidInputError(t"the range of {name} is invalid: {error}", name) from error
