"""The loop that every worker runs: claim, evaluate and commit trials until the study ends."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tuner.errors import InvalidInputError, StorageError
from tuner.runner.batch_executor import BatchExecutor
from tuner.runner.batch_sizer import BatchSizer
from tuner.runner.history import StudyHistory
from tuner.runner.processes.signals import raise_if_interrupted
from tuner.runner.sampling import check_dependencies
from tuner.runner.task import Task
from tuner.runner.trial_executor import TrialExecutor
from tuner.storage import StopReason, StoredStudy
from tuner.storage.base_store import BaseStore
from tuner.storage.workers.callback_cursor import CallbackCursor
from tuner.storage.workers.leases import WorkerIdentity, count_claimed
from tuner.storage.workers.worker_session import Claim, ClaimRequest
from tuner.trials import MAX_INITIAL_FAILURES, DeclaredObjective

logger = logging.getLogger(__name__)

_MAX_BACKOFF_SECONDS = 0.5
_CLOSE_RETRY_TIMEOUT = 2.0
_MIN_POLL_INTERVAL = 0.002
_MAX_POLL_INTERVAL = 0.2
_CALLBACK_WAIT_TIMEOUT = 1.0


def compute_poll_interval(idle_seconds: float) -> float:
    """Back off in proportion to `idle_seconds`, so that polling adds at most 5% to a wait."""
    return min(max(idle_seconds / 20, _MIN_POLL_INTERVAL), _MAX_POLL_INTERVAL)


@contextmanager
def ignore_storage_errors(store: BaseStore, retry_timeout: float = 0) -> Iterator[None]:
    """Run best-effort cleanup. If the database is unavailable, lease expiry has the same effect."""
    with suppress(StorageError), store.database.override_retry_timeout(retry_timeout):
        yield


@contextmanager
def join_study(history: StudyHistory) -> Iterator[None]:
    """Register the session of `history`. On any exit, commit its results and release its claim."""
    try:
        history.session.commit_and_claim()
        history.synchronize()
        yield
    except BaseException:
        with ignore_storage_errors(history.study.store, _CLOSE_RETRY_TIMEOUT):
            history.session.close()
        raise
    history.session.close()


class Worker:
    has_callbacks = False
    """If set, each trial is committed before the next is claimed, so callbacks run in between."""
    callback_cursor: CallbackCursor | None = None
    """Set if the callbacks run in another process. Each trial then waits for them."""

    def __init__(self, study: StoredStudy, task: Task, identity: WorkerIdentity) -> None:
        check_dependencies(task.sampler)
        self.history = history = StudyHistory(study, identity, task.sampler, task.pruner)
        self.session = history.session
        self._sizer = BatchSizer()
        self._count_at_last_commit = 0
        self.executor: BatchExecutor | TrialExecutor
        if isinstance(objective := task.objective, DeclaredObjective):
            objective.warm_up()
            strategy = task.strategy or objective.make_default_strategy()
            self.executor = BatchExecutor(objective, strategy, history, self._sizer)
        elif task.strategy is None:
            self.executor = TrialExecutor(objective, history, self._sizer)
        else:
            message = "a strategy needs an objective from make_objective. Pass a sampler."
            raise InvalidInputError(message, field="strategy")

    def run_trials(self, should_continue: Callable[[], bool], *, wait: bool = True) -> int:
        """Run trials until the study ends or `should_continue` is false. Return their count.

        If other workers have claimed all remaining trials, `wait` to take over from any that die.
        """
        session, trial_count, idle_count = self.session, 0, 0
        with join_study(self.history):
            self._count_at_last_commit = session.trial_index.finished_count
            while should_continue() and not (session.state.stop_reason or session.is_deregistered):
                raise_if_interrupted()
                if not self._wait_for_callbacks():
                    self._commit_and_claim()  # Detects a supervisor that has died.
                    continue
                self._commit_and_claim(*self._plan_next_claim())
                if session.claim:
                    trial_count, idle_count = trial_count + self._run_claim(session.claim), 0
                elif (idle_count := idle_count + 1) > 2 and not session.state.stop_reason:
                    if not wait:
                        break
                    time.sleep(min(_MAX_BACKOFF_SECONDS, _MIN_POLL_INTERVAL * idle_count**2))
        self.history.synchronize()
        return trial_count

    def _wait_for_callbacks(self) -> bool:
        """Wait until the callbacks have processed this worker's last trial; False on timeout."""
        if self.callback_cursor is None:
            return True
        start = time.monotonic()
        while not self.callback_cursor.has_reached(self._count_at_last_commit):
            raise_if_interrupted()
            if (elapsed := time.monotonic() - start) > _CALLBACK_WAIT_TIMEOUT:
                return False
            time.sleep(compute_poll_interval(elapsed))
        return True

    def _plan_next_claim(self) -> tuple[ClaimRequest | None, StopReason | None]:
        history, state = self.history, self.session.state
        if history.has_cache and history.cache.stop_requested:
            return None, "stopped"
        if (
            history.failed_count
            == len(history.records)
            >= state.initial_finished_count + MAX_INITIAL_FAILURES
        ):
            return None, "failed"
        # Before the first feasible trial, `plateau` applies only if the study has no other limit.
        is_unbounded = state.budget is None and state.timeout is None
        has_baseline = history.best or (is_unbounded and history.min_violation is not None)
        if state.plateau and has_baseline and history.trials_since_improvement >= state.plateau:
            return None, "plateau"
        if self.session.remaining_budget == 0:
            return None, None
        request = self.executor.create_request(self._compute_claim_size())
        return request, "exhausted" if request is None and not history.pending_count else None

    def _compute_claim_size(self) -> int:
        session, history, state = self.session, self.history, self.session.state
        self._sizer.is_isolating_crash = session.trial_index.finished_count < state.unbatched_until
        self._sizer.apply_timeout(state.trial_timeout)
        if self.has_callbacks or history.failed_count == len(history.records):
            return 1
        size = self._sizer.batch_size
        if (remaining_budget := session.remaining_budget) is not None:
            worker_count = 1 + sum(other.role == "worker" for other in session.other_workers)
            size = min(size, remaining_budget // worker_count)
        if state.plateau:  # A batch must not run past the trial at which the study would end.
            claimed_count = count_claimed(session.other_workers)
            size = min(size, state.plateau - history.trials_since_improvement - claimed_count)
        return max(1, size)

    def _run_claim(self, claim: Claim) -> int:
        session = self.session
        start = time.monotonic() - session.busy_seconds
        self.executor.run_claim(claim)
        trial_count = len(session.results)
        self._sizer.record_batch(trial_count, time.monotonic() - session.busy_seconds - start)
        # After a slow trial, synchronize before sampling, to include other workers' results.
        can_defer_commit = self._sizer.has_fast_trials or not self.executor.samples_before_claim
        if claim.trial and can_defer_commit and not self.has_callbacks:
            self.history.add_trials(session.results)  # Committed with the next claim.
        else:
            self._commit_and_claim()
            self._count_at_last_commit = session.trial_index.finished_count
        return trial_count

    def _commit_and_claim(
        self, request: ClaimRequest | None = None, stop_reason: StopReason | None = None
    ) -> None:
        previous_count = self.session.dropped_count
        self.session.commit_and_claim(request, stop_reason)
        self.history.synchronize()
        if dropped_count := self.session.dropped_count - previous_count:
            message = "study %r: dropped %d result(s) of an expired or already committed claim"
            logger.warning(message, self.history.study.name, dropped_count)
