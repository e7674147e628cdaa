"""Grid search."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product
from typing import Any

import numpy as np

from tuner.errors import InvalidInputError, Option
from tuner.search.space.dimensions import Dimension, NumericDimension
from tuner.search.space.search_space import Branch, SearchSpace
from tuner.search.strategies.queue import ProposalCursor
from tuner.trials import History, Proposal, TrialRecord, make_params_key

type Grid = dict[str, Sequence[Any]]

MAX_GRID_SIZE = 10_000_000
# Continuous and log ranges get as many points as keep the grid near this size.
_TARGET_GRID_SIZE = 2_000
_MIN_POINT_COUNT, _MAX_POINT_COUNT = 3, 13
_MAX_PROBE_TRIAL_COUNT, _MAX_PROBE_DRAW_COUNT = 20, 256


class GridStrategy:
    is_adaptive = False

    def __init__(self, space: SearchSpace, slow_parameters: Sequence[str] = ()) -> None:
        self._space = space
        self._grids = [_create_grid(branch, slow_parameters) for branch in space.branches]
        # Created on first use, since a generator cannot be pickled for worker processes.
        self._cursor: ProposalCursor | None = None
        self._probes: ProposalCursor | None = None
        self.size = sum(math.prod(map(len, grid.values())) for grid in self._grids)
        if self.size > MAX_GRID_SIZE:
            raise InvalidInputError(
                t"the grid has {self.size:,} parameter sets, and the limit is {MAX_GRID_SIZE:,}. "
                t"List fewer values, or pass {Option('strategy', 'random')}."
            )

    def propose(self, history: History, count: int) -> list[Proposal]:
        self._cursor = self._cursor or ProposalCursor(iter_combinations(self._space, self._grids))
        if history.best is not None or len(history.records) >= _MAX_PROBE_TRIAL_COUNT:
            return self._cursor.take(history, count)
        # A study stops if its first trials all fail, and invalid combinations are adjacent in a
        # grid. So probe random points until a trial completes.
        self._probes = self._probes or ProposalCursor(self._iter_random_points(history.seed))
        probes = self._probes.take(history, 1) if history.records else []
        return probes or self._cursor.take(history, 1)

    def _iter_random_points(self, seed: int) -> Iterator[Proposal]:
        rng = np.random.default_rng(seed)
        for draw_number in range(1, _MAX_PROBE_DRAW_COUNT):
            index = draw_number % len(self._grids)
            grid = self._grids[index]
            params = {name: values[int(rng.integers(len(values)))] for name, values in grid.items()}
            distributions = self._space.get_branch_distributions(self._space.branches[index])
            yield Proposal(make_params_key(params), params, distributions)


def sort_in_grid_order(
    space: SearchSpace, records: Iterable[TrialRecord], queued: Iterable[Proposal]
) -> list[TrialRecord]:
    """Return `records` in the order of scikit-learn's `ParameterGrid`, then those in `queued`."""
    by_key = {make_params_key(record.params): record for record in records}
    grids = [_create_grid(branch, ()) for branch in space.branches]
    ordered = []
    for proposal in chain(iter_combinations(space, grids), queued):
        if not by_key:
            break
        if record := by_key.pop(proposal.key, None):
            ordered.append(record)
    return ordered


def _create_grid(branch: Branch, slow_parameters: Sequence[str]) -> Grid:
    """Return each parameter's grid values, with `slow_parameters` first and the rest by name."""
    continuous = {
        name: dimension
        for name, dimension in branch.items()
        if isinstance(dimension, NumericDimension)
        and (dimension.values is None or dimension.distribution.log)
    }
    grid = {name: list_values(branch[name]) for name in branch if name not in continuous}
    capacity = _TARGET_GRID_SIZE / math.prod(map(len, grid.values()))
    count = int(capacity ** (1 / max(len(continuous), 1)))
    count = min(max(count, _MIN_POINT_COUNT), _MAX_POINT_COUNT)
    grid |= {name: dimension.get_spaced_values(count) for name, dimension in continuous.items()}
    return {name: grid[name] for name in chain(slow_parameters, sorted(grid)) if name in grid}


def list_values(dimension: Dimension) -> Sequence[Any]:
    """Return the discrete values of `dimension` in the user's order. Empty if it is continuous."""
    is_descending = isinstance(dimension, NumericDimension) and dimension.descending
    return (dimension.values or ())[:: -1 if is_descending else 1]


def iter_combinations(space: SearchSpace, grids: Sequence[Grid]) -> Iterator[Proposal]:
    """Yield every combination of `grids`, which holds one grid per branch of `space`."""
    for branch, grid in zip(space.branches, grids, strict=True):
        distributions = space.get_branch_distributions(branch)
        for combination in product(*grid.values()):
            params = dict(zip(grid, combination, strict=True))
            yield Proposal(make_params_key(params), params, distributions)
