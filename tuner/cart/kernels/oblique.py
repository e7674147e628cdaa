"""One oblique candidate for a node: its rows sorted by a sparse linear fit to the target.

Columns enter a ridge regression by forward selection, until the next explains too little. The
coefficients are rounded to a few digits, which makes them readable and hides the rounding errors of
sums taken in row order. With three classes or more, the response is the majority class's indicator.
"""

import math

import numpy as np

from tuner.cart.kernels.covariance import (
    FEATURES,
    MAX_OBLIQUE_COLUMNS,
    RESPONSE,
    VARIANCE,
    compute_covariance,
)
from tuner.cart.kernels.decimals import round_decimal
from tuner.cart.kernels.jit import cold, inline, noinline, signed
from tuner.cart.kernels.matrix import read_cell
from tuner.cart.kernels.node_statistics import get_indices, get_rows
from tuner.cart.kernels.scan_categories import mark_majority_class
from tuner.cart.kernels.sorted_indices import MISSING_RANK, POSITION, bisect_rank, sort_entries
from tuner.cart.kernels.traversal import project_row
from tuner.cart.kernels.workspace import Record, Workspace
from tuner.cart.splits import Array

MIN_OBLIQUE_ROWS = 16
_RIDGE_PENALTY = 4.0  # On standardized columns, in rows.
# A term must add this fraction to the explained variance, and more than noise is expected to.
_MIN_IMPROVEMENT = 0.01
_COEFFICIENT_PRECISION = 1e-2


@inline
def _list_terms(work: Workspace, node: Record) -> int:
    """List the usable columns as terms that map each to [-1, 1] around its median."""
    rows, matrix, n_terms = get_rows(work, node), work.inputs.matrix, 0
    for column in work.scratch.sampled_columns[: work.state.n_sampled]:
        if work.inputs.is_category[column] or work.inputs.monotonic[column]:
            continue
        indices = get_indices(work, node, column)
        last = bisect_rank(indices, MISSING_RANK - 1) - 1
        low = read_cell(matrix, rows[indices[0] & POSITION] >> 32, column)
        high = read_cell(matrix, rows[indices[last] & POSITION] >> 32, column)
        if 1e-300 < high - low < 1e300:
            term = work.scratch.oblique_terms[n_terms]
            term.feature, term.coefficient = column, 1 / (high - low)
            term.fill = read_cell(matrix, rows[indices[last // 2] & POSITION] >> 32, column)
            term.fill += 0.0  # Otherwise the order of rows would decide between 0.0 and -0.0.
            n_terms += 1
    return n_terms


@inline
def _screen_terms(terms: Array, covariance: Array) -> None:
    """Move the `MAX_OBLIQUE_COLUMNS` terms most correlated with the response to the front."""
    for t in range(len(terms)):
        row = covariance[FEATURES + t]
        terms[t].share = row[RESPONSE] * row[RESPONSE] / row[VARIANCE]
    for index in range(MAX_OBLIQUE_COLUMNS):
        best = index
        for t in range(index + 1, len(terms)):
            if terms[t].share > terms[best].share * (1 + 1e-9):
                best = t
        _swap_terms(terms[index], terms[best])


@inline
def _swap_terms(a: Record, b: Record) -> None:
    a.feature, b.feature = b.feature, a.feature
    a.coefficient, b.coefficient = b.coefficient, a.coefficient
    a.fill, b.fill = b.fill, a.fill  # type: ignore[method-assign]  # Also a method of np.record.
    a.share, b.share = b.share, a.share


@noinline
def _eliminate_variable(covariance: Array, size: int, pivot: int) -> None:
    """Perform one step of Gauss-Jordan elimination on the normal equations."""
    scale, pivot_row = 1 / covariance[pivot, pivot], covariance[pivot]
    for b in range(size):
        pivot_row[b] *= scale
    for a in range(RESPONSE, size):
        row, factor = covariance[a], covariance[a, pivot]
        if a != pivot:
            for b in range(size):
                row[b] -= factor * pivot_row[b]


@cold
def _select_terms(terms: Array, covariance: Array, n_rows: int) -> int:
    """Select and fit terms, move them to the front of `terms`, and return their number."""
    size = FEATURES + len(terms)
    for a in range(RESPONSE, size):
        covariance[a, a] = covariance[a, VARIANCE] * (1 + (a >= FEATURES) * _RIDGE_PENALTY / n_rows)
        for b in range(RESPONSE, a):
            covariance[b, a] = covariance[a, b]
    for term in terms:
        term.share = 0.0  # Nonzero once the term is selected.
    while True:
        unexplained = covariance[RESPONSE, RESPONSE]
        explained = covariance[RESPONSE, VARIANCE] - unexplained
        best, best_gain = -1, max(_MIN_IMPROVEMENT * explained, unexplained / n_rows)
        for a in range(FEATURES, size):
            variance = covariance[a, a]
            gain = covariance[a, RESPONSE] * covariance[a, RESPONSE] / variance
            if terms[a - FEATURES].share == 0 and variance > 0 and gain > best_gain * (1 + 1e-9):
                best, best_gain = a, gain
        if best < 0:
            break
        terms[best - FEATURES].share = 1.0
        _eliminate_variable(covariance, size, best)
    n_terms, total, largest = 0, 0.0, 0
    for t in range(len(terms)):
        term, row = terms[t], covariance[FEATURES + t]
        if term.share:
            term.coefficient *= row[RESPONSE]
            term.share = abs(row[RESPONSE]) * math.sqrt(row[VARIANCE])
            total += term.share
            _swap_terms(terms[n_terms], term)
            if terms[n_terms].share > terms[largest].share * (1 + 1e-9):
                largest = n_terms
            n_terms += 1
    # The term with the largest standardized coefficient comes first, with a coefficient of 1.
    _swap_terms(terms[0], terms[largest])
    unit = terms[0].coefficient
    for term in terms[:n_terms]:
        ratio = term.coefficient / unit
        term.coefficient = round_decimal(ratio, abs(ratio) * _COEFFICIENT_PRECISION)
        term.share = round_decimal(term.share / total, 1e-6)
    return n_terms


@inline
def _sort_projections(work: Workspace, node: Record, terms: Array) -> bool:
    """Rank the rows by the high bits of their projections. Return whether all are finite."""
    rows, matrix = get_rows(work, node), work.inputs.matrix
    projected, center = work.scratch.projected[: node.n_rows], 0.0
    for term in terms:
        center += term.coefficient * term.fill
    indices = get_indices(work, node, terms[0].feature)
    last = bisect_rank(indices, MISSING_RANK - 1) - 1
    scale = read_cell(matrix, rows[indices[last] & POSITION] >> 32, terms[0].feature)
    scale -= read_cell(matrix, rows[indices[0] & POSITION] >> 32, terms[0].feature)
    for i in range(node.n_rows):
        offset = np.float32((project_row(terms, matrix, rows[i] >> 32) - center) / scale + 0.0)
        if not math.isfinite(offset):
            return False
        bits = signed(np.float32(offset).view(np.int32))
        key = (bits ^ ((bits >> 31) & 0x7FFFFFFF)) + (1 << 31)
        projected[i] = (key >> 1) << 32 | i
    sort_entries(projected, work.scratch.buffer, work.scratch.digit_counts)
    return True


@cold
def fit_projection(work: Workspace, node: Record) -> bool:
    """Fill `oblique_terms` and `projected`. Return False if there is no oblique candidate."""
    work.state.oblique_node = node.id
    terms = work.scratch.oblique_terms[: _list_terms(work, node)]
    if len(terms) < 2:
        return False
    if node.n_classes > 2:
        mark_majority_class(work, node)
    if len(terms) > MAX_OBLIQUE_COLUMNS:
        compute_covariance(work, node, terms, signed(FEATURES))
        _screen_terms(terms, work.scratch.covariance)
        terms = terms[:MAX_OBLIQUE_COLUMNS]
    compute_covariance(work, node, terms, FEATURES + len(terms))
    work.state.n_oblique_terms = n_terms = _select_terms(
        terms, work.scratch.covariance, node.n_rows
    )
    return n_terms >= 2 and _sort_projections(work, node, terms[:n_terms])
