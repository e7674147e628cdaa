"""Runs a cross-validated search in the calling process, as `TunerSearchCV` does."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from tuner.runner import Progress, Task, run_study
from tuner.runner.progress import Callback
from tuner.search.objective import Objective
from tuner.search.space.search_space import SearchSpace
from tuner.search.strategies import make_pruner, make_sampler
from tuner.search.strategies.grid import GridStrategy
from tuner.service.orchestrator import (
    StorageLocation,
    StudyOptions,
    apply_default_budget,
    open_store,
    open_study,
)
from tuner.storage import Limits, StudySnapshot
from tuner.trials import TrialRecord

_MAX_RESCORING_SECONDS = 60


@dataclass(frozen=True)
class SearchMethod:
    """How parameter sets are chosen and pruned."""

    strategy: str | BaseSampler
    pruner: str | BasePruner | None
    queued: Sequence[Mapping[str, Any]]

    def make_task(self, objective: Objective) -> Task:
        strategy = objective.make_strategy(self.strategy, self.queued)
        return Task(objective, strategy, make_sampler(self.strategy), make_pruner(self.pruner))

    def count_max_trials(self, space: SearchSpace, limits: Limits) -> int | None:
        """Return an upper bound on the number of trials, or None if there is none."""
        if limits.budget is None and self.strategy == "manual":
            return len(self.queued)
        if limits.budget is None and self.strategy == "grid" and not space.widen:
            return GridStrategy(space).size + len(self.queued)
        return apply_default_budget(limits, self.strategy).budget


class FinishedSearch(NamedTuple):
    objective: Objective
    """With the study's seed."""
    snapshot: StudySnapshot
    stored_study: optuna.Study | None
    """None if the database was temporary."""


def run_search(
    objective: Objective,
    method: SearchMethod,
    limits: Limits,
    *,
    storage: StorageLocation | None,
    study_name: str | None,
    seed: int | None,
    n_jobs: int | None,
    progress: Callable[[Progress], object] | None,
    callbacks: Sequence[Callback],
) -> FinishedSearch:
    """Create or resume the study of `objective`, and run it until one of `limits` is reached."""
    sampler = method.make_task(objective).sampler  # Validates `method` before a study is stored.
    prefix = method.strategy if isinstance(method.strategy, str) else type(sampler).__name__
    options = StudyOptions(name=study_name, name_prefix=prefix, seed=seed, sampler=sampler)
    limits = apply_default_budget(limits, method.strategy)
    with open_store(storage, n_jobs, limits) as store:
        study, objective = open_study(store, objective, options, limits)
        task = method.make_task(objective)
        run_study(
            study,
            task,
            in_process_task=task if objective.is_safe_in_process else None,
            n_jobs=n_jobs,
            progress=progress,
            callbacks=callbacks,
        )
        stored_study = None if store.is_temporary else study.to_optuna()
        return FinishedSearch(objective, study.take_snapshot(), stored_study)


def restore_fold_scores(
    objective: Objective, records: Sequence[TrialRecord]
) -> list[Mapping[str, Any]]:
    """Return the details of each record, with the fold scores that are not stored recomputed.

    An earlier run may have stored no training scores, and a copy of a study has none for cheap
    trials. Validation scores alone do not justify repeating a long search: the means are stored.
    """
    details: list[Mapping[str, Any]] = [record.outcome.details for record in records]
    required_key = "train_scores" if objective.train_scores else "scores"
    missing = [
        index
        for index, record in enumerate(records)
        if record.outcome.state is TrialState.COMPLETE and required_key not in details[index]
    ]
    seconds = sum(records[index].outcome.user_attrs.get("seconds", math.inf) for index in missing)
    is_cheap = objective.is_safe_in_process or seconds < _MAX_RESCORING_SECONDS
    if missing and (objective.train_scores or is_cheap):
        outcomes = objective.evaluate([records[index].params for index in missing])
        for index, outcome in zip(missing, outcomes, strict=True):
            details[index] = {**outcome.details, **details[index]}
    return details
