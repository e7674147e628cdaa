"""`optimize`: runs any Optuna objective."""

from collections.abc import Iterable, Sequence
from numbers import Integral

import numpy as np
import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection

from tuner.errors import InvalidInputError, Option, make_unknown_name_error
from tuner.runner.processes.signals import Interrupted
from tuner.runner.progress import Callback
from tuner.runner.supervisor import run_study
from tuner.runner.task import Objective, Task
from tuner.service.orchestrator import StorageLocation, StudyOptions, open_store, open_study
from tuner.storage import Limits, StoredStudy
from tuner.storage.workers.leases import DEFAULT_LEASE_SECONDS
from tuner.trials import DeclaredObjective, Strategy

type Direction = str | StudyDirection
type RandomState = int | np.random.RandomState | None

_DIRECTIONS = ("minimize", "maximize")


def optimize(
    objective: Objective,
    *,
    n_trials: int | None = None,
    timeout: float | None = None,
    storage: StorageLocation | None = None,
    study_name: str | None = None,
    n_jobs: int | None = 1,
    direction: Direction | None = None,
    directions: Sequence[Direction] | None = None,
    sampler: BaseSampler | None = None,
    pruner: BasePruner | None = None,
    callbacks: Iterable[Callback] | None = None,
    random_state: RandomState = None,
    strategy: Strategy | None = None,
    plateau: int | None = None,
    trial_timeout: float | None = None,
    lease: float = DEFAULT_LEASE_SECONDS,
) -> optuna.Study:
    """Run an Optuna objective to an exact trial budget, as a resumable, parallel study.

    Parameters
    ----------
    objective : callable
        A function of a trial, or the result of `make_objective`. A trial that raises or returns
        NaN is recorded as failed, with its reason.
    n_trials : int, optional
        The total number of complete, pruned and failed trials, over all runs and workers.
    timeout : float, optional
        Seconds after which no trial is started.
    storage : str, path or RDBStorage, optional
        A SQLite or PostgreSQL database. With None, the study is returned in memory.
    study_name : str, optional
        The study to create or resume. By default, the name is derived from the fingerprint of
        an objective from `make_objective`; any other objective gets a new study.
    n_jobs : int, default=1
        Worker processes, as in joblib. `joblib.parallel_config` chooses the backend.
    direction : {"minimize", "maximize"} or StudyDirection, optional
        By default the stored study's, else "maximize" for `make_objective`, else "minimize".
    directions : sequence of directions, optional
        One direction per value of a multi-objective study, in place of `direction`.
    sampler : optuna.samplers.BaseSampler, optional
        Optuna's default sampler if None.
    pruner : optuna.pruners.BasePruner, optional
        Optuna's default pruner if None, but no pruning for `make_objective`.
    callbacks : iterable of callable, optional
        Called in this process with the study and each trial, once the trial is stored.
    random_state : int or RandomState, optional
        The study's seed. By default the stored one, else one derived from the sampler's seed.
    strategy : Strategy, optional
        Proposes the parameter sets for an objective from `make_objective`.
    plateau : int, optional
        Stop after this many consecutive trials without a better value.
    trial_timeout : float, optional
        Seconds after which a trial is failed and its process killed.
    lease : float, default=60
        Seconds without a heartbeat after which a worker's trials are reassigned.

    Returns
    -------
    optuna.Study
        The study, backed by `storage` if there is one.

    Raises
    ------
    ValueError
        If an argument is invalid, `study_name` belongs to another experiment, or the first ten
        trials all fail.
    KeyboardInterrupt
        On Ctrl-C or SIGTERM. Without a storage, its `study` attribute has the finished trials.

    Examples
    --------
    >>> from tuner import optimize
    >>> study = optimize(lambda trial: trial.suggest_float("x", -5, 5) ** 2, n_trials=10)
    >>> len(study.trials)
    10
    """
    if direction is not None and directions is not None:
        raise InvalidInputError(t"pass {Option('direction')} or {Option('directions')}, not both.")
    is_declared = isinstance(objective, DeclaredObjective)
    if strategy is not None and not is_declared:
        raise InvalidInputError(t"{Option('strategy')} requires make_objective. Pass a sampler.")
    if not callable(objective):
        raise InvalidInputError(f"objective must be callable, not {objective!r}.", "objective")
    directions = directions if direction is None else [direction]
    names = None if directions is None else _parse_directions(directions)
    if plateau and names and len(names) > 1:
        raise InvalidInputError(t"{Option('plateau')} requires a single direction, not {names}.")
    if is_declared and names not in (None, ("maximize",)):
        raise InvalidInputError(t"make_objective requires {Option('direction', 'maximize')}.")
    options = StudyOptions(
        name=study_name, seed=parse_seed(random_state), sampler=sampler, directions=names
    )
    limits = Limits(n_trials, timeout, plateau, trial_timeout)
    with open_store(storage, n_jobs, limits) as store:
        study, objective = open_study(store, objective, options, limits)
        task = Task(objective, strategy, sampler, pruner)
        try:
            run_study(study, task, n_jobs=n_jobs, callbacks=list(callbacks or ()), lease=lease)
        except Interrupted as interruption:
            # A temporary database is deleted on exit, so attach its trials to the exception.
            if store.is_temporary:
                interruption.study = _to_optuna_study(study, task)
            raise
        return _to_optuna_study(study, task)


def _to_optuna_study(study: StoredStudy, task: Task) -> optuna.Study:
    result = study.to_optuna()
    result.sampler, result.pruner = task.sampler or result.sampler, task.pruner or result.pruner
    return result


def _parse_directions(directions: Sequence[Direction]) -> tuple[str, ...]:
    if isinstance(directions, str) or not directions:
        raise InvalidInputError(t"{Option('directions')} must be a list of {_DIRECTIONS}.")
    names = tuple(
        item.name.lower() if isinstance(item, StudyDirection) else item for item in directions
    )
    for name in names:
        if name not in _DIRECTIONS:
            raise make_unknown_name_error("direction", str(name), _DIRECTIONS, "direction")
    return names


def parse_seed(random_state: RandomState) -> int | None:
    """Return the study's seed for scikit-learn's forms of `random_state`."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None:
        return None
    if not (isinstance(random_state, Integral) and 0 <= random_state < 2**32):
        raise InvalidInputError(
            t"{Option('random_state')} must be an integer from 0 to 2**32 - 1: {random_state!r}"
        )
    return int(random_state)
