"""Names, budgets and opens studies, for `optimize`, `TunerSearchCV` and the commands."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from os import PathLike
from uuid import uuid4

from optuna.samplers import BaseSampler
from optuna.storages import RDBStorage

from tuner.identity import Fingerprint
from tuner.runner.processes.pools import resolve_placement
from tuner.runner.sampling import check_dependencies, get_constraints_func, get_sampler_seed
from tuner.runner.task import Objective
from tuner.search.fingerprint import compute_digest, describe_value
from tuner.search.strategies import is_exhaustive
from tuner.storage import Limits, Store, StoredStudy, StudyDefinition, parse_url
from tuner.storage.definition import ExperimentConflictError
from tuner.storage.identity import StudyIdentity, list_default_names, read_identity
from tuner.storage.trials.rows import validate_name
from tuner.trials import DeclaredObjective

logger = logging.getLogger(__name__)

DEFAULT_TRIAL_COUNT = 100

type StorageLocation = str | PathLike[str] | RDBStorage


@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """The options that identify a study, in addition to its objective."""

    name: str | None = None
    name_prefix: str = "study"
    """The prefix of the name that is generated when `name` is None."""
    seed: int | None = None
    sampler: BaseSampler | None = None
    directions: tuple[str, ...] | None = None


def define_study(
    objective: DeclaredObjective, options: StudyOptions, fingerprint: Fingerprint | None = None
) -> StudyDefinition:
    """Return the definition of the study. `fingerprint` overrides that of `objective`."""
    fingerprint = fingerprint or objective.get_fingerprint()
    identity: list[object] = [sorted(fingerprint.items()), options.seed]
    # Trials record whether they are feasible, so other constraints need another study.
    if constraints := get_constraints_func(options.sampler):
        identity.append(describe_value(constraints))
    default_name = f"{options.name_prefix}-{compute_digest(repr(identity))[:8]}"
    return StudyDefinition(
        directions=("maximize",),
        fingerprint=fingerprint,
        distributions=objective.distributions,
        metric_names=(objective.metric_name,),
        seed=options.seed,
        fallback_seed=get_sampler_seed(options.sampler),
        default_name=default_name if options.name is None else None,
    )


def apply_default_budget(
    limits: Limits, strategy: str | BaseSampler, stored_budget: int | None = None
) -> Limits:
    """Set `limits.budget` if neither `limits` nor `strategy` would terminate the search."""
    if limits.budget or limits.timeout or limits.plateau or is_exhaustive(strategy):
        return limits
    return replace(limits, budget=stored_budget or DEFAULT_TRIAL_COUNT)


def open_store(
    storage: StorageLocation | None, n_jobs: int | None, limits: Limits, *, isolated: bool = False
) -> Store:
    """Open `storage` or, for None, a temporary database that all workers can reach."""
    placement = resolve_placement(
        n_jobs, must_be_killable=isolated or limits.trial_timeout is not None
    )
    if storage is None or parse_url(storage).in_memory:
        return Store.create_temporary(shared=not placement.in_this_process)
    return Store(storage)


def open_study[T: Objective](
    store: Store,
    objective: T,
    options: StudyOptions = StudyOptions(),
    limits: Limits = Limits(),
) -> tuple[StoredStudy, T]:
    """Create or resume the study of `objective`. Return it, and the objective with its seed."""
    check_dependencies(options.sampler)
    if not isinstance(objective, DeclaredObjective):
        definition = StudyDefinition(
            options.directions, seed=options.seed, fallback_seed=get_sampler_seed(options.sampler)
        )
        name = f"no-name-{uuid4()}" if options.name is None else options.name
        return store.open_study(name, definition, limits), objective
    definition = define_study(objective, options)
    find_change = partial(rescore_study, store, definition, objective)
    name = resolve_study_name(store, definition, options.name, find_change)
    study = store.open_study(name, definition, limits)
    return study, objective.seeded(study.seed)


def resolve_study_name(
    store: Store,
    definition: StudyDefinition,
    name: str | None,
    find_change: Callable[[StudyIdentity], str | None],
) -> str:
    """Return the name of the study to create or resume.

    `find_change` describes a score of a stored study that the current code does not reproduce.
    Under an explicit `name`, that raises `ExperimentConflictError`. Otherwise, the first unused
    default name with a numeric suffix is returned.
    """
    if name is not None:
        validate_name("a study", name)
        if stored := read_identity(store.database, name):
            if differences := stored.find_differences(definition):
                raise ExperimentConflictError.from_differences(name, differences)
            if change := find_change(stored):
                raise ExperimentConflictError.from_differences(
                    name, [f"the code or the data has changed, since {change}"]
                )
        return name

    default_name = definition.default_name
    assert default_name is not None
    candidates, changes = list_default_names(store.database, default_name), []
    for candidate in candidates:
        stored = read_identity(store.database, candidate)
        if stored and not stored.find_differences(definition):
            if (change := find_change(stored)) is None:
                return candidate
            changes.append(f"in study {candidate!r}, {change}")
    names = chain([default_name], (f"{default_name}-{suffix}" for suffix in count(2)))
    new_name = next(unused for unused in names if unused not in candidates)
    if changes:
        logger.warning("Starting study %r, because the code has changed: %s.", new_name, changes[0])
    return new_name


def rescore_study(
    store: Store, definition: StudyDefinition, objective: DeclaredObjective, stored: StudyIdentity
) -> str | None:
    """Describe a recorded score that `objective` does not reproduce, or return None."""
    seeds = stored.get_seed(definition), definition.seed, definition.fallback_seed, 0
    seeded = objective.seeded(next(seed for seed in seeds if seed is not None))
    # Under an explicit name, a transient error must not prevent the study from resuming.
    return seeded.find_score_change(
        stored.read_records(store.database, definition),
        include_failures=definition.default_name is not None,
    )
