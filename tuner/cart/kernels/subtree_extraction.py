"""Extracting the tree of one parameter set from a maximal tree.

A walk from the root takes each split that the limits allow; pruning and shrinkage follow. The time
is proportional to the nodes visited, and the result is the tree that a direct fit gives.
"""

from typing import NamedTuple

import numpy as np

from tuner.cart.kernels.heap import push_key, replace_min
from tuner.cart.kernels.jit import inline, kernel, unsigned
from tuner.cart.kernels.workspace import Record
from tuner.cart.splits import NO_NODE, Array, Splits

UNLIMITED = (1 << 31) - 1
GAIN_TOLERANCE = 1e-9  # Gains with a smaller relative difference count as equal.

SUBTREE_PARAMS = np.dtype(
    [
        ("min_samples_leaf", "i8"),
        ("max_depth", "i8"),
        ("min_samples_split", "i8"),
        ("min_impurity_decrease", "f8"),
        ("max_leaf_nodes", "i8"),
        ("ccp_alpha", "f8"),
        ("shrinkage", "f8"),
    ]
)


class TreeArrays(NamedTuple):
    """A maximal tree: `NODE` records, each node's value before shrinkage, and the splits."""

    nodes: Array
    values: Array
    splits: Splits


class Subtree(NamedTuple):
    """A subtree's nodes by position: children follow their parent, and siblings are adjacent.

    `node` and `split` index the maximal tree, and `left` is the left child's position. The last
    two are -1 at a leaf. `value` is written only under shrinkage. The rest is scratch space.
    """

    node: Array
    split: Array
    left: Array
    value: Array
    depth: Array
    queue: Array
    net_gain: Array


def allocate_subtree(tree: TreeArrays) -> Subtree:
    """Allocate arrays that can hold any subtree of `tree`."""
    size = min(len(tree.nodes), 2 * int(tree.nodes["n_rows"][0]))
    node, split, left, depth = (np.empty(size, np.int32) for _ in range(4))
    value = np.empty((size, tree.values.shape[1]))
    return Subtree(node, split, left, value, depth, np.empty(size, np.int64), np.empty(size))


@inline
def has_min_gain(gain: float, root_impurity: float, min_impurity_decrease: float) -> bool:
    return gain * root_impurity * (1 + GAIN_TOLERANCE) >= min_impurity_decrease


@inline
def compute_priority(gain: float) -> int:
    """Round `gain`, which is in [0, 1], to a non-negative 32-bit key for best-first order."""
    bits = np.float64(gain + 2.0**-127).view(np.int64) - ((1023 - 127) << 52)
    return int((bits + (1 << 26)) >> 27)


@inline
def _find_split(tree: TreeArrays, params: Record, node: int, depth: int) -> int:
    """Return the index of the split that `params` selects at `node`, or `NO_NODE`."""
    nodes, splits, record = tree.nodes, tree.splits.records, tree.nodes[unsigned(node)]
    if depth >= params.max_depth or record.n_rows < params.min_samples_split:
        return NO_NODE
    for index in range(record.first_split + record.n_splits - 1, record.first_split - 1, -1):
        split = splits[unsigned(index)]
        n_left = nodes[unsigned(split.left)].n_rows
        if min(n_left, record.n_rows - n_left) >= params.min_samples_leaf:
            is_allowed = has_min_gain(split.gain, nodes[0].impurity, params.min_impurity_decrease)
            return index if is_allowed else NO_NODE
    return NO_NODE


@inline
def _select_nodes(tree: TreeArrays, params: Record, out: Subtree) -> int:
    """Take the allowed splits breadth first, or best first under `max_leaf_nodes`."""
    splits, queue, best_first = tree.splits.records, out.queue, params.max_leaf_nodes < UNLIMITED
    out.node[0] = out.depth[0] = 0
    n_nodes, n_visited, n_queued = 1, 0, 0
    while True:
        if n_visited < n_nodes:
            position, n_visited = n_visited, n_visited + 1
            index = _find_split(tree, params, out.node[position], out.depth[position])
            out.split[position] = out.left[position] = NO_NODE
            if index == NO_NODE:
                continue
            if best_first:
                push_key(queue, n_queued, (-compute_priority(splits[index].gain) << 31) + position)
                n_queued += 1
                continue
        elif n_queued and n_nodes < 2 * params.max_leaf_nodes - 1:
            position, n_queued = queue[0] & UNLIMITED, n_queued - 1
            replace_min(queue, n_queued, queue[n_queued])
            index = _find_split(tree, params, out.node[position], out.depth[position])
        else:
            return n_nodes
        out.split[position], out.left[position] = index, n_nodes
        out.node[n_nodes], out.node[n_nodes + 1] = splits[index].left, splits[index].left + 1
        out.depth[n_nodes] = out.depth[n_nodes + 1] = out.depth[position] + 1
        n_nodes += 2


@inline
def _prune_nodes(tree: TreeArrays, alpha: float, out: Subtree, n_nodes: int) -> int:
    """Remove each branch that gains at most `alpha` per split. Return the new number of nodes."""
    splits, net_gain, root_impurity = tree.splits.records, out.net_gain, tree.nodes[0].impurity
    for i in range(n_nodes - 1, -1, -1):
        left, net_gain[i] = out.left[i], 0.0
        if left != NO_NODE:
            gain = splits[out.split[i]].gain * root_impurity - alpha * (1 + GAIN_TOLERANCE)
            net_gain[i] = max(gain + net_gain[left] + net_gain[left + 1], 0.0)
    # A node is removed by clearing its `node`; `depth` is reused for each one's new position.
    n_kept = 0
    for i in range(n_nodes):
        left = out.left[i]
        if left != NO_NODE and (net_gain[i] == 0 or out.node[i] == NO_NODE):
            out.node[left] = out.node[left + 1] = out.left[i] = out.split[i] = NO_NODE
        out.depth[i] = n_kept
        n_kept += out.node[i] != NO_NODE
    for i in range(n_nodes):
        if out.node[i] != NO_NODE:
            position, left = out.depth[i], out.left[i]
            out.node[position], out.split[position] = out.node[i], out.split[i]
            out.left[position] = NO_NODE if left == NO_NODE else out.depth[left]
    return n_kept


@inline
def _shrink_values(tree: TreeArrays, shrinkage: float, out: Subtree, n_nodes: int) -> None:
    """Divide each step from parent to child by `1 + shrinkage / parent's row count`."""
    values, shrunk = tree.values, out.value
    for k in range(values.shape[1]):
        shrunk[0, k] = values[0, k]
    for i in range(n_nodes):
        left, node = out.left[i], out.node[i]
        if left == NO_NODE:
            continue
        factor = 1 / (1 + shrinkage / tree.nodes[node].n_rows)
        for child in range(left, left + 2):
            for k in range(values.shape[1]):
                # In this order nothing overflows, and no probability rounds to below zero.
                inherited = shrunk[i, k] - values[node, k] * factor
                shrunk[child, k] = inherited + values[out.node[child], k] * factor


@kernel
def extract_subtree(tree: TreeArrays, params: Record, out: Subtree) -> int:
    """Write the subtree of one `SUBTREE_PARAMS` record to `out`. Return its number of nodes."""
    n_nodes = _select_nodes(tree, params, out)
    if params.ccp_alpha > 0:
        n_nodes = _prune_nodes(tree, params.ccp_alpha, out, n_nodes)
    if params.shrinkage > 0:
        _shrink_values(tree, params.shrinkage, out, n_nodes)
    return n_nodes
