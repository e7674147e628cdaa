"""Parsing rows for prediction by the schema of a training table."""

import io

import pandas as pd
import pytest

from tuner import CARTClassifier, save_model
from tuner.data.schema_reader import prepare_rows
from tuner.errors import InvalidInputError
from tuner.service.predict import predict_file
from tuner.spec.model import PredictSpec
from tuner.spec.table import ReadSpec

HEADER = "mass,day,member,y\n"
ROWS = "1 kg,20/01/2024,true,a\n9 kg,21/02/2024,false,b\n" * 10


@pytest.fixture
def run_prediction(tmp_path, monkeypatch):
    """Return a function that fits `dataset`, and returns the predictions and notes for a file."""
    monkeypatch.setattr("tuner.service.predict._MAX_BATCH_ROWS", 13)

    def run_prediction(dataset, content):
        model_path, data_path = tmp_path / "model.json", tmp_path / "rows"
        tree = CARTClassifier().fit(dataset.features, dataset.target)
        save_model(tree, model_path, schema=dataset.schema, overwrite=True)
        data_path.write_bytes(content.encode() if isinstance(content, str) else content)
        output = io.BytesIO()
        summary = predict_file(model_path, data_path, PredictSpec(), ReadSpec(), output.write)
        return output.getvalue().decode().split()[1:], "\n".join(summary.notes)

    return run_prediction


@pytest.mark.parametrize(
    ("row", "name", "cell"),
    [
        ("4O,20/01/2024,true,", "mass", "4O"),
        ("inf,20/01/2024,true,?", "mass", "inf"),
        ("3 lb,20/01/2024,true,", "mass", "3 lb"),
        ("1 kg,soon,true,", "day", "soon"),
        ("1 kg,01/20/2024,true,", "day", "01/20/2024"),
        ("1 kg,20/01/2024,maybe,N/A", "member", "maybe"),
    ],
)
@pytest.mark.parametrize("is_first", [True, False])
def test_invalid_cell_in_unlabeled_row_is_missing_with_a_note(
    load_table, run_prediction, row, name, cell, is_first
):
    valid_row = ROWS.partition("\n")[0]
    text = HEADER + (f"{row}\n{ROWS}" if is_first else f"{ROWS}{row}\n") + valid_row
    dataset = load_table(text)
    predictions, notes = run_prediction(dataset, text)
    assert predictions == run_prediction(dataset, text.replace(cell, ""))[0]
    assert len(predictions) == 22
    assert (
        f"Column {name!r}: 1 invalid cell in rows without a target read as missing, "
        f"first {cell!r} in row {2 if is_first else 22}."
    ) in notes


def test_first_batch_may_consist_of_unlabeled_rows(load_table, run_prediction):
    text = HEADER + "4O,20/01/2024,true,\n" * 20 + ROWS
    predictions, notes = run_prediction(load_table(text), text)
    assert predictions[20:] == ["a", "b"] * 10
    assert "20 invalid cells" in notes


@pytest.mark.parametrize(
    "rows",
    [ROWS + "4O,20/01/2024,true,a\n", "1 kg,20/01/2024,true,\n4O,20/01/2024,true,\n"],
    ids=["labeled row", "empty target column"],
)
def test_other_invalid_cells_are_rejected(load_table, run_prediction, rows):
    with pytest.raises(InvalidInputError, match="'4O' is not a number"):
        run_prediction(load_table(HEADER + ROWS), HEADER + rows)


def test_prepare_rows_rejects_invalid_cell_in_unlabeled_row(load_table):
    text = HEADER + ROWS + "4O,20/01/2024,true,\n"
    with pytest.raises(InvalidInputError, match="'4O' is not a number"):
        prepare_rows(load_table(text).schema, pd.read_csv(io.StringIO(text)))


@pytest.mark.parametrize("writer", ["to_parquet", "to_excel"])
def test_stored_number_with_another_training_spelling_is_counted_as_unseen(
    load_table, run_prediction, writer
):
    dataset = load_table("size,y\n" + "1.50,a\n2.25,b\n" * 10, categorical=("size",))
    getattr(pd.DataFrame({"size": [1.5, 2.25]}), writer)(content := io.BytesIO(), index=False)
    predictions, notes = run_prediction(dataset, content.getvalue())
    assert predictions[1] == "b"
    assert "1 row with a category unseen in training, such as '1.5'" in notes
