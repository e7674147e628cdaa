"""Run a study until it ends, in this process or in a pool of workers."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import cloudpickle  # type: ignore[import-untyped]
from threadpoolctl import threadpool_limits

from tuner.errors import InvalidInputError, Option, TunerError
from tuner.runner.history import StudyHistory
from tuner.runner.processes.heartbeat import HeartbeatProcess
from tuner.runner.processes.pools import Placement, Pool, create_pool, resolve_placement
from tuner.runner.processes.signals import Interrupted, handle_interrupts, raise_if_interrupted
from tuner.runner.progress import Callback, Progress, ProgressReporter
from tuner.runner.sampling import check_dependencies, register_pickling
from tuner.runner.task import Task, TaskLoader
from tuner.runner.worker import Worker, compute_poll_interval, ignore_storage_errors, join_study
from tuner.storage import DatabaseUrl, StopReason, Store, StoredStudy
from tuner.storage.trials.rows import StudyKey
from tuner.storage.workers import leases
from tuner.storage.workers.callback_cursor import CallbackCursor
from tuner.storage.workers.leases import WorkerIdentity
from tuner.storage.workers.process_identity import ProcessIdentity
from tuner.storage.workers.worker_session import WorkerSession
from tuner.trials import FAILURE, DeclaredObjective

logger = logging.getLogger(__name__)

_POLL_INTERVAL = 0.2


class AllTrialsFailedError(InvalidInputError):
    """Every trial of the study has failed."""


def run_study(
    study: StoredStudy,
    load_task: TaskLoader,
    *,
    n_jobs: int | None = 1,
    progress: Callable[[Progress], object] | None = None,
    callbacks: Sequence[Callback] = (),
    in_process_task: Task | None = None,
    isolated: bool = False,
    lease: float = leases.DEFAULT_LEASE_SECONDS,
) -> StopReason:
    """Run trials until `study` has ended and has no running trial. Return why it ended.

    `progress` and `callbacks` are called in this process. With an `in_process_task`, whose trials
    must not be able to crash, this process is one of the workers, so a short study does not wait
    for others to start. With `isolated`, even a single worker runs in a killable child process.
    """
    has_timeout = study.get_state().trial_timeout is not None
    placement = resolve_placement(n_jobs, must_be_killable=isolated or has_timeout)
    supervisor = _Supervisor(study, ProgressReporter(progress, callbacks), lease, has_timeout)
    try:
        # An in-memory database has no heartbeat process to enforce SIGTERM, and nothing to save.
        with handle_interrupts(sigterm=not study.store.database_url.in_memory):
            if placement.in_this_process:
                history = supervisor.run_in_process(in_process_task or load_task(study))
            else:
                history = supervisor.run_in_pool(load_task, placement, in_process_task)
    except Interrupted as interruption:
        raise Interrupted(interruption.signal, _format_resume_hint(study)) from None
    supervisor.reporter.report(history, force=True)
    if 0 < (count := len(history.records)) == history.failed_count:
        last = history.records[-1]
        reason = last.outcome.user_attrs.get(FAILURE, "no reason was recorded")
        message = f"all {count} trials failed. The last, with {dict(last.params)}: {reason}"
        raise AllTrialsFailedError(message) from supervisor.first_error
    assert supervisor.stop_reason is not None
    return supervisor.stop_reason


@dataclass
class _Supervisor:
    study: StoredStudy
    reporter: ProgressReporter
    lease: float
    has_trial_timeout: bool
    stop_reason: StopReason | None = None
    first_error: Exception | None = None
    _finished_count: int = 0
    _crash_count: int = 0
    """Worker crashes since a trial last finished."""

    def run_in_process(self, task: Task) -> StudyHistory:
        url = self.study.store.database_url
        with HeartbeatProcess(url, self.lease, enforces_sigterm=True) as heartbeat:
            worker = Worker(self.study, task, heartbeat.create_identity("worker"))
            worker.has_callbacks = bool(self.reporter.callbacks)

            def should_continue() -> bool:
                heartbeat.restart_if_dead()
                self.reporter.report(worker.history)
                return True

            worker.run_trials(should_continue)
            while not self._check_completion(worker.session):
                # Other workers still have running trials, or the study was reopened.
                time.sleep(_POLL_INTERVAL)
                worker.run_trials(should_continue)
        self.first_error = worker.executor.first_error
        return worker.history

    def run_in_pool(
        self, load_task: TaskLoader, placement: Placement, in_process_task: Task | None
    ) -> StudyHistory:
        study, url = self.study, self.study.store.database_url
        if url.in_memory:
            raise InvalidInputError(
                t"workers cannot share an in-memory database. Pass a file as {Option('storage')}."
            )
        if isinstance(task := in_process_task or load_task, Task):
            check_dependencies(task.sampler)
            register_pickling(task.sampler)
            if isinstance(task.objective, DeclaredObjective):
                task.objective.warm_up()
        is_local, has_callbacks = placement.backend is None, bool(self.reporter.callbacks)
        has_timeout = is_local and self.has_trial_timeout
        heartbeat = HeartbeatProcess(
            url, self.lease, has_children=is_local, enforces_timeout=has_timeout
        )
        identity = heartbeat.create_identity("supervisor")
        pickled_loader = _pickle_loader(load_task)
        job = _WorkerJob(url, study.key, identity, is_local, has_callbacks, pickled_loader)
        with heartbeat, ExitStack() as stack:
            cursor = None
            if has_callbacks:
                cursor = CallbackCursor(study.store.database, study.key, identity.id)
            history = StudyHistory(study, identity)
            # On exit, in reverse: signal the workers, wait for their commits, release their claims.
            stack.callback(self._clean_up, identity, cursor)
            pool = stack.enter_context(create_pool(job, placement))
            stack.enter_context(join_study(history))
            self.reporter.report(history)
            if in_process_task and is_local and not (has_timeout or has_callbacks):
                pool.size -= 1
                self._run_as_worker(in_process_task, pool, heartbeat)
            self._monitor_study(history, pool, heartbeat, cursor)
        return history

    def _run_as_worker(self, task: Task, pool: Pool[None], heartbeat: HeartbeatProcess) -> None:
        worker = Worker(self.study, task, heartbeat.create_identity("worker"))

        def should_continue() -> bool:
            self.reporter.report(worker.history)
            heartbeat.restart_if_dead()
            self._maintain_pool(pool, worker.session, timeout=0)
            return True

        worker.run_trials(should_continue, wait=False)

    def _monitor_study(
        self,
        history: StudyHistory,
        pool: Pool[None],
        heartbeat: HeartbeatProcess,
        cursor: CallbackCursor | None,
    ) -> None:
        session, last_result_time, poll_interval = history.session, time.monotonic(), _POLL_INTERVAL
        while True:
            raise_if_interrupted()
            session.commit_and_claim()
            history.synchronize()
            self.reporter.report(history)
            if self._check_completion(session):
                return
            if cursor:
                # After `report`, so that a callback's stop is stored before any worker proceeds.
                cursor.advance_to(session.trial_index.finished_count)
                if session.trial_index.finished_count > self._finished_count:
                    last_result_time = time.monotonic()
                poll_interval = compute_poll_interval(time.monotonic() - last_result_time)
            heartbeat.restart_if_dead()
            self._maintain_pool(pool, session, poll_interval)

    def _maintain_pool(self, pool: Pool[None], session: WorkerSession, timeout: float) -> None:
        """Start any missing workers, then wait up to `timeout` seconds for one to exit."""
        if session.trial_index.finished_count > self._finished_count:
            self._crash_count, self._finished_count = 0, session.trial_index.finished_count
        if not session.state.stop_reason:
            pool.start_workers()
        for crash in filter(None, pool.wait(timeout)):
            logger.warning("study %r: a worker died, and will be replaced", self.study.name)
            self._crash_count += 1
            # A trial that crashes its worker fails, which resets the count, before this limit.
            if self._crash_count > (leases.MAX_CRASH_COUNT + 2) * pool.size:
                raise TunerError(f"workers keep dying before any trial finishes: {crash}")

    def _check_completion(self, session: WorkerSession) -> bool:
        """Update `stop_reason`. Return whether the study has ended and has no claimed trial."""
        self.stop_reason = session.state.stop_reason
        return self.stop_reason is not None and not leases.count_claimed(session.other_workers)

    def _clean_up(self, identity: WorkerIdentity, cursor: CallbackCursor | None) -> None:
        with ignore_storage_errors(self.study.store):
            try:
                self.study.deregister_workers(lambda worker: worker.supervisor_id == identity.id)
            finally:
                if cursor:
                    cursor.delete_row()


@dataclass(frozen=True, eq=False)  # joblib's Dask backend hashes its tasks.
class _WorkerJob:
    """The joblib task. It holds only configuration, and can be run any number of times."""

    url: DatabaseUrl
    study_key: StudyKey
    supervisor: WorkerIdentity
    is_child: bool
    """Whether it runs in a child of the supervisor, and so shares its heartbeat process."""
    has_callbacks: bool
    pickled_loader: bytes = field(repr=False)
    caller: ProcessIdentity = field(default_factory=ProcessIdentity.from_current_process)

    def __call__(self) -> None:
        if self.url.path and not self.caller.shares_this_machine:
            message = "workers on other machines cannot use SQLite. Use PostgreSQL."
            raise InvalidInputError(message, field="storage")
        with suppress(Interrupted), ExitStack() as stack:
            store = stack.enter_context(Store(self.url, create=False, wait=self.is_child))
            study, supervisor = StoredStudy(store, self.study_key), self.supervisor
            task = cloudpickle.loads(self.pickled_loader)(study)
            heartbeat = None
            if not self.is_child and ProcessIdentity.from_current_process() != self.caller:
                has_timeout = study.get_state().trial_timeout is not None
                heartbeat = stack.enter_context(
                    HeartbeatProcess(self.url, supervisor.lease, enforces_timeout=has_timeout)
                )
                stack.enter_context(threadpool_limits(1))
            heartbeat_id = heartbeat.id if heartbeat else supervisor.heartbeat_id
            identity = WorkerIdentity("worker", heartbeat_id, supervisor.lease, supervisor.id)
            worker = Worker(study, task, identity)
            if self.has_callbacks:
                worker.has_callbacks = True
                worker.callback_cursor = CallbackCursor(store.database, study.key, supervisor.id)

            def should_continue() -> bool:
                if heartbeat:
                    heartbeat.restart_if_dead()
                return True

            with handle_interrupts():
                worker.run_trials(should_continue)


def _pickle_loader(load_task: TaskLoader) -> bytes:
    try:
        return bytes(cloudpickle.dumps(load_task))
    except Exception as error:
        raise InvalidInputError(
            f"the objective, sampler or pruner cannot be sent to worker processes ({error}). "
            "Open files and connections inside the objective, or use one worker."
        ) from error


def _format_resume_hint(study: StoredStudy) -> str:
    if study.store.is_temporary:
        return "interrupted. Pass a storage to be able to resume a study."
    return (
        f"interrupted. Finished trials are stored: run again with study name {study.name!r} and "
        f"storage {study.store.url} to resume."
    )
