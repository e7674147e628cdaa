"""Diagrams of a fitted tree, rendered without Graphviz, scripts or network access."""

from tuner.visualization.outline import render_tree_html
from tuner.visualization.svg import render_tree_svg

__all__ = ["render_tree_html", "render_tree_svg"]
