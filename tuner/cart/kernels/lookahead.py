"""Scoring a split by its own gain plus the best gains of its two children.

Scoring every threshold that way takes quadratic time, so only a few columns are probed, each near
its median. Where two columns matter only together, the probe on one lets the children find the
exact threshold of the other, so the best probe's child splits are then tried at the node itself.

To choose the probes, every column is split at its median and the target at its mean, as bitsets
with one bit per row. Population counts then give the Gini gain of any pair, at 64 rows a step.
"""

from tuner.cart.kernels.apply_split import assign_sides, init_children, partition_indices
from tuner.cart.kernels.jit import cold, inline, noinline, signed, unsigned
from tuner.cart.kernels.node_statistics import compute_statistics, get_indices
from tuner.cart.kernels.scan_categories import get_response, mark_majority_class
from tuner.cart.kernels.sorted_indices import POSITION, bisect_rank
from tuner.cart.kernels.split_candidates import clear_candidates
from tuner.cart.kernels.splitter import MISSING_LAST, order_rows, scan_indices, search_columns
from tuner.cart.kernels.workspace import Record, Workspace
from tuner.cart.splits import Array

# A tree's last level never realizes its children's gain, so the greedy split has an advantage.
_MIN_GAIN_RATIO = 1.1
_MIN_ROWS, _N_PROBES, _N_REFINEMENTS = 32, 3, 2
# Indices into `candidates`. The last three each start a pair: a left and a right child's split.
_GREEDY, _BEST, _CURRENT, _CURRENT_CHILDREN, _BEST_CHILDREN, _REFINEMENTS = 0, 1, 2, 3, 5, 7
N_CANDIDATES = 9


@inline
def _find_median_split(indices: Array) -> int:
    """Return the `n_left` closest to half the rows at which the rank changes, or 0 if none."""
    n_rows, half = len(indices), len(indices) // 2
    rank, below, above = indices[half] >> 32, half, half
    while below and indices[below - 1] >> 32 == rank:
        below -= 1
    while above < n_rows and indices[above] >> 32 == rank:
        above += 1
    return above if above < n_rows and (below == 0 or above - half < half - below) else below


@inline
def _count_bits(word: int) -> int:
    # LLVM recognizes this idiom, and emits the population count instruction.
    bits = unsigned(word)
    bits -= (bits >> unsigned(1)) & unsigned(0x5555555555555555)
    mask = unsigned(0x3333333333333333)
    bits = (bits & mask) + ((bits >> unsigned(2)) & mask)
    bits = (bits + (bits >> unsigned(4))) & unsigned(0x0F0F0F0F0F0F0F0F)
    return signed((bits * unsigned(0x0101010101010101)) >> unsigned(56))


@inline
def _count_overlap(first: Array, second: Array, positive: Array, n_words: int) -> tuple[int, int]:
    """Count the rows in both `first` and `second`, and those that are also in `positive`."""
    n_rows = n_positive = 0
    for i in range(n_words):
        n_rows += _count_bits(first[i] & second[i])
        n_positive += _count_bits(first[i] & second[i] & positive[i])
    return n_rows, n_positive


@inline
def _compute_purity(n_rows: int, n_positive: int) -> float:
    return n_positive * n_positive / max(n_rows, 1)


@cold
def _fill_bitsets(work: Workspace, node: Record, n_words: int) -> int:
    """Fill `bitsets` for the sampled columns, and last the target. Count the positive rows."""
    positive, n_positive = work.scratch.bitsets[-1], 0
    mean = node.target_sum / (node.weight * node.resolution) * (1 + 1e-9)
    if node.n_classes > 2:
        mark_majority_class(work, node)
        mean = 0.5
    for i in range(n_words):
        positive[i] = 0
    for position in range(node.n_rows):
        is_positive = get_response(work, node, position) > mean
        positive[position >> 6] |= signed(is_positive) << (position & 63)
        n_positive += is_positive
    for index in range(work.state.n_sampled):
        left, split = work.scratch.bitsets[index], work.scratch.median_splits[index]
        indices = order_rows(work, node, work.scratch.sampled_columns[index], signed(MISSING_LAST))
        for i in range(n_words):
            left[i] = 0
        for entry in indices[: _find_median_split(indices)]:
            left[(entry & POSITION) >> 6] |= 1 << (entry & 63)
        split.n_rows, split.n_positive = _count_overlap(left, left, positive, n_words)
        split.left = _compute_purity(split.n_rows, split.n_positive)
        split.right = _compute_purity(node.n_rows - split.n_rows, n_positive - split.n_positive)
    return n_positive


@noinline
def _score_interactions(work: Workspace, node: Record) -> None:
    """Write to `median_splits` the best purity that a second median split gives in each child."""
    bitsets, splits = work.scratch.bitsets, work.scratch.median_splits
    n_rows, n_words, n_sampled = node.n_rows, (node.n_rows + 63) >> 6, work.state.n_sampled
    positive, n_positive = bitsets[-1], _fill_bitsets(work, node, n_words)
    for i in range(n_sampled):
        a = splits[i]
        # With far more columns than rows, testing all pairs is slow and finds only noise.
        for j in range(i + 1, min(n_sampled, i + 1 + n_rows)):
            b = splits[j]
            n_both, n_both_positive = _count_overlap(bitsets[i], bitsets[j], positive, n_words)
            both = _compute_purity(n_both, n_both_positive)
            only_a = _compute_purity(a.n_rows - n_both, a.n_positive - n_both_positive)
            only_b = _compute_purity(b.n_rows - n_both, b.n_positive - n_both_positive)
            n_neither_positive = n_positive - a.n_positive - b.n_positive + n_both_positive
            neither = _compute_purity(n_rows - a.n_rows - b.n_rows + n_both, n_neither_positive)
            a.left, a.right = max(a.left, both + only_a), max(a.right, only_b + neither)
            b.left, b.right = max(b.left, both + only_b), max(b.right, only_a + neither)


@inline
def _pop_best_column(work: Workspace) -> int:
    """Return the column with the highest interaction score, and exclude it from later calls."""
    splits, best = work.scratch.median_splits, 0
    for i in range(1, work.state.n_sampled):
        if splits[i].left + splits[i].right > splits[best].left + splits[best].right:
            best = i
    splits[best].left = splits[best].right = -1.0
    return int(work.scratch.sampled_columns[best])


@inline
def _search_child(work: Workspace, node: Record, child: Record, out: Record) -> float:
    """Return the child's best gain over the node's loss. `out` gets it as a split of `node`."""
    out.n_left = 0
    compute_statistics(work, child, work.outputs.values[work.state.n_nodes])
    if child.loss == 0 or child.n_rows < 2 * work.inputs.leaf_sizes[1]:
        return 0.0
    search_columns(work, child)
    best = work.scratch.best[1]
    if best.score < 0:
        return 0.0
    if not work.inputs.is_category[best.column] and best.variant == MISSING_LAST:
        rank = get_indices(work, child, best.column)[best.n_left - 1] >> 32
        out.column, out.variant = best.column, MISSING_LAST
        out.n_left = bisect_rank(get_indices(work, node, best.column), rank)
    return float(best.relative_gain * child.relative_loss / node.relative_loss)


@cold
def _evaluate_current(work: Workspace, node: Record) -> None:
    """Score `_CURRENT` over two levels (at the median if its `n_left` is 0), and update `_BEST`."""
    candidates = work.scratch.candidates
    current, children = candidates[_CURRENT], work.scratch.stack[work.state.n_tasks + 1 :]
    compute_statistics(work, node, work.outputs.values[work.state.n_nodes])
    indices = order_rows(work, node, current.column, current.variant)
    n_left = current.n_left or _find_median_split(indices)
    # Scanning indices with this one change of rank applies every limit and constraint to it.
    two_ranks = work.scratch.projected[: node.n_rows]
    for i in range(node.n_rows):
        two_ranks[i] = (i >= n_left) << 32 | (indices[i] & POSITION)
    clear_candidates(work, node)
    node.candidate.column, node.candidate.variant = current.column, current.variant
    scan_indices(work, node, two_ranks, work.inputs.monotonic[current.column])
    if work.scratch.best[1].score < 0:
        return
    candidates[_CURRENT] = work.scratch.best[1]
    assign_sides(work, two_ranks, n_left, signed(0))
    partition_indices(work, node, node.free_start, signed(1))
    children[0] = children[1] = node
    init_children(node, node.free_start, n_left, children[0], children[1])
    current.score = current.relative_gain
    for i in range(2):
        children[i].id = -1
        current.score += _search_child(work, node, children[i], candidates[_CURRENT_CHILDREN + i])
    if current.score > candidates[_BEST].score + 1e-9:
        candidates[_BEST] = current
        for i in range(2):
            candidates[_BEST_CHILDREN + i] = candidates[_CURRENT_CHILDREN + i]


@cold
def search_lookahead(work: Workspace, node: Record) -> None:
    """Replace the greedy split in `best` if another gains enough more over two levels."""
    if node.n_rows < _MIN_ROWS or work.scratch.best[1].score < 0:
        return
    candidates = work.scratch.candidates
    candidates[_GREEDY] = candidates[_CURRENT] = work.scratch.best[1]
    current, best = candidates[_CURRENT], candidates[_BEST]
    best.score = -1.0
    _score_interactions(work, node)
    _evaluate_current(work, node)
    previous_score, min_score = best.score, best.score * _MIN_GAIN_RATIO + 1e-9
    if min_score < 1:
        for _ in range(min(_N_PROBES, work.state.n_sampled)):
            current.column, current.variant, current.n_left = (
                _pop_best_column(work),
                MISSING_LAST,
                0,
            )
            _evaluate_current(work, node)
        for _ in range(_N_REFINEMENTS):
            if best.score == previous_score:
                break
            previous_score = best.score
            for side in range(2):
                candidates[_REFINEMENTS + side] = candidates[_BEST_CHILDREN + side]
            for side in range(2):
                candidates[_CURRENT] = candidates[_REFINEMENTS + side]
                if current.n_left:
                    _evaluate_current(work, node)
    work.scratch.best[1] = best if best.score > min_score else candidates[_GREEDY]
