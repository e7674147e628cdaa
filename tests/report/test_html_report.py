import re

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier

from tests.browser import browser, open_page_fixture  # noqa: F401
from tests.report.examples import (
    KINDS,
    MARKUP,
    SHORT_STUDY,
    extract_text,
    get_context,
    get_report,
    make_table,
    run_study,
)
from tuner import CARTClassifier, TunerSearchCV
from tuner.report.html_report import render_report


def find_section_ids(markup):
    return re.findall(r'<section id="(\w+)"', markup)


@pytest.fixture
def open_report(open_page, tmp_path):
    def open_kind(kind):
        (path := tmp_path / f"{kind}.html").write_text(get_report(kind), "utf-8")
        return open_page(path.as_uri())

    return open_kind


def test_sections_are_in_order():
    expected = ["verdict", "tree", "size", "search", "test", "stability", "study"]
    assert find_section_ids(get_report("binary")) == expected
    assert '<meta name="generator" content="tuner">' in get_report("binary")[:500]


def test_the_verdict_shows_the_test_scores_and_the_report_shows_the_spec():
    context, text = get_context("binary"), extract_text(get_report("binary"))
    for model in (context.result, *context.result.baselines):
        assert f"{context.formatter.format_score(model.test.value)} on the test set" in text
    assert " ".join(context.spec.split()) in text


def test_another_estimator_gets_every_section_except_those_on_trees():
    text = extract_text(get_report("linear"))
    assert find_section_ids(get_report("linear")) == [
        "verdict",
        "search",
        "test",
        "stability",
        "study",
    ]
    assert "Training against validation" in text and "Permutation importance" in text
    assert "The 'alpha' parameter" in text
    assert "leaves" not in text


def test_an_unfinished_study_shows_nothing_of_the_test_set():
    finished, text = get_context("binary"), extract_text(get_report("unfinished"))
    assert "has not finished" in text
    assert "on the test set" not in text and "test rows" not in text
    assert finished.formatter.format_interval(finished.result.test) not in text


def test_tree_in_a_pipeline_uses_transformer_output_names():
    columns, signal = make_table()
    study = 'estimator = ["PCA", "tree"]\nrepeats = 1\n[space]\ntree.max_depth = [1, 2]'
    context = run_study(columns.drop(columns="region").assign(y=signal), study)
    assert "pca0 <=" in extract_text(render_report(context))


@pytest.mark.parametrize(
    "keys",
    [
        "trials = 1",
        "trials = 9\ntest_fraction = 0",
        "trials = 9\nvalidation_fraction = 0.3",
        SHORT_STUDY + 'weight = "size"\nscoring = "f1"',
        'trials = 9\ntime = "noise"',
        'estimator = "SVC"\nrepeats = 1\n[space]\nkernel = ["rbf", "linear"]',
    ],
)
def test_unusual_studies_are_reported_without_missing_values(keys):
    columns, signal = make_table(150)
    text = extract_text(render_report(run_study(columns.assign(y=signal > 2.5), keys)))
    assert "Top trials" in text
    assert not re.search(r"\b(nan|None|undefined)\b", text)


@pytest.mark.parametrize("target", [lambda y: y * 1e-12, lambda y: y * 1e100, lambda y: y + 1e15])
def test_extreme_targets_are_reported(target):
    columns, signal = make_table(150)
    context = run_study(columns.assign(y=target(signal)), SHORT_STUDY + 'task = "regression"')
    assert "Half of the predictions miss" in extract_text(render_report(context))


def test_thousands_of_trials_make_a_small_file():
    assert get_context("grid").result.n_trials == 7_600
    assert len(get_report("grid").encode()) < 1_000_000


@pytest.mark.parametrize("kind", KINDS)
def test_report_opens_offline_and_fits_wide_and_narrow_windows(kind, open_report):
    visit = open_report(kind)
    for width in (1200, 375):
        visit.page.set_viewport_size({"width": width, "height": 900})
        assert visit.page.locator("svg.chart").first.bounding_box()["height"] > 150
        assert visit.page.evaluate("document.documentElement.scrollWidth") == width
    assert (visit.errors, visit.requests) == ([], [])


def test_markup_in_names_is_escaped(open_report):
    page = open_report("markup").page
    assert page.title() == MARKUP
    assert page.locator("img, script").count() == 0
    for section in ("tree", "test", "stability", "study"):
        assert MARKUP in page.locator(f"#{section}").text_content()


def test_a_large_tree_starts_collapsed_and_contains_every_node(open_report):
    page = open_report("large").page
    lines = page.locator(".outline .node")
    assert lines.count() == 999
    visible_count = lines.filter(visible=True).count()
    assert visible_count < 20
    page.locator(".outline details:not([open]) > summary").first.click()
    assert lines.filter(visible=True).count() == visible_count + 2


@pytest.mark.parametrize(
    ("estimator", "name", "refit", "has_tree"),
    [
        (CARTClassifier(), "max_depth", True, True),
        (CARTClassifier(), "max_depth", False, False),
        (KNeighborsClassifier(), "n_neighbors", True, False),
    ],
)
def test_a_fitted_search_displays_in_a_notebook(estimator, name, refit, has_tree):
    search = TunerSearchCV(estimator, {name: [1, 2, 3]}, scoring="accuracy", refit=refit)
    html = search.fit(*load_iris(return_X_y=True))._repr_mimebundle_()["text/html"]
    score = re.search(r"accuracy: ([\d.]+)", extract_text(html))[1]
    assert np.isclose(float(score), search.best_score_, atol=1e-3)
    assert ("Decision tree" in html) == has_tree
