import gzip
import io
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from typer.testing import CliRunner

from tests.model.datasets import FEATURES, SIZE, TOWN, fit_model, make_customers
from tuner import CARTClassifier, CARTRegressor, load_model, save_model
from tuner.cli.app import app
from tuner.errors import InvalidInputError

TRAINING_CSV = "answer,age,y\n" + "yes,30,TRUE\nno,30,FALSE\n,30,FALSE\nyes,60,FALSE\n" * 5


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("tuner.service.predict._MAX_BATCH_ROWS", 50)


@pytest.fixture
def train_model(tmp_path):
    def train_model(text=TRAINING_CSV, estimator=None, **options):
        (tmp_path / "train.csv").write_text(text)
        fit_model(estimator or CARTClassifier(), "train.csv", "model.json", target="y", **options)

    return train_model


@pytest.fixture
def run_predict(tmp_path):
    """Return a function that returns the output as a frame of strings, and stderr."""

    def run_predict(rows, *flags):
        if isinstance(rows, pd.DataFrame):
            rows = rows.to_csv(index=False)
        (tmp_path / "rows").write_bytes(rows.encode() if isinstance(rows, str) else rows)
        arguments = ["predict", "model.json", "rows", *flags]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        written = io.StringIO(result.stdout or "nothing")
        return pd.read_csv(written, dtype=str, keep_default_na=False), result.stderr

    return run_predict


def test_categories_are_normalized_and_labels_keep_their_spelling(train_model, run_predict):
    train_model()
    output, messages = run_predict("AGE,extra,Answer\n30,1,Yes\n30,2, NO\n30,3,yes\n")
    assert output.to_dict("list") == {"prediction": ["TRUE", "FALSE", "TRUE"]}
    assert messages == "Predicted 3 rows.\n"


def test_a_single_row_with_a_missing_category_is_predicted(train_model, run_predict):
    train_model()
    assert run_predict("answer,age\n,30\n")[0].prediction.tolist() == ["FALSE"]


def test_a_blank_line_is_a_row_when_there_is_one_column(train_model, run_predict):
    train_model("x,y\n" + "1,a\n?,b\n" * 5)
    assert run_predict("x\n1\n\n1\n")[0].prediction.tolist() == ["a", "b", "a"]


def test_column_types_come_from_the_schema(train_model, run_predict):
    train_model("code,y\n" + "007,a\nA1,b\nNA,c\n,d\n" * 5)
    assert run_predict("code,n\n007,1\n7,1\nNA,1\n,1\n")[0].prediction.tolist() == list("aacd")


def test_an_invisible_character_does_not_hide_a_numeric_code(train_model, run_predict):
    train_model("code,y\n" + "007,a\nA1,b\nA1,b\n" * 5)
    assert run_predict("n,code\n1,\ufeff007\n")[0].prediction.tolist() == ["a"]


def test_a_first_row_of_declared_missing_values_is_not_a_subheader(train_model, run_predict):
    train_model("a,b,y\n" + "1,2,p\n3,5,q\n" * 5, missing=("unknown",))
    assert len(run_predict("a,b\nunknown,unknown\n1,2\n")[0]) == 2


def test_missing_cells_read_as_a_category_are_counted(train_model, run_predict):
    train_model("code,y\n" + "NA,a\nDE,b\nDE,b\n" * 5)
    output, messages = run_predict("code,n\n,1\n")
    assert output.prediction.tolist() == ["a"]
    assert "1 missing cell read as 'NA'" in messages


def test_the_training_formats_resolve_ambiguous_dates_and_numbers(train_model, run_predict):
    rows = "20/01/2024;1,5;a\n20/02/2024;1,5;b\n20/02/2024;2.000,5;c\n20/01/2024;2.000,5;a\n"
    train_model("day;amount;y\n" + rows * 5)
    output, _ = run_predict("day;amount\n01/03/2024;1.900\n01/03/2024;1\n03/01/2024;1\n")
    assert output.prediction.tolist() == ["c", "b", "a"]


def test_a_later_batch_cannot_change_the_date_order(train_model, run_predict, small_batches):
    train_model("day,y\n" + "20/01/2024,a\n20/02/2024,b\n" * 5)
    with pytest.raises(InvalidInputError, match=r"row 62: '01/20/2024'.*date.order"):
        run_predict("day\n" + "01/02/2024\n" * 60 + "01/20/2024\n")


def test_unseen_categories_and_new_missing_values_are_counted(
    train_model, run_predict, small_batches
):
    train_model()
    _, messages = run_predict("answer,age\n" + "maybe,1\nyes,?\n" * 40 + "later,1\n")
    assert "'answer': 41 rows with a category unseen in training, such as 'maybe'" in messages
    assert "40 missing cells in 'age'" in messages


def test_kept_columns_are_copied_verbatim_with_formulas_escaped(train_model, run_predict):
    train_model()
    ids = ["007", "12345678901234567890", "NA", "", "1.50", "=1+1"]
    output, _ = run_predict(pd.DataFrame({"ID": ids, "answer": "no", "age": 1}), "--keep", "id")
    assert output.ID.tolist() == [*ids[:-1], "'=1+1"]


def test_probabilities_and_rules_are_added_on_request(train_model, run_predict):
    train_model()
    output, _ = run_predict("answer,age\nyes,30\nyes,\n", "--probabilities", "--rules")
    assert output.iloc[0].to_dict() == {
        "prediction": "TRUE",
        "probability_FALSE": "0.0",
        "probability_TRUE": "1.0",
        "rule": "answer != no and age <= 45",
    }
    assert "or missing" in output.rule[1]


def test_a_file_with_the_target_is_scored(run_predict, small_batches):
    fit_model(CARTClassifier(max_depth=3), make_customers(), "model.json")
    model, rows = load_model("model.json"), make_customers(seed=1)
    rows.loc[:9, "buys"] = None
    output, messages = run_predict(rows)
    assert output.prediction.tolist() == model.predict(rows).tolist()
    rows = rows[10:]
    auc = metrics.roc_auc_score(rows.buys, model.predict_proba(rows)[:, 1])
    assert "390 rows" in messages
    assert f"accuracy {model.score(rows, rows.buys):.4g}, ROC AUC {auc:.4g}" in messages


def test_regression_predictions_have_full_precision_and_are_scored(run_predict, small_batches):
    fit_model(CARTRegressor(max_depth=3), make_customers(), "model.json", "spend")
    rows = make_customers(seed=1)
    expected = load_model("model.json").predict(rows)
    output, messages = run_predict(rows)
    assert list(map(float, output.prediction)) == expected.tolist()
    assert f"{metrics.r2_score(rows.spend, expected):.4g}" in messages
    assert f"MAE {metrics.mean_absolute_error(rows.spend, expected):.4g}" in messages


def test_an_unreadable_target_does_not_stop_the_predictions(train_model, run_predict):
    train_model()
    output, messages = run_predict("answer,age,y\nyes,30,pending\n")
    assert len(output) == 1
    assert "not scored" in messages


@pytest.mark.parametrize("file_format", ["parquet", "excel", "windows"])
def test_every_file_format_gives_the_same_predictions(run_predict, file_format, small_batches):
    fit_model(CARTClassifier(), make_customers(), "model.json")
    rows, buffer = make_customers(120, seed=1).round({SIZE: 6}), io.BytesIO()
    if file_format == "windows":
        rows.to_csv(buffer, sep=";", decimal=",", encoding="cp1252", date_format="%d.%m.%Y")
    else:
        getattr(rows, f"to_{file_format}")(buffer)
    flags = ("--probabilities", "--keep", "buys")
    pd.testing.assert_frame_equal(
        run_predict(buffer.getvalue(), *flags)[0], run_predict(rows, *flags)[0]
    )


@pytest.mark.parametrize("name", ["out.csv", "new/out.tsv", "out.csv.gz", "out.parquet"])
def test_the_file_extension_sets_the_output_format(run_predict, tmp_path, name, small_batches):
    fit_model(CARTClassifier(max_depth=4), make_customers(), "model.json")
    rows, flags = make_customers(120, seed=1)[FEATURES], ("--keep", "age", "--rules")
    run_predict(rows, *flags, "--out", name)
    if name.endswith("parquet"):
        written = pd.read_parquet(name)
    else:
        written = pd.read_csv(name, sep="\t" if "tsv" in name else ",", dtype=str)
    expected = run_predict(rows, *flags)[0]
    pd.testing.assert_frame_equal(written, expected.assign(rule=written.rule))
    assert written.rule.str.lstrip("'").tolist() == expected.rule.str.lstrip("'").tolist()


def test_footer_rows_are_skipped_with_a_note_and_the_output_stays_aligned(
    train_model, run_predict, small_batches
):
    train_model()
    output, messages = run_predict("answer,age\nyes,30\n,\nyes,30\nTotal,60\n" + ",\n" * 120)
    assert output.prediction.tolist() == ["TRUE", "FALSE", "TRUE"]
    assert "120 empty rows at the end" in messages
    assert "total in row 5" in messages
    assert "1 empty row predicted" in messages


def test_a_category_named_total_is_not_a_footer(train_model, run_predict):
    train_model("loss,n,y\n" + "total,1,a\npartial,2,b\n" * 5)
    assert run_predict("loss,n\npartial,2\ntotal,1\n")[0].prediction.tolist() == ["b", "a"]


def test_a_category_that_no_split_uses_is_not_a_comment(train_model, run_predict):
    train_model("channel,n,y\n" + "Source: web,1,a\nshop,1,a\nSource: web,9,b\nshop,9,b\n" * 5)
    assert len(run_predict("channel,n\nshop,1\nshop,9\nSource: web,\n")[0]) == 3


def test_a_tree_saved_from_python_is_applied(run_predict):
    table = make_customers().assign(code=lambda t: t.age.astype(int) % 4)
    X = table[[SIZE, TOWN, "code", "member"]]
    tree = CARTClassifier(categorical_features=["code"]).fit(X, table.code + (table.spend > 3))
    save_model(tree, "model.json")
    assert run_predict(table)[0].prediction.tolist() == list(map(str, tree.predict(X)))


def test_an_estimator_without_column_names_takes_columns_in_order(run_predict):
    save_model(LinearRegression().fit([[0, 0], [1, 0], [0, 1]], [0, 1, 10]), "model.json")
    np.testing.assert_allclose(run_predict("a,b\n2,3\n")[0].prediction.astype(float), [32])
    with pytest.raises(InvalidInputError, match="2 unnamed columns, and rows has 3"):
        run_predict("a,b,c\n2,3,4\n")
    with pytest.raises(InvalidInputError, match="the model refuses these rows"):
        run_predict("a,b\n2,\n")
    for option in ("rules", "probabilities"):
        with pytest.raises(InvalidInputError, match=f"Omit {option}"):
            run_predict("a,b\n2,3\n", f"--{option}")


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ("answer,agee\nyes,1\n", [], "lacks the column 'age'.*Did you mean 'agee'"),
        ("answer,age\n", [], "no rows"),
        ("answer,age\n" + "yes,1\n" * 99 + "no,4O\n", [], "'age', row 101: '4O' is not a number"),
        ("answer,age\nyes,inf\n", [], "row 2: 'inf' is infinite"),
        ("answer,age\nyes,1\n", ["--keep", "id"], "no column named 'id'"),
        ("answer,age\nyes,1\n", ["--out", "rows"], "would replace an input"),
        ("answer,age\nyes,1\n", ["--out", "model.json"], "would replace an input"),
        ("answer,age\nyes,1\n", ["--out", "out.xlsx"], r"name a \.csv"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_an_error_names_its_cause_and_preserves_the_existing_output(
    train_model, run_predict, tmp_path, small_batches, rows, flags, message
):
    train_model()
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(InvalidInputError, match=message):
        run_predict(rows, "--out", "out.csv", *flags)
    assert (tmp_path / "out.csv").read_text() == "old"


def test_a_broken_pipe_causes_no_traceback(train_model, tmp_path):
    train_model()
    (tmp_path / "rows.gz").write_bytes(gzip.compress(b"answer,age\n" + b"yes,30\n" * 300_000))
    command = [
        sys.executable,
        "-m",
        "tuner",
        "predict",
        tmp_path / "model.json",
        tmp_path / "rows.gz",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as process:
        assert process.stdout.readline() == b"prediction\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_kept_column_is_renamed_if_it_collides_with_an_output_column(train_model, run_predict):
    train_model()
    rows = "answer,age,prediction,input_prediction\nyes,30,old,older\n"
    output, _ = run_predict(rows, "--keep", "prediction", "--keep", "input_prediction")
    assert output.to_dict("records") == [
        {"input_input_prediction": "old", "input_prediction": "older", "prediction": "TRUE"}
    ]


def test_excels_serial_numbers_are_read_as_dates(train_model, run_predict):
    train_model("day,y\n" + "2023-12-31,old\n2024-01-01,new\n" * 10)
    output, messages = run_predict("day\n45291\n45292\n45291.25\n2024-01-01\n")
    assert output.prediction.tolist() == ["old", "new", "old", "new"]
    assert "Excel's dates" in messages
    with pytest.raises(InvalidInputError, match="'2024' is not a date"):
        run_predict("day\n2024\n")


def test_a_class_unseen_in_training_is_counted(train_model, run_predict):
    train_model("x,y\n" + "1,cat\n2,dog\n" * 10)
    assert "1 row scored as wrong" in run_predict("x,y\n1,cat\n2,hen\n")[1]


def test_long_parquet_ids_keep_their_precision(train_model, run_predict):
    train_model()
    ids = [10**17 + 1, None]
    rows = pd.DataFrame(
        {"answer": "yes", "age": 30, "a": pd.array(ids), "b": [Decimal(ids[0])] * 2}
    )
    output, _ = run_predict(rows.to_parquet(), "--keep", "a", "--keep", "b")
    assert output.a.tolist() == [str(ids[0]), ""] and output.b[0] == str(ids[0])


def test_a_non_ascii_character_late_in_a_file_is_decoded(train_model, run_predict):
    train_model()
    rows = "answer,age,name\n" + f"yes,30,{'plain' * 100}\n" * 10_000 + "yes,30,José\n"
    assert run_predict(rows.encode("cp1252"), "--keep", "name")[0].name.iloc[-1] == "José"


def test_a_percent_sign_mismatch_with_training_is_reported(train_model, run_predict):
    train_model("x,y\n" + "10%,low\n80%,high\n" * 10)
    assert "Note" not in run_predict("x\n0.15\n")[1]
    assert "1200%" in run_predict("x\n15\n")[1]
    train_model("x,y\n" + "10,low\n80,high\n" * 10)
    assert "no % signs" in run_predict("x\n75%\n")[1]


def test_invalid_cells_of_all_columns_and_batches_are_reported_at_once(
    train_model, run_predict, small_batches
):
    train_model("a,b,day,y\n" + "1,2,2024-01-01,p\n3,5,2024-02-01,q\n" * 5)
    valid_rows = "1,2,2024-01-01\n" * 60
    rows = f"a,b,day\n4O,2,2024-01-01\n\n{valid_rows}1,x,soon\n{valid_rows}5O,2,2024-01-01\n"
    with pytest.raises(InvalidInputError) as raised:
        run_predict(rows)
    title, first, second, third = str(raised.value).splitlines()
    assert title == "3 columns have invalid cells."
    assert first.startswith("column 'a', row 2: '4O'") and first.endswith("'5O' in row 125.")
    assert second.startswith("column 'b', row 64: 'x'")
    assert third.startswith("column 'day', row 64: 'soon'")


@pytest.mark.parametrize("century", ["", "19"])
def test_two_digit_years_are_in_the_century_of_training(train_model, run_predict, century):
    rows = (f"01/31/{century}{year},{'old' if year < 70 else 'young'}\n" for year in range(40, 100))
    train_model("born,y\n" + "".join(rows))
    predictions, _ = run_predict("born\n01/31/38\n01/31/50\n01/31/90\n01/31/03\n")
    assert predictions.prediction.tolist() == ["old", "old", "young", "young"]


@pytest.mark.parametrize("dtype", ["int64", "float64", "float32", "Int8", "category", "object"])
def test_numbers_match_the_text_categories_of_training(train_model, run_predict, dtype):
    train_model("rooms,y\n" + "1,a\n2,b\n3+,c\n" * 5)
    rows = pd.DataFrame({"rooms": [1, 2]}).astype(dtype)
    assert load_model("model.json").predict(rows).tolist() == ["a", "b"]
    for content in (rows, rows.to_parquet()):
        predictions, messages = run_predict(content)
        assert predictions.prediction.tolist() == ["a", "b"]
        assert "unseen" not in messages


@pytest.mark.parametrize("dtype", ["category", "object"])
def test_stored_numbers_ignore_the_decimal_mark_of_training(train_model, dtype):
    train_model("x;y\n" + "1,5;low\n900,5;high\n" * 5)
    rows = pd.DataFrame({"x": [1.125, "900,5" if dtype == "object" else 900.125]}, dtype=dtype)
    assert load_model("model.json").predict(rows).tolist() == ["low", "high"]


def test_a_line_over_the_limit_is_rejected(train_model, run_predict):
    train_model()
    with pytest.raises(InvalidInputError, match="limit of 16 MiB"):
        run_predict(gzip.compress(b"answer,age\n" + b"yes,30\n" * 9_000 + b"a" * 2**25, 1))


def test_the_output_is_as_private_as_the_input_table(train_model, run_predict, tmp_path):
    train_model()
    (tmp_path / "rows").touch(0o600)
    run_predict("answer,age\nyes,30\n", "--out", "out.csv")
    assert (tmp_path / "out.csv").stat().st_mode & 0o777 == 0o600
