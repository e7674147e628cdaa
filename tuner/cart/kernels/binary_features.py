"""Detecting and scanning numeric columns of at most two values, such as one-hot codes.

A binary feature has one split, so it needs no sorted indices. Each row lists the features in which
it has the minority value, and one pass over a node's lists sums that side of every feature. The
sums are the integers that a scan of sorted indices would reach, so the tree is the same.
"""

import numpy as np

from tuner.cart.kernels.jit import inline, kernel, noinline, unsigned
from tuner.cart.kernels.matrix import ROW_BATCH_SIZE, Matrix, read_cell
from tuner.cart.kernels.node_statistics import get_rows
from tuner.cart.kernels.scan_classes import evaluate_class_split
from tuner.cart.kernels.scan_sums import evaluate_sums
from tuner.cart.kernels.split_candidates import find_size_index
from tuner.cart.kernels.workspace import BinaryFeatures, Record, Workspace
from tuner.cart.splits import Array

# With fewer, reading each row's list costs more than it saves.
_MIN_BINARY_FEATURES = 8
# The rows of `binary_sums`. A multiclass node has one row for each class from `_TARGET` on.
_COUNT, _WEIGHT, _TARGET = 0, 1, 2


def create_empty_features(n_columns: int) -> BinaryFeatures:
    return BinaryFeatures(np.zeros(n_columns, np.int8), np.empty(0, np.int64), np.empty(0, "u4"))


def find_binary_features(matrix: Matrix, is_category: Array) -> BinaryFeatures:
    empty = create_empty_features(matrix.n_columns)
    if matrix.n_columns < _MIN_BINARY_FEATURES:
        return empty
    values, n_second = np.empty((2, matrix.n_columns)), -is_category.astype(np.int64)
    _count_second_values(matrix, values, n_second)
    binary = np.flatnonzero(n_second >= 0)
    if len(binary) < _MIN_BINARY_FEATURES:
        return empty
    values, counts = values[:, binary], np.minimum(n_second, matrix.n_rows - n_second)[binary]
    majority, minority = np.where(counts == n_second[binary], values, values[::-1])
    minority_side = np.zeros(matrix.n_columns, np.int8)
    minority_side[binary] = np.where(minority < majority, -1, 1)
    starts, columns = np.zeros(matrix.n_rows + 1, np.int64), np.empty(counts.sum() + 1, np.uint32)
    _list_minority_cells(matrix, binary, majority.copy(), starts, columns)
    return BinaryFeatures(minority_side, starts, columns)


@kernel
def _count_second_values(matrix: Matrix, values: Array, n_second: Array) -> None:
    """Write each column's two values and the second's count, or -1 if it has a third or a NaN."""
    for column in range(matrix.n_columns):
        values[0, column] = values[1, column] = read_cell(matrix, 0, column)
    for start in range(0, matrix.n_rows, ROW_BATCH_SIZE):
        for column in range(matrix.n_columns):
            if n_second[column] < 0:
                continue
            first, second = values[0, column], values[1, column]
            stop, row = min(start + ROW_BATCH_SIZE, matrix.n_rows), start
            while second == first and row < stop:
                second, row = read_cell(matrix, row, column), row + 1
            n_other = n_known = 0
            for row in range(start, stop):
                value = read_cell(matrix, row, column)
                n_other += value != first
                n_known += (value == first) | (value == second)
            values[1, column] = second
            n_second[column] = n_second[column] + n_other if n_known == stop - start else -1


@kernel
def _list_minority_cells(
    matrix: Matrix, binary: Array, majority: Array, starts: Array, columns: Array
) -> None:
    n_cells = 0
    for row in range(matrix.n_rows):
        for i in range(len(binary)):
            columns[unsigned(n_cells)] = binary[i]
            n_cells += read_cell(matrix, row, binary[i]) != majority[i]
        starts[row + 1] = n_cells


@noinline
def sum_binary_features(work: Workspace, node: Record) -> None:
    """Fill `binary_sums` with each feature's sums over the rows that have its minority value."""
    sums, targets = work.scratch.binary_sums, work.scratch.weighted_target
    starts, columns = work.inputs.binary_features.starts, work.inputs.binary_features.columns
    rows, weights = get_rows(work, node), work.scratch.weight
    weighted, is_multiclass = work.config.weighted, node.n_classes > 2
    for field in range(_TARGET + (node.n_classes if is_multiclass else 1)):
        for column in range(sums.shape[1]):
            sums[field, column] = 0
    for position in range(len(rows)):
        row, weight = unsigned(rows[position] >> 32), weights[position] if weighted else 1
        field = unsigned(_TARGET + (targets[position] if is_multiclass else 0))
        addend = weight if is_multiclass else targets[position]
        for i in range(starts[row], starts[row + unsigned(1)]):
            column = columns[unsigned(i)]
            sums[_COUNT, column] += 1
            sums[field, column] += addend
            if weighted:
                sums[_WEIGHT, column] += weight


@inline
def evaluate_binary_feature(work: Workspace, node: Record, column: int) -> None:
    sums, scratch = work.scratch.binary_sums, work.scratch
    n_left, target_sum = sums[_COUNT, column], sums[_TARGET, column]
    if n_left == 0 or n_left == node.n_rows:
        return
    weight = sums[_WEIGHT if work.config.weighted else _COUNT, column]
    minority_is_right = work.inputs.binary_features.minority_side[column] > 0
    if minority_is_right:
        n_left, weight = node.n_rows - n_left, node.weight - weight
        target_sum = node.target_sum - target_sum
    if node.n_classes > 2:
        for k in range(node.n_classes):
            total = sums[_TARGET + k, column]
            scratch.class_left[k] = scratch.class_total[k] - total if minority_is_right else total
        evaluate_class_split(work, node, n_left)
    else:
        node.direction = work.inputs.monotonic[column]
        min_score = scratch.min_scores[find_size_index(work, node, n_left)]
        evaluate_sums(work, node, n_left, weight, target_sum, min_score)
