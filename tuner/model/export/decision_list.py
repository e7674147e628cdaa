"""The intermediate form of the SQL and Python exports: conditions, of which the first true wins.

The smaller subtree of a split is nested and the larger one continues the list. Nesting depth is
then logarithmic in the leaf count, so parsers accept trees that are thousands of levels deep.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from tuner.cart.estimators import CART
from tuner.cart.rules import (
    CategoryCondition,
    Condition,
    ObliqueCondition,
    collapse_equal_leaves,
    make_condition,
)
from tuner.cart.splits import Array
from tuner.model.export.features import Feature, describe_features, validate_literals


@dataclass(frozen=True)
class DecisionList:
    cases: list[tuple[Condition, DecisionList]]
    default: str | float


@dataclass(frozen=True)
class Program:
    decisions: DecisionList
    features: dict[int, Feature]
    """The features that conditions refer to, by column index."""
    column_names: list[str]
    leaf_count: int

    @classmethod
    def from_estimator(cls, estimator: CART, node_outputs: Array) -> Self:
        """`node_outputs` holds the value to return at each node."""
        tree, outputs = estimator.tree_, node_outputs.tolist()
        validate_literals(outputs, "the class")
        leaf_counts, first_leaves = collapse_equal_leaves(tree, node_outputs)
        features = describe_features(estimator)
        used_indices: set[int] = set()

        def build_list(node: int) -> DecisionList:
            cases = []
            while leaf_counts[node] > 1 and (split := tree.split(node)):
                left = int(tree.children_left[node])
                smaller, node = sorted((left, left + 1), key=leaf_counts.__getitem__)
                condition = make_condition(split, left=smaller == left)
                if isinstance(condition, ObliqueCondition):
                    used_indices.update(term.feature for term in condition.split.terms)
                else:
                    used_indices.add(condition.feature)
                if isinstance(condition, CategoryCondition):
                    feature = features[condition.feature]
                    feature.used_codes.update(condition.categories)
                    if condition.or_missing != condition.excluded:
                        feature.separates_missing_from_unseen = True
                cases.append((condition, build_list(smaller)))
            return DecisionList(cases, outputs[first_leaves[node]])

        decisions = build_list(0)
        used_features = {index: features[index] for index in sorted(used_indices)}
        for feature in used_features.values():
            if feature.categories is not None:
                validate_literals(feature.used_categories, f"in {feature.name!r}, the category")
        return cls(decisions, used_features, [feature.name for feature in features], leaf_counts[0])


def format_oblique_condition(
    condition: ObliqueCondition,
    format_value: Callable[[int, float], str],
    format_number: Callable[[float], str],
) -> str:
    """`format_value(index, fill)` returns the code for a feature, with `fill` if it is missing."""
    terms = " + ".join(
        f"{format_number(term.coefficient)} * {format_value(term.feature, term.fill)}"
        for term in condition.split.terms
    )
    return f"{terms} {'<=' if condition.left else '>'} {format_number(condition.split.threshold)}"
