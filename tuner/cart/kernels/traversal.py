"""Finding each row's leaf, bit for bit by the rules that `tuner.cart.splits` states.

Rows descend in batches, one level at a time, so that their cache misses overlap. Most splits are
first converted to a branchless form, since the processor cannot predict a row's direction.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from tuner.cart.kernels.jit import cold, inline, kernel, signed, unsigned
from tuner.cart.kernels.matrix import Matrix, as_read_only, prefetch_row, read_cell
from tuner.cart.splits import CATEGORY, LEAF, NUMERIC, Array, Splits

_BATCH_SIZE = 64
_MISSING_BIT = 62  # Lower category codes are bits of a step's `members`.
_SLOW_PATH = -1  # The `feature` of a split that has no branchless form.

# A row moves to `children[1]` if `sign * value <= threshold` or its category is in `members`. The
# sign is chosen to route NaN correctly, and both children of a leaf are the leaf itself.
_STEP = np.dtype(
    [
        ("threshold", "f8"),
        ("members", "i8"),
        ("sign", "f4"),
        ("feature", "i4"),
        ("children", "u4", 2),
    ]
)


@inline
def project_row(terms: Array, matrix: Matrix, row: int) -> float:
    total = 0.0
    for term in terms:
        value = read_cell(matrix, row, term.feature)
        total += term.coefficient * (term.fill if math.isnan(value) else value)
    return total


@inline
def _contains_code(codes: Array, start: int, length: int, code: float) -> bool:
    if length == 0:
        return False
    while length > 1:
        half = length >> 1
        start += half * (codes[unsigned(start + half)] <= code)
        length -= half
    return bool(codes[unsigned(start)] == code)


@inline
def goes_left(splits: Splits, index: int, matrix: Matrix, row: int) -> bool:
    split = splits.records[unsigned(index)]
    if split.kind > CATEGORY:
        terms = splits.terms[split.start : split.stop]
        return bool(project_row(terms, matrix, row) <= split.threshold)
    value = read_cell(matrix, row, split.feature)
    if split.kind == NUMERIC:
        left = value <= split.threshold
    else:
        left = _contains_code(
            splits.categories, signed(split.start), split.stop - split.start, value
        )
    return bool(left | (math.isnan(value) & split.missing_left))


class Traversal(NamedTuple):
    """A tree's `_STEP` records, and its `splits` for the slow path."""

    steps: Array
    splits: Splits
    is_numeric: bool

    @classmethod
    def from_splits(cls, splits: Splits) -> Self:
        records, codes, _ = splits
        kind, threshold = records["kind"], records["threshold"]
        is_leaf, is_numeric, steps = kind == LEAF, kind == NUMERIC, np.zeros(len(records), _STEP)
        is_flipped = is_numeric & records["missing_left"]
        left = np.where(is_leaf, np.arange(len(kind)), records["left"])
        steps["children"][:, 0] = left + ~(is_flipped | is_leaf)
        steps["children"][:, 1] = left + is_flipped
        steps["sign"] = np.where(is_flipped, -1, 1)
        steps["threshold"] = np.where(is_numeric, threshold, np.nan)
        steps["threshold"][is_flipped] = -np.nextafter(threshold[is_flipped], np.inf)
        steps["feature"] = np.where(is_leaf, 0, np.maximum(records["feature"], _SLOW_PATH))
        if len(nodes := np.flatnonzero(kind == CATEGORY)):
            steps["members"][nodes] = records["missing_left"][nodes] * (1 << _MISSING_BIT)
            nodes = nodes.repeat(records["stop"][nodes] - records["start"][nodes])
            np.bitwise_or.at(steps["members"], nodes, 1 << codes.astype(np.int64))
            steps["feature"][nodes[codes >= _MISSING_BIT]] = _SLOW_PATH
        return cls(steps, Splits(*map(as_read_only, splits)), bool(kind.max() <= NUMERIC))

    def find_leaves(self, matrix: Matrix) -> Array:
        """Return the leaf that each row of `matrix` reaches."""
        leaves = np.empty(matrix.n_rows, np.intp)
        _find_leaves(self, matrix, np.empty((3, _BATCH_SIZE), np.intp), leaves)
        return leaves


@cold
def _descend_numeric(steps: Array, cells: Array, stride: int, offsets: Array, nodes: Array) -> None:
    """Advance `nodes` by one level. `offsets` holds the index of each row's first cell."""
    for i in range(len(nodes)):
        step = steps[unsigned(nodes[i])]
        value = cells[unsigned(offsets[i] + step.feature * stride)]
        nodes[i] = step.children[unsigned(step.sign * value <= step.threshold)]


@cold
def _descend_mixed(traversal: Traversal, matrix: Matrix, rows: Array, nodes: Array) -> None:
    for i in range(len(nodes)):
        step = traversal.steps[unsigned(nodes[i])]
        if step.feature == _SLOW_PATH:
            child = goes_left(traversal.splits, nodes[i], matrix, rows[i])
        else:
            value = read_cell(matrix, rows[i], step.feature)
            # In six bits, -2 is the missing bit, and -1 (an unseen category) and 63 are never set.
            code = value if value > -2 else -2.0
            code = code if code < _MISSING_BIT else 63.0
            child = (step.members >> (int(code) & 63)) & 1 | (step.sign * value <= step.threshold)
        nodes[i] = step.children[unsigned(child)]


@kernel
def _find_leaves(traversal: Traversal, matrix: Matrix, batch: Array, leaves: Array) -> None:
    steps, rows, offsets, nodes = traversal.steps, batch[0], batch[1], batch[2]
    # Rows that have reached a leaf are replaced after half the levels of a balanced tree.
    n_levels, stride = int(math.log2(len(steps)) + 1) // 2, matrix.column_stride
    n_active = next_row = 0
    while n_active or next_row < matrix.n_rows:
        for i in range(n_active, min(len(rows), n_active + matrix.n_rows - next_row)):
            rows[i], offsets[i], nodes[i] = next_row, next_row * matrix.row_stride, 0
            prefetch_row(matrix, next_row + len(rows))
            n_active, next_row = n_active + 1, next_row + 1
        for _ in range(n_levels):
            if not traversal.is_numeric:
                _descend_mixed(traversal, matrix, rows, nodes[:n_active])
            elif len(matrix.float32):
                _descend_numeric(steps, matrix.float32, stride, offsets, nodes[:n_active])
            else:
                _descend_numeric(steps, matrix.float64, stride, offsets, nodes[:n_active])
        n_remaining = 0
        for i in range(n_active):
            row, node, index = rows[i], nodes[i], unsigned(n_remaining)
            leaves[unsigned(row)] = node
            rows[index], offsets[index], nodes[index] = row, offsets[i], node
            n_remaining += steps[unsigned(node)].children[0] != node
        n_active = n_remaining
