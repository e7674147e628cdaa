"""Detecting columns that would inflate a score: identifiers and target leakage."""

import re

import numpy as np
import pandas as pd

from tuner.data.column import UNIVERSAL_MISSING_MARKERS, Floats, RawColumn
from tuner.data.text_normalization import format_names

_ID_NAME = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uuid|key|no\.?|nr\.?|number)|id[\W_].*|index|row(?:no|number)?|#)"
    r"|.*[a-z](?:Id|ID)|Unnamed: \d+|\(column \d+\)"
)
_MIN_DISTINCT_FRACTION = 0.9
_MIN_ID_COUNT = 10
_LEAK_SAMPLE_ROWS = 5_000
_MAX_LEAK_ERROR_RATIO = 0.02
_MIN_CHANCE_ERROR = 8


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def is_text_id(column: RawColumn) -> bool:
    """Return whether nearly all cells are distinct, as in names, codes and free text."""
    if len(column.sample) < max(_MIN_ID_COUNT, _MIN_DISTINCT_FRACTION * column.sample.total()):
        return False
    present_count = np.count_nonzero(
        ~(column.cells.isna() | column.cells.isin(UNIVERSAL_MISSING_MARKERS))
    )
    return bool(column.count_distinct() >= _MIN_DISTINCT_FRACTION * present_count)


def is_constant(values: Floats | pd.Categorical) -> bool:
    # The first 100 rows nearly always disprove it.
    return all((rows == values[0]).all() for rows in (values[:100], values))


def detect_numeric_id(name: str, values: Floats) -> str | None:
    """Return the reason to treat the column `name` as an identifier, or None."""
    head = values[:1_000]
    head = head[~np.isnan(head)]
    distinct_count = len(pd.unique(head))
    if (head % 1 != 0).any() or distinct_count < _MIN_DISTINCT_FRACTION * len(head):
        return None
    present = values[~np.isnan(values)]
    if len(present) < min(_MIN_ID_COUNT, len(values) - 1) or (present % 1 != 0).any():
        return None
    if is_id_name(name):
        max_repeats = (1 - _MIN_DISTINCT_FRACTION) * len(present)
        return "an id" if _count_repeats(present) <= max_repeats else None
    # Measurements in a range this narrow would repeat by chance. Row numbers never do.
    is_dense = len(present) > len(values) / 2 and np.ptp(present) < 2 * len(present)
    if distinct_count == len(head) and is_dense and not _count_repeats(present):
        return "row numbers"
    return None


def _count_repeats(values: np.ndarray) -> int:
    ordered = values if (values[1:] >= values[:-1]).all() else np.sort(values)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def check_target_leakage(
    features: pd.DataFrame, target: np.ndarray, *, is_classification: bool
) -> list[str]:
    """Return a note that names the `features` that alone predict `target` almost perfectly.

    When the rows are sorted by such a feature, adjacent rows have the same target.
    """
    rows = np.random.default_rng(0).choice(
        len(target), min(len(target), _LEAK_SAMPLE_ROWS), replace=False
    )
    # Ranks make the regression error invariant to scale and robust to outliers.
    y = (
        pd.factorize(target[rows])[0]
        if is_classification
        else pd.Series(target[rows]).rank().to_numpy()
    )

    def compute_error(order: np.ndarray | slice) -> float:
        steps = np.diff(y[order])
        return float(np.count_nonzero(steps) - y.max() if is_classification else steps @ steps)

    chance_error = compute_error(slice(None))
    leaks = [
        str(name)
        for name, cells in features.items()
        if chance_error >= _MIN_CHANCE_ERROR
        and compute_error(np.argsort(_to_numeric(cells)[rows], kind="stable"))
        <= _MAX_LEAK_ERROR_RATIO * chance_error
    ]
    if not leaks:
        return []
    return [
        f"Column {format_names(leaks)}: alone, it predicts the target almost perfectly. "
        "If it is unknown at prediction time, exclude it with --drop."
    ]


def _to_numeric(cells: pd.Series) -> np.ndarray:
    values = cells.cat.codes if isinstance(cells.dtype, pd.CategoricalDtype) else cells
    return np.asarray(values)
