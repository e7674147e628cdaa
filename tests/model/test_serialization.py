"""Saving, loading and validating model files."""

import copy
import json
import pickle
import random
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import BisectingKMeans, FeatureAgglomeration
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    AdaBoostClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, SplineTransformer
from sklearn.random_projection import SparseRandomProjection
from sklearn.svm import SVC

from tests.model.datasets import FEATURES, SIZE, TOWN, fit_model, make_customers, make_staircase
from tuner import CARTClassifier, CARTRegressor, export_model, load_model, save_model
from tuner.errors import ConflictError, InvalidInputError, format_with_flags
from tuner.model import ModelFile, Provenance

X = np.random.default_rng(0).normal(size=(60, 3))
y = (X[:, 0] > X[:, 1]).astype(int)


@pytest.mark.parametrize(
    "labels", [y, y == 1, y * 2.0, np.array(["é", "b"])[y], pd.Series(y).map("c{}".format)]
)
def test_a_round_trip_preserves_tree_parameters_and_classes(path, labels):
    weights = dict(zip(np.unique(labels).tolist(), [1, 3], strict=True))
    tree = CARTClassifier(splitter="oblique", shrinkage=2.0, class_weight=weights).fit(X, labels)
    save_model(tree, path)
    loaded = load_model(path)
    assert type(loaded) is CARTClassifier
    assert loaded.get_params() == tree.get_params()
    np.testing.assert_array_equal(loaded.predict(X), tree.predict(X), strict=True)
    np.testing.assert_array_equal(loaded.predict_proba(X), tree.predict_proba(X))
    np.testing.assert_array_equal(loaded.feature_importances_, tree.feature_importances_)


def test_a_round_trip_preserves_a_very_deep_tree(path):
    x, target = make_staircase(3_000)
    save_model(CARTRegressor().fit(x, target), path)
    np.testing.assert_array_equal(load_model(path).predict(x), target)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(),
        KNeighborsClassifier(),
        RandomForestClassifier(3),
        HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2),
        AdaBoostClassifier(CARTClassifier(max_depth=1), n_estimators=3),
        make_pipeline(SelectKBest(k=2), FunctionTransformer(np.tanh), PCA(), CARTClassifier()),
        make_pipeline(BisectingKMeans(2), SVC()),
        make_pipeline(FeatureAgglomeration(), SVC()),
        make_pipeline(SparseRandomProjection(2), SVC()),
        make_pipeline(SplineTransformer(), SVC()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_round_trip_preserves_other_estimators(path, estimator):
    save_model(estimator.fit(X, y), path)
    loaded = load_model(path)
    assert type(loaded) is type(estimator)
    np.testing.assert_array_equal(loaded.predict(X + 0.3), estimator.predict(X + 0.3))


def test_boosting_with_native_categories_loads_without_allow_import(path):
    frame = pd.DataFrame({"x": X[:, 0], "sign": pd.Categorical(np.where(X[:, 1] > 0, "p", "n"))})
    estimator = HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2).fit(frame, y)
    save_model(estimator, path)
    expected = estimator.predict_proba(frame)
    np.testing.assert_array_equal(load_model(path).predict_proba(frame), expected)


def test_a_search_is_saved_as_its_best_estimator_and_parameter_set(path):
    search = GridSearchCV(CARTClassifier(), {"max_depth": np.array([1, 3])}, cv=2).fit(X, y)
    save_model(search, path)
    model = ModelFile.read(path)
    assert model.provenance.setting == {"max_depth": model.estimator.max_depth}
    assert model.provenance.cv_score == search.best_score_


def round_trip_csv(table, path):
    table.to_csv(path.with_suffix(".csv"), index=False, date_format="%d/%m/%Y")
    return pd.read_csv(path.with_suffix(".csv"), keep_default_na=False, na_values=[""])


CONVERSIONS = {
    "frame": lambda table, _: table,
    "reordered": lambda table, _: table.iloc[:, ::-1].rename(columns=str.upper),
    "respelled": lambda table, _: table.assign(**{TOWN: " " + table[TOWN].str.upper()}),
    "categorical": lambda table, _: table.astype({TOWN: "category", "age": "Int16"}),
    "read from csv": round_trip_csv,
    "polars": lambda table, _: pl.from_pandas(table),
    "array": lambda table, _: table[FEATURES].to_numpy(),
    "lists": lambda table, _: table[FEATURES].to_numpy().tolist(),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_a_tuned_tree_accepts_raw_rows(path, convert):
    table = make_customers()
    tree, dataset = fit_model(CARTClassifier(min_samples_leaf=3), table, path)
    loaded = load_model(path)
    assert isinstance(loaded, CARTClassifier)
    expected = tree.predict_proba(dataset.features)
    np.testing.assert_array_equal(loaded.predict_proba(convert(table, path)), expected)
    np.testing.assert_array_equal(loaded.predict_proba(dataset.features), expected)


def test_a_tuned_tree_accepts_an_array_and_rejects_a_wrong_column_count(path):
    tree, dataset = fit_model(
        CARTClassifier(), pd.DataFrame(X).add_prefix("f").assign(buys=y), path
    )
    np.testing.assert_array_equal(load_model(path).predict(X), tree.predict(dataset.features))
    with pytest.raises(InvalidInputError, match=r"rows of 3 cells \('f0', 'f1', 'f2'\)"):
        load_model(path).predict(X[:, :2])


def test_a_tuned_pipeline_accepts_raw_rows_and_can_be_saved_again(path):
    encoder = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include="category")),
        remainder=SimpleImputer(),
    )
    table = make_customers()
    fitted, dataset = fit_model(make_pipeline(encoder, KNeighborsClassifier()), table, path)
    save_model(load_model(path), path, overwrite=True)
    np.testing.assert_array_equal(load_model(path).predict(table), fitted.predict(dataset.features))


def test_a_loaded_tree_keeps_its_schema_until_it_is_fitted_again(path):
    table = make_customers()
    fit_model(CARTClassifier(), table, path)
    save_model(pickle.loads(pickle.dumps(load_model(path))), path, overwrite=True)
    loaded = load_model(path)
    assert loaded.score(table, table.buys) == 1
    assert clone(loaded).fit(X, y).score(X, y) == loaded.fit(X, y).score(X, y) == 1


def test_another_studys_model_is_replaced_only_with_overwrite(path):
    tree = CARTClassifier().fit(X, y)
    for _ in range(2):
        save_model(tree, path, provenance=Provenance("first", "id 1"))
    original_bytes = path.read_bytes()
    for provenance in (Provenance("second", "id 2"), Provenance("first", "id 2"), None):
        with pytest.raises(ConflictError, match=r"'first'.*overwrite=True"):
            save_model(tree, path, provenance=provenance)
    assert path.read_bytes() == original_bytes
    save_model(tree, path, overwrite=True)
    assert ModelFile.read(path).provenance.study is None


def test_a_file_that_is_not_a_model_is_neither_replaced_nor_loaded(path):
    path.write_text("x,y\n1,2\n")
    with pytest.raises(InvalidInputError, match="not a tuner model"):
        save_model(CARTClassifier().fit(X, y), path)
    with pytest.raises(InvalidInputError, match="not a tuner model"):
        load_model(path)


def test_an_unfitted_estimator_is_not_saved(path):
    with pytest.raises(InvalidInputError, match="not fitted"):
        save_model(LogisticRegression(), path)
    assert not path.exists()


def test_a_category_that_json_would_change_is_refused_when_saving(path):
    with pytest.raises(InvalidInputError, match=r"Interval.* is neither text nor a number"):
        save_model(CARTClassifier().fit(pd.DataFrame({"band": pd.cut(X[:, 0], 3)}), y), path)


class CustomEstimator(BaseEstimator):
    def fit(self, X, y):
        self.constant_ = 42
        return self


def test_a_type_from_another_module_is_loaded_only_when_allowed(path):
    save_model(CustomEstimator().fit(X, y), path)
    with pytest.raises(InvalidInputError, match="allow_import='tests'") as raised:
        load_model(path)
    assert "--allow-import tests" in format_with_flags(raised.value)
    assert load_model(path, allow_import=["tests"]).constant_ == 42


@pytest.mark.parametrize("wrap", [lambda function: function, partial], ids=["bare", "partial"])
def test_a_function_that_reads_files_is_not_trusted(path, wrap):
    from sklearn.datasets import load_files

    save_model(make_pipeline(FunctionTransformer(wrap(load_files)).fit(X)), path)
    with pytest.raises(InvalidInputError, match="load_files"):
        load_model(path)


@pytest.fixture
def document(path):
    fit_model(CARTClassifier(splitter="oblique", max_depth=3), make_customers(), path)
    return json.loads(path.read_text())


def test_a_truncated_or_newer_file_is_reported(path, document):
    with pytest.raises(InvalidInputError, match="damaged or truncated"):
        ModelFile.from_bytes(path.read_bytes()[:-50])
    with pytest.raises(InvalidInputError, match=r"version 3.*Upgrade"):
        ModelFile.from_bytes(json.dumps(document | {"version": 3}).encode())


def test_a_damaged_archive_of_another_estimator_is_refused():
    content = bytearray(ModelFile(RandomForestClassifier(3, random_state=0).fit(X, y)).to_bytes())
    content[len(content) // 3 : len(content) // 3 + 40] = b"A" * 40
    with pytest.raises(InvalidInputError, match="is damaged"):
        ModelFile.from_bytes(bytes(content))


def walk_key_paths(value, prefix=()):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield (*prefix, key)
        yield from walk_key_paths(value[key], (*prefix, key))


def replace_value(document, key_path, value):
    parent = modified = copy.deepcopy(document)
    for key in key_path[:-1]:
        parent = parent[key]
    parent[key_path[-1]] = value
    return json.dumps(modified).encode()


@pytest.mark.parametrize(
    ("key_path", "value"),
    [
        (("estimator", "tree", "splits", "left", 1), 0),
        (("estimator", "tree", "splits", "left", 0), 10**6),
        (("estimator", "tree", "terms", "feature", 0), 99),
        (("estimator", "type"), "os.system"),
        (("estimator", "classes"), ["one"]),
        (("estimator", "classes_dtype"), "bool"),
        (("estimator", "parameters", "criterion"), [None]),
        (("schema", "labels", 0), "\ud800"),
        (("estimator", "categories", 2, 0), []),
        (("schema", "features", 0, "name"), "another"),
        (("schema", "features", 2, "kind"), "number"),
        (("schema", "features", 2, "levels", 1), "007"),
        (("schema", "features", 4, "levels"), []),
        (("schema", "labels", 0), "no"),
        (("schema", "target_field", "name"), SIZE),
    ],
)
def test_a_damaged_file_is_refused(document, key_path, value):
    with pytest.raises(InvalidInputError, match="is damaged"):
        ModelFile.from_bytes(replace_value(document, key_path, value))


def test_any_damage_is_refused_or_leaves_a_working_model(path, document):
    rng, rows, key_paths = random.Random(0), make_customers(20), list(walk_key_paths(document))
    error_count = 0
    for _ in range(200):
        value = rng.choice([None, -1, 0, 1, 2**31, 1e308, float("nan"), "", "date", [], {}])
        path.write_bytes(replace_value(document, rng.choice(key_paths), value))
        try:
            model = load_model(path)
            assert len(model.predict(rows)) == len(rows)
            assert all(export_model(model, format) for format in ("rules", "sql", "python"))
        except InvalidInputError:
            error_count += 1
    assert 0 < error_count < 200
