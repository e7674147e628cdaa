"""Which of a table's values reach the outputs, and in what form."""

import io
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest

from tests.cli.commands import run_tuner
from tuner import CARTClassifier, load_model, save_model

LONG_TEXTS = [f"{'lorem ipsum ' * 1_700}{index}" for index in range(6)]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "email": [f"user{index}@example.org" for index in rng.integers(150, size=600)],
            "region": rng.choice(["east", "north", "west"], 600),
            "comment": rng.choice(LONG_TEXTS, 600),
        }
    )
    table.loc[0, "email"] = table.email[1].upper()
    is_positive = (table.region == "east") | table.comment.isin(LONG_TEXTS[:2])
    return table.assign(y=np.where(is_positive, "yes", "no"))


def test_outputs_hold_no_unused_value_and_no_long_label(table):
    table.to_csv("table.csv", index=False)
    Path("study.toml").write_text(
        'data = "table.csv"\ntarget = "y"\nfolds = 3\nrepeats = 1\nspace.max_depth = [2]'
    )
    result = run_tuner("tune", "study.toml", "--name", "private", "--out", "out")
    assert result.exit_code == 0, result.stderr
    study = optuna.load_study(study_name="private", storage="sqlite:///tuner.db")
    displayed = {
        "terminal": result.stdout + result.stderr,
        "dashboard": str(study._storage.get_study_system_attrs(study._study_id)),
        "svg": run_tuner("export", "out/model.json", "--format", "svg").stdout,
        "report": Path("out/report.html").read_text(),
        "trials": Path("out/trials.csv").read_text(),
    }
    assert all("lorem ipsum" in displayed[name] for name in ("dashboard", "svg", "report"))
    assert [name for name, text in displayed.items() if "lorem ipsum " * 10 in text] == []
    outputs = displayed | {"model": Path("out/model.json").read_text()}
    assert [name for name, text in outputs.items() if "@example.org" in text.lower()] == []
    assert (load_model("out/model.json").predict(table) == table.y).all()
    assert "unseen" not in run_tuner("predict", "out/model.json", "table.csv").stderr


def test_a_tree_saved_from_python_reports_only_unseen_categories(table):
    tree = CARTClassifier(max_depth=1).fit(table[["region"]], table.region == "east")
    save_model(tree, "model.json")
    Path("rows.csv").write_text("region\neast\nNORTH\nwest\nsouth\n")
    notes = run_tuner("predict", "model.json", "rows.csv").stderr
    assert "1 row with a category unseen in training, such as 'south'" in notes


def test_escaped_keys_are_counted_and_parquet_keeps_them():
    save_model(CARTClassifier().fit(pd.DataFrame({"x": [0, 1]}), [0, 1]), "model.json")
    keys = ["-aB3x", "@bob", "-5", "plain"]
    pd.DataFrame({"id": keys, "x": 0}).to_csv("rows.csv", index=False)
    result = run_tuner("predict", "model.json", "rows.csv", "--keep", "id")
    assert pd.read_csv(io.StringIO(result.stdout)).id.tolist() == ["'-aB3x", "'@bob", "-5", "plain"]
    assert "Column 'id': 2 cells written with a leading apostrophe" in result.stderr
    assert ".parquet" in result.stderr
    result = run_tuner(
        "predict", "model.json", "rows.csv", "--keep", "id", "--out", "exact.parquet"
    )
    assert "apostrophe" not in result.stderr
    assert pd.read_parquet("exact.parquet").id.tolist() == keys
