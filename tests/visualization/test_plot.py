import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier

from tuner import CARTClassifier, CARTRegressor, TunerSearchCV, plot_tree
from tuner.visualization.node_labels import NodeLabeler

X, Y = load_iris(return_X_y=True, as_frame=True)
PETALS = X.iloc[:, 2:]


@pytest.fixture(autouse=True)
def headless_backend():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def get_texts(ax):
    return [text.get_text() for text in ax.texts]


def test_regions_are_omitted_with_more_than_two_features():
    (ax,) = plot_tree(CARTClassifier(max_depth=1).fit(X, Y)).axes
    assert any(text.startswith("petal length (cm) <= 2.45") for text in get_texts(ax))


@pytest.mark.parametrize("splitter", ["best", "oblique"])
def test_each_region_has_the_color_of_its_leaf(splitter):
    tree = CARTClassifier(max_depth=3, splitter=splitter).fit(PETALS, Y)
    regions = plot_tree(tree, PETALS, Y).axes[1]
    assert [regions.get_xlabel(), regions.get_ylabel()] == list(PETALS)
    assert len(regions.collections[0].get_offsets()) == 150
    (image,) = regions.images
    pixels, (left, right, bottom, top) = image.get_array(), image.get_extent()
    cells = np.random.default_rng(0).integers(len(pixels), size=(50, 2))
    points = (left, bottom) + (cells + 0.5) / len(pixels) * (right - left, top - bottom)
    leaves = tree.apply(pd.DataFrame(points, columns=PETALS.columns))
    assert [to_hex(pixels[y, x]) for x, y in cells] == [
        NodeLabeler(tree)[leaf].fill for leaf in leaves
    ]


def test_without_rows_the_regions_span_the_splits():
    regions = plot_tree(CARTRegressor(max_depth=2).fit(PETALS, Y)).axes[1]
    assert regions.get_xlim()[0] < 2.45 < regions.get_xlim()[1]
    assert regions.get_ylim()[0] < 1.75 < regions.get_ylim()[1]


def test_categories_missing_values_and_dollar_signs_are_drawn():
    frame = pd.DataFrame({"$a^{$": ["$x^{$", "y", "y", None], "b": [1, 2, np.nan, 4]})
    figure = plot_tree(CARTRegressor().fit(frame, [1, 5, 5, 9]), frame, [1, 5, 5, 9])
    figure.savefig(io.BytesIO())
    assert [label.get_text() for label in figure.axes[1].get_xticklabels()] == ["$x^{$", "y"]


def test_search_is_drawn_into_existing_axes():
    search = TunerSearchCV(CARTClassifier(), {"max_depth": [2]}).fit(PETALS, Y)
    figure, ax = pyplot.subplots()
    assert plot_tree(search, ax=ax) is figure
    assert figure.axes == [ax] and "yes" in get_texts(ax)


def test_sklearn_tree_is_rejected():
    with pytest.raises(TypeError, match="not a DecisionTreeClassifier"):
        plot_tree(DecisionTreeClassifier().fit(X, Y))


def test_feature_and_class_names_can_be_overridden():
    X, y = np.eye(2), [0, 1]
    tree = CARTClassifier().fit(X, y)
    figure = plot_tree(tree, X, y, feature_names=["rain", "wind"], class_names=["dry", "wet"])
    all_text = " ".join(text.get_text() for text in figure.axes[0].texts)
    assert "rain" in all_text and "wet" in all_text
    assert figure.axes[1].get_ylabel() == "wind"
    assert tree.classes_.tolist() == y
    with pytest.raises(ValueError, match="class_names must hold 2 names, not 1"):
        plot_tree(tree, class_names=["dry"])
