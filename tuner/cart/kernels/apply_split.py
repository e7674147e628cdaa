"""Applying a candidate: writing its `SPLIT` record, and partitioning the node's sorted indices.

The record routes every training row to the child that the candidate's prefix assigns it to. The
partition is stable and renumbers positions, so each child's indices are sorted and local to it.
"""

import math

from tuner.cart.kernels.decimals import choose_threshold
from tuner.cart.kernels.jit import cold, inline, noinline, signed, unsigned
from tuner.cart.kernels.matrix import read_cell
from tuner.cart.kernels.node_statistics import get_indices, get_rows
from tuner.cart.kernels.sorted_indices import MISSING_RANK, POSITION, copy_entries
from tuner.cart.kernels.splitter import MISSING_FIRST
from tuner.cart.kernels.traversal import project_row
from tuner.cart.kernels.workspace import Record, Workspace
from tuner.cart.splits import CATEGORY, NUMERIC, OBLIQUE, SEVERAL_FEATURES, Array

# Enough to round a midpoint of 1.9000000000000001 to 1.9, and no more.
_PRECISION = 1e-13


@inline
def _write_numeric_split(work: Workspace, node: Record, indices: Array, split: Record) -> None:
    rows, column, n_left = get_rows(work, node), node.candidate.column, node.candidate.n_left
    low = read_cell(work.inputs.matrix, rows[indices[n_left - 1] & POSITION] >> 32, column)
    high = read_cell(work.inputs.matrix, rows[indices[n_left] & POSITION] >> 32, column)
    split.kind = NUMERIC
    split.threshold = math.inf if math.isnan(high) else choose_threshold(low, high, _PRECISION)
    if node.candidate.variant == MISSING_FIRST:
        split.missing_left = True
    elif indices[node.n_rows - 1] >> 32 != MISSING_RANK:
        split.missing_left = 2 * n_left > node.n_rows


@inline
def _write_category_split(work: Workspace, node: Record, split: Record) -> None:
    rows, state, column = get_rows(work, node), work.state, node.candidate.column
    split.kind, split.start, previous = CATEGORY, state.n_categories, -1
    for entry in get_indices(work, node, column):
        if entry >> 32 != previous and not work.scratch.destination[entry & POSITION] & 1:
            if entry >> 32 == MISSING_RANK:
                split.missing_left = True
            else:
                code = read_cell(work.inputs.matrix, rows[entry & POSITION] >> 32, column)
                work.outputs.categories[state.n_categories] = int(code)
                state.n_categories += 1
        previous = entry >> 32
    split.stop = state.n_categories


@inline
def _write_oblique_split(work: Workspace, node: Record, indices: Array, split: Record) -> None:
    rows, state, n_left = get_rows(work, node), work.state, node.candidate.n_left
    terms = work.scratch.oblique_terms[: state.n_oblique_terms]
    # Rows of equal rank are unordered, so any of them may be the closest to the threshold.
    low, high = -math.inf, math.inf
    for i in range(node.n_rows):
        if indices[i] >> 32 == indices[n_left - (i < n_left)] >> 32:
            value = project_row(terms, work.inputs.matrix, rows[indices[i] & POSITION] >> 32)
            low, high = (max(low, value), high) if i < n_left else (low, min(high, value))
    split.kind, split.feature, split.start = OBLIQUE, SEVERAL_FEATURES, state.n_terms
    split.threshold = choose_threshold(low, high, 1e-2)
    for term in terms:
        work.outputs.terms[state.n_terms] = term
        state.n_terms += 1
    split.stop = state.n_terms


@cold
def write_split(work: Workspace, node: Record, indices: Array, split: Record) -> int:
    """Fill `split` and `destination` for `node.candidate`. Return the left child's row count."""
    column, n_left, flip = node.candidate.column, node.candidate.n_left, False
    split.feature, split.missing_left, split.start, split.stop = column, False, 0, 0
    split.threshold = 0.0
    is_category = column != SEVERAL_FEATURES and work.inputs.is_category[column]
    if is_category:
        # Unlisted categories go right, so that child gets the pool, or else the most rows.
        pool_start = work.state.pool_start
        flip = pool_start < n_left if pool_start >= 0 else 2 * n_left > node.n_rows
    assign_sides(work, indices, n_left, int(flip))
    if is_category:
        _write_category_split(work, node, split)
    elif column == SEVERAL_FEATURES:
        _write_oblique_split(work, node, indices, split)
    else:
        _write_numeric_split(work, node, indices, split)
    return int(node.n_rows - n_left if flip else n_left)


@noinline
def assign_sides(work: Workspace, indices: Array, n_prefix: int, prefix_side: int) -> None:
    """Write each row's `destination`: twice its position in its child, plus one on the right."""
    destination, n_right = work.scratch.destination, 0
    for i in range(len(indices)):
        destination[indices[i] & POSITION] = prefix_side ^ (i >= n_prefix)
    for position in range(len(indices)):
        side = signed(destination[position])
        child_position = position - n_right + side * (2 * n_right - position)
        destination[position] = 2 * child_position + side
        n_right += side


@noinline
def partition_indices(work: Workspace, node: Record, start: int, first_slot: int) -> None:
    """Write the left child's indices at `start` and the right's next, from `first_slot` on."""
    scratch = work.scratch
    destinations, buffer, slots = scratch.destination, scratch.buffer, scratch.sorted_indices
    for slot in range(first_slot, len(slots)):
        source = slots[slot, node.start : node.start + node.n_rows]
        children = slots[slot, start : start + node.n_rows]
        if source[0] >> 32 == source[node.n_rows - 1] >> 32 and slot < len(slots) - 1:
            # A constant column is never scanned, so its positions may become stale.
            if start != node.start:
                copy_entries(source, children)
            continue
        n_right = 0
        for i in range(len(source)):
            destination = signed(destinations[source[i] & POSITION])
            entry = (source[i] & ~POSITION) | (destination >> 1)
            # Writing to both sides is cheaper than an unpredictable branch.
            children[unsigned(i - n_right)] = entry
            buffer[unsigned(n_right)] = entry
            n_right += destination & 1
        copy_entries(buffer[:n_right], children[node.n_rows - n_right :])


@noinline
def init_children(node: Record, start: int, n_left: int, left: Record, right: Record) -> None:
    """Turn `left` and `right`, copies of `node`, into its children with indices from `start`."""
    left.free_start = right.free_start = max(node.free_start, start + node.n_rows)
    left.start, right.start = start, start + n_left
    left.n_rows, right.n_rows = n_left, node.n_rows - n_left
    left.depth = right.depth = node.depth + 1
