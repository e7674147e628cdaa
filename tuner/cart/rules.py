"""A fitted tree as text rules. Numbers keep full precision, so rules agree with predictions."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from tuner.cart.splits import NO_NODE, Array, CategorySplit, NumericSplit, ObliqueSplit, Split
from tuner.cart.tree import Tree

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_MICROSECONDS_PER_DAY = 86_400e6


@dataclass(frozen=True)
class RangeCondition:
    """`low < value <= high`, or a missing value if `or_missing`."""

    feature: int
    or_missing: bool
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class CategoryCondition:
    """The code is in `categories`. With `excluded`, it is any other code, or unseen."""

    feature: int
    or_missing: bool
    categories: frozenset[int]
    excluded: bool


@dataclass(frozen=True)
class ObliqueCondition:
    split: ObliqueSplit
    left: bool


Condition = RangeCondition | CategoryCondition | ObliqueCondition


def make_condition(split: Split, *, left: bool) -> Condition:
    """Return the condition that rows satisfy on the `left` or right side of `split`."""
    match split:
        case NumericSplit(feature, threshold, missing_left):
            unbounded = RangeCondition(feature, missing_left == left)
            return replace(unbounded, high=threshold) if left else replace(unbounded, low=threshold)
        case CategorySplit(feature, codes, missing_left):
            return CategoryCondition(feature, missing_left == left, frozenset(codes), not left)
        case ObliqueSplit():
            return ObliqueCondition(split, left)


def _intersect_conditions(earlier: Condition | None, later: Condition) -> Condition:
    """Return the conjunction of two conditions on the same feature."""
    if isinstance(earlier, RangeCondition) and isinstance(later, RangeCondition):
        low, high = max(earlier.low, later.low), min(earlier.high, later.high)
        return RangeCondition(later.feature, earlier.or_missing and later.or_missing, low, high)
    if isinstance(earlier, CategoryCondition) and isinstance(later, CategoryCondition):
        first, second = sorted((earlier, later), key=lambda condition: condition.excluded)
        if first.excluded:
            codes = first.categories | second.categories
        elif second.excluded:
            codes = first.categories - second.categories
        else:
            codes = first.categories & second.categories
        return replace(first, or_missing=first.or_missing and second.or_missing, categories=codes)
    return later


def collapse_equal_leaves(tree: Tree, predictions: Array) -> tuple[list[int], list[int]]:
    """Collapse each subtree whose leaves all have the same value in `predictions` into one leaf.

    Return, for each node, its number of leaves after collapsing, and its leftmost original leaf.
    """
    children, values = tree.children_left.tolist(), predictions.tolist()
    leaf_counts, first_leaves = [1] * tree.node_count, list(range(tree.node_count))
    for node in reversed(range(tree.node_count)):
        if (left := children[node]) != NO_NODE:
            first_leaves[node] = first_leaves[left]
            count = leaf_counts[left] + leaf_counts[left + 1]
            if count > 2 or values[first_leaves[left]] != values[first_leaves[left + 1]]:
                leaf_counts[node] = count
    return leaf_counts, first_leaves


def get_node_predictions(estimator: Any) -> Array:
    """Return the class or value that each node would predict as a leaf."""
    value = estimator.tree_.value[:, 0]
    classes = getattr(estimator, "classes_", None)
    return np.asarray(value[:, 0] if classes is None else classes[value.argmax(axis=1)])


def get_feature_names(estimator: Any) -> list[str]:
    unnamed = (f"x{feature}" for feature in range(estimator.n_features_in_))
    return list(getattr(estimator, "feature_names_in_", unnamed))


def to_last_timestamp(days: float) -> datetime:
    """Return the latest timestamp whose float encoding, in days since 1970, is at most `days`."""
    limits = [(timestamp - _EPOCH).days for timestamp in (datetime.min, datetime.max)]
    days = min(max(days, limits[0] + 1), limits[1] - 1)
    # Far from 1970, several microsecond counts round to the same float.
    microseconds = math.floor(math.nextafter(days, math.inf) * _MICROSECONDS_PER_DAY) + 64
    while microseconds / _MICROSECONDS_PER_DAY > days:
        microseconds -= 1
    whole_seconds = microseconds - microseconds % 1_000_000
    if whole_seconds / _MICROSECONDS_PER_DAY == days:
        microseconds = whole_seconds
    return _EPOCH + microseconds * _MICROSECOND


class RuleFormatter:
    """Format the splits, predictions and rules of a fitted `CARTClassifier` or `CARTRegressor`.

    `dates` names the features that hold days since 1970, which are formatted as dates. `complete`
    names those that are never missing, whose conditions omit "or missing". Both default to the
    values in the estimator's `schema_`, if it has one.
    """

    def __init__(
        self,
        estimator: Any,
        dates: Collection[str] | None = None,
        complete: Collection[str] | None = None,
    ) -> None:
        self._tree: Tree = estimator.tree_
        self._categories = estimator.categories_
        self._is_classifier = hasattr(estimator, "classes_")
        self._predictions = get_node_predictions(estimator)
        names = get_feature_names(estimator)
        schema = getattr(estimator, "schema_", None)
        dates = set(getattr(schema, "dates", ()) if dates is None else dates)
        complete = set(getattr(schema, "complete", ()) if complete is None else complete)
        self._is_date = [name in dates for name in names]
        self._is_complete = [name in complete for name in names]
        self._names = [_format_label(name) for name in names]

    def format_split(
        self, node: int, max_categories: int | None = None, *, left: bool = True
    ) -> str:
        """Return the condition for the `left` or right child of `node`, or "" for a leaf."""
        if (split := self._tree.split(node)) is None:
            return ""
        return self._format_condition(make_condition(split, left=left), max_categories)

    def format_prediction(self, node: int) -> str:
        prediction = self._predictions[node]
        return _format_label(prediction) if self._is_classifier else f"{prediction:.6g}"

    def format_rule(self, node: int) -> str:
        """Return the conditions on the path to `node`, merged into one for each feature."""
        path = [node]
        while (parent := int(self._tree.parent[path[-1]])) != NO_NODE:
            path.append(parent)
        conditions: dict[int, Condition] = {}
        for child in reversed(path[:-1]):
            self._add_condition(conditions, child)
        return " and ".join(self._format_clauses(conditions)) or "always"

    def format_tree(self) -> str:
        """Return one rule for each leaf left by `merge_branches`. Each row matches exactly one."""
        rules = []
        for node, leaf, conditions in self._iter_merged_leaves():
            clauses = "\n and ".join(self._format_clauses(conditions))
            prefix = f"  if {clauses}\nthen" if clauses else "always"
            support = self._format_support(node, leaf)
            rules.append(f"{prefix} {self.format_prediction(leaf)}  ({support})\n")
        return "\n".join(rules)

    def _iter_merged_leaves(self) -> Iterator[tuple[int, int, dict[int, Condition]]]:
        leaf_counts, first_leaves = collapse_equal_leaves(self._tree, self._predictions)
        stack: list[tuple[int, dict[int, Condition]]] = [(0, {})]
        while stack:
            node, conditions = stack.pop()
            if leaf_counts[node] == 1:
                yield node, first_leaves[node], conditions
                continue
            left = int(self._tree.children_left[node])
            for child in (left + 1, left):
                stack.append((child, dict(conditions)))
                self._add_condition(stack[-1][1], child)

    def _add_condition(self, conditions: dict[int, Condition], child: int) -> None:
        parent = int(self._tree.parent[child])
        split = self._tree.split(parent)
        assert split is not None
        condition = make_condition(split, left=bool(child == self._tree.children_left[parent]))
        key = -child if isinstance(condition, ObliqueCondition) else condition.feature
        conditions[key] = _intersect_conditions(conditions.get(key), condition)

    def _format_support(self, node: int, leaf: int) -> str:
        rows = format_row_count(self._tree.n_node_samples[node])
        if not self._is_classifier:
            return rows
        fraction = self._tree.raw_value[node, 0, self._tree.value[leaf, 0].argmax()]
        return f"over 99% of {rows}" if 0.995 <= fraction < 1 else f"{fraction:.0%} of {rows}"

    def _format_clauses(self, conditions: dict[int, Condition]) -> list[str]:
        clauses = []
        for condition in conditions.values():
            clause = self._format_condition(condition)
            if isinstance(condition, ObliqueCondition):
                clause += self._format_fill_values(condition.split)
            elif clause.endswith(" or missing") and len(conditions) > 1:
                clause = f"({clause})"
            clauses.append(clause)
        return clauses

    def _format_condition(self, condition: Condition, max_categories: int | None = None) -> str:
        if isinstance(condition, ObliqueCondition):
            split, comparison = condition.split, "<=" if condition.left else ">"
            return f"{self._format_sum(split)} {comparison} {_format_number(split.threshold)}"
        name = self._names[condition.feature]
        if isinstance(condition, RangeCondition):
            no_value = condition.low >= condition.high
            any_value = (condition.low, condition.high) == (-math.inf, math.inf)
        else:
            no_value = not condition.categories and not condition.excluded
            any_value = not condition.categories and condition.excluded
        if no_value or any_value:
            return f"{name} is missing" if no_value else f"{name} is not missing"
        if isinstance(condition, RangeCondition):
            text = self._format_range(condition)
        else:
            text = self._format_categories(condition, max_categories)
        or_missing = condition.or_missing and not self._is_complete[condition.feature]
        return f"{text} or missing" if or_missing else text

    def _format_range(self, condition: RangeCondition) -> str:
        name = self._names[condition.feature]
        format_bound = _format_date if self._is_date[condition.feature] else _format_number
        if condition.high == math.inf:
            return f"{name} > {format_bound(condition.low)}"
        lower = "" if condition.low == -math.inf else f"{format_bound(condition.low)} < "
        return f"{lower}{name} <= {format_bound(condition.high)}"

    def _format_categories(self, condition: CategoryCondition, max_categories: int | None) -> str:
        name, categories = self._names[condition.feature], self._categories[condition.feature]
        codes = sorted(condition.categories)[:max_categories]
        labels = [_format_label(categories[code], ",{}") for code in codes]
        if len(condition.categories) == 1 and labels:
            return f"{name} {'!=' if condition.excluded else '='} {labels[0]}"
        if len(labels) < len(condition.categories):
            labels.append(f"and {len(condition.categories) - len(labels):,} more")
        return f"{name} {'not in' if condition.excluded else 'in'} {{{', '.join(labels)}}}"

    def _format_sum(self, split: ObliqueSplit) -> str:
        tokens = []
        for term in split.terms:
            name, magnitude = self._names[term.feature], abs(term.coefficient)
            value = f"days({name})" if self._is_date[term.feature] else name
            tokens.append("-" if term.coefficient < 0 else "+")
            tokens.append(value if magnitude == 1 else f"{_format_number(magnitude)}*{value}")
        return tokens[0].lstrip("+") + " ".join(tokens[1:])

    def _format_fill_values(self, split: ObliqueSplit) -> str:
        fills = [
            f"{self._names[term.feature]} as {_format_number(term.fill)}"
            for term in split.terms
            if not self._is_complete[term.feature]
        ]
        return f" (counting a missing {', '.join(fills)})" if fills else ""


def format_row_count(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def _format_label(value: object, special: str = "") -> str:
    """Quote `value` if it is empty, unprintable or padded, or has a `special` character."""
    text = str(value)
    is_plain = text and text.isprintable() and text == text.strip() and not set(text) & set(special)
    return text if is_plain else repr(text)


def _format_number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _format_date(days: float) -> str:
    text = to_last_timestamp(days).isoformat(" ")
    return text if "." in text else text.removesuffix(":00").removesuffix(" 00:00")
