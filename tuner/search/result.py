"""The result of a study: the data behind the summary, the report and the JSON output."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Candidate:
    """A complete trial that could be saved as the model."""

    number: int
    setting: dict[str, Any]
    cv_score: float
    standard_error: float
    leaves: float | None
    """The mean over the folds, or None if the evaluator records no model size."""


@dataclass(frozen=True)
class HoldoutScore:
    """A score on the test set with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Baseline:
    """A reference model: a constant prediction, or the untuned estimator."""

    name: str
    cv_score: float | None
    test: HoldoutScore | None
    failure: str | None = None
    """The error that left `cv_score` or `test` without a value."""


@dataclass(frozen=True)
class Edge:
    """A parameter whose best value lies at an expandable bound of its range."""

    parameter: str
    value: float
    side: str  # "low" or "high"


@dataclass(frozen=True)
class StudyResult:
    study: str
    metric: str
    """A scikit-learn scorer name. Higher is always better."""
    finished: bool
    """Test scores are None until the study has finished."""
    ending: str | None
    """The stop reason: "budget", "timeout", "plateau", "exhausted" or "stopped"."""
    n_trials: int
    n_failed: int
    n_pruned: int
    n_train_rows: int
    n_test_rows: int
    folds: str
    """A description, such as "5 stratified folds, repeated 3 times"."""
    best: Candidate
    simplest: Candidate | None
    """The smallest tree within one standard error of the best."""
    chosen: Candidate
    test: HoldoutScore | None
    baselines: tuple[Baseline, ...]
    edges: tuple[Edge, ...]
    refit_on_all_rows: bool
