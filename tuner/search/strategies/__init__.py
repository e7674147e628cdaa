"""Creation of strategies, samplers and pruners by name."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from optuna import pruners, samplers
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from tuner.errors import InvalidInputError, Option, make_unknown_name_error
from tuner.search.space.search_space import SearchSpace
from tuner.search.strategies.grid import GridStrategy
from tuner.search.strategies.queue import QueueStrategy
from tuner.search.strategies.random import RandomStrategy
from tuner.search.strategies.range_expansion import RangeExpansionStrategy
from tuner.search.strategies.refine import RefineStrategy
from tuner.search.strategies.sampled import SamplerStrategy
from tuner.search.strategies.starting_point import IsBelowUntuned, StartingPointStrategy
from tuner.trials import Strategy

_SAMPLERS: dict[str, Callable[[], BaseSampler]] = {
    "tpe": samplers.TPESampler,
    "gp": samplers.GPSampler,
    "cmaes": partial(samplers.CmaEsSampler, warn_independent_sampling=False),
    "qmc": partial(samplers.QMCSampler, warn_independent_sampling=False),
    "nsgaii": samplers.NSGAIISampler,
}
_PRUNERS: dict[str, Callable[[], BasePruner]] = {
    "median": pruners.MedianPruner,
    "halving": pruners.SuccessiveHalvingPruner,
    "hyperband": pruners.HyperbandPruner,
}
STRATEGIES = (*_SAMPLERS, "grid", "random", "refine", "manual")


def make_strategy(
    strategy: str | BaseSampler,
    space: SearchSpace,
    *,
    slow_parameters: Sequence[str] = (),
    queued: Sequence[Mapping[str, Any]] = (),
    is_below_untuned: IsBelowUntuned | None = None,
) -> Strategy:
    """Create a strategy that proposes `queued` first.

    A grid changes `slow_parameters` least often. With `is_below_untuned`, the search begins with a
    `StartingPointStrategy`.
    """
    proposals = [space.make_proposal(params) for params in queued]
    if strategy == "manual":
        if not proposals:
            raise InvalidInputError(t"the manual strategy needs {Option('settings')}.")
        return QueueStrategy(proposals, fallback=None)
    factories: dict[str, Callable[[SearchSpace], Strategy]] = {
        "grid": partial(GridStrategy, slow_parameters=slow_parameters),
        "random": RandomStrategy,
        "refine": RefineStrategy,
    }
    if strategy not in STRATEGIES and not isinstance(strategy, BaseSampler):
        raise make_unknown_name_error("strategy", str(strategy), STRATEGIES, "strategy")
    factory = factories.get(str(strategy), SamplerStrategy)
    if space.widen:
        factory = partial(RangeExpansionStrategy, factory, is_periodic=strategy != "grid")
    search = factory(space)
    if is_below_untuned is not None:
        search = StartingPointStrategy(space, is_below_untuned, search)
    return QueueStrategy(proposals, fallback=search) if proposals else search


def make_sampler(strategy: str | BaseSampler) -> BaseSampler | None:
    """Return the Optuna sampler of `strategy`, or None if it has none. The runner seeds it."""
    if isinstance(strategy, BaseSampler):
        return strategy
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        return _SAMPLERS[strategy]() if strategy in _SAMPLERS else None


def make_pruner(pruner: str | BasePruner | None) -> BasePruner | None:
    if pruner is None or isinstance(pruner, BasePruner):
        return pruner
    if pruner not in _PRUNERS:
        raise make_unknown_name_error("pruner", str(pruner), _PRUNERS, "pruner")
    return _PRUNERS[pruner]()


def is_exhaustive(strategy: str | BaseSampler) -> bool:
    """Return whether `strategy` terminates by itself, and so needs no default budget."""
    return strategy in ("grid", "manual")
