"""Random search for half the budget, then successively finer grids around the best trial."""

from collections.abc import Iterator
from itertools import combinations, islice, product
from typing import Any

from tuner.search.space.dimensions import Dimension, NumericDimension
from tuner.search.space.search_space import Branch, SearchSpace
from tuner.search.strategies.queue import ProposalCursor
from tuner.search.strategies.random import RandomStrategy
from tuner.trials import History, Params, Proposal, make_params_key

_DEFAULT_RANDOM_COUNT = 50
_SPACINGS = [2.0**-exponent for exponent in range(3, 13)]
"""Fractions of each range, coarsest first."""
_MAX_ROUND_SIZE = 80


class RefineStrategy:
    is_adaptive = False

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._random = RandomStrategy(space)
        self._round = ProposalCursor(())

    def propose(self, history: History, count: int) -> list[Proposal]:
        random_count = history.budget // 2 if history.budget else _DEFAULT_RANDOM_COUNT
        remaining = random_count - len(history.records) - history.pending_count
        if remaining > 0:
            return self._random.propose(history, min(count, remaining))
        if (proposals := self._round.take(history, count)) or history.pending_count:
            return proposals  # The next round's center depends on the pending results.
        if history.best:
            for spacing in _SPACINGS:
                neighbors = self._iter_neighbors(history.best.params, spacing)
                self._round = ProposalCursor(islice(neighbors, _MAX_ROUND_SIZE))
                if proposals := self._round.take(history, count):
                    return proposals
        return self._random.propose(history, 1)

    def _iter_neighbors(self, center: Params, spacing: float) -> Iterator[Proposal]:
        """Yield the grid around `center`, ordered by the number of changed parameters."""
        matching = (branch for branch in self._space.branches if _contains_params(branch, center))
        branch = next(matching, {})
        distributions = self._space.get_branch_distributions(branch)
        adjacent = {name: _list_adjacent(branch[name], center[name], spacing) for name in branch}
        variable_names = [name for name in adjacent if adjacent[name]]
        for changed_count in range(1, len(variable_names) + 1):
            for names in combinations(variable_names, changed_count):
                for values in product(*(adjacent[name] for name in names)):
                    params = {**center, **dict(zip(names, values, strict=True))}
                    yield Proposal(make_params_key(params), params, distributions)


def _contains_params(branch: Branch, params: Params) -> bool:
    return branch.keys() == params.keys() and all(params[name] in branch[name] for name in branch)


def _list_adjacent(dimension: Dimension, value: Any, spacing: float) -> list[Any]:
    if isinstance(dimension, NumericDimension):
        fraction = dimension.get_fraction(value)
        values = [dimension.get_value_at(fraction + offset) for offset in (-spacing, spacing)]
    else:
        index = dimension.values.index(value)
        values = list(dimension.values[max(index - 1, 0) : index + 2])
    return [other for other in dict.fromkeys(values) if other != value]
