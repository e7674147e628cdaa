"""Encoding of arrays and data frames as one float matrix, with categories as integer codes."""

import math
from collections.abc import Sequence
from itertools import compress, repeat
from numbers import Real
from operator import is_not
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.typing import IntoDataFrame
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from tuner.cart.category_matching import UNSEEN, match_categories
from tuner.cart.kernels.matrix import as_matrix, has_infinity
from tuner.cart.splits import Array

type TableLike = ArrayLike | IntoDataFrame | sparse.sparray | sparse.spmatrix
# For each column, its sorted categories, or None if it is numeric. A category's code is its index.
type Categories = list[Array | None]

_NUMERIC_KINDS = "biuf"
_MAX_DENSE_BYTES = 2 << 30


def as_table(X: Any) -> Any:
    """Return `X` as a non-empty two-dimensional array, pandas frame or Narwhals frame."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in _NUMERIC_KINDS:
        return X
    if sparse.issparse(X):
        return as_table(_to_dense(X))
    if isinstance(X, pd.DataFrame):
        table = X
    elif nw.dependencies.is_into_dataframe(X):
        table = nw.from_native(X, eager_only=True)
    else:
        if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "SU":
            X = np.array(X, dtype=object)  # NumPy would convert the numbers to strings.
        return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    if 0 in table.shape:
        raise ValueError(f"X must have at least one row and one column. Got shape {table.shape}.")
    return table


def _to_dense(X: Any) -> Array:
    """Convert sparse `X`, such as a one-hot encoder's output: the kernels need dense input."""
    size = math.prod(X.shape) * np.dtype(_select_float_dtype([X.dtype])).itemsize
    if size > _MAX_DENSE_BYTES:
        raise ValueError(
            f"Sparse X of shape {X.shape} would take {size / 2**30:,.1f} GiB as a dense array. "
            "Pass text columns without encoding them, keep fewer columns, or pass X.toarray()."
        )
    return np.asarray(X.toarray())


def encode_training(table: Any, declared: Array) -> tuple[Array, Categories]:
    """Encode `table`, and learn the categories of text columns and those in the mask `declared`."""
    categories: Categories = [None] * table.shape[1]
    if not declared.any() and (numbers := _try_float_matrix(table)) is not None:
        return _validate_finite(numbers, table), categories
    columns = []
    for index, column in enumerate(_get_columns(table)):
        if declared[index] or _is_categorical(column):
            codes, uniques = _factorize(column)
            is_used = np.bincount(codes + np.intp(1), minlength=len(uniques) + 1)[1:] > 0
            categories[index] = known = _sort_categories(list(compress(uniques, is_used.tolist())))
            columns.append(_remap_codes(codes, uniques, known))
        else:
            columns.append(_encode_numeric(column, table, index))
    return _validate_finite(_stack_columns(columns), table), categories


def encode(table: Any, categories: Categories, *, all_numeric: bool | None = None) -> Array:
    """Encode `table` with the training `categories`. Passing `all_numeric` saves a scan of them."""
    if all_numeric is None:
        all_numeric = not get_category_mask(categories).any()
    if all_numeric and (numbers := _try_float_matrix(table)) is not None:
        return _validate_finite(numbers, table)
    columns = [
        _encode_numeric(column, table, index)
        if known is None
        else _encode_categorical(column, known)
        for index, (column, known) in enumerate(zip(_get_columns(table), categories, strict=True))
    ]
    return _validate_finite(_stack_columns(columns), table)


def get_category_mask(categories: Sequence[Any]) -> Array:
    return np.frombuffer(bytes(map(is_not, categories, repeat(None))), bool)


def resolve_categorical_features(
    categorical_features: Any, n_columns: int, names: Array | None
) -> Array:
    """Convert `categorical_features` (names, indices or a mask) to a mask of the columns."""
    mask = np.zeros(n_columns, bool)
    if categorical_features is None or isinstance(categorical_features, str):
        return mask
    entries = list(categorical_features)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != n_columns:
            raise ValueError(
                f"categorical_features is a mask of length {len(entries)}, "
                f"but X has {n_columns} features."
            )
        return np.array(entries)
    index_by_name = {} if names is None else {name: index for index, name in enumerate(names)}
    for entry in entries:
        column_index = index_by_name.get(entry, entry)
        if not isinstance(column_index, int | np.integer) or not 0 <= column_index < n_columns:
            raise ValueError(f"categorical_features has {entry!r}, which is not a column of X.")
        mask[column_index] = True
    return mask


def _select_float_dtype(dtypes: Any) -> type[np.floating[Any]]:
    """Return float32 if it represents all of `dtypes` exactly, or else float64."""
    return np.float32 if all(np.can_cast(dtype, np.float32) for dtype in dtypes) else np.float64


def _as_contiguous(numbers: Array) -> Array:
    return numbers if numbers.flags.f_contiguous else np.ascontiguousarray(numbers)


def _try_float_matrix(table: Any) -> Array | None:
    """Return `table` as floats, copying only if necessary, or None unless it is all numeric."""
    if isinstance(table, np.ndarray):
        if table.dtype.kind in _NUMERIC_KINDS:
            return _as_contiguous(table.astype(_select_float_dtype([table.dtype]), copy=False))
    elif isinstance(table, pd.DataFrame):
        dtypes = set(table.dtypes)
        if all(isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC_KINDS for dtype in dtypes):
            return _as_contiguous(table.to_numpy(_select_float_dtype(dtypes)))
    elif set(table.schema.dtypes()) in ({nw.Float32}, {nw.Float64}, {nw.Float64, nw.Int64}):
        return _as_contiguous(table.to_numpy())
    return None


def _get_columns(table: Any) -> Sequence[Any]:
    if isinstance(table, np.ndarray):
        return list(table.T)
    if isinstance(table, pd.DataFrame):
        return [column.array for _, column in table.items()]
    return list(table.iter_columns())


def _is_categorical(column: Any) -> bool:
    if isinstance(column, nw.Series):
        return column.dtype in (nw.String, nw.Categorical, nw.Enum)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind not in "OSUT":
        return False
    if isinstance(column, np.ndarray):
        # All columns of an array share one dtype, so a text column may contain numbers.
        try:
            _as_floats(column)
        except ValueError:
            return True
        return False
    return any(isinstance(value, str | bytes) for value in column.unique())


def _as_floats(column: Any) -> Array:
    cells = np.asarray(column, dtype=object)
    return np.where(pd.isna(cells), np.nan, cells).astype(np.float64)


def _encode_numeric(column: Any, table: Any, index: int) -> Array:
    if isinstance(column, nw.Series):
        column = column.to_numpy()
    kind = column.dtype.kind
    if kind in "mMc":
        raise ValueError(
            f"{_describe_column(table, index)} has type {column.dtype}. "
            "Convert it to real numbers or text."
        )
    if kind in _NUMERIC_KINDS:
        if isinstance(column, np.ndarray | pd.arrays.NumpyExtensionArray):
            return np.asarray(column)
        numpy_dtype = getattr(column.dtype, "numpy_dtype", np.float64)
        return np.asarray(column.to_numpy(_select_float_dtype([numpy_dtype]), na_value=np.nan))
    try:
        return _as_floats(column)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{_describe_column(table, index)} must hold numbers: {error}") from None


def _factorize(column: Any) -> tuple[Array, list[Any]]:
    """Return each cell's code (-1 if it is missing), and the unique values that the codes index."""
    if isinstance(column, nw.Series):
        if not _is_categorical(column):
            return _factorize(column.to_numpy())
        column = column.cast(nw.String)
        uniques = column.drop_nulls().unique().to_list()
        codes = column.replace_strict(uniques, list(range(len(uniques))), return_dtype=nw.Int64)
        return codes.fill_null(-1).to_numpy(), uniques
    if isinstance(column, pd.Categorical):
        return column.codes, column.categories.to_numpy(object).tolist()
    codes, uniques = pd.factorize(column)
    return codes, uniques.tolist()


def _sort_categories(uniques: list[Any]) -> Array:
    def get_sort_key(category: Any) -> tuple[str, Any]:
        return "" if isinstance(category, Real) else type(category).__name__, category

    values = [value.item() if isinstance(value, np.generic) else value for value in uniques]
    is_mixed = len(set(map(type, values))) > 1
    return np.fromiter(sorted(values, key=get_sort_key if is_mixed else None), object, len(uniques))


def _encode_categorical(column: Any, categories: Array) -> Array:
    is_polars = isinstance(column, nw.Series) and column.implementation.is_polars()
    if is_polars and _is_categorical(column) and set(map(type, categories)) == {str}:
        # In Polars, a cast to the known categories is three times as fast as factorizing.
        native, category_list = column.to_native(), categories.tolist()
        as_enum = native.cast(nw.get_native_namespace(column).Enum(category_list), strict=False)
        codes = as_enum.to_physical().to_numpy().astype(_select_code_dtype(categories))
        if as_enum.null_count() > native.null_count():
            codes[(as_enum.is_null() & native.is_not_null()).to_numpy()] = UNSEEN
        return np.asarray(codes)
    return _remap_codes(*_factorize(column), categories)


def _select_code_dtype(categories: Array) -> type[np.floating[Any]]:
    return np.float32 if len(categories) <= 1 << 24 else np.float64


def _remap_codes(codes: Array, uniques: list[Any], categories: Array) -> Array:
    recoded = [*match_categories(uniques, categories.tolist()), np.nan]
    return np.array(recoded, _select_code_dtype(categories)).take(codes)


def _stack_columns(columns: list[Array]) -> Array:
    return np.array(columns, _select_float_dtype({column.dtype for column in columns})).T


def _validate_finite(numbers: Array, table: Any) -> Array:
    if has_infinity(as_matrix(numbers)):
        row, index = np.argwhere(np.isinf(numbers))[0]
        raise ValueError(
            f"{_describe_column(table, index)} contains infinity, first in row {row}. "
            "Use NaN for a missing value."
        )
    return numbers


def _describe_column(table: Any, index: int) -> str:
    return f"Column {index if isinstance(table, np.ndarray) else repr(table.columns[index])} of X"
