import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_iris, make_classification
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from tuner import CARTClassifier, CARTRegressor, TunerSearchCV
from tuner.errors import InvalidInputError
from tuner.search.space.default_space import create_default_space

X, y = make_classification(400, 6, weights=[0.85], random_state=0)
CLASSIC_PARAMETERS = {"max_depth", "min_samples_leaf", "ccp_alpha"}


def get_searched_names(*args, **kwargs):
    return set(create_default_space(*args, **kwargs).dimensions)


def test_a_numeric_table_gets_shrinkage_and_oblique_splits():
    space = create_default_space(CARTClassifier(), X, y)
    assert set(space.dimensions) == {*CLASSIC_PARAMETERS, "shrinkage", "splitter"}
    assert space.get_values("splitter") == ["best", "oblique"]
    assert space.widen


def test_plain_restricts_the_space_to_classic_cart():
    assert get_searched_names(CARTClassifier(), X, y, plain=True) == {
        *CLASSIC_PARAMETERS,
        "criterion",
    }
    assert get_searched_names(CARTRegressor(), X, y, plain=True) == CLASSIC_PARAMETERS


def test_text_columns_get_pooling_and_no_oblique_splits():
    frame = pd.DataFrame({"shop": [f"shop {i % 40}" for i in range(400)], "size": X[:, 0]})
    assert get_searched_names(CARTClassifier(), frame, y) == {
        *CLASSIC_PARAMETERS,
        "shrinkage",
        "min_category_size",
    }
    assert "min_category_size" in get_searched_names(CARTClassifier(), frame, y, plain=True)


def test_dimensions_depend_on_the_metric_and_the_classes():
    assert "class_weight" in get_searched_names(CARTClassifier(), X, y, metric="balanced_accuracy")
    assert "class_weight" not in get_searched_names(CARTClassifier(), X, y, metric="neg_log_loss")
    assert "criterion" in get_searched_names(CARTClassifier(), *load_iris(return_X_y=True))
    space = create_default_space(CARTRegressor(), X, y, metric="neg_mean_absolute_error")
    assert "absolute_error" in space.get_values("criterion")


def test_a_parameter_with_a_non_default_value_is_not_searched():
    pipeline = make_pipeline(PCA(), CARTRegressor(max_depth=3, splitter="oblique"))
    searched = {"min_samples_leaf", "ccp_alpha", "shrinkage"}
    assert get_searched_names(pipeline, X, y) == {f"cartregressor__{name}" for name in searched}


def test_ranges_follow_the_rows_and_the_scale_of_the_target():
    X, y = load_diabetes(return_X_y=True)
    small, scaled = (create_default_space(CARTRegressor(), X, y * scale) for scale in (1, 1e-6))
    assert np.divide(
        scaled.get_bounds("ccp_alpha"), small.get_bounds("ccp_alpha")
    ) == pytest.approx(1e-12)
    large = create_default_space(CARTRegressor(), X.repeat(500, axis=0)[:, :1], y.repeat(500))
    for name in ("max_depth", "min_samples_leaf", "shrinkage"):
        assert large.get_bounds(name)[1] > small.get_bounds(name)[1]
    assert len(large.get_values("min_samples_leaf")) < 10


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("target", [np.zeros(6), np.arange(6) * 1e200, np.arange(6) * 1e-200])
def test_tiny_tables_and_extreme_targets_can_be_searched(target):
    search = TunerSearchCV(CARTRegressor(), cv=2, n_trials=5, scoring="neg_mean_absolute_error")
    assert np.isfinite(search.fit(X[:6], target).best_score_)
    assert "ccp_alpha" not in get_searched_names(CARTRegressor(), X[:6], target)


def test_an_invalid_target_is_rejected_before_any_trial():
    with pytest.raises(InvalidInputError, match="y"):
        create_default_space(CARTRegressor(), X, np.full(400, np.nan))


@pytest.mark.parametrize("tree", [CARTClassifier(), CARTRegressor()])
def test_the_default_search_finds_an_interaction_that_greedy_splits_miss(tree):
    X = np.random.default_rng(0).normal(size=(1_000, 10))
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    search = TunerSearchCV(tree, cv=3, n_trials=40, random_state=0).fit(X, y)
    assert search.best_params_["splitter"] == "lookahead"
    assert search.best_score_ > 0.9


def test_on_a_noiseless_curve_the_default_search_reaches_the_unpruned_tree():
    X = np.random.default_rng(0).random((500, 1))
    y = np.sin(6 * X[:, 0])
    untuned = 1 - cross_val_score(CARTRegressor(), X, y).mean()
    tuned = 1 - TunerSearchCV(CARTRegressor(), random_state=0).fit(X, y).best_score_
    assert tuned < 1.01 * untuned
    noisy = y + np.random.default_rng(1).normal(size=500)
    assert create_default_space(CARTRegressor(), X, noisy).get_bounds("shrinkage")[0] == 1


@pytest.mark.parametrize("strategy", ["tpe", "random", "refine"])
def test_every_trial_of_the_default_search_is_cross_val_score(strategy):
    search = TunerSearchCV(
        CARTClassifier(), strategy=strategy, cv=3, n_trials=35, scoring="roc_auc", random_state=0
    )
    for trial in search.fit(X, y).trials_:
        expected = cross_val_score(CARTClassifier(**trial.params), X, y, cv=3, scoring="roc_auc")
        assert trial.value == pytest.approx(expected.mean(), abs=1e-9)


def test_leaves_can_be_smaller_than_a_class_however_many_there_are():
    classes = np.arange(80_000) % 1_000
    space = create_default_space(CARTClassifier(), classes[:, None], classes, plain=True)
    assert space.get_bounds("min_samples_leaf")[0] == 10


@pytest.mark.parametrize(
    "options", [{}, {"strategy": "random"}, {"strategy": "grid", "widen": False}]
)
def test_the_default_search_starts_from_the_untuned_tree_if_that_scores_higher(options):
    # Alternating classes need a tree that is far deeper than a balanced one.
    indices = np.random.default_rng(0).permutation(2_000) % 200
    X, y = indices[:, None], indices % 2
    search = TunerSearchCV(CARTClassifier(), n_trials=3, random_state=0, **options).fit(X, y)
    assert search.best_score_ == cross_val_score(CARTClassifier(), X, y).mean() == 1
    assert (search.n_trials_, search.best_params_["max_depth"]) == (3, None)


def test_every_trial_has_every_parameter_if_the_untuned_tree_is_no_better():
    search = TunerSearchCV(CARTClassifier(), n_trials=3, scoring="roc_auc").fit(X, y)
    assert len({frozenset(trial.distributions.items()) for trial in search.trials_}) == 1


def test_with_a_trial_timeout_the_untuned_tree_runs_as_a_trial():
    search = TunerSearchCV(CARTClassifier(), n_trials=3, scoring="roc_auc", trial_timeout=600)
    assert [bool(trial.params) for trial in search.fit(X, y).trials_] == [True, False, True]
