"""Run trials of a define-by-run objective, which calls `trial.suggest_*` for its parameters."""

import logging
import math
import traceback
from collections.abc import Callable
from functools import partial

from optuna import Trial, TrialPruned
from optuna.samplers import GridSampler
from optuna.trial import TrialState

from tuner.errors import StorageError, hide_passwords
from tuner.runner.batch_sizer import BatchSizer
from tuner.runner.history import EMPTY_TRIAL, StudyHistory
from tuner.runner.processes.signals import raise_if_interrupted
from tuner.runner.sampling import supports_batches
from tuner.runner.storage_cache import ActiveTrial, TrialProxy
from tuner.storage import ExperimentConflictError
from tuner.storage.trials.attempts import add_undo_record
from tuner.storage.trials.rows import UNSAVED, TrialRow
from tuner.storage.workers.worker_session import Claim, ClaimRequest
from tuner.trials import FAILURE

logger = logging.getLogger(__name__)

_MAX_FAILURE_WARNINGS = 5
_PUBLISH_INTERVAL = 1.0


class _ClaimLost(BaseException):
    """Unwinds the objective. As a `BaseException`, it passes through `except Exception`."""


class TrialExecutor:
    samples_before_claim = False
    first_error: Exception | None = None

    def __init__(
        self, objective: Callable[[Trial], object], history: StudyHistory, sizer: BatchSizer
    ) -> None:
        self._objective = objective
        self._history = history
        self._session = history.session
        self._cache = history.cache
        self._sizer = sizer
        self._can_batch = supports_batches(self._cache.study)
        self._row = EMPTY_TRIAL
        """Holds the id, number and start time of the active trial."""
        self._initial_user_attrs = EMPTY_TRIAL.outcome.user_attrs
        self._trial_without_row: ActiveTrial | None = None
        self._is_from_queue = False
        """If so, the active trial may have crashed a worker before."""
        self._last_publish_time = -math.inf
        self._failure_count = 0

    def create_request(self, size: int) -> ClaimRequest | None:
        """Request up to `size` trials. Return None if the sampler is exhausted."""
        queued_trial = self._history.next_queued_trial
        self._is_from_queue = queued_trial is not None
        if queued_trial:
            return ClaimRequest(queued_trial)
        study = self._cache.study
        if self._cache.is_exhausted or (
            isinstance(study.sampler, GridSampler) and study.sampler.is_exhausted(study)
        ):
            return None
        if size > 1 and self._can_batch and self._sizer.has_fast_trials:
            return ClaimRequest(size=size)
        return ClaimRequest(EMPTY_TRIAL)

    def run_claim(self, claim: Claim) -> None:
        session = self._session
        deadline = session.get_time() + self._sizer.target_seconds
        try:
            for offset in range(claim.size):
                self._history.seeder.reseed(claim.position + offset)
                session.add_results([self._run_trial(claim.trial or EMPTY_TRIAL)])
                if (
                    session.claim is not claim
                    or session.get_time() > deadline
                    or session.trial_index.waiting_ids
                    or self._cache.stop_requested
                ):
                    break
        except _ClaimLost:
            pass
        finally:
            self._trial_without_row = None
            self._cache.discard_active_trial()
            self._cache.drop_unsaved_trials()

    def _run_trial(self, row: TrialRow) -> TrialRow:
        self._row = row._replace(start=self._session.get_time())
        self._initial_user_attrs = row.outcome.user_attrs
        self._last_publish_time = -math.inf
        trial = self._cache.start_trial(self._row)
        argument: Trial = trial
        sizer = self._sizer
        if row.id == UNSAVED:
            self._trial_without_row = trial
            argument = TrialProxy(trial, partial(self._ensure_row, trial))
        elif sizer.requires_single_trials or sizer.has_slow_trials or self._is_from_queue:
            self._cache.on_change = partial(self._publish_trial, trial)
        values, state, error = self._call_objective(argument)
        self._trial_without_row = None
        reason = self._cache.finish_trial(trial, values, state)
        if error is not None:
            reason = f"{type(error).__name__}: {error}"
        if reason is not None:
            self._record_failure(trial, hide_passwords(reason), error)
        return self._make_row(trial, self._session.get_time())

    def _call_objective(self, trial: Trial) -> tuple[object, TrialState | None, Exception | None]:
        try:
            return self._objective(trial), None, None
        except TrialPruned:
            return None, TrialState.PRUNED, None
        except ExperimentConflictError, StorageError:
            raise  # These affect the whole study, not only this trial.
        except Exception as error:
            return None, TrialState.FAIL, error
        finally:
            raise_if_interrupted()

    def _make_row(self, trial: ActiveTrial, end: float | None) -> TrialRow:
        row = self._row
        return trial.row._replace(start=row.start, end=end, id=row.id, number=row.number)

    def _make_running_row(self, trial: ActiveTrial) -> TrialRow:
        system_keys = self._cache.attempt_system_keys
        return add_undo_record(self._make_row(trial, None), self._initial_user_attrs, system_keys)

    def _record_failure(self, trial: ActiveTrial, reason: str, error: Exception | None) -> None:
        trial.update_user_attrs({FAILURE: reason})
        if error is not None and self.first_error is None:
            self.first_error = error
            reason = hide_passwords("\n" + "".join(traceback.format_exception(error)).rstrip())
        self._failure_count += 1
        level = logging.WARNING if self._failure_count <= _MAX_FAILURE_WARNINGS else logging.INFO
        logger.log(level, "a trial failed with %s: %s", trial.row.params, reason)

    def _publish_trial(self, trial: ActiveTrial, has_new_param: bool) -> None:
        # Parameters are written immediately, so that a retry after a crash uses the same values.
        if has_new_param or self._session.get_time() > self._last_publish_time + _PUBLISH_INTERVAL:
            self._session.publish_trial(self._make_running_row(trial))
            self._history.synchronize()
            self._last_publish_time = -math.inf if has_new_param else self._session.get_time()

    def _ensure_row(self, trial: ActiveTrial) -> None:
        """Commit the batch and insert a row for `trial`, which fixes its number and id."""
        if trial is not self._trial_without_row:
            return
        self._can_batch, self._trial_without_row = False, None
        self._session.commit_and_claim(ClaimRequest(self._make_running_row(trial), is_started=True))
        self._cache.drop_unsaved_trials()
        self._history.synchronize()
        if self._session.claim is None or self._session.claim.trial is None:
            raise _ClaimLost
        self._row = self._session.claim.trial
        self._cache.assign_row(trial, self._row)
