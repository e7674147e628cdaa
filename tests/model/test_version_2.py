"""Files written in format version 2 must keep loading. Never regenerate `version_2/`."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tuner import load_model
from tuner.data.category_digests import find_unseen_categories
from tuner.model import ModelFile

DIRECTORY = Path(__file__).parent / "version_2"
ROWS = pd.DataFrame({"region": ["east", "north", "south"], "email": "new@example.org"})


@pytest.mark.parametrize("name", ["with_schema.json", "without_schema.json"])
def test_a_stored_tree_predicts_and_keeps_its_layout(name):
    assert load_model(DIRECTORY / name).predict(ROWS).tolist() == [True, False, False]
    stored = json.loads((DIRECTORY / name).read_bytes())
    written = json.loads(ModelFile.read(DIRECTORY / name).to_bytes())
    assert written | {"scikit_learn": None} == stored | {"scikit_learn": None}


def test_stored_digests_identify_the_omitted_categories():
    region, _ = ModelFile.read(DIRECTORY / "with_schema.json").schema.features
    assert find_unseen_categories(region, ["north", "south"]) == [False, True]
