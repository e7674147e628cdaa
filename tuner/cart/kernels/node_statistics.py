"""A node's value, its loss, and the fixed-point integers that scans sum.

Each row gets an integer `weight` and `weighted_target`, scaled for this node so that their sums
just fit in 63 bits. Integer sums are exact, so no result depends on the order of rows, and equal
children score equally whichever column made them. Rescaling at each node keeps full precision
whatever the magnitude of targets and weights.

- For a numeric target, or two classes coded 0 and 1, the mean of any set of rows is
  `target_offset + target_scale * sum(weighted_target) / (resolution * sum(weight))`.
- With more classes, `weighted_target` is the row's class, numbered among those in the node, and
  `term_sum` is the sum of the classes' impurity terms, each multiplied by `term_scale`.

`loss` is the impurity times the weight, in these units. It is zero only for a pure node.
`bound_scale` and `excess_scale` convert a contrast to a gain: see `scan_sums`.
"""

import math

import numpy as np

from tuner.cart.kernels.jit import cold, inline, macro, noinline, unsigned
from tuner.cart.kernels.sorted_indices import POSITION
from tuner.cart.kernels.workspace import (
    ABSOLUTE_ERROR,
    ENTROPY,
    GINI,
    POISSON,
    SQUARED_ERROR,
    Record,
    Workspace,
)
from tuner.cart.splits import Array

WEIGHT_TOLERANCE = 1e-12  # Weights with a smaller relative difference count as equal.
_MAX_FLOAT = float(np.finfo(np.float64).max)
_MIN_NORMAL_FLOAT = float(np.finfo(np.float64).tiny)
_EXPONENT_MASK = 0x7FF << 52


@macro
def get_indices(work: Workspace, node: Record, column: int) -> Array:
    slot = work.inputs.slots[column]
    return work.scratch.sorted_indices[slot, node.start : node.start + node.n_rows]


@macro
def get_rows(work: Workspace, node: Record) -> Array:
    """Return the node's entries in order of position. Their ranks are table rows."""
    indices = work.scratch.sorted_indices
    return indices[len(indices) - 1, node.start : node.start + node.n_rows]


@inline
def _floor_power_of_two(value: float) -> float:
    bits = np.float64(max(value, _MIN_NORMAL_FLOAT)).view(np.int64)
    return float(np.int64(bits & _EXPONENT_MASK).view(np.float64))


@inline
def compute_term(criterion: int, xlogx: Array, weight: int) -> float:
    """Return the term of a class with this `weight`. Gini and entropy sum one for each class."""
    if criterion == GINI:
        return float(weight) * weight
    if weight < len(xlogx):
        return float(xlogx[unsigned(weight)])
    return weight * math.log(weight)


@inline
def compute_deviance(excess: float) -> float:
    """Return half the Poisson deviance of `1 + excess` from 1, without cancellation near zero."""
    if abs(excess) < 1e-3:
        return excess * excess * (1 / 2 - excess * (1 / 6 - excess * (1 / 12 - excess / 20)))
    return 1.0 if excess <= -1 else (1 + excess) * math.log1p(excess) - excess


@cold
def find_median(work: Workspace, indices: Array, total_weight: int) -> float:
    """Return the weighted median scaled target (the mean of two) of `indices`, sorted by target."""
    weight, scaled, weighted = work.scratch.weight, work.scratch.scaled_target, work.config.weighted
    half, cumulative, low = total_weight / 2, 0, -1.0
    for entry in indices:
        position = entry & POSITION
        cumulative += weight[position] if weighted else 1
        if low < 0 and cumulative >= half * (1 - WEIGHT_TOLERANCE):
            low = scaled[position]
        if cumulative > half * (1 + WEIGHT_TOLERANCE):
            break
    return float(low + scaled[position]) / 2


@inline
def _quantize_weights(work: Workspace, node: Record, rows: Array, max_value: float) -> None:
    """Scale weights to integers up to `max_value`. Without weights, targets get that range."""
    node.weight, node.weight_unit, node.resolution = node.n_rows, 1.0, max_value
    if not work.config.weighted:
        return
    sample_weight, weight, max_weight = work.inputs.sample_weight, work.scratch.weight, 0.0
    for i in range(len(rows)):
        max_weight = max(max_weight, sample_weight[unsigned(rows[i] >> 32)])
    unit, total = 2 * _floor_power_of_two(max_weight), 0
    for i in range(len(rows)):
        weight[i] = max(1, int(sample_weight[unsigned(rows[i] >> 32)] / unit * max_value + 0.5))
        total += weight[i]
    node.weight, node.weight_unit, node.resolution = total, unit / max_value, 1.0


@inline
def _summarize_two_classes(work: Workspace, node: Record) -> None:
    targets, weight = work.scratch.weighted_target, work.scratch.weight
    class_index, total = work.scratch.class_index, work.scratch.class_total
    weighted, resolution = work.config.weighted, int(node.resolution)
    for i in range(node.n_rows):
        targets[i] = class_index[unsigned(targets[i])] * (weight[i] if weighted else resolution)
    node.target_sum, product = total[1] * resolution, float(total[0]) * total[1]
    node.bound_scale = 1 / (product * node.resolution * node.resolution)
    if work.config.criterion == GINI:
        node.loss = 2 * product / node.weight
    else:
        node.bound_scale *= node.weight / node.loss
        node.excess_scale = 1 / (min(total[0], total[1]) * node.resolution)


@inline
def _summarize_classes(work: Workspace, node: Record, rows: Array, value: Array) -> None:
    scratch, target, xlogx = work.scratch, work.inputs.target, work.inputs.xlogx
    labels, weight, total = scratch.weighted_target, scratch.weight, scratch.class_total
    index, weighted, criterion = scratch.class_index, work.config.weighted, work.config.criterion
    for label in range(len(value)):
        total[label] = 0
    for i in range(len(rows)):
        labels[i] = int(target[unsigned(rows[i] >> 32)])
        total[unsigned(labels[i])] += weight[i] if weighted else 1
    max_total = n_classes = term_sum = 0
    for label in range(len(value)):
        max_total = max(max_total, total[label])
    node_term = compute_term(criterion, xlogx, node.weight)
    node.term_scale = 2.0**60 / _floor_power_of_two(node_term + 1)
    for label in range(len(value)):
        class_weight = total[label]
        # Rounding must not decide which of two equal classes is predicted.
        is_max = class_weight >= max_total * (1 - WEIGHT_TOLERANCE)
        value[label] = (max_total if is_max else class_weight) / node.weight
        if class_weight:
            index[label], total[n_classes] = n_classes, class_weight
            term_sum += int(compute_term(criterion, xlogx, class_weight) * node.term_scale)
            n_classes += 1
    node.n_classes, node.term_sum = n_classes, term_sum
    node.target_offset, node.target_scale, node.loss = 0.0, 1.0, 0.0
    if n_classes == 1:
        return
    node.loss = (node_term - term_sum / node.term_scale) / (node.weight if criterion == GINI else 1)
    node.loss = max(node.loss, 1.0)
    if n_classes == 2:
        _summarize_two_classes(work, node)
        return
    for i in range(len(rows)):
        labels[i] = index[unsigned(labels[i])]
    term = 0
    for count in range(0 if weighted else max_total):
        next_term = int(compute_term(criterion, xlogx, count + 1) * node.term_scale)
        scratch.term_increments[count], term = next_term - term, next_term


@inline
def _compute_loss(criterion: int, residual: float, mean: float) -> float:
    if criterion == SQUARED_ERROR:
        return residual * residual
    if criterion == POISSON:
        return mean * compute_deviance(residual / mean)
    return abs(residual)


@inline
def _summarize_regression(work: Workspace, node: Record, rows: Array, value: Array) -> None:
    target, targets = work.inputs.target, work.scratch.weighted_target
    weight, scaled = work.scratch.weight, work.scratch.scaled_target
    weighted, criterion, resolution = work.config.weighted, work.config.criterion, node.resolution
    low, high = math.inf, -math.inf
    for i in range(len(rows)):
        scaled[i] = target[unsigned(rows[i] >> 32)]
        low, high = min(low, scaled[i]), max(high, scaled[i])
    node.n_classes, node.target_offset, node.target_scale, node.loss = 0, low, 1.0, 0.0
    value[0] = low
    if low == high:
        return
    # Scale targets to [0, 1) with two divisions, since `high - low` may overflow.
    magnitude = _floor_power_of_two(max(-low, high))
    offset = low / magnitude
    span, total, loss = 2 * _floor_power_of_two(high / magnitude - offset), 0, 0
    for i in range(len(rows)):
        scaled[i] = (scaled[i] / magnitude - offset) / span
        # Round up, so that a sum is zero only if every target in it is the minimum.
        targets[i] = math.ceil(scaled[i] * (weight[i] if weighted else resolution))
        total += targets[i]
    center = total / (node.weight * resolution)
    mean = offset / span + center
    if criterion == ABSOLUTE_ERROR:
        center = find_median(work, rows, node.weight)
    value[0] = min(max((offset + center * span) * magnitude, low), high)
    limit = max(_compute_loss(criterion, -center, mean), _compute_loss(criterion, 1 - center, mean))
    for i in range(len(rows)):
        fraction = _compute_loss(criterion, scaled[i] - center, mean) * (1 / limit)
        loss += int(fraction * (weight[i] if weighted else resolution) + 0.5)
    node.target_sum, node.target_scale = total, min(magnitude * span, _MAX_FLOAT)
    node.loss = max(loss, 1) * limit / resolution
    node.bound_scale = 1 / (node.weight * node.loss * resolution * resolution)
    if criterion == POISSON:
        node.bound_scale /= mean
        node.excess_scale = 1 / (node.weight * resolution * mean)


@noinline
def compute_statistics(work: Workspace, node: Record, value: Array) -> float:
    """Fill the node's statistics, its rows' integers and `value`. Return its impurity."""
    config, state, rows = work.config, work.state, get_rows(work, node)
    _quantize_weights(work, node, rows, 2.0**60 / _floor_power_of_two(float(node.n_rows)))
    if config.criterion <= ENTROPY:
        _summarize_classes(work, node, rows, value)
    else:
        _summarize_regression(work, node, rows, value)
    if node.depth == 0:
        state.root_loss, state.root_target_scale = node.loss, node.target_scale
        state.root_weight_unit = node.weight_unit
        state.min_weight = config.min_weight_fraction * node.weight * (1 - WEIGHT_TOLERANCE)
    state.statistics_node, weight_ratio = node.id, node.weight_unit / state.root_weight_unit
    node.min_weight, node.relative_loss = state.min_weight / weight_ratio, 0.0
    if node.loss == 0:
        return 0.0
    scale_ratio = node.target_scale / state.root_target_scale
    node.relative_loss = node.loss / state.root_loss * weight_ratio * scale_ratio
    impurity = node.loss / node.weight * node.target_scale
    if config.criterion == SQUARED_ERROR:
        node.relative_loss *= scale_ratio
        impurity *= node.target_scale
    elif config.criterion == ENTROPY:
        impurity /= math.log(2)
    return float(min(impurity, _MAX_FLOAT))
