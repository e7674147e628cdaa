"""Serialization of categorical choices that JSON changes or cannot represent.

Stock Optuna reads `choices`, which holds the JSON form: a tuple is a list, and any other object is
a label such as "<sklearn.svm._classes.SVC>". Choices that are Python literals are also stored as
their `repr`, from which this package restores their exact types.
"""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    distribution_to_json,
    json_to_distribution,
)

CHOICE_ATTRIBUTES = ("fixed_params", "search_space")
"""The system attributes in which `enqueue_trial` and `GridSampler` store choices."""

_SCALAR_TYPES = frozenset({type(None), bool, int, float, str})
_LITERAL_KEY = "tuner:literal"
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def are_scalars(choices: Iterable[Any]) -> bool:
    """Return whether JSON preserves the type and value of every choice."""
    return _SCALAR_TYPES.issuperset(map(type, choices))


def encode_choice(choice: Any) -> Any:
    """Return the JSON form of `choice`, which is equal in every process."""
    try:
        return json.loads(json.dumps(choice, default=_encode_object))
    except TypeError:  # A dict has keys that JSON does not allow.
        return _encode_object(choice)


def _encode_object(value: Any) -> Any:
    if hasattr(value, "__qualname__"):
        return f"<{getattr(value, '__module__', None)}.{value.__qualname__}>"
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return f"<{sorted(map(repr, value))}>"
    return f"<{_MEMORY_ADDRESS.sub('', repr(value))}>"


def create_categorical(choices: Sequence[Any]) -> CategoricalDistribution:
    """Create the distribution without repeating Optuna's warning about the types of `choices`."""
    distribution = CategoricalDistribution([None])
    distribution.choices = tuple(choices)
    return distribution


def serialize_distribution(distribution: BaseDistribution) -> str:
    if type(distribution) is not CategoricalDistribution or are_scalars(distribution.choices):
        return distribution_to_json(distribution)
    choices = distribution.choices
    document = json.loads(distribution_to_json(create_categorical([*map(encode_choice, choices)])))
    with suppress(ValueError, SyntaxError):
        if ast.literal_eval(repr(choices)) == choices:
            document[_LITERAL_KEY] = repr(choices)
    return json.dumps(document)


@lru_cache(maxsize=1024)
def parse_distribution(serialized: str) -> BaseDistribution:
    document = json.loads(serialized)
    if _LITERAL_KEY in document:
        return create_categorical(ast.literal_eval(document[_LITERAL_KEY]))
    if document.get("name") == CategoricalDistribution.__name__:
        return create_categorical(document["attributes"]["choices"])
    return json_to_distribution(serialized)
