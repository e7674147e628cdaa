"""A stored study resumes only if the current code reproduces its scores."""

import time
import warnings

import numpy as np
import optuna
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import load_diabetes
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from tuner import CARTRegressor, TunerSearchCV, make_objective, optimize

X, y = load_diabetes(return_X_y=True)
FOLD_COUNT = 5


class EditableRegressor(RegressorMixin, BaseEstimator):
    """Its class attributes simulate code and globals, which are not in the fingerprint."""

    offsets = None
    noise = 0.0
    fit_seconds = 0.0
    fit_count = 0
    rng = np.random.default_rng(0)

    def __init__(self, alpha=1.0, variant="a"):
        self.alpha = alpha
        self.variant = variant

    def fit(self, X, y):
        EditableRegressor.fit_count += 1
        time.sleep(self.fit_seconds)
        self.offset_ = self.offsets[self.variant] + self.rng.normal(scale=self.noise)
        self.ridge_ = Ridge(self.alpha).fit(X, y)
        return self

    def predict(self, X):
        return self.ridge_.predict(X) + self.offset_


@pytest.fixture(autouse=True)
def reset_estimator(monkeypatch):
    monkeypatch.setattr(EditableRegressor, "offsets", {"a": 0.0, "b": 10.0, "c": 20.0})
    monkeypatch.setattr(EditableRegressor, "rng", np.random.default_rng(0))


def fit_search(storage, estimator=None, space=None, target=y, **options):
    space = space or {"alpha": [0.1, 1.0], "variant": ["a", "b", "c"]}
    search = TunerSearchCV(
        estimator or EditableRegressor(), space, strategy="grid", storage=storage
    )
    return search.set_params(**options).fit(X, target)


def compile_scorer(expression):
    namespace = {"__name__": "scorers", "np": np}
    exec(
        f"def score(model, X, y): error = abs(model.predict(X) - y).mean(); return {expression}",
        namespace,
    )
    return namespace["score"]


@pytest.mark.parametrize("edited", ["-error * 200", "-error / 2", "-error * 2 - 0.01"])
def test_an_edited_scorer_starts_a_new_study_and_the_old_one_still_resumes(sqlite_url, edited):
    def fit_with_scorer(expression, **options):
        scoring = compile_scorer(expression)
        return fit_search(
            sqlite_url, CARTRegressor(), {"max_depth": [2, 3]}, scoring=scoring, **options
        )

    first, second = fit_with_scorer("-error * 2"), fit_with_scorer(edited)
    expected = cross_val_score(second.best_estimator_, X, y, scoring=compile_scorer(edited))
    assert second.best_score_ == pytest.approx(expected.mean(), abs=1e-9)
    assert fit_with_scorer("-error * 2").study_.study_name == first.study_.study_name
    assert fit_with_scorer(edited).study_.study_name == f"{first.study_.study_name}-2"
    with pytest.raises(ValueError, match=r"trial \d scored .*, and now scores"):
        fit_with_scorer(edited, study_name=first.study_.study_name)


def test_an_edit_to_a_secondary_metric_is_detected(sqlite_url):
    def fit_with_scorer(expression):
        scoring = {"r2": "r2", "cost": compile_scorer(expression)}
        return fit_search(sqlite_url, scoring=scoring, refit="r2").cv_results_["mean_test_cost"]

    assert fit_with_scorer("error * 2") * 100 == pytest.approx(fit_with_scorer("error * 200"))


@pytest.mark.parametrize("fit_seconds", [0, 0.06])
def test_an_edit_that_affects_one_losing_choice_is_detected(storage_url, monkeypatch, fit_seconds):
    fit_search(storage_url, study_name="study")
    monkeypatch.setattr(EditableRegressor, "fit_seconds", fit_seconds)
    EditableRegressor.offsets["b"] = 11.0
    with pytest.raises(ValueError, match="the code or the data has changed"):
        fit_search(storage_url, study_name="study")


@pytest.mark.parametrize("noise", [0, 0.5])
def test_resuming_a_slow_estimator_costs_at_most_one_trial(sqlite_url, monkeypatch, noise):
    monkeypatch.setattr(EditableRegressor, "noise", noise)
    first = fit_search(sqlite_url)
    monkeypatch.setattr(EditableRegressor, "fit_seconds", 0.06)
    monkeypatch.setattr(EditableRegressor, "fit_count", 0)
    assert fit_search(sqlite_url, refit=False).study_.study_name == first.study_.study_name
    assert 0 < EditableRegressor.fit_count <= FOLD_COUNT


def test_a_noisy_estimator_resumes_until_it_is_edited(sqlite_url, monkeypatch):
    monkeypatch.setattr(EditableRegressor, "noise", 0.5)
    first = fit_search(sqlite_url, study_name="study")
    for _ in range(3):
        assert fit_search(sqlite_url, study_name="study").best_score_ == first.best_score_
    EditableRegressor.offsets["a"] = 30.0
    with pytest.raises(ValueError, match="now scores"):
        fit_search(sqlite_url, study_name="study")


def test_fixing_an_error_starts_a_new_study_unless_the_study_is_named(sqlite_url):
    del EditableRegressor.offsets["c"]
    with pytest.warns(match="2 of 6 parameter sets failed"):
        name = fit_search(sqlite_url).study_.study_name
    with pytest.warns(match="2 of 6 parameter sets failed"):
        assert fit_search(sqlite_url).study_.study_name == name
    EditableRegressor.offsets["c"] = 0.0
    with pytest.warns(match="2 of 6 parameter sets failed"):
        fit_search(sqlite_url, study_name=name)
    assert np.isfinite(fit_search(sqlite_url).cv_results_["mean_test_score"]).all()


def test_differently_fitted_frozen_steps_are_different_experiments(sqlite_url):
    for rows in (X, X[:12]):
        pipeline = make_pipeline(FrozenEstimator(PCA(2).fit(rows)), Ridge())
        search = fit_search(sqlite_url, pipeline, {"ridge__alpha": [0.1, 1.0]})
        expected = cross_val_score(search.best_estimator_, X, y).mean()
        assert search.best_score_ == pytest.approx(expected, abs=1e-9)


def test_a_study_without_a_fingerprint_is_adopted_only_by_its_own_experiment(storage_url):
    original = fit_search(storage_url, random_state=3)
    # The dashboard renames a study in this way.
    renamed = optuna.create_study(storage=storage_url, study_name="renamed", direction="maximize")
    renamed.add_trials(original.trials_)
    renamed.set_user_attr("seed", 3)
    with pytest.raises(ValueError, match="the code or the data has changed"):
        fit_search(storage_url, target=y[::-1], study_name="renamed")
    assert fit_search(storage_url, study_name="renamed").best_score_ == original.best_score_


@pytest.mark.parametrize("fit_seconds", [0, 0.005])
def test_a_copied_study_gives_the_original_results(sqlite_url, monkeypatch, fit_seconds):
    monkeypatch.setattr(EditableRegressor, "fit_seconds", fit_seconds)
    estimator, space = (
        (None, None) if fit_seconds else (CARTRegressor(), {"max_depth": range(1, 30)})
    )
    original = fit_search(sqlite_url, estimator, space, study_name="original")
    destination = f"{sqlite_url}.copy"
    optuna.copy_study(from_study_name="original", from_storage=sqlite_url, to_storage=destination)
    monkeypatch.setattr(EditableRegressor, "fit_seconds", 0.06)
    monkeypatch.setattr(EditableRegressor, "fit_count", 0)
    copy = fit_search(destination, estimator, space, study_name="original", refit=False)
    assert EditableRegressor.fit_count <= FOLD_COUNT
    assert (copy.best_score_, copy.best_index_) == (original.best_score_, original.best_index_)
    for column in original.cv_results_:
        if "test_score" in column:
            assert copy.cv_results_[column] == pytest.approx(original.cv_results_[column])


def test_optimize_and_optuna_detect_an_edit(sqlite_url):
    def create_objective():
        return make_objective(EditableRegressor(), X, y, space={"variant": ["a", "b", "c"]})

    name = optimize(create_objective(), n_trials=1, storage=sqlite_url).study_name
    optuna.load_study(study_name=name, storage=sqlite_url).optimize(create_objective(), n_trials=1)
    EditableRegressor.offsets.update(a=5.0, b=5.0, c=5.0)
    assert optimize(create_objective(), n_trials=1, storage=sqlite_url).study_name != name
    with pytest.raises(ValueError, match="the code or the data has changed"):
        study = optuna.load_study(study_name=name, storage=sqlite_url)
        study.optimize(create_objective(), n_trials=1)


def test_a_warning_that_fails_trials_does_not_start_a_new_study(sqlite_url):
    def score(model, X, y):
        if model.variant == "c":
            warnings.warn("did not converge", ConvergenceWarning, stacklevel=1)
        return model.score(X, y)

    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", category=ConvergenceWarning)
        first, second = (fit_search(sqlite_url, scoring=score) for _ in range(2))
    assert np.isnan(first.cv_results_["mean_test_score"]).sum() == 2
    assert second.study_.study_name == first.study_.study_name


def test_one_unstable_prediction_of_a_slow_estimator_is_noise(sqlite_url, monkeypatch):
    error_counts = [5]

    def score(model, X, y):
        return 1 - error_counts[0] / len(y)

    fit_search(sqlite_url, scoring=score, study_name="study")
    monkeypatch.setattr(EditableRegressor, "fit_seconds", 0.06)
    error_counts[0] = 6
    assert fit_search(sqlite_url, scoring=score, study_name="study").n_trials_ == 6
    error_counts[0] = 8
    with pytest.raises(ValueError, match="now scores"):
        fit_search(sqlite_url, scoring=score, study_name="study")
