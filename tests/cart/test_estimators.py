import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor, BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.cart.datasets import assert_identical, sample_dataset
from tuner.cart import CARTClassifier, CARTRegressor

X_SMALL, Y_SMALL = np.arange(12.0).reshape(6, 2), np.array([0, 0, 1, 1, 2, 2])


@parametrize_with_checks(
    [
        CARTClassifier(),
        CARTRegressor(),
        CARTClassifier(criterion="entropy", splitter="oblique"),
        CARTRegressor(criterion="absolute_error", splitter="lookahead"),
    ]
)
def test_sklearn_estimator_checks_pass(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Otherwise the array API check is skipped.
    check(estimator)


@pytest.mark.parametrize(
    ("tree_type", "sklearn_type"),
    [(CARTClassifier, DecisionTreeClassifier), (CARTRegressor, DecisionTreeRegressor)],
)
def test_parameters_and_defaults_include_sklearns(tree_type, sklearn_type):
    expected = sklearn_type().get_params()
    expected.pop("categorical_features", None)
    assert expected.items() <= tree_type().get_params().items()


@pytest.mark.parametrize(
    ("alias", "name"),
    [("mse", "squared_error"), ("friedman_mse", "squared_error"), ("mae", "absolute_error")],
)
def test_criterion_aliases_give_the_same_tree(alias, name):
    dataset = sample_dataset(np.random.default_rng(0), name, 100)
    assert_identical(
        *(dataset.fit(CARTRegressor(criterion=criterion)) for criterion in (alias, name))
    )


def test_grid_search_tunes_the_tree_in_a_pipeline():
    X, y = load_breast_cancer(return_X_y=True)
    grid = {"cartclassifier__max_depth": [1, 4], "cartclassifier__criterion": ["gini", "log_loss"]}
    search = GridSearchCV(make_pipeline(StandardScaler(), CARTClassifier()), grid).fit(X, y)
    assert search.best_params_["cartclassifier__max_depth"] == 4
    assert search.best_score_ > 0.91


@pytest.mark.parametrize(
    ("ensemble", "tree", "load"),
    [
        (
            BaggingClassifier,
            CARTClassifier(max_features="sqrt", random_state=0),
            load_breast_cancer,
        ),
        (AdaBoostClassifier, CARTClassifier(max_depth=1), load_breast_cancer),
        (AdaBoostRegressor, CARTRegressor(max_depth=4), load_diabetes),
    ],
)
def test_ensemble_outperforms_a_single_tree(ensemble, tree, load):
    X, y = load(return_X_y=True)
    ensemble_score = cross_val_score(ensemble(tree, n_estimators=20, random_state=0), X, y).mean()
    assert ensemble_score > cross_val_score(tree, X, y).mean() + 0.02


def test_pickle_round_trips_and_omits_prediction_caches():
    dataset = sample_dataset(np.random.default_rng(1), "gini", 300)
    tree = dataset.fit(CARTClassifier(splitter="oblique", shrinkage=5.0))
    size, expected = len(pickle.dumps(tree)), tree.predict_proba(dataset.X)
    assert len(pickle.dumps(tree)) == size
    copy = pickle.loads(pickle.dumps(tree))
    assert_identical(copy, tree)
    assert np.array_equal(copy.predict_proba(dataset.X), expected)


def test_random_state_affects_only_max_features():
    X, y = load_breast_cancer(return_X_y=True)

    def get_root_features(seeds, **params):
        trees = (CARTClassifier(random_state=seed, **params).fit(X, y) for seed in seeds)
        return {tree.tree_.feature[0] for tree in trees}

    assert len(get_root_features(range(20), max_features=1)) > 10
    assert len(get_root_features([7] * 5, max_features=1)) == 1
    assert len(get_root_features([None, 1, 2])) == 1


def test_max_features_resamples_when_sampled_features_are_constant():
    X, y = np.c_[np.zeros((20, 9)), np.arange(20)], np.arange(20) % 2
    assert CARTClassifier(max_features=1, random_state=0).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("splitter", ["best", "lookahead", "oblique"])
@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
def test_predictions_satisfy_monotonic_constraints(criterion, splitter):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4))
    y = np.abs(5 + X[:, 0] - X[:, 1] + X[:, 2] + X[:, 3] + 2 * rng.normal(size=600))
    tree = CARTRegressor(criterion=criterion, splitter=splitter, monotonic_cst=[1, -1, 0, 0])
    before = tree.fit(X, y).predict(X)
    for step in ([0.3, 0, 0, 0], [0, -0.3, 0, 0]):
        increase = tree.predict(X + step) - before
        assert increase.min() >= 0 < increase.max()


@pytest.mark.parametrize("seed", range(10))
def test_shrinkage_preserves_monotonic_constraints(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 3))
    y = X[:, 0] / 3 + 2 * np.sign(X[:, 1]) * X[:, 2] + rng.normal(size=300)
    tree = CARTRegressor(monotonic_cst=[1, 0, 0], shrinkage=30.0).fit(X, y)
    assert (tree.predict(X + np.array([0.5, 0, 0])) - tree.predict(X)).min() >= -1e-12


def test_the_decision_path_runs_from_the_root_to_the_leaf():
    tree = CARTClassifier().fit(X_SMALL, Y_SMALL)
    assert tree.apply(X_SMALL[::2]).tolist() == [1, 3, 4]
    assert tree.decision_path(X_SMALL[::2]).toarray().tolist() == [
        [1, 1, 0, 0, 0],
        [1, 0, 1, 1, 0],
        [1, 0, 1, 0, 1],
    ]


def test_fitted_tree_displays_as_a_diagram():
    tree = CARTClassifier()
    assert "<svg" not in tree._repr_mimebundle_()["text/html"].split("</style>")[-1]
    assert "<svg" in tree.fit(X_SMALL, Y_SMALL)._repr_mimebundle_()["text/html"]
    with config_context(display="text"):
        assert tree._repr_mimebundle_() == {"text/plain": "CARTClassifier()"}


def test_sparse_input_is_read_as_dense_unless_it_is_too_large():
    X = sparse.random_array((60, 5), density=0.4, rng=0)
    y = X.sum(axis=1)
    expected = CARTRegressor(max_depth=3).fit(X.toarray(), y).predict(X.toarray())
    np.testing.assert_array_equal(CARTRegressor(max_depth=3).fit(X, y).predict(X), expected)
    with pytest.raises(ValueError, match=r"74\.5 GiB as a dense array"):
        CARTRegressor().fit(sparse.eye_array(100_000), np.arange(100_000))


def test_multi_output_is_rejected_and_tagged_unsupported():
    assert not get_tags(CARTClassifier()).target_tags.multi_output
    with pytest.raises(ValueError, match="MultiOutputClassifier"):
        CARTClassifier().fit(X_SMALL, np.c_[Y_SMALL, Y_SMALL])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"criterion": "mse"}, "'gini', 'entropy' or 'log_loss'. Got 'mse'"),
        ({"splitter": "random"}, "'best', 'lookahead' or 'oblique'"),
        ({"max_depth": 0}, "'max_depth' parameter must be None or an integer of at least 1"),
        ({"max_depth": 2.0}, "max_depth"),
        ({"min_samples_leaf": 1.0}, "min_samples_leaf"),
        ({"shrinkage": float("nan")}, "shrinkage"),
        ({"monotonic_cst": [1]}, "X has 2 features"),
        ({"monotonic_cst": [1, 0]}, "multiclass"),
        ({"categorical_features": ["age"]}, "'age', which is not a column"),
        ({"class_weight": {0: -1}}, "class_weight must be finite and not negative"),
    ],
)
def test_invalid_parameter_error_names_the_cause(params, message):
    with pytest.raises(ValueError, match=message):
        CARTClassifier(**params).fit(X_SMALL, Y_SMALL)


@pytest.mark.parametrize(
    ("tree", "y", "weights", "message"),
    [
        (CARTClassifier(), [0, 1, 0.5, 0, 0, 0], None, "use CARTRegressor"),
        (CARTClassifier(), ["a", "b", None, "a", "a", "a"], None, "row 2"),
        (CARTRegressor(), [0, 1, 2, np.inf, 0, 0], None, "row 3"),
        (CARTRegressor(), [0, 1], None, "6 rows but y has 2"),
        (CARTRegressor(criterion="poisson"), [0, 1, -1, 0, 0, 0], None, "negative"),
        (CARTRegressor(), Y_SMALL, [1, 1, -1, 1, 1, 1], "not negative"),
        (CARTRegressor(), Y_SMALL, np.zeros(6), "non-zero"),
    ],
)
def test_invalid_target_or_weight_error_names_the_cause(tree, y, weights, message):
    with pytest.raises(ValueError, match=message):
        tree.fit(X_SMALL, y, weights)


def test_unfitted_tree_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        CARTRegressor().get_depth()
