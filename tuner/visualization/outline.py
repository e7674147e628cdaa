"""Rendering of a fitted tree as an outline: collapsible HTML below a diagram, or plain text."""

from collections.abc import Iterator
from html import escape
from typing import Any

from tuner.visualization.colors import LINE_COLOR, MUTED_COLOR, TEXT_COLOR
from tuner.visualization.layout import (
    MAX_VERTICAL_LEAVES,
    count_leaves,
    iter_preorder,
    select_expanded_nodes,
)
from tuner.visualization.node_labels import NodeLabel, NodeLabeler
from tuner.visualization.svg import render_tree_svg

_MAX_OUTLINE_LEAVES = 1_000
_MAX_OUTLINE_DEPTH = 100  # Browsers flatten elements that are nested a few hundred deep.
_INITIALLY_OPEN_LEAVES = 6
_MAX_DIAGRAM_DEPTH = 4

_STYLE = f"""<style>
.tuner-tree{{background:#fff;color:{TEXT_COLOR};font:13px/1.4 system-ui,sans-serif;text-align:left;
container-type:inline-size}}
.tuner-tree .pan{{overflow-x:auto}}
.tuner-tree svg{{display:block;margin:auto;max-width:100%;height:auto}}
.tuner-tree .narrow-only{{display:none}}
.tuner-tree .pan>p{{color:{MUTED_COLOR};margin:14px 0 8px}}
.tuner-tree .outline{{min-width:min-content}}
.tuner-tree details>:not(summary){{margin-left:6px;padding-left:9px;\
border-left:1px solid {LINE_COLOR}}}
.tuner-tree summary{{cursor:pointer;list-style:none}}
.tuner-tree summary::-webkit-details-marker{{display:none}}
.tuner-tree .node{{display:flex;gap:8px;align-items:baseline;padding:2px 0;white-space:nowrap}}
.tuner-tree .node:hover{{background:#f1f4f8}}
.tuner-tree .node::before{{content:"•";flex:0 0 13px;text-align:center;color:{MUTED_COLOR}}}
.tuner-tree summary .node::before{{content:"▸"}}
.tuner-tree [open]>summary .node::before{{content:"▾"}}
.tuner-tree .node span{{flex:1 1 14em;min-width:14em;white-space:normal;overflow-wrap:anywhere}}
.tuner-tree .node b{{padding:0 7px;border-radius:4px;font-weight:600;max-width:16em;
overflow:hidden;text-overflow:ellipsis}}
.tuner-tree .node small{{width:9em;flex:none;color:{MUTED_COLOR};text-align:right;font-size:12px}}
@container (max-width:700px){{
.tuner-tree .narrow-only{{display:block}}
.tuner-tree details>:not(summary){{padding-left:2px}}
.tuner-tree .node{{gap:4px}}
.tuner-tree .node span{{min-width:9em}}
.tuner-tree .node small{{display:none}}}}
</style>"""


def render_tree_html(estimator: Any) -> str:
    """Return a script-free HTML fragment: a diagram of the top nodes, and an outline."""
    labeler = NodeLabeler(estimator)
    tree = labeler.tree
    diagram = render_tree_svg(
        estimator, max_leaves=MAX_VERTICAL_LEAVES, max_depth=_MAX_DIAGRAM_DEPTH
    )
    expanded = select_expanded_nodes(tree, _MAX_OUTLINE_LEAVES, _MAX_OUTLINE_DEPTH)
    extent = f"all {tree.n_leaves:,} leaves"
    if len(expanded) + 1 < tree.n_leaves:
        extent = f"the {len(expanded) + 1:,} largest branches of {tree.n_leaves:,} leaves"
    caption = (
        f"<p>The picture stops at the dashed boxes. The outline holds {extent}: click a line to "
        "unfold it, or point at it for details.</p>"
    )
    # If the diagram shows every node, display the outline only in narrow containers.
    is_complete = tree.n_leaves <= MAX_VERTICAL_LEAVES and tree.max_depth <= _MAX_DIAGRAM_DEPTH
    parts = [
        f'<div class="tuner-tree">{_STYLE}{diagram}',
        '<div class="pan narrow-only">' if is_complete else f'<div class="pan">{caption}',
        '<div class="outline">',
        *_render_outline(labeler, expanded),
        "</div></div></div>",
    ]
    return "\n".join(parts)


def _render_outline(labeler: NodeLabeler, expanded: set[int]) -> Iterator[str]:
    tree, n_leaves = labeler.tree, count_leaves(labeler.tree)
    initially_open = select_expanded_nodes(tree, _INITIALLY_OPEN_LEAVES)
    depth = 0
    for node in iter_preorder(tree, expanded):
        end_tags = "</details>" * (depth - int(tree.depth[node]))
        depth = int(tree.depth[node]) + (node in expanded)
        line = _render_node(labeler.format_edge(node), labeler[node], n_leaves[node])
        if node in expanded:
            state = " open" * (node in initially_open)
            yield f"{end_tags}<details{state}><summary>{line}</summary>"
        else:
            yield f"{end_tags}<div>{line}</div>"
    yield "</details>" * depth


def _render_node(condition: str, label: NodeLabel, n_leaves: int) -> str:
    size = f"{n_leaves:,} leaves" if n_leaves > 1 else "leaf"
    return (
        f'<div class="node" title="{escape(label.description)}"><span>{escape(condition)}</span>'
        f'<b style="background:{label.fill}">{escape(label.prediction)}</b>'
        f"<small>{label.rows}</small><small>{label.impurity}</small><small>{size}</small></div>"
    )


def render_tree_text(estimator: Any, *, max_leaves: int | None = None) -> list[str]:
    """Return the outline as indented lines of plain text."""
    labeler = NodeLabeler(estimator)
    tree, n_leaves = labeler.tree, count_leaves(labeler.tree)
    expanded, lines = select_expanded_nodes(tree, max_leaves), []
    for node in iter_preorder(tree, expanded):
        label = labeler[node]
        summary = "" if node in expanded else f"  →  {label.prediction}, {label.rows}"
        leaf_count = f", {n_leaves[node]:,} leaves" if summary and n_leaves[node] > 1 else ""
        lines.append(
            "    " * int(tree.depth[node]) + labeler.format_edge(node) + summary + leaf_count
        )
    return lines
