"""Predicting with estimators other than the tree, on rows that differ in format from training."""

import io
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.cli.commands import run_tuner
from tuner import load_model, save_model
from tuner.data import load_dataset
from tuner.search.fingerprint import fingerprint_estimator
from tuner.service.estimators import build_estimator
from tuner.spec.table import ColumnSpec, ReadSpec


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"area": rng.exponential(50, 120).round(1), "rooms": np.tile(["1", "2", "3+"], 40)}
    )
    return table.assign(price=table.area + 100 * (table.rooms == "2") + rng.normal(size=120))


def tune_model(table, estimator, parameter):
    table.to_csv("table.csv", index=False)
    Path("study.toml").write_text(
        'data = "table.csv"\ntarget = "price"\nfolds = 2\nrepeats = 1\nrefit_all = true\n'
        f"estimator = {estimator}\nspace.{parameter} = [1]\n"
    )
    result = run_tuner("tune", "study.toml", "--storage", "tuner.db", "--json").json
    return Path(result["model"]).resolve()


@pytest.fixture(scope="module")
def encoded_model_path(table, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("encoded")):
        return tune_model(table, '"Ridge"', "alpha")


def predict_csv(model_path, rows):
    rows.to_csv("rows.csv", index=False)
    result = run_tuner("predict", model_path, "rows.csv")
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout)).prediction.to_numpy()


@pytest.mark.parametrize(
    ("estimator", "parameter"),
    [('"Ridge"', "alpha"), ('["StandardScaler", "Ridge"]', "ridge.alpha")],
)
def test_a_number_missing_only_at_prediction_gets_the_median(table, estimator, parameter):
    assert_imputes_median(tune_model(table.drop(columns="rooms"), estimator, parameter), table)


def test_the_median_is_imputed_before_the_one_hot_step(table, encoded_model_path):
    assert_imputes_median(encoded_model_path, table)


def assert_imputes_median(path, table):
    rows = pd.DataFrame({"area": [np.nan, table.area.median(), 0], "rooms": "2"})
    for missing, median, zero in predict_csv(path, rows), load_model(path).predict(rows):
        assert missing == pytest.approx(median) != zero


def test_an_estimator_that_accepts_missing_numbers_still_receives_them(table):
    model = load_model(
        tune_model(table.drop(columns="rooms"), '["KNNImputer", "Ridge"]', "ridge.alpha")
    )
    assert model[0].transform(pd.DataFrame({"area": [np.nan]})).area.isna().all()


def test_the_one_hot_step_reads_numbers_and_missing_values_in_a_text_column(encoded_model_path):
    model = load_model(encoded_model_path)
    expected = model.predict(pd.DataFrame({"area": 9.0, "rooms": ["1", "2", "unseen"]}))
    assert expected[1] > expected[0] + 50
    actual = model.predict(pd.DataFrame({"area": 9.0, "rooms": [1, 2, np.nan]}))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(
            make_column_transformer(
                (
                    make_pipeline(
                        SimpleImputer(strategy="most_frequent"),
                        OneHotEncoder(handle_unknown="ignore"),
                    ),
                    ["rooms"],
                ),
                remainder="passthrough",
            ),
            Ridge(),
        ),
        HistGradientBoostingRegressor(max_iter=3, categorical_features=["rooms"]),
    ],
)
def test_an_encoder_saved_from_python_receives_text_that_looks_numeric(table, estimator):
    features = table[["area", "rooms"]]
    save_model(estimator.fit(features, table.price), "model.json")
    np.testing.assert_allclose(
        predict_csv("model.json", features[:2]), estimator.predict(features[:2])
    )


def test_the_one_hot_step_has_the_fingerprint_of_stored_studies(table):
    dataset = load_dataset(table, ColumnSpec(target="price"), ReadSpec())
    fingerprint = fingerprint_estimator(build_estimator(["Ridge"], dataset, ()))
    assert fingerprint["estimator"] == "tuner.Encoded"
    assert fingerprint["fixed parameters"].endswith("... 8723db30d4b96adf")
