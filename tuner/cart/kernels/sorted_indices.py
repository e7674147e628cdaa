"""Sorted indices: a node's rows in order of some key, as one int64 entry per row.

An entry holds a rank in its high 32 bits and the row's position within its node in the low 32. A
split is a prefix that ends where the rank changes. Because positions are local to the node, the
arrays that a scan indexes with them shrink with the node and stay in the CPU cache.

`sorted_indices` has one slot (array row) for each order: first a temporary one, then those of the
presorted columns, and last one in order of position whose ranks are the table rows.
"""

import math
from typing import NamedTuple

import numpy as np

from tuner.cart.kernels.jit import cold, inline, kernel, noinline, unsigned
from tuner.cart.kernels.matrix import ROW_BATCH_SIZE, Matrix, read_cell, read_column
from tuner.cart.splits import Array

POSITION = (1 << 32) - 1  # The mask of an entry's position.
MISSING_RANK = (1 << 31) - 1
_MAGNITUDE = (1 << 63) - 1
_MISSING_KEY = 0x7FF << 52  # The bits of infinity, which no table holds.
_MAX_RANK_SORT_LENGTH = 100


class SortBuffers(NamedTuple):
    """Three arrays with an element for each row, the first of floats, and one of 256 integers."""

    values: Array
    keys: Array
    entries: Array
    counts: Array


def write_rows(rows: Array, sorted_indices: Array) -> Array:
    """Write the table row of each position to the last slot, and return those entries."""
    entries = sorted_indices[-1, : len(rows)]
    np.left_shift(rows, 32, out=entries)
    entries |= np.arange(len(rows))
    return entries


def sort_columns(matrix: Matrix, rows: Array, columns: Array, sorted_indices: Array) -> None:
    """Fill `sorted_indices` for the table's `rows` and `columns`, with missing values last.

    NumPy sorts integers several times faster than it argsorts floats, so this sorts each value's
    high bits with its position in place of the low bits, and then resolves any false ties.
    """
    n_rows, slots, rows = len(rows), sorted_indices[1:-1], write_rows(rows, sorted_indices)
    mask, lost_bits = (1 << n_rows.bit_length()) - 1, np.zeros(len(columns), np.int64)
    _write_keys(matrix, columns, rows, mask, slots, lost_bits)
    slots[:, :n_rows].sort()
    entries, counts = np.empty(n_rows, np.int64), np.empty(256, np.int64)
    buffers = SortBuffers(np.empty(n_rows), sorted_indices[0], entries, counts)
    _assign_ranks(matrix, columns, rows, mask, slots, lost_bits, buffers)


@inline
def _encode_key(value: float) -> int:
    """Return an integer that sorts as `value` does, with NaN last."""
    bits = int(np.float64(value + 0.0).view(np.int64))  # The sum makes -0.0 equal to 0.0.
    negative = bits >> 63
    return _MISSING_KEY if math.isnan(value) else ((bits & _MAGNITUDE) ^ negative) - negative


@kernel
def _write_keys(
    matrix: Matrix, columns: Array, rows: Array, mask: int, slots: Array, lost_bits: Array
) -> None:
    """Write keys with positions in the bits of `mask`. `lost_bits` gets the bits so replaced."""
    for start in range(0, len(rows), ROW_BATCH_SIZE):
        batch = rows[start : start + ROW_BATCH_SIZE]
        for slot in range(len(columns)):
            keys, column, lost = slots[slot, start:], columns[slot], 0
            for i in range(len(batch)):
                key = _encode_key(read_cell(matrix, batch[i] >> 32, column))
                keys[i] = (key & ~mask) | (start + i)
                lost |= key & mask
            lost_bits[slot] |= lost


@kernel
def _assign_ranks(
    matrix: Matrix, columns: Array, rows: Array, mask: int, slots: Array, lost_bits: Array,
    buffers: SortBuffers,
) -> None:  # fmt: skip
    """Convert the sorted keys in `slots` to entries."""
    for slot in range(len(columns)):
        indices = slots[slot, : len(rows)]
        rank, previous = 0, indices[0] | mask
        for i in range(len(indices)):
            key, position = indices[i] | mask, indices[i] & mask
            rank = rank if key == previous else i
            indices[i] = (MISSING_RANK if key >= _MISSING_KEY else rank) << 32 | position
            previous = key
        if lost_bits[slot]:
            sort_ties(matrix, columns[slot], rows, indices, buffers)


@noinline
def _read_keys(
    matrix: Matrix, column: int, rows: Array, segment: Array, buffers: SortBuffers
) -> tuple[int, int, int]:
    """Fill `buffers.keys` for `segment`. Return their minimum, maximum and bitwise OR."""
    keys, values = buffers.keys[: len(segment)], buffers.values
    for i in range(len(segment)):
        keys[i] = rows[segment[i] & POSITION] >> 32
    read_column(matrix, column, keys, values)
    low, high, bits = _MISSING_KEY, -_MISSING_KEY, 0
    for i in range(len(segment)):
        keys[i] = key = _encode_key(values[i])
        low, high, bits = min(low, key), max(high, key), bits | key
    return low, high, bits


@cold
def _sort_segment(segment: Array, start: int, low: int, shift: int, buffers: SortBuffers) -> None:
    """Sort the `segment` at index `start` by `buffers.keys >> shift`. `low` is the lowest key."""
    # The lowest value is often most of a column, so its rows are separated first.
    keys, others, n_others = buffers.keys, buffers.entries, 0
    for i in range(len(segment)):
        position, prefix = segment[i] & POSITION, (keys[i] >> shift) - (low >> shift)
        segment[unsigned(i - n_others)] = start << 32 | position
        others[unsigned(n_others)] = prefix << 32 | position
        n_others += prefix != 0
    sort_entries(others[:n_others], keys, buffers.counts)
    n_lowest, rank, previous = len(segment) - n_others, 0, 0
    for i in range(n_others):
        rank = rank if others[i] >> 32 == previous else start + n_lowest + i
        previous = others[i] >> 32
        segment[unsigned(n_lowest + i)] = rank << 32 | (others[i] & POSITION)


@cold
def sort_ties(
    matrix: Matrix, column: int, rows: Array, indices: Array, buffers: SortBuffers
) -> None:
    """Sort each segment of equal ranks by value. A rank is always its segment's start."""
    start = 0
    while start < len(indices):
        stop, rank = start + 1, indices[unsigned(start)] >> 32
        while stop < len(indices) and indices[unsigned(stop)] >> 32 == rank:
            stop += 1
        if stop == start + 1 and stop < len(indices):
            start = stop
            continue
        segment = indices[start:stop]
        low, high, bits = _read_keys(matrix, column, rows, segment, buffers)
        if low == high:
            for i in range(len(segment) if high == _MISSING_KEY else 0):
                segment[i] |= MISSING_RANK << 32
            start = stop
            continue
        # Only the high bits fit in a rank. If lower ones are set, the new segments are revisited.
        shift = max(0, int(math.log2((high >> 1) - (low >> 1) + 1)) - 28)
        _sort_segment(segment, start, low, shift, buffers)
        if bits & ((1 << shift) - 1) == 0:
            start = segment[-1] >> 32 if high == _MISSING_KEY else stop


@kernel
def select_rows(presorted: Array, columns: Array, positions: Array, sorted_indices: Array) -> None:
    """Copy `columns` from a whole table's sorted indices, without rows whose position is -1."""
    for slot in range(len(columns)):
        source, selected = presorted[1 + columns[slot]], sorted_indices[1 + slot]
        n_selected = 0
        for i in range(len(positions)):
            position = positions[source[i] & POSITION]
            # This may write one entry past the last, so each slot needs one extra element.
            selected[unsigned(n_selected)] = (source[i] & ~POSITION) | position
            n_selected += position >= 0


@noinline
def copy_entries(source: Array, destination: Array) -> None:
    for i in range(len(source)):
        destination[i] = source[i]


@noinline
def sort_entries(entries: Array, buffer: Array, counts: Array) -> None:
    """Sort `entries` stably by rank. `buffer` is at least as long; `counts` has 256 elements."""
    if len(entries) <= _MAX_RANK_SORT_LENGTH:
        # Rank sort takes more steps than insertion sort, but is vectorized and branchless.
        for i in range(len(entries)):
            counts[i], buffer[i] = (entries[i] & ~POSITION) | i, entries[i]
        for i in range(len(entries)):
            n_lower, key = 0, counts[i]
            for j in range(len(entries)):
                n_lower += counts[j] < key
            entries[unsigned(n_lower)] = buffer[i]
        return
    source, destination, varying_bits, is_swapped = entries, buffer[: len(entries)], 0, False
    for i in range(len(entries)):
        varying_bits |= entries[i] ^ entries[0]
    for shift in range(32, 64, 8):
        if (varying_bits >> shift) & 255 == 0:
            continue
        for digit in range(256):
            counts[digit] = 0
        for i in range(len(source)):
            counts[(source[i] >> shift) & 255] += 1
        start = 0
        for digit in range(256):
            counts[digit], start = start, start + counts[digit]
        for i in range(len(source)):
            digit = (source[i] >> shift) & 255
            destination[unsigned(counts[digit])] = source[i]
            counts[digit] += 1
        source, destination, is_swapped = destination, source, not is_swapped
    if is_swapped:
        copy_entries(source, entries)


@cold
def bisect_rank(indices: Array, rank: int) -> int:
    """Return the number of entries whose rank is at most `rank`."""
    low, high = 0, len(indices)
    while low < high:
        middle = (low + high) >> 1
        if indices[middle] >> 32 <= rank:
            low = middle + 1
        else:
            high = middle
    return low
