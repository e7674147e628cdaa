"""Validation and resolution of the estimators' parameters."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np

from tuner.cart.kernels.subtree_extraction import SUBTREE_PARAMS, UNLIMITED
from tuner.cart.kernels.workspace import ABSOLUTE_ERROR, ENTROPY, GINI, POISSON, SQUARED_ERROR
from tuner.cart.splits import Array

CLASSIFICATION_CRITERIA = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY}
REGRESSION_CRITERIA = {
    "squared_error": SQUARED_ERROR,
    "absolute_error": ABSOLUTE_ERROR,
    "poisson": POISSON,
    "mse": SQUARED_ERROR,
    "friedman_mse": SQUARED_ERROR,
    "mae": ABSOLUTE_ERROR,
}
CRITERIA = CLASSIFICATION_CRITERIA | REGRESSION_CRITERIA
SUBTREE_PARAMETERS: tuple[str, ...] = SUBTREE_PARAMS.names or ()


def get_parameter_kind(name: str, splitter: str) -> Literal["table", "growth", "shared", "subtree"]:
    """Return the first stage of a fit that a search must repeat when parameter `name` changes.

    One maximal tree serves several values of a "shared" parameter, if it is built for all of them.
    """
    if name == "categorical_features":
        return "table"
    if name == "min_samples_leaf":
        return "growth" if splitter == "lookahead" else "shared"
    return "subtree" if name in SUBTREE_PARAMETERS else "growth"


class _Constraint(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]


def _is_int(value: object) -> bool:
    return isinstance(value, int | Integral)


def _allow_integers(minimum: int) -> _Constraint:
    return _Constraint(f"an integer of at least {minimum}", lambda v: _is_int(v) and v >= minimum)


def _allow_numbers(maximum: float = math.inf) -> _Constraint:
    description = (
        "a number of at least 0" if maximum == math.inf else f"a number from 0 to {maximum}"
    )
    return _Constraint(
        description, lambda v: isinstance(v, float | Real) and 0 <= float(v) <= maximum
    )


def _allow_strings(*options: str) -> _Constraint:
    return _Constraint(", ".join(map(repr, options)), lambda v: isinstance(v, str) and v in options)


_NONE = _Constraint("None", lambda v: v is None)
_LIST = _Constraint("a list", lambda v: hasattr(v, "__len__") and not isinstance(v, str | Mapping))
_FRACTION = _Constraint(
    "a float in (0, 1]", lambda v: isinstance(v, Real) and not _is_int(v) and 0 < float(v) <= 1
)
_PROPER_FRACTION = _Constraint("a float in (0, 1)", lambda v: _FRACTION.accepts(v) and v < 1)

_CONSTRAINTS = {
    "splitter": [_allow_strings("best", "lookahead", "oblique")],
    "max_depth": [_NONE, _allow_integers(1)],
    "min_samples_split": [_allow_integers(2), _FRACTION],
    "min_samples_leaf": [_allow_integers(1), _PROPER_FRACTION],
    "min_weight_fraction_leaf": [_allow_numbers(0.5)],
    "max_features": [_NONE, _allow_strings("sqrt", "log2"), _allow_integers(1), _FRACTION],
    "random_state": [
        _NONE,
        _allow_integers(0),
        _Constraint("a RandomState", lambda v: isinstance(v, np.random.RandomState)),
    ],
    "max_leaf_nodes": [_NONE, _allow_integers(2)],
    "min_impurity_decrease": [_allow_numbers()],
    "class_weight": [
        _NONE,
        _allow_strings("balanced"),
        _Constraint("a dict", lambda v: isinstance(v, dict)),
    ],
    "ccp_alpha": [_allow_numbers()],
    "monotonic_cst": [_NONE, _LIST],
    "categorical_features": [_NONE, _allow_strings("from_dtype"), _LIST],
    "min_category_size": [_allow_integers(1)],
    "shrinkage": [_allow_numbers()],
}


def _validate_value(name: str, value: Any, constraints: list[_Constraint] | None = None) -> Any:
    constraints = constraints or _CONSTRAINTS[name]
    for constraint in constraints:
        if constraint.accepts(value):
            return value
    choices = ", ".join(constraint.description for constraint in constraints)
    raise ValueError(
        f"The {name!r} parameter must be {' or '.join(choices.rsplit(', ', 1))}. "
        f"Got {value!r} instead."
    )


def validate_parameters(params: Mapping[str, Any], criteria: Mapping[str, int]) -> None:
    _validate_value("criterion", params["criterion"], [_allow_strings(*criteria)])
    for name in _CONSTRAINTS:
        if name in params:
            _validate_value(name, params[name])


def _resolve_count(name: str, value: Any, n_rows: int) -> int:
    """Return the row count that `value` denotes: an integer, or a fraction of `n_rows`."""
    _validate_value(name, value)
    return min(int(value), UNLIMITED) if _is_int(value) else math.ceil(value * n_rows)


def resolve_leaf_size(min_samples_leaf: float, n_rows: int) -> int:
    return _resolve_count("min_samples_leaf", min_samples_leaf, n_rows)


def resolve_subtree_params(params: Mapping[str, Any], n_rows: int) -> tuple[Any, ...]:
    """Return validated `SUBTREE_PARAMS` fields, with fractions of `n_rows` converted to counts."""
    return (
        resolve_leaf_size(params["min_samples_leaf"], n_rows),
        min(_validate_value("max_depth", params["max_depth"]) or UNLIMITED, UNLIMITED),
        max(2, _resolve_count("min_samples_split", params["min_samples_split"], n_rows)),
        _validate_value("min_impurity_decrease", params["min_impurity_decrease"]),
        min(_validate_value("max_leaf_nodes", params["max_leaf_nodes"]) or UNLIMITED, UNLIMITED),
        _validate_value("ccp_alpha", params["ccp_alpha"]),
        _validate_value("shrinkage", params["shrinkage"]),
    )


def resolve_max_features(max_features: Any, n_columns: int) -> int:
    if max_features is None:
        return n_columns
    if isinstance(max_features, str):
        return max(1, int(math.sqrt(n_columns) if max_features == "sqrt" else math.log2(n_columns)))
    requested = max_features if _is_int(max_features) else max_features * n_columns
    return min(max(1, int(requested)), n_columns)


def resolve_monotonic_cst(monotonic_cst: Any, is_category: Array, n_classes: int) -> Array:
    if monotonic_cst is None:
        return np.zeros(len(is_category), np.int64)
    directions = np.asarray(monotonic_cst)
    if directions.shape != is_category.shape:
        raise ValueError(
            f"monotonic_cst has shape {directions.shape} but X has {len(is_category)} features."
        )
    if not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(f"monotonic_cst must hold only -1, 0 and 1. Got {monotonic_cst!r}.")
    if n_classes > 2:
        raise ValueError("monotonic_cst does not support multiclass targets. Set it to None.")
    if directions[is_category].any():
        raise ValueError("monotonic_cst must be 0 for categorical features, which have no order.")
    return directions.astype(np.int64)
