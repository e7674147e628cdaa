"""The parts of the report that are specific to a tree."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup
from sklearn.base import is_classifier

from tuner.cart.base import CART
from tuner.cart.encoded import make_encoded_predictor
from tuner.cart.rules import RuleFormatter, get_feature_names
from tuner.cart.splits import NumericSplit, ObliqueSplit
from tuner.families.generic import ModelReport
from tuner.family import get_family
from tuner.report.analysis.stability import SplitAgreement
from tuner.report.charts.search_charts import draw_size_chart
from tuner.report.rendering import Section, render_section
from tuner.search.metrics import make_scoring
from tuner.search.rows import Rows, get_final_step
from tuner.visualization import render_tree_html, render_tree_svg
from tuner.visualization.node_labels import NodeLabeler
from tuner.visualization.outline import render_tree_text

_MAX_SVG_LEAVES, _MAX_TEXT_LEAVES = 32, 8
"""Small, since the dashboard reads all of a study's attributes on each refresh."""
_MAX_COMPARED_DEPTH = 3
_MAX_NAMED_CATEGORIES = 6
_FIT_SECONDS_PER_CELL = 1.2e-7
"""Trials share maximal trees, so their durations understate that of a fit."""


class TreeReport(ModelReport):
    def render_sections(self) -> list[Section]:
        context, tree = self.context, self._get_named_tree(self.context.model)
        drawing = Markup(render_tree_html(tree))
        sections = [render_section(context, "tree", "Tree", estimator=tree, drawing=drawing)]
        if np.isfinite(context.history.leaf_counts).any():
            chart = draw_size_chart(context.history, context.result)
            sections.append(render_section(context, "size", "Score and size", size_chart=chart))
        return sections

    def render_dashboard(self) -> tuple[str, list[str]]:
        tree = self._get_named_tree(self.context.model)
        lines = list(render_tree_text(tree, max_leaves=_MAX_TEXT_LEAVES))
        return render_tree_svg(tree, max_leaves=_MAX_SVG_LEAVES), lines

    def compare_splits(self, fold_models: list[Any]) -> list[SplitAgreement]:
        tree, *fold_trees = map(self._get_named_tree, [self.context.model, *fold_models])
        rules = {fitted: RuleFormatter(fitted) for fitted in (tree, *fold_trees)}
        display_rules, agreements = NodeLabeler(tree).rule_formatter, []
        # Each node is paired with its counterpart in every fold tree that matches its ancestors.
        stack = [(0, dict.fromkeys(fold_trees, 0))]
        while stack:
            node, counterparts = stack.pop()
            columns, depth = _get_split_columns(tree, node), int(tree.tree_.depth[node])
            if not columns or depth >= _MAX_COMPARED_DEPTH:
                continue
            conditions, other_columns, left_nodes, right_nodes = [], [], {}, {}
            for fold_tree, fold_node in counterparts.items():
                if (fold_columns := _get_split_columns(fold_tree, fold_node)) != columns:
                    other_columns.append(" + ".join(fold_columns) or "no split")
                    continue
                conditions.append(rules[fold_tree].format_split(fold_node))
                left = fold_tree.tree_.children_left[fold_node]
                swap = int(_is_mirrored(tree, node, fold_tree, fold_node))
                left_nodes[fold_tree], right_nodes[fold_tree] = left + swap, left + 1 - swap
            agreements.append(
                SplitAgreement(
                    depth=depth,
                    condition=display_rules.format_split(node, _MAX_NAMED_CATEGORIES),
                    same_column_count=len(conditions),
                    identical_count=conditions.count(rules[tree].format_split(node)),
                    other_columns=list(dict.fromkeys(other_columns)),
                )
            )
            left = int(tree.tree_.children_left[node])
            stack += [(left + 1, right_nodes), (left, left_nodes)]
        return agreements

    def estimate_fit_seconds(self) -> float | None:
        if not isinstance(tree := self.context.model, CART):
            return None
        row_count = len(self.context.objective.folds[-1].train)
        return _FIT_SECONDS_PER_CELL * (row_count * tree.n_features_in_)

    def find_used_columns(self) -> list[int] | None:
        if not isinstance(tree := self.context.model, CART):
            return None
        splits = tree.tree_.splits
        used = {*splits.records["feature"].tolist(), *splits.terms["feature"].tolist()}
        return [index for index in np.argsort(-tree.feature_importances_).tolist() if index in used]

    def prepare_scoring(self, rows: Rows) -> tuple[Any, Any, Rows]:
        """Encode `rows` once: categories and text labels cost ten times the scoring itself."""
        model, metric = self.context.model, self.context.objective.scoring.primary
        if not (isinstance(model, CART) and metric.standard_name):
            return super().prepare_scoring(rows)
        tree, y, pos_label = make_encoded_predictor(model), rows.y, None
        if is_classifier(tree):
            classes = pd.Index(tree.classes_).append(pd.Index(rows.y)).unique()
            tree.classes_, y = np.arange(len(tree.classes_)), classes.get_indexer(rows.y)
            pos_label = None if metric.pos_label is None else classes.get_loc(metric.pos_label)
        scorer = make_scoring(tree, metric.standard_name, None, pos_label).primary.scorer
        return tree, scorer, Rows(model.encode(rows.X), y, rows.sample_weight)

    def _get_named_tree(self, fitted: Any) -> Any:
        """Return the final step of `fitted`, with the schema or its transformers' output names."""
        tree, dataset = get_final_step(fitted)[1], self.context.dataset
        if tree is fitted:
            return tree if dataset is None else get_family(tree).attach_schema(tree, dataset.schema)
        try:
            names = fitted[:-1].get_feature_names_out()
        except AttributeError, ValueError:  # Not every transformer names its output.
            return tree
        named = copy(tree)
        named.feature_names_in_ = names
        return named


def _get_split_columns(tree: CART, node: int) -> list[str]:
    if (split := tree.tree_.split(node)) is None:
        return []
    names = get_feature_names(tree)
    terms = split.terms if isinstance(split, ObliqueSplit) else [split]
    return sorted(names[term.feature] for term in terms)


def _is_mirrored(tree: CART, node: int, fold_tree: CART, fold_node: int) -> bool:
    """Return whether two category or oblique splits have swapped sides, judged by predictions."""
    if isinstance(tree.tree_.split(node), NumericSplit):
        return False
    contrasts = []
    for fitted, parent in (tree, node), (fold_tree, fold_node):
        left, values = fitted.tree_.children_left[parent], fitted.tree_.raw_value[:, 0]
        classes = getattr(fitted, "classes_", [None])
        contrasts.append(dict(zip(classes, values[left] - values[left + 1], strict=True)))
    contrast, fold_contrast = contrasts
    return bool(sum(contrast[label] * fold_contrast.get(label, 0) for label in contrast) < 0)
