"""Scoring subtrees without predicting.

Rows descend the maximal tree once, and each node keeps a few sums over the rows that reach it. All
the rows in a leaf get one prediction, so a subtree's score follows from the sums of its leaves.
"""

import math
from typing import NamedTuple

import numpy as np

from tuner.cart.kernels.jit import inline, kernel, noinline
from tuner.cart.kernels.matrix import Matrix
from tuner.cart.kernels.subtree_extraction import Subtree, TreeArrays, extract_subtree
from tuner.cart.kernels.traversal import goes_left
from tuner.cart.splits import Array

# A regression node's sums, of residuals from its own value to avoid cancellation.
# A classification node's sums are the weight of each class, and then the number of rows.
WEIGHT, RESIDUAL, SQUARES, ABSOLUTE, N_REGRESSION_SUMS = range(5)

# The statistics that `measure_subtrees` computes.
SIZE, CONFUSION, LOG_LOSS, BRIER, SQUARED_ERROR, ABSOLUTE_ERROR, AUC, AVERAGE_PRECISION = range(8)

_MIN_PROBABILITY = float(np.finfo(np.float64).eps)  # Where scikit-learn's log loss clips.


class ScoredRows(NamedTuple):
    """The rows to score. `rows` indexes the three other fields."""

    matrix: Matrix
    target: Array
    weight: Array
    rows: Array


class NodeSums(NamedTuple):
    """The sums and depth of each node of a maximal tree."""

    sums: Array
    depth: Array


class LeafHeap(NamedTuple):
    """A max-heap of one subtree's leaves, keyed on the positive class's probability."""

    node: Array
    key: Array


@kernel
def sum_rows(
    tree: TreeArrays, data: ScoredRows, classify: bool, stack: Array, out: NodeSums
) -> None:
    """Fill `out`, which must start at zero. This reorders `data.rows`.

    A node has a split for each range of leaf sizes. Each reorders the node's rows in turn, which
    is safe because the stack finishes one split's descendants before it starts the next.
    """
    top, rows = _visit_node(tree, data, classify, 0, 0, len(data.rows), stack, 0, out), data.rows
    while top:
        top -= 1
        node, split, start, stop = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]
        middle = start
        for i in range(start, stop):
            row = rows[i]
            left = goes_left(tree.splits, split, data.matrix, row)
            rows[i], rows[middle] = rows[middle], row
            middle += left
        for side in range(2):
            child = tree.splits.records[split].left + side
            out.depth[child] = out.depth[node] + 1
            low, high = (middle, stop) if side else (start, middle)
            top = _visit_node(tree, data, classify, child, low, high, stack, top, out)


@noinline
def _visit_node(
    tree: TreeArrays, data: ScoredRows, classify: bool, node: int, start: int, stop: int,
    stack: Array, top: int, out: NodeSums,
) -> int:  # fmt: skip
    """Sum `data.rows[start:stop]` for `node`, push its splits, and return the stack's new `top`."""
    sums = out.sums[node]
    for i in range(start, stop):
        target, weight = data.target[data.rows[i]], data.weight[data.rows[i]]
        if classify:
            sums[int(target)] += weight
        else:
            residual = target - tree.values[node, 0]
            sums[WEIGHT] += weight
            sums[RESIDUAL] += weight * residual
            sums[SQUARES] += weight * residual * residual
            sums[ABSOLUTE] += weight * abs(residual)
    if classify:
        sums[-1] = stop - start
    for i in range(tree.nodes[node].n_splits):
        stack[top, 0], stack[top, 1] = node, tree.nodes[node].first_split + i
        stack[top, 2], stack[top, 3] = start, stop
        top += 1
    return top


@kernel
def measure_subtrees(
    tree: TreeArrays, param_sets: Array, nodes: NodeSums, statistic: int, positive: int,
    subtree: Subtree, heap: LeafHeap, results: Array,
) -> None:  # fmt: skip
    """Add to `results[i]` the leaf count, depth and `statistic` of `param_sets[i]`'s subtree.

    Losses are weighted sums. CONFUSION is, for each predicted class, the weight of the correct
    rows, the weight of all rows, and their number. ABSOLUTE_ERROR holds only without shrinkage.
    `positive` is the positive class of a curve; `subtree` and `heap` are scratch space.
    """
    for i in range(len(param_sets)):
        is_shrunk, result, n_leaves = param_sets[i].shrinkage > 0, results[i], 0
        for position in range(extract_subtree(tree, param_sets[i], subtree)):
            if subtree.split[position] < 0:
                node = subtree.node[position]
                value = subtree.value[position] if is_shrunk else tree.values[node]
                result[1] = max(result[1], nodes.depth[node])
                if statistic >= AUC:
                    heap.node[n_leaves], heap.key[n_leaves] = node, value[positive]
                else:
                    _add_leaf(statistic, value, tree.values[node, 0], nodes.sums[node], result[2:])
                n_leaves += 1
        result[0] = n_leaves
        if statistic >= AUC:
            result[2] = _compute_area(statistic, nodes.sums, positive, heap, n_leaves)


@inline
def _add_leaf(statistic: int, value: Array, raw_value: float, sums: Array, totals: Array) -> None:
    n_classes = len(value)
    if statistic == CONFUSION:
        predicted, weight = 0, 0.0
        for k in range(n_classes):
            weight += sums[k]
            if value[k] > value[predicted]:
                predicted = k
        totals[predicted] += sums[predicted]
        totals[n_classes + predicted] += weight
        totals[2 * n_classes + predicted] += sums[n_classes]
    elif statistic == LOG_LOSS:
        for k in range(n_classes):
            if sums[k]:
                clipped = min(max(value[k], _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
                totals[0] -= sums[k] * math.log(clipped)
    elif statistic == BRIER:
        squares = 0.0
        for k in range(n_classes):
            squares += value[k] * value[k]
        for k in range(n_classes):
            totals[0] += sums[k] * (squares - 2 * value[k] + 1)
    elif statistic == SQUARED_ERROR:
        shift = value[0] - raw_value
        totals[0] += sums[SQUARES] + shift * (shift * sums[WEIGHT] - 2 * sums[RESIDUAL])
    elif statistic == ABSOLUTE_ERROR:
        totals[0] += sums[ABSOLUTE]


@noinline
def _compute_area(statistic: int, sums: Array, positive: int, heap: LeafHeap, size: int) -> float:
    """Integrate the ROC or precision-recall curve. Leaves of equal probability are one step."""
    for index in range(size // 2 - 1, -1, -1):
        _sift_down(heap, index, size, heap.key[index], heap.node[index])
    area = tp = fp = previous_tp = previous_fp = 0.0  # Weights of true and false positives.
    for last in range(size - 1, -1, -1):
        probability, node = heap.key[0], heap.node[0]
        _sift_down(heap, 0, last, heap.key[last], heap.node[last])
        for k in range(sums.shape[1] - 1):
            if k == positive:
                tp += sums[node, k]
            else:
                fp += sums[node, k]
        if last == 0 or heap.key[0] != probability:
            if statistic == AUC:
                area += (fp - previous_fp) * (tp + previous_tp) / 2
            elif tp > previous_tp:
                area += (tp - previous_tp) * tp / (tp + fp)
            previous_tp, previous_fp = tp, fp
    return area / tp / fp if statistic == AUC else area / tp


@noinline
def _sift_down(heap: LeafHeap, index: int, size: int, key: float, node: int) -> None:
    """Store `key` and `node` at `index` or below it, restoring the heap order."""
    while 2 * index + 1 < size:
        child = 2 * index + 1
        if child + 1 < size:
            child += heap.key[child + 1] > heap.key[child]
        if heap.key[child] <= key:
            break
        heap.key[index], heap.node[index] = heap.key[child], heap.node[child]
        index = child
    heap.key[index], heap.node[index] = key, node


@kernel
def sum_absolute_errors(tree: TreeArrays, data: ScoredRows, subtree: Subtree) -> float:
    """Route each row through a `subtree` with shrinkage, whose error no node sums determine."""
    total = 0.0
    for row in data.rows:
        position = 0
        while subtree.split[position] >= 0:
            left = goes_left(tree.splits, subtree.split[position], data.matrix, row)
            position = subtree.left[position] + 1 - left
        total += data.weight[row] * abs(data.target[row] - subtree.value[position, 0])
    return total
