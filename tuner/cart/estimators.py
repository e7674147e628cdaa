"""The classification tree and the regression tree."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

from tuner.cart import parameters
from tuner.cart.base import CART
from tuner.cart.feature_encoding import TableLike
from tuner.cart.splits import Array
from tuner.cart.tree import Tree

__all__ = ["CART", "CARTClassifier", "CARTRegressor"]

_SHARED_PARAMETERS = """splitter : {"best", "lookahead", "oblique"}, default="best"
    "best" is greedy CART. "lookahead" adds the best gain in each child to a split's own gain.
    "oblique" may split on a linear combination of numeric features.
max_depth : int, default=None
    The maximum number of splits between the root and a leaf. None is unlimited.
min_samples_split : int or float, default=2
    The minimum number of rows in a node that is split: a count, or a fraction of all rows.
min_samples_leaf : int or float, default=1
    The minimum number of rows in a leaf: a count, or a fraction of all rows.
min_weight_fraction_leaf : float, default=0.0
    The minimum fraction of the total weight in a leaf.
max_features : int, float or {"sqrt", "log2"}, default=None
    The number of features sampled as split candidates in each node. None uses all features.
random_state : int or RandomState, default=None
    Seeds the sampling for `max_features`. Nothing else is random.
max_leaf_nodes : int, default=None
    The maximum number of leaves. Splits are selected best first.
min_impurity_decrease : float, default=0.0
    The minimum impurity decrease of a split, multiplied by the node's fraction of the weight.
ccp_alpha : float, default=0.0
    The cost of a leaf in minimal cost-complexity pruning.
monotonic_cst : array-like of -1, 0 and 1, default=None
    For each feature: predictions are non-increasing, unconstrained or non-decreasing in it.
categorical_features : "from_dtype" or array-like, default="from_dtype"
    Names, indices or a mask of features to treat as categorical, besides text and category columns.
min_category_size : int, default=1
    Categories with fewer rows than this in a node are pooled, and go to the same child.
shrinkage : float, default=0.0
    Divides the difference between a child's value and its parent's by
    `1 + shrinkage / parent's row count`.

Attributes
----------
tree_ : tuner.cart.tree.Tree
    The fitted tree, as arrays with one entry per node.
categories_ : list of ndarray or None
    For each feature, its sorted training categories, or None if it is numeric.
feature_importances_ : ndarray of shape (n_features,)
    Each feature's fraction of the total impurity decrease.
n_features_in_, n_outputs_, max_features_ : int
    The number of features, of targets (always 1), and of features sampled in each node.
feature_names_in_ : ndarray of shape (n_features,)
    Defined only after fitting on a data frame whose column names are strings."""


class CARTClassifier(ClassifierMixin, CART):  # type: ignore[misc]
    __doc__ = f"""An exact classification tree that supports categories and missing values.

Parameters
----------
criterion : {{"gini", "entropy", "log_loss"}}, default="gini"
    The impurity measure. "log_loss" is an alias of "entropy".
class_weight : dict or "balanced", default=None
    A weight for each class, multiplied by any `sample_weight`.
{_SHARED_PARAMETERS}
classes_ : ndarray of shape (n_classes,)
    The sorted class labels. `n_classes_` is their number.

Examples
--------
>>> from tuner import CARTClassifier
>>> tree = CARTClassifier(max_depth=2).fit([[22, "free"], [35, "pro"]], ["leaves", "stays"])
>>> tree.predict([[40, "pro"]]).tolist(), tree.predict_proba([[40, "pro"]]).tolist()
(['stays'], [[0.0, 1.0]])
>>> tree.apply([[40, "pro"]]).tolist(), tree.get_depth(), tree.get_n_leaves()
([2], 1, 2)
"""

    _criteria = parameters.CLASSIFICATION_CRITERIA

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: ArrayLike | None = None,
        categorical_features: ArrayLike | None = "from_dtype",
        min_category_size: int = 1,
        shrinkage: float = 0.0,
    ) -> None:
        self._store_params(locals())

    def _set_classes(self, tree: Tree, classes: Any) -> None:
        if classes is None or np.shape(classes) != tree.value.shape[2:]:
            raise ValueError(f"classes must have {tree.value.shape[2]} entries, as the tree has.")
        self.classes_, self.n_classes_ = np.asarray(classes), len(classes)

    def predict_proba(self, X: TableLike) -> Array:
        """Predict each row's class probabilities, in the order of `classes_`.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        leaves = self.apply(X)
        return self.tree_.value[:, 0].take(leaves, axis=0)

    def predict_log_proba(self, X: TableLike) -> Array:
        """Return the natural logarithm of `predict_proba(X)`, with -inf for a probability of 0."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def predict(self, X: TableLike) -> Array:
        """Predict each row's most probable class. Ties go to the first in `classes_`.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        leaves = self.apply(X)
        values = self.tree_.value[:, 0]
        if len(leaves) < len(values):
            return np.asarray(self.classes_.take(values.take(leaves, axis=0).argmax(axis=1)))
        return np.asarray(self.classes_.take(values.argmax(axis=1)).take(leaves))


class CARTRegressor(RegressorMixin, CART):  # type: ignore[misc]
    __doc__ = f"""An exact regression tree that supports categories and missing values.

Parameters
----------
criterion : {{"squared_error", "absolute_error", "poisson"}}, default="squared_error"
    The impurity measure. With "absolute_error" (alias "mae"), leaves predict medians. "mse" and
    "friedman_mse" are aliases of "squared_error".
{_SHARED_PARAMETERS}

Examples
--------
>>> from tuner import CARTRegressor
>>> CARTRegressor(max_depth=1).fit([[1], [2], [9]], [10, 20, 90]).predict([[0], [8]]).tolist()
[15.0, 90.0]
"""

    _criteria = parameters.REGRESSION_CRITERIA

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: ArrayLike | None = None,
        categorical_features: ArrayLike | None = "from_dtype",
        min_category_size: int = 1,
        shrinkage: float = 0.0,
    ) -> None:
        self._store_params(locals())

    def predict(self, X: TableLike) -> Array:
        """Predict the value of the leaf that each row reaches.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        leaves = self.apply(X)
        return self.tree_.value[:, 0, 0].take(leaves)
