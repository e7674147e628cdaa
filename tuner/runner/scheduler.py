"""Divide the time of one daemon process among the submitted studies, by fair queuing."""

import logging
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tuner.errors import TunerError, format_with_flags, hide_passwords
from tuner.runner.finalization import FinalizeHook, try_finalize
from tuner.runner.history import StudyHistory
from tuner.runner.task import TaskLoader
from tuner.runner.worker import Worker
from tuner.storage import Store, StoredStudy, StudyDeletedError
from tuner.storage.store import UnfinishedStudy
from tuner.storage.workers.leases import MAX_CRASH_COUNT, Role, WorkerIdentity
from tuner.storage.workers.process_identity import ProcessIdentity

logger = logging.getLogger(__name__)

POLL_INTERVAL = 1.0

_TIME_SLICE_SECONDS = 2.0
_TIME_SLICE_PER_LOAD_SECOND = 10
"""Extends the time slice of a study that has to be reloaded, to amortize the loading."""
_MAX_LOADED_STUDIES = 3
_LOG_INTERVAL = 30.0
_DECLINED_RETRY_INTERVAL = 300.0


@dataclass(frozen=True)
class DaemonConfig:
    heartbeat_id: str
    lease: float
    study_name: str | None
    until_idle: bool
    marker_directory: Path
    """Holds a file for each load or finalization in progress. A crash leaves the file behind."""

    def create_identity(self, role: Role) -> WorkerIdentity:
        return WorkerIdentity(role, self.heartbeat_id, self.lease)


@dataclass
class _ScheduledStudy:
    """Scheduling state of one study revision in this process."""

    summary: UnfinishedStudy
    virtual_time: float = 0.0
    """The seconds that it has run, plus the scheduler's virtual time when it was added."""
    worker: Worker | None = None
    load_seconds: float = 0.0
    last_run_time: float = -math.inf
    last_log_time: float = -math.inf
    problem: str | None = None

    def get_priority(self) -> tuple[bool, int, float]:
        return not self.summary.has_ended, self.summary.worker_count, self.virtual_time


@dataclass(repr=False)
class StudyScheduler:
    config: DaemonConfig
    store: Store
    load_task: TaskLoader
    finalize: FinalizeHook
    _entries: list[_ScheduledStudy] = field(default_factory=list)
    _virtual_time: float = 0.0
    """The `virtual_time` of the study that ran last, at the start of its time slice."""

    def run(self) -> dict[str, str]:
        """Run studies. With `until_idle`, return the reason for each declined one, by name."""
        until_idle = self.config.until_idle
        while True:
            self._refresh_entries()
            cutoff = -math.inf if until_idle else time.monotonic() - _DECLINED_RETRY_INTERVAL
            runnable = [
                entry
                for entry in sorted(self._entries, key=_ScheduledStudy.get_priority)
                if not entry.problem or entry.last_run_time < cutoff
            ]
            if not runnable and until_idle:
                return {entry.summary.key.name: entry.problem or "" for entry in self._entries}
            if not any(map(self._run_time_slice, runnable)):
                time.sleep(POLL_INTERVAL)

    def _refresh_entries(self) -> None:
        previous = {(entry.summary.key, entry.summary.revision): entry for entry in self._entries}
        self._entries = []
        for summary in self.store.list_unfinished(self.config.study_name):
            entry = previous.get((summary.key, summary.revision)) or _ScheduledStudy(summary)
            # A new or idle study accumulates no credit for the time in which it did not run.
            entry.summary, entry.virtual_time = summary, max(entry.virtual_time, self._virtual_time)
            self._entries.append(entry)
        loaded = [entry for entry in self._entries if entry.worker]
        for entry in sorted(loaded, key=lambda entry: -entry.last_run_time)[_MAX_LOADED_STUDIES:]:
            entry.worker = None

    def _run_time_slice(self, entry: _ScheduledStudy) -> bool:
        """Return whether the study made progress. An error declines only this study."""
        start, entry.problem = time.monotonic(), None
        try:
            study = StoredStudy(self.store, entry.summary.key)
            if made_progress := self._run_trials(study, entry) or self._try_finalize(study, entry):
                self._virtual_time = entry.virtual_time
            return made_progress
        except StudyDeletedError as error:
            logger.warning("%s", format_with_flags(error))
        except Exception as error:
            self._decline_study(entry, error)
        finally:
            entry.last_run_time = time.monotonic()
            entry.virtual_time += entry.last_run_time - start
        return False

    def _decline_study(self, entry: _ScheduledStudy, error: Exception) -> None:
        is_expected, key = isinstance(error, TunerError), entry.summary.key
        entry.worker = None
        entry.problem = hide_passwords(format_with_flags(error) if is_expected else repr(error))
        logger.error("declining study %r: %s", key.name, entry.problem, exc_info=not is_expected)
        with suppress(StudyDeletedError):
            problem = f"{ProcessIdentity.from_current_process()} declined it: {entry.problem}"
            StoredStudy(self.store, key).set_problem(problem)

    def _run_trials(self, study: StoredStudy, entry: _ScheduledStudy) -> bool:
        if study.get_state().stop_reason:
            entry.worker = None
            return False
        if entry.worker is None:
            start, identity = time.monotonic(), self.config.create_identity("worker")
            with self._limit_crashes(entry.summary):
                entry.worker = Worker(study, self.load_task(study), identity)
            entry.load_seconds = time.monotonic() - start
            logger.info("working on study %r", study.name)
        worker, time_slice = entry.worker, _TIME_SLICE_SECONDS
        if len(self._entries) > _MAX_LOADED_STUDIES:
            time_slice = max(time_slice, _TIME_SLICE_PER_LOAD_SECOND * entry.load_seconds)
        deadline = time.monotonic() + time_slice

        def should_continue() -> bool:
            if time.monotonic() > entry.last_log_time + _LOG_INTERVAL and worker.history.records:
                entry.last_log_time = time.monotonic()
                _log_progress(worker.history)
            is_current = worker.session.state.revision == entry.summary.revision
            return is_current and time.monotonic() < deadline

        trial_count = worker.run_trials(should_continue, wait=False)
        if worker.session.state.stop_reason:
            _log_progress(worker.history)
        return trial_count > 0

    def _try_finalize(self, study: StoredStudy, entry: _ScheduledStudy) -> bool:
        def finalize(study: StoredStudy) -> Mapping[str, bytes]:
            logger.info(
                "finalizing study %r (ended: %s)", study.name, study.get_state().stop_reason
            )
            with self._limit_crashes(entry.summary):
                return self.finalize(study)

        if done := bool(try_finalize(study, finalize, self.config.create_identity("finisher"))):
            logger.info("study %r is finished", study.name)
        return done

    @contextmanager
    def _limit_crashes(self, summary: UnfinishedStudy) -> Iterator[None]:
        """Raise if this block has crashed `MAX_CRASH_COUNT` processes for this study revision.

        Otherwise a dataset too large for this machine would starve all other studies.
        """
        directory, stem = self.config.marker_directory, f"{summary.key.id}-{summary.revision}"
        pids = (int(marker.suffix.removeprefix(".")) for marker in directory.glob(f"{stem}.*"))
        if (crash_count := sum(not psutil.pid_exists(pid) for pid in pids)) >= MAX_CRASH_COUNT:
            raise TunerError(
                f"{crash_count} processes died while loading or finalizing it. "
                "This machine may have too little memory."
            )
        directory.mkdir(0o700, exist_ok=True)  # The system may delete old temporary directories.
        (marker := directory / f"{stem}.{os.getpid()}").touch()
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)


def _log_progress(history: StudyHistory) -> None:
    budget = f" of {history.budget}" if history.budget else ""
    counts = f"{len(history.records)}{budget} trials, {history.failed_count} failed"
    best = f"{history.best.value:.6g}" if history.best else "none yet"
    logger.info("study %r: %s, best %s", history.study.name, counts, best)
