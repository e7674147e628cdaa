"""Generate Graphviz DOT for a tree."""

from tuner.cart.estimators import CART
from tuner.cart.rules import RuleFormatter
from tuner.cart.splits import NO_NODE
from tuner.data.text_normalization import format_count

_MAX_CATEGORIES_SHOWN = 8


def generate_dot(estimator: CART, caption: str = "") -> str:
    tree, rules = estimator.tree_, RuleFormatter(estimator)
    lines = ["digraph tree {", '  node [shape=box, style=rounded, fontname="sans-serif"];']
    if caption:
        lines.append(f'  graph [label="{_escape(caption)}", fontname="sans-serif"];')
    for node, left in enumerate(tree.children_left.tolist()):
        row_count = format_count(int(tree.n_node_samples[node]), "row")
        summary = f"{rules.format_prediction(node)} ({row_count})"
        if left == NO_NODE:
            lines.append(f'  {node} [label="{_escape(summary)}", style="rounded,filled"];')
            continue
        condition = rules.format_split(node, max_categories=_MAX_CATEGORIES_SHOWN)
        lines += [
            f'  {node} [label="{_escape(condition)}\\n{_escape(summary)}"];',
            f'  {node} -> {left} [label="yes"];',
            f'  {node} -> {left + 1} [label="no"];',
        ]
    return "\n".join([*lines, "}\n"])


def _escape(text: str) -> str:
    """Graphviz interprets backslash sequences and HTML entities even inside quotes."""
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
