"""Text labels for the choices that storage would alter or confuse with another choice."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from tuner.search.fingerprint import describe_value, shorten_description


def to_builtin(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _is_storable(value: Any) -> bool:
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)


def _are_equivalent(first: Any, other: Any) -> bool:
    """Compare two values that have the same description, as two different lambdas can."""
    with suppress(Exception):  # Arrays have no plain ==, and not everything can be pickled.
        if first is other or first == other:
            return True
    with suppress(Exception):
        return bool(cloudpickle.dumps(first) == cloudpickle.dumps(other))
    return False


class ChoiceEncoder:
    """Converts one parameter's choices to and from their stored form."""

    def __init__(self, choices: Iterable[Any]) -> None:
        values_by_identity: dict[tuple[type, str], list[Any]] = {}
        for value in map(to_builtin, choices):
            distinct = values_by_identity.setdefault((type(value), describe_value(value)), [])
            if not any(_are_equivalent(value, other) for other in distinct):
                distinct.append(value)
        # Optuna looks up a choice with ==, under which 1, 1.0 and True are equal.
        storable_counts = Counter(filter(_is_storable, chain(*values_by_identity.values())))
        self._labels: dict[tuple[type, str], list[str]] = {}
        self.values_by_label: dict[str, Any] = {}
        for identity, values in values_by_identity.items():
            for value in values:
                if _is_storable(value) and storable_counts[value] == 1:
                    continue
                label = shorten_description(identity[1])
                if isinstance(value, tuple) and label.startswith("[") and label.endswith("]"):
                    label = f"({label[1:-1]})"
                while label in storable_counts or label in self.values_by_label:
                    label += "'"
                self._labels.setdefault(identity, []).append(label)
                self.values_by_label[label] = value

    def encode(self, value: Any) -> Any:
        value = to_builtin(value)
        labels = self._labels.get((type(value), describe_value(value)), [])
        exact_matches = (
            label for label in labels if _are_equivalent(value, self.values_by_label[label])
        )
        return next(chain(exact_matches, labels), value)

    def decode(self, stored: Any) -> Any:
        return self.values_by_label.get(stored, stored) if isinstance(stored, str) else stored
