"""The cost-complexity pruning path of a fitted tree."""

import heapq

import numpy as np

from tuner.cart.kernels.subtree_extraction import GAIN_TOLERANCE
from tuner.cart.splits import NO_NODE, Array
from tuner.cart.tree import Tree


def compute_pruning_path(tree: Tree) -> tuple[Array, Array]:
    """Return each `ccp_alpha` that prunes a subtree, and the leaves' total impurity after it.

    From the leaves up, each subtree keeps a heap of its pruning steps as (-alpha, gain, n_splits).
    A node merges the steps that would follow its own, since pruning it removes their splits too.
    """
    gains = (tree.splits.records["gain"] * tree.impurity[0]).tolist()
    heaps: dict[int, list[tuple[float, float, int]]] = {}
    internal = np.flatnonzero(tree.children_left != NO_NODE)[::-1]
    for node, left in zip(internal.tolist(), tree.children_left[internal].tolist(), strict=True):
        smaller, heap = sorted((heaps.pop(left, []), heaps.pop(left + 1, [])), key=len)
        for step in smaller:
            heapq.heappush(heap, step)
        gain, n_splits = gains[node], 1
        while heap and -heap[0][0] * (1 + GAIN_TOLERANCE) >= gain / n_splits:
            _, step_gain, step_splits = heapq.heappop(heap)
            gain, n_splits = gain + step_gain, n_splits + step_splits
        heapq.heappush(heap, (-gain / n_splits, gain, n_splits))
        heaps[node] = heap
    steps = np.array([(0.0, 0.0, 0), *sorted(heaps.get(0, []), reverse=True)])
    leaves = tree.children_left == NO_NODE
    fractions = tree.weighted_n_node_samples[leaves] / tree.weighted_n_node_samples[0]
    return np.abs(steps[:, 0]), fractions @ tree.impurity[leaves] + np.cumsum(steps[:, 1])
