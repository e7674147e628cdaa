"""Proposals from an Optuna sampler, with each duplicate replaced by a new parameter set."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tuner.search.space.dimensions import Dimension, NumericDimension
from tuner.search.space.search_space import Branch, SearchSpace
from tuner.search.strategies.random import RandomStrategy
from tuner.trials import Distributions, History, Params, Proposal, make_params_key

# A converged sampler mostly repeats its draw, and each draw takes milliseconds.
_MAX_DRAW_COUNT = 2
_MAX_WALK_STEPS = 30
_STEP_SIZE = 0.1


class SamplerStrategy:
    is_adaptive = True

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._fallback = RandomStrategy(space)

    def propose(self, history: History, count: int) -> list[Proposal]:
        trial_index = len(history.records) + history.pending_count
        branch = self._space.branches[trial_index % len(self._space.branches)]
        distributions = self._space.get_branch_distributions(branch)
        for params in self._iter_candidates(history, branch, distributions, trial_index):
            if (key := make_params_key(params)) not in history.claimed_keys:
                return [Proposal(key, params, distributions)]
        return self._fallback.propose(history, 1)

    def _iter_candidates(
        self, history: History, branch: Branch, distributions: Distributions, trial_index: int
    ) -> Iterator[Params]:
        rng = np.random.default_rng([history.seed, trial_index])
        for attempt in range(_MAX_DRAW_COUNT):
            drawn = history.sample(distributions, attempt)
            params = {name: _restrict_value(branch[name], drawn[name], rng) for name in branch}
            yield params
        # Take a random walk from the duplicate, since the sampler favors its neighborhood.
        for name in rng.choice(list(branch), _MAX_WALK_STEPS).tolist() if branch else ():
            if isinstance(dimension := branch[name], NumericDimension):
                fraction = dimension.get_fraction(params[name]) + rng.normal(scale=_STEP_SIZE)
                value = dimension.get_value_at(fraction)
            else:
                (value,) = dimension.draw(rng, 1)
            yield (params := {**params, name: value})


def _restrict_value(dimension: Dimension, value: Any, rng: np.random.Generator) -> Any:
    """Redraw `value` if it is outside `dimension`: the sampler draws from all branches at once."""
    if isinstance(dimension, NumericDimension) and dimension.is_compatible(value):
        if dimension.low <= value <= dimension.high:
            return dimension.snap(value)
    elif value in dimension:
        return value
    return dimension.draw(rng, 1)[0]
