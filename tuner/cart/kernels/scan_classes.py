"""Scanning sorted indices for three classes or more.

Gini and entropy are sums of one term for each class, so moving a row changes one term on each
side, and the cost per row does not grow with the number of classes. Terms are fixed-point integers,
so the running sums equal those computed from scratch.
"""

from tuner.cart.kernels.jit import inline, noinline, unsigned
from tuner.cart.kernels.node_statistics import compute_term
from tuner.cart.kernels.sorted_indices import POSITION
from tuner.cart.kernels.split_candidates import lookup_size, update_best_split
from tuner.cart.kernels.workspace import ENTROPY, GINI, Record, Workspace
from tuner.cart.splits import Array


@inline
def compute_gain(work: Workspace, node: Record, left_weight: int, left: int, right: int) -> float:
    """Return the relative gain. `left` and `right` are the children's sums of scaled terms."""
    right_weight = node.weight - left_weight
    if work.config.criterion == GINI:
        purity = float(left) * right_weight + float(right) * left_weight
        loss = node.weight - purity / (float(left_weight) * right_weight * node.term_scale)
    else:
        loss = compute_term(ENTROPY, work.inputs.xlogx, left_weight)
        loss += compute_term(ENTROPY, work.inputs.xlogx, right_weight)
        loss -= (left + right) / node.term_scale
    return float(1 - loss / node.loss)


@inline
def evaluate_class_split(work: Workspace, node: Record, n_left: int) -> None:
    """Evaluate the split whose left child has the class weights in `class_left`."""
    class_left, total, xlogx = work.scratch.class_left, work.scratch.class_total, work.inputs.xlogx
    criterion, scale = work.config.criterion, node.term_scale
    weight = left = right = 0
    for k in range(node.n_classes):
        weight += class_left[k]
        left += int(compute_term(criterion, xlogx, class_left[k]) * scale)
        right += int(compute_term(criterion, xlogx, total[k] - class_left[k]) * scale)
    update_best_split(work, node, n_left, weight, compute_gain(work, node, weight, left, right))


@noinline
def scan_class_counts(work: Workspace, node: Record, indices: Array) -> None:
    """Scan unweighted rows, whose terms change by the values in `term_increments`."""
    inputs, scratch, n_rows = work.inputs, work.scratch, len(indices)
    labels, increments, xlogx = scratch.weighted_target, scratch.term_increments, inputs.xlogx
    total, class_left, min_scores = scratch.class_total, scratch.class_left, scratch.min_scores
    size_indices, max_size = inputs.size_indices, inputs.leaf_sizes[node.last_size]
    is_gini, loss, term_unit = work.config.criterion == GINI, node.loss, 1 / node.term_scale
    slack = 2.0**13 * term_unit / (n_rows if is_gini else 1)
    for k in range(node.n_classes):
        class_left[k] = 0
    left, right = 0, node.term_sum
    for i in range(n_rows - inputs.leaf_sizes[node.first_size]):
        label = unsigned(labels[indices[i] & POSITION])
        count = class_left[label]
        class_left[label] = count + 1
        left += increments[unsigned(count)]
        right -= increments[unsigned(total[label] - count - 1)]
        if indices[i] >> 32 == indices[i + 1] >> 32:
            continue
        # Check without divisions whether `compute_gain` could exceed the minimum score.
        min_score = min_scores[lookup_size(size_indices, max_size, i + 1, n_rows)]
        max_loss = loss + slack - loss * min_score
        if is_gini:
            n_left, n_right = float(i + 1), float(n_rows - i - 1)
            purity = (left * n_right + right * n_left) * term_unit
            may_improve = purity > (n_rows - max_loss) * n_left * n_right
        else:
            size_terms = xlogx[i + 1] + xlogx[unsigned(n_rows - i - 1)]
            may_improve = size_terms - (left + right) * term_unit < max_loss
        if may_improve:
            gain = compute_gain(work, node, i + 1, left, right)
            update_best_split(work, node, i + 1, i + 1, gain)


@inline
def reset_terms(work: Workspace, node: Record) -> None:
    """Move every class to the right child, in `class_left` and `class_terms`."""
    for k in range(node.n_classes):
        work.scratch.class_left[k] = work.scratch.class_terms[k, 0] = 0
        term = compute_term(work.config.criterion, work.inputs.xlogx, work.scratch.class_total[k])
        work.scratch.class_terms[k, 1] = int(term * node.term_scale)


@inline
def update_terms(work: Workspace, node: Record, k: int) -> tuple[int, int]:
    """Recompute the left and right terms of class `k` from `class_left`. Return their changes."""
    criterion, xlogx, terms = work.config.criterion, work.inputs.xlogx, work.scratch.class_terms
    weight, total = work.scratch.class_left[k], work.scratch.class_total[k]
    left = int(compute_term(criterion, xlogx, weight) * node.term_scale)
    right = int(compute_term(criterion, xlogx, total - weight) * node.term_scale)
    changes = left - terms[k, 0], right - terms[k, 1]
    terms[k, 0], terms[k, 1] = left, right
    return changes


@noinline
def scan_class_weights(work: Workspace, node: Record, indices: Array) -> None:
    """Scan weighted rows, whose terms are recomputed only where the rank changes."""
    scratch, n_rows, n_classes = work.scratch, len(indices), node.n_classes
    labels, weight, min_scores = scratch.weighted_target, scratch.weight, scratch.min_scores
    size_indices, max_size = work.inputs.size_indices, work.inputs.leaf_sizes[node.last_size]
    reset_terms(work, node)
    class_left, left_weight, left, segment_start, right = scratch.class_left, 0, 0, 0, node.term_sum
    for i in range(n_rows - work.inputs.leaf_sizes[node.first_size]):
        position = indices[i] & POSITION
        class_left[unsigned(labels[position])] += weight[position]
        left_weight += weight[position]
        if indices[i] >> 32 == indices[i + 1] >> 32:
            continue
        # Update the class of each row in this segment of equal ranks, or every class if fewer.
        length, segment_start = i + 1 - segment_start, i + 1
        for j in range(min(length, n_classes)):
            label = unsigned(j if length >= n_classes else labels[indices[i - j] & POSITION])
            left_change, right_change = update_terms(work, node, label)
            left, right = left + left_change, right + right_change
        gain = compute_gain(work, node, left_weight, left, right)
        if gain > min_scores[lookup_size(size_indices, max_size, i + 1, n_rows)]:
            update_best_split(work, node, i + 1, left_weight, gain)
