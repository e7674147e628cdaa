"""The registry of model families, through which lower layers reach `tuner.families`."""

from collections.abc import Collection
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from sklearn.pipeline import Pipeline

if TYPE_CHECKING:
    from tuner.families.generic import ModelFamily

REGISTRY = ["tuner.families.tree:TreeFamily"]
_GENERIC = "tuner.families.generic:ModelFamily"


@cache
def _load_family(path: str) -> ModelFamily:
    family: ModelFamily = resolve_name(path)()
    return family


def get_families() -> list[ModelFamily]:
    """Return the registered families, without the generic one."""
    return [_load_family(path) for path in REGISTRY]


def get_family(estimator: Any) -> ModelFamily:
    """Return the family of `estimator` or of a base class. A Pipeline itself is generic."""
    matches = (family for family in get_families() if isinstance(estimator, family.estimator_types))
    return next(matches, _load_family(_GENERIC))


def get_search_family(estimator: Any) -> ModelFamily:
    """Return the family that evaluates the trials of `estimator`, or of a Pipeline's last step.

    A subclass of either may override `fit`, so it gets the generic family.
    """
    last = estimator.steps[-1][1] if type(estimator) is Pipeline else estimator
    family = get_family(last)
    return family if type(last) in family.estimator_types else _load_family(_GENERIC)


def deserialize_estimator(document: dict[str, Any], allow_import: Collection[str]) -> Any:
    """Reverse `ModelFamily.serialize`. Raises KeyError if the document's type is unknown."""
    families = {name: family for family in get_families() for name in family.document_types}
    families["skops"] = _load_family(_GENERIC)
    return families[document["type"]].deserialize(document, allow_import)
