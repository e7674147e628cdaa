"""The values that strategies, objectives, the runner and storage exchange.

They are tuples, not Optuna trials: a cached tree scores a parameter set in microseconds, and
constructing a `Trial` would take longer.
"""

import json
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

from optuna import Trial
from optuna.distributions import BaseDistribution
from optuna.trial import TrialState

type Params = Mapping[str, Any]
"""Parameter values as Optuna shows them in `trial.params`."""

type Distributions = Mapping[str, BaseDistribution]

_canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def make_params_key(params: Params) -> str:
    """Return a key that is equal for equal `params`, in every process."""
    return _canonical_json(params)


DETAILS = "tuner:details"
"""The trial system attribute that holds a slow trial's details. `copy_study` copies it."""
SEED = "seed"
"""The user attribute that shows a declared objective's seed."""


class Proposal(NamedTuple):
    """A parameter set to evaluate. Many proposals share one `distributions` object."""

    key: str
    params: Params
    distributions: Distributions


class Outcome(NamedTuple):
    """The result of one trial."""

    state: TrialState
    values: Sequence[float] | None
    user_attrs: Mapping[str, Any]
    """Each is a database row and a dashboard column, so keep them few."""
    details: Mapping[str, Any]
    """Other JSON values, such as fold scores. Not shown in the dashboard."""
    intermediate_values: Mapping[int, float]


MAX_INITIAL_FAILURES = 10
"""A study stops if this many trials fail before any completes."""
FAILURE = "failure"
"""The attribute that holds a failed trial's reason."""


class TrialRecord(NamedTuple):
    """A finished trial."""

    number: int
    params: Params
    distributions: Distributions
    outcome: Outcome
    violation: float = 0.0
    """The sum of the positive values of its Optuna constraints."""

    @property
    def value(self) -> float:
        """The value of the first objective, or NaN if the trial has none."""
        return self.outcome.values[0] if self.outcome.values else math.nan

    @property
    def is_eligible(self) -> bool:
        """Whether it can be the best trial: it is complete and violates no constraint."""
        return self.outcome.state is TrialState.COMPLETE and not self.violation


def find_best(records: Iterable[TrialRecord], *, maximize: bool = True) -> TrialRecord | None:
    """Return the first of the eligible `records` with the best value."""
    eligible = (record for record in records if record.is_eligible)
    return (max if maximize else min)(eligible, key=lambda record: record.value, default=None)


class History(Protocol):
    """A worker's view of the study, including its own uncommitted results."""

    @property
    def seed(self) -> int: ...

    @property
    def budget(self) -> int | None: ...

    @property
    def trial_timeout(self) -> float | None: ...

    @property
    def maximize(self) -> bool: ...

    @property
    def records(self) -> Sequence[TrialRecord]:
        """Finished trials. The sequence is append-only."""

    @property
    def best(self) -> TrialRecord | None:
        """The earliest eligible trial with the best value."""

    @property
    def claimed_keys(self) -> Container[str]:
        """Keys of the parameter sets that are finished or claimed."""

    @property
    def pending_count(self) -> int:
        """The number of claimed trials that have not finished."""

    def sample(self, distributions: Distributions, attempt: int) -> Params:
        """Draw from the study's Optuna sampler. A draw that is not proposed is not stored."""


class Strategy(Protocol):
    """Chooses parameter sets of a declared space. Its state is a function of the history."""

    @property
    def is_adaptive(self) -> bool:
        """Whether it proposes one parameter set at a time, after the previous result."""

    def propose(self, history: History, count: int) -> list[Proposal]:
        """Return up to `count` distinct parameter sets that are not in `history.claimed_keys`.

        An empty list means that the space is exhausted, unless trials are pending.
        """


type ShouldPrune = Callable[[int, float], bool]
"""Takes a step and its intermediate value, and returns whether to prune the trial."""


@runtime_checkable
class DeclaredObjective(Protocol):
    """An objective whose space is known in advance, and which evaluates trials in batches."""

    @property
    def metric_name(self) -> str: ...

    @property
    def distributions(self) -> Distributions: ...

    @property
    def shares_work(self) -> bool:
        """Whether parameter sets cost less when they are evaluated together."""

    def __call__(self, trial: Trial) -> float: ...

    def get_fingerprint(self) -> dict[str, str]:
        """Return a short description or a digest of each part of the experiment."""

    def seeded(self, seed: int) -> Self:
        """Return this objective with `seed` in place of every `random_state=None`."""

    def find_score_change(
        self, records: Sequence[TrialRecord], *, include_failures: bool = False
    ) -> str | None:
        """Score some of `records` again. Describe a score that has changed, or return None."""

    def make_default_strategy(self) -> Strategy: ...

    def warm_up(self) -> None:
        """Compile kernels before workers start, so that they do not all compile them."""

    def evaluate(
        self, param_sets: Sequence[Params], should_prune: ShouldPrune | None = None
    ) -> list[Outcome]:
        """Return an outcome for each of `param_sets`. One that raises or scores NaN has failed.

        `should_prune` is passed only with a single parameter set.
        """
