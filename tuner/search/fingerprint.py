"""Descriptions and digests that are equal for equal experiments, on any machine.

Studies store them, so they must not change. They use neither pickle nor `id`, which vary between
processes and versions.
"""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from tuner.search.rows import Fold, Rows

_DIGEST_LENGTH = 16
_MAX_DESCRIPTION_LENGTH = 200
_MAX_DEPTH = 12
_LIBRARIES = {"numpy", "pandas", "scipy", "sklearn", "tuner", *sys.stdlib_module_names}


def compute_digest(*values: Any) -> str:
    """Return a digest of the content of tables, columns, arrays or sparse matrices."""
    hasher = hashlib.sha256()
    for value in values:
        for chunk in _iter_chunks(value):
            hasher.update(chunk)
    return hasher.hexdigest()[:_DIGEST_LENGTH]


def describe_value(value: Any, _depth: int = 0) -> str:
    """Return a `repr` of `value` without addresses, abbreviations or default parameters."""
    describe = partial(describe_value, _depth=_depth + 1)
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str | bytes | slice | range):
        return repr(value)
    if _depth > _MAX_DEPTH:  # Also ends a cycle.
        return _get_qualified_name(type(value))
    if isinstance(value, type):
        return _get_qualified_name(value)
    if isinstance(value, Mapping):
        items = (f"{describe(key)}: {describe(item)}" for key, item in value.items())
        return "{" + ", ".join(sorted(items)) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(describe, value))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(describe, value)) + "]"
    if getattr(value, "shape", None):
        return f"array {compute_digest(value)}"
    if isinstance(value, np.random.RandomState):
        return f"RandomState {compute_digest(describe(value.get_state()))}"
    if isinstance(value, partial):
        return f"partial{describe([value.func, value.args, value.keywords])}"
    if inspect.isroutine(value) or isinstance(value, np.ufunc):
        return _describe_function(value, describe)
    if hasattr(value, "get_params"):
        return f"{_get_qualified_name(type(value))}({_describe_parameters(value, describe)})"
    state = getattr(value, "__dict__", None) or _get_stable_repr(value)
    return f"{_get_qualified_name(type(value))}({describe(state)})"


def shorten_description(description: str) -> str:
    """Truncate a long `description`, appending a digest so that it stays unique."""
    if len(description) <= _MAX_DESCRIPTION_LENGTH:
        return description
    return f"{description[:_MAX_DESCRIPTION_LENGTH]}... {compute_digest(description)}"


def fingerprint_estimator(estimator: Any) -> dict[str, str]:
    return {
        "estimator": _get_qualified_name(type(estimator)),
        "fixed parameters": shorten_description(_describe_parameters(estimator, describe_value))
        or "none",
    }


def fingerprint_folds(folds: Sequence[Fold]) -> dict[str, str]:
    indices = (side.astype(np.int64, copy=False) for fold in folds for side in fold)
    return {"folds": f"{len(folds)} folds, {compute_digest(*indices)}"}


def fingerprint_rows(rows: Rows) -> dict[str, str]:
    parts = {"data": f"{len(rows):,} rows, {compute_digest(rows.X, rows.y)}"}
    if rows.sample_weight is not None:
        parts["weights"] = compute_digest(rows.sample_weight)
    if rows.fit_params:
        parts["fit parameters"] = compute_digest(describe_value(rows.fit_params))
    if rows.metadata:
        parts["scoring metadata"] = compute_digest(describe_value(rows.metadata))
    return parts


def _get_qualified_name(definition: Any) -> str:
    """Return `package.name`. The module is omitted, since libraries move private modules."""
    package = (getattr(definition, "__module__", None) or "").partition(".")[0]
    name = getattr(definition, "__qualname__", None) or definition.__name__
    # A script is __main__ in its own process and __mp_main__ in spawned processes.
    return name if package in ("", "__main__", "__mp_main__") else f"{package}.{name}"


def _get_stable_repr(value: Any) -> str:
    return "" if " at 0x" in (text := repr(value)) else text


def _describe_parameters(estimator: Any, describe: Callable[[Any], str]) -> str:
    """List the non-default parameters, so that a release that adds one changes nothing."""
    declared = inspect.signature(type(estimator)).parameters
    return ", ".join(
        f"{name}={text}"
        for name, value in sorted(estimator.get_params(deep=False).items())
        if (text := describe(value))
        and (name not in declared or text != describe(declared[name].default))
    )


def _describe_function(function: Any, describe: Callable[[Any], str]) -> str:
    """Return the name, with the default and captured values of a user's function.

    The body is left out: bytecode varies with the Python version, and rescoring detects edits.
    """
    name = _get_qualified_name(function)
    if not inspect.isfunction(function) or name.partition(".")[0] in _LIBRARIES:
        return name
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    values = {
        variable: value
        for variable, cell in cells
        # Skip captured lists and dicts, which may be logs that grow with every call.
        if isinstance(value := cell.cell_contents, int | float | str | tuple) or callable(value)
    }
    for parameter in inspect.signature(function, follow_wrapped=False).parameters.values():
        if parameter.default is not parameter.empty:
            values[parameter.name] = parameter.default
    arguments = ", ".join(f"{variable}={describe(value)}" for variable, value in values.items())
    return f"{name}({arguments})" if arguments else name


def _iter_chunks(value: Any) -> Iterator[bytes]:
    if value is None or isinstance(value, str):
        yield ascii(value).encode()
    elif sparse.issparse(value):
        matrix = value.tocsr().sorted_indices()
        for part in (matrix.shape, matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)):
            yield from _iter_chunks(part)
        yield from _iter_chunks(matrix.data)
    elif isinstance(value, pd.DataFrame):
        for name, column in value.items():
            yield _encode_column_header(name, isinstance(column.dtype, pd.CategoricalDtype))
            yield from _iter_chunks(column)
    elif nw.dependencies.is_into_dataframe(value):
        for series in nw.from_native(value, eager_only=True).iter_columns():
            yield _encode_column_header(series.name, series.dtype == nw.Categorical)
            yield from _iter_chunks(series.to_numpy())
    else:
        yield from _iter_array_chunks(_to_array(value))


def _encode_column_header(name: object, categorical: bool) -> bytes:
    """Encode `name` case-insensitively, so that a header's case does not change the digest."""
    return ascii((str(name).casefold(), categorical)).encode()


def _to_array(value: Any) -> Any:
    try:
        return np.asarray(value)
    except ValueError:  # Rows of unequal length, such as lists of words.
        return np.fromiter(value, dtype=object)


def _iter_array_chunks(array: Any) -> Iterator[bytes]:
    yield ascii(array.shape).encode()
    if array.dtype.kind in "biufcmM":
        dtype = array.dtype.newbyteorder("<")
        yield dtype.str.encode()
        for block in np.array_split(np.atleast_1d(array), array.size // 2**20 + 1):
            # NaN has many bit patterns, and processors produce different ones.
            canonical = np.where(np.isnan(block), np.nan, block) if dtype.kind == "f" else block
            yield canonical.astype(dtype, copy=False).tobytes()
        return
    cells = array.astype(object, copy=False).ravel()
    try:
        codes, categories = pd.factorize(cells)
    except TypeError:  # Cells that cannot be hashed, such as dicts.
        codes, categories = np.arange(len(cells)), cells
    yield ascii([describe_value(category) for category in categories]).encode()
    yield codes.astype("<i8").tobytes()
