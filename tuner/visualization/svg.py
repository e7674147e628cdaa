"""Rendering of a fitted tree as SVG."""

from collections.abc import Iterator
from html import escape
from typing import Any

from tuner.visualization.colors import LINE_COLOR, MUTED_COLOR, TEXT_COLOR
from tuner.visualization.layout import FONT_SIZE, Box, compute_layout
from tuner.visualization.node_labels import NodeLabeler

_FONTS = "system-ui, -apple-system, 'Segoe UI', Roboto, Helvetica, Arial, sans-serif"


def render_tree_svg(
    estimator: Any,
    *,
    max_leaves: int | None = None,
    max_depth: int | None = None,
    caption: str = "",
) -> str:
    """Return an SVG document of a fitted tree above `caption`. The limits are as in `plot_tree`."""
    layout = compute_layout(NodeLabeler(estimator), max_leaves, max_depth, caption)
    width, height = round(layout.width), round(layout.height)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" aria-label="Decision tree" '
        f'font-family="{_FONTS}" font-size="{FONT_SIZE}" text-anchor="middle" fill="{TEXT_COLOR}">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for x, text, color in layout.legend:
        parts.append(
            f'<rect x="{x:.0f}" y="10" width="12" height="12" rx="3" fill="{color}"/>'
            f'<text x="{x + 17:.0f}" y="20" text-anchor="start">{escape(text)}</text>'
        )
    for vertices, text, (x, y) in layout.edges:
        points = " ".join(f"{x:.0f},{y:.0f}" for x, y in vertices)
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{LINE_COLOR}" stroke-width="1.5"/>'
            f'<text x="{x:.0f}" y="{y:.0f}" font-size="11" fill="{MUTED_COLOR}">{text}</text>'
        )
    parts += [
        f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="start">{escape(text)}</text>'
        for x, y, text in layout.caption_lines
    ]
    parts += ["".join(_render_box(box)) for box in layout.boxes]
    return "\n".join([*parts, "</svg>\n"])


def _render_box(box: Box) -> Iterator[str]:
    dashes = ' stroke-dasharray="4 3"' * box.is_collapsed
    yield (
        f'<g transform="translate({box.x:.0f} {box.y:.0f})">'
        f"<title>{escape(box.label.description)}</title>"
        f'<rect width="{box.width:.0f}" height="{box.height:.0f}" rx="6" fill="{box.label.fill}" '
        f'stroke="{MUTED_COLOR if box.is_collapsed else LINE_COLOR}"{dashes}/>'
    )
    for y, line in box.iter_baselines():
        style = ' font-weight="600"' * line.bold + ' font-size="11"' * line.small
        yield f'<text x="{box.width / 2:.0f}" y="{y:.0f}"{style}>{escape(line.text)}</text>'
    for x, y, width, height, color in box.iter_bar_segments():
        yield f'<path d="M{x:.1f} {y:.0f}h{width:.1f}v{height}h{-width:.1f}z" fill="{color}"/>'
    yield "</g>"
