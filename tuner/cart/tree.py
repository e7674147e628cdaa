"""A fitted tree, as flat arrays with one entry per node."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from tuner.cart.kernels.traversal import Traversal
from tuner.cart.splits import CATEGORY, LEAF, NO_NODE, OBLIQUE, Array, Split, Splits, read_split


@dataclass(frozen=True, eq=False)
class Tree:
    """A fitted tree. Node 0 is the root, children follow their parent, and siblings are adjacent.

    Attributes shared with scikit-learn's tree have its names and shapes. `feature` and `threshold`
    describe numeric splits only; `split` describes every kind.

    Attributes
    ----------
    splits : Splits
        One record for each node.
    value : ndarray of shape (node_count, 1, n_classes or 1)
        Each node's prediction: class probabilities, or the target.
    raw_value : ndarray of the same shape
        `value` before shrinkage: the class fractions, mean or median of the node's training rows,
        clipped to any monotonic bounds.
    impurity, n_node_samples, weighted_n_node_samples : ndarray of shape (node_count,)
    """

    n_features: int
    splits: Splits
    value: Array
    raw_value: Array
    impurity: Array
    n_node_samples: Array
    weighted_n_node_samples: Array

    n_outputs = 1

    def __post_init__(self) -> None:
        node_arrays = (self.impurity, self.n_node_samples, self.weighted_n_node_samples)
        for array in (*self.splits, self.value, self.raw_value, *node_arrays):
            _set_read_only(array)

    def __reduce__(self) -> tuple[Any, ...]:
        # Omits the cached properties, and makes the copy's arrays read-only too.
        return Tree, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def traversal(self) -> Traversal:
        return Traversal.from_splits(self.splits)

    def split(self, node: int) -> Split | None:
        """Return the split of `node`, or None if it is a leaf."""
        return read_split(self.splits, node)

    @property
    def node_count(self) -> int:
        return len(self.splits.records)

    @property
    def n_leaves(self) -> int:
        return (self.node_count + 1) // 2

    @property
    def n_classes(self) -> Array:
        return np.array([self.value.shape[2]])

    @property
    def children_left(self) -> Array:
        return _set_read_only(self.splits.records["left"])

    @cached_property
    def children_right(self) -> Array:
        left = self.children_left
        return _set_read_only(np.where(left == NO_NODE, NO_NODE, left + 1))

    @property
    def feature(self) -> Array:
        return _set_read_only(self.splits.records["feature"])

    @cached_property
    def threshold(self) -> Array:
        """NaN at categorical and oblique splits, which scikit-learn's format cannot represent."""
        records = self.splits.records
        is_non_numeric = np.isin(records["kind"], (CATEGORY, OBLIQUE))
        return _set_read_only(np.where(is_non_numeric, np.nan, records["threshold"]))

    @property
    def missing_go_to_left(self) -> Array:
        return _set_read_only(self.splits.records["missing_left"])

    @cached_property
    def parent(self) -> Array:
        """Each node's parent, and -1 for the root."""
        parent = np.full(self.node_count, NO_NODE)
        internal = np.flatnonzero(self.children_left != NO_NODE)
        parent[self.children_left[internal]] = parent[self.children_right[internal]] = internal
        return _set_read_only(parent)

    @cached_property
    def depth(self) -> Array:
        """Each node's distance from the root."""
        depth = (self.parent != NO_NODE).astype(np.intp)
        ancestor = np.maximum(self.parent, 0)
        # Pointer jumping: each iteration doubles the distance, so it takes log2(max_depth) of them.
        while ancestor.any():
            depth += depth[ancestor]
            ancestor = ancestor[ancestor]
        return _set_read_only(depth)

    @property
    def max_depth(self) -> int:
        return int(self.depth.max())

    def compute_feature_importances(self) -> Array:
        """Return each feature's fraction of the total gain. Terms divide an oblique split's."""
        records, _, terms = self.splits
        gains = np.zeros(self.n_features)
        axis_aligned = records[(records["kind"] != LEAF) & (records["kind"] != OBLIQUE)]
        np.add.at(gains, axis_aligned["feature"], axis_aligned["gain"])
        for record in records[records["kind"] == OBLIQUE]:
            split_terms = terms[record["start"] : record["stop"]]
            gains[split_terms["feature"]] += record["gain"] * split_terms["share"]
        return gains / (gains.sum() or 1.0)


def _set_read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
