"""The test set and folds of a command-line study, for independent, grouped or ordered rows."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit

from tuner.errors import InvalidInputError, Option
from tuner.search.metrics import format_classes
from tuner.search.rows import Fold, Indices

DEFAULT_FOLD_COUNT = 5
_MAX_REPEAT_COUNT = 5
_TARGET_VALIDATION_ROW_COUNT = 5_000
"""The folds of a small table are repeated until about this many rows have been validated."""


@dataclass(frozen=True, kw_only=True)
class FoldOptions:
    folds: int | None = None
    """None means 5, or fewer if the rows, the groups or a binary minority class require it."""
    repeats: int | None = None
    """None repeats the folds of small tables."""
    validation_fraction: float | None = None
    """The size of a single validation split that replaces the folds."""
    test_fraction: float = 0.2
    seed: int = 0


@dataclass(frozen=True, eq=False)
class FoldPlan:
    train: Indices
    test: Indices
    folds: list[Fold]
    """Indices into `train`."""
    description: str
    notes: tuple[str, ...]
    units: Indices | None = None
    """For each row of the table, its group or its set of copies. None if rows are independent."""


@dataclass(frozen=True, eq=False)
class _SplitLayout:
    """The constraints on a split, as integer codes per row."""

    kind: Literal["shuffled", "stratified", "grouped", "time-ordered"]
    units: Indices
    """Rows of one unit stay together. When time-ordered, units are numbered from the earliest."""
    classes: Indices | None

    def take(self, indices: Indices) -> _SplitLayout:
        units = np.unique(self.units[indices], return_inverse=True)[1]
        classes = None if self.classes is None else self.classes[indices]
        return _SplitLayout(self.kind, units, classes)

    @property
    def unit_count(self) -> int:
        return int(self.units.max(initial=-1)) + 1

    @property
    def unit_name(self) -> str:
        return {"grouped": "groups", "time-ordered": "distinct times"}.get(self.kind, "rows")


def plan_folds(
    y: Any,
    options: FoldOptions,
    *,
    classify: bool,
    groups: Any = None,
    time: Any = None,
    originals: Indices | None = None,
) -> FoldPlan:
    """Split the rows. `originals` holds each row's first copy; no split separates copies."""
    if originals is None:
        return _plan_distinct_rows(y, options, classify, groups, time)
    distinct_rows, set_ids = np.unique(originals, return_inverse=True)
    if groups is not None:
        groups = _merge_linked_groups(groups, originals)[distinct_rows]
    if time is not None:
        time = pd.Series(time).groupby(set_ids).min(skipna=False).to_numpy()
    plan = _plan_distinct_rows(np.asarray(y)[distinct_rows], options, classify, groups, time)
    train, test = _expand_to_rows(set_ids, (plan.train, plan.test))
    train_ids = np.searchsorted(plan.train, set_ids[train])
    folds = [_expand_to_rows(train_ids, fold) for fold in plan.folds]
    copy_count = len(originals) - len(distinct_rows)
    note = (
        f"{copy_count:,} of {len(originals):,} rows repeat an earlier row. "
        "Copies are kept, and stay on one side of every split."
    )
    units = set_ids if groups is None else groups[set_ids]
    return FoldPlan(train, test, folds, plan.description, (note, *plan.notes), units)


def _expand_to_rows(units: Indices, split: tuple[Indices, Indices]) -> Fold:
    """Convert a `split` of unit codes to a split of the rows, whose codes are `units`."""
    return Fold(*(np.flatnonzero(np.isin(units, side)) for side in split))


def _merge_linked_groups(groups: Any, originals: Indices) -> Indices:
    """Return group codes in which groups that share a copied row are one group.

    If that would join most of the table, the groups stay apart and a copy follows its first row.
    """
    codes: Indices = pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
    links = coo_array((np.ones(len(codes)), (codes, codes[originals])), (codes.max() + 1,) * 2)
    merged: Indices = connected_components(links, directed=False)[1][codes]
    max_size = max(int(np.bincount(codes).max()), len(codes) / DEFAULT_FOLD_COUNT)
    return merged if np.bincount(merged).max() <= max_size else codes


def _plan_distinct_rows(
    y: Any, options: FoldOptions, classify: bool, groups: Any, time: Any
) -> FoldPlan:
    _validate_options(options, is_time_ordered=time is not None)
    classes, labels = pd.factorize(np.asarray(y), sort=True) if classify else (None, None)
    table_layout = _create_layout(len(y), classes, groups, time)
    rng = np.random.default_rng(options.seed)
    train, test = _split_holdout(table_layout, options.test_fraction, rng, "test_fraction")
    layout = table_layout.take(train)
    notes = []
    if options.validation_fraction is not None:
        folds = [_split_holdout(layout, options.validation_fraction, rng, "validation_fraction")]
        description = f"one {layout.kind} validation split of {options.validation_fraction:.0%}"
    else:
        fold_count, reason = _count_folds(layout, options.folds)
        repeats = options.repeats or _count_repeats(layout, fold_count)
        folds = [fold for _ in range(repeats) for fold in _make_k_folds(layout, fold_count, rng)]
        suffix = f", repeated {repeats} times" if repeats > 1 else ""
        description = f"{fold_count} {layout.kind} folds{suffix}"
        notes += [f"Using {fold_count} folds, since {reason}."] if reason else []
    if groups is not None and time is not None:
        notes.append("Each group is kept whole, and placed in time by its first row.")
    if labels is not None and classes is not None:
        notes += _describe_rare_classes(classes, labels.tolist(), train, test, folds)
    return FoldPlan(train, test, folds, description, tuple(notes), groups)


def _validate_options(options: FoldOptions, *, is_time_ordered: bool) -> None:
    """Reject options that contradict each other. `SearchSpec` validates the range of each."""
    is_repeated = (options.repeats or 1) > 1
    if options.validation_fraction is not None and (options.folds is not None or is_repeated):
        raise InvalidInputError(
            t"pass either {Option('validation_fraction')} or {Option('folds')} and "
            t"{Option('repeats')}, not both."
        )
    if is_time_ordered and is_repeated:
        raise InvalidInputError(
            t"time-ordered folds cannot be repeated. Remove {Option('repeats', options.repeats)}."
        )


def _create_layout(row_count: int, classes: Indices | None, groups: Any, time: Any) -> _SplitLayout:
    if groups is not None:
        groups = pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
    if time is not None:
        order = pd.factorize(np.asarray(time), sort=True)[0]
        if missing_count := np.count_nonzero(order < 0):
            raise InvalidInputError(
                t"{missing_count:,} rows have no time. Fill it in, or remove {Option('time')}."
            )
        if groups is not None:
            order = pd.Series(order).groupby(groups).transform("min").to_numpy()
        return _SplitLayout("time-ordered", np.unique(order, return_inverse=True)[1], classes)
    if groups is not None:
        return _SplitLayout("grouped", groups, classes)
    return _SplitLayout(
        "shuffled" if classes is None else "stratified", np.arange(row_count), classes
    )


def _split_holdout(
    layout: _SplitLayout, fraction: float, rng: np.random.Generator, field: str
) -> Fold:
    """Hold out `fraction` of the rows. `field` is the option that `fraction` comes from."""
    is_held_out = np.zeros(len(layout.units), dtype=bool)
    if fraction > 0:
        if layout.kind == "stratified":
            is_held_out = _select_stratified_holdout(layout.classes, fraction, rng)
        elif layout.unit_count > 1:
            is_held_out = _select_holdout_units(layout, fraction, rng)
        if not is_held_out.any():
            raise InvalidInputError(
                t"too few {layout.unit_name} ({layout.unit_count}) for {Option(field, fraction)}."
            )
    return Fold(np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out))


def _select_stratified_holdout(classes: Any, fraction: float, rng: np.random.Generator) -> Any:
    """Return a row mask. Unlike in scikit-learn, a class of one row is kept for training."""
    counts = np.bincount(classes)
    quota = np.minimum(np.maximum(np.rint(counts * fraction), counts > 2), counts - 1)
    shuffled = rng.permutation(len(classes))
    rank_in_class = np.empty(len(classes), dtype=np.intp)
    rank_in_class[shuffled] = pd.Series(shuffled).groupby(classes[shuffled]).cumcount()
    return rank_in_class < quota[classes]


def _select_holdout_units(layout: _SplitLayout, fraction: float, rng: np.random.Generator) -> Any:
    """Return a row mask of the latest or random units, nearest to `fraction` of the rows."""
    is_time_ordered = layout.kind == "time-ordered"
    count = layout.unit_count
    unit_order = np.arange(count)[::-1] if is_time_ordered else rng.permutation(count)
    cumulative_rows = np.bincount(layout.units)[unit_order[:-1]].cumsum()
    held_out_count = np.abs(cumulative_rows - fraction * len(layout.units)).argmin() + 1
    return np.isin(layout.units, unit_order[:held_out_count])


def _count_folds(layout: _SplitLayout, requested: int | None) -> tuple[int, str | None]:
    """Return the fold count, and the reason if it is below the default."""
    max_count = layout.unit_count - (layout.kind == "time-ordered")
    reason = f"only {layout.unit_count} {layout.unit_name} are left to tune on"
    if layout.kind == "stratified" and layout.classes is not None:
        counts = np.bincount(layout.classes)
        max_count = int(counts.max())
        reason = f"no class has more than {max_count} rows to tune on"
        if requested is None and len(counts) == 2 and counts.min() >= 2:
            max_count = int(counts.min())
            reason = f"one class has only {max_count} rows to tune on"
    if max_count < (requested or 2):
        raise InvalidInputError(f"cannot make {requested or 2} folds: {reason}.", "folds")
    if requested is None and max_count < DEFAULT_FOLD_COUNT:
        return max_count, reason
    return requested or DEFAULT_FOLD_COUNT, None


def _count_repeats(layout: _SplitLayout, fold_count: int) -> int:
    if layout.kind == "time-ordered" or layout.unit_count == fold_count:
        return 1
    return min(_MAX_REPEAT_COUNT, math.ceil(_TARGET_VALIDATION_ROW_COUNT / len(layout.units)))


def _make_k_folds(layout: _SplitLayout, fold_count: int, rng: np.random.Generator) -> list[Fold]:
    if layout.kind == "time-ordered":
        splits = TimeSeriesSplit(fold_count).split(np.arange(layout.unit_count))
        return [_expand_to_rows(layout.units, split) for split in splits]
    if layout.kind == "grouped":
        fold_by_row = _assign_groups_to_folds(layout, fold_count, rng)[layout.units]
        masks = (fold_by_row == fold for fold in range(fold_count))
        return [Fold(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]
    splitter_type = KFold if layout.classes is None else StratifiedKFold
    splitter = splitter_type(fold_count, shuffle=True, random_state=int(rng.integers(2**31)))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The notes cover this.
        return [Fold(*sides) for sides in splitter.split(layout.units, layout.classes)]


def _assign_groups_to_folds(
    layout: _SplitLayout, fold_count: int, rng: np.random.Generator
) -> Indices:
    """Return each group's fold: round-robin, starting with groups that hold the rarest class.

    scikit-learn's StratifiedGroupKFold loops in Python, and takes minutes for a million groups.
    """
    min_class_rank = np.zeros(layout.unit_count)
    if layout.classes is not None:
        class_ranks = np.bincount(layout.classes).argsort().argsort()[layout.classes]
        min_class_rank = pd.Series(class_ranks).groupby(layout.units).min().to_numpy()
    # Jittered sizes keep the folds roughly balanced, but different in each repeat.
    size = np.bincount(layout.units) * rng.uniform(1, 2, layout.unit_count)
    fold_by_group = np.empty(layout.unit_count, dtype=np.intp)
    fold_by_group[np.lexsort((-size, min_class_rank))] = np.arange(layout.unit_count) % fold_count
    return fold_by_group


def _describe_rare_classes(
    classes: Indices, labels: list[Any], train: Indices, test: Indices, folds: list[Fold]
) -> list[str]:
    def find_absent(indices: Indices) -> Any:
        return np.bincount(classes[indices], minlength=len(labels)) == 0

    absent_by_side = [find_absent(train[side]) for fold in folds for side in fold]
    absences = {"Too rare to be on both sides of every fold": np.any(absent_by_side, axis=0)}
    if len(test):
        absences["Not in the test set"] = find_absent(test)
    return [
        f"{heading}: {format_classes(labels, np.bincount(classes), np.flatnonzero(is_absent))}."
        for heading, is_absent in absences.items()
        if is_absent.any()
    ]
