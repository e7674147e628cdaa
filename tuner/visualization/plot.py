"""Plotting of a fitted tree with Matplotlib."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Rectangle
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tuner.cart.feature_encoding import TableLike
from tuner.cart.pipelines import unwrap_model
from tuner.visualization.colors import LINE_COLOR, MUTED_COLOR, TEXT_COLOR
from tuner.visualization.layout import FONT_SIZE, MAX_VERTICAL_LEAVES, Layout, compute_layout
from tuner.visualization.node_labels import NodeLabeler
from tuner.visualization.regions import plot_regions

_PIXELS_PER_INCH, _POINTS_PER_INCH = 100, 72
_REGIONS_SIZE = 480
_MAX_SIDE_PIXELS = 16_000  # A larger diagram is scaled down, so that its image fits in memory.


def plot_tree(
    estimator: BaseEstimator,
    X: TableLike | None = None,
    y: ArrayLike | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_leaves: int | None = MAX_VERTICAL_LEAVES,
    max_depth: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot a fitted tree, and its decision regions if it has exactly two features.

    Parameters
    ----------
    estimator : fitted `CARTClassifier` or `CARTRegressor`, or a pipeline or search with one
        A pipeline's conditions and regions refer to its transformers' output columns.
    X, y : array-like, optional
        Rows to plot on the regions, and their targets. By default, the axes span the thresholds.
    feature_names, class_names : sequence of str, optional
        Replace the column names and `classes_`. For a pipeline, `feature_names` names the tree's
        columns, or the input columns if those had no names.
    max_leaves : int or None, default=8
        The maximum number of leaves in the diagram. Nodes with the most rows are expanded first.
    max_depth : int, optional
        The maximum number of splits shown on any path.
    ax : Axes, optional
        Axes to draw the tree into, without the regions. By default, create a figure.

    Returns
    -------
    Figure

    Examples
    --------
    >>> from tuner import CARTClassifier, plot_tree
    >>> X, y = [[1, 5], [2, 3], [4, 4]], ["dry", "dry", "wet"]
    >>> plot_tree(CARTClassifier().fit(X, y), X, y).savefig("tree.png")
    """
    model = unwrap_model(estimator)
    tree = model.estimator
    if model.transformers and (feature_names is None or model.accepts_input_names(feature_names)):
        feature_names = model.get_named_estimator(feature_names).feature_names_in_
    labeler = NodeLabeler(_copy_with_names(tree, feature_names, class_names))
    layout = compute_layout(labeler, max_leaves, max_depth, model.caption)
    if ax is None:
        regions_size = _REGIONS_SIZE if labeler.tree.n_features == 2 else 0
        size = np.array([layout.width + regions_size, max(layout.height, regions_size)])
        inches = size * min(_MAX_SIDE_PIXELS / size.max(), 1) / _PIXELS_PER_INCH
        figure = pyplot.figure(figsize=tuple(inches))
        ax = figure.add_axes((0, 0, layout.width / size[0], 1))
        if regions_size:
            left, bottom = (size - regions_size + (90, 70)) / size
            width, height = (regions_size - 110) / size
            points = None if X is None else tree.encode(model.transform(X))
            regions_ax = figure.add_axes((left, bottom, width, height))
            plot_regions(regions_ax, tree, labeler, points, y)
    _draw_layout(ax, layout)
    return ax.get_figure(root=True)  # type: ignore[return-value]


def _copy_with_names(estimator: Any, feature_names: Any, class_names: Any) -> Any:
    check_is_fitted(estimator)
    renamed = copy(estimator)
    for kind, attribute, names, expected in (
        ("feature", "feature_names_in_", feature_names, getattr(estimator, "n_features_in_", 0)),
        ("class", "classes_", class_names, len(getattr(estimator, "classes_", ()))),
    ):
        if names is not None:
            if len(names) != expected:
                raise ValueError(f"{kind}_names must hold {expected} names, not {len(names)}.")
            setattr(renamed, attribute, np.array(names, dtype=object))
    return renamed


def _draw_layout(ax: Axes, layout: Layout) -> None:
    ax.set(xlim=(0, layout.width), ylim=(layout.height, 0), aspect="equal", anchor="N")
    ax.set_axis_off()
    extent = ax.get_window_extent()
    scale = min(extent.width / layout.width, extent.height / layout.height)
    points_per_pixel = scale * _POINTS_PER_INCH / ax.figure.dpi

    def draw_text(x: float, y: float, text: str, size: float = FONT_SIZE, **style: Any) -> None:
        style = {"ha": "center", "color": TEXT_COLOR, "parse_math": False, "usetex": False, **style}
        # Matplotlib's default font is wider than the layout assumes.
        ax.text(x, y, text, size=0.92 * size * points_per_pixel, **style)

    for x, text, color in layout.legend:
        ax.add_artist(Rectangle((x, 10), 12, 12, facecolor=color))
        draw_text(x + 17, 20, text, ha="left")
    for x, y, text in layout.caption_lines:
        draw_text(x, y, text, ha="left")
    for edge in layout.edges:
        ax.plot(*np.transpose(edge.vertices), color=LINE_COLOR, lw=1.5 * points_per_pixel, zorder=0)
        draw_text(*edge.text_position, edge.text, FONT_SIZE - 1, color=MUTED_COLOR)
    for box in layout.boxes:
        patch = FancyBboxPatch((box.x, box.y), box.width, box.height, "round,pad=0,rounding_size=6")
        patch.set(facecolor=box.label.fill, edgecolor=LINE_COLOR, linewidth=points_per_pixel)
        if box.is_collapsed:
            patch.set(edgecolor=MUTED_COLOR, linestyle="--")
        ax.add_artist(patch)
        for y, line in box.iter_baselines():
            size, weight = FONT_SIZE - line.small, "bold" if line.bold else "normal"
            draw_text(box.x + box.width / 2, box.y + y, line.text, size, weight=weight)
        for x, y, width, height, color in box.iter_bar_segments():
            ax.add_artist(Rectangle((box.x + x, box.y + y), width, height, facecolor=color))
