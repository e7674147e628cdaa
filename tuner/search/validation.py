"""Validation of the arguments of `make_objective`, before any trial runs."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from tuner.errors import InvalidInputError, make_unknown_name_error
from tuner.search.rows import Fold, Indices, Rows, accepts_sample_weight, get_final_step
from tuner.search.seeding import copy_splitter_with_seed
from tuner.search.space.search_space import SearchSpace


def validate_rows(estimator: Any, rows: Rows) -> Rows:
    """Return `rows` in indexable form, after checking that `estimator` can be fitted on them."""
    if isinstance(estimator, type):
        message = f"estimator is a class. Pass an instance: {estimator.__name__}()."
        raise InvalidInputError(message, "estimator")
    if not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        message = f"estimator is a {type(estimator).__name__}, not a scikit-learn estimator."
        raise InvalidInputError(message, "estimator")
    try:
        X, y, weights, groups = indexable(rows.X, rows.y, rows.sample_weight, rows.groups)
    except ValueError as error:
        raise InvalidInputError(t"X, y, weights and groups differ in length. {error}") from error
    if weights is not None:
        weights = _validate_weights(get_final_step(estimator)[1], weights)
    return Rows(X, y, weights, groups, rows.fit_params)


def _validate_weights(predictor: Any, sample_weight: Any) -> Any:
    if not (hasattr(predictor, "fit") and accepts_sample_weight(predictor.fit)):
        message = f"{type(predictor).__name__} cannot be fitted with sample_weight."
        raise InvalidInputError(message, "sample_weight")
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.ndim != 1 or not np.isfinite(weights).all():
        raise InvalidInputError("sample_weight needs one finite number per row.", "sample_weight")
    return weights


def validate_parameter_names(estimator: Any, space: SearchSpace) -> None:
    valid_names = estimator.get_params()
    for name in space.distributions:
        # When the space replaces a step, the step's own parameters depend on the choice.
        in_replaced_step = any(name.startswith(f"{other}__") for other in space.distributions)
        if name in valid_names or in_replaced_step:
            continue
        if nested := [candidate for candidate in valid_names if candidate.endswith(f"__{name}")]:
            message = f"no parameter named {name!r}. Did you mean {nested[-1]!r}?"
            raise InvalidInputError(message, "space")
        kind = f"parameter of {type(estimator).__name__}"
        raise make_unknown_name_error(kind, name, valid_names, "space")


def validate_splitter(cv: Any, estimator: Any, rows: Rows) -> Any:
    """Return `cv` as a splitter. An iterable of index pairs is consumed here, once."""
    if rows.groups is not None and (cv is None or isinstance(cv, Integral)):
        warnings.warn(
            f"groups are ignored by cv={cv}, as in scikit-learn. "
            "Pass GroupKFold or StratifiedGroupKFold to keep each group on one side.",
            stacklevel=3,
        )
    try:
        splitter = check_cv(cv, rows.y, classifier=is_classifier(estimator))
        return copy_splitter_with_seed(splitter, None)
    except ValueError as error:
        raise InvalidInputError(t"cannot make folds from cv: {error}", "cv") from error


def make_folds(splitter: Any, rows: Rows, seed: int) -> list[Fold]:
    try:
        splits = list(copy_splitter_with_seed(splitter, seed).split(rows.X, rows.y, rows.groups))
    except ValueError as error:
        raise InvalidInputError(t"cannot make folds: {error}", "cv") from error
    if not splits:
        raise InvalidInputError("cv yields no folds. It may be an exhausted generator.", "cv")
    return [Fold(*(_convert_to_indices(side, len(rows)) for side in sides)) for sides in splits]


def _convert_to_indices(side: Any, row_count: int) -> Indices:
    """Convert a boolean mask, or indices that may be negative, to non-negative indices."""
    if not len(side):
        raise InvalidInputError("cv yields a fold with no training or no validation rows.", "cv")
    try:
        return np.asarray(np.arange(row_count)[np.asarray(side)])
    except IndexError as error:
        message = t"cv yields a fold that does not fit {row_count:,} rows: {error}"
        raise InvalidInputError(message, "cv") from error
