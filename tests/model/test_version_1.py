"""Files written in format version 1 must keep loading. Never regenerate `version_1/`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tuner import load_model, save_model

DIRECTORY = Path(__file__).parent / "version_1"


@pytest.fixture
def rows():
    return pd.read_csv(DIRECTORY / "answers.csv", keep_default_na=False)


def test_a_stored_classifier_reproduces_its_recorded_predictions(rows):
    model = load_model(DIRECTORY / "classifier.json")
    assert model.predict(rows).tolist() == rows.label.tolist()
    np.testing.assert_array_equal(model.predict_proba(rows)[:, 0], rows.probability)
    assert model.class_weight == {"no": 1, "it's a yes": 2}


def test_a_stored_regressor_reproduces_its_recorded_predictions(rows):
    np.testing.assert_array_equal(
        load_model(DIRECTORY / "regressor.json").predict(rows), rows.amount
    )


@pytest.mark.parametrize("name", ["classifier.json", "regressor.json"])
def test_a_version_1_file_predicts_the_same_when_saved_again(name, rows, path):
    model = load_model(DIRECTORY / name)
    save_model(model, path)
    np.testing.assert_array_equal(load_model(path).predict(rows), model.predict(rows))
