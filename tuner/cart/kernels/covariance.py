"""The weighted covariances of a node's target and columns, accumulated in batches of rows.

`covariance[a, b]` is the covariance of variables a and b, for b < a. Variable `INTERCEPT` is
constant, so its column holds the means; `RESPONSE` is the target; features start at `FEATURES`.
"""

import math

from tuner.cart.kernels.jit import inline, noinline, unsigned, vectorized
from tuner.cart.kernels.matrix import read_column
from tuner.cart.kernels.node_statistics import get_rows
from tuner.cart.kernels.scan_categories import get_response
from tuner.cart.kernels.workspace import Record, Workspace
from tuner.cart.splits import Array

INTERCEPT, RESPONSE, FEATURES = 0, 1, 2
MAX_OBLIQUE_COLUMNS = 32
VARIANCE = FEATURES + MAX_OBLIQUE_COLUMNS + 2  # The column that holds each variable's variance.
BATCH_SIZE = 128
_LANES = 16  # Batches are padded to a multiple of this, so that vector loops have no remainder.


@noinline
def _fill_batch(work: Workspace, node: Record, terms: Array, start: int, n_rows: int) -> None:
    """Write the variables of `n_rows` rows to `batch`, times the square root of each weight."""
    rows, batch, table_rows = get_rows(work, node), work.scratch.batch, work.scratch.buffer[:n_rows]
    roots, root, weights = batch[INTERCEPT], math.sqrt(1 / node.weight), work.scratch.weight
    for i in range(n_rows):
        table_rows[i] = rows[unsigned(start + i)] >> 32
        roots[i] = root * math.sqrt(weights[start + i]) if work.config.weighted else root
        batch[RESPONSE, i] = get_response(work, node, start + i) * roots[i]
    for t in range(len(terms)):
        values, fill, scale = batch[FEATURES + t], terms[t].fill, terms[t].coefficient
        read_column(work.inputs.matrix, terms[t].feature, table_rows, values)
        for i in range(_pad_length(n_rows)):
            value = (values[i] - fill) * scale * roots[i]
            values[i] = value if (value == value) & (i < n_rows) else 0.0
    for i in range(n_rows, _pad_length(n_rows)):
        roots[i] = batch[RESPONSE, i] = 0.0


@inline
def _pad_length(length: int) -> int:
    return (length + _LANES - 1) // _LANES * _LANES


@vectorized
def _add_products(batch: Array, sums: Array, size: int, width: int, n_rows: int) -> None:
    """Add products of `size` variables with the first `width`, in 2x4 tiles to reuse each load."""
    for a in range(0, size, 2):
        top, bottom = batch[a], batch[a + 1]
        for b in range(0, min(a + 2, width), 4):
            w, x, y, z = batch[b], batch[b + 1], batch[b + 2], batch[b + 3]
            tw = tx = ty = tz = bw = bx = by = bz = 0.0
            for i in range(n_rows):
                tw, bw = tw + top[i] * w[i], bw + bottom[i] * w[i]
                tx, bx = tx + top[i] * x[i], bx + bottom[i] * x[i]
                ty, by = ty + top[i] * y[i], by + bottom[i] * y[i]
                tz, bz = tz + top[i] * z[i], bz + bottom[i] * z[i]
            for k in range(4):
                sums[a, b + k] += (tw, tx, ty, tz)[k]
                sums[a + 1, b + k] += (bw, bx, by, bz)[k]
    for a in range(width, size):
        squares = 0.0
        for i in range(n_rows):
            squares += batch[a, i] * batch[a, i]
        sums[a, VARIANCE] += squares


@noinline
def compute_covariance(work: Workspace, node: Record, terms: Array, width: int) -> None:
    """Write each variable's variance, and its covariances with the first `width` variables."""
    covariance, size = work.scratch.covariance, FEATURES + len(terms)
    for a in range(size + 1):
        for b in range(VARIANCE + 1):
            covariance[a, b] = 0.0
    for start in range(0, node.n_rows, BATCH_SIZE):
        n_rows = min(BATCH_SIZE, node.n_rows - start)
        _fill_batch(work, node, terms, start, n_rows)
        _add_products(work.scratch.batch, covariance, size, width, _pad_length(n_rows))
    for a in range(RESPONSE, size):
        mean, squares = covariance[a, INTERCEPT], covariance[a, a if a < width else VARIANCE]
        covariance[a, VARIANCE] = squares - mean * mean
        for b in range(RESPONSE, min(a, width)):
            covariance[a, b] -= mean * covariance[b, INTERCEPT]
