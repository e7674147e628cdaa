import pickle

import numpy as np
import optuna
import pandas as pd
import pytest
from scipy import stats
from sklearn import config_context, datasets
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.utils import estimator_html_repr
from sklearn.utils.estimator_checks import parametrize_with_checks

from tuner import CARTClassifier, CARTRegressor, TunerSearchCV

X, y = datasets.load_wine(return_X_y=True)
TREE_GRID = {
    "criterion": ["gini", "entropy"],
    "max_depth": [1, 3, None],
    "min_samples_leaf": [1, 9],
}


def compute_two_scores(tree, X, y):
    return {"hits": tree.score(X, y), "shallowness": -tree.get_depth()}


def compute_one_score(tree, X, y):
    return tree.score(X, y)


def assert_same_results(actual, expected):
    assert list(actual.cv_results_) == list(expected.cv_results_)
    assert repr(actual.cv_results_["params"]) == repr(expected.cv_results_["params"])
    for name, column in expected.cv_results_.items():
        if name.startswith("param_"):
            assert repr(actual.cv_results_[name].tolist()) == repr(column.tolist())
        elif name.endswith("_time"):
            assert (actual.cv_results_[name] >= 0).all()
        elif name != "params":
            np.testing.assert_allclose(actual.cv_results_[name], column, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("estimator", "grid", "options"),
    [
        (CARTClassifier(), TREE_GRID, {"return_train_score": True}),
        (CARTClassifier(), TREE_GRID, {"scoring": ["f1_macro", "accuracy"], "refit": "accuracy"}),
        (CARTRegressor(), {"max_depth": range(1, 5)}, {"scoring": "neg_mean_absolute_error"}),
        (CARTClassifier(), {"class_weight": [None, "balanced", {0: 9, 1: 1, 2: 1}]}, {}),
        (CARTClassifier(), TREE_GRID, {"scoring": compute_two_scores, "refit": "shallowness"}),
        (CARTClassifier(), TREE_GRID, {"scoring": compute_one_score, "refit": "accuracy"}),
        (CARTClassifier(), {"max_depth": range(12, 0, -3)}, {}),
        (
            make_pipeline(SelectKBest(k=1), CARTClassifier()),
            {"selectkbest__score_func": [lambda X, y: -X.var(0), lambda X, y: X.var(0)]},
            {},
        ),
        (SVC(), [{"C": [1, 10], "gamma": [1e-4, "scale"]}, {"C": [0.5], "kernel": ["poly"]}], {}),
        (
            make_pipeline(MinMaxScaler(), SVC()),
            [
                {"minmaxscaler__feature_range": [(0, 1), (0, 50)]},
                {"minmaxscaler": [StandardScaler(), "passthrough"]},
            ],
            {"cv": 3},
        ),
    ],
)
def test_a_grid_matches_grid_search_cv(estimator, grid, options):
    actual = TunerSearchCV(estimator, grid, strategy="grid", **options).fit(X, y)
    expected = GridSearchCV(estimator, grid, **options).fit(X, y)
    assert_same_results(actual, expected)
    assert actual.best_index_ == expected.best_index_
    assert actual.best_score_ == pytest.approx(expected.best_score_)
    assert actual.score(X, y) == pytest.approx(expected.score(X, y))
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X))


@pytest.mark.parametrize("error_score", [np.nan, 0])
def test_failed_trials_are_scored_as_in_grid_search_cv(error_score):
    grid = {"C": [-1.0, 1.0, 10.0]}
    with pytest.warns(FitFailedWarning, match="1 of 3 parameter sets failed"):
        actual = TunerSearchCV(SVC(), grid, strategy="grid", error_score=error_score).fit(X, y)
    with pytest.warns((FitFailedWarning, UserWarning)):
        assert_same_results(actual, GridSearchCV(SVC(), grid, error_score=error_score).fit(X, y))


def test_error_score_raise_propagates_the_exception():
    with pytest.raises(ValueError, match="'C' parameter of SVC"):
        TunerSearchCV(SVC(), {"C": [1.0, -1.0]}, strategy="grid", error_score="raise").fit(X, y)


def test_groups_and_weights_are_routed_as_in_grid_search_cv():
    fit_params = {"groups": np.arange(len(y)) % 7, "sample_weight": 1 + np.arange(len(y)) % 3}
    actual = TunerSearchCV(CARTClassifier(), TREE_GRID, strategy="grid", cv=GroupKFold(3))
    expected = GridSearchCV(CARTClassifier(), TREE_GRID, cv=GroupKFold(3))
    assert_same_results(actual.fit(X, y, **fit_params), expected.fit(X, y, **fit_params))


def assert_fits_as_grid_search_cv(estimator, grid, fit_params, **options):
    actual = TunerSearchCV(estimator, grid, strategy="grid", **options).fit(X, y, **fit_params)
    assert_same_results(actual, GridSearchCV(estimator, grid, **options).fit(X, y, **fit_params))
    return actual


@pytest.mark.parametrize(
    ("fit_request", "score_request"),
    [(True, False), (False, True), ("other", True), (True, "other")],
)
@pytest.mark.parametrize("named", [False, True])
def test_routed_metadata_goes_only_where_it_is_requested(fit_request, score_request, named):
    weights, other = np.random.default_rng(0).exponential(size=(2, len(y)))
    fit_params = {"groups": np.arange(len(y)) % 7, "sample_weight": weights}
    fit_params |= {"other": other} if "other" in (fit_request, score_request) else {}
    with config_context(enable_metadata_routing=True):
        tree = CARTClassifier().set_fit_request(sample_weight=fit_request)
        tree.set_score_request(sample_weight=score_request)
        requesting_scorer = get_scorer("accuracy").set_score_request(sample_weight=score_request)
        declining_scorer = get_scorer("f1_macro").set_score_request(sample_weight=False)
        options = (
            {"scoring": {"a": requesting_scorer, "b": declining_scorer}, "refit": "a"}
            if named
            else {}
        )
        grid = {"max_depth": [1, 3]}
        assert_fits_as_grid_search_cv(tree, grid, fit_params, cv=GroupKFold(2), **options)


@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize("scoring", [compute_one_score, ["r2", "neg_max_error"]])
def test_a_scorer_without_sample_weight_is_unweighted_with_a_warning(scoring):
    fit_params, grid = {"sample_weight": 1 + np.arange(len(y)) % 3}, {"max_depth": [1, 3]}
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        assert_fits_as_grid_search_cv(
            CARTRegressor(), grid, fit_params, scoring=scoring, refit=False
        )


def test_the_first_score_of_a_multimetric_scorer_is_optimized_by_default():
    options = {"scoring": compute_two_scores, "refit": False}
    search = assert_fits_as_grid_search_cv(CARTClassifier(), TREE_GRID, {}, **options)
    assert search.best_score_ == search.cv_results_["mean_test_hits"].max()


@pytest.mark.filterwarnings("ignore")
def test_an_infinite_score_stays_infinite(tmp_path):
    grid, url = {"bandwidth": [1, 1e4]}, f"sqlite:///{tmp_path}/study.db"
    search = TunerSearchCV(KernelDensity(kernel="tophat"), grid, strategy="grid", storage=url)
    assert search.fit(X).cv_results_["mean_test_score"][0] == -np.inf
    assert search.best_params_ == {"bandwidth": 1e4}


def test_the_arguments_of_randomized_search_cv_work_by_their_names():
    search = TunerSearchCV(
        Ridge(), param_distributions={"alpha": stats.expon()}, n_iter=7, strategy="random"
    )
    assert len(pd.DataFrame(search.fit(X, y).cv_results_)) == 7
    with pytest.raises(ValueError, match="n_trials and n_iter are aliases"):
        search.set_params(n_trials=3).fit(X, y)


def test_the_default_search_reports_the_score_of_cross_val_score():
    search = TunerSearchCV(CARTClassifier(), n_trials=15, random_state=0).fit(X, y)
    expected = cross_val_score(clone(search.best_estimator_), X, y).mean()
    assert search.best_score_ == pytest.approx(expected, abs=1e-9)
    assert search.best_trial_.value == pytest.approx(expected, abs=1e-9)
    assert len(search.study_.trials) == len(search.trials_dataframe()) == 15


def test_simplest_picks_a_smaller_tree_within_one_standard_error():
    X, y = datasets.load_digits(return_X_y=True)
    best = TunerSearchCV(CARTClassifier(), {"max_depth": range(1, 15)}, strategy="grid")
    simplest = clone(best).set_params(select="simplest").fit(X, y)
    assert simplest.best_params_ == best.fit(X, y).simplest_params_
    assert simplest.best_estimator_.get_n_leaves() < best.best_estimator_.get_n_leaves()
    assert simplest.best_score_ >= best.best_score_ - best.best_standard_error_


def test_refit_may_be_a_function_of_the_results_or_off():
    search = TunerSearchCV(CARTClassifier(), TREE_GRID, strategy="grid", refit=lambda results: 1)
    assert search.fit(X, y).best_estimator_.min_samples_leaf == 9
    assert not hasattr(clone(search).set_params(refit=False).fit(X, y), "predict")


def test_unpromising_trials_are_pruned_between_folds():
    pruner = optuna.pruners.MedianPruner(n_startup_trials=1)
    grid = {"svc__C": [1, 1e-6, 1e-5]}
    pipeline = make_pipeline(StandardScaler(), SVC())
    search = TunerSearchCV(pipeline, grid, strategy="grid", pruner=pruner).fit(X, y)
    assert [trial.state.name for trial in search.trials_] == ["COMPLETE", "PRUNED", "PRUNED"]
    assert np.isnan(search.cv_results_["split4_test_score"][1:]).all()
    assert search.cv_results_["rank_test_score"].tolist() == [1, 2, 2]


def test_a_stored_search_resumes_and_pickles_without_its_database(tmp_path):
    url = f"sqlite:///{tmp_path}/study.db"
    search = TunerSearchCV(CARTClassifier(), n_trials=4, storage=url)
    first = search.fit(X, y).cv_results_["params"]
    assert search.set_params(n_trials=9).fit(X, y).cv_results_["params"][:4] == first
    assert len(optuna.load_study(study_name=None, storage=url).trials) == 9
    pickled = pickle.dumps(search)
    for file in tmp_path.iterdir():
        file.unlink()
    assert len(pickle.loads(pickled).study_.trials) == 9
    assert not list(tmp_path.iterdir())


def test_an_edited_scoring_function_starts_a_new_study(tmp_path):
    def fit_search(scoring):
        options = {"strategy": "grid", "scoring": scoring, "storage": tmp_path / "study.db"}
        return TunerSearchCV(CARTClassifier(), {"max_depth": [2]}, **options).fit(X, y)

    first = fit_search(lambda tree, X, y: tree.score(X, y))
    assert fit_search(lambda tree, X, y: -tree.score(X, y)).best_score_ == -first.best_score_
    expected = fit_search(lambda tree, X, y: tree.score(X, y))
    assert expected.study_.study_name == first.study_.study_name


def test_training_scores_can_be_added_to_a_stored_search(tmp_path):
    search = TunerSearchCV(CARTClassifier(), TREE_GRID, strategy="grid", storage=tmp_path / "a.db")
    search.fit(X, y).set_params(return_train_score=True).fit(X, y)
    expected = GridSearchCV(CARTClassifier(), TREE_GRID, return_train_score=True).fit(X, y)
    assert_same_results(search, expected)


def test_no_storage_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    search = TunerSearchCV(CARTClassifier(), TREE_GRID, strategy="grid", n_jobs=2).fit(X, y)
    assert_same_results(search, GridSearchCV(CARTClassifier(), TREE_GRID).fit(X, y))
    assert not list(tmp_path.iterdir())


def test_a_password_is_in_no_repr_or_diagram():
    url = "postgresql://tuner:hunter2@127.0.0.1/tuner"
    pipeline = clone(make_pipeline(StandardScaler(), TunerSearchCV(CARTClassifier(), storage=url)))
    assert pipeline[-1].storage == url
    for text in (repr(pipeline), estimator_html_repr(pipeline), str(pipeline.get_params())):
        assert "127.0.0.1" in text
        assert "hunter2" not in text


def test_a_notebook_shows_the_fitted_search():
    search = TunerSearchCV(CARTClassifier(), TREE_GRID, strategy="grid")
    assert "<svg" in search.fit(X, y)._repr_mimebundle_()["text/html"]


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        TunerSearchCV(LogisticRegression(), {"tol": [1e-3, 1e-4]}, cv=2, error_score="raise"),
        TunerSearchCV(CARTRegressor(), {"max_depth": [3, 9]}, cv=2, error_score="raise"),
    ]
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)
