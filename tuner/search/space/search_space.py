"""The parameter sets that a study may try, parsed from lists, ranges and distributions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from tuner.errors import InvalidInputError, make_unknown_name_error
from tuner.search.fingerprint import shorten_description
from tuner.search.space.choice_encoding import ChoiceEncoder, to_builtin
from tuner.search.space.dimensions import CategoricalDimension, Dimension, NumericDimension
from tuner.search.space.distributions import convert_distribution
from tuner.trials import Distributions, Params, Proposal, make_params_key

type Branch = Mapping[str, Dimension]


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """A union of branches, one per dict. A parameter set has the parameters of one branch."""

    branches: tuple[Branch, ...]
    encoders: Mapping[str, ChoiceEncoder]
    widen: bool = False
    unsearched: Branch = field(default_factory=dict)
    """The parameters that occur only in queued parameter sets."""

    @classmethod
    def parse(cls, space: Any, *, widen: bool = False) -> Self:
        dicts = [space] if isinstance(space, Mapping) else space
        if not (isinstance(dicts, Sequence) and dicts and all(map(_is_branch, dicts))):
            raise InvalidInputError(
                "a space is a dict from parameter names to their values, or a list of such dicts, "
                f"not {shorten_description(repr(space))}.",
                "space",
            )
        # Sort the names, so that their order in the dict does not affect the draws.
        specs = [{name: _parse_values(name, spec[name]) for name in sorted(spec)} for spec in dicts]
        choices: dict[str, list[Any]] = {}
        for name, values in (item for spec in specs for item in spec.items()):
            if isinstance(values, list):
                choices.setdefault(name, []).extend(values)
        encoders = {name: ChoiceEncoder(values) for name, values in choices.items()}

        def create_dimension(name: str, values: NumericDimension | list[Any]) -> Dimension:
            if isinstance(values, NumericDimension):
                return values
            population = tuple(map(encoders[name].encode, values))
            return CategoricalDimension(tuple(dict.fromkeys(population)), population)

        branches = ({name: create_dimension(name, spec[name]) for name in spec} for spec in specs)
        parsed = cls(tuple(branches), encoders, widen)
        parsed.dimensions  # noqa: B018 (raises if the branches cannot be merged)
        return parsed

    @classmethod
    def from_param_sets(cls, param_sets: Sequence[Params]) -> Self:
        """Return the space that contains exactly `param_sets`."""
        return cls.parse([{name: [params[name]] for name in params} for params in param_sets])

    def extend_with(self, queued: Sequence[Params]) -> Self:
        """Return a copy that also has the parameters that occur only in `queued`."""
        others = [
            {name: params[name] for name in params if name not in self.dimensions}
            for params in queued
        ]
        if not any(others):
            return self
        added = self.from_param_sets(others)
        encoders = {**self.encoders, **added.encoders}
        return replace(self, encoders=encoders, unsearched=added.dimensions)

    @cached_property
    def dimensions(self) -> dict[str, Dimension]:
        """Each parameter merged over all branches, since Optuna allows one distribution type."""
        by_name: dict[str, list[Dimension]] = {}
        for branch in (*self.branches, self.unsearched):
            for name, dimension in branch.items():
                by_name.setdefault(name, []).append(dimension)
        return {name: _merge_dimensions(name, dimensions) for name, dimensions in by_name.items()}

    @cached_property
    def distributions(self) -> Distributions:
        return {name: dimension.distribution for name, dimension in self.dimensions.items()}

    def get_branch_distributions(self, branch: Branch) -> Distributions:
        return {name: self.distributions[name] for name in branch}

    def get_values(self, name: str) -> Sequence[Any] | None:
        """Return the decoded values of parameter `name`, or None if its range is continuous."""
        dimension = self.dimensions[name]
        if isinstance(dimension, NumericDimension):
            return dimension.values
        return [self._decode_value(name, value) for value in dimension.values]

    def get_bounds(self, name: str) -> tuple[float, float] | None:
        dimension = self.dimensions[name]
        return (dimension.low, dimension.high) if isinstance(dimension, NumericDimension) else None

    def decode(self, encoded: Params) -> dict[str, Any]:
        """Convert a stored parameter set to the arguments of `set_params`."""
        params = dict(encoded)
        for name in self._encoded_names:
            if name in params:
                params[name] = self._decode_value(name, params[name])
        return params

    def make_proposal(self, params: Mapping[str, Any]) -> Proposal:
        """Encode a user's `params`, which may omit parameters or lie outside a range."""
        encoded, distributions = {}, {}
        for name, original in params.items():
            if name not in self.dimensions:
                raise make_unknown_name_error("parameter in the space", name, self.dimensions)
            dimension, encoder = self.dimensions[name], self.encoders.get(name)
            value = encoder.encode(original) if encoder else to_builtin(original)
            if isinstance(dimension, NumericDimension) and dimension.is_compatible(value):
                value = value if dimension.is_integer else float(value)
                if value not in dimension:
                    dimension = _create_enclosing_range([dimension], [value])
            elif value not in dimension:
                raise InvalidInputError(
                    f"{name}={original!r} cannot be queued: the space has "
                    f"{_describe_dimension(dimension)}. List it among the parameter's choices.",
                    "settings",
                )
            encoded[name], distributions[name] = value, dimension.distribution
        return Proposal(make_params_key(encoded), encoded, distributions)

    def get_fingerprint(self) -> dict[str, str]:
        """Describe each dimension. Bounds are omitted, since they may change during a study."""
        names = sorted(self.dimensions)
        return {f"parameter {name!r}": _describe_dimension(self.dimensions[name]) for name in names}

    def replace_ranges(self, ranges: Mapping[str, NumericDimension]) -> Self:
        branches = ({name: ranges.get(name, old[name]) for name in old} for old in self.branches)
        return replace(self, branches=tuple(branches))

    @cached_property
    def _encoded_names(self) -> tuple[str, ...]:
        return tuple(name for name, encoder in self.encoders.items() if encoder.values_by_label)

    def _decode_value(self, name: str, value: Any) -> Any:
        return self.encoders[name].decode(value) if name in self.encoders else value


def _is_branch(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(name, str) for name in value)


def _parse_values(name: str, values_spec: Any) -> NumericDimension | list[Any]:
    if isinstance(values_spec, IntDistribution | FloatDistribution):
        return NumericDimension(values_spec)
    if isinstance(values_spec, CategoricalDistribution):
        return list(values_spec.choices)
    if isinstance(values_spec, range) and values_spec:
        low, high = sorted((values_spec[0], values_spec[-1]))
        distribution = IntDistribution(low, high, step=abs(values_spec.step))
        return NumericDimension(distribution, descending=values_spec.step < 0)
    if hasattr(values_spec, "rvs"):
        return convert_distribution(values_spec)
    is_vector = isinstance(values_spec, np.ndarray) and values_spec.ndim == 1
    if isinstance(values_spec, str | bytes) or not (is_vector or isinstance(values_spec, Sequence)):
        raise InvalidInputError(
            f"parameter {name!r} needs a list, a range or a distribution, not "
            f"{shorten_description(repr(values_spec))}. Put a single value in a list.",
            "space",
        )
    if len(values_spec) == 0:
        raise InvalidInputError(f"parameter {name!r} has no values.", "space")
    return list(values_spec)


def _merge_dimensions(name: str, dimensions: list[Dimension]) -> Dimension:
    if all(dimension == dimensions[0] for dimension in dimensions):
        return dimensions[0]
    ranges = [dimension for dimension in dimensions if isinstance(dimension, NumericDimension)]
    categoricals = [
        dimension for dimension in dimensions if isinstance(dimension, CategoricalDimension)
    ]
    choices = [value for dimension in categoricals for value in dimension.values]
    is_same_type = len({dimension.is_integer for dimension in ranges}) == 1
    if is_same_type and all(type(value) is type(ranges[0].low) for value in choices):
        return _create_enclosing_range(ranges, choices)
    if all(dimension.values is not None for dimension in dimensions):
        values = [value for dimension in dimensions for value in dimension.values or ()]
        if len(set(values)) == len({(type(value), value) for value in values}):
            return CategoricalDimension(tuple(dict.fromkeys(values)))
    raise InvalidInputError(
        f"the dicts give {name!r} values of different kinds. Use lists.", "space"
    )


def _create_enclosing_range(
    ranges: list[NumericDimension], values: list[float]
) -> NumericDimension:
    bounds = values + [end for dimension in ranges for end in (dimension.low, dimension.high)]
    log = all(dimension.distribution.log for dimension in ranges) and min(bounds) > 0
    kind: Any = type(ranges[0].distribution)
    return NumericDimension(kind(min(bounds), max(bounds), log=log))


def _describe_dimension(dimension: Dimension) -> str:
    if isinstance(dimension, CategoricalDimension):
        return shorten_description(f"the choices {list(dimension.values)}")
    scale = "a log range" if dimension.distribution.log else "a range"
    return f"{scale} of {'integers' if dimension.is_integer else 'numbers'}"
