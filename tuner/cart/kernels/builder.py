"""Building a maximal tree depth first, for several leaf sizes at once.

A node belongs to a range of leaf sizes. Where their best splits differ, the tree forks: each split
is applied to its own copy of the node's sorted indices, the last of them in place.

Under `max_leaf_nodes`, a split's priority bound is the lowest gain on its path from the root.
Best-first order takes splits with a higher bound earlier, so a split is skipped once there are
enough of those to fill the tree.
"""

from tuner.cart.kernels.apply_split import init_children, partition_indices, write_split
from tuner.cart.kernels.heap import push_key, replace_min
from tuner.cart.kernels.jit import get_reference, inline, kernel, macro, signed
from tuner.cart.kernels.lookahead import search_lookahead
from tuner.cart.kernels.node_statistics import compute_statistics
from tuner.cart.kernels.oblique import MIN_OBLIQUE_ROWS, fit_projection
from tuner.cart.kernels.splitter import (
    has_perfect_split,
    hash_seed,
    order_rows,
    sample_columns,
    scan_indices,
    search_columns,
)
from tuner.cart.kernels.subtree_extraction import compute_priority, has_min_gain
from tuner.cart.kernels.workspace import ENTROPY, Record, Workspace
from tuner.cart.splits import NO_NODE, SEVERAL_FEATURES, Array

# Why `build_tree` returned: it is done, lets Python handle signals, or needs an array enlarged.
DONE, PAUSED, NEEDS_NODES, NEEDS_CATEGORIES, NEEDS_TERMS, NEEDS_INDICES = range(6)
_CELLS_BETWEEN_PAUSES = 1 << 26
# An oblique split's gain is multiplied by this when it is compared with splits on one column.
_OBLIQUE_GAIN_FACTOR = 0.95


@inline
def _may_split(work: Workspace, node: Record) -> bool:
    min_rows = max(work.config.min_samples_split, 2 * work.inputs.leaf_sizes[node.first_size])
    return bool(node.depth < work.config.max_depth and node.n_rows >= min_rows)


@inline
def _write_node(work: Workspace, node: Record) -> None:
    record, value = work.outputs.nodes[node.id], work.outputs.values[node.id]
    record.impurity = compute_statistics(work, node, value)
    record.weight = node.weight * node.weight_unit * work.config.weight_unit
    record.n_rows, record.first_split, record.n_splits = node.n_rows, work.state.n_splits, 0
    last = len(value) - 1
    clipped = min(max(value[last], node.min_value), node.max_value)
    if clipped != value[last]:
        value[0] = 1 - clipped if work.config.criterion <= ENTROPY else clipped
        value[last] = clipped


@inline
def _admit_split(work: Workspace, node: Record, gain: float) -> bool:
    """Return whether best-first order may reach a split with `gain`, and record its bound if so."""
    priorities, state = work.scratch.priorities, work.state
    if len(priorities) == 0:
        return True
    node.priority_bound = min(node.priority_bound, compute_priority(gain))
    if state.n_priorities < len(priorities):
        push_key(priorities, state.n_priorities, node.priority_bound)
        state.n_priorities += 1
        return True
    if node.priority_bound < priorities[0]:
        return False
    replace_min(priorities, len(priorities), node.priority_bound)
    return True


@inline
def _push_splits(work: Workspace, node: Record) -> None:
    """Replace `node` on the stack by one task for each distinct best split."""
    state, record, stack = work.state, work.outputs.nodes[node.id], work.scratch.stack
    template, first_size, score = state.n_tasks, node.first_size, -1.0
    for index in range(node.last_size, first_size - 1, -1):
        best = work.scratch.best[index]
        # Of two equal scores, the one for the smaller size can only have been evaluated first.
        if best.score < 0 or best.score < score:
            continue
        score, gain = best.score, best.relative_gain * node.relative_loss
        if record.n_splits:
            stack[state.n_tasks - 1].first_size = index + 1
        elif not (
            has_min_gain(gain, work.outputs.nodes[0].impurity, work.config.min_impurity_decrease)
            and _admit_split(work, node, gain)
        ):
            continue
        stack[state.n_tasks] = stack[template]
        task = stack[state.n_tasks]
        task.first_size, task.last_size, task.candidate = first_size, index, best
        task.split, task.in_place = state.n_splits, record.n_splits == 0
        work.outputs.splits[task.split].gain = gain
        state.n_tasks += 1
        state.n_splits += 1
        record.n_splits += 1


@inline
def _bound_children(work: Workspace, node: Record, left: Record, right: Record) -> None:
    column = node.candidate.column
    direction = 0 if column == SEVERAL_FEATURES else work.inputs.monotonic[column]
    midpoint = min(max(node.candidate.midpoint, node.min_value), node.max_value)
    if direction > 0:
        left.max_value = right.min_value = midpoint
    elif direction < 0:
        left.min_value = right.max_value = midpoint


@macro
def _restore_order(work: Workspace, node: Record) -> Array:
    """Rebuild the sorted indices of which `node.candidate` is a prefix."""
    state, column = work.state, node.candidate.column
    is_oblique = column == SEVERAL_FEATURES
    if (is_oblique or work.inputs.is_category[column]) and state.statistics_node != node.id:
        compute_statistics(work, node, work.outputs.values[state.n_nodes])
    if not is_oblique:
        return order_rows(work, node, column, node.candidate.variant)
    if state.oblique_node != node.id:
        sample_columns(work, node)
        fit_projection(work, node)
    return work.scratch.projected[: node.n_rows]


@inline
def _split_node(work: Workspace, node: Record) -> None:
    """Apply `node.candidate`, and replace `node` on the stack by its children."""
    state, stack, split = work.state, work.scratch.stack, work.outputs.splits[node.split]
    n_left = write_split(work, node, _restore_order(work, node), split)
    start, top = node.start if node.in_place else node.free_start, state.n_tasks
    stack[top + 1] = stack[top + 2] = node
    node = stack[top + 2]
    # The smaller child goes on top, which keeps the stack's height logarithmic.
    left_is_smaller = 2 * n_left <= node.n_rows
    left, right = stack[top + left_is_smaller], stack[top + 1 - left_is_smaller]
    init_children(node, start, n_left, left, right)
    _bound_children(work, node, left, right)
    left.id, right.id = state.n_nodes, state.n_nodes + 1
    left.seed, right.seed = hash_seed(node.seed, signed(1)), hash_seed(node.seed, signed(2))
    left.split, right.split, split.left = NO_NODE, NO_NODE, left.id
    # Leaves need only their rows, which are in the last slot.
    first_slot = 1 if _may_split(work, stack[top]) else len(work.scratch.sorted_indices) - 1
    partition_indices(work, node, start, first_slot)
    state.n_nodes += 2
    state.n_tasks += 2


@inline
def _check_capacity(work: Workspace, node: Record) -> int:
    """Return the `NEEDS_*` status of an array that is too short for this task, or `DONE`."""
    state, outputs, scratch = work.state, work.outputs, work.scratch
    if 2 * (state.n_splits + len(work.inputs.leaf_sizes)) + 2 > len(outputs.nodes):
        return NEEDS_NODES
    if state.n_categories + len(scratch.segments) > len(outputs.categories):
        return NEEDS_CATEGORIES
    if state.n_terms + len(scratch.oblique_terms) > len(outputs.terms):
        return NEEDS_TERMS
    needs_copy = work.config.lookahead or (node.split != NO_NODE and not node.in_place)
    is_full = node.free_start + node.n_rows > scratch.sorted_indices.shape[1]
    return NEEDS_INDICES if needs_copy and is_full else DONE


@kernel
def build_tree(workspace: Workspace) -> int:
    """Run the tasks on the stack, and return a status. Call again unless it is `DONE`."""
    work: Workspace = get_reference(workspace)
    state, n_cells = work.state, 0
    while state.n_tasks:
        node = work.scratch.stack[state.n_tasks - 1]
        status = _check_capacity(work, node)
        if status != DONE or n_cells > _CELLS_BETWEEN_PAUSES:
            return max(status, PAUSED)
        n_cells += node.n_rows * work.inputs.matrix.n_columns
        state.n_tasks -= 1
        if node.split != NO_NODE:
            _split_node(work, node)
            continue
        _write_node(work, node)
        if node.loss == 0 or not _may_split(work, node):
            continue
        max_size = min(node.n_rows // 2, work.inputs.leaf_sizes[node.last_size])
        node.last_size = work.inputs.size_indices[max_size]
        sample_columns(work, node)
        search_columns(work, node)
        if work.config.lookahead:
            search_lookahead(work, node)
        tries_oblique = work.config.oblique and node.n_rows >= MIN_OBLIQUE_ROWS
        if tries_oblique and not has_perfect_split(work, node) and fit_projection(work, node):
            node.candidate.column, node.gain_factor = SEVERAL_FEATURES, _OBLIQUE_GAIN_FACTOR
            scan_indices(work, node, work.scratch.projected[: node.n_rows], signed(0))
        _push_splits(work, node)
    return DONE
