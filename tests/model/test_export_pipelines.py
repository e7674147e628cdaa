"""A pipeline that ends in a tree is exported and plotted with its transformers' feature names."""

import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from typer.testing import CliRunner

from tests.model.datasets import fit_model
from tests.model.export_runners import FRAME_TARGETS
from tuner import CARTClassifier, export_model, plot_tree, save_model
from tuner.cli.app import app
from tuner.errors import InvalidInputError

CAPTION = "Conditions refer to transformed values"
FORMATS = ["rules", "sql", "python", "svg", "dot"]
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": np.where(rng.random(200) < 0.1, np.nan, rng.integers(18, 80, 200)),
        "town": rng.choice(["Ely", "Hull", "York"], 200),
        "grade": rng.choice(["a", "b", "c"], 200),
    }
)
y = np.where((X.age > 50) & (X.town == "Hull") | (X.grade == "c"), "yes", "no")
NUMBERS = X[["age"]].assign(height=rng.normal(170, 10, 200))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def pipeline():
    transformer = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age"]),
        (OneHotEncoder(), ["town"]),
        (OrdinalEncoder(), ["grade"]),
        verbose_feature_names_out=False,
    )
    return make_pipeline(transformer, CARTClassifier()).fit(X, y)


def assert_names_and_caption(text, *names):
    assert all(name in text for name in (CAPTION, *names))
    assert "x0" not in text


def extract_text(figure):
    return " ".join(text.get_text() for text in figure.axes[0].texts)


@pytest.mark.parametrize("export_format", FORMATS)
def test_every_format_uses_transformed_names(pipeline, path, export_format):
    text = export_model(pipeline, export_format)
    save_model(pipeline, path)
    assert CliRunner().invoke(app, ["export", str(path), "--format", export_format]).stdout == text
    if export_format == "dot":
        text = subprocess.check_output(["dot", "-Tsvg"], input=text, text=True)
    if export_format in ("dot", "svg"):
        text = " ".join(ElementTree.fromstring(text).itertext())
    assert_names_and_caption(text, "age", "town_Hull", "grade")


@pytest.mark.parametrize("target", FRAME_TARGETS)
def test_code_for_a_pipeline_takes_the_transformed_columns(runner, pipeline, target):
    rows = pd.DataFrame(pipeline[:-1].transform(X), columns=pipeline[:-1].get_feature_names_out())
    assert runner.predict(target, pipeline, rows) == pipeline.predict(X).tolist()


def test_a_pipeline_saved_with_a_schema_is_exported(path):
    fit_model(make_pipeline(StandardScaler(), CARTClassifier()), NUMBERS.assign(buys=y), path)
    assert_names_and_caption(export_model(path), "age", "height", "StandardScaler")


def test_nested_pipelines_and_searches_are_unwrapped():
    inner = make_pipeline(StandardScaler(), "passthrough", CARTClassifier())
    search = GridSearchCV(inner, {"cartclassifier__max_depth": [3]}, cv=2)
    model = make_pipeline(SimpleImputer(), search).fit(NUMBERS, y)
    assert_names_and_caption(export_model(model), "age", "SimpleImputer, StandardScaler")


def test_a_transformer_without_output_names_is_refused():
    model = make_pipeline(FunctionTransformer(np.asarray), CARTClassifier()).fit(NUMBERS, y)
    with pytest.raises(InvalidInputError, match="FunctionTransformer does not name its output"):
        export_model(model)


def test_a_pipeline_is_plotted_with_transformed_names(pipeline):
    assert_names_and_caption(extract_text(plot_tree(pipeline)), "town_Hull", "grade")


def test_regions_show_the_transformed_rows():
    model = make_pipeline(SimpleImputer(), StandardScaler(), CARTClassifier()).fit(NUMBERS, y)
    regions = plot_tree(model, NUMBERS, y).axes[1]
    assert (regions.get_xlabel(), regions.get_ylabel()) == ("age", "height")
    np.testing.assert_allclose(regions.collections[0].get_offsets().std(axis=0), 1)


def test_feature_names_name_the_inputs_of_a_pipeline_fitted_on_an_array():
    model = make_pipeline(OneHotEncoder(), CARTClassifier()).fit(X[["town", "grade"]].to_numpy(), y)
    figure = plot_tree(model, feature_names=["town", "grade"])
    assert_names_and_caption(extract_text(figure), "grade_c")
