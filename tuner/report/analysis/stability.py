"""How much the chosen model changes when it is fitted on different folds."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from sklearn.base import is_classifier

from tuner.report.analysis.refit_budget import RefitPlan, plan_refits, sample_indices
from tuner.report.charts.model_charts import draw_histogram
from tuner.report.context import ReportContext

_MAX_ROWS = 2_000


class SplitAgreement(NamedTuple):
    """One of the chosen tree's top splits, compared with the trees of the folds."""

    depth: int
    condition: str
    same_column_count: int
    """The fold trees that split on the same columns at this node and at all its ancestors."""
    identical_count: int
    other_columns: list[str]


@dataclass(frozen=True)
class Stability:
    plan: RefitPlan
    splits: list[SplitAgreement]
    row_count: int
    agreement: dict[int, float] | None = None
    """For classifiers, the fraction of rows by the number of models in the majority."""
    mean_deviation: float | None = None
    """For regressors, the mean over rows of the standard deviation of the predictions."""
    target_deviation: float | None = None
    deviation_chart: Markup | None = None


def measure_stability(context: ReportContext) -> Stability | str:
    """Return the stability on the test rows or else the training rows, or why it is unknown."""
    if len(context.objective.folds) < 2:
        return "The study has a single validation split, so there are no folds to compare."
    if not (plan := plan_refits(context, fit_count=1, score_count=1, min_folds=3, max_folds=5)):
        return "Refitting the model on several folds would have taken too long."
    rows = context.objective.rows if context.test is None else context.test
    rows = rows.take(sample_indices(context, rows, _MAX_ROWS))
    try:
        with warnings.catch_warnings(action="ignore"):
            models = plan.objective.fit_fold_estimators(context.result.chosen.setting)
            predictions = np.array([np.ravel(model.predict(rows.X)) for model in models])
    except Exception as error:  # Parameters that are valid for all rows may fail on a sample.
        return f"The model could not be refitted on {plan.description}: {error}"
    stability = Stability(plan, context.model_report.compare_splits(models), len(rows))
    if is_classifier(context.model):
        majority_sizes = (predictions[:, None] == predictions).sum(axis=0).max(axis=0)
        sizes = np.unique(majority_sizes)[::-1].tolist()
        return replace(stability, agreement={n: np.mean(majority_sizes == n) for n in sizes})
    deviations = predictions.std(axis=0, ddof=1)
    return replace(
        stability,
        mean_deviation=float(deviations.mean()),
        target_deviation=float(np.std(rows.y)),
        deviation_chart=draw_histogram(deviations, "standard deviation of predictions"),
    )
