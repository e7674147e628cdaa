"""The records and arrays that the tree builder's kernels share.

`Inputs` is read-only, so threads can share it. `Outputs` belongs to one tree. `Scratch` belongs to
one thread: kernels write each array before they read it, so it can be reused for another tree.
"""

from typing import Any, NamedTuple

import numpy as np

from tuner.cart.kernels.matrix import Matrix
from tuner.cart.splits import Array

# An element of a structured array. Kernels access its fields as attributes, as in a `np.recarray`.
type Record = np.record

GINI, ENTROPY, SQUARED_ERROR, POISSON, ABSOLUTE_ERROR = range(5)

# A multiclass node evaluates every subset of at most this many groups of categories.
MAX_SUBSET_GROUPS = 8
# The number of entries that share one upper bound on their gains: see `scan_sums`.
BLOCK_SIZE = 16


def _create_dtype(integers: str, floats: str, **others: Any) -> np.dtype[np.void]:
    types = dict.fromkeys(integers.split(), "i8") | dict.fromkeys(floats.split(), "f8") | others
    return np.dtype(list(types.items()))


# The resolved parameters. `weight_unit` restores the caller's scale of weights.
CONFIG = _create_dtype(
    "criterion weighted lookahead oblique max_features min_category_size max_depth "
    "min_samples_split",
    "min_weight_fraction min_impurity_decrease weight_unit",
)

# The used lengths of arrays, and the root's statistics. `statistics_node` is the node that
# `Scratch.weighted_target` describes, and `oblique_node` the one that `Scratch.projected` does.
STATE = _create_dtype(
    "n_tasks n_nodes n_splits n_categories n_terms n_sampled n_oblique_terms n_priorities "
    "statistics_node oblique_node pool_start",
    "root_loss root_target_scale root_weight_unit min_weight",
)

# A candidate split: the first `n_left` entries of a column's sorted indices, in order `variant`.
# `relative_gain` is its gain over the node's loss, `midpoint` the mean of its children's values.
CANDIDATE = _create_dtype("column variant n_left", "score relative_gain midpoint")

# A node on the stack: to be searched or, if `split` is set, to be split by `candidate`.
# - Its rows are `n_rows` entries from `start`. Entries from `free_start` on are unused.
# - It belongs to the trees of `leaf_sizes[first_size]` to `leaf_sizes[last_size]`.
# - Monotonic constraints keep its value between `min_value` and `max_value`.
# - In the current scan, `direction` is the monotonic constraint, each gain is multiplied by
#   `gain_factor`, and `score_penalty` is subtracted from each score.
# - The fields from `weight` and from `weight_unit` on are described in `node_statistics`.
TASK = _create_dtype(
    "id start n_rows free_start depth seed first_size last_size split in_place priority_bound "
    "direction weight target_sum n_classes term_sum",
    "min_value max_value gain_factor score_penalty weight_unit target_offset target_scale "
    "resolution term_scale loss relative_loss bound_scale excess_scale min_weight",
    candidate=CANDIDATE,
)

# A block that may hold the best split, with the sums of the entries before it.
BLOCK = _create_dtype("start weight target_sum size_index", "bound")
# One category's range in its column's sorted indices, and its range in `Scratch.pairs`.
SEGMENT = _create_dtype("start stop pairs_start pairs_stop group weight target_sum", "score")
# The weight of one class in one segment.
PAIR = np.dtype([("segment", "u4"), ("label", "u4"), ("weight", "i8")])
# A column split at its median: the left child's counts, and each child's best purity.
MEDIAN_SPLIT = _create_dtype("n_rows n_positive", "left right")
# A row in a doubly linked list that is sorted by target.
LINK = np.dtype([("previous", "u4"), ("next", "u4")])
# A finished node. Its splits are contiguous, the one for the largest leaf sizes first.
NODE = _create_dtype("", "weight impurity", n_rows="i4", first_split="i4", n_splits="i4")


class BinaryFeatures(NamedTuple):
    """A CSR pattern: row r has the minority value in `columns[starts[r] : starts[r + 1]]`.

    By column, `minority_side` is -1 if that is the lower value, 1 if not, and 0 if not binary.
    """

    minority_side: Array
    starts: Array
    columns: Array


class Inputs(NamedTuple):
    """The read-only training data and lookup tables."""

    matrix: Matrix
    binary_features: BinaryFeatures
    target: Array  # By table row, like `sample_weight`.
    sample_weight: Array
    is_category: Array  # By column, like `monotonic` and `slots`.
    monotonic: Array
    slots: Array  # The column's row of `Scratch.sorted_indices`; 0 if it is not presorted.
    leaf_sizes: Array  # Ascending, from index 1.
    size_indices: Array  # By row count: the last leaf size that such a child satisfies.
    xlogx: Array


class Outputs(NamedTuple):
    """The maximal tree. `Workspace.state` holds the used length of each array."""

    nodes: Array
    values: Array
    splits: Array
    categories: Array
    terms: Array


class Scratch(NamedTuple):
    """Temporary arrays. `tuner.cart.tree_builder` defines their shapes and types."""

    stack: Array
    priorities: Array  # A min-heap of the highest priority bounds: see `builder`.
    sorted_indices: Array
    sampled_columns: Array
    # By leaf size: the best candidate whose smaller child fits no larger one; the score to exceed.
    best: Array
    min_scores: Array
    blocks: Array
    binary_sums: Array
    # By position in the current node. Only absolute error keeps `scaled_target` out of `buffer`.
    weight: Array
    weighted_target: Array
    scaled_target: Array
    destination: Array
    # Temporary sorted indices, and buffers for sorting. `float_buffer` is a view of `buffer`.
    reordered: Array
    projected: Array
    buffer: Array
    float_buffer: Array
    digit_counts: Array
    # By class, numbered among those in the current node.
    class_index: Array
    class_total: Array
    class_left: Array
    class_terms: Array
    class_scores: Array
    term_increments: Array  # By a class's row count: what one more row adds to its term.
    # For categorical columns.
    segments: Array
    segment_order: Array
    pairs: Array
    group_totals: Array
    group_residuals: Array
    group_products: Array
    # For absolute error.
    links: Array
    side_losses: Array
    side_medians: Array
    # For lookahead.
    candidates: Array
    bitsets: Array
    median_splits: Array
    # For oblique splits.
    oblique_terms: Array
    batch: Array
    covariance: Array


class Workspace(NamedTuple):
    """Everything that building one tree reads and writes."""

    config: Record
    state: Record
    inputs: Inputs
    outputs: Outputs
    scratch: Scratch
