"""Evaluating every subset of a few groups of categories, for three classes or more.

A group's residual is its class weights less those expected from the node's class fractions. The
squared norm of a subset's summed residuals gives the Gini gain, and bounds the entropy gain, since
mutual information is at most log(1 + chi-squared / weight). Subsets are visited in Gray code order,
so the norm changes by dot products of residuals, and most are rejected without reading any class.
"""

import math

from tuner.cart.kernels.jit import cold, count_trailing_zeros, inline, noinline, signed, unsigned
from tuner.cart.kernels.scan_categories import POOL
from tuner.cart.kernels.scan_classes import evaluate_class_split
from tuner.cart.kernels.sorted_indices import POSITION
from tuner.cart.kernels.split_candidates import find_size_index
from tuner.cart.kernels.workspace import GINI, Record, Workspace
from tuner.cart.splits import Array

# A bound on a squared norm's rounding error, as a fraction of the node's squared weight.
_NORM_TOLERANCE = 1e-13


@inline
def _sum_groups(work: Workspace, node: Record, indices: Array, n_segments: int) -> None:
    """Fill `group_totals` with each group's class weights, then its weight and its row count."""
    labels, weight = work.scratch.weighted_target, work.scratch.weight
    weighted, n_classes = work.config.weighted, node.n_classes
    for segment in work.scratch.segments[:n_segments]:
        if segment.group == POOL:
            continue
        totals = work.scratch.group_totals[unsigned(segment.group)]
        for k in range(n_classes):
            totals[k] = 0
        totals[n_classes], totals[n_classes + 1] = segment.weight, segment.stop - segment.start
        for entry in indices[segment.start : segment.stop]:
            position = entry & POSITION
            totals[unsigned(labels[position])] += weight[position] if weighted else 1


@inline
def _multiply_residuals(work: Workspace, node: Record, n_groups: int) -> None:
    """Fill the lower triangle of `group_products` with the dot products of residuals."""
    scratch, n_classes = work.scratch, node.n_classes
    totals, residuals = scratch.group_totals, scratch.group_residuals
    for k in range(n_classes):
        fraction = scratch.class_total[k] / node.weight
        scale = 1.0 if work.config.criterion == GINI else 1 / math.sqrt(fraction)
        for group in range(n_groups):
            expected = fraction * totals[group, unsigned(n_classes)]
            residuals[group, k] = scale * (totals[group, k] - expected)
    for group in range(n_groups):
        for other in range(group + 1):
            product = 0.0
            for k in range(n_classes):
                product += residuals[group, k] * residuals[other, k]
            scratch.group_products[group, other] = product


@inline
def _compute_min_norm(work: Workspace, node: Record, size_index: int) -> float:
    """Return what a better subset's squared norm exceeds, over the product of both weights."""
    norm = max(work.scratch.min_scores[size_index], 0.0) * (node.loss / node.weight)
    if work.config.criterion != GINI:
        norm *= 1 + norm * (1 / 2 + norm * (1 / 6 + norm / 24))  # A lower bound on expm1.
    return float(norm)


@cold
def _evaluate_subset(work: Workspace, node: Record, n_left: int, subset: int, last: int) -> None:
    """Evaluate the bitset `subset`. `class_left` holds the class weights of the subset `last`."""
    moved = subset ^ last
    while moved:
        group, sign = unsigned(count_trailing_zeros(moved)), 1 if subset & moved & -moved else -1
        for k in range(node.n_classes):
            work.scratch.class_left[k] += sign * work.scratch.group_totals[group, k]
        moved &= moved - 1
    node.candidate.variant = subset
    evaluate_class_split(work, node, n_left)


@noinline
def scan_subsets(work: Workspace, node: Record, indices: Array, count: int, n_groups: int) -> None:
    """Evaluate every subset of groups that excludes the last. There are `count` segments."""
    _sum_groups(work, node, indices, count)
    _multiply_residuals(work, node, n_groups - 1)
    totals, products = work.scratch.group_totals, work.scratch.group_products
    n_classes, min_size = node.n_classes, work.inputs.leaf_sizes[node.first_size]
    for k in range(n_classes):
        work.scratch.class_left[k] = 0
    # The diagonal holds what each group adds to the norm. Whenever a group moves, the one before
    # it is in the subset and no earlier one is, so only the moves of later groups change that.
    for group in range(1, n_groups - 1):
        products[group, group] += 2 * products[group, group - 1]
    n_left = weight = last_subset = signed(0)
    norm = _NORM_TOLERANCE * node.weight * node.weight
    min_norm = _compute_min_norm(work, node, node.last_size)
    for i in range(1, 1 << (n_groups - 1)):
        group, subset = unsigned(count_trailing_zeros(i)), i ^ (i >> 1)
        sign = 1 if subset & i & -i else -1
        weight += sign * totals[group, unsigned(n_classes)]
        n_left += sign * totals[group, unsigned(n_classes + 1)]
        norm += sign * products[group, group]
        for earlier in range(group):
            products[earlier, earlier] += 2 * sign * products[group, earlier]
        product = float(weight) * (node.weight - weight)
        if norm <= min_norm * product or min(n_left, node.n_rows - n_left) < min_size:
            continue
        if norm > _compute_min_norm(work, node, find_size_index(work, node, n_left)) * product:
            _evaluate_subset(work, node, n_left, subset, last_subset)
            last_subset, min_norm = subset, _compute_min_norm(work, node, node.last_size)
