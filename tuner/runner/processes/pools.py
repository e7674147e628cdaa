"""Run one function in several joblib workers, and replace those that die.

This module contains all of the runner's uses of joblib's private API and of its bundled loky.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import joblib
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from joblib.parallel import BatchedCalls, get_active_backend

from tuner.errors import InvalidInputError, TunerError
from tuner.runner.processes.signals import block_sigint

_SHUTDOWN_TIMEOUT = 3.0
"""The seconds that a worker has to commit its finished trials before it is killed."""
_IDLE_TIMEOUT = 300
_PROCESS_BACKENDS = ("LokyBackend", "MultiprocessingBackend", "SequentialBackend")
_CLUSTER_LOST_MESSAGE = (
    "the connection to the cluster was lost, or it cancelled the study's tasks. "
    "Stored trials are kept: run again to resume."
)


class WorkerCrash(Exception):
    """Returned instead of the result of a worker whose process died."""


class Placement(NamedTuple):
    n_jobs: int
    backend: joblib.ParallelBackendBase | None
    """None for processes on this machine."""
    in_this_process: bool


def resolve_placement(n_jobs: int | None, *, must_be_killable: bool = False) -> Placement:
    """Interpret `n_jobs` as joblib does, under the active `parallel_config`."""
    backend, configured_n_jobs = get_active_backend()
    if n_jobs is None:
        n_jobs = configured_n_jobs or backend.default_n_jobs
    if not hasattr(n_jobs, "__index__") or n_jobs == 0:
        message = f"the number of workers must be a nonzero integer, not {n_jobs!r}."
        raise InvalidInputError(message, field="n_jobs")
    try:
        count = backend.effective_n_jobs(n_jobs)
    except TimeoutError as error:
        raise TunerError("the cluster has no workers. Start some, then run again.") from error
    uses_threads = getattr(backend, "uses_threads", False)
    if type(backend).__name__ in _PROCESS_BACKENDS or uses_threads:
        if count == 1 or not uses_threads or must_be_killable:
            return Placement(count, None, count == 1 and not must_be_killable)
    elif n_jobs > 0:
        count = n_jobs  # Dask's `effective_n_jobs` always returns the size of the cluster.
    return Placement(count, backend, False)


def create_pool[T](job: Callable[[], T], placement: Placement) -> Pool[T]:
    if placement.backend is None:
        return LocalPool(job, placement.n_jobs)
    return _BackendPool(job, placement.n_jobs, placement.backend)


class Pool[T](AbstractContextManager["Pool[T]", None]):
    """Runs `job` in `size` workers, and stops them at the end of a `with` block."""

    def __init__(self, job: Callable[[], T], size: int) -> None:
        self.size = size
        self._job = job
        self._running: set[Future[T]] = set()

    def start_workers(self) -> None:
        while len(self._running) < self.size:
            self._running.add(self._submit_job())

    def wait(self, timeout: float) -> list[T | WorkerCrash]:
        """Wait up to `timeout` seconds for workers to exit. Return their results, or re-raise."""
        if not self._running:
            time.sleep(timeout)
        done, self._running = futures.wait(self._running, timeout, futures.FIRST_COMPLETED)
        return [self._get_result(future) for future in done]

    @abstractmethod
    def _submit_job(self) -> Future[T]: ...

    @abstractmethod
    def _get_result(self, future: Future[T]) -> T | WorkerCrash: ...


class _BackendPool[T](Pool[T]):
    """Calls a joblib backend directly, since `Parallel` hangs on a task that Dask has abandoned."""

    def __init__(self, job: Callable[[], T], size: int, backend: joblib.ParallelBackendBase):
        super().__init__(job, size)
        self._backend = backend
        backend.configure(n_jobs=size, parallel=joblib.Parallel())
        backend.start_call()

    def wait(self, timeout: float) -> list[T | WorkerCrash]:
        # Dask's backend does not report tasks that it could not submit, or whose client closed.
        if (client := getattr(self._backend, "client", None)) and client.status == "closed":
            raise TunerError(_CLUSTER_LOST_MESSAGE)
        return super().wait(timeout)

    def _submit_job(self) -> Future[T]:
        future: Future[Any] = Future()

        def forward_crash(submitted: Future[Any]) -> None:
            if (error := submitted.exception()) and not future.done():
                future.set_result(WorkerCrash(type(error).__name__))

        calls = BatchedCalls([(self._job, (), {})], self._backend.get_nested_backend())
        submitted = self._backend.submit(calls, callback=future.set_result)
        if isinstance(submitted, Future):
            submitted.add_done_callback(forward_crash)
        return future

    def _get_result(self, future: Future[T]) -> T | WorkerCrash:
        if isinstance(output := future.result(), WorkerCrash):
            return output
        if isinstance(output, futures.CancelledError):
            raise TunerError(_CLUSTER_LOST_MESSAGE)
        result: T = self._backend.retrieve_result_callback(output)[0]
        return result

    def __exit__(self, *_: object) -> None:
        try:
            futures.wait(self._running, _SHUTDOWN_TIMEOUT)
        finally:
            self._backend.abort_everything(ensure_ready=False)
            self._backend.stop_call()
            self._backend.terminate()


class _InheritedState(NamedTuple):
    """What a child inherits from its parent. An idle child is reused only if this is unchanged."""

    parent_pid: int
    working_directory: Path
    sys_path: list[str]
    environment: dict[str, str]


class _ChildProcess:
    """One loky executor per process, because in a shared executor one crash aborts every task."""

    def __init__(self, state: _InheritedState) -> None:
        self.state = state
        self.executor = ProcessPoolExecutor(1, timeout=_IDLE_TIMEOUT, env=state.environment)

    def submit[T](self, job: Callable[[], T]) -> Future[T]:
        # Ctrl-C reaches the whole process group, and only the parent should handle it.
        with block_sigint():
            self._pid: Future[int] = self.executor.submit(_initialize_child, os.getpid())
            future: Future[T] = self.executor.submit(_run_terminable_job, job)
        return future

    def terminate(self) -> bool:
        """Send SIGTERM. Return False if the child has not reported its PID or has exited."""
        with suppress(ProcessLookupError, BrokenProcessPool):
            if self._pid.done():
                os.kill(self._pid.result(), signal.SIGTERM)
                return True
        return False


_idle_children: list[_ChildProcess] = []


class LocalPool[T](Pool[T]):
    """Child processes, which are reused by the next pool as joblib reuses its own."""

    def __init__(self, job: Callable[[], T], size: int) -> None:
        super().__init__(job, size)
        self._children: dict[Future[T], _ChildProcess] = {}
        # A process that multiprocessing started would wait for its idle children at exit.
        self._reuses_children = multiprocessing.parent_process() is None
        # LOKY_MAX_CPU_COUNT sets the meaning of `n_jobs=-1` inside a trial.
        names = *joblib.ParallelBackendBase.MAX_NUM_THREADS_VARS, "LOKY_MAX_CPU_COUNT"
        limits = dict.fromkeys(names, str(max(1, joblib.cpu_count() // size)))
        self._state = _InheritedState(os.getpid(), Path.cwd(), sys.path[:], limits | os.environ)

    def _submit_job(self) -> Future[T]:
        while True:
            child = self._acquire_child()
            with suppress(BrokenProcessPool):  # The child died while it was idle.
                future = child.submit(self._job)
                self._children[future] = child
                return future

    def _acquire_child(self) -> _ChildProcess:
        with suppress(IndexError):
            while (child := _idle_children.pop()).state != self._state:
                if child.state.parent_pid == os.getpid():
                    child.executor.shutdown()
            return child
        return _ChildProcess(self._state)

    def _get_result(self, future: Future[T]) -> T | WorkerCrash:
        self._release_child(future)
        try:
            return future.result()
        except BrokenProcessPool as error:
            return WorkerCrash(str(error).strip().splitlines()[0])

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            self._reuses_children = False  # An interrupted trial can corrupt its process's state.
        try:
            busy = [(job, child) for job, child in self._children.items() if not job.done()]
            futures.wait([job for job, child in busy if child.terminate()], _SHUTDOWN_TIMEOUT)
        finally:
            with ThreadPoolExecutor(max(1, len(self._children))) as threads:
                threads.map(self._release_child, list(self._children))

    def _release_child(self, future: Future[T]) -> None:
        child, is_done = self._children.pop(future), future.done()
        if is_done and self._reuses_children and future.exception() is None:
            _idle_children.append(child)
        else:
            child.executor.shutdown(kill_workers=not is_done)


@cache
def _initialize_child(parent_pid: int) -> int:
    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    return os.getpid()


def _run_terminable_job[T](job: Callable[[], T]) -> T:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        return job()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # SIGTERM may race with the job's return.
