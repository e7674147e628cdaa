"""Matplotlib figures as small inline SVG, in the report's style."""

import io
import re
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate

import numpy as np
from markupsafe import Markup, escape
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from tuner.report.analysis.history import FloatArray
from tuner.visualization.colors import BLUE, LINE_COLOR, MUTED_COLOR, TEXT_COLOR

HALF_WIDTH, THIRD_WIDTH = (450, 290), (300, 225)
_MARGINS = 52, 40, 12, 26
"""Left, bottom, right and top. Fixed, because automatic layout draws each figure twice."""
_POINTS_PER_INCH = 72
_GRID_WIDTH = 130

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tuner",
    "text.parse_math": False,
    "text.color": TEXT_COLOR,
    "font.size": 10,
    "axes.edgecolor": LINE_COLOR,
    "axes.labelcolor": MUTED_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.offset_threshold": 5,
    "grid.color": "#edf0f4",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.labelcolor": MUTED_COLOR,
    "ytick.labelcolor": MUTED_COLOR,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "lines.linewidth": 1.8,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.borderpad": 0,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.2,
}
# Charts share a page and inherit its font, so their ids and style sheets are removed.
_REMOVED_PATTERN = re.compile(r'<style.*?</style>|(?<=<g) id="[^"]*"|\n *', re.DOTALL)
_FONT_PATTERN = re.compile(
    r"(?<=style=\")font(?:-size)?: ([\d.]+px)[^\"]*?(?=; text-anchor|; fill|\")"
)


def svg_chart[**P](
    description: str, size: tuple[int, int] = HALF_WIDTH
) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, Markup]]:
    """Decorate a function that draws on its first argument, so that it returns inline SVG."""

    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, Markup]:
        @wraps(draw)
        def render_chart(*args: P.args, **kwargs: P.kwargs) -> Markup:
            # The browser renders the text, so Matplotlib's warnings of missing glyphs do not apply.
            with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
                ax = _create_axes(*size)
                draw(ax, *args, **kwargs)
                if entry_count := len(ax.get_legend_handles_labels()[0]):
                    ax.legend(loc="lower right", bbox_to_anchor=(1.02, 1), ncols=entry_count)
                return _render_svg(ax, description, *size)

        return render_chart

    return decorate


def _create_axes(width: int, height: int) -> Axes:
    left, bottom, right, top = _MARGINS
    figure = Figure(figsize=(width / _POINTS_PER_INCH, height / _POINTS_PER_INCH))
    plot_size = (width - left - right) / width, (height - bottom - top) / height
    ax = figure.add_axes((left / width, bottom / height, *plot_size))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return ax


def _render_svg(ax: Axes, description: str, width: int, height: int) -> Markup:
    buffer, metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    ax.figure.figure.savefig(buffer, format="svg", metadata=metadata)
    content = buffer.getvalue().partition("<svg")[2].partition(">")[2]
    content = _FONT_PATTERN.sub(r"font-size: \1", _REMOVED_PATTERN.sub(" ", content))
    attributes = f'viewBox="0 0 {width} {height}" role="img" aria-label="{escape(description)}"'
    return Markup(f'<svg class="chart" {attributes}>{content}')


def plot_points(ax: Axes, x: FloatArray, y: FloatArray, label: str | None = None) -> None:
    """Plot one point per cell of a fine grid. Set the scales and limits of `ax` first."""
    ax.update_datalim(points := np.column_stack([x, y]))
    ax.autoscale_view()
    positions = (ax.transScale + ax.transLimits).transform(points)
    visible = np.flatnonzero((np.abs(positions - 0.5) <= 0.5).all(axis=1))
    cells = (positions[visible] * (_GRID_WIDTH, 0.7 * _GRID_WIDTH)).astype(int)
    indices = visible[np.unique(cells @ (_GRID_WIDTH, 1), return_index=True)[1]]
    size = 4.5 if len(indices) < 500 else 3
    ax.plot(x[indices], y[indices], "o", color=BLUE, ms=size, mew=0, alpha=0.55, label=label)


def set_log_x_axis(ax: Axes, low: float, high: float) -> None:
    """Use a log scale from `low` to `high`, labelled without exponents."""
    ax.set_xscale("log")
    if high / low < 6:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=low >= 1))
    else:
        subs = (1, 2, 5) if high / low < 200 else (1,)
        ax.xaxis.set_major_locator(LogLocator(subs=subs, numticks=9 if len(subs) > 1 else 6))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
