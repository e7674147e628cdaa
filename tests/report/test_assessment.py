import math
from dataclasses import replace

import pytest

from tests.report.examples import BEST, RESULT, make_result
from tuner.report import assessment
from tuner.report.formatting import ScoreFormatter
from tuner.search.result import Baseline, Edge, HoldoutScore

SIMPLEST = replace(BEST, number=3, cv_score=0.84, leaves=9.0)


def get_advice(late_gain=0.0, **changes):
    return " ".join(assessment.suggest_next_steps(make_result(**changes), late_gain))


def test_the_headline_gives_the_test_score_and_its_interval():
    assert "ROC AUC is 0.810 (95% interval 0.760 to 0.860)" in assessment.format_headline(RESULT)


def test_errors_are_shown_positive_with_their_interval_in_order():
    best = replace(BEST, cv_score=-2.0, standard_error=0.1)
    errors = make_result(
        metric="neg_mean_absolute_error", best=best, chosen=best, test=HoldoutScore(-2.5, -3, -2.1)
    )
    assert (
        "mean absolute error is 2.500 (95% interval 2.100 to 3.000)"
        in assessment.format_headline(errors)
    )
    assert "0.500 too optimistic and lies outside" in assessment.describe_optimism(errors)


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        (HoldoutScore(0.81, 0.76, 0.86), "0.040 too optimistic and lies within"),
        (HoldoutScore(0.90, 0.87, 0.93), "0.050 too pessimistic and lies outside"),
        (HoldoutScore(0.85, 0.80, 0.90), "the same as the test"),
        (HoldoutScore(math.nan, math.nan, math.nan), "cannot be scored"),
        (None, "No rows were set aside"),
    ],
)
def test_cross_validation_is_compared_with_the_test_score(test, expected):
    assert expected in assessment.describe_optimism(make_result(test=test))
    assert "nan" not in assessment.format_headline(make_result(test=test))


@pytest.mark.parametrize(
    ("typical", "standard_error", "expected"),
    [
        (-0.85, 0.02, "0.850"),
        (-0.85, 0.002, "0.8500"),
        (-123456.7, 900, "123,457"),
        (-0.00123, 0.0002, "0.00123"),
        (-1.5e-20, 1e-21, "1.5e-20"),
    ],
)
def test_digits_follow_the_size_and_the_precision_of_a_score(typical, standard_error, expected):
    formatter = ScoreFormatter("neg_mean_squared_error", typical, standard_error)
    assert formatter.format_score(typical) == expected


def test_a_converged_search_gets_no_advice():
    assert get_advice() == ""
    assert "had levelled off" in assessment.describe_trend(RESULT, 0.001)


def test_a_search_that_still_improves_gets_advice_to_raise_its_budget():
    assert "still improving" in assessment.describe_trend(RESULT, 0.03)
    assert "--trials 200" in get_advice(0.03)
    assert "--timeout" in get_advice(0.03, ending="timeout")
    assert get_advice(0.03, ending="exhausted") == get_advice(0.03, finished=False) == ""


def test_a_value_on_a_bound_is_reported_with_advice_to_widen():
    edges = (Edge("max_depth", 6, "high"),)
    assert "max_depth (6) is at the top" in assessment.describe_edges(make_result(edges=edges))
    assert "--widen" in get_advice(edges=edges)


def test_a_much_smaller_tree_is_offered_unless_it_was_chosen():
    assert "9 leaves rather than 40" in get_advice(simplest=SIMPLEST)
    assert get_advice(simplest=SIMPLEST, chosen=SIMPLEST) == ""


def test_suspicious_scores_are_reported():
    assert "constant guess" in get_advice(baselines=(Baseline("constant guess", 0.80, None),))
    assert "did better" in get_advice(baselines=(Baseline("untuned tree", 0.90, None),))
    assert "--drop" in get_advice(best=replace(BEST, cv_score=1.0))


@pytest.mark.parametrize("score", [0.0, 0.5, 1.0])
def test_advice_does_not_depend_on_the_test_set(score):
    test = HoldoutScore(score, score, score)
    baselines = tuple(
        replace(baseline, test=HoldoutScore(0.9, 0.9, 0.9)) for baseline in RESULT.baselines
    )
    assert get_advice(simplest=SIMPLEST, test=test, baselines=baselines) == get_advice(
        simplest=SIMPLEST
    )
