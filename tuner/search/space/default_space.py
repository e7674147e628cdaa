"""The default search space of the CART estimators.

Subtree parameters are cheap to evaluate, so their ranges are wide. Each choice of another parameter
multiplies the build time, and each dimension lets the search overfit the folds more, so one is
included only if the data or the metric can benefit from it.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution
from sklearn.base import is_classifier
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import Pipeline

from tuner.cart.training_data import TrainingData
from tuner.errors import InvalidInputError
from tuner.family import get_family
from tuner.search.rows import Rows, get_final_step
from tuner.search.space.search_space import SearchSpace

_MAX_LEAF_SIZE = 32
_MAX_SMALL_TABLE_ROWS = 5_000
_COARSE_LEAF_SIZE_COUNT = 6
_MIN_LEAVES_PER_CLASS = 8
_MAX_NODE_VALUES = 600_000
"""The minimum leaf size is chosen so that a tree's nodes hold at most about this many values."""

_MAX_LOOKAHEAD_CELLS = 5_000_000
_PROBE_ROWS, _PROBE_DEPTH, _PROBE_STANDARD_ERRORS = 2_000, 3, 4

_RANKING_METRICS = ("roc_auc", "average_precision")
_PER_CLASS_METRICS = ("balanced_accuracy", "f1", "jaccard", "matthews", "recall")


@dataclass(frozen=True)
class _DataProfile:
    """The properties of the data that the default space depends on."""

    row_count: int
    numeric_column_count: int
    has_multivalued_category: bool
    """Whether some column has more than two categories."""
    class_sizes: Any
    """Empty for a regression."""
    impurity: float
    """The root's impurity under the tree's criterion."""


def create_default_space(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    plain: bool = False,
    metric: str | None = None,
) -> SearchSpace:
    """Return the default space for the scorer `metric`, omitting non-default parameters."""
    family, rows = get_family(get_final_step(estimator)[1]), Rows(X, y, sample_weight)
    return family.create_default_space(estimator, rows, plain=plain, metric=metric or "")


def create_tree_space(estimator: Any, rows: Rows, *, plain: bool, metric: str) -> SearchSpace:
    prefix, tree = get_final_step(estimator)
    transformed = isinstance(estimator, Pipeline) and len(estimator.steps) > 1
    profile = _profile_data(tree, rows, transformed=transformed)
    ranges = _create_classic_ranges(profile, metric, plain=plain)
    ranges["min_category_size"] = _list_category_sizes(profile)
    if not plain:
        ranges["shrinkage"] = _create_shrinkage_range(profile, metric)
        ranges["splitter"] = ["best", *["oblique"] * (profile.numeric_column_count > 1)]
        if not transformed and _is_lookahead_better(tree, rows):
            ranges["splitter"].append("lookahead")
            ranges["min_samples_leaf"] = _create_coarse_leaf_range(profile)  # One build for each.
    if not transformed and _is_nearly_noiseless(tree, rows):
        ranges |= _create_noiseless_ranges(ranges, profile.row_count)
    current, defaults = tree.get_params(), (type(tree)()).get_params()
    searched = {
        prefix + name: values
        for name, values in ranges.items()
        if current[name] == defaults[name] and not (isinstance(values, list) and len(values) < 2)
    }
    return SearchSpace.parse(searched, widen=True)


def _profile_data(tree: Any, rows: Rows, *, transformed: bool) -> _DataProfile:
    root = type(tree)(criterion=tree.criterion, min_samples_split=len(rows) + 2)
    # A pipeline's output columns are unknown before a fit, so assume that they are numeric.
    placeholder = replace(rows, X=np.zeros((len(rows), 2)))
    try:
        impurity = float(placeholder.fit(root).tree_.impurity[0])
        estimator, X = (root, placeholder.X) if transformed else (tree, rows.X)
        table = TrainingData(estimator, X, rows.y)
    except ValueError as error:
        raise InvalidInputError(t"{error}") from error
    has_multivalued_category = any(
        categories is not None and len(categories) > 2 for categories in table.categories
    )
    numeric_count = int(np.count_nonzero(~table.is_category))
    class_sizes = np.bincount([] if table.classes is None else table.target.astype(np.intp))
    return _DataProfile(len(rows), numeric_count, has_multivalued_category, class_sizes, impurity)


def _create_classic_ranges(profile: _DataProfile, metric: str, *, plain: bool) -> dict[str, Any]:
    ranges: dict[str, Any] = {
        # Fitted trees are about twice as deep as a balanced tree with as many leaves.
        "max_depth": IntDistribution(1, max(2, 2 * profile.row_count.bit_length() - 4)),
        "min_samples_leaf": _create_leaf_range(profile),
    }
    sizes = profile.class_sizes
    # With two classes, the criteria differ by less than the fold noise of a small table.
    if len(sizes) > 2 or (len(sizes) and (plain or profile.row_count > _MAX_SMALL_TABLE_ROWS)):
        ranges["criterion"] = ["gini", "entropy"]
    if not len(sizes) and "absolute" in metric:
        ranges["criterion"] = ["squared_error", "absolute_error"]
    elif 1e-290 < profile.impurity < 1e290:
        # The lower bound is 1% of one row's fraction of the impurity, which barely prunes.
        low, high = profile.impurity / profile.row_count / 100, profile.impurity / 50
        ranges["ccp_alpha"] = FloatDistribution(_round_bound(low), _round_bound(high), log=True)
    if len(sizes) and metric.startswith(_PER_CLASS_METRICS) and sizes.max() > 1.5 * sizes.min():
        ranges["class_weight"] = [None, "balanced"]
    return ranges


def _create_leaf_range(profile: _DataProfile) -> IntDistribution:
    """Return the leaf sizes. Each adds about 10% to a build, so large tables get only a few."""
    if profile.row_count > _MAX_SMALL_TABLE_ROWS:
        return _create_coarse_leaf_range(profile)
    return IntDistribution(1, min(max(2, profile.row_count // 8), _MAX_LEAF_SIZE), log=True)


def _create_coarse_leaf_range(profile: _DataProfile) -> IntDistribution:
    low = math.ceil(profile.row_count * (4 + len(profile.class_sizes)) / _MAX_NODE_VALUES)
    if len(profile.class_sizes):
        # A class that is smaller than a leaf is never predicted.
        low = min(low, math.ceil(profile.class_sizes.mean() / _MIN_LEAVES_PER_CLASS))
    step = max(low, math.ceil(math.sqrt(profile.row_count) / 20))
    return IntDistribution(low, low + step * (_COARSE_LEAF_SIZE_COUNT - 1), step=step)


def _create_shrinkage_range(profile: _DataProfile, metric: str) -> FloatDistribution:
    high = float(profile.row_count)
    if len(profile.class_sizes) and metric.startswith(_RANKING_METRICS):
        # Ranking metrics do not penalize shrinkage so strong that a class is never predicted.
        high = min(high, 10 * math.sqrt(profile.row_count))
    return FloatDistribution(1, max(_round_bound(high), 10), log=True)


def _list_category_sizes(profile: _DataProfile) -> list[int]:
    """Return the thresholds for pooling rare categories, which would win splits by chance."""
    if not profile.has_multivalued_category:
        return [1]
    root = math.sqrt(profile.row_count)
    return sorted({1, math.ceil(root / 3), math.ceil(root)})


def _create_noiseless_ranges(ranges: dict[str, Any], row_count: int) -> dict[str, Any]:
    """Return ranges that include the unpruned tree, whose last splits gain 1/n³ of the impurity."""
    lowered = {}
    if alphas := ranges.get("ccp_alpha"):
        lowered["ccp_alpha"] = FloatDistribution(
            _round_bound(alphas.low / row_count**2), _round_bound(alphas.low * 100), log=True
        )
    if "shrinkage" in ranges:
        lowered["shrinkage"] = FloatDistribution(1e-3, 10, log=True)
    return lowered


def _is_nearly_noiseless(tree: Any, rows: Rows) -> bool:
    """Return whether a shrinkage of 1, the default lower bound, clearly harms a regression."""
    if is_classifier(tree):
        return False
    return _is_better_on_sample(tree, rows, {"shrinkage": 0.0}, {"shrinkage": 1.0})


def _is_lookahead_better(tree: Any, rows: Rows) -> bool:
    """Return whether lookahead, which costs many greedy fits, is clearly better on a sample."""
    if math.prod(np.shape(rows.X)) > _MAX_LOOKAHEAD_CELLS:
        return False
    greedy = {"max_depth": _PROBE_DEPTH, "min_samples_leaf": 10, "min_category_size": 10}
    return _is_better_on_sample(tree, rows, greedy | {"splitter": "lookahead"}, greedy)


def _is_better_on_sample(
    tree: Any, rows: Rows, candidate: dict[str, Any], baseline: dict[str, Any]
) -> bool:
    if len(rows) < 100:
        return False
    sample = rows.take(np.random.default_rng(0).permutation(len(rows))[:_PROBE_ROWS])
    y, losses = np.ravel(sample.y), []
    for params in (baseline, candidate):
        probe = type(tree)(categorical_features=tree.categorical_features, **params)
        predictions = cross_val_predict(probe, sample.X, y, cv=KFold(2))
        losses.append(1.0 * (predictions != y) if is_classifier(tree) else np.abs(predictions - y))
    gains = losses[0] - losses[1]
    return bool(gains.mean() > _PROBE_STANDARD_ERRORS * gains.std() / math.sqrt(len(gains)))


def _round_bound(value: float) -> float:
    """Round to two significant digits, so that a bound is the same on every processor."""
    return float(f"{value:.1e}")
