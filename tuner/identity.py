"""Compares the fingerprint stored with a study to that of the experiment at hand.

A fingerprint maps the name of each part of an experiment to a description. In version 1, the
description of a user's function ended in a digest that depends on the Python version. Such a
description is compared only up to its first digest, and rescoring trials verifies the rest.
"""

import re
from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

EXPERIMENT = "tuner:experiment"
"""The system attribute that holds a study's seed and fingerprint. `copy_study` copies it."""
FINGERPRINT_VERSION = 2

type Fingerprint = Mapping[str, str]
type LabelChanges = dict[str, dict[Any, Any]]
"""For each parameter, the current label of each choice by its version 1 label."""

_DATA_PARTS = ("data", "weights", "folds", "test set")
# The digests of arrays and random states do not depend on the Python version.
_FIRST_DIGEST_ONWARDS = re.compile(
    r"(?<!array)(?<!RandomState)( [0-9a-f]{1,16}\.\.\.|\.\.\.| |^) ?[0-9a-f]{16}.*", re.DOTALL
)
# Since Python 3.12, comprehensions are not part of a function's qualified name.
_COMPREHENSION_SCOPE = re.compile(r"<(list|dict|set)comp>\.")


def make_experiment_attribute(seed: int, fingerprint: Fingerprint) -> dict[str, Any]:
    return {"version": FINGERPRINT_VERSION, "seed": seed, "fingerprint": dict(fingerprint)}


def is_version_1(attribute: Mapping[str, Any]) -> bool:
    return "version" not in attribute


def find_fingerprint_differences(
    stored: Fingerprint, current: Fingerprint, *, stored_as_version_1: bool = False
) -> list[str]:
    """Describe each part that differs."""

    def is_matching(part: str) -> bool:
        if stored_as_version_1 and part in stored and part in current and part not in _DATA_PARTS:
            return _matches_version_1(stored[part], current[part])
        return stored.get(part) == current.get(part)

    return [
        f"{part} was {stored.get(part, 'not set')}, now {current.get(part, 'not set')}"
        for part in {**stored, **current}
        if not is_matching(part)
    ]


def find_label_changes(
    stored: Mapping[str, BaseDistribution], current: Mapping[str, BaseDistribution]
) -> LabelChanges:
    """Match the version 1 labels of choices in `stored` to their current labels, by position."""
    changes: LabelChanges = {}
    for name, old in stored.items():
        new = current.get(name)
        if not isinstance(old, CategoricalDistribution) or not isinstance(
            new, CategoricalDistribution
        ):
            continue
        if old != new and len(old.choices) == len(new.choices):
            pairs = dict(zip(old.choices, new.choices, strict=True))
            if all(_matches_version_1(str(before), str(after)) for before, after in pairs.items()):
                changes[name] = pairs
    return changes


def rename_choices(params: Mapping[str, Any], changes: LabelChanges) -> dict[str, Any]:
    return {name: changes.get(name, {}).get(value, value) for name, value in params.items()}


def _matches_version_1(stored: str, current: str) -> bool:
    prefix, digest_count = _FIRST_DIGEST_ONWARDS.subn("", stored, count=1)
    if not digest_count:
        return stored == current
    return current.startswith(_COMPREHENSION_SCOPE.sub("", prefix))
