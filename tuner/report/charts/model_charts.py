"""Charts of a model's predictions."""

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from tuner.report.analysis.history import FloatArray
from tuner.report.charts.rendering import THIRD_WIDTH, plot_points, svg_chart
from tuner.search.rows import Indices
from tuner.visualization.colors import BLUE, LINE_COLOR, MUTED_COLOR

_BIN_COUNT, _MIN_BIN_SIZE = 10, 10
_ROC_RESOLUTION = 300
_MAX_POINTS = 2_000
_LIMITS = (-0.02, 1.02)


@svg_chart("ROC curve")
def draw_roc_chart(
    ax: Axes, one_vs_rest: list[tuple[FloatArray, FloatArray]], weights: FloatArray | None
) -> None:
    """`one_vs_rest` has, for each class, the mask of its rows and the model's scores for it."""
    _plot_diagonal(ax, 0, 1, "chance")
    width, alpha = (2, 1.0) if len(one_vs_rest) == 1 else (1, 0.6)
    label = "model" if len(one_vs_rest) == 1 else "one class against the rest"
    for index, (is_member, scores) in enumerate(one_vs_rest):
        rates = np.array(roc_curve(is_member, scores, sample_weight=weights)[:2])
        steps = np.unique((rates.sum(axis=0) * _ROC_RESOLUTION).astype(int), return_index=True)[1]
        ax.plot(*rates[:, steps], c=BLUE, lw=width, alpha=alpha, label="" if index else label)
    ax.set(xlim=_LIMITS, ylim=_LIMITS, xlabel="false positive rate", ylabel="true positive rate")


@svg_chart("Calibration: predicted probability against observed share")
def draw_calibration_chart(
    ax: Axes, is_true: FloatArray, probabilities: FloatArray, weights: FloatArray | None
) -> None:
    weights = np.ones(len(is_true)) if weights is None else weights
    # scikit-learn's calibration_curve takes no weights, and does not return the bin sizes.
    bins = _merge_small_bins(np.minimum((probabilities * _BIN_COUNT).astype(int), _BIN_COUNT - 1))
    sums = np.array([np.bincount(bins, weights * values) for values in (1, probabilities, is_true)])
    size, predicted, observed = sums[:, sums[0] > 0]
    _plot_diagonal(ax, 0, 1, "perfect")
    ax.plot(predicted / size, observed / size, color=BLUE, lw=1.2, label="model")
    areas = 10 + 130 * size / size.max()
    ax.scatter(predicted / size, observed / size, areas, BLUE, edgecolors="white", clip_on=False)
    ax.set(xlim=_LIMITS, ylim=_LIMITS, xlabel="predicted probability", ylabel="observed share")


@svg_chart("Actual against predicted values", THIRD_WIDTH)
def draw_fit_chart(ax: Axes, actual: FloatArray, predicted: FloatArray) -> None:
    _plot_diagonal(ax, predicted.min(), predicted.max(), "perfect")
    _plot_sample(ax, predicted, actual, "actual")


@svg_chart("Residuals against predicted values", THIRD_WIDTH)
def draw_residual_chart(ax: Axes, actual: FloatArray, predicted: FloatArray) -> None:
    ax.axhline(0, color=MUTED_COLOR, lw=1, ls="--")
    _plot_sample(ax, predicted, actual - predicted, "actual - predicted")


@svg_chart("Histogram", THIRD_WIDTH)
def draw_histogram(ax: Axes, values: FloatArray, xlabel: str) -> None:
    counts, edges = np.histogram(values, bins=min(max(round(len(values) ** 0.5), 5), 30))
    ax.stairs(counts, edges, fill=True, color=BLUE, alpha=0.8)
    ax.set(xlabel=xlabel, ylabel="rows")


def _merge_small_bins(bins: Indices) -> Indices:
    """Merge each bin with fewer than `_MIN_BIN_SIZE` rows into the next, or else the previous."""
    new_bins, current_bin, row_count = [], 0, 0
    for size in np.bincount(bins).tolist():
        if row_count >= _MIN_BIN_SIZE:
            current_bin, row_count = current_bin + 1, 0
        new_bins.append(current_bin)
        row_count += size
    return np.minimum(new_bins, max(current_bin - (row_count < _MIN_BIN_SIZE), 0))[bins]


def _plot_diagonal(ax: Axes, low: float, high: float, label: str) -> None:
    ax.plot([low, high], [low, high], color=LINE_COLOR, lw=1.2, ls="--", label=label)


def _plot_sample(ax: Axes, predicted: FloatArray, y: FloatArray, ylabel: str) -> None:
    indices = np.random.default_rng(0).permutation(len(y))[:_MAX_POINTS]
    plot_points(ax, predicted[indices], y[indices])
    ax.set(xlabel="predicted", ylabel=ylabel)
