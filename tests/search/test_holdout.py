import math
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score

from tuner import CARTClassifier, CARTRegressor, make_objective
from tuner.search.holdout import score_baselines, score_holdout
from tuner.search.influence import compute_influences
from tuner.search.rows import Rows

X, codes = make_classification(60_200, 5, flip_y=0.3, random_state=0)
y = np.array(["no", "yes"], dtype=object)[codes]
TRAIN, TEST = Rows(X[:200], y[:200]), Rows(X[200:], y[200:])
MODEL = TRAIN.fit(LogisticRegression())


def create_objective(scoring=None):
    return make_objective(
        LogisticRegression(), TRAIN.X, TRAIN.y, space={"alpha": [1]}, scoring=scoring
    )


def get_width(score):
    return score.high - score.low


def score_accuracy(estimator, X, y):
    return np.mean((X @ estimator.coef_[0] + estimator.intercept_ > 0) == (y == "yes"))


@pytest.mark.parametrize(
    ("scoring", "row_count"), [(None, 400), ("accuracy", 60_000), (score_accuracy, 400)]
)
def test_the_interval_of_accuracy_is_the_binomial_one(scoring, row_count):
    test = TEST.take(np.arange(row_count))
    score = score_holdout(create_objective(scoring), MODEL, test)
    assert score.value == MODEL.score(test.X, test.y)
    expected = 2 * 1.96 * math.sqrt(score.value * (1 - score.value) / row_count)
    assert get_width(score) == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss"])
def test_the_interval_width_matches_the_score_variance_across_test_sets(scoring):
    tests = [TEST.take(indices) for indices in np.split(np.arange(60_000), 100)]
    scores = [test.score(get_scorer(scoring), MODEL) for test in tests]
    score = score_holdout(create_objective(scoring), MODEL, tests[0])
    assert score.low < score.value == scores[0] < score.high
    assert get_width(score) == pytest.approx(2 * 1.96 * np.std(scores), rel=0.3)


@pytest.mark.parametrize(
    "name",
    ["accuracy", "roc_auc", "r2"]
    + [f"neg_{kind}_error" for kind in ("mean_squared", "root_mean_squared", "mean_absolute")],
)
def test_influence_equals_the_derivative_of_the_score_by_row_weight(name):
    target = y if name in ("accuracy", "roc_auc") else X[:, 0] + codes
    tree = (CARTClassifier if target is y else CARTRegressor)(max_depth=2).fit(X[:99], target[:99])
    weights = np.linspace(0.5, 3, 30)
    test = Rows(X[100:130], target[100:130], weights)
    perturbed = [
        replace(test, sample_weight=weights * (1 + 1e-6 * unit_vector))
        for unit_vector in np.eye(30)
    ]
    scores = np.array([rows.score(get_scorer(name), tree) for rows in (test, *perturbed)])
    assert compute_influences(name, tree, test) == pytest.approx(
        (scores[1:] - scores[0]) / 1e-6, abs=1e-6
    )


def test_copies_within_a_group_do_not_narrow_the_interval():
    copies = np.repeat(np.arange(100), 9)
    single = score_holdout(create_objective(), MODEL, TEST.take(np.arange(100)))
    grouped = score_holdout(
        create_objective(), MODEL, Rows(TEST.X[copies], TEST.y[copies], groups=copies)
    )
    assert get_width(grouped) == pytest.approx(get_width(single))


def test_weights_reach_the_score_and_its_interval():
    weights = (np.arange(2_000) < 100) * 1.0
    weighted = score_holdout(
        create_objective(), MODEL, Rows(TEST.X[:2_000], TEST.y[:2_000], weights)
    )
    unweighted = score_holdout(create_objective(), MODEL, TEST.take(np.arange(100)))
    assert weighted.value == pytest.approx(unweighted.value)
    assert get_width(weighted) == pytest.approx(get_width(unweighted), rel=0.3)


def test_a_perfect_score_on_few_rows_has_a_nonzero_interval():
    score = score_holdout(create_objective(), MODEL, Rows(TEST.X[:20], MODEL.predict(TEST.X[:20])))
    assert (score.value, score.high) == (1, 1)
    assert 0.8 < score.low < 0.86


def test_an_undefined_score_is_nan():
    one_class = TEST.take(np.flatnonzero(TEST.y == "no")[:20])
    assert math.isnan(score_holdout(create_objective("roc_auc"), MODEL, one_class).value)


def test_baselines_use_the_same_folds_and_metric():
    target = X[:, 0] + codes
    ridge = make_objective(Ridge(), X[:200], target[:200], space={"alpha": [9]})
    constant, untuned = score_baselines(ridge, Rows(X[200:400], target[200:400]))
    assert (constant.name, untuned.name) == ("constant guess", "untuned estimator")
    assert untuned.cv_score == pytest.approx(cross_val_score(Ridge(), X[:200], target[:200]).mean())
    assert constant.test.value <= 0 < untuned.test.low
    assert [baseline.test for baseline in score_baselines(ridge, None)] == [None, None]
