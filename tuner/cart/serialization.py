"""Conversion of a fitted tree to and from strict JSON values. The keys are a stored format."""

from typing import Any

import numpy as np

from tuner.cart.splits import (
    CATEGORY,
    LEAF,
    NO_FEATURE,
    NO_NODE,
    NUMERIC,
    OBLIQUE,
    SEVERAL_FEATURES,
    SPLIT,
    TERM,
    Array,
    Splits,
)
from tuner.cart.tree import Tree

_NODE_FIELDS = {"impurity": "f8", "n_node_samples": "i8", "weighted_n_node_samples": "f8"}


def serialize_tree(tree: Tree) -> dict[str, Any]:
    """Return the arrays as lists. None encodes an infinite threshold, or `raw_value == value`."""
    records, codes, terms = tree.splits
    splits = _to_lists(records)
    splits["threshold"] = [None if x == np.inf else x for x in splits["threshold"]]
    is_shrunk = not np.array_equal(tree.value, tree.raw_value)
    return {
        "n_features": tree.n_features,
        "splits": splits,
        "levels": codes.tolist(),
        "terms": _to_lists(terms),
        "value": tree.value[:, 0].tolist(),
        "raw_value": tree.raw_value[:, 0].tolist() if is_shrunk else None,
        **{name: getattr(tree, name).tolist() for name in _NODE_FIELDS},
    }


def deserialize_tree(document: Any) -> Tree:
    """Rebuild a tree. Raise ValueError unless every traversal ends at a leaf, in bounds."""
    try:
        return _parse_tree(document)
    except KeyError as error:
        raise ValueError(f"the tree is damaged: the key {error} is missing") from None
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        raise ValueError(f"the tree is damaged: {error}") from None


def _to_lists(records: Array) -> dict[str, list[Any]]:
    return {name: records[name].tolist() for name in records.dtype.names or ()}


def _require(condition: Any, message: str) -> None:
    if not np.all(condition):
        raise ValueError(message)


def _parse_array(name: str, values: Any, dtype: Any, ndim: int = 1) -> Array:
    parsed = np.array(values)
    _require(
        parsed.ndim == ndim and parsed.dtype.kind in "biuf", f"{name} is not a list of numbers"
    )
    _require(np.isfinite(parsed), f"{name} is not finite")
    with np.errstate(invalid="ignore"):
        array = parsed.astype(dtype)
    _require(array == parsed, f"{name} is out of range")
    return array


def _parse_records(lists: Any, dtype: Any) -> Array:
    records = np.zeros(len(lists["feature"]), dtype)
    for name in dtype.names:
        column = _parse_array(name, lists[name], dtype[name])
        _require(len(column) == len(records), f"{name} has the wrong length")
        records[name] = column
    return records


def _parse_tree(document: Any) -> Tree:
    thresholds = document["splits"]["threshold"]
    finite_thresholds = [0.0 if threshold is None else threshold for threshold in thresholds]
    records = _parse_records({**document["splits"], "threshold": finite_thresholds}, SPLIT)
    records["threshold"][[threshold is None for threshold in thresholds]] = np.inf
    codes, terms = (
        _parse_array("levels", document["levels"], "i4"),
        _parse_records(document["terms"], TERM),
    )
    value = raw_value = _parse_array("value", document["value"], "f8", 2)[:, np.newaxis]
    if document["raw_value"] is not None:
        raw_value = _parse_array("raw_value", document["raw_value"], "f8", 2)[:, np.newaxis]
    node_arrays = {
        name: _parse_array(name, document[name], dtype) for name, dtype in _NODE_FIELDS.items()
    }
    lengths = {len(array) for array in (value, *node_arrays.values())}
    _require(lengths == {len(records)}, "the node arrays differ in length")
    _require(value.size and value.shape == raw_value.shape, "value has the wrong shape")
    _require(node_arrays["n_node_samples"] > 0, "a node has no rows")
    _require(node_arrays["weighted_n_node_samples"] >= 0, "a node has a negative weight")
    n_features = int(_parse_array("n_features", [document["n_features"]], "i4")[0])
    splits = Splits(records, codes, terms)
    _validate_children(records)
    _validate_splits(splits, n_features)
    return Tree(n_features, splits, value, raw_value, **node_arrays)


def _validate_children(records: Array) -> None:
    is_leaf, left = records["kind"] == LEAF, records["left"]
    _require(left[is_leaf] == NO_NODE, "a leaf has children")
    _require(left[~is_leaf] > np.flatnonzero(~is_leaf), "a child precedes its parent")
    has_unique_parents = np.array_equal(np.sort(left[~is_leaf]), np.arange(1, len(records), 2))
    _require(has_unique_parents and len(records) % 2, "the nodes do not form a single tree")


def _validate_splits(splits: Splits, n_features: int) -> None:
    records, codes, terms = splits
    kind, feature = records["kind"], records["feature"]
    _require(kind <= OBLIQUE, "a split is of an unknown kind")
    _require(feature[kind == LEAF] == NO_FEATURE, "a leaf has a feature")
    _require(feature[kind == OBLIQUE] == SEVERAL_FEATURES, "an oblique split has a single feature")
    columns = np.concatenate([feature[(kind == NUMERIC) | (kind == CATEGORY)], terms["feature"]])
    _require(n_features > 0, "n_features is not positive")
    _require((columns >= 0) & (columns < n_features), "a feature index is out of range")
    for entries, has_kind, min_length in (
        (codes, kind == CATEGORY, 0),
        (terms, kind == OBLIQUE, 1),
    ):
        starts, stops = (records[bound][has_kind].astype(np.int64) for bound in ("start", "stop"))
        is_contiguous = np.array_equal([*starts, len(entries)], [0, *stops])
        _require(
            is_contiguous and np.all(stops - starts >= min_length),
            "split ranges are not contiguous",
        )
    restarts = np.flatnonzero(codes[1:] <= codes[:-1]) + 1
    _require(codes >= 0, "a category code is negative")
    _require(np.isin(restarts, records["start"][kind == CATEGORY]), "category codes are unsorted")
