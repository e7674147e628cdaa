"""Random search without replacement."""

from collections.abc import Iterator

import numpy as np

from tuner.search.space.search_space import SearchSpace
from tuner.search.strategies.grid import iter_combinations, list_values
from tuner.search.strategies.queue import ProposalCursor
from tuner.trials import History, Proposal, make_params_key

_BLOCK_SIZE = 256


class RandomStrategy:
    is_adaptive = False

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._cursor: ProposalCursor | None = None

    def propose(self, history: History, count: int) -> list[Proposal]:
        self._cursor = self._cursor or ProposalCursor(self._iter_draws(history.seed))
        return self._cursor.take(history, count)

    def _iter_draws(self, seed: int) -> Iterator[Proposal]:
        rng, seen, previous_count = np.random.default_rng(seed), set[str](), -1
        while len(seen) > previous_count:
            previous_count = len(seen)
            for proposal in self._draw_block(rng):
                seen.add(proposal.key)
                yield proposal
        # A whole block held only duplicates, so enumerate the combinations that remain.
        branches = self._space.branches
        grids = [{name: list_values(branch[name]) for name in branch} for branch in branches]
        yield from iter_combinations(self._space, grids)

    def _draw_block(self, rng: np.random.Generator) -> Iterator[Proposal]:
        branches = self._space.branches
        distributions = [self._space.get_branch_distributions(branch) for branch in branches]
        indices = rng.integers(len(branches), size=_BLOCK_SIZE).tolist()
        columns = {}
        for index in sorted(set(indices)):
            branch, count = branches[index], indices.count(index)
            columns[index] = {name: branch[name].draw(rng, count) for name in branch}
        for index in indices:
            params = {name: column.pop() for name, column in columns[index].items()}
            yield Proposal(make_params_key(params), params, distributions[index])
