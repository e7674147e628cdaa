"""The objective, strategy, sampler and pruner that a worker runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from optuna import Trial
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from tuner.storage import StoredStudy
from tuner.trials import DeclaredObjective, Strategy

type Objective = DeclaredObjective | Callable[[Trial], float | Sequence[float]]
type TaskLoader = Callable[[StoredStudy], Task]
"""Builds the task inside a worker. It declines a study by raising a `TunerError`."""


@dataclass(frozen=True)
class Task:
    objective: Objective
    """A declared objective must already have the study's seed."""
    strategy: Strategy | None = None
    sampler: BaseSampler | None = None
    pruner: BasePruner | None = None

    def __call__(self, study: StoredStudy) -> Self:
        """Return this task, so that it can be passed as a `TaskLoader`."""
        return self
