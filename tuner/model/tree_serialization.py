"""Convert a CART estimator to and from a JSON document."""

import re
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from tuner.cart import CARTClassifier, CARTRegressor
from tuner.cart.estimators import CART
from tuner.cart.serialization import deserialize_tree, serialize_tree

_ESTIMATOR_TYPES = {"CARTClassifier": CARTClassifier, "CARTRegressor": CARTRegressor}
_CLASS_DTYPE = re.compile(r"str|object|bool|(?:u?int|float)\d\d?")


def serialize_tree_estimator(estimator: CART) -> dict[str, Any]:
    """Return the document. An unfitted tree, as inside an ensemble, has only parameters."""
    parameters = estimator.get_params(deep=False)
    document: dict[str, Any] = {
        "type": "CARTClassifier" if isinstance(estimator, CARTClassifier) else "CARTRegressor",
        "parameters": {name: _encode_parameter(value) for name, value in parameters.items()},
    }
    if hasattr(estimator, "classes_"):
        dtype = estimator.classes_.dtype
        document["classes"] = _validate_labels(estimator.classes_)
        document["classes_dtype"] = "str" if dtype.kind == "U" else dtype.name
    if hasattr(estimator, "tree_"):
        document["feature_names"] = _validate_labels(getattr(estimator, "feature_names_in_", None))
        document["categories"] = list(map(_validate_labels, estimator.categories_))
        document["tree"] = serialize_tree(estimator.tree_)
    if digests := getattr(estimator, "omitted_digests_", None):
        document["omitted_digests"] = digests
    return document


def deserialize_tree_estimator(document: dict[str, Any]) -> CART:
    """Return the estimator. Raise ValueError, TypeError or LookupError if `document` is invalid."""
    parameters: dict[str, Any] = {
        name: dict(value["pairs"]) if isinstance(value, dict) else value
        for name, value in document["parameters"].items()
    }
    estimator: CART = _ESTIMATOR_TYPES[document["type"]](**parameters)
    if "tree" not in document:
        return estimator
    estimator.validate_params()
    classes = None
    if isinstance(estimator, CARTClassifier):
        if not _CLASS_DTYPE.fullmatch(document["classes_dtype"]):
            raise ValueError("classes_dtype is neither a numeric nor a text type")
        classes = np.array(_validate_labels(document["classes"]), dtype=document["classes_dtype"])
        if classes.tolist() != document["classes"]:
            raise ValueError("the classes do not match classes_dtype")
    estimator.set_fitted_tree(
        deserialize_tree(document["tree"]),
        list(map(_validate_labels, document["categories"])),
        feature_names=_validate_labels(document["feature_names"], str),
        classes=classes,
    )
    if "omitted_digests" in document:
        adapter = TypeAdapter(dict[int, tuple[str, ...] | None])
        estimator.omitted_digests_ = adapter.validate_python(document["omitted_digests"])
    return estimator


def _validate_labels(labels: Any, label_type: Any = str | int | float) -> list[Any] | None:
    """Return names, classes or categories as distinct Python values that JSON preserves."""
    if labels is None:
        return None
    values = [label.item() if isinstance(label, np.generic) else label for label in labels]
    for label in values:
        if not isinstance(label, label_type) or label != label:
            raise ValueError(f"the label {label!r:.40} is neither text nor a number")
    if len(set(values)) < len(values):
        raise ValueError("a label is listed twice")
    return values


def _encode_parameter(value: Any) -> Any:
    """Encode a mapping as pairs, because JSON would convert the keys of `class_weight` to text."""
    match value:
        case np.random.RandomState():
            return None  # Its state advanced during the fit, so it cannot reproduce the tree.
        case np.ndarray() | np.generic():
            return _encode_parameter(value.tolist())
        case dict():
            return {"pairs": _encode_parameter(list(value.items()))}
        case None | bool() | int() | float() | str():
            return value
        case _:
            return [_encode_parameter(item) for item in value]
