"""Splitting a categorical column into two sets of categories.

Categories are sorted by their mean target, and the column is then scanned like a numeric one. For
two classes, squared error and Poisson, the best of all subsets is among those splits (Breiman et
al., 1984). With more classes, few categories are handled by `scan_subsets`, and many are sorted
along the first principal component of their class fractions (Coppersmith et al., 1999).

Each category, and the missing value, is one segment of the sorted indices. Categories with fewer
than `min_category_size` rows in the node form one group, the pool; any other is a group of its own.
"""

from tuner.cart.kernels.jit import cold, inline, noinline, signed, unsigned
from tuner.cart.kernels.node_statistics import find_median
from tuner.cart.kernels.scan_classes import compute_gain, reset_terms, update_terms
from tuner.cart.kernels.scan_sums import evaluate_sums, sum_block
from tuner.cart.kernels.sorted_indices import POSITION, sort_entries
from tuner.cart.kernels.split_candidates import find_size_index, update_best_split
from tuner.cart.kernels.workspace import ABSOLUTE_ERROR, BLOCK_SIZE, Record, Workspace
from tuner.cart.splits import Array

POOL = -1
_KEY_SCALE = 2.0**30
_POWER_ITERATIONS = 4


@noinline
def find_segments(work: Workspace, indices: Array) -> tuple[int, int]:
    """Describe each category in `segments`. Return the numbers of segments and of groups."""
    targets, weights = work.scratch.weighted_target, work.scratch.weight
    segments, weighted = work.scratch.segments, work.config.weighted
    n_segments = n_groups = stop = 0
    while stop < len(indices):
        start, max_entry, weight, total = stop, indices[unsigned(stop)] | POSITION, 0, 0
        while (
            stop + BLOCK_SIZE < len(indices) and indices[unsigned(stop + BLOCK_SIZE)] <= max_entry
        ):
            block_weight, block_sum = sum_block(work, indices, stop, weighted != 0)
            weight, total, stop = weight + block_weight, total + block_sum, stop + BLOCK_SIZE
        while stop < len(indices) and indices[unsigned(stop)] <= max_entry:
            position = indices[unsigned(stop)] & POSITION
            total += targets[position]
            weight += weights[position] if weighted else 1
            stop += 1
        segment = segments[n_segments]
        segment.start, segment.stop, segment.weight, segment.target_sum = start, stop, weight, total
        segment.group = POOL if stop - start < work.config.min_category_size else n_groups
        n_groups += segment.group != POOL
        n_segments += 1
    return n_segments, n_groups + (n_groups < n_segments)


@cold
def mark_majority_class(work: Workspace, node: Record) -> None:
    """Set `class_scores[0]` to 1 for the class with the most weight, and to 0 for the others."""
    total, majority = work.scratch.class_total, 0
    for k in range(node.n_classes):
        if total[k] > total[majority] * (1 + 1e-12):
            majority = k
    for k in range(node.n_classes):
        work.scratch.class_scores[0, k] = k == majority


@inline
def get_response(work: Workspace, node: Record, position: int) -> float:
    """Return a row's target as a number in [0, 1]: in a multiclass node, its class's score."""
    scratch, i = work.scratch, unsigned(position)
    target = scratch.weighted_target[i]
    if node.n_classes > 2:
        return float(scratch.class_scores[0, unsigned(target)])
    return float(target / (scratch.weight[i] if work.config.weighted else node.resolution))


@noinline
def _list_pairs(work: Workspace, node: Record, indices: Array, segments: Array) -> int:
    """List in `pairs` the weight of each class in each segment. Return the number of pairs."""
    pairs, last_pair, weight = work.scratch.pairs, work.scratch.class_left, work.scratch.weight
    labels, weighted, n_pairs = work.scratch.weighted_target, work.config.weighted, 0
    for k in range(node.n_classes):
        last_pair[k] = -1
    for i in range(len(segments)):
        start = n_pairs
        for entry in indices[segments[i].start : segments[i].stop]:
            k = unsigned(labels[entry & POSITION])
            index = last_pair[k] = last_pair[k] if last_pair[k] >= start else n_pairs
            pairs[unsigned(n_pairs)].weight = 0
            pair = pairs[unsigned(index)]
            pair.segment, pair.label = i, k
            pair.weight += weight[entry & POSITION] if weighted else 1
            n_pairs += index == n_pairs
        segments[i].pairs_start, segments[i].pairs_stop = start, n_pairs
    return n_pairs


@cold
def _score_segments(work: Workspace, node: Record, indices: Array, segments: Array) -> None:
    """Set each segment's score to its mean of class scores in [0, 1], found by power iteration."""
    pairs = work.scratch.pairs[: _list_pairs(work, node, indices, segments)]
    scores, loadings = work.scratch.class_scores[0], work.scratch.class_scores[1]
    mark_majority_class(work, node)
    for iteration in range(_POWER_ITERATIONS + 1):
        for segment in segments:
            segment.score = 0.0
        for pair in pairs:
            segments[pair.segment].score += scores[pair.label] * pair.weight
        mean = 0.0
        for segment in segments:
            mean += segment.score
            segment.score /= segment.weight
        if iteration == _POWER_ITERATIONS:
            return
        mean /= node.weight
        for k in range(node.n_classes):
            loadings[k] = 0.0
        for pair in pairs:
            segment = segments[pair.segment]
            loadings[pair.label] += (segment.score - mean) * (pair.weight * (segment.group != POOL))
        low = high = loadings[0]
        for k in range(node.n_classes):
            low, high = min(low, loadings[k]), max(high, loadings[k])
        if high - low < 1e-9 * node.weight:
            return
        for k in range(node.n_classes):
            scores[k] = (loadings[k] - low) / (high - low)


@cold
def _sort_segments(work: Workspace, node: Record, indices: Array, count: int, subset: int) -> None:
    """Fill `segment_order` for `count` segments: the bitset `subset` first, or else by score."""
    segments, order = work.scratch.segments[:count], work.scratch.segment_order[:count]
    if node.n_classes > 2 and not subset:
        _score_segments(work, node, indices, segments)
    n_keys, pool_weight, pool_total = 0, 0.0, 0.0
    for i in range(count):
        segment = segments[i]
        if subset:
            segment.score = segment.group == POOL or not (subset >> segment.group) & 1
        elif work.config.criterion == ABSOLUTE_ERROR:
            segment.score = find_median(work, indices[segment.start : segment.stop], segment.weight)
        elif node.n_classes <= 2:
            segment.score = segment.target_sum / (segment.weight * node.resolution)
        if segment.group == POOL:
            pool_weight += segment.weight
            pool_total += segment.weight * segment.score
        else:
            order[n_keys] = int(segment.score * _KEY_SCALE + 0.5) << 32 | i
            n_keys += 1
    for i in range(count if pool_weight else 0):
        if segments[i].group == POOL:
            order[n_keys] = int(pool_total / pool_weight * _KEY_SCALE + 0.5) << 32 | i
            n_keys += 1
    sort_entries(order, work.scratch.buffer, work.scratch.digit_counts)


@noinline
def order_categories(
    work: Workspace, node: Record, indices: Array, count: int, subset: int
) -> None:
    """Fill `reordered` with the rows in the order of `_sort_segments`, and one rank per group."""
    _sort_segments(work, node, indices, count, subset)
    start, work.state.pool_start = 0, -1
    for key in work.scratch.segment_order[:count]:
        segment = work.scratch.segments[key & POSITION]
        if segment.group == POOL:
            work.state.pool_start = start
        source, reordered = indices[segment.start : segment.stop], work.scratch.reordered[start:]
        rank = (segment.group + 1) << 32
        for i in range(len(source)):
            reordered[i] = rank | (source[i] & POSITION)
        start += len(source)


@noinline
def scan_categories(work: Workspace, node: Record, indices: Array, n_segments: int) -> None:
    """Evaluate the splits between sorted groups from their sums or pairs, without moving rows."""
    _sort_segments(work, node, indices, n_segments, signed(0))
    segments, order = work.scratch.segments, work.scratch.segment_order
    n_left = weight = total = left = node.direction = 0
    is_multiclass, right = node.n_classes > 2, node.term_sum
    if is_multiclass:
        reset_terms(work, node)
    for i in range(n_segments - 1):
        segment = segments[order[i] & POSITION]
        n_left += segment.stop - segment.start
        weight, total = weight + segment.weight, total + segment.target_sum
        if is_multiclass:
            for pair in work.scratch.pairs[segment.pairs_start : segment.pairs_stop]:
                work.scratch.class_left[pair.label] += pair.weight
                left_change, right_change = update_terms(work, node, unsigned(pair.label))
                left, right = left + left_change, right + right_change
        if segment.group == segments[order[i + 1] & POSITION].group:
            continue
        min_score = work.scratch.min_scores[find_size_index(work, node, n_left)]
        if not is_multiclass:
            evaluate_sums(work, node, n_left, weight, total, min_score)
            continue
        gain = compute_gain(work, node, weight, left, right)
        if gain > min_score:
            update_best_split(work, node, n_left, weight, gain)
