"""The text and color of each node in a diagram."""

import math
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tuner.cart.rules import RuleFormatter, format_row_count, get_feature_names
from tuner.cart.tree import Tree
from tuner.visualization.colors import BLUE, ORANGE, get_class_color, lighten_color
from tuner.visualization.truncation import truncate_label

_MAX_CATEGORIES = 12
_MAX_CLASSES = 6
_IMPURITY_NAMES = {
    "log_loss": "entropy",
    "squared_error": "MSE",
    "mse": "MSE",
    "friedman_mse": "MSE",
    "absolute_error": "MAE",
    "mae": "MAE",
}


@dataclass(frozen=True)
class ClassFraction:
    """One class's fraction of a node's training rows."""

    name: str
    color: str
    fraction: float
    amount: str  # A row count, or a percentage if rows are weighted.


@dataclass(frozen=True)
class NodeLabel:
    split_condition: str  # Empty at a leaf.
    prediction: str
    rows: str
    impurity: str
    raw_value: str  # In regression, the mean or median before shrinkage, if it differs.
    fill: str
    class_fractions: tuple[ClassFraction, ...]  # The largest classes, in the order of `classes_`.
    has_all_classes: bool

    @property
    def description(self) -> str:
        classes = (f"{entry.name}: {entry.amount}" for entry in self.class_fractions)
        lines = self.split_condition, f"predicts {self.prediction}", self.rows, *classes
        return "\n".join(filter(None, [*lines, self.raw_value, self.impurity]))


class NodeLabeler:
    """Map a node index of a fitted `CARTClassifier` or `CARTRegressor` to its `NodeLabel`."""

    def __init__(self, estimator: Any) -> None:
        check_is_fitted(estimator)
        if not isinstance(getattr(estimator, "tree_", None), Tree):
            raise TypeError(
                "estimator must be a CARTClassifier or a CARTRegressor, "
                f"not a {type(estimator).__name__}."
            )
        self.tree: Tree = estimator.tree_
        self.rule_formatter = _make_display_rules(estimator)
        self.feature_names = list(map(truncate_label, get_feature_names(estimator)))
        self.class_names = _get_class_names(estimator)
        self._colors = list(map(get_class_color, range(len(self.class_names))))
        self._impurity_name = _IMPURITY_NAMES.get(estimator.criterion, estimator.criterion)
        self._is_weighted = not np.array_equal(
            self.tree.weighted_n_node_samples, self.tree.n_node_samples
        )
        # Use a quantile: with the maximum, a few outliers would make all other nodes white.
        distances = np.abs(self.tree.value[:, 0, 0] - self.tree.value[0, 0, 0])
        self._value_scale = float(np.quantile(distances, 0.95, method="higher")) or math.inf

    def __getitem__(self, node: int) -> NodeLabel:
        value, raw_value = self.tree.value[node, 0], ""
        if self.class_names:
            best, uniform = int(value.argmax()), 1 / len(value)
            prediction = f"{self.class_names[best]} ({format_percent(value[best])})"
            fill = lighten_color(self._colors[best], (value[best] - uniform) / (1 - uniform or 1))
        else:
            offset = float(value[0] - self.tree.value[0, 0, 0]) / self._value_scale
            prediction = self._format_value(float(value[0]))
            fill = lighten_color(ORANGE if offset > 0 else BLUE, abs(offset))
            raw_text = self._format_value(float(self.tree.raw_value[node, 0, 0]))
            if raw_text != prediction:
                raw_value = f"{'median' if self._impurity_name == 'MAE' else 'mean'} {raw_text}"
        return NodeLabel(
            split_condition=self.rule_formatter.format_split(node, _MAX_CATEGORIES),
            prediction=prediction,
            rows=format_row_count(self.tree.n_node_samples[node]),
            impurity=f"{self._impurity_name} {_format_rounded(self.tree.impurity[node], 3)}",
            raw_value=raw_value,
            fill=fill,
            class_fractions=self._get_class_fractions(node) if self.class_names else (),
            has_all_classes=len(self.class_names) <= _MAX_CLASSES,
        )

    def format_edge(self, node: int) -> str:
        """Return the condition on the edge from the parent to `node`."""
        if (parent := int(self.tree.parent[node])) < 0:
            return "all rows"
        goes_left = node == self.tree.children_left[parent]
        return self.rule_formatter.format_split(parent, _MAX_CATEGORIES, left=bool(goes_left))

    def get_legend(self) -> list[tuple[str, str]]:
        """Return (text, color) pairs, or none if there are more than `_MAX_CLASSES` classes."""
        if not self.class_names:
            root_value = self._format_value(float(self.tree.value[0, 0, 0]))
            return [(f"below {root_value}", BLUE), (f"above {root_value}", ORANGE)]
        pairs = list(zip(self.class_names, self._colors, strict=True))
        return pairs if len(pairs) <= _MAX_CLASSES else []

    def _format_value(self, value: float) -> str:
        """Format `value` with enough digits to distinguish nodes, however large their offset."""
        extra_digits = math.log10(max(abs(value) / self._value_scale, 1))
        return _format_rounded(value, min(4 + int(extra_digits), 16))

    def _get_class_fractions(self, node: int) -> tuple[ClassFraction, ...]:
        fractions, count = self.tree.raw_value[node, 0], self.tree.n_node_samples[node]
        largest = np.sort(np.argsort(-fractions, kind="stable")[:_MAX_CLASSES])
        entries = []
        for index in largest:
            name, fraction = self.class_names[index], float(fractions[index])
            amount = format_percent(fraction) if self._is_weighted else f"{fraction * count:,.0f}"
            if fraction > 0 or len(fractions) <= _MAX_CLASSES:
                entries.append(ClassFraction(name, self._colors[index], fraction, amount))
        return tuple(entries)


def _make_display_rules(estimator: Any) -> RuleFormatter:
    """Return the estimator's rules with long feature names and categories truncated."""
    truncated, schema = copy(estimator), getattr(estimator, "schema_", None)
    truncated.feature_names_in_ = list(map(truncate_label, get_feature_names(estimator)))
    truncated.categories_ = [
        None if categories is None else [truncate_label(str(value)) for value in categories]
        for categories in estimator.categories_
    ]
    return RuleFormatter(
        truncated,
        dates=list(map(truncate_label, getattr(schema, "dates", ()))),
        complete=list(map(truncate_label, getattr(schema, "complete", ()))),
    )


def _get_class_names(estimator: Any) -> list[str]:
    """Return `classes_` as spelled in the data, with control characters escaped."""
    schema = getattr(estimator, "schema_", None)
    spellings = {} if schema is None else dict(zip(schema.classes, schema.labels, strict=True))
    classes = getattr(estimator, "classes_", ())
    names = [truncate_label(spellings.get(value, str(value))) for value in classes]
    return [name if name.isprintable() and name else repr(name) for name in names]


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, without rounding it to 0% or 100%."""
    if 0 < fraction <= 0.005 or 0.995 <= fraction < 1 - 1e-12:
        return "<1%" if fraction < 0.5 else ">99%"
    return f"{fraction:.0%}"


def _format_rounded(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"
