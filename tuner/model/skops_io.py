"""Serialize scikit-learn estimators with skops, which constructs only trusted types."""

import copy
import json
from collections.abc import Callable, Collection, Iterator
from importlib import import_module
from typing import Any

import numpy as np

from tuner.errors import InvalidInputError, Option
from tuner.family import deserialize_estimator, get_families, get_family
from tuner.model.foreign import StoredTree

# Names that scikit-learn's estimators refer to, and that skops does not trust by default.
_TRUSTED_NAMES = {
    "builtins.object",
    "collections.OrderedDict",
    "functools.partial",  # The function that it wraps is checked separately.
    "numpy.dtype",
    "numpy.max",
    "numpy.mean",
    "numpy.median",
    "numpy.min",
    "scipy.interpolate._bsplines.BSpline",
    "scipy.interpolate._bsplines._BSpline",
    "scipy.interpolate._interpolate.interp1d",
    "scipy.sparse._csc.csc_array",
    "scipy.sparse._csc.csc_matrix",
    "scipy.sparse._csr.csr_array",
    "scipy.sparse._csr.csr_matrix",
    "sklearn.cluster._kmeans._kmeans_single_elkan",
    "sklearn.cluster._kmeans._kmeans_single_lloyd",
    "sklearn.utils.validation.check_array",
    "tuner.model.foreign.StoredTree",
}
# Only these modules' functions are trusted: others in scikit-learn can read files or download.
_TRUSTED_MODULES = ("sklearn.feature_selection", "sklearn.metrics", "sklearn.preprocessing")


def serialize_with_skops(estimator: Any) -> bytes:
    import skops.io

    types = tuple(cls for f in get_families() if f.document_types for cls in f.estimator_types)
    storable = _replace_instances(estimator, types, _serialize_nested)
    return bytes(skops.io.dumps(storable, compression=8))


def _serialize_nested(estimator: Any) -> StoredTree:
    family = get_family(estimator)
    return StoredTree(json.dumps(family.serialize(family.prune_categories(estimator, None)[0])))


def deserialize_with_skops(archive: bytes, allow_import: Collection[str]) -> Any:
    import skops.io

    names = skops.io.get_untrusted_types(data=archive)
    for name in names:
        if not (_is_in_modules(name, allow_import) or _is_trusted(name)):
            option = Option("allow_import", name.partition(".")[0])
            raise InvalidInputError(
                t"loading the model would import {name}. If you trust the file, pass {option}."
            )

    def deserialize_nested(tree: StoredTree) -> Any:
        return deserialize_estimator(json.loads(tree.text), allow_import)

    estimator = skops.io.loads(archive, trusted=names)
    return _replace_instances(estimator, (StoredTree,), deserialize_nested)


def _is_in_modules(name: str, modules: Collection[str]) -> bool:
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


def _is_trusted(name: str) -> bool:
    if name in _TRUSTED_NAMES:
        return True
    if not name.startswith("sklearn.") or "test" in name:
        return False
    module, _, attribute = name.rpartition(".")
    member = getattr(import_module(module), attribute)
    # A module also exposes what it imported, so check the module that defines the object.
    origin = getattr(member, "__module__", "")
    return _is_in_modules(origin, ["sklearn"] if isinstance(member, type) else _TRUSTED_MODULES)


def _replace_instances(root: Any, types: tuple[type, ...], replace: Callable[[Any], object]) -> Any:
    """Return a copy of `root` with each instance of `types` replaced, or `root` if it has none."""
    replacements = {id(item): replace(item) for item in _find_instances(root, types)}
    return copy.deepcopy(root, replacements) if replacements else root


def _find_instances(root: Any, types: tuple[type, ...]) -> Iterator[Any]:
    visited_ids, stack = set(), [root]
    while stack:
        if id(item := stack.pop()) in visited_ids:
            continue
        visited_ids.add(id(item))
        if isinstance(item, types):
            yield item
        elif isinstance(item, dict):
            stack.extend(item.values())
        elif isinstance(item, list | tuple):
            stack.extend(item)
        elif isinstance(item, np.ndarray):
            stack.extend(item.flat if item.dtype == object else ())
        elif not callable(item):
            stack.extend(getattr(item, "__dict__", {}).values())
