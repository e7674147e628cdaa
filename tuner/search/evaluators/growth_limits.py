"""Limits on a maximal tree: enough for the requested parameter sets, or for the whole space."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tuner.cart.kernels.subtree_extraction import SUBTREE_PARAMS
from tuner.cart.parameters import SUBTREE_PARAMETERS, resolve_subtree_params
from tuner.search.space.search_space import SearchSpace

type SubtreeParams = NDArray[Any]
"""An array of SUBTREE_PARAMS records."""

_MAX_BAND_SIZE = 64
"""The most values of `min_samples_leaf` in one maximal tree. Each value makes it larger."""
_MAX_VALUE_COUNT = 4_096
_NO_LIMITS = dict(zip(SUBTREE_PARAMETERS, (1, None, 2, 0.0, None, 0.0, 0.0), strict=True))


class GrowthLimits(NamedTuple):
    """The leaf sizes and stopping limits of a maximal tree, which contains all trees within."""

    leaf_sizes: tuple[int, ...]
    max_depth: int
    min_samples_split: int
    min_impurity_decrease: float

    @classmethod
    def from_subtree_params(cls, subtrees: SubtreeParams) -> Self:
        return cls(
            tuple(np.unique(subtrees["min_samples_leaf"]).tolist()),
            int(np.minimum(subtrees["max_depth"], subtrees["max_leaf_nodes"] - 1).max()),
            int(subtrees["min_samples_split"].min()),
            float(subtrees["min_impurity_decrease"].min()),
        )

    def merge(self, other: GrowthLimits) -> GrowthLimits:
        return GrowthLimits(
            tuple(sorted({*self.leaf_sizes, *other.leaf_sizes})),
            max(self.max_depth, other.max_depth),
            min(self.min_samples_split, other.min_samples_split),
            min(self.min_impurity_decrease, other.min_impurity_decrease),
        )

    def contains(self, other: GrowthLimits) -> bool:
        return self.merge(other) == self

    @property
    def estimator_params(self) -> dict[str, Any]:
        """The subtree parameters of an estimator that grows to these limits."""
        return _NO_LIMITS | dict(zip(self._fields[1:], self[1:], strict=True))


class BuildRequest(NamedTuple):
    """The subtree parameters that one maximal tree serves."""

    selection: slice | NDArray[np.bool_]
    """Selects `subtrees` from the array that was partitioned."""
    subtrees: SubtreeParams
    required: GrowthLimits
    anticipated: GrowthLimits
    """The limits that any parameter set of the space may require of the same maximal tree."""


class SpaceLimits:
    """The limits that `space` can require of a maximal tree on `row_count` training rows."""

    def __init__(
        self, space: SearchSpace, prefix: str, fixed_params: Mapping[str, Any], row_count: int
    ) -> None:
        def list_values(name: str) -> list[Any]:
            values = _list_space_values(space, prefix + name) or [fixed_params[name]]
            resolved = []
            for value in values:
                with suppress(TypeError, ValueError):
                    resolved.append(_resolve_value(name, value, row_count))
            return resolved or [_resolve_value(name, _NO_LIMITS[name], row_count)]

        sizes = sorted(set(list_values("min_samples_leaf")))
        self._bands = _split_into_bands(sizes)
        self._band_by_size = {size: band for band in self._bands for size in band}
        self.band_count = len(self._bands)
        self._max_limits = GrowthLimits(
            (),
            min(max(list_values("max_depth")), max(list_values("max_leaf_nodes")) - 1),
            min(list_values("min_samples_split")),
            min(list_values("min_impurity_decrease")),
        )

    def partition(self, subtrees: SubtreeParams, *, share_sizes: bool) -> list[BuildRequest]:
        """Group `subtrees` by band of leaf sizes, or by leaf size unless `share_sizes`."""
        sizes = subtrees["min_samples_leaf"]
        requested = set(sizes.tolist())
        if share_sizes:
            bands = {self._band_by_size[size] for size in requested & self._band_by_size.keys()}
            bands.update(_split_into_bands(sorted(requested - self._band_by_size.keys())))
        else:
            bands = {(size,) for size in requested}
        requests = []
        for band in sorted(bands):
            selection = slice(None) if len(bands) == 1 else np.isin(sizes, band)
            anticipated = self._max_limits._replace(leaf_sizes=band)
            required = GrowthLimits.from_subtree_params(subtrees[selection])
            requests.append(BuildRequest(selection, subtrees[selection], required, anticipated))
        return requests


def resolve_param_columns(
    columns: Mapping[str, Sequence[Any]], row_count: int
) -> tuple[SubtreeParams, set[int]]:
    """Return SUBTREE_PARAMS records for the values in `columns`, and the invalid ones' indices."""
    subtrees = np.zeros(len(columns[SUBTREE_PARAMETERS[0]]), SUBTREE_PARAMS)
    invalid = set()
    for name, values in columns.items():
        resolved = []
        for index, value in enumerate(values):
            try:
                resolved.append(_resolve_value(name, value, row_count))
            except TypeError, ValueError:
                resolved.append(0)
                invalid.add(index)
        subtrees[name] = resolved
    return subtrees, invalid


@lru_cache(maxsize=_MAX_VALUE_COUNT, typed=True)  # Typed, since 1 is a count and 1.0 a fraction.
def _resolve_value(name: str, value: Any, row_count: int) -> Any:
    resolved = resolve_subtree_params(_NO_LIMITS | {name: value}, row_count)
    return resolved[SUBTREE_PARAMETERS.index(name)]


def _list_space_values(space: SearchSpace, name: str) -> list[Any]:
    """Return the first discrete values of parameter `name`, and the bounds of its range."""
    if name not in space.distributions:
        return []
    values = islice(space.get_values(name) or (), _MAX_VALUE_COUNT)
    return [*values, *(space.get_bounds(name) or ())]


def _split_into_bands(sizes: Sequence[int]) -> list[tuple[int, ...]]:
    starts = range(0, len(sizes), _MAX_BAND_SIZE)
    return [tuple(sizes[start : start + _MAX_BAND_SIZE]) for start in starts]
