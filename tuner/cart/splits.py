"""Node splits, as structured records for the kernels and as dataclasses for other code.

The three dataclasses define traversal, and kernels and exports must agree with them bit for bit.
Every feature value is first converted to float64, which is exact.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

LEAF, NUMERIC, CATEGORY, OBLIQUE = range(4)
# The `feature` of a split without a single feature. NO_FEATURE is scikit-learn's leaf sentinel.
NO_FEATURE, SEVERAL_FEATURES = -2, -3
NO_NODE = -1

SPLIT = np.dtype(
    [
        ("threshold", "f8"),
        ("feature", "i4"),
        ("left", "i4"),  # The right child is always `left + 1`.
        ("kind", "u1"),
        ("missing_left", "?"),
        ("start", "i4"),  # Its range in `Splits.categories` or `Splits.terms`.
        ("stop", "i4"),
        ("gain", "f8"),  # The weighted impurity decrease, relative to the root's impurity.
    ],
    align=True,
)
# `share` is the term's fraction of the gain. All field names are keys in model files.
TERM = np.dtype(
    [("feature", "i4"), ("coefficient", "f8"), ("fill", "f8"), ("share", "f8")], align=True
)


class Splits(NamedTuple):
    """`SPLIT` records, and the category codes and `TERM` records that they index."""

    records: Array
    categories: Array
    terms: Array


@dataclass(frozen=True)
class NumericSplit:
    """A row goes left if `value <= threshold`, or if its value is missing and `missing_left`.

    An infinite threshold separates the rows that have a value (left) from those that do not.
    """

    feature: int
    threshold: float
    missing_left: bool


@dataclass(frozen=True)
class CategorySplit:
    """A row goes left if its category code is in `levels`, or if it is missing and `missing_left`.

    All other categories, including unseen ones, go right. `levels` holds ascending indices into
    the estimator's `categories_[feature]`. It is empty if only missing values go left.
    """

    feature: int
    levels: tuple[int, ...]
    missing_left: bool


@dataclass(frozen=True)
class Term:
    """`coefficient * value`, with `fill` in place of a missing value."""

    feature: int
    coefficient: float
    fill: float


@dataclass(frozen=True)
class ObliqueSplit:
    """A row goes left if the sum of its terms is `<= threshold`.

    The terms are added in float64 from first to last, each product and each sum rounded on its own.
    """

    terms: tuple[Term, ...]
    threshold: float


Split = NumericSplit | CategorySplit | ObliqueSplit


def read_split(splits: Splits, index: int) -> Split | None:
    """Convert the record at `index` to a dataclass. Return None for a leaf."""
    threshold, feature, _, kind, missing_left, start, stop, _ = splits.records[index].item()
    if kind == NUMERIC:
        return NumericSplit(feature, threshold, missing_left)
    if kind == CATEGORY:
        return CategorySplit(feature, tuple(splits.categories[start:stop].tolist()), missing_left)
    if kind == OBLIQUE:
        terms = splits.terms[start:stop][["feature", "coefficient", "fill"]].tolist()
        return ObliqueSplit(tuple(Term(*term) for term in terms), threshold)
    return None


def make_leaf_records(count: int) -> Array:
    records = np.zeros(count, SPLIT)
    records["threshold"] = records["feature"] = NO_FEATURE
    records["left"] = NO_NODE
    return records
