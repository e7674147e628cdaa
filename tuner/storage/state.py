"""A study's row in `tuner_studies`, and the lock that serializes every change to a study."""

from typing import Literal, NamedTuple

from tuner.errors import StorageError
from tuner.storage.sql.database import Transaction
from tuner.storage.sql.tables import MANAGED_STUDIES
from tuner.storage.trials.rows import StudyKey

StopReason = Literal["budget", "timeout", "plateau", "exhausted", "stopped", "failed"]


class StudyDeletedError(StorageError):
    """The study was deleted or renamed while it was in use."""


class StudyState(NamedTuple):
    now: float
    """The database time at which the row was read."""
    budget: int | None
    timeout: float | None
    plateau: int | None
    trial_timeout: float | None
    submitted: bool
    revision: int
    """Incremented when the study is reopened or its blobs change."""
    initial_finished_count: int
    """The number of finished trials when the study was last opened."""
    start_time: float | None
    """The time of the first claim since the study was last opened."""
    draw_count: int
    """The number of positions allocated in the study's random stream."""
    unbatched_until: int
    """After a worker crash, batches are disabled until this many trials have finished."""
    stop_reason: StopReason | None
    has_result: bool
    problem: str | None

    @property
    def seconds_left(self) -> float | None:
        if self.timeout is None or self.start_time is None:
            return self.timeout
        return max(0.0, self.start_time + self.timeout - self.now)


# The SQL expression for each field of StudyState.
_COLUMNS = (
    *("{now}", "budget", "timeout", "plateau", "trial_timeout", "submitted", "revision"),
    *("opened_with", "began", "draws", "alone_until", "ending", "has_result", "problem"),
)
_READ_STATE = f"SELECT {', '.join(_COLUMNS)} FROM {MANAGED_STUDIES} WHERE id = :study"


def read_state(transaction: Transaction, study: StudyKey, *, lock: bool = False) -> StudyState:
    """Read the study's row. With `lock`, hold the study lock until the transaction ends."""
    if lock and not transaction.is_sqlite:
        # Stock Optuna locks the same row to add a trial. A statement's snapshot precedes its wait
        # for the lock, so the state is read by a second statement.
        sql = "SELECT FROM studies WHERE study_id = :id FOR UPDATE"
        transaction.execute(sql, id=study.study_id)
    if not (rows := transaction.fetch_rows(_READ_STATE, study=study.id)):
        raise StudyDeletedError(f"study {study.name!r} was deleted or renamed while in use.")
    state = StudyState._make(rows[0])
    if lock and (step := transaction.clock.detect_step(study.id, state.now, state.start_time)):
        # A forward step would expire all leases and the timeout, and a backward one extend them.
        sql = "UPDATE tuner_workers SET renewed = {now} WHERE study = :study"
        transaction.execute(sql, study=study.id)
        return update_state(transaction, study, state, state._replace(start_time=step.start_time))
    return state


def update_state(
    transaction: Transaction, study: StudyKey, old: StudyState, new: StudyState
) -> StudyState:
    """Write the fields in which `new` differs from `old`, and return `new`."""
    values = zip(_COLUMNS, old, new, strict=True)
    if changes := {column: value for column, old_value, value in values if value != old_value}:
        assignments = ", ".join(f"{column} = :{column}" for column in changes)
        sql = f"UPDATE tuner_studies SET {assignments} WHERE id = :id"
        transaction.execute(sql, id=study.id, **changes)
    return new
