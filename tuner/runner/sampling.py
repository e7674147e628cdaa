"""Inspect, copy, pickle and seed Optuna's samplers and pruners, through their private state."""

import copy
import copyreg
import hashlib
import threading
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np
from optuna import Study, pruners, samplers
from optuna.pruners import BasePruner, HyperbandPruner
from optuna.samplers import BaseGASampler, BaseSampler
from optuna.samplers._lazy_random_state import LazyRandomState
from optuna.search_space import IntersectionSearchSpace, _GroupDecomposedSearchSpace

from tuner.errors import InvalidInputError

_OPTUNA_PACKAGES = ("optuna.samplers.", "optuna.pruners.")
# Optuna imports these packages only after the random startup trials.
_LAZY_DEPENDENCIES = {"GPSampler": "torch", "CmaEsSampler": "cmaes"}
_BATCHABLE_SAMPLERS = (samplers.RandomSampler, samplers.TPESampler)
_BATCHABLE_PRUNERS = (
    pruners.MedianPruner,
    pruners.NopPruner,
    pruners.PercentilePruner,
    pruners.SuccessiveHalvingPruner,
    pruners.ThresholdPruner,
    pruners.WilcoxonPruner,
)


def _walk_sampler(value: object) -> Iterator[object]:
    """Yield `value` and, if it is a sampler, its attributes, recursively."""
    yield value
    if isinstance(value, BaseSampler):
        for attribute in vars(value).values():
            yield from _walk_sampler(attribute)


def _find_random_states(sampler: BaseSampler | None) -> list[LazyRandomState]:
    return [part for part in _walk_sampler(sampler) if isinstance(part, LazyRandomState)]


def check_dependencies(sampler: BaseSampler | None) -> None:
    """Raise unless `sampler` is None, or a sampler whose optional dependencies are installed."""
    if not isinstance(sampler, BaseSampler | None):
        message = f"sampler must be an Optuna sampler object, not {sampler!r}."
        raise InvalidInputError(message, field="sampler")
    for name in (cls.__name__ for part in _walk_sampler(sampler) for cls in type(part).__mro__):
        if (package := _LAZY_DEPENDENCIES.get(name)) and not find_spec(package):
            message = f"{name} needs {package}. Run `pip install {package}`."
            raise InvalidInputError(message, field="sampler")


def get_constraints_func(sampler: BaseSampler | None) -> object:
    """Return the `constraints_func` of `sampler` or of a sampler that it wraps, or None."""
    functions = (getattr(part, "_constraints_func", None) for part in _walk_sampler(sampler))
    return next(filter(None, functions), None)


def get_sampler_seed(sampler: BaseSampler | None) -> int | None:
    """Return a seed derived from the random state of `sampler`, or None if it is unseeded."""
    for random_state in _find_random_states(sampler):
        if random_state._rng is not None:
            return int(copy.deepcopy(random_state.rng).randint(2**31 - 1))
    return None


def supports_batches(study: Study) -> bool:
    """Return whether the sampler and pruner ignore trial numbers, which a batch gets at commit."""
    pruner: object = study.pruner
    while type(pruner) is pruners.PatientPruner:
        pruner = pruner._wrapped_pruner or pruners.NopPruner()
    return type(study.sampler) in _BATCHABLE_SAMPLERS and type(pruner) in _BATCHABLE_PRUNERS


class SamplerSeeder:
    """Seeds a sampler by position in the study, so that no worker or resume repeats a sample."""

    def __init__(self, sampler: BaseSampler, seed: int, *, is_first_worker: bool) -> None:
        self._seed = seed
        self._random_states = _find_random_states(sampler)
        if not is_first_worker:
            sampler.reseed_rng()  # For a custom sampler whose generator is no `LazyRandomState`.

    def reseed(self, *position: int) -> None:
        for index, random_state in enumerate(self._random_states):
            digest = hashlib.blake2b(repr((self._seed, index, position)).encode(), digest_size=16)
            random_state.rng.seed(np.frombuffer(digest.digest(), "<u4"))


def copy_without_study_state[T](component: T, bracket_key: str | None = None) -> T:
    """Copy a sampler or pruner without its cached search space, generations and brackets.

    Objects of the user's own classes, such as a `constraints_func`, are not copied: the user may
    rely on their identity. `bracket_key` replaces the study name in Hyperband's bracket hash.
    """
    copies: dict[int, Any] = {}
    originals: list[object] = []  # The references keep the ids in `copies` unique.

    def copy_once(value: Any) -> Any:
        if id(value) not in copies:
            originals.append(value)
            copies[id(value)] = value  # Ends the recursion in a reference cycle.
            copies[id(value)] = copy_value(value)
        return copies[id(value)]

    def copy_value(value: Any) -> Any:
        if isinstance(value, IntersectionSearchSpace | _GroupDecomposedSearchSpace):
            return type(value)(value._include_pruned)
        if isinstance(value, LazyRandomState):
            return copy.deepcopy(value)
        is_optuna_object = type(value).__module__.startswith(_OPTUNA_PACKAGES)
        if (is_optuna_object and hasattr(value, "__dict__")) or isinstance(value, HyperbandPruner):
            value = copy.copy(value)
        elif not isinstance(value, BaseSampler | BasePruner):
            return value
        vars(value).update({name: copy_once(part) for name, part in vars(value).items()})
        _reset_study_state(value, bracket_key)
        return value

    result: T = copy_once(component)
    return result


def _reset_study_state(component: object, bracket_key: str | None) -> None:
    if isinstance(component, BaseGASampler):
        BaseGASampler.__init__(component, component.population_size)
    elif isinstance(component, samplers.GPSampler):
        component._gprs_cache_list = component._constraints_gprs_cache_list = None
    elif isinstance(component, HyperbandPruner):
        component._pruners, component._trial_allocation_budgets = [], []
        component._total_trial_allocation_budget = 0
        if bracket_key is not None:
            named_study: Any = SimpleNamespace(study_name=bracket_key)
            get_bracket_id = partial(component._get_bracket_id, named_study)
            vars(component)["_get_bracket_id"] = lambda study, trial: get_bracket_id(trial)


def register_pickling(sampler: BaseSampler | None) -> None:
    """Make the genetic samplers in `sampler` picklable, including the user's own subclasses."""
    for part in _walk_sampler(sampler):
        if isinstance(part, BaseGASampler):
            copyreg.pickle(type(part), _reduce_genetic_sampler)


def _reduce_genetic_sampler(sampler: BaseGASampler) -> tuple[Any, ...]:
    state = {name: value for name, value in vars(sampler).items() if name != "_thread_lock"}
    return _create_genetic_sampler, (type(sampler),), state


def _create_genetic_sampler(sampler_class: type[BaseGASampler]) -> BaseGASampler:
    sampler = object.__new__(sampler_class)
    sampler._thread_lock = threading.Lock()
    return sampler


# A genetic sampler holds a lock, on which `pickle`, `deepcopy` and scikit-learn's `clone` fail.
copyreg.pickle(samplers.NSGAIISampler, _reduce_genetic_sampler)
copyreg.pickle(samplers.NSGAIIISampler, _reduce_genetic_sampler)
