"""The heartbeat process, which renews the leases of local workers and enforces trial timeouts.

A thread could do neither while a trial holds the GIL. A lease is renewed only while its worker is
alive and not suspended. The process starts after a delay longer than most runs, unless it must
connect to PostgreSQL before workers can take the last connection slot.
"""

import logging
import math
import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import psutil

from tuner.errors import InvalidInputError, StorageError
from tuner.runner.processes.signals import forward_signals
from tuner.storage import DatabaseUrl, Store, StoredStudy, StudyDeletedError
from tuner.storage.sql.database import ConnectionLimitError
from tuner.storage.workers.leases import Role, WorkerIdentity, WorkerRecord, generate_id

logger = logging.getLogger(__name__)

_RENEWALS_PER_LEASE = 6
_MAX_STARTUP_SECONDS = 20.0
"""On a busy machine. With a lease under twice this, the parent waits for the startup."""
_POLL_INTERVAL = 1.0
_STARTUP_CONNECTION_TIMEOUT = 2.0
"""A connection that has just been closed can occupy its slot for a moment."""
_READY_MESSAGE = "ready"
_CONNECTION_LIMIT_STATUS = 3


class _ClaimTimer:
    """Times claims by the monotonic clock, so that a clock step cannot time a trial out."""

    def __init__(self) -> None:
        self._poll_time = self._previous_poll_time = -math.inf
        self._start_times: dict[str, float] = {}
        self._previous_start_times: dict[str, float] = {}

    def start_poll(self) -> None:
        self._previous_poll_time, self._poll_time = self._poll_time, time.monotonic()
        self._previous_start_times, self._start_times = self._start_times, {}

    def get_age(self, worker: WorkerRecord) -> float:
        if worker.token is None:
            return 0.0
        now = time.monotonic()
        # A claim that the previous poll did not see was made after that poll.
        estimate = min(now, max(now - (worker.claim_age or 0.0), self._previous_poll_time))
        self._start_times[worker.token] = self._previous_start_times.get(worker.token, estimate)
        return now - self._start_times[worker.token]


@dataclass(frozen=True)
class _HeartbeatService:
    """The configuration and main loop that the parent sends to the heartbeat process."""

    url: DatabaseUrl
    lease: float
    has_children: bool
    """Whether the parent has worker processes that must not outlive it."""
    enforces_timeout: bool
    id: str = field(default_factory=generate_id)
    parent_pid: int = field(default_factory=os.getpid)

    def run(self, parent_exited: threading.Event, is_awaited: bool) -> int:
        """Connect, notify the parent, and renew leases until it exits. Return the exit status."""
        # Time out before the leases expire, so that the parent can fail without losing results.
        timeout = self.lease / 3
        startup_timeout = _STARTUP_CONNECTION_TIMEOUT if is_awaited else timeout
        try:
            with _open_store(self.url, startup_timeout) as store:
                store.database.connection_limit_timeout = timeout
                _notify_parent(_READY_MESSAGE)
                self._renew_leases(store, parent_exited)
        except StorageError as error:
            _notify_parent(str(error))
            return _CONNECTION_LIMIT_STATUS if isinstance(error, ConnectionLimitError) else 1
        return 0

    def _renew_leases(self, store: Store, parent_exited: threading.Event) -> None:
        next_renewal_time, delay, timer = 0.0, 0.0, _ClaimTimer()
        while not parent_exited.wait(delay):
            if renew := time.monotonic() >= next_renewal_time:
                next_renewal_time = time.monotonic() + self.lease / _RENEWALS_PER_LEASE
            timer.start_poll()
            delay = _POLL_INTERVAL if self.enforces_timeout else self.lease
            for study in store.list_by_heartbeat(self.id):
                delay = min(delay, self._poll_study(study, renew, timer))
            delay = min(delay, next_renewal_time - time.monotonic())

    def kill_workers(self) -> None:
        """Kill the parent's workers, and release their claims."""
        with suppress(StorageError), Store(self.url, create=False, wait=True) as store:
            for study in store.list_by_heartbeat(self.id):
                with suppress(StudyDeletedError):
                    for worker in self._list_workers(study):
                        _kill_process_tree(worker)
                    study.deregister_workers(lambda worker: worker.heartbeat_id == self.id)

    def _list_workers(self, study: StoredStudy) -> list[WorkerRecord]:
        return [worker for worker in study.list_workers() if worker.heartbeat_id == self.id]

    def _poll_study(self, study: StoredStudy, renew: bool, timer: _ClaimTimer) -> float:
        """Renew leases if `renew`, and kill timed-out trials. Return the next timeout's delay."""
        delay = self.lease
        with suppress(StudyDeletedError):
            timeout = study.get_state().trial_timeout if self.enforces_timeout else None
            for worker in self._list_workers(study):
                if renew and _is_running(worker):
                    study.store.renew_lease(worker.id)
                if timeout is None or (self.has_children and worker.process.pid == self.parent_pid):
                    continue
                if (remaining_seconds := timeout - timer.get_age(worker)) > 0:
                    delay = min(delay, remaining_seconds)
                elif study.fail_claim(worker, f"it exceeded the trial timeout of {timeout:g} s"):
                    _kill_process_tree(worker)
        return delay


def _open_store(url: DatabaseUrl, timeout: float) -> Store:
    return Store(url, create=False, wait=True, connection_limit_timeout=timeout)


def _notify_parent(line: str) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{line}\n".encode())


def _is_running(worker: WorkerRecord) -> bool:
    with suppress(psutil.NoSuchProcess):
        process = worker.process.find_process()
        return process is not None and process.status() != psutil.STATUS_STOPPED
    return False


def _kill_process_tree(worker: WorkerRecord) -> None:
    with suppress(psutil.NoSuchProcess):
        if process := worker.process.find_process():
            for target in (*process.children(recursive=True), process):
                if target.pid != os.getpid():
                    with suppress(psutil.NoSuchProcess):
                        target.kill()


class HeartbeatProcess:
    """Runs the heartbeat process for the duration of a `with` block."""

    def __init__(
        self,
        url: DatabaseUrl,
        lease: float,
        *,
        has_children: bool = False,
        enforces_timeout: bool = False,
        enforces_sigterm: bool = False,
    ) -> None:
        """With `enforces_sigterm`, kill this process if native code blocks its SIGTERM handler."""
        if not lease > 0:
            raise InvalidInputError(f"lease must be above 0 seconds, not {lease!r}.", field="lease")
        self._service = _HeartbeatService(url, float(lease), has_children, enforces_timeout)
        self._process: subprocess.Popen[bytes] | None = None
        self._start_time = 0.0
        self._enforces_sigterm = enforces_sigterm
        self._signal_forwarding = ExitStack()
        self.id = self._service.id

    def create_identity(self, role: Role) -> WorkerIdentity:
        return WorkerIdentity(role, self.id, self._service.lease)

    def __enter__(self) -> Self:
        service = self._service
        # No other process can open an in-memory database, so its leases are never checked.
        if service.url.in_memory:
            return self
        is_awaited = service.lease < 2 * _MAX_STARTUP_SECONDS
        if not service.url.is_sqlite:
            if self._enforces_sigterm:
                # This process is the only worker, and is connected. Check that a slot is left.
                _open_store(service.url, _STARTUP_CONNECTION_TIMEOUT).close()
            else:
                is_awaited = True
        starts_now = is_awaited or service.enforces_timeout
        self._start_process(
            0.0 if starts_now else service.lease / _RENEWALS_PER_LEASE, is_awaited=is_awaited
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._signal_forwarding.close()
        if self._process:
            with self._process:
                self._process.kill()

    def restart_if_dead(self) -> None:
        """Restart the process if it has died. Raise StorageError if no connection slot is free."""
        is_due = time.monotonic() > self._start_time + _POLL_INTERVAL
        if self._process and is_due and (status := self._process.poll()) is not None:
            logger.warning("the heartbeat process died, and will be restarted")
            self.__exit__()
            self._start_process(0.0, is_awaited=status == _CONNECTION_LIMIT_STATUS)

    def _start_process(self, delay: float, *, is_awaited: bool) -> None:
        self._start_time = time.monotonic()
        # A new session does not receive Ctrl-C. The pipe keeps the password off the command line.
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("heartbeat_main.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdin
        service = self._service
        arguments = sys.path, delay, is_awaited, service.has_children, pickle.dumps(service)
        pickle.dump(arguments, self._process.stdin)
        self._process.stdin.flush()
        if is_awaited:
            self._wait_until_connected(self._process)
        if self._enforces_sigterm:
            self._signal_forwarding.enter_context(forward_signals(self._process.stdin.fileno()))

    def _wait_until_connected(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with ExitStack() as cleanup:
            cleanup.push(self)
            if (reply := process.stdout.readline().decode().strip()) != _READY_MESSAGE:
                raise StorageError(reply or "the heartbeat process exited at startup.")
            cleanup.pop_all()
