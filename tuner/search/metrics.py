"""Conversion of `scoring` to scorers, and their validation against the target and the folds."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor

from tuner.errors import InvalidInputError, make_unknown_name_error
from tuner.search.fingerprint import describe_value, shorten_description
from tuner.search.rows import Fold, Rows, Selective, accepts_sample_weight, get_final_step

_POS_LABEL_METRICS: dict[str, tuple[Any, dict[str, Any]]] = {
    "f1": (metrics.f1_score, {}),
    "jaccard": (metrics.jaccard_score, {}),
    "precision": (metrics.precision_score, {}),
    "recall": (metrics.recall_score, {}),
    "average_precision": (metrics.average_precision_score, {
        "response_method": ("decision_function", "predict_proba")}),
    "neg_brier_score": (metrics.brier_score_loss, {
        "response_method": "predict_proba", "greater_is_better": False}),
    "d2_brier_score": (metrics.d2_brier_score, {"response_method": "predict_proba"}),
}  # fmt: skip
_PROBABILITY_METRICS = ("roc_auc", "average_precision", "log_loss", "brier", "top_k")
_DRY_RUN_ROW_COUNT = 200
_SCORER_TYPE = type(metrics.get_scorer("accuracy"))


class Metric(NamedTuple):
    scorer: Any
    standard_name: str | None = None
    """scikit-learn's name for the metric, or None for a custom scorer."""
    pos_label: Any = None

    @property
    def needs_every_class(self) -> bool:
        return any(part in (self.standard_name or "") for part in _PROBABILITY_METRICS)

    @property
    def reads_only_predictions(self) -> bool:
        """Whether the scorer is scikit-learn's. A custom function may inspect the estimator."""
        return self.standard_name is not None or type(self.scorer) is _SCORER_TYPE

    def describe(self) -> str:
        if self.standard_name is None:
            return describe_value(self.scorer)
        positive = "" if self.pos_label is None else f" of class {describe_value(self.pos_label)}"
        return self.standard_name + positive


@dataclass(frozen=True)
class Scoring:
    metrics: Mapping[str, Metric]
    primary_name: str
    is_multimetric: bool
    """Whether `scoring` was a list or a dict, even of one metric."""
    is_primary_explicit: bool
    """Whether `primary_name` is required among the scores. Otherwise the first score is used."""

    @property
    def primary(self) -> Metric:
        return self.metrics[self.primary_name]

    def score(self, estimator: Any, rows: Rows) -> tuple[float, dict[str, float]]:
        """Return the primary score, and all named scores. A scorer may return a dict of them."""
        named_scores: dict[str, float] = {}
        for name, metric in self.metrics.items():
            score = rows.score(metric.scorer, estimator)
            if not (self.is_multimetric or isinstance(score, Mapping)):
                return float(score), {}
            scores = score if isinstance(score, Mapping) else {name: score}
            named_scores |= {key: float(value) for key, value in scores.items()}
        return self.get_primary_score(named_scores), named_scores

    def get_primary_score(self, scores: Mapping[str, Any]) -> float:
        if self.is_primary_explicit and self.primary_name not in scores:
            raise make_unknown_name_error("score", self.primary_name, scores, "metric")
        return float(scores.get(self.primary_name, next(iter(scores.values()))))

    def describe(self) -> str:
        names = [self.primary_name, *sorted(set(self.metrics) - {self.primary_name})]
        return shorten_description(", ".join(self.metrics[name].describe() for name in names))


def _validate_metric_name(name: str) -> str:
    names = metrics.get_scorer_names()
    if name in names:
        return name
    aliases = {"auc": "roc_auc", "mcc": "matthews_corrcoef", "mae": "neg_mean_absolute_error",
             "mse": "neg_mean_squared_error", "rmse": "neg_root_mean_squared_error"}  # fmt: skip
    if (suggestion := aliases.get(name.casefold(), f"neg_{name}")) in names:
        raise InvalidInputError(
            f"no metric named {name!r}. Did you mean {suggestion!r}?", "scoring"
        )
    raise make_unknown_name_error("metric", name, names, "scoring")


def get_default_metric(y: Any, *, classify: bool) -> str:
    """Return the command line's default. In Python, `scoring=None` uses `estimator.score`."""
    if not classify:
        return "r2"
    return "roc_auc" if len(pd.unique(np.asarray(y))) == 2 else "accuracy"


def infer_positive_class(y: Any) -> Any:
    """Return 1 or True if it is a class, else the minority class. None unless `y` is binary."""
    counts = pd.Series(np.asarray(y)).value_counts().sort_index(ascending=False)
    if len(counts) != 2:
        return None
    labels = counts.index.tolist()
    return labels[labels.index(1) if 1 in labels else int(counts.argmin())]


def make_scoring(estimator: Any, scoring: Any, primary_name: str | None, pos_label: Any) -> Scoring:
    if isinstance(scoring, list | tuple | set):
        if not all(isinstance(name, str) for name in scoring):
            raise InvalidInputError(
                "a list of metrics holds names. Use a dict of scorers.", "scoring"
            )
        names = sorted(scoring) if isinstance(scoring, set) else scoring
        scoring = {name: name for name in names}
    if not isinstance(scoring, Mapping):
        metric = _make_metric(estimator, scoring, pos_label)
        name = metric.standard_name or primary_name or getattr(scoring, "__name__", "score")
        return Scoring(
            {name: metric}, name, is_multimetric=False, is_primary_explicit=primary_name is not None
        )
    if not scoring:
        raise InvalidInputError("scoring is empty. Pass at least one metric.", "scoring")
    if primary_name is not None and primary_name not in scoring:
        raise make_unknown_name_error("metric in scoring", primary_name, scoring, "metric")
    by_name = {name: _make_metric(estimator, scorer, pos_label) for name, scorer in scoring.items()}
    return Scoring(
        by_name, primary_name or next(iter(scoring)), is_multimetric=True, is_primary_explicit=True
    )


def drop_unsupported_weights(scoring: Scoring, estimator: Any) -> Scoring:
    """Call scorers that take no `sample_weight` without it, as scikit-learn's searches do."""
    by_name = dict(scoring.metrics)
    for name, metric in scoring.metrics.items():
        scorer = get_final_step(estimator)[1].score if metric.scorer is own_score else metric.scorer
        if not accepts_sample_weight(scorer):
            message = f"metric {name!r} takes no sample_weight, so only the fits are weighted."
            warnings.warn(message, stacklevel=3)
            by_name[name] = metric._replace(scorer=Selective(metric.scorer, {}))
    return replace(scoring, metrics=by_name)


def _make_metric(estimator: Any, scoring: Any, pos_label: Any) -> Metric:
    if scoring is None:
        score_method = getattr(type(get_final_step(estimator)[1]), "score", None)
        if score_method is None:
            name = type(estimator).__name__
            raise InvalidInputError(t"{name} has no score method. Pass scoring.", "scoring")
        standard_names = {ClassifierMixin.score: "accuracy", RegressorMixin.score: "r2"}
        return Metric(own_score, standard_names.get(score_method))
    if not isinstance(scoring, str):
        try:
            return Metric(metrics.check_scoring(estimator, scoring))
        except ValueError as error:
            raise InvalidInputError(t"{error}", "scoring") from error
    if pos_label is None or scoring not in _POS_LABEL_METRICS:
        return Metric(metrics.get_scorer(_validate_metric_name(scoring)), scoring)
    function, options = _POS_LABEL_METRICS[scoring]
    return Metric(metrics.make_scorer(function, pos_label=pos_label, **options), scoring, pos_label)


def own_score(estimator: Any, *arguments: Any, **keywords: Any) -> Any:
    """Call `estimator.score`. Stored fingerprints contain this function's name."""
    return estimator.score(*arguments, **keywords)


def make_dummy_estimator(estimator: Any) -> Any:
    """Return an estimator that predicts a constant, or None for other estimator types."""
    if is_classifier(estimator):
        return DummyClassifier()
    return DummyRegressor() if is_regressor(estimator) else None


def validate_scoring(scoring: Scoring, estimator: Any, rows: Rows, folds: Sequence[Fold]) -> None:
    """Raise `InvalidInputError` if a metric would fail for every parameter set."""
    standard_metrics = {
        metric.standard_name: metric
        for metric in scoring.metrics.values()
        if metric.standard_name and metric.scorer is not own_score
    }
    y = np.squeeze(np.asarray(rows.y))
    dummy = make_dummy_estimator(estimator)
    if not standard_metrics or y.ndim != 1 or dummy is None:
        return
    sample = np.arange(min(len(y), _DRY_RUN_ROW_COUNT))
    if is_classifier(estimator):
        codes, classes = pd.factorize(y, use_na_sentinel=False)
        sample = np.union1d(sample, np.unique(codes, return_index=True)[1])
        for name in (name for name, metric in standard_metrics.items() if metric.needs_every_class):
            _validate_fold_classes(name, codes, classes.tolist(), folds)
    weights = None if rows.sample_weight is None else np.ones(len(sample))
    for name, metric in standard_metrics.items():
        _dry_run_metric(name, metric, dummy, Rows(sample, y[sample], weights))


def _dry_run_metric(name: str, metric: Metric, dummy: Any, rows: Rows) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            rows.score(metric.scorer, rows.fit(dummy))
    except (ValueError, TypeError, AttributeError) as error:
        variants = sorted({f"{name}_macro", f"{name}_ovr"}.intersection(metrics.get_scorer_names()))
        reason = t"cannot score this target: {error}"
        if is_regressor(dummy) and metric.needs_every_class:
            reason = t"is for classification, and the task is regression."
        elif variants and is_classifier(dummy) and (count := len(dummy.classes_)) > 2:
            reason = t"is for two classes, and the target has {count}. Use {variants[0]!r}."
        raise InvalidInputError(t"metric {name!r} {reason}", "scoring") from error


def _validate_fold_classes(
    metric: str, codes: Any, classes: list[Any], folds: Sequence[Fold]
) -> None:
    totals = np.bincount(codes)
    for number, fold in enumerate(folds, start=1):
        for side, indices in (("training", fold.train), ("validation", fold.validation)):
            absent = np.flatnonzero(np.bincount(codes[indices], minlength=len(classes)) == 0)
            if absent.size:
                raise InvalidInputError(
                    f"{format_classes(classes, totals, absent)} would be missing from the {side} "
                    f"rows of fold {number}, and {metric} needs every class on both sides of every "
                    "fold. Use fewer folds, merge or drop rare classes, or score by accuracy.",
                    "scoring",
                )


def format_classes(classes: Sequence[Any], counts: Any, class_indices: Any) -> str:
    """Format up to five classes with their row counts, such as "class 'c' (1 row)"."""
    labels = [
        f"{classes[i]!r} ({counts[i]:,} row{'s' * int(counts[i] != 1)})" for i in class_indices[:5]
    ]
    suffix = f" and {len(class_indices) - 5:,} more" if len(class_indices) > 5 else ""
    return f"class{'es' * (len(class_indices) > 1)} {', '.join(labels)}{suffix}"
