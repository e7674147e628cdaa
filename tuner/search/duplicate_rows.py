"""Detection of rows that repeat more often than independent sampling explains.

Independent draws from a table with few distinct feature values also repeat. Those must be split
like any other rows, or a model would be tested only on unseen combinations. Repeats are copies if
their feature values are too improbable to occur twice and their targets agree, or if too many rows
occur exactly k times, as when a file is appended to itself.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.search.rows import Indices

_MIN_DISTINCT_ROW_COUNT = 40
_MIN_CONTINGENCY_MULTIPLICITY = 5
"""A table of fewer distinct rows, which occur this often on average, is a contingency table."""
_MAX_EXPECTED_REPEATS = 0.05
_MAX_MIXED_RATIO = 0.25
_MAX_REFERENCE_ROW_COUNT = 100_000
_MIN_COPY_FRACTION = 0.25
_MAX_SET_FRACTION = 0.1
"""A row above this fraction of the table is a common value, and too large for one fold."""
_MAX_MULTIPLICITY = 10
_Z_SCORE = 3.0
_HASH_BLOCK_ROW_COUNT = 32_768
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def find_duplicate_sets(features: pd.DataFrame, target: Any, *, force: bool) -> Indices | None:
    """Return for each row the index of its first copy, or None if no row is a copy.

    With `force`, all rows with equal features count as copies, however likely they are.
    """
    columns = [_to_numeric_array(column) for _, column in features.items()]
    hashes = _hash_rows(columns)
    sorted_hashes = np.sort(hashes)
    if not (sorted_hashes[1:] == sorted_hashes[:-1]).any():
        return None
    # Rows are matched by features alone. Separating equal features by their target would teach
    # a model the opposite of each held-out label.
    _, first_rows, set_ids, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    if force:
        return first_rows[set_ids]
    if len(sizes) < _MIN_DISTINCT_ROW_COUNT and sizes.mean() >= _MIN_CONTINGENCY_MULTIPLICITY:
        return None
    labels = pd.factorize(np.asarray(target))[0]
    is_copied = _find_improbable_sets([column[first_rows] for column in columns], sizes)
    if not _has_equal_targets(is_copied, first_rows, set_ids, labels):
        is_copied[:] = False
    row_indices = np.arange(len(hashes))
    originals = _group_regular_copies(set_ids * (labels.max() + 1) + labels)
    originals = np.where(is_copied[set_ids], first_rows[set_ids], originals)
    return None if (originals == row_indices).all() else originals


def _to_numeric_array(column: pd.Series) -> NDArray[Any]:
    return np.asarray(column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column)


def _hash_rows(columns: list[NDArray[Any]]) -> NDArray[np.uint64]:
    """Hash each row. `pandas.util.hash_pandas_object` takes ten times as long."""
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for start in range(0, len(hashes), _HASH_BLOCK_ROW_COUNT):
        rows = slice(start, start + _HASH_BLOCK_ROW_COUNT)
        block = hashes[rows]
        for column in columns:
            values = column[rows]
            if values.dtype.kind == "f":  # NaN and zero each have several bit patterns.
                values = np.where(np.isnan(values), np.nan, values + 0.0)
            block ^= values.view(f"u{values.itemsize}")
            block *= _HASH_MULTIPLIER
            block ^= block >> np.uint64(29)
    return hashes


def _group_regular_copies(row_ids: Indices) -> Indices:
    """If the table was written k times, group equal rows k at a time. Return each one's first row.

    With f[k] rows that occur k times, a Poisson mixture has f[k]² <= f[k-1] f[k+1] (k+1) / k, by
    the Cauchy-Schwarz inequality. Groups of k leave the original table's chance repeats apart.
    """
    sizes = np.unique(row_ids, return_counts=True)[1]
    # The square root of a count has a standard deviation of about one half.
    roots = np.sqrt(np.bincount(sizes, minlength=_MAX_MULTIPLICITY + 2))
    low, high = (roots - _Z_SCORE / 2).clip(0) ** 2, (roots + _Z_SCORE / 2) ** 2
    k = np.arange(2, _MAX_MULTIPLICITY + 1)
    multiplicity = min(k[low[k] ** 2 > high[k - 1] * high[k + 1] * (k + 1) / k], default=1)
    order, indices = np.argsort(row_ids, kind="stable"), np.arange(len(row_ids))
    ranks = indices - np.repeat(sizes.cumsum() - sizes, sizes)
    originals = np.empty_like(order)
    originals[order] = order[indices - ranks % multiplicity]
    return originals


def _find_improbable_sets(columns: list[NDArray[Any]], sizes: Indices) -> NDArray[np.bool_]:
    """Mark the distinct rows in `columns` that occur `sizes` times, and should not repeat."""
    is_repeated = (sizes > 1) & (sizes <= _MAX_SET_FRACTION * sizes.sum())
    stride = len(sizes) // _MAX_REFERENCE_ROW_COUNT + 1
    sample = np.flatnonzero((sizes > 1) | (np.arange(len(sizes)) % stride == 0))
    weights = np.where(sizes > 1, sizes, stride)[sample]
    expected = _estimate_repeats([column[sample] for column in columns], weights)
    is_improbable = is_repeated.copy()
    is_improbable[sample] &= expected < _MAX_EXPECTED_REPEATS
    # Some rows of any sparse table are improbable, and a few of those repeat by chance.
    copy_count, repeat_count = ((sizes - 1)[mask].sum() for mask in (is_improbable, is_repeated))
    return is_improbable & (copy_count >= _MIN_COPY_FRACTION * repeat_count)


def _estimate_repeats(columns: list[NDArray[Any]], sizes: Indices) -> NDArray[np.float64]:
    """Return, for each distinct row, how many independent rows are expected to equal it.

    `columns` hold the distinct rows, which occur `sizes` times. Columns are matched one at a time,
    the least varied first. The other rows that still match account for dependence between columns.
    Once none is left, each further column contributes the marginal frequency of its value.
    """
    row_count = sizes.sum()
    codes = [pd.factorize(column, use_na_sentinel=False)[0] for column in columns]
    expected = (row_count - sizes).astype(float)
    prefixes = np.zeros(len(sizes), dtype=np.intp)
    for column in sorted(codes, key=np.max):
        expected *= np.bincount(column, sizes)[column] / row_count
        if prefixes.max() + 1 < len(sizes):
            prefixes = pd.factorize(prefixes * (column.max() + 1) + column)[0]
            other_count = np.bincount(prefixes, sizes)[prefixes] - sizes
            expected = np.where(other_count > 0, other_count, expected)
    return expected


def _has_equal_targets(
    is_candidate: NDArray[np.bool_], first_rows: Indices, set_ids: Indices, labels: Indices
) -> bool:
    """Return whether far fewer candidate sets have mixed targets than random sets would."""
    first_labels = labels[first_rows]
    is_mixed = np.bincount(set_ids, labels != first_labels[set_ids]) > 0
    label_frequencies = np.bincount(labels)[first_labels] / len(labels)
    unrelated = 1 - label_frequencies ** (np.bincount(set_ids) - 1)
    return bool(is_mixed[is_candidate].sum() <= _MAX_MIXED_RATIO * unrelated[is_candidate].sum())
