"""Compilation of the kernels before their first use."""

import numpy as np

from tuner.cart.estimators import CARTRegressor
from tuner.cart.maximal_tree import MaximalTree
from tuner.cart.training_data import PresortedData


def warm_up() -> None:
    """Compile the kernels that fit and predict, or load them from the disk cache.

    One compilation serves every dataset, criterion and splitter. Call it before starting workers.

    Examples
    --------
    >>> from tuner.cart import warm_up
    >>> warm_up()
    """
    y = np.arange(8.0)
    X = np.column_stack([np.eye(8), y])  # Binary features, and one that needs sorting.
    estimator = CARTRegressor()
    MaximalTree.build(estimator, PresortedData(estimator, X, y)).fit_estimator(estimator).predict(X)
