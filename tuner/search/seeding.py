"""Replacement of every `random_state=None` with the study's seed."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from sklearn.base import clone


def clone_with_seed(estimator: Any, params: Mapping[str, Any], seed: int) -> Any:
    """Return an unfitted clone with `params` set. Estimators in `params` are seeded too."""
    estimator = clone(estimator).set_params(**clone(dict(params), safe=False))
    seeds = {}
    for name, value in estimator.get_params().items():
        if value is None and name.rpartition("__")[2] == "random_state":
            seeds[name] = seed
        elif _is_unseeded_splitter(value):
            seeds[name] = copy_splitter_with_seed(value, seed)
    return estimator.set_params(**seeds)


def _is_unseeded_splitter(value: Any) -> bool:
    return (
        hasattr(value, "get_n_splits")
        and getattr(value, "shuffle", True)
        and getattr(value, "random_state", 0) is None
    )


def copy_splitter_with_seed(splitter: Any, seed: int | None) -> Any:
    # A copy, so that splitting never advances a RandomState that the caller holds.
    splitter = deepcopy(splitter)
    if _is_unseeded_splitter(splitter):
        splitter.random_state = seed
    return splitter
