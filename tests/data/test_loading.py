"""Column roles, task inference and quality checks in `load_dataset`."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from tuner.data import describe
from tuner.errors import InvalidInputError


def get_exclusion_reasons(dataset):
    return {column.name: column.reason for column in dataset.columns if column.role == "left out"}


def test_row_number_column_is_excluded_and_described(table, load_table):
    dataset = load_table(table.sort_values("y").assign(n=range(1, 61)))
    assert "n" not in dataset.features
    assert "Left out    n (row numbers)" in describe(dataset)


def test_id_constant_and_empty_columns_are_excluded_by_default(table, load_table):
    table = table.assign(
        CustomerID=np.arange(60) ** 3,
        code=[f"c{index}" for index in range(60)],
        same=1,
        blank=np.nan,
    )
    assert get_exclusion_reasons(load_table(table)) == {
        "CustomerID": "an id",
        "code": "an id or free text",
        "same": "one value in every row",
        "blank": "empty",
    }
    assert "CustomerID" in load_table(table, numeric=("customerid",)).features


def test_distinct_quantities_and_constant_with_missing_values_are_features(table, load_table):
    table = table.assign(paid=np.arange(60) ** 3, flag=[1, np.nan] * 30)
    assert get_exclusion_reasons(load_table(table)) == {}


@pytest.mark.parametrize(
    ("load_example", "task"),
    [
        (datasets.load_iris, "classification"),
        (datasets.load_digits, "classification"),
        (datasets.load_breast_cancer, "classification"),
        (datasets.load_diabetes, "regression"),
    ],
)
def test_example_datasets_infer_task_without_leakage_note(load_table, load_example, task):
    dataset = load_table(load_example(as_frame=True).frame, target="target")
    assert dataset.task == task
    assert not any("predicts the target" in note for note in dataset.notes)


def test_ratings_default_to_regression(table, load_table):
    table["y"] = np.arange(60) % 7 + 3
    assert load_table(table).task == "regression"
    assert load_table(table, task="classification").schema.classes == tuple(range(3, 10))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (("FALSE", "TRUE"), (False, True)),
        (("0.0", "1.0"), (0, 1)),
        (("01", "02"), ("01", "02")),
        (("0.5", "1.5"), ("0.5", "1.5")),
        (("2", "10"), (2, 10)),
    ],
)
def test_labels_preserve_original_spelling(load_table, labels, classes):
    schema = load_table("x,y\n" + f"1,{labels[1]}\n5,{labels[0]}\n" * 9).schema
    assert schema.labels == labels
    assert repr(schema.classes) == repr(classes)


@pytest.mark.parametrize("target", ["y", "price"])
def test_target_leakage_adds_a_note(table, load_table, target):
    table["refund"] = table.price * 3 if target == "price" else table.y.map({"yes": "p", "no": "q"})
    (note,) = load_table(table, target=target).notes
    assert "'refund'" in note
    assert "--drop" in note


def test_duplicate_rows_are_retained(table, load_table):
    assert len(load_table(pd.concat([table, table.head(7)])).target) == 67


@pytest.mark.parametrize(("name", "reason"), [("customer_id", "an id"), ("n", "row numbers")])
@pytest.mark.parametrize("marker", ["", "?"])
def test_id_with_a_missing_value_is_excluded(table, load_table, name, reason, marker):
    table[name] = pd.array([5000, None, *range(5002, 5060)])
    assert get_exclusion_reasons(load_table(table.to_csv(index=False, na_rep=marker))) == {
        name: reason
    }


def test_sparse_column_of_distinct_integers_is_a_feature(table, load_table):
    table["claims"] = pd.Series(range(12))
    assert get_exclusion_reasons(load_table(table)) == {}


def test_rows_without_target_are_skipped_and_counted(table, load_table):
    table.loc[[4, 9], "y"] = ["?", ""]
    dataset = load_table(table.to_csv(index=False))
    assert dataset.features.price.tolist() == table.price.drop([4, 9]).tolist()
    assert dataset.notes == ("2 rows without a target skipped, first row 6.",)


def test_rows_are_ordered_by_time_with_their_weights_and_groups(table, load_table):
    dataset = load_table(table, time="When", weight="count", group="city")
    ordered = table.sort_values("when", kind="stable")
    assert list(dataset.features) == ["price", "ratio", "member"]
    assert dataset.features.price.tolist() == ordered.price.tolist()
    assert dataset.target.tolist() == ordered.y.tolist()
    assert dataset.weights.tolist() == ordered["count"].tolist()
    assert len(set(zip(dataset.groups, ordered.city, strict=True))) == len(set(dataset.groups)) == 3


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda frame: frame.assign(y="yes"), {}, "only one class, 'yes'"),
        (lambda frame: frame.assign(y=True), {}, "only one class"),
        (lambda frame: frame.assign(y=2.5), {"task": "regression"}, "one value in every row"),
        (lambda frame: frame.assign(y=None), {}, "missing in every row"),
        (lambda frame: frame.head(9), {}, "only 9 rows with a target"),
        (lambda frame: frame[["y"]].assign(id=range(60)), {}, r"no usable column.*'id' \(an id\)"),
        (lambda frame: frame, {"target": None}, "set target to"),
        (lambda frame: frame, {"target": "when"}, "contains dates"),
        (lambda frame: frame, {"task": "regression"}, "is not a number"),
        (
            lambda frame: frame,
            {"target": "price", "task": "classification"},
            "60 distinct classes in 60 rows",
        ),
        (lambda frame: frame, {"drop": ("prise",)}, "Did you mean 'price'"),
        (lambda frame: frame, {"drop": ("y",)}, "both target and drop"),
        (lambda frame: frame, {"weight": "price"}, "is negative"),
        (lambda frame: frame, {"weight": "ratio"}, "an empty cell is not a valid weight"),
        (lambda frame: frame, {"group": "ratio"}, "an empty cell is not a valid group"),
        (lambda frame: frame, {"time": "city"}, "is not a date"),
    ],
)
def test_invalid_training_table_raises_specific_error(
    table, load_table, transform, options, message
):
    with pytest.raises(InvalidInputError, match=message):
        load_table(transform(table), **options)


@pytest.mark.parametrize("options", [{"target": "z"}, {"drop": ("z",)}, {"group": "z"}])
def test_unknown_column_error_carries_the_option_name(table, load_table, options):
    with pytest.raises(InvalidInputError) as raised:
        load_table(table, **options)
    assert [raised.value.field] == list(options)


def test_too_many_classes_are_rejected(load_table):
    rows = np.arange(3_000)
    with pytest.raises(InvalidInputError, match="1,500 classes, and the limit is 1,000"):
        load_table(pd.DataFrame({"x": rows % 7, "y": rows // 2}), task="classification")


def test_description_of_wide_table_is_truncated_and_escaped(load_table):
    frame = pd.DataFrame(np.random.default_rng(0).random((20, 500))).add_prefix("\x1b[2Jsensor ")
    lines = describe(load_table(frame.assign(y=[0, 1] * 10)))
    assert len(lines) <= 8
    assert all(len(line) <= 80 and line.isprintable() for line in lines)
    assert "500 features" in lines[0]
