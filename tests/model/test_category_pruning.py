"""A model file lists only the categories that its model needs, and predicts the same."""

import base64
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from tuner import CARTRegressor, load_model, save_model
from tuner.data import load_dataset
from tuner.data.category_digests import TrainingCategories, find_unseen_categories
from tuner.data.schema_reader import prepare_rows
from tuner.model import ModelFile
from tuner.service.estimators import build_estimator, to_serializable
from tuner.spec.table import ColumnSpec, ReadSpec

SPELLINGS = ["a", "A", "b", "B", "c", "7", "007", "8", "NA", "None", "Total", "long", "LONG"]


def read_contents(path):
    """Return the text of a model file and of its archive."""
    contents = path.read_bytes()
    if archive := json.loads(contents)["estimator"].get("archive"):
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(archive))) as files:
            contents += b"".join(map(files.read, files.namelist()))
    return contents.decode(errors="ignore")


def make_table(email_count=200):
    rng = np.random.default_rng(0)
    emails = [f"user{index}@example.org" for index in rng.integers(email_count, size=1_000)]
    table = pd.DataFrame({"email": emails, "region": rng.choice(["east", "north", "west"], 1_000)})
    table.loc[::9, "email"] = None
    return table.assign(y=(table.region == "east") + rng.normal(0, 0.01, 1_000))


def load_table(table, **columns):
    return load_dataset(table, ColumnSpec(target="y", **columns), ReadSpec())


@pytest.mark.parametrize("variant", ["bare", "schema", "pipeline"])
def test_categories_in_no_split_are_not_saved(path, variant):
    table = make_table()
    dataset, tree = load_table(table), CARTRegressor(max_depth=1)
    estimator = make_pipeline(tree) if variant == "pipeline" else tree
    expected = estimator.fit(dataset.features, dataset.target).predict(dataset.features)
    save_model(estimator, path, schema=dataset.schema if variant == "schema" else None)
    contents = read_contents(path)
    assert "east" in contents
    assert not any(value in contents for value in ("example.org", "north", "west"))
    np.testing.assert_array_equal(load_model(path).predict(table[["email", "region"]]), expected)
    assert len(tree.categories_[1]) == 3


def test_the_one_hot_step_keeps_only_categories_with_an_indicator(path):
    table = make_table()
    dataset = load_table(table)
    fitted = build_estimator(["Ridge"], dataset, ()).fit(dataset.features, dataset.target)
    indicators = {name.removeprefix("text__email_") for name in fitted[0].get_feature_names_out()}
    save_model(to_serializable(fitted), path, schema=dataset.schema)
    save_model(load_model(path), path)
    contents = read_contents(path)
    emails = set(table.email.dropna())
    assert {email for email in emails if email in contents} == emails & indicators < emails
    np.testing.assert_array_equal(load_model(path).predict(table), fitted.predict(dataset.features))


@pytest.mark.parametrize(("email_count", "is_reported"), [(50, True), (200, False)])
def test_only_provably_unseen_categories_are_reported(path, email_count, is_reported):
    dataset = load_table(make_table(email_count))
    tree = CARTRegressor(max_depth=1).fit(dataset.features, dataset.target)
    save_model(tree, path, schema=dataset.schema)
    save_model(load_model(path), path)
    email, region = ModelFile.read(path).schema.features
    assert find_unseen_categories(region, ["NORTH", "south"]) == [False, True]
    assert [text in TrainingCategories(region) for text in ("EAST", "West", "south")] == [
        True,
        True,
        False,
    ]
    assert find_unseen_categories(email, ["user1@example.org", "new@example.org"]) == [
        False,
        is_reported,
    ]


@pytest.mark.parametrize("seed", range(20))
def test_pruning_changes_no_prediction_for_any_spelling(path, seed):
    rng = np.random.default_rng(seed)
    categories = rng.choice(SPELLINGS, 6, replace=False)
    table = pd.DataFrame({name: rng.choice(categories, 60) for name in "uv"})
    dataset = load_table(table.assign(y=rng.normal(size=60)), keep_case=True)
    tree = CARTRegressor(max_leaf_nodes=3).fit(dataset.features, dataset.target)
    cells = [*SPELLINGS, "C", "7.0", "08", "unseen", None]
    rows = pd.DataFrame([(u, v) for u in cells for v in cells], columns=["u", "v"])
    save_model(tree, path, schema=dataset.schema)
    expected = tree.predict(prepare_rows(dataset.schema, rows))
    np.testing.assert_array_equal(load_model(path).predict(rows), expected)
    save_model(tree, path)
    for frame in rows, pd.DataFrame({"u": [7, 7, 8, 8], "v": [7, 8, 7, 8]}):
        np.testing.assert_array_equal(load_model(path).predict(frame), tree.predict(frame))
