"""Selection of the best trial, and of the smallest tree within one standard error of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tuner.errors import InvalidInputError
from tuner.search.holdout import estimate_score
from tuner.search.objective import Objective
from tuner.search.outcomes import LEAVES, STANDARD_ERROR
from tuner.search.result import Candidate
from tuner.trials import FAILURE, TrialRecord, find_best


class Selection(NamedTuple):
    best: Candidate
    simplest: Candidate | None
    """None when the evaluator records no size."""
    chosen: Candidate


def select_trials(objective: Objective, records: Sequence[TrialRecord], rule: str) -> Selection:
    """Select among `records` by `rule`, "best" or "simplest". Of equal scores, the first wins."""
    if (best_record := find_best(records)) is None:
        raise InvalidInputError(_describe_missing_best(records))
    best = _create_candidate(objective, best_record)
    if best.leaves is None:
        return Selection(best, None, best)
    min_score = best.cv_score - best.standard_error
    smallest = min(
        (record for record in records if record.is_eligible and record.value >= min_score),
        key=lambda record: (record.outcome.user_attrs.get(LEAVES, math.inf), -record.value),
    )
    simplest = best if smallest is best_record else _create_candidate(objective, smallest)
    return Selection(best, simplest, simplest if rule == "simplest" else best)


def _describe_missing_best(records: Sequence[TrialRecord]) -> str:
    if any(record.violation for record in records):
        return (
            "no complete trial satisfies the sampler's constraints_func. "
            "Run more trials, or relax the constraints."
        )
    for record in reversed(records):
        if reason := record.outcome.user_attrs.get(FAILURE):
            return f"the study has no complete trial. The last failure: {reason}"
    return "the study has no complete trial yet."


def _create_candidate(objective: Objective, record: TrialRecord) -> Candidate:
    attributes = record.outcome.user_attrs
    standard_error = attributes.get(STANDARD_ERROR)
    if standard_error is None:
        # A single split has no variance between folds, so estimate the error from its rows.
        model = objective.fit_fold_estimators(record.params)[0]
        validation = objective.rows.take_fold(objective.folds[0], model, training=False)
        standard_error = estimate_score(objective, model, validation).standard_error
    params = dict(record.params) or objective.get_params({})
    return Candidate(record.number, params, record.value, standard_error, attributes.get(LEAVES))
