"""Rolling back what an interrupted attempt at a trial has stored.

A retry keeps the trial's parameters, the sampler's attributes and the user attributes that it was
enqueued with. To distinguish those from the attempt's own, a running trial stores an undo
record in its `details`, which its result then overwrites.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from tuner.storage.sql.database import Transaction
from tuner.storage.sql.tables import STEPS, TRIAL_SYSTEM_ATTRS, TRIAL_USER_ATTRS
from tuner.storage.trials.rows import (
    CONSTRAINTS_KEY,
    RUNNING,
    StudyKey,
    TrialRow,
    read_trials,
    write_trials,
)

_UNDO_KEY = "undo"
# Stored study version 1 may hold interrupted trials that have these attributes and no undo record.
_RESULT_PREFIXES = (CONSTRAINTS_KEY, "completed_rung_")


def add_undo_record(
    trial: TrialRow, initial_user_attrs: Mapping[str, Any], attempt_system_keys: Iterable[str]
) -> TrialRow:
    """Return the running `trial` with the record that `roll_back_attempt` needs."""
    undo = {"user_attrs": dict(initial_user_attrs), "system_keys": sorted(attempt_system_keys)}
    return trial._replace(outcome=trial.outcome._replace(details={_UNDO_KEY: undo}))


def reset_trial(trial: TrialRow) -> TrialRow:
    """Return `trial` in the RUNNING state, without the data of any earlier attempt."""
    undo = trial.outcome.details.get(_UNDO_KEY, {})
    user_attrs = undo.get("user_attrs", trial.outcome.user_attrs)
    system_attrs = {
        key: value
        for key, value in trial.system_attrs.items()
        if key not in undo.get("system_keys", ()) and not key.startswith(_RESULT_PREFIXES)
    }
    return trial._replace(
        outcome=RUNNING._replace(user_attrs=user_attrs), system_attrs=system_attrs
    )


def roll_back_attempt(transaction: Transaction, study: StudyKey, trial_id: int) -> None:
    """Delete the intermediate values and attributes that the last attempt stored."""
    [trial] = read_trials(transaction, study, [trial_id])
    reset = reset_trial(trial)
    for table in (STEPS, TRIAL_USER_ATTRS):
        transaction.execute(table.delete().filter_by(trial_id=trial_id))
    for key in trial.system_attrs.keys() - reset.system_attrs.keys():
        transaction.execute(TRIAL_SYSTEM_ATTRS.delete().filter_by(trial_id=trial_id, key=key))
    outcome = reset.outcome._replace(state=trial.outcome.state)
    write_trials(transaction, study, [reset._replace(outcome=outcome)], replace=True)
