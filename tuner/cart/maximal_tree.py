"""The maximal tree, from which the tree of any set of subtree parameters is extracted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tuner.cart import parameters
from tuner.cart.feature_encoding import Categories
from tuner.cart.kernels.matrix import as_read_only
from tuner.cart.kernels.subtree_extraction import (
    SUBTREE_PARAMS,
    UNLIMITED,
    TreeArrays,
    allocate_subtree,
    extract_subtree,
)
from tuner.cart.kernels.workspace import Record
from tuner.cart.splits import CATEGORY, NO_NODE, OBLIQUE, Array, Splits, make_leaf_records
from tuner.cart.training_data import TrainingData, TrainingSample
from tuner.cart.tree import Tree
from tuner.cart.tree_builder import build_arrays


@dataclass(frozen=True, eq=False)
class MaximalTree:
    """A maximal tree. Each subtree is exactly the tree that `fit` gives on the same rows.

    `arrays.values` has a column for each of the table's classes, and category codes are the
    table's. `limits` is the `SUBTREE_PARAMS` record at which building stopped.
    """

    table: TrainingData
    rows: Array
    classes_present: Array
    leaf_sizes: frozenset[int]
    limits: Record
    arrays: TreeArrays

    @classmethod
    def build(
        cls,
        estimator: Any,
        table: TrainingData,
        rows: Array | None = None,
        leaf_sizes: Iterable[float] | None = None,
    ) -> Self:
        """Build the tree on `rows` (by default all) with the parameters of `estimator`.

        Building stops at its limits, so they must be the loosest that any subtree will use.
        `leaf_sizes`, if given, lists the values of `min_samples_leaf` to use in place of its own.
        """
        params = estimator.validate_params()
        rows = np.arange(table.matrix.n_rows) if rows is None else _validate_rows(rows, table)
        limits = np.array([parameters.resolve_subtree_params(params, len(rows))], SUBTREE_PARAMS)[0]
        limits["max_depth"] = min(limits["max_depth"], limits["max_leaf_nodes"] - 1)
        sizes = {int(limits["min_samples_leaf"])}
        if leaf_sizes is not None:
            sizes = {parameters.resolve_leaf_size(size, len(rows)) for size in leaf_sizes}
            # Which splits best-first order reaches depends on every other limit.
            limits["max_leaf_nodes"] = UNLIMITED
        if len(sizes) > 1 and params["splitter"] == "lookahead":
            raise ValueError(f"splitter='lookahead' takes one min_samples_leaf. Got {sizes}.")
        sample = TrainingSample.from_table(table, rows, params.get("class_weight"))
        arrays = build_arrays(table, sample, params, limits, sorted(sizes))
        if table.classes is not None and len(sample.classes_present) < len(table.classes):
            values = np.zeros((len(arrays.nodes), len(table.classes)))
            values[:, sample.classes_present] = arrays.values
            arrays = arrays._replace(values=as_read_only(values))
        return cls(table, rows, sample.classes_present, frozenset(sizes), limits, arrays)

    @property
    def nbytes(self) -> int:
        nodes, values, splits = self.arrays
        return sum(array.nbytes for array in (self.rows, nodes, values, *splits))

    def resolve_params(self, params: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return the fields of the `SUBTREE_PARAMS` record for `params`."""
        return parameters.resolve_subtree_params(params, len(self.rows))

    def contains_subtree(self, params: Mapping[str, Any]) -> bool:
        """Return whether the tree for the subtree parameters in `params` is within this one."""
        size, depth, split, decrease, leaves, *_ = self.resolve_params(params)
        _, built_depth, built_split, built_decrease, built_leaves, *_ = self.limits.item()
        if size not in self.leaf_sizes or leaves > built_leaves:
            return False
        if built_leaves < UNLIMITED:
            built = (min(built_depth, leaves - 1), built_split, built_decrease)
            return (min(depth, leaves - 1), split, decrease) == built
        within_depth = min(depth, leaves - 1) <= built_depth
        return bool(within_depth and split >= built_split and decrease >= built_decrease)

    def fit_estimator[Estimator: Any](self, estimator: Estimator) -> Estimator:
        """Fit `estimator`, which must have this tree's growth parameters, by extraction."""
        table = self.table
        classes = None if table.classes is None else table.classes[self.classes_present]
        tree = self._extract_tree(vars(estimator))
        estimator.set_fitted_tree(tree, self._categories[0], table.feature_names, classes)
        return estimator

    def _extract_tree(self, params: Mapping[str, Any]) -> Tree:
        if not self.contains_subtree(params):
            raise ValueError(
                f"Requested limits {self.resolve_params(params)} exceed the built limits "
                f"{self.limits}, with min_samples_leaf in {sorted(self.leaf_sizes)}."
            )
        nodes, values, _ = self.arrays
        record, out = (
            np.array([self.resolve_params(params)], SUBTREE_PARAMS)[0],
            allocate_subtree(self.arrays),
        )
        n_nodes = extract_subtree(self.arrays, record, out)
        selected = out.node[:n_nodes]

        def select_classes(values: Array) -> Array:
            has_all = values.shape[1] == len(self.classes_present)
            return (values if has_all else values.take(self.classes_present, 1))[:, np.newaxis]

        raw_value = select_classes(values.take(selected, axis=0))
        return Tree(
            n_features=self.table.matrix.n_columns,
            splits=self._copy_splits(out.split[:n_nodes], out.left[:n_nodes]),
            value=select_classes(out.value[:n_nodes].copy()) if record["shrinkage"] else raw_value,
            raw_value=raw_value,
            impurity=nodes["impurity"][selected],
            n_node_samples=nodes["n_rows"][selected].astype(np.intp),
            weighted_n_node_samples=nodes["weight"][selected],
        )

    def _copy_splits(self, indices: Array, left: Array) -> Splits:
        """Copy the splits at `indices`, with only their own category codes and terms."""
        records, codes, terms = self.arrays.splits
        records = records.take(indices) if len(records) else make_leaf_records(1)
        records[indices == NO_NODE] = make_leaf_records(1)
        records["left"] = left
        if len(codes):
            codes, features = _pack_items(records, CATEGORY, codes)
            for feature, new_codes in self._categories[1].items():
                codes[features == feature] = new_codes[codes[features == feature]]
        if len(terms):
            terms, _ = _pack_items(records, OBLIQUE, terms)
        return Splits(records, codes, terms)

    @cached_property
    def _categories(self) -> tuple[Categories, dict[int, Array]]:
        """The categories in the training rows, and new codes for each column that lacks some."""
        categories, recoded = list(self.table.categories), {}
        if np.array_equal(self.rows, np.arange(self.table.matrix.n_rows)):
            return categories, {}
        for feature, names in enumerate(categories):
            if names is not None:
                codes = self.table.cells[self.rows, feature]
                seen = np.bincount(codes[codes >= 0].astype(np.intp), minlength=len(names)) > 0
                if not seen.all():
                    categories[feature], recoded[feature] = names[seen], np.cumsum(seen) - 1
        return categories, recoded


def _validate_rows(rows: Array, table: TrainingData) -> Array:
    if len(rows) == 0:
        raise ValueError("A tree needs at least one training row.")
    return np.sort(np.arange(table.matrix.n_rows)[rows])


def _pack_items(records: Array, kind: int, source: Array) -> tuple[Array, Array]:
    """Pack the items of `source` that splits of `kind` use. Return them and their features."""
    nodes = np.flatnonzero(records["kind"] == kind)
    starts = records["start"][nodes]
    lengths = records["stop"][nodes] - starts
    ends = np.cumsum(lengths)
    records["start"][nodes], records["stop"][nodes] = ends - lengths, ends
    items = np.repeat(starts - (ends - lengths), lengths) + np.arange(lengths.sum())
    return source[items], np.repeat(records["feature"][nodes], lengths)
