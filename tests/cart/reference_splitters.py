"""Lookahead and oblique splits of one node in plain NumPy, as docs/kernels.md describes them.

Nothing here is imported from `tuner`. Every gain is computed from the rows themselves, and every
regression is solved from scratch. `X` is numeric, and only oblique splits accept missing values.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy


@dataclass(frozen=True)
class Candidate:
    gain: float
    column: int
    max_left: float  # The largest value that goes left.


@dataclass(frozen=True)
class ReferenceNode:
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    criterion: str
    min_samples_leaf: int

    def select_rows(self, mask):
        arrays = self.X[mask], self.y[mask], self.weights[mask]
        return ReferenceNode(*arrays, self.criterion, self.min_samples_leaf)

    def compute_losses(self, masks):
        """Return the weighted impurity of the rows in each row of the boolean matrix `masks`."""
        weights = masks * self.weights
        totals = weights.sum(axis=1, keepdims=True)
        if self.criterion in ("gini", "entropy"):
            counts = weights @ np.eye(self.y.max() + 1)[self.y]
            if self.criterion == "gini":
                return (counts * (1 - counts / totals)).sum(axis=1)
            return -xlogy(counts, counts / totals).sum(axis=1)
        if self.criterion == "absolute_error":  # Some row's target is always a median.
            return np.where(masks, weights @ np.abs(self.y[:, None] - self.y), np.inf).min(axis=1)
        means = (weights @ self.y)[:, None] / totals
        if self.criterion == "poisson":
            return (weights * xlogy(self.y, self.y / means)).sum(axis=1)
        return (weights * (self.y - means) ** 2).sum(axis=1)

    def compute_gains(self, left_masks):
        """Return each split's gain, or -inf if a child has fewer than `min_samples_leaf` rows."""
        gains = np.full(len(left_masks), -np.inf)
        sizes = np.minimum(left_masks.sum(axis=1), (~left_masks).sum(axis=1))
        masks = left_masks[sizes >= self.min_samples_leaf]
        children = self.compute_losses(masks) + self.compute_losses(~masks)
        gains[sizes >= self.min_samples_leaf] = self.compute_loss() - children
        return gains

    def compute_loss(self):
        return self.compute_losses(np.ones((1, len(self.y)), bool))[0]

    def compute_response(self):
        """Return the target as one number: for three classes or more, the majority's indicator."""
        if self.criterion not in ("gini", "entropy"):
            return self.y
        is_binary = len(set(self.y)) == 2
        positive = self.y.max() if is_binary else np.bincount(self.y, self.weights).argmax()
        return (self.y == positive).astype(float)


def find_greedy_split(node, X=None):
    """Return the best split on a column of `X` (by default the node's own), or None."""
    best, tolerance = Candidate(-math.inf, -1, math.nan), 1e-10 * node.compute_loss()
    if len(set(node.y)) == 1:
        return None
    for column, values in enumerate((node.X if X is None else X).T):
        thresholds = np.unique(values[~np.isnan(values)])
        masks = values <= thresholds[:, None]
        gains = node.compute_gains(masks)
        if np.isnan(values).any():
            gains = np.maximum(gains, node.compute_gains(masks | np.isnan(values)))
        for gain, threshold in zip(gains, thresholds, strict=True):
            if gain > best.gain + tolerance:
                best = Candidate(gain, column, threshold)
    return best if best.column >= 0 else None


def find_median_threshold(values):
    """Return the value whose split is closest to half the rows, the lower one of two."""
    distances = {t: abs((values <= t).sum() - len(values) // 2) for t in np.unique(values)[:-1]}
    return min(distances, key=distances.get)


def rank_probes(node):
    """Return the median splits of the non-constant columns, in order of interaction score."""
    response = node.compute_response()
    is_positive = response > np.average(response, weights=node.weights)
    probes = [
        (column, find_median_threshold(values))
        for column, values in enumerate(node.X.T)
        if np.ptp(values) > 0
    ]
    masks = [node.X[:, column] <= threshold for column, threshold in probes]

    def compute_purity(mask):
        return is_positive[mask].sum() ** 2 / max(mask.sum(), 1)

    def score_probe(index):
        return sum(
            max(compute_purity(side & other) + compute_purity(side & ~other) for other in masks)
            for side in (masks[index], ~masks[index])
        )

    return [probes[index] for index in sorted(range(len(probes)), key=score_probe, reverse=True)]


def find_lookahead_split(node):
    """Return the column of the chosen split, and the largest value that goes left."""
    greedy = find_greedy_split(node)
    tolerance = 1e-9 * node.compute_loss()
    evaluated = []  # Each one better than the last: (two-level gain, split, children's splits).

    def evaluate_split(column, threshold):
        is_left = node.X[:, column] <= threshold
        (gain,) = node.compute_gains(is_left[None])
        if gain == -np.inf:
            return
        children = [find_greedy_split(node.select_rows(mask)) for mask in (is_left, ~is_left)]
        children = [child for child in children if child]
        gain += sum(child.gain for child in children)
        if not evaluated or gain > evaluated[-1][0] + tolerance:
            evaluated.append((gain, (column, threshold), children))

    evaluate_split(greedy.column, greedy.max_left)
    if len(node.y) >= 32:
        n_refined = 1
        for probe in rank_probes(node)[:3]:
            evaluate_split(*probe)
        for _ in range(2):
            if len(evaluated) > n_refined:
                n_refined = len(evaluated)
                for child in evaluated[-1][2]:
                    evaluate_split(child.column, child.max_left)
    return evaluated[-1 if evaluated[-1][0] > 1.1 * evaluated[0][0] + tolerance else 0][1]


def fit_terms(node):
    """Return {column: (coefficient, fill)} of the ridge regression, the largest term first."""
    n_rows, weights = len(node.y), node.weights / node.weights.sum()
    response = node.compute_response()
    response = response - weights @ response
    fills, scales, standardized = {}, {}, {}
    for column, values in enumerate(node.X.T):
        present = np.sort(values[~np.isnan(values)])
        if len(present) and present[0] < present[-1]:
            fills[column] = present[(len(present) - 1) // 2]
            centered = np.where(np.isnan(values), fills[column], values)
            centered -= weights @ centered
            scales[column] = math.sqrt(weights @ centered**2)
            standardized[column] = centered / scales[column]

    def solve_ridge(columns):
        """Return the coefficients, and the variance that they explain net of the penalty."""
        Z = np.column_stack([standardized[column] for column in columns])
        gram = Z.T @ (Z * weights[:, None]) + np.eye(len(columns)) * 4 / n_rows
        coefficients = np.linalg.solve(gram, Z.T @ (weights * response))
        return coefficients, coefficients @ Z.T @ (weights * response)

    remaining = sorted(fills, key=lambda column: -solve_ridge([column])[1])[:32]
    selected, explained, variance = [], 0.0, weights @ response**2
    while remaining:
        column = max(remaining, key=lambda column: solve_ridge([*selected, column])[1])
        increase = solve_ridge([*selected, column])[1] - explained
        if increase <= max(0.01 * explained, (variance - explained) / n_rows):
            break
        remaining.remove(column)
        selected.append(column)
        explained += increase
    if len(selected) < 2:
        return {}
    terms = sorted(zip(selected, solve_ridge(selected)[0], strict=True), key=lambda t: -abs(t[1]))
    unit = terms[0][1] / scales[terms[0][0]]
    ratios = {column: coefficient / scales[column] / unit for column, coefficient in terms}
    return {column: (float(f"{ratio:.3g}"), fills[column]) for column, ratio in ratios.items()}


def find_oblique_split(node):
    """Return the terms and each row's side, or None if a split on one column is kept."""
    terms = fit_terms(node) if len(node.y) >= 16 else {}
    if not terms:
        return None
    projection = sum(
        coefficient * np.nan_to_num(node.X[:, column], nan=fill)
        for column, (coefficient, fill) in terms.items()
    )
    oblique, greedy = find_greedy_split(node, projection[:, None]), find_greedy_split(node)
    if oblique is None or (greedy and 0.95 * oblique.gain <= greedy.gain):
        return None
    return terms, projection <= oblique.max_left
