"""The base class of the classifier and the regressor."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Bunch, Tags
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from tuner.cart import feature_encoding, parameters
from tuner.cart.feature_encoding import TableLike
from tuner.cart.kernels.matrix import as_matrix
from tuner.cart.maximal_tree import MaximalTree
from tuner.cart.pruning import compute_pruning_path
from tuner.cart.splits import CATEGORY, NO_NODE, NUMERIC, Array
from tuner.cart.training_data import TrainingData
from tuner.cart.tree import Tree


class CART(AutoRequestMixin, BaseEstimator):  # type: ignore[misc]
    """Fitting and traversal, shared by `CARTClassifier` and `CARTRegressor`."""

    _criteria: ClassVar[Mapping[str, int]]
    max_features: float | str | None
    tree_: Tree
    omitted_digests_: dict[int, tuple[str, ...] | None]
    """Set by loading a model file: for each feature, digests of the categories that it omits."""

    def _store_params(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments unchanged, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def validate_params(self) -> dict[str, Any]:
        """Return the parameters by name. Raise ValueError if one has an invalid value."""
        params = self.__dict__
        parameters.validate_parameters(params, self._criteria)
        return params

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the tree, and return this estimator.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            Numeric, text and categorical features, which may have missing values.
        y : array-like of shape (n_samples,)
            Class labels, or numeric targets in regression.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. Rows of zero weight are ignored.
        """
        self.validate_params()
        return MaximalTree.build(self, TrainingData(self, X, y, sample_weight)).fit_estimator(self)

    def set_fitted_tree(
        self, tree: Tree, categories: Sequence[Any], feature_names: Any = None, classes: Any = None
    ) -> Self:
        """Set the fitted attributes from an existing tree, and return this estimator.

        The arguments become `tree_`, `categories_`, `feature_names_in_` and `classes_`. Raise
        ValueError if they are inconsistent.
        """
        categories, category_counts = list(categories), np.full(len(categories), -1)
        for index in np.flatnonzero(feature_encoding.get_category_mask(categories)):
            categories[index] = np.fromiter(categories[index], object)
            category_counts[index] = len(categories[index])
        _validate_features(tree, category_counts, feature_names)
        self._set_classes(tree, classes)
        self.tree_, self.categories_, self._all_numeric = (
            tree,
            categories,
            bool(category_counts.max() < 0),
        )
        self.n_features_in_, self.n_outputs_ = tree.n_features, 1
        self.max_features_ = parameters.resolve_max_features(self.max_features, tree.n_features)
        self.__dict__.pop("omitted_digests_", None)
        if feature_names is None:
            self.__dict__.pop("feature_names_in_", None)
        else:
            self.feature_names_in_ = np.array(feature_names, dtype=object)
        return self

    def _set_classes(self, tree: Tree, classes: Any) -> None:
        if classes is not None or tree.value.shape[2] != 1:
            raise ValueError("A regression tree must have one value per node, and classes=None.")

    def encode(self, X: TableLike) -> Array:
        """Convert `X` to the float matrix that the tree reads. Every prediction calls this.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            NaN if missing. A category is its index in `categories_`, or -1 if it is unseen.
        """
        self._check_fitted()
        table = feature_encoding.as_table(X)
        # validate_data costs more than traversing the tree for a row, so unnamed input skips it.
        is_unnamed = isinstance(table, np.ndarray) and not hasattr(self, "feature_names_in_")
        if not is_unnamed or table.shape[1] != self.n_features_in_:
            X = table if isinstance(table, np.ndarray) else X
            validate_data(self, X, reset=False, skip_check_array=True)
        return feature_encoding.encode(table, self.categories_, all_numeric=self._all_numeric)

    def apply(self, X: TableLike) -> Array:
        """Return the leaf that each row reaches.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            Node indices in `tree_`.
        """
        matrix = as_matrix(self.encode(X))
        if matrix.n_columns != self.tree_.n_features:
            raise ValueError(
                f"X has {matrix.n_columns} features, expected {self.tree_.n_features}."
            )
        return self.tree_.traversal.find_leaves(matrix)

    def decision_path(self, X: TableLike) -> sparse.csr_matrix | sparse.csr_array:
        """Return the nodes that each row passes through.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)

        Returns
        -------
        sparse matrix of shape (n_samples, n_nodes)
            1 for each node on the row's path.
        """
        nodes = self.apply(X)
        starts = np.concatenate([[0], np.cumsum(self.tree_.depth[nodes] + 1)])
        path, positions = np.empty(starts[-1], np.intp), starts[1:] - 1
        while len(nodes):
            path[positions] = nodes
            nodes = self.tree_.parent[nodes]
            nodes, positions = nodes[nodes != NO_NODE], positions[nodes != NO_NODE] - 1
        shape = (len(starts) - 1, self.tree_.node_count)
        is_array = get_config()["sparse_interface"] == "sparray"
        container = sparse.csr_array if is_array else sparse.csr_matrix
        return container((np.ones(len(path), np.intp), path, starts), shape=shape)

    def cost_complexity_pruning_path(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Bunch:
        """Compute the minimal cost-complexity pruning path. The estimator is not modified.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        Bunch
            The `ccp_alphas` that prune a subtree, and the leaves' total `impurities` after each.
        """
        unpruned = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, impurities = compute_pruning_path(unpruned.tree_)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def get_depth(self) -> int:
        """Return the maximum number of splits between the root and a leaf."""
        self._check_fitted()
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        self._check_fitted()
        return self.tree_.n_leaves

    @property
    def feature_importances_(self) -> Array:
        """Each feature's fraction of the total impurity decrease."""
        self._check_fitted()
        return self.tree_.compute_feature_importances()

    def _check_fitted(self) -> None:
        if not hasattr(self, "tree_"):
            check_is_fitted(self, "tree_")

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """Display a fitted tree as a diagram in a notebook."""
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        if "text/html" in bundle and hasattr(self, "tree_"):
            from tuner.visualization import render_tree_html  # Avoids an import cycle.

            bundle["text/html"] = render_tree_html(self)
        return bundle

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _validate_features(tree: Tree, category_counts: Array, feature_names: Any) -> None:
    """Check `tree` against the features. `category_counts` is -1 for a numeric feature."""
    n_names = tree.n_features if feature_names is None else len(feature_names)
    if not len(category_counts) == n_names == tree.n_features:
        raise ValueError(
            f"The tree has {tree.n_features} features, but categories has "
            f"{len(category_counts)} entries and feature_names has {n_names}."
        )
    records, codes, terms = tree.splits
    kind, feature = records["kind"], records["feature"]
    code_limits = category_counts[feature[kind == CATEGORY]]
    lengths = (records["stop"] - records["start"])[kind == CATEGORY]
    numeric_counts = category_counts[np.concatenate([feature[kind == NUMERIC], terms["feature"]])]
    if (
        (numeric_counts >= 0).any()
        or (code_limits < 0).any()
        or (codes >= code_limits.repeat(lengths)).any()
    ):
        raise ValueError("The tree's splits do not match the features' categories.")
