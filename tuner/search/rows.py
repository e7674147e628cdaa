"""Data rows with their weights and metadata, and how they are passed to `fit` and scorers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

Indices = NDArray[np.intp]


class Fold(NamedTuple):
    train: Indices
    validation: Indices


@dataclass(frozen=True)
class Selective:
    """A scorer that receives routed metadata in place of the rows' weights.

    Stored fingerprints contain the names of this class and its fields.
    """

    scorer: Any
    takes: Mapping[str, str]
    """Maps each keyword of `scorer` to a key of `Rows.metadata`."""


@dataclass(frozen=True, eq=False)
class Rows:
    X: Any
    y: Any = None
    sample_weight: Any = None
    groups: Any = None
    fit_params: Mapping[str, Any] = field(default_factory=dict)
    """Additional arguments of `fit`. Those with one entry per row are split with the rows."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of `Selective` scorers, split in the same way."""

    def __len__(self) -> int:
        return _get_length(self.X) or 0

    def take(self, indices: Indices) -> Self:
        def select(values: Any) -> Any:
            return _safe_indexing(values, indices) if _get_length(values) == len(self) else values

        return type(self)(
            select(self.X),
            select(self.y),
            select(self.sample_weight),
            select(self.groups),
            {name: select(values) for name, values in self.fit_params.items()},
            {name: select(values) for name, values in self.metadata.items()},
        )

    def take_fold(self, fold: Fold, estimator: Any, *, training: bool) -> Self:
        """Return the training or validation rows. A pairwise `X` keeps the training columns."""
        rows = self.take(fold.train if training else fold.validation)
        if not get_tags(estimator).input_tags.pairwise:
            return rows
        if len(getattr(self.X, "shape", ())) != 2 or self.X.shape[1] != len(self):
            raise ValueError("a precomputed kernel or distance matrix must be a square array")
        return replace(rows, X=_safe_indexing(rows.X, fold.train, axis=1))

    @property
    def positional_args(self) -> tuple[Any, ...]:
        return (self.X,) if self.y is None else (self.X, self.y)

    def fit(self, estimator: Any) -> Any:
        keywords = dict(self.fit_params)
        if self.sample_weight is not None:
            keywords[_get_weight_keyword(estimator)] = self.sample_weight
        estimator.fit(*self.positional_args, **keywords)
        return estimator

    def get_final_step_weights(self, estimator: Any) -> Any:
        """Return the `sample_weight` that `fit` passes to the last step of `estimator`."""
        weights = self.sample_weight
        return self.fit_params.get(_get_weight_keyword(estimator)) if weights is None else weights

    def passes_only_weights(self, estimator: Any) -> bool:
        """Return whether `fit` passes at most weights, and only to the last step."""
        if get_config()["enable_metadata_routing"] and isinstance(estimator, Pipeline):
            return self.sample_weight is None and not self.fit_params
        return self.fit_params.keys() <= {_get_weight_keyword(estimator)}

    def score(self, scorer: Any, estimator: Any) -> Any:
        if isinstance(scorer, Selective):
            keywords = {keyword: self.metadata[name] for keyword, name in scorer.takes.items()}
            return scorer.scorer(estimator, *self.positional_args, **keywords)
        if self.sample_weight is None:
            return scorer(estimator, *self.positional_args)
        return scorer(estimator, *self.positional_args, sample_weight=self.sample_weight)


def get_final_step(estimator: Any) -> tuple[str, Any]:
    """Return the parameter prefix and the last step of `estimator`, which may be a Pipeline."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def accepts_sample_weight(function: Any) -> bool:
    """Inspect `function`, or a scorer's metric function, which scikit-learn keeps private."""
    parameters = signature(getattr(function, "_score_func", function)).parameters
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return has_kwargs or "sample_weight" in parameters


def _get_weight_keyword(estimator: Any) -> str:
    if get_config()["enable_metadata_routing"]:
        return "sample_weight"
    return f"{get_final_step(estimator)[0]}sample_weight"


def _get_length(values: Any) -> int | None:
    if shape := getattr(values, "shape", None):
        return int(shape[0])
    return len(values) if isinstance(values, list | tuple) else None
