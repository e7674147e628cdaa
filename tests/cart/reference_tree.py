"""A brute-force tree, written from the documentation, as a reference for the kernels."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import xlogy

from tuner.cart.splits import CategorySplit, NumericSplit


@dataclass
class Node:
    rows: np.ndarray
    value: np.ndarray
    impurity: float
    gain: float = 0.0
    split: NumericSplit | CategorySplit | None = None
    children: tuple = ()

    def iter_nodes(self):
        yield self
        for child in self.children:
            yield from child.iter_nodes()


def compute_weighted_median(y, weights):
    order = np.argsort(y)
    fraction = np.cumsum(weights[order]) / weights.sum()
    return (y[order][fraction >= 0.5 - 1e-12][0] + y[order][fraction > 0.5 + 1e-12][0]) / 2


def goes_left(split, column):
    if isinstance(split, NumericSplit):
        return np.where(np.isnan(column), split.missing_left, column <= split.threshold)
    return np.where(np.isnan(column), split.missing_left, np.isin(column, split.levels))


class ReferenceTree:
    """Fit with an estimator's `params`, on an `X` whose categories are already codes."""

    def __init__(self, params, X, y, weights, is_category):
        self.__dict__.update(params)
        self.X, self.y, self.weights, self.is_category = X, y, weights, is_category
        self.root = self.build_node(np.flatnonzero(weights), 0, -math.inf, math.inf)
        if self.max_leaf_nodes:
            self.limit_leaves_best_first()
        if self.ccp_alpha:
            self.prune_weakest_links()
        self.apply_shrinkage(self.root, self.root.value)

    def compute_value(self, rows):
        y, weights = self.y[rows], self.weights[rows]
        if self.criterion in ("gini", "entropy"):
            return np.bincount(y, weights, self.y.max() + 1) / weights.sum()
        if self.criterion == "absolute_error":
            return np.array([compute_weighted_median(y, weights)])
        return np.array([y @ weights / weights.sum()])

    def compute_loss(self, rows):
        y, weights, value = self.y[rows], self.weights[rows], self.compute_value(rows)
        match self.criterion:
            case "gini":
                return weights.sum() * (1 - value @ value)
            case "entropy":
                return -weights.sum() * xlogy(value, value).sum() / math.log(2)
            case "squared_error":
                return weights @ (y - value) ** 2
            case "absolute_error":
                return weights @ np.abs(y - value)
        return weights @ xlogy(y, y / value) if value > 0 else math.inf

    def list_numeric_splits(self, rows, feature):
        column = self.X[rows, feature]
        values = np.unique(column[~np.isnan(column)])
        thresholds = [(low + high) / 2 for low, high in pairwise(values)]
        if not np.isnan(column).any():
            return [NumericSplit(feature, t, (column <= t).mean() > 0.5) for t in thresholds]
        return [NumericSplit(feature, t, False) for t in [*thresholds, math.inf]] + [
            NumericSplit(feature, t, True) for t in thresholds
        ]

    def iter_category_splits(self, rows, feature):
        codes = np.nan_to_num(self.X[rows, feature], nan=math.inf)
        categories, counts = np.unique(codes, return_counts=True)
        pool = list(categories[counts < self.min_category_size])
        groups = [[category] for category in categories if category not in pool] + (
            [pool] if pool else []
        )
        if self.criterion in ("gini", "entropy") and len(set(self.y[rows])) > 2:
            masks = (index ^ (index >> 1) for index in range(1, 2 ** (len(groups) - 1)))
            subsets = [[g for i, g in enumerate(groups) if mask >> i & 1] for mask in masks]
        else:
            groups.sort(key=lambda group: round(self.score_group(rows, codes, group), 9))
            subsets = [groups[:end] for end in range(1, len(groups))]
        for subset in subsets:
            left = {category for group in subset for category in group}
            if pool[0] in left if pool else np.isin(codes, list(left)).mean() > 0.5:
                left = set(categories) - left
            yield CategorySplit(feature, tuple(sorted(left - {math.inf})), math.inf in left)

    def score_group(self, rows, codes, group):
        class_index = self.y[rows].max() if self.criterion in ("gini", "entropy") else 0
        members = [rows[codes == category] for category in group]
        scores = [self.compute_value(member_rows)[class_index] for member_rows in members]
        return np.average(
            scores, weights=[self.weights[member_rows].sum() for member_rows in members]
        )

    def is_valid_split(self, sides, feature, lower, upper):
        min_weight = self.min_weight_fraction_leaf * self.weights.sum() - 1e-9
        if any(len(s) < self.min_samples_leaf or self.weights[s].sum() < min_weight for s in sides):
            return False
        if not self.get_direction(feature):
            return True
        left, right = (self.compute_value(side)[-1] for side in sides)
        is_in_bounds = lower - 1e-12 <= min(left, right) and max(left, right) <= upper + 1e-12
        return is_in_bounds and (left - right) * self.get_direction(feature) <= 1e-12

    def get_direction(self, feature):
        return 0 if self.monotonic_cst is None else self.monotonic_cst[feature]

    def build_node(self, rows, depth, lower, upper):
        value, is_pure = self.compute_value(rows), len(set(self.y[rows])) == 1
        if self.monotonic_cst is not None:
            bounded = np.clip(value[-1], lower, upper)
            value = np.array([1 - bounded, bounded][-len(value) :])
        loss = 0.0 if is_pure else self.compute_loss(rows)
        node = Node(rows, value, loss / self.weights[rows].sum())
        if is_pure or depth == self.max_depth or len(rows) < self.min_samples_split:
            return node
        best_gain, best = -math.inf, None
        for feature, is_category in enumerate(self.is_category):
            for split in (self.iter_category_splits if is_category else self.list_numeric_splits)(
                rows, feature
            ):
                left = goes_left(split, self.X[rows, feature])
                sides = rows[left], rows[~left]
                if self.is_valid_split(sides, feature, lower, upper):
                    gain = loss - sum(map(self.compute_loss, sides))
                    if gain > best_gain + 1e-10 * loss:
                        best_gain, best = gain, (split, sides)
        node.gain = best_gain / self.weights.sum()
        if best is None or node.gain < self.min_impurity_decrease - 1e-12:
            return node
        node.split, sides = best
        bounds = [(lower, upper)] * 2
        if direction := self.get_direction(node.split.feature):
            middle = np.mean([self.compute_value(side)[-1] for side in sides])
            bounds = [(lower, middle), (middle, upper)][::direction]
        node.children = tuple(
            self.build_node(side, depth + 1, *limits)
            for side, limits in zip(sides, bounds, strict=True)
        )
        return node

    def limit_leaves_best_first(self):
        leaves = [self.root]
        while len(leaves) < self.max_leaf_nodes and any(leaf.children for leaf in leaves):
            splittable = [i for i, leaf in enumerate(leaves) if leaf.children]
            best = max(splittable, key=lambda i: round(leaves[i].gain, 12))
            leaves += leaves.pop(best).children
        for leaf in leaves:
            leaf.split, leaf.children = None, ()

    def prune_weakest_links(self):
        def compute_alpha(node):
            return np.mean(
                [descendant.gain for descendant in node.iter_nodes() if descendant.children]
            )

        while self.root.children:
            weakest = min(
                (node for node in self.root.iter_nodes() if node.children), key=compute_alpha
            )
            if compute_alpha(weakest) > self.ccp_alpha + 1e-12:
                return
            weakest.split, weakest.children = None, ()

    def apply_shrinkage(self, node, shrunk):
        for child in node.children:
            step = (child.value - node.value) / (1 + self.shrinkage / len(node.rows))
            self.apply_shrinkage(child, shrunk + step)
        node.value = shrunk
