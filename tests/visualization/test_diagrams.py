from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import NotFittedError

from tuner import CARTClassifier, CARTRegressor
from tuner.visualization import render_tree_html, render_tree_svg
from tuner.visualization.layout import compute_layout
from tuner.visualization.node_labels import NodeLabeler
from tuner.visualization.outline import render_tree_text

SIZES = pd.DataFrame({"size": [1.0, 2, 3, 4, 5]})


def parse_boxes(svg):
    """Return the text lines of each box, in preorder."""
    groups = ElementTree.fromstring(svg).findall("{*}g")
    return [[text.text for text in group.findall("{*}text")] for group in groups]


def fit_chain_tree(n_rows):
    """Fit a tree in which each split separates one row."""
    return CARTClassifier().fit(np.arange(n_rows)[:, None], np.arange(n_rows) % 2)


def test_box_shows_condition_prediction_rows_impurity_and_counts():
    root, left, _ = parse_boxes(render_tree_svg(CARTClassifier().fit(SIZES, list("aabbb"))))
    assert root[0].startswith("size <= 2.5")
    assert root[1:] == ["predicts b (60%)", "5 rows · gini 0.48", "a: 2 · b: 3"]
    assert left == ["a (100%)", "2 rows · gini 0", "a: 2 · b: 0"]


def test_weighted_classes_are_shown_as_percentages():
    tree = CARTClassifier().fit(SIZES, list("aabbb"), sample_weight=[3, 4, 1, 1, 1])
    assert parse_boxes(render_tree_svg(tree))[0][-1] == "a: 70% · b: 30%"


def test_a_shrunk_prediction_is_shown_beside_the_mean():
    tree = CARTRegressor(shrinkage=5).fit(SIZES, [0, 0, 10, 10, 10])
    assert parse_boxes(render_tree_svg(tree))[1] == ["3", "2 rows · MSE 0", "mean 0"]


def test_predictions_with_a_large_offset_are_distinguishable():
    tree = CARTRegressor().fit(SIZES, 1e9 + np.array([0, 0, 0.25, 0.25, 0.25]))
    _, left, right = parse_boxes(render_tree_svg(tree))
    assert float(right[0].replace(",", "")) - float(left[0].replace(",", "")) == 0.25


def test_color_depends_on_the_class_and_its_probability():
    labeler = NodeLabeler(CARTClassifier().fit(SIZES, list("aabba")))
    leaves = np.flatnonzero(labeler.tree.children_left < 0)
    assert len({(labeler[leaf].prediction, labeler[leaf].fill) for leaf in leaves}) == 2
    assert len({labeler[node].fill for node in (0, *leaves)}) == 3


def test_names_are_escaped():
    name, category, label = '<b>&"', "</text>\x00", "<i>\x1b"
    tree = CARTClassifier().fit(pd.DataFrame({name: [category, "x", "x"]}), [label, "y", "y"])
    assert parse_boxes(render_tree_svg(tree))[0][0].startswith(f"{name} = {category!r}")
    assert not any(raw in render_tree_html(tree) for raw in (name, category, "<i>"))


def test_elided_condition_keeps_its_threshold():
    tree = CARTClassifier().fit(SIZES.add_prefix("very long " * 50), list("aabbb"))
    assert any("<= 2.5" in line for line in parse_boxes(render_tree_svg(tree))[0])


@pytest.mark.parametrize("n_leaves", [2, 3, 5, 8, 9, 60])
def test_boxes_do_not_overlap_or_exceed_the_bounds(n_leaves):
    tree = CARTClassifier(max_leaf_nodes=n_leaves).fit(*load_digits(return_X_y=True))
    layout = compute_layout(NodeLabeler(tree), None, None)
    assert len(layout.boxes) == 2 * n_leaves - 1
    for box in layout.boxes:
        assert 0 <= box.x <= layout.width - box.width and 0 <= box.y <= layout.height - box.height
    for a, b in combinations(layout.boxes, 2):
        is_beside = a.x + a.width < b.x or b.x + b.width < a.x
        assert is_beside or a.y + a.height < b.y or b.y + b.height < a.y


def test_collapsed_nodes_account_for_every_leaf():
    tree = CARTClassifier().fit(*load_digits(return_X_y=True))
    box_lines = parse_boxes(render_tree_svg(tree, max_leaves=6))
    collapsed_counts = [
        int(box[-1].split()[0]) for box in box_lines if box[-1].endswith("leaves below")
    ]
    assert len(box_lines) == 11
    assert sum(collapsed_counts) + 6 - len(collapsed_counts) == tree.get_n_leaves()
    assert len(parse_boxes(render_tree_svg(tree, max_depth=1))) == 3


def test_a_tree_of_one_leaf_and_one_class_is_drawn():
    assert parse_boxes(render_tree_svg(CARTClassifier().fit(SIZES, ["a"] * 5)))[0][0] == "a (100%)"
    assert parse_boxes(render_tree_svg(CARTRegressor().fit(SIZES, [7] * 5)))[0][0] == "7"


def test_a_tree_deeper_than_the_recursion_limit_is_drawn():
    tree = fit_chain_tree(1_500)
    assert len(parse_boxes(render_tree_svg(tree))) == 2_999
    outline = render_tree_html(tree)
    assert outline.count("<details") == outline.count("</details>") == 100
    assert "of 1,500 leaves" in outline


def test_outline_shows_the_condition_of_both_children():
    tree = CARTClassifier().fit(SIZES, list("aabbb"))
    root, left, right = render_tree_text(tree)
    assert root == "all rows"
    assert left.startswith("    size <= 2.5") and left.endswith("a (100%), 2 rows")
    assert right.startswith("    size > 2.5") and right.endswith("b (100%), 3 rows")


def test_a_fitted_tree_displays_in_a_notebook():
    tree = CARTClassifier().fit(*load_iris(return_X_y=True, as_frame=True))
    assert "petal length (cm)" in tree._repr_mimebundle_()["text/html"]


def test_unfitted_tree_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        render_tree_svg(CARTClassifier())
