"""Decision regions of a tree with two features: each point has the color of its leaf."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb

from tuner.cart.encoded import make_encoded_predictor
from tuner.cart.splits import NUMERIC, Array
from tuner.visualization.colors import BLUE, MUTED_COLOR, ORANGE, get_class_color
from tuner.visualization.node_labels import NodeLabeler
from tuner.visualization.truncation import truncate_label

_RESOLUTION = 400
_MAX_POINTS = 2_000
_MAX_CATEGORY_TICKS = 20


def plot_regions(
    ax: Axes, estimator: Any, labeler: NodeLabeler, points: Array | None, y: Any
) -> None:
    """Draw the regions, and a sample of the encoded rows `points` colored by their targets `y`."""
    points = np.empty((0, 2)) if points is None else points
    limits = [_get_axis_limits(estimator, feature, points[:, feature]) for feature in (0, 1)]
    centers = (np.arange(_RESOLUTION) + 0.5) / _RESOLUTION
    coordinates = [low + centers * (high - low) for low, high in limits]
    for feature, axis in enumerate((ax.xaxis, ax.yaxis)):
        axis.set_label_text(labeler.feature_names[feature], parse_math=False, usetex=False)
        if (categories := estimator.categories_[feature]) is not None:
            coordinates[feature] = coordinates[feature].round()
            if len(categories) <= _MAX_CATEGORY_TICKS:
                labels = [truncate_label(str(category)) for category in categories]
                axis.set_ticks(range(len(categories)), labels, parse_math=False)
    grid = np.stack(np.meshgrid(*coordinates), axis=-1).reshape(-1, 2)
    leaves, leaf_indices = np.unique(
        make_encoded_predictor(estimator).apply(grid), return_inverse=True
    )
    fills = np.array([to_rgb(labeler[leaf].fill) for leaf in leaves])
    image = fills[leaf_indices].reshape(_RESOLUTION, _RESOLUTION, 3)
    ax.imshow(image, extent=(*limits[0], *limits[1]), origin="lower", aspect="auto")
    sample = np.random.default_rng(0).permutation(len(points))[:_MAX_POINTS]
    colors = (
        MUTED_COLOR if y is None else _get_point_colors(estimator, np.asarray(y).ravel()[sample])
    )
    horizontal, vertical = points[sample].T
    ax.scatter(horizontal, vertical, s=14, c=colors, edgecolors="white", linewidths=0.4)
    ax.set(xlim=limits[0], ylim=limits[1])


def _get_axis_limits(estimator: Any, feature: int, values: Array) -> tuple[float, float]:
    if (categories := estimator.categories_[feature]) is not None:
        return -0.5, len(categories) - 0.5
    values, margin = values[np.isfinite(values)], 0.05
    if not len(values):
        values, margin = _get_split_values(estimator, feature), 0.25
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    margin *= (high - low) or 4 * (abs(low) or 1)
    return low - margin, high + margin


def _get_split_values(estimator: Any, feature: int) -> Array:
    """Return the finite thresholds and fill values of `feature`, to estimate its range."""
    records, _, terms = estimator.tree_.splits
    is_on_feature = (records["kind"] == NUMERIC) & (records["feature"] == feature)
    thresholds = records["threshold"][is_on_feature]
    values = np.concatenate([thresholds, terms["fill"][terms["feature"] == feature]])
    return np.asarray(values[np.isfinite(values)])


def _get_point_colors(estimator: Any, y: Array) -> Any:
    if hasattr(estimator, "classes_"):
        color_by_class = {
            label: get_class_color(index) for index, label in enumerate(estimator.classes_.tolist())
        }
        return [color_by_class.get(label, MUTED_COLOR) for label in y.tolist()]
    offsets = y.astype(float) - estimator.tree_.value[0, 0, 0]
    colormap = LinearSegmentedColormap.from_list("target", [BLUE, "#e6e6e6", ORANGE])
    return colormap(0.5 + offsets / (2 * np.abs(offsets).max() or 1))
