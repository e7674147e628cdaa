"""Describes a result in plain words, for the summary, the report and the dashboard."""

import math
from typing import NamedTuple

from tuner.report.formatting import ScoreFormatter, format_count, format_value
from tuner.search.result import Baseline, HoldoutScore, StudyResult

_STOP_REASONS = {
    "budget": "its budget was spent",
    "timeout": "its time ran out",
    "plateau": "the score stopped improving",
    "exhausted": "every parameter set had been tried",
    "stopped": "it was stopped",
}
_MIN_TREND_TRIALS = 20
_MIN_SUSPICIOUS_SCORE = 0.999
_MAX_LEAF_RATIO = 0.75
_MIN_LEAD = 3
"""In standard errors. The best of many trials on pure noise often leads a constant by 2."""


class ScoreRow(NamedTuple):
    name: str
    cv: str
    test: str
    """Empty, as `interval` is, when there is no test score."""
    interval: str


def get_model_noun(result: StudyResult) -> str:
    """Return the family's name, which `result` stores in the name of its untuned baseline."""
    names = dict(baseline.name.split(maxsplit=1) for baseline in result.baselines)
    return names.get("untuned", "model").replace("estimator", "model")


def format_score_rows(result: StudyResult) -> list[ScoreRow]:
    """Return the scores of the chosen model, the untuned model and the constant baseline."""
    formatter, noun = ScoreFormatter.from_result(result), get_model_noun(result)
    chosen = Baseline(f"tuned {noun}", result.chosen.cv_score, result.test)
    is_tested = _get_test_score(result) is not None
    return [
        ScoreRow(
            name=model.name.replace("estimator", noun),
            cv="failed" if model.cv_score is None else formatter.format_score(model.cv_score),
            test=formatter.format_score(model.test.value) if model.test and is_tested else "",
            interval=formatter.format_interval(model.test) if model.test and is_tested else "",
        )
        for model in (chosen, *reversed(result.baselines))
    ]


def describe_baseline_failures(result: StudyResult) -> list[str]:
    return [
        f"The {baseline.name.replace('estimator', get_model_noun(result))} failed"
        f"{'' if baseline.cv_score is None else ' on the test set'}: {baseline.failure}"
        for baseline in result.baselines
        if baseline.failure is not None
    ]


def format_headline(result: StudyResult) -> str:
    formatter, chosen = ScoreFormatter.from_result(result), format_score_rows(result)[0]
    if chosen.test:
        interval = f" (95% interval {chosen.interval})" if chosen.interval else ""
        return (
            f"On {format_count(result.n_test_rows, 'test row')} that played no part in tuning, "
            f"the {chosen.name}'s {formatter.name} is {chosen.test}{interval}."
        )
    return (
        f"{'The tuned' if result.finished else 'So far, the chosen'} {get_model_noun(result)}'s "
        f"cross-validated {formatter.name} is {chosen.cv} "
        f"(standard error {formatter.format_difference(result.chosen.standard_error)})."
    )


def describe_optimism(result: StudyResult) -> str:
    """Compare the cross-validated score with the test score."""
    if not result.finished:
        remark = " The test set is not scored until the study ends." * bool(result.n_test_rows)
        return "The study has not finished." + remark
    if (test := _get_test_score(result)) is None:
        reason = "The test rows cannot be scored" if result.test else "No rows were set aside"
        return f"{reason}, and the best of many cross-validated scores tends to be optimistic."
    formatter, cv_score = ScoreFormatter.from_result(result), result.chosen.cv_score
    text = f"Cross-validation gave {formatter.format_score(cv_score)}"
    difference = formatter.format_difference(abs(cv_score - test.value))
    if difference == formatter.format_difference(0):
        return f"{text}, the same as the test."
    text += (
        f", which was {difference} too {'optimistic' if cv_score > test.value else 'pessimistic'}"
    )
    if not formatter.format_interval(test):
        return f"{text}."
    relation = "within" if test.low <= cv_score <= test.high else "outside"
    return f"{text} and lies {relation} the test's interval."


def describe_trials(result: StudyResult) -> str:
    """Return a phrase such as "200 trials (3 failed), until its budget was spent"."""
    counts = {"failed": result.n_failed, "pruned": result.n_pruned}
    incomplete = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    text = format_count(result.n_trials, "trial") + (f" ({incomplete})" if incomplete else "")
    if not result.finished:
        return f"{text} so far"
    reason = _STOP_REASONS.get(result.ending or "")
    return f"{text}, until {reason}" if reason else text


def describe_trend(result: StudyResult, late_gain: float) -> str:
    """State whether the search has converged, given `TrialHistory.late_gain`."""
    if result.ending == "exhausted":
        return "The search tried every parameter set in its space."
    if result.n_trials < _MIN_TREND_TRIALS:
        return "There are too few trials to tell whether the search has levelled off."
    format_difference = ScoreFormatter.from_result(result).format_difference
    if (gain := format_difference(late_gain)) == format_difference(0):
        gain = "next to nothing" if late_gain else "nothing"
    state = "had levelled off" if result.finished else "has levelled off"
    if _can_improve(result, late_gain):
        state = "was still improving" if result.finished else "is still improving"
    return (
        f"The search {state}: the later half of its trials gained {gain}, against a standard "
        f"error of {format_difference(result.best.standard_error)}."
    )


def describe_edges(result: StudyResult) -> str:
    clauses = [
        f"{edge.parameter} ({format_value(edge.value)}) is at the "
        f"{'top' if edge.side == 'high' else 'bottom'} of its range"
        for edge in result.edges
    ]
    return f"The best {', and '.join(clauses)}." if clauses else ""


def suggest_next_steps(result: StudyResult, late_gain: float | None = None) -> list[str]:
    """Return advice, most important first. It ignores test scores, which acting on would bias."""
    best, simplest, noun, steps = result.best, result.simplest, get_model_noun(result), []
    baselines = {b.name.split()[0]: b.cv_score for b in result.baselines if b.cv_score is not None}
    if best.cv_score <= baselines.get("constant", -math.inf) + _MIN_LEAD * best.standard_error:
        steps.append(
            f"Look for more informative columns or more rows: in cross-validation, this {noun} "
            "does not clearly beat a constant guess."
        )
    elif best.cv_score < baselines.get("untuned", -math.inf) - best.standard_error:
        steps.append(f"Search a space that reaches the defaults: untuned, the {noun} did better.")
    if _MIN_SUSPICIOUS_SCORE <= best.cv_score <= 1:
        steps.append(
            "Check that no column gives the answer away, since the score is nearly perfect. "
            "--drop leaves one out."
        )
    if result.n_failed:
        steps.append(f"See in trials.csv why {format_count(result.n_failed, 'trial')} failed.")
    budget = f"--trials {2 * max(result.n_trials, _MIN_TREND_TRIALS)}"
    if result.ending == "timeout":
        budget = "a longer --timeout"
    if result.finished and result.edges:
        names = " and ".join(edge.parameter for edge in result.edges)
        steps.append(f"Search beyond the range of {names}: run again with --widen and {budget}.")
    elif result.finished and late_gain is not None and _can_improve(result, late_gain):
        steps.append(f"Run again with {budget}. The study resumes where it ended.")
    max_leaves = _MAX_LEAF_RATIO * (result.chosen.leaves or 0)
    if simplest and simplest.leaves and simplest.leaves <= max_leaves:
        score = ScoreFormatter.from_result(result).format_score(simplest.cv_score)
        steps.append(
            f"For a {noun} of about {format_count(simplest.leaves, 'leaf', 'leaves')} "
            f"rather than {result.chosen.leaves:,.0f} that scores within one standard error "
            f"({score}), pass --select simplest."
        )
    return steps


def _can_improve(result: StudyResult, late_gain: float) -> bool:
    if result.ending in ("exhausted", "plateau"):
        return False
    return result.n_trials < _MIN_TREND_TRIALS or late_gain > result.best.standard_error / 2


def _get_test_score(result: StudyResult) -> HoldoutScore | None:
    return result.test if result.test and math.isfinite(result.test.value) else None
