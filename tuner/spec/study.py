"""Options of `tuner tune` and `tuner submit`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tuner.spec.option import option
from tuner.spec.table import ColumnSpec, ReadSpec

DEFAULT_STORAGE = "sqlite:///tuner.db"
STORAGE_VARIABLE = "TUNER_STORAGE"
STORAGE_HELP = (
    "The database: sqlite:///FILE or postgresql://USER@HOST/NAME. "
    f"Default: ${STORAGE_VARIABLE}, else {DEFAULT_STORAGE}."
)
MAX_WORKERS = 1_024

Example = Literal["breast_cancer", "diabetes", "digits", "iris", "wine", "xor", "diagonal"]
TomlTable = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class SearchSpec:
    trials: int | None = option(None, "Total trials, over all runs and workers.", "N", ge=1)
    timeout: float | str | None = option(
        None, "Stop starting trials after this duration: 90, 10m, 1h30m.", "TIME"
    )
    plateau: int | None = option(None, "Stop after N trials without improvement.", "N", ge=1)
    trial_timeout: float | str | None = option(
        None, "Kill and fail a trial after this duration.", "TIME"
    )
    strategy: str = option(
        "tpe", "tpe, grid, random, refine, manual, gp, cmaes, qmc or nsgaii.", "NAME"
    )
    scoring: str | None = option(
        None,
        "A scikit-learn metric. Default: roc_auc, accuracy for 3 or more classes, or r2.",
        "METRIC",
    )
    positive: str | None = option(None, "The positive class for f1, precision and recall.", "CLASS")
    folds: int | None = option(None, "The number of folds. Default: 5.", "N", ge=2, le=1_000)
    repeats: int | None = option(
        None, "Cross-validation repeats. Default: up to 5 on small tables.", "N", ge=1, le=100
    )
    validation_fraction: float | None = option(
        None, "Use one validation split of this size instead of folds.", "FRACTION", gt=0, lt=1
    )
    test_fraction: float = option(
        0.2, "The fraction held out for testing, or 0.", "FRACTION", ge=0, lt=1
    )
    group_duplicates: bool | None = option(
        None, "Keep duplicate rows in one fold. Default: if they are more frequent than chance."
    )
    seed: int = option(0, "Seeds the splits, the search and the estimator.", "N", ge=0, lt=2**32)
    plain: bool = option(False, "Restrict the built-in space to classic CART.")
    widen: bool | None = option(
        None, "Widen a range when the best value is at its bound. Default: in the built-in space."
    )
    select: Literal["best", "simplest"] = option(
        "best", "Save the best tree, or the smallest within one standard error of it."
    )
    refit_all: bool = option(False, "After testing, refit the saved model on all rows.")
    pruner: Literal["median", "halving", "hyperband"] | None = option(
        None, "Prune unpromising trials between folds."
    )


@dataclass(frozen=True, kw_only=True)
class StudySpec(ReadSpec, SearchSpec, ColumnSpec):
    """The stored definition of a study. Fields not declared with `option` have no flag."""

    name: str | None = option(None, "The study name. Default: derived from the experiment.", "NAME")
    data: str | None = None
    example: Example | None = None
    estimator: tuple[str, ...] = ("tree",)
    """A class, or the steps of a pipeline."""
    params: TomlTable = field(default_factory=dict)
    space: TomlTable | list[TomlTable] | None = None
    settings: list[TomlTable] = field(default_factory=list)
    compare_untuned: bool | None = None
    """Start from the untuned estimator if it scores higher. By default, in the built-in space."""


@dataclass(frozen=True, kw_only=True)
class SubmitSpec(StudySpec):
    storage: str | None = option(None, STORAGE_HELP, "URL")


@dataclass(frozen=True, kw_only=True)
class TuneSpec(SubmitSpec):
    workers: int | None = option(
        None, "Processes, or -1 for all cores. Default: 1; Dask: all.", "N", ge=-1, le=MAX_WORKERS
    )
    backend: Literal["local", "dask"] = option("local", "Where the workers run.")
    scheduler: str | None = option(None, "The address of the Dask scheduler.", "ADDRESS")
    out: str | None = option(None, "The output directory. Default: tuner-out/NAME.", "DIR")
    overwrite: bool = option(False, "Replace another study's outputs in that directory.")
