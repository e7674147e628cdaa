"""Charts of the search."""

from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tuner.errors import escape_control_characters
from tuner.report.analysis.history import FloatArray, TrialHistory
from tuner.report.analysis.validation_curves import Curve
from tuner.report.charts.rendering import THIRD_WIDTH, plot_points, set_log_x_axis, svg_chart
from tuner.report.formatting import ScoreFormatter, format_value
from tuner.search.result import StudyResult
from tuner.trials import Params
from tuner.visualization.colors import BLUE, GREEN, MUTED_COLOR, ORANGE, TEXT_COLOR

_AXIS_CHARACTERS = 42


def compute_min_shown_score(scores: FloatArray, standard_error: float) -> float:
    """Return the lowest score that charts show, so that a few outliers do not flatten the rest."""
    span = max(3 * (scores.max() - np.quantile(scores, 0.25)), 6 * standard_error)
    return float(max(scores.min(), scores.max() - span) if span else scores.min())


@svg_chart("Cross-validated score against the number of leaves")
def draw_size_chart(ax: Axes, history: TrialHistory, result: StudyResult) -> None:
    formatter, has_size = ScoreFormatter.from_result(result), np.isfinite(history.leaf_counts)
    leaf_counts, scores = history.leaf_counts[has_size], history.scores[has_size]
    best, sign = result.best, formatter.sign
    set_log_x_axis(ax, leaf_counts.min(), leaf_counts.max())
    _set_score_axis(ax, scores, formatter, formatter.standard_error)
    band = sign * (best.cv_score - np.array([best.standard_error, 0]))
    ax.axhspan(*band, color=GREEN, alpha=0.16, lw=0, label="within one standard error")
    plot_points(ax, leaf_counts, sign * scores)
    order = np.lexsort((-scores, leaf_counts))
    _plot_running_best(ax, leaf_counts[order], scores[order], sign, color=MUTED_COLOR, lw=1)
    _mark_best(ax, best.leaves or np.nan, sign * best.cv_score)
    if (simplest := result.simplest) is not None:
        # A ring leaves the star visible when the best trial is also the simplest.
        x, y = simplest.leaves or np.nan, sign * simplest.cv_score
        ax.plot(x, y, "o", ms=13, mfc="none", mec=GREEN, mew=2, label="simplest")
    ax.set_xlabel("leaves (mean over the folds)")


@svg_chart("Each trial's cross-validated score, in order")
def draw_history_chart(
    ax: Axes, history: TrialHistory, best_number: int, formatter: ScoreFormatter
) -> None:
    numbers, scores, sign = history.numbers, history.scores, formatter.sign
    _set_score_axis(ax, scores, formatter, formatter.standard_error)
    plot_points(ax, numbers.astype(float), sign * scores, "trial")
    _plot_running_best(ax, numbers, scores, sign, color=TEXT_COLOR, lw=1.4, label="best so far")
    _mark_best(ax, numbers[numbers == best_number], sign * scores[numbers == best_number])
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    ax.set_xlabel("trial")


def draw_curves(curves: list[Curve], chosen: Params, formatter: ScoreFormatter) -> list[Markup]:
    """Draw all `curves` on one range of scores, so that a flat curve looks flat."""
    scores = np.array([score for curve in curves for score in (*curve.train, *curve.validation)])
    scores = scores[np.isfinite(scores)]
    return [_draw_curve(curve, chosen[curve.parameter], formatter, scores) for curve in curves]


@svg_chart("Training and validation score along one parameter", THIRD_WIDTH)
def _draw_curve(
    ax: Axes, curve: Curve, chosen_value: Any, formatter: ScoreFormatter, all_scores: FloatArray
) -> None:
    values, scale = curve.axis.values, curve.axis.scale
    x = np.arange(len(values)) if scale == "categorical" else np.array(values)
    if scale == "categorical":
        max_length = max(_AXIS_CHARACTERS // len(x), 5)
        ax.set_xticks(x, [_format_label(value, max_length) for value in values])
        ax.set_xlim(-0.5, len(x) - 0.5)
    elif scale == "log":
        set_log_x_axis(ax, x[0], x[-1])
    elif x.dtype.kind == "i":
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    is_ordered = not any(isinstance(value, str | bool) for value in values)
    style: dict[str, Any] = {"ms": 3.5} if is_ordered else {"ms": 7, "ls": ":", "lw": 1}
    ax.plot(x, formatter.sign * curve.train, marker="o", c=ORANGE, label="training", **style)
    ax.plot(x, formatter.sign * curve.validation, marker="o", c=BLUE, label="validation", **style)
    chosen_x = x[values.index(chosen_value)]
    ax.axvline(chosen_x, color=MUTED_COLOR, lw=1, ls="--", zorder=1, label="chosen")
    _set_score_axis(ax, all_scores, formatter, 0)
    ax.set_xlabel(_format_label(curve.parameter, _AXIS_CHARACTERS), color=TEXT_COLOR)


def _format_label(value: object, max_length: int) -> str:
    text = escape_control_characters(format_value(value))
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def _mark_best(ax: Axes, x: Any, y: Any) -> None:
    ax.plot(x, y, "*", ms=15, color=ORANGE, mec="white", label="best")


def _plot_running_best(ax: Axes, x: Any, scores: FloatArray, sign: int, **style: Any) -> None:
    running_best = np.maximum.accumulate(scores)
    corners = np.unique([0, *np.flatnonzero(np.diff(running_best)) + 1, len(scores) - 1])
    ax.step(x[corners], sign * running_best[corners], where="post", **style)


def _set_score_axis(
    ax: Axes, scores: FloatArray, formatter: ScoreFormatter, standard_error: float
) -> None:
    """Label the y axis, and limit it to a range that spans at least `standard_error`."""
    high = scores.max()
    low = min(compute_min_shown_score(scores, standard_error), high - standard_error)
    margin = 0.06 * ((high - low) or abs(high) or 1)
    ax.set_ylim(*sorted(formatter.sign * np.array([low - margin, high + margin])))
    ax.set_ylabel(escape_control_characters(formatter.name))
