"""The report's analyses, compared with scikit-learn where it has an equivalent."""

from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import pytest
from sklearn import inspection
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import cross_validate

from tests.report.examples import (
    SHORT_STUDY,
    get_context,
    make_records,
    make_table,
    replace_fit_time,
    run_study,
)
from tuner import CARTClassifier, make_objective
from tuner.report.analysis import refit_budget
from tuner.report.analysis.diagnostics import compute_diagnostics
from tuner.report.analysis.history import ParameterAxis, TrialHistory
from tuner.report.analysis.parameter_importance import compute_parameter_importance
from tuner.report.analysis.permutation_importance import compute_permutation_importance
from tuner.report.analysis.stability import measure_stability
from tuner.report.analysis.validation_curves import compute_validation_curves
from tuner.trials import find_best


def replace_model(context, X, y, cv, **params):
    """Return `context` with a tree that has `params` and is fitted on `X` and `y`."""
    objective = make_objective(CARTClassifier(), X, y, cv=cv, space={"max_depth": [1, 2]})
    result = replace(context.result, chosen=replace(context.result.chosen, setting=params))
    model = objective.refit(params)
    return replace(
        context, result=result, objective=objective, model=model, test=None, dataset=None
    )


def test_late_gain_is_the_improvement_in_the_second_half():
    param_sets = [{"a": index} for index in range(6)]
    assert TrialHistory(make_records(param_sets, [1, 5, 2, 3, 7, 4])).late_gain == 2
    assert TrialHistory(make_records(param_sets, [1, 9, 2, 3, 7, 4])).late_gain == 0


def test_ranking_starts_with_the_best_trial_and_includes_requested_trials():
    records = make_records([{"a": index} for index in range(6)], [9, 1, 7, 7, 2, 3])
    records[0] = records[0]._replace(violation=1.0)
    ranked = TrialHistory(records).rank_trials(2, [1])
    assert ranked[1] is find_best(records)
    assert {rank: record.number for rank, record in ranked.items()} == {1: 2, 2: 3, 5: 1}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (8, ParameterAxis([2, 8], "log")),
        (4, ParameterAxis([2, 4, 8], "log")),
        (0, ParameterAxis([0, 2, 8], "linear")),
        (None, ParameterAxis([2, 8, None], "categorical")),
    ],
)
def test_axis_includes_a_chosen_value_that_no_trial_sampled(value, expected):
    assert ParameterAxis([2, 8], "log").include_value(value) == expected


def test_curves_are_skipped_after_the_deadline(clock):
    clock.monotonic = count(step=4).__next__  # The deadline is 6 seconds after the first call.
    validation = compute_validation_curves(get_context("linear"), ["fit_intercept", "alpha"])
    assert [curve.parameter for curve in validation.curves] == ["fit_intercept"]
    assert validation.skipped == ["alpha"]


@pytest.mark.parametrize("scale", [1, 1e-20])
def test_importance_finds_the_parameter_that_sets_the_score(scale):
    rng = np.random.default_rng(0)
    param_sets = [
        {"irrelevant": rng.random(), "kind": str(rng.integers(40)), "relevant": rng.random()}
        | ({"conditional": rng.random()} if index % 2 else {})
        for index in range(100)
    ]
    importances = compute_parameter_importance(
        TrialHistory(
            make_records(param_sets, [scale * params["relevant"] for params in param_sets])
        )
    )
    assert set(importances) == {"irrelevant", "kind", "relevant", "conditional"}
    assert importances["relevant"] > 0.9


def test_equal_scores_rank_no_parameter():
    param_sets = [{"a": index, "b": -index} for index in range(30)]
    assert compute_parameter_importance(TrialHistory(make_records(param_sets, [1.0] * 30))) == {}


@pytest.mark.parametrize("kind", ["binary", "regression", "linear"])
def test_curves_equal_cross_validation_with_one_parameter_varied(kind):
    context = get_context(kind)
    objective, chosen = context.objective, context.result.chosen.setting
    validation = compute_validation_curves(context, [])
    assert {curve.parameter for curve in validation.curves} == set(context.history.axes)
    for curve in validation.curves:
        assert chosen[curve.parameter] in curve.axis.values
        expected = cross_validate(
            objective.build_estimator({**chosen, curve.parameter: curve.axis.values[-1]}),
            objective.X,
            objective.y,
            cv=validation.plan.objective.folds,
            scoring=objective.scorer,
            return_train_score=True,
        )
        assert curve.train[-1] == pytest.approx(expected["train_score"].mean())
        assert curve.validation[-1] == pytest.approx(expected["test_score"].mean())


def test_slower_fits_get_fewer_folds_and_then_none():
    def describe_plan(seconds):
        context = replace_fit_time(get_context("linear"), seconds)
        plan = refit_budget.plan_refits(
            context, fit_count=1, score_count=0, min_folds=1, max_folds=5
        )
        return plan and plan.description

    assert [describe_plan(0.001), describe_plan(1), describe_plan(600)] == [
        "5 folds",
        "1 of the 5 folds",
        None,
    ]


def test_a_slow_estimator_keeps_the_curve_of_its_most_important_parameter():
    validation = compute_validation_curves(
        replace_fit_time(get_context("linear"), 1.5), ["fit_intercept", "alpha"]
    )
    assert ([curve.parameter for curve in validation.curves], validation.skipped) == (
        ["fit_intercept"],
        ["alpha"],
    )


def test_a_very_slow_estimator_is_not_fitted_again():
    slow = replace_fit_time(get_context("linear"), 600)
    validation = compute_validation_curves(slow, [])
    assert (validation.curves, set(validation.skipped)) == ([], {"alpha", "fit_intercept"})
    assert "too long" in measure_stability(slow)


def test_a_sample_keeps_each_row_in_its_fold_and_every_class(monkeypatch):
    X = pd.DataFrame({"row": np.arange(20_000.0)})
    y = np.where(X.row % 2_000 == 0, "rare", "usual")
    context = replace_model(get_context("binary"), X, y, 5, max_depth=1)
    monkeypatch.setattr("tuner.families.tree_report._FIT_SECONDS_PER_CELL", 1e-3)
    plan = refit_budget.plan_refits(context, fit_count=1, score_count=0, min_folds=2, max_folds=2)
    sampled = plan.objective
    assert plan.is_sample and len(sampled.rows) < 5_000
    assert (sampled.y == "rare").sum() == 10
    for fold, full_fold in zip(sampled.folds, context.objective.folds[-2:], strict=True):
        for side, full_side in zip(fold, full_fold, strict=True):
            assert set(sampled.X.row.iloc[side]) == set(sampled.X.row) & set(full_side)


def test_a_strong_first_split_is_the_same_in_every_fold():
    root = measure_stability(get_context("binary")).splits[0]
    assert (root.condition, root.other_columns) == ("size <= 4.5", [])
    assert root.same_column_count == root.identical_count == 5


def test_stability_names_the_columns_that_other_folds_split_on():
    y = np.tile([0, 1], 30)
    X = pd.DataFrame(
        {"a": np.where(np.arange(60) < 40, y, 0), "b": np.where(np.arange(60) < 40, 0, y)}
    )
    first, last = np.arange(40), np.arange(40, 60)
    context = replace_model(
        get_context("binary"), X, y, [(first, last), (first, last), (last, first)], max_depth=1
    )
    measured = measure_stability(context)
    (root,) = measured.splits
    assert (root.same_column_count, root.other_columns) == (2, ["b"])
    assert measured.agreement == {3: 0.5, 2: 0.5}


def test_a_category_split_agrees_with_its_mirror_image():
    def make_rows(n_a, n_b):
        kind, flag = np.repeat(["a", "b"], [n_a, n_b]), np.arange(n_a + n_b) % 4 == 0
        return pd.DataFrame({"kind": kind, "flag": flag * 1.0, "y": (kind == "a") & ~flag})

    X = pd.concat([make_rows(80, 40), make_rows(40, 80)], ignore_index=True)
    first, last = np.arange(120), np.arange(120, 240)
    context = replace_model(
        get_context("binary"), X, X.pop("y"), [(first, last), (last, first)], max_depth=2
    )
    split, mirrored = (tree.tree_.split(0) for tree in context.objective.fit_fold_estimators({}))
    assert split.levels != mirrored.levels
    assert [agreement.same_column_count for agreement in measure_stability(context).splits] == [
        2,
        2,
    ]


@pytest.mark.parametrize("kind", ["binary", "regression", "linear"])
def test_permutation_importance_matches_scikit_learn(kind):
    context = get_context(kind)
    test = context.objective.rows  # More rows than the test set, so that shuffles vary less.
    actual = dict(compute_permutation_importance(context, test).score_decreases)
    expected = inspection.permutation_importance(
        context.model, test.X, test.y, scoring=context.objective.scorer, random_state=0
    ).importances_mean
    assert next(iter(actual)) == "size"
    assert [actual.get(name, 0) for name in test.X] == pytest.approx(
        expected, abs=0.15 * expected.max()
    )


def test_permutation_importance_measures_the_relevant_column_of_a_wide_table():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 60))).add_prefix("c")
    context = run_study(
        X.assign(y=X.c57 + 0.1), 'estimator = "Ridge"\nrepeats = 1\n[space]\nalpha = [1.0]'
    )
    measured = compute_permutation_importance(context, context.test)
    assert measured.score_decreases[0][0] == "c57"
    assert len(measured.score_decreases) + measured.unmeasured_count == 60


@pytest.mark.parametrize("kind", ["binary", "classes"])
def test_the_confusion_matrix_matches_scikit_learn(kind):
    context = get_context(kind)
    confusion = compute_diagnostics(context, context.test).confusion
    expected = confusion_matrix(context.test.y, context.model.predict(context.test.X))
    assert confusion.labels == list(context.model.classes_)
    assert confusion.counts.tolist() == expected.tolist()


def test_confusion_matrix_pools_classes_beyond_thirty():
    columns, signal = make_table(1_000)
    context = run_study(
        columns.assign(y=pd.qcut(signal, 40, [f"c{index}" for index in range(40)])), SHORT_STUDY
    )
    confusion = compute_diagnostics(context, context.test).confusion
    assert confusion.labels[30:] == ["(10 more)"]
    assert confusion.counts.sum() == len(context.test)
