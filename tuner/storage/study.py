"""Reading and changing one stored study."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import optuna
import sqlalchemy as sa

from tuner.identity import EXPERIMENT, find_fingerprint_differences
from tuner.storage.attributes import read_attributes, read_directions, write_attributes
from tuner.storage.base_store import BaseStore
from tuner.storage.blobs import read_blob, write_blobs
from tuner.storage.definition import ExperimentConflictError
from tuner.storage.deletion import delete_study, erase_deleted_rows
from tuner.storage.optuna_adapter import StudySnapshot
from tuner.storage.sql.database import Transaction
from tuner.storage.sql.tables import STUDY_SYSTEM_ATTRS, STUDY_USER_ATTRS, TRIALS
from tuner.storage.state import StopReason, StudyState, read_state, update_state
from tuner.storage.status import StudyStatus, read_status
from tuner.storage.trials.reader import TrialReader
from tuner.storage.trials.rows import StudyKey, TrialRow
from tuner.storage.workers import leases
from tuner.storage.workers.leases import WorkerIdentity, WorkerRecord
from tuner.storage.workers.worker_session import WorkerSession
from tuner.trials import TrialRecord

type FinalizationClaim = Literal["granted", "busy", "done", "open"]


class StoredStudy:
    """A study in a database. Every method raises `StudyDeletedError` once it is deleted."""

    def __init__(self, store: BaseStore, key: StudyKey) -> None:
        self.store = store
        self.key = key
        self.name = key.name
        self._reader = TrialReader(store.database, key)
        self.directions = self._read(read_directions, key.study_id)
        experiment = self.get_system_attrs()[EXPERIMENT]
        self.seed: int = experiment["seed"]
        self.fingerprint: dict[str, str] = experiment["fingerprint"]

    def require_fingerprint(self, fingerprint: Mapping[str, str]) -> None:
        if differences := find_fingerprint_differences(self.fingerprint, fingerprint):
            raise ExperimentConflictError.from_differences(self.name, differences)

    def get_state(self) -> StudyState:
        return self.store.database.read(lambda transaction: read_state(transaction, self.key))

    def get_status(self) -> StudyStatus:
        return self.store.database.read(lambda transaction: read_status(transaction, self.key))

    def get_trials(self) -> list[TrialRow]:
        query = sa.select(TRIALS.c.trial_id).filter_by(study_id=self.key.study_id)
        return self._reader.read_trials(self._read(Transaction.fetch_column, query))

    def get_records(self) -> list[TrialRecord]:
        return self.take_snapshot().records

    def get_blob(self, name: str) -> bytes | None:
        return self._read(read_blob, self.key, name)

    def put_blobs(self, blobs: Mapping[str, bytes]) -> None:
        self._write(lambda transaction: write_blobs(transaction, self.key, blobs, is_result=False))

    def get_user_attrs(self) -> dict[str, Any]:
        return self._read(read_attributes, STUDY_USER_ATTRS, self.key.study_id)

    def get_system_attrs(self) -> dict[str, Any]:
        return self._read(read_attributes, STUDY_SYSTEM_ATTRS, self.key.study_id)

    def set_user_attrs(self, attributes: Mapping[str, Any]) -> None:
        self._write(write_attributes, STUDY_USER_ATTRS, self.key.study_id, attributes)

    def set_system_attrs(self, attributes: Mapping[str, Any]) -> None:
        self._write(write_attributes, STUDY_SYSTEM_ATTRS, self.key.study_id, attributes)

    def set_default_system_attr(self, key: str, value: Any) -> Any:
        """Set the attribute `key` unless it exists, and return the stored value."""

        def set_default(transaction: Transaction) -> Any:
            if key not in read_attributes(transaction, STUDY_SYSTEM_ATTRS, self.key.study_id):
                write_attributes(transaction, STUDY_SYSTEM_ATTRS, self.key.study_id, {key: value})
            return read_attributes(transaction, STUDY_SYSTEM_ATTRS, self.key.study_id)[key]

        return self._write(set_default)

    def take_snapshot(self) -> StudySnapshot:
        user_attrs, system_attrs = self.get_user_attrs(), self.get_system_attrs()
        return StudySnapshot(
            self.name, self.directions, user_attrs, system_attrs, self.get_trials()
        )

    def to_optuna(self) -> optuna.Study:
        """Return a study on the database, or a copy in memory if the database is temporary."""
        if self.store.is_temporary:
            return self.take_snapshot().to_optuna()
        return optuna.Study(self.name, self.store.make_optuna_storage())

    def stop(self, reason: StopReason = "stopped") -> None:
        """Grant no more claims. The results of running trials are still stored."""

        def stop_study(transaction: Transaction) -> None:
            leases.reap_lost_workers(transaction, self.key)
            if (state := read_state(transaction, self.key)).stop_reason is None:
                update_state(transaction, self.key, state, state._replace(stop_reason=reason))

        self._write(stop_study)

    def delete(self) -> None:
        self._write(delete_study, self.key.study_id)
        erase_deleted_rows(self.store.database)

    def set_problem(self, problem: str | None) -> None:
        """Store the reason that a worker cannot run the study, which its status then shows."""
        self._write(lambda transaction: self._update_state(transaction, problem=problem))

    def create_session(self, identity: WorkerIdentity) -> WorkerSession:
        return WorkerSession(self.store.database, self.key, identity, self._reader)

    def list_workers(self) -> list[WorkerRecord]:
        return self._read(leases.list_workers, self.key)

    def deregister_workers(self, predicate: Callable[[WorkerRecord], bool]) -> None:
        """Deregister the workers that match `predicate`, without counting a crash."""

        def deregister(transaction: Transaction) -> None:
            for worker in filter(predicate, leases.list_workers(transaction, self.key)):
                leases.deregister_worker(transaction, self.key, worker)

        self._write(deregister)

    def fail_claim(self, worker: WorkerRecord, reason: str) -> bool:
        """Fail the trial of `worker` and deregister it. Return False if its claim has ended."""

        def reap(transaction: Transaction) -> bool:
            workers = leases.list_workers(transaction, self.key)
            if is_held := any(current.token == worker.token for current in workers):
                leases.reap_worker(transaction, self.key, worker, reason)
            return is_held

        return self._write(reap)

    def claim_finalization(self, identity: WorkerIdentity) -> FinalizationClaim:
        """Request the exclusive right to compute the result of a stopped study."""

        def claim(transaction: Transaction) -> FinalizationClaim:
            state = read_state(transaction, self.key)
            if state.stop_reason is None or state.has_result:
                return "done" if state.has_result else "open"
            workers = leases.reap_lost_workers(transaction, self.key, identity.id)
            finalizer_ids = [worker.id for worker in workers if worker.role == "finisher"]
            if not finalizer_ids and not leases.count_claimed(workers):
                leases.register_worker(transaction, self.key, identity)
                return "granted"
            return "granted" if identity.id in finalizer_ids else "busy"

        return self._write(claim)

    def commit_result(self, identity: WorkerIdentity, blobs: Mapping[str, bytes]) -> bool:
        """Store the result. Return False if the claim has expired or the study was reopened."""

        def commit(transaction: Transaction) -> bool:
            if not transaction.execute("DELETE FROM tuner_workers WHERE id = :id", id=identity.id):
                return False
            write_blobs(transaction, self.key, blobs, is_result=True)
            self._update_state(transaction, has_result=True, problem=None)
            return True

        return self._write(commit)

    def _update_state(self, transaction: Transaction, **changes: Any) -> None:
        state = read_state(transaction, self.key)
        update_state(transaction, self.key, state, state._replace(**changes))

    def _read[T, *Ts](self, operation: Callable[[Transaction, *Ts], T], *args: *Ts) -> T:
        def check_and_read(transaction: Transaction) -> T:
            read_state(transaction, self.key)
            return operation(transaction, *args)

        return self.store.database.read(check_and_read)

    def _write[T, *Ts](self, operation: Callable[[Transaction, *Ts], T], *args: *Ts) -> T:
        def lock_and_write(transaction: Transaction) -> T:
            read_state(transaction, self.key, lock=True)
            return operation(transaction, *args)

        return self.store.database.write(lock_and_write)
