"""Reads the plotted values back from each chart's axes, and compares them with the study."""

import re
from collections import defaultdict

import matplotlib
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import roc_auc_score

from tests.report.examples import extract_text, get_context, get_report
from tuner import CARTClassifier, TunerSearchCV
from tuner.report.analysis.validation_curves import compute_validation_curves
from tuner.report.charts import rendering
from tuner.report.html_report import render_report
from tuner.trials import find_best

HISTORY = "Each trial's cross-validated score, in order"


@pytest.fixture
def charts(monkeypatch):
    """The axes of the charts that are rendered, by description."""
    charts, render_svg = defaultdict(list), rendering._render_svg

    def record_axes(ax, description, *size):
        charts[description].append(ax)
        return render_svg(ax, description, *size)

    monkeypatch.setattr(rendering, "_render_svg", record_axes)
    return charts


def get_points(ax, label):
    (line,) = (line for line in ax.lines if line.get_label() == label)
    return [tuple(point) for point in line.get_xydata().tolist()]


def find_charts(html):
    return re.findall(r'<svg class="chart".*?</svg>', html, flags=re.DOTALL)


@pytest.mark.parametrize(("kind", "sign"), [("binary", 1), ("regression", -1)])
def test_search_charts_show_the_trials_and_the_selection(charts, kind, sign):
    context = get_context(kind)
    render_report(context)
    best, simplest = find_best(context.records), context.result.simplest
    best_score = sign * best.value

    (history,) = charts[HISTORY]
    scores = {(record.number, sign * record.value) for record in context.records}
    assert len(get_points(history, "trial")) >= 0.75 * len(scores)
    assert set(get_points(history, "trial")) <= scores
    assert get_points(history, "best") == [(best.number, best_score)]
    assert get_points(history, "best so far")[-1] == (max(scores)[0], best_score)
    assert history.get_ylim()[0] < best_score < history.get_ylim()[1]

    (size,) = charts["Cross-validated score against the number of leaves"]
    assert get_points(size, "best") == [(best.outcome.user_attrs["leaves"], best_score)]
    assert get_points(size, "simplest") == [(simplest.leaves, sign * simplest.cv_score)]
    (band,) = size.patches
    assert abs(band.get_height()) == pytest.approx(context.result.best.standard_error)

    curve_axes = charts["Training and validation score along one parameter"]
    curves = {curve.parameter: curve for curve in compute_validation_curves(context, []).curves}
    assert {ax.get_xlabel() for ax in curve_axes} == curves.keys()
    assert len({ax.get_ylim() for ax in curve_axes}) == 1
    for ax in curve_axes:
        curve = curves[ax.get_xlabel()]
        for label, expected in ("training", curve.train), ("validation", curve.validation):
            assert [y for _, y in get_points(ax, label)] == pytest.approx(sign * expected)


def test_roc_and_calibration_charts_match_the_test_predictions(charts):
    context = get_context("binary")
    render_report(context)
    is_positive = np.asarray(context.test.y) == "yes"
    probabilities = context.model.predict_proba(context.test.X)[:, 1]

    x, y = np.transpose(get_points(charts["ROC curve"][0], "model"))
    assert np.trapezoid(y, x) == pytest.approx(roc_auc_score(is_positive, probabilities), abs=0.005)

    (ax,) = charts["Calibration: predicted probability against observed share"]
    bin_sizes = ax.collections[0].get_sizes() - 10
    means = np.average(get_points(ax, "model"), axis=0, weights=bin_sizes)
    assert means == pytest.approx([probabilities.mean(), is_positive.mean()])


def test_regression_charts_match_the_test_predictions(charts):
    context = get_context("regression")
    render_report(context)
    actual, predicted = np.asarray(context.test.y), context.model.predict(context.test.X)
    for name, expected in ("Actual", actual), ("Residuals", actual - predicted):
        points = charts[f"{name} against predicted values"][0].lines[-1].get_xydata()
        assert len(points) > len(actual) / 2
        assert set(map(tuple, points)) <= set(zip(predicted, expected, strict=True))
    counts, edges, _ = charts["Histogram"][0].patches[0].get_data()
    assert counts.sum() == len(actual)
    assert counts.tolist() == np.histogram(actual - predicted, edges)[0].tolist()


def test_notebook_chart_marks_the_best_trial_when_the_simplest_is_chosen(charts):
    space = {"max_depth": [2, 3, 4, 5]}
    search = TunerSearchCV(CARTClassifier(), space, scoring="accuracy", select="simplest", cv=3)
    search.fit(*load_iris(return_X_y=True))._repr_mimebundle_()
    best = search.study_.best_trial
    assert search.best_score_ < best.value
    assert get_points(charts[HISTORY][0], "best") == [(best.number, best.value)]


def test_user_rcparams_neither_affect_the_charts_nor_change():
    expected = find_charts(get_report("binary"))
    with matplotlib.rc_context({"text.usetex": True, "font.size": 40, "axes.linewidth": 9}):
        assert find_charts(render_report(get_context("binary"))) == expected
        assert matplotlib.rcParams["font.size"] == 40
    text = extract_text("".join(expected))
    for label in ("ROC AUC", "best so far", "max_depth", "true positive rate", "observed share"):
        assert label in text
