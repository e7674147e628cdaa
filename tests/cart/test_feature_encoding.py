import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.cart.datasets import assert_identical, sample_dataset
from tuner.cart import CARTClassifier, CARTRegressor, warm_up


def as_polars(frame):
    cells = frame.astype(object).where(frame.notna(), None)
    return pl.DataFrame(cells.to_dict("list"))


CONVERTERS = {
    "categories": lambda X: X.astype({"color": "category", "shape": "category"}),
    "unused categories": lambda X: X.assign(
        color=pd.Categorical(X["color"], ["z", *X["color"].dropna().unique()])
    ),
    "objects": lambda X: X.astype(object),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
    "polars": as_polars,
    "polars categories": lambda X: as_polars(X).cast({"color": pl.Categorical}),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_every_input_format_gives_the_same_tree(convert):
    dataset = sample_dataset(np.random.default_rng(3), "gini", 200)
    X = dataset.X.mask(np.random.default_rng(0).random(dataset.X.shape) < 0.1)
    expected, actual = (CARTClassifier().fit(table, dataset.y) for table in (X, convert(X)))
    assert_identical(actual, expected)
    assert np.array_equal(actual.apply(convert(X)), expected.apply(X))
    assert actual.apply(convert(X)[:1]) == expected.apply(X)[0]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Int64, pl.UInt8, pl.Boolean])
def test_nulls_among_polars_numbers_are_missing(dtype):
    X = pl.DataFrame({"a": [0.5, None, 2], "b": [None, 0, 1]}, strict=False).cast({"b": dtype})
    cells = CARTRegressor().fit(X, [0, 1, 2]).encode(X)
    assert np.array_equal(cells, [[0.5, np.nan], [np.nan, 0], [2, 1]], equal_nan=True)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["z", "b", "a"])])
def test_polars_distinguishes_unseen_from_missing_categories(dtype):
    tree = CARTClassifier().fit(pl.DataFrame({"c": ["a", "b"]}), [0, 1])
    cells = tree.encode(pl.DataFrame({"c": ["b", None, "z", "a"]}).cast(dtype))
    assert np.array_equal(cells[:, 0], [1, np.nan, -1, 0], equal_nan=True)


def test_categorical_split_has_nan_threshold():
    tree = CARTClassifier().fit(pd.DataFrame({"c": ["a", "b"]}), [0, 1])
    assert np.isnan(tree.tree_.threshold[0])


def test_unseen_category_goes_to_the_larger_child():
    for seen, expected in (("aab", 0), ("abb", 1)):
        X = pd.DataFrame({"c": list(seen)})
        tree = CARTClassifier().fit(X, (X["c"] == "b").astype(int))
        assert tree.predict(pd.DataFrame({"c": ["z", None]})).tolist() == [expected] * 2


def test_unseen_category_follows_pooled_rare_categories():
    X = pd.DataFrame({"c": list("aaaaaabcd")})
    tree = CARTClassifier(min_category_size=2).fit(X, X["c"] != "a")
    assert tree.predict(pd.DataFrame({"c": ["z", "a"]})).tolist() == [True, False]


def test_categorical_split_can_separate_only_missing_values():
    X = pd.DataFrame({"c": ["a", "b", "a", None]})
    assert CARTClassifier().fit(X, [0, 0, 0, 1]).predict(X).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("declared", [["zip"], [1], [False, True], np.array([1])])
def test_numbers_can_be_declared_categories(declared):
    X = pd.DataFrame({"x": 0.0, "zip": [30, 10, 20, 40] * 3})
    tree = CARTClassifier(max_depth=1, categorical_features=declared).fit(X, X["zip"] % 20)
    assert tree.categories_[1].tolist() == [10, 20, 30, 40]
    assert tree.score(X.astype(float), X["zip"] % 20) == 1


@pytest.mark.parametrize("n_classes", [2, 3, 7])
@pytest.mark.parametrize("n_categories", [62, 63, 64, 65, 3000])
def test_high_cardinality_feature_splits_into_subsets(n_categories, n_classes):
    codes = np.arange(3 * n_categories) % n_categories
    X = pd.DataFrame({"c": [f"category {code}" if code else None for code in codes]})
    y = np.random.default_rng(0).integers(n_classes, size=n_categories)[codes]
    tree = CARTClassifier().fit(X, y)
    assert tree.get_n_leaves() == n_classes
    assert np.array_equal(tree.predict(X), y)


def test_pooling_excludes_high_cardinality_noise_from_the_root():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"noise": rng.integers(1000, size=2000).astype(str), "x": rng.normal(size=2000)}
    )
    y = X["x"] + 2 * rng.normal(size=2000) > 0
    assert CARTClassifier().fit(X, y).tree_.feature[0] == 0
    assert CARTClassifier(min_category_size=10).fit(X, y).tree_.feature[0] == 1


def test_feature_names_are_stored_and_validated():
    X = pd.DataFrame({"a": [0, 1], "b": ["x", "y"]})
    tree = CARTClassifier().fit(X, [0, 1])
    assert tree.feature_names_in_.tolist() == ["a", "b"]
    assert tree.predict(as_polars(X)).tolist() == [0, 1]
    with pytest.raises(ValueError, match="same order"):
        tree.predict(X[["b", "a"]])
    assert not hasattr(tree.fit([[0], [1]], [0, 1]), "feature_names_in_")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, np.inf], "Column 'a' of X contains infinity, first in row 1"),
        (["1", "4O"], "Column 'a' of X must hold numbers.*4O"),
        (pd.to_datetime(["2020-01-01"] * 2), "Column 'a' of X has type datetime"),
    ],
)
def test_invalid_value_error_names_the_column(cells, message):
    tree = CARTClassifier().fit(pd.DataFrame({"a": [0, 1]}), [0, 1])
    with pytest.raises(ValueError, match=message):
        tree.predict(pd.DataFrame({"a": cells}))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_array_is_not_copied(dtype, order):
    X = np.random.default_rng(0).normal(size=(50, 3)).astype(dtype, order=order)
    assert np.shares_memory(CARTRegressor().fit(X, X[:, 0]).encode(X), X)


def test_fit_allocates_at_most_four_times_a_float32_input():
    X = np.random.default_rng(0).standard_normal((50_000, 20), np.float32)
    y = X[:, 0] > X[:, 1]
    warm_up()
    tracemalloc.start()
    try:
        CARTClassifier(max_depth=10).fit(X, y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak <= 4 * X.nbytes
