"""The claim and commit protocol, through which all of a worker's trials reach the database.

One transaction, under the study lock, commits the previous claim and grants the next. Results are
written only while their claim's token is in the database, and the same transaction removes the
token. A result is therefore written once, however often the transaction is retried.
"""

import json
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tuner.storage.sql.database import Database, Transaction
from tuner.storage.sql.tables import CLAIMS
from tuner.storage.state import StopReason, StudyState, read_state, update_state
from tuner.storage.trials.reader import TrialReader
from tuner.storage.trials.rows import UNSAVED, StudyKey, TrialRow, allocate_trial_ids, write_trials
from tuner.storage.trials.trial_index import TrialIndex
from tuner.storage.workers import leases
from tuner.storage.workers.leases import WorkerIdentity, WorkerRecord

# Checking each worker's process costs more than the rest of a transaction.
_PID_CHECK_SECONDS_PER_WORKER = 0.2


class ClaimRequest(NamedTuple):
    """A request for one `trial`, which is stored as RUNNING, or else for a batch of `size`."""

    trial: TrialRow | None = None
    """A trial that has an id comes from the queue."""
    size: int = 1
    keys: Sequence[str] = ()
    """Keys of parameter sets, which are granted only if no trial or claim has them."""
    is_started: bool = False
    """The trial has already started, as part of the batch that is being committed."""


class Claim(NamedTuple):
    token: str
    trial: TrialRow | None
    size: int
    keys: Sequence[str]
    position: int
    """The index of its first trial in the study's random stream."""


class WorkerSession:
    """One worker's access to one study. Its attributes are as of its latest transaction."""

    state: StudyState

    def __init__(
        self, database: Database, study: StudyKey, identity: WorkerIdentity, reader: TrialReader
    ) -> None:
        self._database = database
        self._study = study
        self._identity = identity
        self._reader = reader
        self._results: list[TrialRow] = []
        self._written_trials: list[TrialRow] = []
        self._batch_keys: dict[str, set[str]] = {}
        """The keys in other workers' batches, by claim token."""
        self._clock_offset = 0.0
        self._next_pid_check = 0.0
        self.trial_index = TrialIndex(study)
        self.other_workers: list[WorkerRecord] = []
        self.claim: Claim | None = None
        self.dropped_count = 0
        """The number of results that were discarded because their claim had been reaped."""
        self.busy_seconds = 0.0
        """The total duration of this session's transactions."""

    @property
    def results(self) -> list[TrialRow]:
        """A copy of the finished trials of the current claim, which the next commit writes."""
        return self._results.copy()

    @property
    def is_deregistered(self) -> bool:
        supervisor_id = self._identity.supervisor_id
        other_ids = (worker.id for worker in self.other_workers)
        return supervisor_id is not None and supervisor_id not in other_ids

    @property
    def remaining_budget(self) -> int | None:
        """The number of trials in the budget that are neither finished nor claimed."""
        return self._get_capacity(self.claim.size if self.claim else 0)

    @property
    def rank(self) -> int:
        """This worker's index among the study's workers, in the order of their ids."""
        own_id = self._identity.id
        return sum(worker.role == "worker" and worker.id < own_id for worker in self.other_workers)

    def is_taken(self, key: object) -> bool:
        batches = self._batch_keys.values()
        return key in self.trial_index.keys or any(key in keys for keys in batches)

    def get_time(self) -> float:
        """Return the database time, which is the same for workers whose clocks differ."""
        return time.monotonic() + self._clock_offset

    def add_results(self, rows: Sequence[TrialRow]) -> None:
        """Buffer finished trials of the current claim until the next commit."""
        self._results += rows

    def commit_and_claim(
        self, request: ClaimRequest | None = None, stop_reason: StopReason | None = None
    ) -> None:
        """Commit `results`, release the claim, and grant `request` if the study allows it.

        `stop_reason` proposes a reason to stop the study.
        """
        version = self._get_version() if stop_reason else None

        def commit(transaction: Transaction, own: WorkerRecord | None) -> tuple[Claim | None, int]:
            if own is None and not self.is_deregistered:
                leases.register_worker(transaction, self._study, self._identity)
            old_state = self.state
            is_held = self._write_results(transaction, own)
            is_current = version == self._get_version() and not self._results
            self._update_stop_reason(stop_reason, is_current=is_current)
            claim = self._grant_claim(transaction, request, is_held) if request else None
            if claim is None and own is not None and own.token is not None:
                transaction.execute("DELETE FROM tuner_claims WHERE worker = :id", id=own.id)
            update_state(transaction, self._study, old_state, self.state)
            if claim is None and not self._results:
                self._next_pid_check = 0.0  # The worker may be waiting for a dead process.
            return claim, 0 if is_held else len(self._results)

        self.claim, dropped_count = self._run_locked(commit)
        self._results = []
        self.dropped_count += dropped_count

    def close(self) -> None:
        """Commit `results`, release the claim, and deregister the worker."""

        def commit(transaction: Transaction, own: WorkerRecord | None) -> None:
            old_state = self.state
            self._write_results(transaction, own)
            self._update_stop_reason(None, is_current=False)
            update_state(transaction, self._study, old_state, self.state)
            if own is not None:
                leases.deregister_worker(transaction, self._study, own._replace(trial_id=None))

        self._run_locked(commit)
        self.claim, self._results, self._next_pid_check = None, [], 0.0

    def publish_trial(self, trial: TrialRow) -> None:
        """Store the parameters, attributes and intermediate values of the running `trial`."""

        def write(transaction: Transaction, own: WorkerRecord | None) -> None:
            if self._holds_claim(own):
                write_trials(transaction, self._study, [trial], replace=True)

        self._run_locked(write)

    def enqueue_trial(self, trial: TrialRow) -> TrialRow:
        """Add `trial` without a claim, as `Study.add_trial` does, and return it with its id."""
        return self._run_locked(lambda transaction, _: self._insert_trials(transaction, [trial])[0])

    def fetch_updates(self) -> list[TrialRow]:
        """Return the trials that were added or changed since the last call, sorted by id."""
        self._reader.cache_finished(self._written_trials)
        trials = {trial.id: trial for trial in self._written_trials}
        changed_ids = set(self.trial_index.changed_ids)
        if self.claim and self.claim.trial and self.claim.trial.id in self.trial_index.running_ids:
            changed_ids.discard(self.claim.trial.id)
            trials.setdefault(self.claim.trial.id, self.claim.trial)
        # Every worker reads every trial, so this runs outside the lock.
        trials.update((trial.id, trial) for trial in self._reader.read_trials(changed_ids))
        self._written_trials, self.trial_index.changed_ids = [], set()
        return [trials[trial_id] for trial_id in sorted(trials)]

    def _run_locked[T](self, operation: Callable[[Transaction, WorkerRecord | None], T]) -> T:
        """Call `operation` under the study lock, with this worker's record if it is registered."""
        is_retry = False

        def run_attempt(transaction: Transaction) -> T:
            nonlocal is_retry
            if is_retry:
                self._reset_index()
            is_retry = True
            self.state = read_state(transaction, self._study, lock=True)
            self._clock_offset = self.state.now - time.monotonic()
            return operation(transaction, self._synchronize(transaction))

        start_time = time.monotonic()
        try:
            return self._database.write(run_attempt)
        except BaseException:
            self._reset_index()
            raise
        finally:
            self.busy_seconds += time.monotonic() - start_time

    def _reset_index(self) -> None:
        """Discard the index after a transaction whose outcome is unknown."""
        self.trial_index, self._written_trials = TrialIndex(self._study), []

    def _synchronize(self, transaction: Transaction) -> WorkerRecord | None:
        """Read the workers, trials and batches. Return this worker's record."""
        own_id, now = self._identity.id, time.monotonic()
        if check_pids := now >= self._next_pid_check:
            self._next_pid_check = now + _PID_CHECK_SECONDS_PER_WORKER * len(self.other_workers)
        workers = leases.reap_lost_workers(transaction, self._study, own_id, check_pids=check_pids)
        self.other_workers = others = [worker for worker in workers if worker.id != own_id]
        self.trial_index.refresh(transaction)
        tokens = {worker.token for worker in others if worker.token and worker.trial_id is None}
        if new_tokens := tokens - self._batch_keys.keys():
            sql = "SELECT token, keys FROM tuner_claims WHERE study = :study"
            for token, keys in transaction.fetch_rows(sql, study=self._study.id):
                if token in new_tokens:
                    self._batch_keys[token] = set(json.loads(keys or "[]"))
        self._batch_keys = {token: self._batch_keys[token] for token in tokens}
        return next((worker for worker in workers if worker.id == own_id), None)

    def _holds_claim(self, own: WorkerRecord | None) -> bool:
        if self.claim is None or own is None or own.token != self.claim.token:
            return False
        # The dashboard can finish a running trial.
        return own.trial_id is None or own.trial_id in self.trial_index.running_ids

    def _write_results(self, transaction: Transaction, own: WorkerRecord | None) -> bool:
        """Write the results if the claim is still held, and return whether it is."""
        is_held = self._holds_claim(own)
        if own is not None and own.token is not None and not (is_held and self._results):
            leases.release_claim(transaction, self._study, own)
            self.trial_index.refresh(transaction)
        if not is_held or self.claim is None:
            return False
        if self.claim.trial is None:
            self._insert_trials(transaction, self._results)
        else:
            self._write_trials(transaction, self._results)
        if self.state.draw_count == self.claim.position + self.claim.size:
            # Release unused positions, so that a single worker's draws do not depend on timing.
            self.state = self.state._replace(draw_count=self.claim.position + len(self._results))
        return True

    def _get_version(self) -> tuple[int, int, int]:
        return self.state.revision, self.trial_index.finished_count, self.trial_index.size

    def _update_stop_reason(self, reason: StopReason | None, *, is_current: bool) -> None:
        state = self.state
        if state.stop_reason is not None:
            return
        # These reasons derive from the trial history, so any later or pending trial voids them.
        is_final = is_current and not leases.count_claimed(self.other_workers)
        if reason in ("exhausted", "plateau") and not is_final:
            reason = None
        if state.budget is not None and self.trial_index.finished_count >= state.budget:
            reason = "budget"
        elif state.seconds_left == 0:
            reason = reason or "timeout"
        self.state = state._replace(stop_reason=reason)

    def _grant_claim(
        self, transaction: Transaction, request: ClaimRequest, is_held: bool
    ) -> Claim | None:
        size, keys, trial, state = request.size, request.keys, request.trial, self.state
        if not (is_held if request.is_started else self._can_start(request)):
            return None
        if trial is not None:
            trial = trial._replace(start=trial.start if request.is_started else state.now)
            write = self._insert_trials if trial.id == UNSAVED else self._write_trials
            [trial] = write(transaction, [trial])
        else:
            size = min(size, self._get_capacity() or size)
            if keys:
                keys = [key for key in keys if not self.is_taken(key)][:size]
                if not (size := len(keys)):
                    return None
        claim = Claim(leases.generate_id(), trial, size, keys, state.draw_count)
        start_time = state.start_time or state.now
        self.state = state._replace(draw_count=state.draw_count + size, start_time=start_time)
        trial_id, keys_json = trial.id if trial else None, json.dumps(keys) if keys else None
        row = self._identity.id, self._study.id, claim.token, size, trial_id, keys_json, state.now
        transaction.insert_rows(CLAIMS, [row], replace=True)
        return claim

    def _get_capacity(self, own_claim_size: int = 0) -> int | None:
        if self.state.budget is None:
            return None
        claimed_count = leases.count_claimed(self.other_workers) + own_claim_size
        return max(0, self.state.budget - self.trial_index.finished_count - claimed_count)

    def _can_start(self, request: ClaimRequest) -> bool:
        index = self.trial_index
        if self.state.stop_reason or self.is_deregistered or self._get_capacity() == 0:
            return False
        if request.trial is None:
            return not index.waiting_ids and index.finished_count >= self.state.unbatched_until
        if request.trial.id != min(index.waiting_ids, default=UNSAVED):
            return False
        is_stale = request.trial.id in index.changed_ids
        return not is_stale and not any(self.is_taken(key) for key in request.keys)

    def _insert_trials(self, transaction: Transaction, rows: list[TrialRow]) -> list[TrialRow]:
        ids = allocate_trial_ids(transaction, len(rows)) if rows else ()
        # This runs for every trial, and a slice is several times faster than `_replace`.
        numbered = [
            TrialRow._make((*row[:-2], id_, number))
            for number, (row, id_) in enumerate(zip(rows, ids, strict=True), self.trial_index.size)
        ]
        return self._write_trials(transaction, numbered, replace=False)

    def _write_trials(
        self, transaction: Transaction, rows: list[TrialRow], *, replace: bool = True
    ) -> list[TrialRow]:
        write_trials(transaction, self._study, rows, replace=replace)
        self.trial_index.apply_writes(rows)
        self._written_trials += rows
        return rows
