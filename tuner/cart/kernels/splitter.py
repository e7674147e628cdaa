"""Finding a node's best splits: sample columns, order each one's rows, and scan them.

A column's order has variants: missing values last or first for a numeric column, and the subset of
categories, if any, for a categorical one. A candidate stores only its column, variant and left row
count, from which `order_rows` rebuilds the same order when the split is applied.
"""

import math

from tuner.cart.kernels.binary_features import evaluate_binary_feature, sum_binary_features
from tuner.cart.kernels.jit import cold, inline, macro, noinline, signed, unsigned
from tuner.cart.kernels.matrix import read_cell
from tuner.cart.kernels.node_statistics import get_indices, get_rows
from tuner.cart.kernels.scan_categories import find_segments, order_categories, scan_categories
from tuner.cart.kernels.scan_classes import scan_class_counts, scan_class_weights
from tuner.cart.kernels.scan_medians import scan_medians
from tuner.cart.kernels.scan_subsets import scan_subsets
from tuner.cart.kernels.scan_sums import scan_sums
from tuner.cart.kernels.sorted_indices import (
    MISSING_RANK,
    POSITION,
    SortBuffers,
    bisect_rank,
    copy_entries,
    sort_ties,
)
from tuner.cart.kernels.split_candidates import clear_candidates
from tuner.cart.kernels.workspace import ABSOLUTE_ERROR, MAX_SUBSET_GROUPS, Record, Workspace
from tuner.cart.splits import Array

MISSING_LAST, MISSING_FIRST = 0, 1


@inline
def hash_seed(seed: int, salt: int) -> int:
    """Return a non-negative SplitMix64 hash of `seed` and `salt`."""
    state = unsigned(seed) + unsigned(salt) * unsigned(0x9E3779B97F4A7C15)
    state = (state ^ (state >> unsigned(30))) * unsigned(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> unsigned(27))) * unsigned(0x94D049BB133111EB)
    return signed((state ^ (state >> unsigned(31))) >> unsigned(1))


@inline
def _may_vary(work: Workspace, node: Record, column: int) -> bool:
    """Return False for a constant column. If all columns are sampled, True may be a guess."""
    if work.inputs.slots[column]:
        indices = get_indices(work, node, column)
        return bool(indices[0] >> 32 != indices[node.n_rows - 1] >> 32)
    if work.config.max_features == work.inputs.matrix.n_columns:
        return True
    rows = get_rows(work, node)
    first = read_cell(work.inputs.matrix, rows[0] >> 32, column)
    for row in rows:
        value = read_cell(work.inputs.matrix, row >> 32, column)
        if value != first and not (math.isnan(value) and math.isnan(first)):
            return True
    return False


@cold
def _sort_column(work: Workspace, node: Record, column: int) -> None:
    """Sort a column that is not presorted into slot 0, which the next such column overwrites."""
    indices, scratch = get_indices(work, node, column), work.scratch
    for position in range(node.n_rows):
        indices[position] = position
    values, counts = scratch.float_buffer, scratch.digit_counts
    buffers = SortBuffers(values, scratch.projected, scratch.buffer, counts)
    sort_ties(work.inputs.matrix, column, get_rows(work, node), indices, buffers)


@cold
def sample_columns(work: Workspace, node: Record) -> None:
    """Sample `max_features` columns, and list those that vary in `sampled_columns`, ascending.

    If none varies, one that does is sampled instead. The sample depends only on `node.seed`.
    """
    sampled, n_columns = work.scratch.sampled_columns, work.inputs.matrix.n_columns
    n_needed, n_sampled = work.config.max_features, 0
    for column in range(n_columns):
        n_rest = n_columns - column
        if n_needed == n_rest or (hash_seed(node.seed, column + 3) >> 32) * n_rest < n_needed << 31:
            n_needed -= 1
            sampled[n_sampled] = column
            n_sampled += _may_vary(work, node, column)
    if n_sampled == 0 and work.config.max_features < n_columns:
        for column in range(n_columns):
            sampled[n_sampled] = column
            n_sampled += _may_vary(work, node, column)
        if n_sampled:
            sampled[0], n_sampled = sampled[hash_seed(node.seed, signed(0)) % n_sampled], 1
    work.state.n_sampled = n_sampled


@noinline
def _order_missing_first(work: Workspace, indices: Array) -> None:
    n_present = bisect_rank(indices, MISSING_RANK - 1)
    # Missing values take the lowest rank: MISSING_LAST covers the split that isolates them.
    missing, reordered, lowest = indices[n_present:], work.scratch.reordered, indices[0] & ~POSITION
    for i in range(len(missing)):
        reordered[i] = lowest | (missing[i] & POSITION)
    copy_entries(indices[:n_present], reordered[len(missing) :])


@macro
def order_rows(work: Workspace, node: Record, column: int, variant: int) -> Array:
    """Return the sorted indices of which a candidate with `column` and `variant` is a prefix."""
    if work.inputs.slots[column] == 0:
        _sort_column(work, node, column)
    indices = get_indices(work, node, column)
    if work.inputs.is_category[column]:
        order_categories(work, node, indices, find_segments(work, indices)[0], variant)
    elif variant == MISSING_FIRST:
        _order_missing_first(work, indices)
    else:
        return indices
    return work.scratch.reordered[: node.n_rows]


@inline
def scan_indices(work: Workspace, node: Record, indices: Array, direction: int) -> None:
    """Evaluate every prefix of `indices` as a split, under the monotonic constraint `direction`."""
    node.direction = direction
    if node.n_classes > 2 and work.config.weighted:
        scan_class_weights(work, node, indices)
    elif node.n_classes > 2:
        scan_class_counts(work, node, indices)
    elif work.config.criterion == ABSOLUTE_ERROR:
        scan_medians(work, node, indices)
    else:
        scan_sums(work, node, indices)


@inline
def has_perfect_split(work: Workspace, node: Record) -> bool:
    """Return whether every leaf size has a split with pure children, which none can exceed."""
    return bool(work.scratch.min_scores[node.last_size] > 1)


@cold
def search_columns(work: Workspace, node: Record) -> None:
    """Fill `best` from the sampled columns. The node's statistics must be current."""
    clear_candidates(work, node)
    inputs, candidate, reordered = (
        work.inputs,
        node.candidate,
        work.scratch.reordered[: node.n_rows],
    )
    node.gain_factor = 1.0
    if len(inputs.binary_features.starts):
        sum_binary_features(work, node)
    for column in work.scratch.sampled_columns[: work.state.n_sampled]:
        if has_perfect_split(work, node):
            return
        candidate.column, candidate.variant = column, MISSING_LAST
        if inputs.binary_features.minority_side[column]:
            evaluate_binary_feature(work, node, column)
            continue
        if inputs.slots[column] == 0:
            _sort_column(work, node, column)
        indices = get_indices(work, node, column)
        if indices[0] >> 32 == indices[node.n_rows - 1] >> 32:
            continue
        if inputs.is_category[column]:
            n_segments, n_groups = find_segments(work, indices)
            if node.n_classes > 2 and n_groups <= MAX_SUBSET_GROUPS:
                scan_subsets(work, node, indices, n_segments, n_groups)
                continue
            if work.config.criterion != ABSOLUTE_ERROR:
                scan_categories(work, node, indices, n_segments)
                continue
            order_categories(work, node, indices, n_segments, candidate.variant)
            indices = reordered
        scan_indices(work, node, indices, inputs.monotonic[column])
        if indices[node.n_rows - 1] >> 32 == MISSING_RANK:
            candidate.variant = MISSING_FIRST
            _order_missing_first(work, indices)
            scan_indices(work, node, reordered, inputs.monotonic[column])
