"""Property: over generated schemas and trees, every export predicts what the model predicts."""

import unicodedata
from datetime import date
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from tests.model.datasets import fit_model
from tests.model.export_runners import CSV_TARGETS, FRAME_TARGETS, QUERY_ERRORS, ExportRunner
from tuner import CARTClassifier, CARTRegressor, load_model
from tuner.cart.splits import NumericSplit
from tuner.errors import InvalidInputError

ROW_COUNT = 80
WORDS = [
    *("New York", "a b c", "O'Fallon", 'the "Hill"', "back\\slash", "50% */ off", "None", "007"),
    *("Zürich", "Straße", "İzmir", "izmir", "πρωτεΐνης", "Việt", "Москва", "한국", "東京", "-12"),
]
UNSEEN_WORDS = ["Atlantis", "Zurich", "NewYork", "7.5", "7.", "-012", "Viêt", "\N{SNOWMAN}"]
RESPELLINGS = [
    str.upper,
    str.lower,
    lambda text: f" {text}\t",
    lambda text: f"\N{BYTE ORDER MARK}{text}\N{ZERO WIDTH SPACE}\n",
    lambda text: text.replace(" ", "   "),
    lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
    lambda text: text.replace(" ", "\t "),
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: text.replace("ệ", "ê\N{COMBINING DOT BELOW}").replace("007", "+7.00"),
]
NAME_SUFFIXES = ["", " size", ' "in" m²', "'s; -- \\x", " /* `q` */"]


def sample_cells(rng, values, dtype=None):
    return pd.Series([values[i] for i in rng.integers(len(values), size=ROW_COUNT)], dtype=dtype)


def generate_timestamps(rng, unit):
    start = pd.Timestamp(rng.choice(["1965-03-01", "2024-03-09", "2024-11-02"]))
    span = {"D": 60, "h": 60, "us": 10**11}[unit]
    return pd.Series(start + pd.to_timedelta(rng.integers(span, size=2 * ROW_COUNT), unit))


def generate_words(rng):
    words = rng.choice(WORDS, 9, replace=False).tolist()
    spellings = [respell(word) for word in words for respell in RESPELLINGS]
    new_cells = sample_cells(rng, [*spellings, *UNSEEN_WORDS, "", " ", "?", "N/A", "NULL"])
    return pd.concat([sample_cells(rng, words), new_cells])


def generate_categories(seen, unseen=(), dtype=None):
    return lambda rng: pd.concat(
        [sample_cells(rng, seen, dtype), sample_cells(rng, [*seen, *unseen], dtype)]
    )


# A generator returns ROW_COUNT training cells followed by ROW_COUNT new cells.
COLUMNS = {
    "float": lambda rng: pd.Series(rng.normal(size=2 * ROW_COUNT) * 10.0 ** rng.integers(-9, 9)),
    "integer": lambda rng: pd.Series(rng.integers(-20, 20, 2 * ROW_COUNT), dtype="Int64"),
    "indicator": generate_categories([True, False], dtype="boolean"),
    "yes_no": generate_categories(["yes", "no"]),
    "words": generate_words,
    "letters": generate_categories(["a", "A", "b", "B", "é"], ["c", "É", " a"]),
    "codes": generate_categories(["1", "2", "3+", "40"], ["5"]),
}
SCHEMA_COLUMNS = {
    "number_text": generate_categories(["1.5", " 2", "-3e2", "4", "?", "", "n/a"], ["0.25", "-"]),
    "boolean_text": generate_categories(["TRUE", "false", "True"], [" yes", "N", "1", "0.0", "?"]),
    "date": lambda rng: generate_timestamps(rng, "D").dt.date,
    "timestamp": lambda rng: generate_timestamps(rng, "us"),
    "timestamptz": lambda rng: (
        generate_timestamps(rng, "h").dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")
    ),
    "iso_text": lambda rng: generate_timestamps(rng, "h").dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
}
CATEGORICAL_COLUMNS = {
    "integer_category": generate_categories([-1, 0, 7, 30], [8], "Int64"),
    "float_category": generate_categories([0.1, 2.0, 1e-5, 1 / 3], [0.5]),
    "boolean_category": generate_categories([True, False], dtype="boolean"),
}


def generate_case(seed, path):
    """Return a fitted model, and rows that include its training rows."""
    rng, has_schema = np.random.default_rng(seed), seed % 3 > 0
    generators = COLUMNS | CATEGORICAL_COLUMNS | (SCHEMA_COLUMNS if has_schema else {})
    columns, categorical = {}, []
    for kind in rng.choice(list(generators), 6, replace=False).tolist():
        name = kind + NAME_SUFFIXES[rng.integers(len(NAME_SUFFIXES))]
        cells = generators[kind](rng).reset_index(drop=True)
        missing_rates = np.repeat([rng.choice([0, 0.15]), 0.1], ROW_COUNT)
        columns[name] = cells.mask(rng.random(len(cells)) < missing_rates)
        categorical += [name] * (kind in CATEGORICAL_COLUMNS)
    rows = pd.DataFrame(columns)
    X = rows[:ROW_COUNT]
    # Targets are noise, so the tree is deep and splits on every column.
    params = {
        "splitter": rng.choice(["best", "oblique"]).item(),
        "max_features": [2, None][seed % 2],
        "random_state": seed,
    }
    if rng.random() < 0.7:
        tree, y = CARTRegressor(**params), rng.normal(size=ROW_COUNT)
    else:
        tree, y = CARTClassifier(**params), rng.choice(["it's", "b\\", "ç", "d e"], ROW_COUNT)
    if has_schema:
        fit_model(tree, X.assign(target=y), path, "target", categorical=tuple(categorical))
        model = load_model(path)
    else:
        model = tree.set_params(categorical_features=categorical).fit(X, y)
    return model, pd.concat([rows, *generate_boundary_rows(model, rows)], ignore_index=True)


def generate_boundary_rows(model, rows):
    """Yield rows with a float on each side of a threshold."""
    paths = model.decision_path(rows).tocsc()
    for node in range(model.tree_.node_count):
        split = model.tree_.split(node)
        if isinstance(split, NumericSplit) and np.isfinite(split.threshold):
            name = model.feature_names_in_[split.feature]
            row = rows.iloc[paths[:, node].indices[:1]]
            if rows[name].dtype == float:
                yield row.assign(**{name: split.threshold})
                yield row.assign(**{name: np.nextafter(split.threshold, np.inf)})


def mark_ambiguous_rows(model, rows, target):
    """Without a schema, "" is a category, which CSV and SQLite confuse with a missing value."""
    if hasattr(model, "schema_") or not ("sqlite" in target or "csv" in target):
        return np.zeros(len(rows), bool)
    text = rows.select_dtypes("str")
    return (text.eq("") | text.isna() & ("sqlite-csv" in target)).any(axis=1).to_numpy()


@pytest.mark.parametrize("seed", range(12))
def test_exports_predict_what_the_model_predicts(runner, path, seed):
    model, rows = generate_case(seed, path)
    expected = model.predict(rows)
    for target in [*FRAME_TARGETS, *CSV_TARGETS, "duckdb-frame"]:
        is_included = ~mark_ambiguous_rows(model, rows, target)
        actual = runner.predict(target, model, rows[is_included])
        assert actual == expected[is_included].tolist(), target


@pytest.mark.parametrize(
    "categories",
    [
        pd.to_datetime(["2024-01-01", "2024-01-02"]),
        pd.to_timedelta([1, 2], "D"),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.interval_range(0, 2),
        [date(2024, 1, 1), date(2024, 1, 2)],
        [Decimal("1.5"), Decimal("2.5")],
        [UUID(int=1), UUID(int=2)],
        [b"a", b"b"],
        [(1, 2), (3, 4)],
    ],
    ids=lambda categories: type(categories[0]).__name__,
)
@pytest.mark.parametrize("target", ["python", "sqlite"])
def test_categories_without_a_literal_are_refused_at_export(tmp_path, categories, target):
    X = pd.DataFrame({"x": pd.Series(list(categories), dtype=object).astype("category")})
    tree = CARTClassifier().fit(X, [0, 1])
    with pytest.raises(
        InvalidInputError, match=r"in 'x', the category .* has type .*astype\(str\)"
    ):
        ExportRunner("", tmp_path).predict(target, tree, X)


ALL_TARGETS = {*FRAME_TARGETS, *CSV_TARGETS}
SQL_TARGETS = ALL_TARGETS - {"python"}


@pytest.mark.parametrize(
    ("cells", "has_schema", "failing_targets", "reason"),
    [
        (["3.1", "3.10", "4.5"], True, {"duckdb-csv"}, "loaded as text"),
        (["007", "7", "8"], True, {"duckdb-csv"}, "loaded as text"),
        (["1.50", "2.50", "3.50"], True, {"duckdb-csv"}, "loaded as text"),
        (["1.50", "2.50", "3.50"], False, set(), None),
        (["09:30", "10:30", "11:00"], True, {"duckdb-csv"}, "loaded as text"),
        (["2024-01-01", "2024-01-02"], False, {"duckdb-csv"}, "loaded as text"),
        (["yes", "Yes", "no"], False, {"duckdb-csv"}, "loaded as text"),
        ([2**60, 2**60 + 1, 2**60 + 2], False, set(), None),
        ([2**60, 2**60 + 1, 2**60 + 2], True, set(), None),
        ([-np.inf, np.inf], False, SQL_TARGETS, "infinite category"),
        ([1, "a", 2.5], False, SQL_TARGETS, "mixes text and other"),
    ],
)
def test_categories_that_a_database_converts_are_restored_or_refused(
    runner, path, cells, has_schema, failing_targets, reason
):
    X = pd.DataFrame({"x": cells * 5, "constant": 0})
    y = [f"class {index}" for index in range(len(cells))] * 5
    if has_schema:
        fit_model(CARTClassifier(), X.assign(buys=y), path, categorical=("x",))
        model = load_model(path)
    else:
        model = CARTClassifier(categorical_features=["x"]).fit(X, y)
    assert model.predict(X).tolist() == y
    for target in sorted(ALL_TARGETS):
        try:
            predictions = runner.predict(target, model, X)
        except (InvalidInputError, *QUERY_ERRORS) as error:
            assert target in failing_targets and reason in str(error), (target, error)
        else:
            assert predictions == y, target
