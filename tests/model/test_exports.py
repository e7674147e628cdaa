"""Specific inputs for the exports. `test_export_equivalence.py` covers generated ones."""

import ast
import os
import stat
import subprocess
import sys
from functools import partial
from xml.etree import ElementTree

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

from tests.model.datasets import FEATURES, SIZE, TOWN, fit_model, make_customers, make_staircase
from tests.model.export_runners import CSV_TARGETS, FRAME_TARGETS, QUERY_ERRORS
from tuner import CARTClassifier, CARTRegressor, export_model, load_model, save_model
from tuner.cli.app import app
from tuner.errors import InvalidInputError
from tuner.model.export.sql import MAX_SQL_LEAVES


@pytest.fixture(params=FRAME_TARGETS)
def run_export(request, runner):
    """Return a function that computes the predictions of a model's export for a frame."""
    return partial(runner.predict, request.param)


def test_probabilities_are_exported(run_export, path):
    fit_model(CARTClassifier(splitter="oblique", max_depth=5, shrinkage=3), make_customers(), path)
    rows = make_customers(60, seed=1)[FEATURES]
    actual = run_export(path, rows, probability_of="it's a yes")
    np.testing.assert_allclose(actual, load_model(path).predict_proba(rows)[:, 0], rtol=1e-15)


def test_declared_missing_values_are_missing_in_exports(run_export, path):
    table = make_customers().fillna({SIZE: -999, TOWN: "unknown"})
    fit_model(CARTClassifier(), table, path, missing=("-999", "unknown"))
    assert run_export(path, table[FEATURES]) == load_model(path).predict(table).tolist()


def test_a_word_that_pandas_reads_as_missing_keeps_its_prediction(run_export, path):
    table = path.with_suffix(".csv")
    table.write_text("garage,buys\n" + "None,a\nbig,b\nbig,b\nsmall,c\nsmall,c\n" * 4)
    fit_model(CARTClassifier(), table, path)
    rows = pd.read_csv(table)
    assert rows.garage.isna().any()
    assert run_export(path, rows) == load_model(path).predict(rows).tolist() == rows.buys.tolist()


def test_a_split_on_missingness_alone_is_exported(run_export):
    X = pd.DataFrame({"x": [5, 5, np.nan, np.nan]})
    assert run_export(CARTClassifier().fit(X, [0, 0, 1, 1]), X) == [0, 0, 1, 1]


def test_a_tree_of_one_leaf_is_a_constant(run_export):
    X = pd.DataFrame({"x": [1.0, 1.0]})
    assert run_export(CARTRegressor().fit(X, [1, 2]), X) == [1.5, 1.5]


def test_extreme_magnitudes_are_exported(run_export):
    X = pd.DataFrame({"x": [-1e300, 1e-300, 3e-300, 1_700_000_000, 1_700_000_001, 1e300]})
    assert run_export(CARTClassifier().fit(X, range(6)), X) == list(range(6))


def test_a_tree_thousands_of_levels_deep_is_exported(run_export):
    x, y = make_staircase(2_000)
    X = pd.DataFrame(x, columns=["x"])
    tree = CARTClassifier().fit(X, y)
    assert tree.get_depth() > 1_500
    assert run_export(tree, X[::97]) == y[::97].tolist()


def test_exported_python_takes_a_sequence_if_the_columns_had_no_names():
    X, y = make_staircase(6)
    namespace = {}
    exec(export_model(CARTClassifier().fit(X, y), "python"), namespace)
    assert [namespace["predict"](row) for row in X.tolist()] == y.tolist()


@pytest.mark.parametrize(
    ("model_mode", "expected_mode"), [(0o600, 0o600), (0o640, 0o640), (0o666, 0o644)]
)
def test_an_export_is_no_more_readable_than_the_model(request, path, model_mode, expected_mode):
    request.addfinalizer(partial(os.umask, os.umask(0o022)))
    save_model(CARTClassifier().fit(*make_staircase(4)), path)
    path.chmod(model_mode)
    for suffix in (".txt", ".sql", ".py", ".svg", ".dot"):
        output_path = path.with_suffix(suffix)
        result = CliRunner().invoke(app, ["export", str(path), "--out", str(output_path)])
        assert result.exit_code == 0
        assert stat.S_IMODE(output_path.stat().st_mode) == expected_mode, suffix


def test_exported_python_imports_only_the_standard_library(path):
    fit_model(CARTClassifier(), make_customers(), path)
    nodes = list(ast.walk(ast.parse(export_model(path, "python"))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {node.names[0].name for node in nodes if isinstance(node, ast.Import)}
    assert {"datetime"} <= modules <= sys.stdlib_module_names


def extract_text(svg):
    return "\n".join(ElementTree.fromstring(svg).itertext())


@pytest.mark.parametrize("export_format", ["svg", "dot"])
def test_names_stay_text_in_drawings(export_format):
    name = '<b>"a" & \\N'
    drawing = export_model(
        CARTClassifier().fit(pd.DataFrame({name: [0, 1]}), ["<i>", "b"]), export_format
    )
    if export_format == "dot":
        drawing = subprocess.check_output(["dot", "-Tsvg"], input=drawing, text=True)
    assert name in extract_text(drawing)
    assert "<i>" in extract_text(drawing)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (CARTClassifier(), {"format": "sqll"}, "Did you mean 'sql'"),
        (CARTClassifier(), {"format": "sql", "probability_of": 7}, "no class named '7'"),
        (CARTClassifier(), {"probability_of": 1}, "only the sql and python"),
        (CARTRegressor(), {"format": "sql", "probability_of": 1}, "no probabilities"),
        (LogisticRegression(), {}, "not LogisticRegression"),
    ],
)
def test_an_invalid_export_raises_input_error(model, options, message):
    with pytest.raises(InvalidInputError, match=message):
        export_model(model.fit(*make_staircase(4)), **options)


def test_exports_use_the_original_column_heading(run_export, path):
    rows = pd.DataFrame({"How old\nare  `you`? ": [20, 60] * 10})
    fit_model(CARTClassifier(), rows.assign(buys=["yes", "no"] * 10), path)
    assert run_export(load_model(path), rows[:2]) == ["yes", "no"]


@pytest.mark.parametrize("cells", [[20, 60], ["a", "b"]])
@pytest.mark.parametrize("target", [*FRAME_TARGETS[1:], *CSV_TARGETS[:2]])
def test_an_unknown_column_is_an_sql_error(runner, target, cells):
    tree = CARTClassifier().fit(pd.DataFrame({"age group": cells}), ["yes", "no"])
    with pytest.raises(QUERY_ERRORS, match=r"(?s)column.*age group"):
        runner.predict(target, tree, pd.DataFrame({"age_group": cells}))


@pytest.mark.parametrize(
    ("training_cells", "cell"),
    [
        (["5%", "20%"], "12%"),
        (["1,5", "2.000,5"], "1.234"),
        (["2024-01-01", "2024-03-01"], "31/01/2024"),
        (["2024-01-01", "2024-03-01"], "2024-02-01 01:00 PM"),
        (["true", "false"], "maybe"),
    ],
)
def test_a_cell_that_an_export_cannot_parse_is_an_error(run_export, path, training_cells, cell):
    fit_model(
        CARTClassifier(), pd.DataFrame({"x": training_cells * 6, "buys": ["a", "b"] * 6}), path
    )
    with pytest.raises((ValueError, *QUERY_ERRORS), match=cell):
        run_export(path, pd.DataFrame({"x": [cell]}))


def test_float32_cells_are_widened_as_in_the_model(run_export):
    tree = CARTClassifier().fit(pd.DataFrame({"x": [0.05, 0.15]}), ["low", "high"])
    rows = pd.DataFrame({"x": np.float32([0.1, 0.09])})
    assert run_export(tree, rows) == tree.predict(rows).tolist() == ["high", "low"]


def test_columns_may_have_the_names_of_generated_aliases(run_export):
    X = pd.DataFrame({"column1_text": [0, 0, 1, 1], "input": ["a", "b", "a", "b"]})
    assert run_export(CARTClassifier().fit(X, range(4)), X) == list(range(4))


def test_the_default_dialect_fails_on_duckdb(runner):
    X = pd.DataFrame({"x": [1, 2]})
    query = f"SELECT {export_model(CARTClassifier().fit(X, [0, 1]), 'sql')} FROM t"
    with pytest.raises(duckdb.Error, match="--dialect duckdb"):
        runner.query_duckdb(query, X, "frame")


def test_a_postgresql_session_that_rounds_floats_is_an_error(runner):
    X = pd.DataFrame({"x": [1.0, 2.0]})
    expression = export_model(CARTClassifier().fit(X, [0, 1]), "sql")
    with pytest.raises(psycopg.Error, match="SET extra_float_digits = 1"):
        runner.query_postgresql(f"SET extra_float_digits = 0; SELECT {expression} FROM t", X, "")


@pytest.mark.parametrize("dialect", ["sqlite", "duckdb"])
def test_names_that_differ_only_in_case_are_refused(dialect):
    tree = CARTClassifier().fit(pd.DataFrame({"a": [0, 0], "A": [0, 1]}), [0, 1])
    with pytest.raises(InvalidInputError, match=f"only in letter case, which {dialect} ignores"):
        export_model(tree, "sql", dialect=dialect)


def test_sql_runs_at_the_leaf_limit_and_is_refused_above_it(runner):
    X = pd.DataFrame({"x": np.arange(MAX_SQL_LEAVES + 1.0)})
    tree = CARTRegressor().fit(X[1:], X.x[1:])
    assert runner.predict("default-on-sqlite-csv", tree, X[1::999]) == X.x[1::999].tolist()
    with pytest.raises(InvalidInputError, match=r"5,001 leaves.*max_leaf_nodes=5000"):
        export_model(tree.fit(X, X.x), "sql")


@pytest.mark.parametrize("export_format", ["rules", "sql", "python", "svg", "dot"])
def test_exports_omit_categories_that_no_split_uses(export_format):
    X = pd.DataFrame({"email": ["ann@", "bob@", "ann@", "bob@"]})
    X["town"] = ["Ely", "Ely", "Hull", "York"]
    text = export_model(CARTClassifier().fit(X, [0, 0, 1, 1]), export_format)
    assert "ann@" not in text and "bob@" not in text
    assert ("Ely" in text) != ("York" in text)


@pytest.mark.parametrize("target", CSV_TARGETS[:2])
def test_an_ambiguous_empty_string_in_sqlite_is_an_error(runner, target):
    X = pd.DataFrame({"x": ["a", "b", "c", None], "constant": 0})
    tree = CARTClassifier().fit(X, [0, 1, 1, 0])
    assert tree.predict(X.fillna("")).tolist() != tree.predict(X).tolist()
    with pytest.raises(QUERY_ERRORS, match="replace it with NULL"):
        runner.predict(target, tree, X)
