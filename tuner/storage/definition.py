"""A study's definition, which is fixed, and its limits, which can change when it is resumed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    check_distribution_compatibility,
)

from tuner.errors import ConflictError, InvalidInputError, Option
from tuner.trials import Distributions

_MAX_COUNT = 2**31 - 1


class ExperimentConflictError(ConflictError):
    """The name belongs to a study of another experiment."""

    @classmethod
    def from_differences(cls, study: str, differences: list[str]) -> ExperimentConflictError:
        return cls(
            f"study {study!r} holds another experiment: {'; '.join(differences)}. "
            "Use another study name, or delete that study.",
            field="study_name",
        )


@dataclass(frozen=True)
class StudyDefinition:
    directions: tuple[str, ...] | None = None
    """Each "minimize" or "maximize". None accepts the stored directions, or minimizes."""
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    distributions: Distributions = field(default_factory=dict)
    metric_names: tuple[str, ...] = ()
    seed: int | None = None
    """None accepts the stored seed."""
    fallback_seed: int | None = None
    """The seed of a new study if `seed` is None. If both are None, the seed is random."""
    default_name: str | None = None
    """The name generated from the fingerprint. None if the user named the study."""


@dataclass(frozen=True)
class Limits:
    budget: int | None = None
    """The study's total of complete, pruned and failed trials."""
    timeout: float | None = None
    """Seconds, from the first claim after the study is opened."""
    plateau: int | None = None
    """The number of consecutive finished trials without improvement that stops the study."""
    trial_timeout: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None:
                continue
            if is_count := name in ("budget", "plateau"):
                is_valid = isinstance(value, Integral) and 1 <= int(value) <= _MAX_COUNT
                expected = f"a whole number from 1 to {_MAX_COUNT:,}"
            else:
                is_valid = isinstance(value, Real) and 0 < float(value) < math.inf
                expected = "a number of seconds above 0"
            if not is_valid:
                # The budget has several names: `trials`, `n_trials` and `n_iter`.
                subject = "the number of trials" if name == "budget" else Option(name)
                raise InvalidInputError(t"{subject} must be {expected}, not {value!r}.", name)
            object.__setattr__(self, name, int(value) if is_count else float(value))


def describe_distribution_change(
    name: str, old: BaseDistribution, new: BaseDistribution
) -> str | None:
    """Describe a change that Optuna rejects, which is any but that of a range. Else return None."""
    try:
        check_distribution_compatibility(old, new)
    except ValueError:
        if isinstance(old, CategoricalDistribution) and isinstance(new, CategoricalDistribution):
            return f"the choices of {name!r} were {list(old.choices)}, now {list(new.choices)}"
        return f"parameter {name!r} was {old}, now {new}"
    return None
