"""Training and validation scores along each parameter, with the others at their chosen values."""

import time
import warnings
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.report.analysis.history import FloatArray, ParameterAxis
from tuner.report.analysis.refit_budget import RefitPlan, compute_time_budget, plan_refits
from tuner.report.context import ReportContext

_MAX_PARAMETERS = 9
_MAX_FAST_VALUES, _MAX_SLOW_VALUES = 12, 5
"""Each value of a slow parameter needs a fit. The values of fast parameters share one."""
_SCORINGS_PER_VALUE = 4
"""Scoring the training rows costs several times as much as scoring the validation rows."""


class Curve(NamedTuple):
    parameter: str
    axis: ParameterAxis
    train: FloatArray
    validation: FloatArray


class ValidationCurves(NamedTuple):
    curves: list[Curve]
    skipped: list[str]
    """The parameters that would exceed the time budget."""
    plan: RefitPlan | None


def compute_validation_curves(context: ReportContext, priority: Sequence[str]) -> ValidationCurves:
    """Compute the curves that fit the time budget, starting with the names in `priority`."""
    chosen, objective, history = context.result.chosen.setting, context.objective, context.history
    names = [name for name in dict.fromkeys([*priority, *history.axes]) if name in chosen]
    slow = objective.slow_parameters if objective.shares_work else names
    axes = {
        name: _thin_axis(history.axes[name], chosen[name], is_slow=name in slow)
        for name in names[:_MAX_PARAMETERS]
    }
    plan, curves = None, {}
    while axes and (plan := _plan_curves(context, axes, slow)) is None:
        axes.popitem()
    batches = [[name for name in axes if name not in slow], *([n] for n in axes if n in slow)]
    deadline = time.monotonic() + 3 * compute_time_budget(context)
    for batch in filter(None, batches):
        if plan is None or time.monotonic() > deadline:
            break
        param_sets = [{**chosen, name: value} for name in batch for value in axes[name].values]
        with warnings.catch_warnings(action="ignore"):
            scores = np.array(plan.objective.compute_mean_scores(param_sets))
        offsets = np.cumsum([len(axes[name].values) for name in batch])[:-1]
        for name, (train, validation) in zip(batch, np.split(scores, offsets, 1), strict=True):
            curves[name] = Curve(name, axes[name], train, validation)
    finite = [curves[n] for n in names if n in curves and np.isfinite(curves[n].train).any()]
    return ValidationCurves(finite, [name for name in names if name not in curves], plan)


def _plan_curves(
    context: ReportContext, axes: dict[str, ParameterAxis], slow: Container[str]
) -> RefitPlan | None:
    fits = 1 + sum(len(axis.values) for name, axis in axes.items() if name in slow)
    scorings = _SCORINGS_PER_VALUE * sum(len(axis.values) for axis in axes.values())
    return plan_refits(context, fit_count=fits, score_count=scorings, min_folds=1, max_folds=25)


def _thin_axis(axis: ParameterAxis, chosen_value: Any, *, is_slow: bool) -> ParameterAxis:
    """Return `chosen_value` and a few evenly spaced values of `axis`."""
    # The untuned parameters can be chosen, and no sampled trial need have their values.
    axis = axis.include_value(chosen_value)
    if len(axis.values) <= (count := _MAX_SLOW_VALUES if is_slow else _MAX_FAST_VALUES):
        return axis
    positions, chosen_index = axis.positions, axis.values.index(chosen_value)
    targets = np.linspace(0, 1, count)
    targets = np.delete(targets, np.abs(targets - positions[chosen_index]).argmin())
    indices = np.unique([chosen_index, *np.abs(positions - targets[:, None]).argmin(axis=1)])
    return axis._replace(values=[axis.values[index] for index in indices])
