"""The encoded table as kernels read it: a flat array of cells, and two strides.

Float32 and float64 tables in either memory order are one Numba type, so one compilation serves
them all and none is copied. Every read widens the cell to float64, which is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from tuner.cart.kernels.jit import cold, inline, kernel, prefetch, unsigned
from tuner.cart.splits import Array

# Few enough rows to stay in the CPU cache while each of their columns is read in turn.
ROW_BATCH_SIZE = 512


class Matrix(NamedTuple):
    """The cells are in whichever of `float32` and `float64` is not empty. Strides count cells."""

    float32: Array
    float64: Array
    n_rows: int
    n_columns: int
    row_stride: int
    column_stride: int


def as_read_only(array: Array) -> Array:
    """Return a read-only view. Numba would compile writable and read-only arguments separately."""
    view = array.view()
    view.setflags(write=False)
    return view


_EMPTY_FLOAT32 = as_read_only(np.empty(0, np.float32))
_EMPTY_FLOAT64 = as_read_only(np.empty(0, np.float64))


def as_matrix(table: Array) -> Matrix:
    n_rows, n_columns = table.shape
    is_column_major = table.flags.f_contiguous
    cells = table.ravel("F" if is_column_major else "C")
    cells = as_read_only(cells if cells.flags.aligned else cells.copy())
    strides = (1, n_rows) if is_column_major else (n_columns, 1)
    if cells.dtype == np.float32:
        return Matrix(cells, _EMPTY_FLOAT64, n_rows, n_columns, *strides)
    return Matrix(_EMPTY_FLOAT32, cells, n_rows, n_columns, *strides)


@inline
def read_cell(matrix: Matrix, row: int, column: int) -> float:
    i = unsigned(row * matrix.row_stride + column * matrix.column_stride)
    value: float = np.float64(matrix.float32[i]) if len(matrix.float32) else matrix.float64[i]
    return value


@inline
def prefetch_row(matrix: Matrix, row: int) -> None:
    """Prefetch part of a row of a narrow table. Consecutive rows cover either memory order."""
    for column in range(row & 7, matrix.n_columns if matrix.n_columns <= 64 else 0, 8):
        index = row * matrix.row_stride + column * matrix.column_stride
        if len(matrix.float32):
            prefetch(matrix.float32, index)
        else:
            prefetch(matrix.float64, index)


@cold
def _gather_cells(cells: Array, offset: int, stride: int, rows: Array, values: Array) -> None:
    for i in range(len(rows)):
        values[i] = cells[unsigned(offset + rows[i] * stride)]


@inline
def read_column(matrix: Matrix, column: int, rows: Array, out: Array) -> None:
    """Write the cells of `rows` to `out`, in a loop so short that its cache misses overlap."""
    if len(matrix.float32):
        _gather_cells(matrix.float32, column * matrix.column_stride, matrix.row_stride, rows, out)
    else:
        _gather_cells(matrix.float64, column * matrix.column_stride, matrix.row_stride, rows, out)


@kernel
def has_infinity(matrix: Matrix) -> bool:
    """Return `np.isinf(cells).any()`, without allocating a mask as large as the table."""
    float32, float64, found = matrix.float32, matrix.float64, False
    for i in range(len(float32)):
        found |= math.isinf(float32[i])
    for i in range(len(float64)):
        found |= math.isinf(float64[i])
    return found
