"""Exact CART decision trees. A fit builds a maximal tree, then extracts a subtree.

- `estimators`, `base` and `parameters` implement the scikit-learn interface.
- `training_data` validates and encodes the input, using `feature_encoding` and `targets`.
- `tree_builder` runs the compiled `kernels`, and `maximal_tree` extracts a `tree` from the result.
- `subtree_scoring` scores many subtrees of one maximal tree, for a search.
- `rules` formats a fitted tree as text, and `serialization` converts it to and from JSON values.
"""

from tuner.cart.estimators import CARTClassifier, CARTRegressor
from tuner.cart.kernels.jit import on_compile
from tuner.cart.precompile import warm_up

__all__ = ["CARTClassifier", "CARTRegressor", "on_compile", "warm_up"]
