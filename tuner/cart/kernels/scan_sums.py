"""Scanning sorted indices for a numeric target or two classes.

A split's contrast is `left_sum * right_weight - right_sum * left_weight`, and its decrease in
squared error is `contrast**2 / (left_weight * right_weight * weight)`. Scaled, that is the gain for
Gini too, and an upper bound on the gain for entropy and Poisson.

Most thresholds are far from the best. A first pass finds the largest contrast in each block of
entries, which bounds every gain there. Only blocks whose bound exceeds the minimum score are then
evaluated split by split, so the result equals that of a full scan.
"""

import math

from tuner.cart.kernels.jit import inline, noinline, signed, unsigned
from tuner.cart.kernels.node_statistics import compute_deviance, compute_term
from tuner.cart.kernels.sorted_indices import POSITION
from tuner.cart.kernels.split_candidates import check_monotonic, lookup_size, update_best_split
from tuner.cart.kernels.workspace import BLOCK_SIZE, ENTROPY, POISSON, Record, Workspace
from tuner.cart.splits import Array

_MIN_ROWS_FOR_BLOCKS = 4 * BLOCK_SIZE
# A block's weight and target sum, and the minimum and maximum of its cumulative residual.
type _BlockSums = tuple[int, int, float, float]


@inline
def _compute_contrast(node: Record, left_weight: int, left_sum: int) -> float:
    right_weight, right_sum = node.weight - left_weight, node.target_sum - left_sum
    return float(left_sum * float(right_weight) - right_sum * float(left_weight))


@inline
def _tighten_bound(node: Record, bound: float, contrast: float, min_weight: float) -> float:
    """Tighten `bound` for entropy and Poisson. `min_weight` is the lighter child's weight.

    Both gains are sums of `compute_deviance(e)`. The plain bound takes that as `e**2`, but it is
    at most `e**2 / (2 - d)` where no excess `e` is below `-d`.
    """
    return float(bound / (2 - min(1.0, abs(contrast) * node.excess_scale / min_weight)))


@inline
def _compute_entropy(xlogx: Array, weight: int, ones: int) -> float:
    term_sum = compute_term(ENTROPY, xlogx, ones) + compute_term(ENTROPY, xlogx, weight - ones)
    return compute_term(ENTROPY, xlogx, weight) - term_sum


@inline
def _compute_entropy_gain(work: Workspace, node: Record, left_weight: int, left_sum: int) -> float:
    left_ones = left_sum if work.config.weighted else int(left_sum / node.resolution)
    right_weight, right_ones = node.weight - left_weight, work.scratch.class_total[1] - left_ones
    left = _compute_entropy(work.inputs.xlogx, left_weight, left_ones)
    return float(node.loss - (left + _compute_entropy(work.inputs.xlogx, right_weight, right_ones)))


@inline
def _compute_poisson_gain(node: Record, left_weight: int, left_sum: int, contrast: float) -> float:
    if node.target_offset == 0 and (left_sum == 0 or left_sum == node.target_sum):
        return -math.inf  # A child would predict zero, which has no finite deviance.
    excess, right_weight = contrast * node.excess_scale, node.weight - left_weight
    left = left_weight * compute_deviance(excess / left_weight)
    right = right_weight * compute_deviance(-excess / right_weight)
    return float((left + right) / (node.excess_scale * node.weight * node.resolution))


@inline
def evaluate_sums(
    work: Workspace, node: Record, n_left: int, left_weight: int, left_sum: int, min_score: float
) -> None:
    """Evaluate the split with these left-child sums, unless a bound puts it below `min_score`."""
    left, right = float(left_weight), float(node.weight - left_weight)
    contrast = _compute_contrast(node, left_weight, left_sum)
    bound = contrast * contrast * node.bound_scale
    if bound <= min_score * (left * right):
        return
    relative_gain = bound / (left * right)
    if node.excess_scale:
        relative_gain = _tighten_bound(node, relative_gain, contrast, min(left, right))
        if relative_gain <= min_score:
            return
        if work.config.criterion == POISSON:
            gain = _compute_poisson_gain(node, left_weight, left_sum, contrast)
        else:
            gain = _compute_entropy_gain(work, node, left_weight, left_sum)
        relative_gain = min(relative_gain, gain / node.loss)
    right_sum, scale = node.target_sum - left_sum, node.resolution
    if relative_gain > -math.inf and (
        node.direction == 0
        or check_monotonic(node, left_sum / (left * scale), right_sum / (right * scale))
    ):
        update_best_split(work, node, n_left, left_weight, relative_gain)


@noinline
def _scan_range(
    work: Workspace, node: Record, indices: Array, start: int, stop: int, weight: int, total: int
) -> None:
    """Evaluate the split after each entry in a range. `weight` and `total` sum those before it."""
    targets, weights = work.scratch.weighted_target, work.scratch.weight
    min_scores, size_indices = work.scratch.min_scores, work.inputs.size_indices
    weighted, max_size = work.config.weighted, work.inputs.leaf_sizes[node.last_size]
    for i in range(start, stop):
        entry = indices[unsigned(i)]
        total += targets[entry & POSITION]
        weight += weights[entry & POSITION] if weighted else 1
        if entry >> 32 != indices[unsigned(i + 1)] >> 32:
            min_score = min_scores[lookup_size(size_indices, max_size, i + 1, len(indices))]
            evaluate_sums(work, node, i + 1, weight, total, min_score)


@inline
def sum_block(work: Workspace, indices: Array, start: int, weighted: bool) -> tuple[int, int]:
    """Return the weight and target sum of the block that begins at `start`."""
    targets, weights = work.scratch.weighted_target, work.scratch.weight
    total, weight = 0, 0 if weighted else BLOCK_SIZE
    for i in range(BLOCK_SIZE):
        position = indices[unsigned(start + i)] & POSITION
        total += targets[position]
        weight += weights[position] if weighted else 0
    return weight, total


@inline
def _measure_block(work: Workspace, indices: Array, start: int, mean: int) -> _BlockSums:
    targets, residual, low, high = work.scratch.weighted_target, 0, 0, 0
    for i in range(BLOCK_SIZE):
        residual += targets[indices[unsigned(start + i)] & POSITION] - mean
        low, high = min(low, residual), max(high, residual)
    return BLOCK_SIZE, residual + BLOCK_SIZE * mean, float(low), float(high)


@inline
def _measure_weighted_block(work: Workspace, indices: Array, start: int, mean: float) -> _BlockSums:
    targets, weights = work.scratch.weighted_target, work.scratch.weight
    weight, total, low, high = 0, 0, 0.0, 0.0
    for i in range(BLOCK_SIZE):
        position = indices[unsigned(start + i)] & POSITION
        total += targets[position]
        weight += weights[position]
        residual = total - mean * weight
        low, high = residual if residual < low else low, residual if residual > high else high
    return weight, total, low, high


@inline
def _list_blocks(work: Workspace, node: Record, indices: Array, stop: int) -> tuple[int, int, int]:
    """List the blocks before `stop` that may hold a better split. Return their count and sums."""
    blocks, min_scores, n_rows = work.scratch.blocks, work.scratch.min_scores, len(indices)
    size_indices, max_size = work.inputs.size_indices, work.inputs.leaf_sizes[node.last_size]
    weighted, mean = work.config.weighted != 0, node.target_sum / node.weight
    node_weight, n_blocks, left_weight, left_sum = float(node.weight), 0, 0, 0
    for start in range(0, stop, BLOCK_SIZE):
        if indices[unsigned(start)] >> 32 == indices[unsigned(start + BLOCK_SIZE)] >> 32:
            weight, total = sum_block(work, indices, start, weighted)
        else:
            if weighted:
                weight, total, low, high = _measure_weighted_block(work, indices, start, mean)
            else:
                weight, total, low, high = _measure_block(work, indices, start, int(mean))
            initial = _compute_contrast(node, left_weight, left_sum)
            contrast = max(initial + node_weight * high, -initial - node_weight * low)
            contrast += node_weight * (BLOCK_SIZE + 1e-14 * weight * node.resolution)  # Rounding.
            first, last = float(left_weight + 1), float(node.weight - left_weight - weight)
            product = min(first * (node.weight - left_weight - 1), last * (left_weight + weight))
            bound = contrast * contrast * node.bound_scale
            index = size_indices[unsigned(min(start + BLOCK_SIZE, n_rows - start - 1, max_size))]
            if bound > min_scores[unsigned(index)] * product:
                bound /= product
                if node.excess_scale:
                    bound = _tighten_bound(node, bound, contrast, min(first, last))
                block = blocks[unsigned(n_blocks)]
                block.start, block.weight, block.target_sum = start, left_weight, left_sum
                block.bound, block.size_index = bound, index
                n_blocks += bound > min_scores[unsigned(index)]
        left_weight += weight
        left_sum += total
    return n_blocks, left_weight, left_sum


@inline
def _scan_best_block(work: Workspace, node: Record, indices: Array, blocks: Array) -> None:
    """Scan the block with the highest bound first, so that its scores prune the blocks before it.

    The scores are penalized, so each split must still win in order and ties resolve as usual.
    """
    best = blocks[len(blocks) // 2]
    for block in blocks:
        if block.start and block.size_index == node.last_size and block.bound > best.bound:
            best = block
    node.score_penalty, stop = 2.0, best.start + BLOCK_SIZE
    _scan_range(work, node, indices, best.start, stop, best.weight, best.target_sum)
    node.score_penalty = 0.0


@noinline
def scan_sums(work: Workspace, node: Record, indices: Array) -> None:
    stop = len(indices) - work.inputs.leaf_sizes[node.first_size]
    tail_start = weight = total = signed(0)
    if stop >= _MIN_ROWS_FOR_BLOCKS:
        tail_start = stop - stop % BLOCK_SIZE
        n_blocks, weight, total = _list_blocks(work, node, indices, tail_start)
        if n_blocks > 4:
            _scan_best_block(work, node, indices, work.scratch.blocks[:n_blocks])
        for block in work.scratch.blocks[:n_blocks]:
            if block.bound > work.scratch.min_scores[unsigned(block.size_index)]:
                end = block.start + BLOCK_SIZE
                _scan_range(work, node, indices, block.start, end, block.weight, block.target_sum)
    _scan_range(work, node, indices, tail_start, stop, weight, total)
