"""Exported SQL is exact for floats whose shortest decimal SQLite 3.40 parses one ulp off."""

import numpy as np
import pandas as pd
import pytest

from tests.model.export_runners import CSV_TARGETS, FRAME_TARGETS
from tuner import CARTClassifier, CARTRegressor
from tuner.model.export.sql_syntax import format_literal

MISPARSED = [-0.20813330818412, 0.680310630425981, 226.5589461, 801.0920299, 930.883578]
MISPARSED_TINY = [-1.228516082234834e-292, 8.89779944024112e-301]
# "sqlite-shell" runs the sqlite3 program on values that DataFrame.to_sql bound exactly.
TARGETS = [*FRAME_TARGETS, "sqlite-shell", *CSV_TARGETS]


def add_adjacent_floats(values):
    values = np.array(values)
    return np.concatenate([np.nextafter(values, -np.inf), values, np.nextafter(values, np.inf)])


@pytest.mark.parametrize("target", TARGETS)
def test_a_value_at_a_threshold_takes_the_models_branch(runner, target):
    X = pd.DataFrame({"x": add_adjacent_floats(MISPARSED)})
    tree = CARTClassifier().fit(X, X.index % 2)
    assert set(MISPARSED) <= set(tree.tree_.threshold)
    assert runner.predict(target, tree, X) == tree.predict(X).tolist()


@pytest.mark.parametrize("target", TARGETS)
def test_a_float_category_is_matched(runner, target):
    X = pd.DataFrame({"x": [*MISPARSED, 1.0]})
    tree = CARTClassifier(categorical_features=["x"]).fit(X, X.index)
    assert runner.predict(target, tree, X) == X.index.tolist()


@pytest.mark.parametrize("target", TARGETS)
def test_a_regression_output_is_exact(runner, target):
    X = pd.DataFrame({"x": range(len(MISPARSED))})
    tree = CARTRegressor().fit(X, MISPARSED)
    assert runner.predict(target, tree, X) == tree.predict(X).tolist()


@pytest.mark.parametrize("is_output", [False, True])
@pytest.mark.parametrize(
    ("database", "loader"),
    [("sqlite", ""), ("sqlite", "shell"), ("postgresql", ""), ("duckdb", "")],
)
def test_every_database_evaluates_a_float_literal_exactly(runner, database, loader, is_output):
    rng = np.random.default_rng(0)
    random_values = rng.normal(size=200) * 10.0 ** rng.integers(-320, 300, 200)
    limits = [0.0, 5e-324, 2.0**53, 1e22, 1e23, float(np.finfo(float).max)]
    values = [
        *MISPARSED,
        *MISPARSED_TINY,
        *limits,
        *random_values.tolist(),
        *rng.random(200).tolist(),
    ]
    literals = [format_literal(value, is_output=is_output) for value in values]
    columns = ", ".join(f"CAST({literal} AS DOUBLE PRECISION)" for literal in literals)
    run_query = getattr(runner, f"query_{database}")
    assert run_query(f"SELECT {columns} FROM t", pd.DataFrame({"x": [0]}), loader) == [
        tuple(values)
    ]


def test_a_short_threshold_stays_a_decimal_literal():
    assert [format_literal(value) for value in (2.45, -0.1, 1e-05)] == ["2.45e0", "-0.1e0", "1e-05"]
