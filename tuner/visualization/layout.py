"""Selection of the nodes in a diagram, and the pixel positions of their boxes and edges."""

import heapq
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tuner.cart.splits import NO_NODE
from tuner.cart.tree import Tree
from tuner.visualization.colors import LINE_COLOR
from tuner.visualization.node_labels import NodeLabel, NodeLabeler

MAX_VERTICAL_LEAVES = 8  # A diagram with more leaves is laid out from left to right.
FONT_SIZE = 12

_LINE_HEIGHT, _PADDING, _BAR_HEIGHT = 15, 7, 5
_CHAR_WIDTH = 6.7
_MAX_CONDITION_LINES = 5
_OPERATOR = re.compile(r"( [-+]| <=) ")
_MARGIN, _LEGEND_HEIGHT = 8, 28
_SLOT_WIDTH, _BOX_SPACING, _ROW_SPACING = 134, 8, 36
_COLUMN_WIDTH, _COLUMN_SPACING = 236, 40


class Line(NamedTuple):
    text: str
    bold: bool = False
    small: bool = False


@dataclass
class Box:
    label: NodeLabel
    lines: list[Line]
    is_collapsed: bool  # Whether the node has children that are not shown.
    width: float
    depth: int
    x: float = 0.0
    y: float = 0.0

    @property
    def height(self) -> float:
        bar_height = _BAR_HEIGHT * bool(self.label.class_fractions)
        return len(self.lines) * _LINE_HEIGHT + 2 * _PADDING + bar_height

    def iter_baselines(self) -> Iterator[tuple[float, Line]]:
        """Yield each line with its baseline, relative to the top of the box."""
        for index, line in enumerate(self.lines):
            yield _PADDING + FONT_SIZE - 1 + index * _LINE_HEIGHT, line

    def iter_bar_segments(self) -> Iterator[tuple[float, float, float, float, str]]:
        """Yield the x, y, width, height and color of each class's segment, relative to the box."""
        x, y = float(_PADDING), self.height - _PADDING - _BAR_HEIGHT + 2
        length = self.width - 2 * _PADDING
        if not self.label.has_all_classes:
            yield x, y, length, _BAR_HEIGHT, LINE_COLOR
        for entry in self.label.class_fractions:
            yield x, y, entry.fraction * length, _BAR_HEIGHT, entry.color
            x += entry.fraction * length


class Edge(NamedTuple):
    vertices: list[tuple[float, float]]
    text: str
    text_position: tuple[float, float]


class Layout(NamedTuple):
    boxes: list[Box]
    edges: list[Edge]
    legend: list[tuple[float, str, str]]  # The x, text and color of each entry.
    width: float
    height: float
    caption_lines: list[tuple[float, float, str]]  # The x, baseline and text of each line.


def select_expanded_nodes(
    tree: Tree, max_leaves: int | None, max_depth: int | None = None
) -> set[int]:
    """Return the nodes whose children are shown, selecting those with the most rows first."""
    expanded: set[int] = set()
    heap = [(0, 0)]
    while heap and (max_leaves is None or len(expanded) + 1 < max_leaves):
        node = heapq.heappop(heap)[1]
        left = int(tree.children_left[node])
        if left != NO_NODE and (max_depth is None or tree.depth[node] < max_depth):
            expanded.add(node)
            for child in (left, left + 1):
                heapq.heappush(heap, (-int(tree.n_node_samples[child]), child))
    return expanded


def iter_preorder(tree: Tree, expanded: set[int]) -> Iterator[int]:
    stack = [0]
    while stack:
        yield (node := stack.pop())
        if node in expanded:
            left = int(tree.children_left[node])
            stack += [left + 1, left]


def count_leaves(tree: Tree) -> list[int]:
    """Return the number of leaves in each node's subtree."""
    counts, parents = (tree.children_left == NO_NODE).astype(int).tolist(), tree.parent.tolist()
    for node in range(tree.node_count - 1, 0, -1):
        counts[parents[node]] += counts[node]
    return list(counts)


def compute_layout(
    labeler: NodeLabeler, max_leaves: int | None, max_depth: int | None, caption: str = ""
) -> Layout:
    tree, n_leaves = labeler.tree, count_leaves(labeler.tree)
    expanded = select_expanded_nodes(tree, max_leaves, max_depth)
    is_vertical = len(expanded) < MAX_VERTICAL_LEAVES
    # With fewer leaves, widen the slots to fit longer split conditions.
    slot_width = min(_SLOT_WIDTH * MAX_VERTICAL_LEAVES / (len(expanded) + 1), 1.3 * _SLOT_WIDTH)
    boxes = {}
    for node in iter_preorder(tree, expanded):
        n_slots = 2 if node in expanded else 1
        width = slot_width * n_slots - _BOX_SPACING if is_vertical else _COLUMN_WIDTH
        leaf_count = 0 if node in expanded else n_leaves[node]
        boxes[node] = _create_box(labeler[node], width, int(tree.depth[node]), leaf_count)
    legend, legend_width = _place_legend(labeler)
    top = _MARGIN + _LEGEND_HEIGHT * bool(legend)
    children = {node: int(tree.children_left[node]) for node in sorted(expanded)}
    if is_vertical:
        edges = _place_vertically(boxes, children, top, slot_width)
    else:
        edges = _place_horizontally(boxes, children, top)
    width = max(legend_width, *(box.x + box.width for box in boxes.values())) + _MARGIN
    height = max(box.y + box.height for box in boxes.values()) + _MARGIN
    caption_lines: list[tuple[float, float, str]] = []
    for text in textwrap.wrap(caption, int((width - 2 * _MARGIN) / _CHAR_WIDTH)):
        height += _LINE_HEIGHT
        caption_lines.append((_MARGIN, height - _PADDING, text))
    return Layout(list(boxes.values()), edges, legend, width, height, caption_lines)


def _place_vertically(
    boxes: dict[int, Box], children: dict[int, int], top: float, slot_width: float
) -> list[Edge]:
    """Position `boxes` from top to bottom: one slot per leaf, with parents centered above."""
    leaves = [node for node in boxes if node not in children]
    centers = {node: _MARGIN + slot_width * (index + 0.5) for index, node in enumerate(leaves)}
    for node, left in reversed(children.items()):
        centers[node] = (centers[left] + centers[left + 1]) / 2
    heights = np.zeros(max(box.depth for box in boxes.values()) + 1)
    for box in boxes.values():
        heights[box.depth] = max(heights[box.depth], box.height)
    tops = top + np.concatenate([[0], np.cumsum(heights + _ROW_SPACING)])
    for node, box in boxes.items():
        box.x, box.y = centers[node] - box.width / 2, float(tops[box.depth])
    edges = []
    for node, left in children.items():
        for child, text, side in (left, "yes", -1), (left + 1, "no", 1):
            start, x, y = centers[node], centers[child], boxes[child].y
            junction_y = y - _ROW_SPACING / 2 - 2
            bottom = boxes[node].y + boxes[node].height
            vertices = [(start, bottom), (start, junction_y), (x, junction_y), (x, y)]
            edges.append(Edge(vertices, text, (x + 15 * side, y - 7)))
    return edges


def _place_horizontally(boxes: dict[int, Box], children: dict[int, int], top: float) -> list[Edge]:
    """Position `boxes` from left to right, with "yes" edges straight and "no" edges downward."""
    row_height = 0.0
    for node, box in boxes.items():
        box.x, box.y = _MARGIN + box.depth * (_COLUMN_WIDTH + _COLUMN_SPACING), top
        row_height = max(row_height, box.height)
        if node not in children:
            top, row_height = top + row_height + _BOX_SPACING, 0.0
    edges = []
    for node, left in children.items():
        box, x = boxes[node], boxes[left].x
        yes_y, no_y, junction_x = box.y + 20, boxes[left + 1].y + 20, box.x + box.width - 20
        no_vertices = [(junction_x, box.y + box.height), (junction_x, no_y), (x, no_y)]
        text_x = x - _COLUMN_SPACING / 2
        edges.append(Edge([(box.x + box.width, yes_y), (x, yes_y)], "yes", (text_x, yes_y - 5)))
        edges.append(Edge(no_vertices, "no", (text_x, no_y - 5)))
    return edges


def _create_box(label: NodeLabel, width: float, depth: int, n_leaves: int) -> Box:
    """Create a node's box. `n_leaves` is the size of its subtree, or 0 if it is expanded."""
    max_chars = int((width - _PADDING) / _CHAR_WIDTH)
    lines = []
    if n_leaves == 0:
        texts = _wrap_text(label.split_condition, max_chars - 3, _MAX_CONDITION_LINES)
        lines = [Line(text, bold=True) for text in texts]
    prediction = label.prediction if n_leaves else f"predicts {label.prediction}"
    lines += [Line(text, bold=n_leaves > 0) for text in _wrap_text(prediction, max_chars - 1, 3)]
    detail = label.raw_value or _format_class_counts(label, max_chars)
    statistics = [f"{label.rows} · {label.impurity}", detail]
    if len(statistics[0]) > max_chars:
        statistics = [label.rows, detail, label.impurity]
    lines += [Line(text, small=True) for text in statistics if text]
    if n_leaves > 1:
        lines.append(Line(f"{n_leaves:,} leaves below", small=True))
    return Box(label, lines, n_leaves > 1, width, depth)


def _format_class_counts(label: NodeLabel, max_chars: int) -> str:
    """Format the count of every class if that fits, or else of the largest classes."""
    entries = label.class_fractions
    texts = [f"{entry.name}: {entry.amount}" for entry in entries]
    if _measure_text(text := " · ".join(texts)) <= max_chars:
        return text
    text = " / ".join(entry.amount for entry in entries)
    if label.has_all_classes and len(text) <= max_chars:
        return text
    order = np.argsort([-entry.fraction for entry in entries], stable=True)
    texts = [texts[index] for index in order]
    while len(texts) > 1 and _measure_text(" · ".join(texts)) > max_chars - 2:
        texts.pop()
    return _wrap_text(" · ".join(texts) + " …", max_chars, 1)[0]


def _place_legend(labeler: NodeLabeler) -> tuple[list[tuple[float, str, str]], float]:
    entries, x = [], float(_MARGIN)
    for name, color in labeler.get_legend():
        entries.append((x, text := _wrap_text(name, 22, 1)[0], color))
        x += 32 + _measure_text(text) * _CHAR_WIDTH
    return entries, x


def _wrap_text(text: str, max_chars: int, max_lines: int) -> list[str]:
    line_length = max(max_chars * len(text) // max(_measure_text(text), 1), 2)
    # Prevent a line break between an operator and the number after it.
    protected = _OPERATOR.sub("\\1\0", text)
    lines = textwrap.wrap(protected, line_length, break_on_hyphens=False) or [""]
    lines = [line.replace("\0", " ") for line in lines]
    if len(lines) > max_lines:
        # Elide the middle, since a split condition ends with its threshold.
        rest = " ".join(lines[max_lines - 1 :])
        elided = "…" + rest[1 - line_length :] if max_lines > 1 else rest[: line_length - 1] + "…"
        lines[max_lines - 1 :] = [elided]
    return lines


def _measure_text(text: str) -> int:
    """Return the width of `text` in narrow characters. East Asian wide characters count as two."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)
