"""Prediction on encoded input, so that repeated predictions encode it only once."""

from copy import copy
from typing import Any

import numpy as np


def make_encoded_predictor(estimator: Any) -> Any:
    """Return a shallow copy of a fitted tree that takes the output of `encode` as its `X`."""
    predictor = copy(estimator)
    predictor.encode = np.asarray
    return predictor
