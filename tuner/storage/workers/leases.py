"""Registration of a study's workers, their leases, and recovery of their claims.

A worker holds at most one claim. A claim is either one trial with a RUNNING row, or a batch,
which reserves budget and parameter sets but has no trial rows until it is committed.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from optuna.trial import TrialState

from tuner.errors import StorageError
from tuner.storage.sql.database import Transaction
from tuner.storage.trials.attempts import roll_back_attempt
from tuner.storage.trials.rows import StudyKey, make_failure, read_trials, write_trials
from tuner.storage.workers.process_identity import ProcessIdentity

DEFAULT_LEASE_SECONDS = 60.0
MAX_CRASH_COUNT = 3

Role = Literal["worker", "supervisor", "finisher"]


def generate_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class WorkerIdentity:
    """The values with which a process registers in a study."""

    role: Role
    heartbeat_id: str
    """The heartbeat process that renews the lease."""
    lease: float = DEFAULT_LEASE_SECONDS
    supervisor_id: str | None = None
    """The worker stops when this supervisor is deregistered."""
    id: str = field(default_factory=generate_id)


class WorkerRecord(NamedTuple):
    id: str
    role: Role
    heartbeat_id: str
    supervisor_id: str | None
    process: ProcessIdentity
    is_expired: bool
    token: str | None
    """None if the worker holds no claim."""
    claim_size: int
    trial_id: int | None
    claim_age: float | None

    def is_lost(self) -> bool:
        return bool(self.is_expired) or self.process.is_known_dead()


def list_workers(transaction: Transaction, study: StudyKey) -> list[WorkerRecord]:
    # No lease can be renewed while the server is down, so leases restart when it does.
    sql = """SELECT id, role, keeper, supervisor, host, pid_space, pid, born,
            {now} > renewed + lease AND {now} > {server_start_time} + lease,
            token, coalesce(size, 0), trial_id, {now} - claimed
        FROM tuner_workers w LEFT JOIN tuner_claims c ON c.worker = w.id
        WHERE w.study = :study ORDER BY id"""
    workers = []
    # Every claim runs this loop, and a slice is cheaper than access by column name.
    for row in transaction.fetch_rows(sql, study=study.id):
        process = ProcessIdentity._make(row[4:8])
        if transaction.is_sqlite:
            process = process.with_current_host()
        workers.append(WorkerRecord._make((*row[:4], process, *row[8:])))
    return workers


def count_workers_by_study(transaction: Transaction) -> dict[str, int]:
    sql = """SELECT study, count(*) FROM tuner_workers
        WHERE role = 'worker' AND {now} <= renewed + lease GROUP BY study"""
    return dict(transaction.fetch_rows(sql))


def count_claimed(workers: Sequence[WorkerRecord]) -> int:
    return sum(worker.claim_size for worker in workers)


def require_single_machine(transaction: Transaction) -> None:
    """Reject a SQLite file that another machine is using: its WAL index is in shared memory."""
    if not transaction.is_sqlite:
        return
    sql = "SELECT host, pid_space, pid, born FROM tuner_workers WHERE {now} <= renewed + lease"
    for process in map(ProcessIdentity._make, transaction.fetch_rows(sql)):
        if not process.shares_this_machine:
            raise StorageError(
                f"a worker on {process.host!r} is using this SQLite file, and sharing one between "
                "machines can corrupt it. Use PostgreSQL to work from several machines."
            )


def register_worker(transaction: Transaction, study: StudyKey, identity: WorkerIdentity) -> None:
    require_single_machine(transaction)
    sql = """INSERT INTO tuner_workers
        (id, study, role, keeper, supervisor, lease, host, pid_space, pid, born, renewed)
        VALUES (:id, :study, :role, :heartbeat_id, :supervisor_id, :lease,
            :host, :pid_space, :pid, :start_time, {now})"""
    process = ProcessIdentity.from_current_process()
    transaction.execute(sql, study=study.id, **vars(identity), **process._asdict())


def renew_lease(transaction: Transaction, worker_id: str) -> None:
    transaction.execute("UPDATE tuner_workers SET renewed = {now} WHERE id = :id", id=worker_id)


def deregister_worker(transaction: Transaction, study: StudyKey, worker: WorkerRecord) -> None:
    """Remove `worker` and release its claim, without counting a crash."""
    release_claim(transaction, study, worker)
    transaction.execute("DELETE FROM tuner_workers WHERE id = :id", id=worker.id)


def release_claim(transaction: Transaction, study: StudyKey, worker: WorkerRecord) -> None:
    """Delete a claim that has no result, and return its trial, if any, to the queue."""
    transaction.execute("DELETE FROM tuner_claims WHERE worker = :id", id=worker.id)
    sql = """UPDATE trials SET state = 'WAITING', datetime_start = NULL
        WHERE trial_id = :id AND study_id = :study_id AND state = 'RUNNING'"""
    trial_id = worker.trial_id
    if trial_id is not None and transaction.execute(sql, id=trial_id, study_id=study.study_id):
        roll_back_attempt(transaction, study, trial_id)


def reap_worker(
    transaction: Transaction, study: StudyKey, worker: WorkerRecord, reason: str | None = None
) -> None:
    """Deregister a dead or unresponsive `worker`, and count a crash for its claim.

    With a `reason`, its trial fails immediately, instead of after `MAX_CRASH_COUNT` attempts.
    """
    if worker.trial_id is not None:
        condition = "WHERE study = :study AND trial_id = :id"
        key = {"study": study.id, "id": worker.trial_id}
        transaction.execute(f"UPDATE tuner_trials SET deaths = deaths + 1 {condition}", **key)
        crash_count = transaction.fetch_value(f"SELECT deaths FROM tuner_trials {condition}", **key)
        if reason or crash_count >= MAX_CRASH_COUNT:
            reason = reason or f"its worker died or stopped answering {crash_count} times"
            _fail_trial(transaction, study, worker.trial_id, reason)
    elif worker.claim_size:
        # Any trial of the batch may be the cause. Running as many one at a time identifies it.
        sql = """UPDATE tuner_studies SET alone_until =
            :size + (SELECT count(*) FROM trials WHERE study_id = :study_id) WHERE id = :study"""
        transaction.execute(sql, size=worker.claim_size, study=study.id, study_id=study.study_id)
    deregister_worker(transaction, study, worker)


def reap_lost_workers(
    transaction: Transaction, study: StudyKey, own_id: str | None = None, *, check_pids: bool = True
) -> list[WorkerRecord]:
    """Reap expired and dead workers, and return the others. Call under the study lock."""
    live_workers = []
    for worker in list_workers(transaction, study):
        if worker.id != own_id and (worker.is_lost() if check_pids else worker.is_expired):
            reap_worker(transaction, study, worker)
        else:
            live_workers.append(worker)
    return live_workers


def _fail_trial(transaction: Transaction, study: StudyKey, trial_id: int, reason: str) -> None:
    for trial in read_trials(transaction, study, [trial_id]):
        if trial.outcome.state == TrialState.RUNNING:
            now = transaction.fetch_value("SELECT {now}")
            failed = trial._replace(outcome=make_failure(reason), end=now)
            write_trials(transaction, study, [failed], replace=True)
