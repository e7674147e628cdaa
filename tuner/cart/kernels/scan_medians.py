"""Scanning sorted indices for absolute error.

For this criterion, rows are positioned in order of target. They are linked in that order and
removed one by one while a pointer follows the median, which gives the loss of every suffix of the
sorted indices in linear time. Removing them from the other end gives the loss of every prefix.
"""

from tuner.cart.kernels.jit import noinline, signed, unsigned
from tuner.cart.kernels.node_statistics import WEIGHT_TOLERANCE
from tuner.cart.kernels.sorted_indices import POSITION
from tuner.cart.kernels.split_candidates import check_monotonic, lookup_size, update_best_split
from tuner.cart.kernels.workspace import Record, Workspace
from tuner.cart.splits import Array

LEFT, RIGHT = 0, 1


@noinline
def _compute_side_losses(work: Workspace, node: Record, indices: Array, side: int) -> None:
    """Write at i the loss of `side` after entry i and, under a constraint, its median."""
    scratch, needs_medians = work.scratch, node.direction != 0
    targets, weights, scaled = scratch.weighted_target, scratch.weight, scratch.scaled_target
    losses, medians, links = scratch.side_losses[side], scratch.side_medians[side], scratch.links
    n_rows, weighted, resolution = len(indices), work.config.weighted, node.resolution
    # The list is circular, with a sentinel at `n_rows`.
    for i in range(n_rows + 1):
        links[i].previous, links[i].next = i - 1, i + 1
    links[0].previous, links[n_rows].next = n_rows, 0
    total_weight, total_sum = node.weight, node.target_sum
    median = weight_below = sum_below = 0
    for i in range(n_rows - 1):
        removed = indices[unsigned(i if side == RIGHT else n_rows - 1 - i)] & POSITION
        weight = weights[removed] if weighted else 1
        total_weight -= weight
        total_sum -= targets[removed]
        weight_below -= weight * (removed < median)
        sum_below -= targets[removed] * (removed < median)
        below, above = links[removed].previous, links[removed].next
        links[below].next, links[above].previous = above, below
        if removed == median:
            median = signed(above)
        split = unsigned(i if side == RIGHT else n_rows - 2 - i)
        if indices[split] >> 32 == indices[split + unsigned(1)] >> 32:
            continue
        while 2 * weight_below >= total_weight:
            median = signed(links[unsigned(median)].previous)
            weight_below -= weights[unsigned(median)] if weighted else 1
            sum_below -= targets[unsigned(median)]
        while True:
            weight = weights[unsigned(median)] if weighted else 1
            if 2 * (weight_below + weight) >= total_weight:
                break
            weight_below += weight
            sum_below += targets[unsigned(median)]
            median = signed(links[unsigned(median)].next)
        center, net_weight = scaled[unsigned(median)], total_weight - 2 * weight_below
        losses[split] = (total_sum - 2 * sum_below) * (1 / resolution) - center * net_weight
        if needs_medians:
            if 2 * (weight_below + weight) <= total_weight * (1 + WEIGHT_TOLERANCE):
                center = (center + scaled[links[median].next]) / 2
            elif 2 * weight_below >= total_weight * (1 - WEIGHT_TOLERANCE):
                center = (center + scaled[links[median].previous]) / 2
            medians[split] = center


@noinline
def scan_medians(work: Workspace, node: Record, indices: Array) -> None:
    for side in range(2):
        _compute_side_losses(work, node, indices, side)
    scratch, n_rows, weighted = work.scratch, len(indices), work.config.weighted
    losses, medians, min_scores = scratch.side_losses, scratch.side_medians, scratch.min_scores
    size_indices, max_size = work.inputs.size_indices, work.inputs.leaf_sizes[node.last_size]
    weights, direction, scale, left_weight = scratch.weight, node.direction, 1 / node.loss, 0
    for i in range(n_rows - 1):
        left_weight += weights[indices[i] & POSITION] if weighted else 1
        if indices[i] >> 32 == indices[i + 1] >> 32:
            continue
        gain = 1 - (losses[LEFT, i] + losses[RIGHT, i]) * scale
        if gain > min_scores[lookup_size(size_indices, max_size, i + 1, n_rows)] and (
            direction == 0 or check_monotonic(node, medians[LEFT, i], medians[RIGHT, i])
        ):
            update_best_split(work, node, i + 1, left_weight, gain)
