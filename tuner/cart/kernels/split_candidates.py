"""Tracking a node's best split for every leaf size at once.

A candidate's score is its gain as a fraction of the node's loss, quantized to `MAX_SCORE` steps so
that rounding errors cannot separate equal gains. It must score strictly more than the best so far,
so ties go to the candidate evaluated first: the lowest column, then the lowest threshold.

A candidate is valid for every leaf size up to that of its smaller child, so `min_scores`, the
relative gain to exceed, falls as the leaf size rises. Scans reject most candidates against it.
"""

import numpy as np

from tuner.cart.kernels.jit import cold, inline, signed, unsigned
from tuner.cart.kernels.workspace import Record, Workspace
from tuner.cart.splits import Array

MAX_SCORE = 2.0**36


@cold
def clear_candidates(work: Workspace, node: Record) -> None:
    for index in range(node.last_size + 1):
        work.scratch.min_scores[index] = -np.inf if index >= node.first_size else np.inf
        work.scratch.best[index].score = -1.0


@inline
def lookup_size(size_indices: Array, max_size: int, n_left: int, n_rows: int) -> int:
    """Return the index of the largest leaf size, up to `max_size`, that both children satisfy."""
    return unsigned(size_indices[unsigned(min(n_left, n_rows - n_left, max_size))])


@inline
def find_size_index(work: Workspace, node: Record, n_left: int) -> int:
    """Call `lookup_size` for `node`. Loops over rows load its arguments once instead."""
    max_size = work.inputs.leaf_sizes[node.last_size]
    return lookup_size(work.inputs.size_indices, max_size, n_left, node.n_rows)


@inline
def update_best_split(work: Workspace, node: Record, n_left: int, weight: int, gain: float) -> None:
    """Record `node.candidate` if it is best. Its left child has `weight`; `gain` is relative."""
    if min(weight, node.weight - weight) < node.min_weight:
        return
    min_scores, new = work.scratch.min_scores, node.candidate
    index = signed(find_size_index(work, node, n_left))
    gain = min(max(gain, 0.0), 1.0)
    score = np.floor(gain * node.gain_factor * MAX_SCORE + 0.5) - node.score_penalty
    # Offset min_score between two quantized scores, so that a scan's pre-check rejects most ties.
    min_score = (score + 0.25) / MAX_SCORE
    if min_score > min_scores[unsigned(index)]:
        best = work.scratch.best[unsigned(index)]
        best.column, best.variant, best.midpoint = new.column, new.variant, new.midpoint
        best.n_left, best.score, best.relative_gain = n_left, score, gain if score else 0.0
        while min_scores[unsigned(index)] < min_score:
            min_scores[unsigned(index)] = min_score
            index -= 1


@inline
def check_monotonic(node: Record, left: float, right: float) -> bool:
    """Return whether children with these scaled values are allowed, and store their midpoint."""
    offset, scale = node.target_offset, node.target_scale
    left, right, slack = offset + scale * left, offset + scale * right, scale * 1e-12
    node.candidate.midpoint = left / 2 + right / 2
    ok = node.min_value - slack <= min(left, right) and max(left, right) <= node.max_value + slack
    return bool(ok and (left - right) * node.direction <= slack)
