"""An incremental index of a study's trials, whose update cost is independent of the study's size.

Stock Optuna and the dashboard also write trials, so the index reads Optuna's table. Like Optuna's
cached storage, it assumes that ids appear in order and that finished trials are immutable.
"""

from collections.abc import Sequence
from heapq import nsmallest

from optuna.trial import TrialState

from tuner.storage.sql.database import Transaction
from tuner.storage.trials.rows import StudyKey, TrialRow

_QUEUE_WINDOW = 32
_PAGE_SIZE = 10_000
"""Reading in pages keeps a transaction on a large study within the idle timeout."""

# The `+ 0` and the upper bound make both query planners use the primary key; the index on study_id
# would scan the whole study. A join is quadratic on PostgreSQL until it has statistics of a study.
# The key is NULL for a trial that no worker has claimed, and '' for a claimed one without a key.
_STATES = """SELECT t.trial_id, state, (
        SELECT coalesce(key, '') FROM tuner_trials x
        WHERE x.study = :study AND x.trial_id = t.trial_id)
    FROM trials t WHERE study_id + 0 = :study_id AND"""
_NEW_STATES = f"""{_STATES} t.trial_id > :last AND t.trial_id < 2147483647
    ORDER BY t.trial_id LIMIT {_PAGE_SIZE}"""
_STATES_BY_ID = f"{_STATES} t.trial_id IN :ids"


class TrialIndex:
    def __init__(self, study: StudyKey) -> None:
        self._parameters = {"study": study.id, "study_id": study.study_id}
        self._last_id = 0
        self._never_claimed_ids: set[int] = set()
        self.finished_count = 0
        self.running_ids: set[int] = set()
        self.waiting_ids: set[int] = set()
        self.keys: set[str] = set()
        self.changed_ids: set[int] = set()
        """Trials that other writers have added or changed since the session last fetched them."""

    @property
    def size(self) -> int:
        return self.finished_count + len(self.running_ids) + len(self.waiting_ids)

    def refresh(self, transaction: Transaction) -> None:
        parameters = self._parameters
        active_ids = self.running_ids | (self.waiting_ids - self._never_claimed_ids)
        # Queued trials are claimed in order, so only the front of the queue can have changed.
        while window := nsmallest(_QUEUE_WINDOW, self._never_claimed_ids):
            self._apply_rows(transaction.fetch_by_ids(_STATES_BY_ID, window, **parameters))
            if window[-1] in self._never_claimed_ids:
                break
        self._apply_rows(transaction.fetch_by_ids(_STATES_BY_ID, active_ids, **parameters))
        while rows := transaction.fetch_rows(_NEW_STATES, last=self._last_id, **parameters):
            self._apply_rows(rows)
            if len(rows) < _PAGE_SIZE:
                break

    def apply_writes(self, trials: Sequence[TrialRow]) -> None:
        """Index `trials`, which this session has written."""
        for trial in trials:
            self._set_state(trial.id, trial.outcome.state, trial.key)

    def _apply_rows(self, rows: Sequence[tuple[int, str, str | None]]) -> None:
        for trial_id, state, key in sorted(rows):
            # Another worker may have claimed and released the trial since the last refresh.
            was_claimed = key is not None and trial_id in self._never_claimed_ids
            if state != "WAITING" or trial_id not in self.waiting_ids or was_claimed:
                self.changed_ids.add(trial_id)
            self._set_state(trial_id, TrialState[state], key)
            if state == "WAITING" and key is None:
                self._never_claimed_ids.add(trial_id)

    def _set_state(self, trial_id: int, state: TrialState, key: str | None) -> None:
        if trial_id > self._last_id:
            self._last_id = trial_id
        else:
            for unfinished_ids in (self.running_ids, self.waiting_ids, self._never_claimed_ids):
                unfinished_ids.discard(trial_id)
        if state is TrialState.WAITING:
            self.waiting_ids.add(trial_id)
        elif state is TrialState.RUNNING:
            self.running_ids.add(trial_id)
        else:
            self.finished_count += 1
        if key:
            self.keys.add(key)
