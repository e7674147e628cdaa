import numpy as np
import pytest
from optuna.trial import TrialState
from sklearn.datasets import make_classification
from sklearn.model_selection import ShuffleSplit

from tuner import CARTClassifier, make_objective
from tuner.search.selection import select_trials
from tuner.trials import Outcome, TrialRecord

X, y = make_classification(1_000, 6, flip_y=0.3, random_state=0)
OBJECTIVE = make_objective(
    CARTClassifier(), X, y, space={"max_depth": [2, 5]}, cv=ShuffleSplit(1, test_size=400)
)


def make_record(number, value, state=TrialState.COMPLETE, **attributes):
    return TrialRecord(
        number, {}, {}, Outcome(state, [value], {"standard_error": 0.05} | attributes, {}, {})
    )


def test_the_simplest_is_the_smallest_tree_within_one_standard_error_of_the_best():
    records = [
        make_record(0, 0.84, leaves=2),
        make_record(1, 0.86, leaves=5),
        make_record(2, 0.87, leaves=5),
        make_record(3, 0.90, leaves=50),
        make_record(4, 0.99, TrialState.PRUNED),
        make_record(5, 0.90, leaves=40),
    ]
    best, simplest, chosen = select_trials(OBJECTIVE, records, "simplest")
    assert chosen == simplest
    assert (best.number, best.cv_score, best.standard_error) == (3, 0.90, 0.05)
    assert (simplest.number, simplest.leaves) == (2, 5)


def test_other_estimators_have_no_simplest():
    assert select_trials(OBJECTIVE, [make_record(0, 0.5)], "best").simplest is None


def test_nothing_is_selected_before_a_trial_completes():
    with pytest.raises(ValueError, match="no complete trial"):
        select_trials(OBJECTIVE, [make_record(0, 0.5, TrialState.PRUNED)], "best")


def test_a_single_split_gets_its_standard_error_from_its_rows():
    params = {"max_depth": 2}
    records = [TrialRecord(0, params, {}, OBJECTIVE.evaluate([params])[0])]
    best = select_trials(OBJECTIVE, records, "best").best
    binomial = np.sqrt(best.cv_score * (1 - best.cv_score) / 400)
    assert best.standard_error == pytest.approx(binomial, rel=0.2)
