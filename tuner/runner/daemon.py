"""The process pool and logging of the `tuner worker` daemon."""

import logging
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import cloudpickle  # type: ignore[import-untyped]

from tuner.errors import StorageError, format_with_flags, hide_passwords
from tuner.runner.finalization import FinalizeHook
from tuner.runner.processes.heartbeat import HeartbeatProcess
from tuner.runner.processes.pools import LocalPool, Pool, WorkerCrash, resolve_placement
from tuner.runner.processes.signals import Interrupted, handle_interrupts
from tuner.runner.scheduler import POLL_INTERVAL, DaemonConfig, StudyScheduler
from tuner.runner.task import TaskLoader
from tuner.runner.worker import ignore_storage_errors
from tuner.storage import DatabaseUrl, Store
from tuner.storage.workers.leases import DEFAULT_LEASE_SECONDS

logger = logging.getLogger(__name__)

_RECONNECT_DELAY = 30.0


def run_daemon(
    storage: object,
    load_task: TaskLoader,
    finalize: FinalizeHook,
    *,
    n_jobs: int = 1,
    study: str | None = None,
    until_idle: bool = False,
    log_level: int = logging.INFO,
    lease: float = DEFAULT_LEASE_SECONDS,
) -> dict[str, str]:
    """Run all submitted studies, or only the one named `study`, in `n_jobs` processes.

    Run until interrupted or, with `until_idle`, until every study is finalized or declined.
    Return the reason for each declined study, by name.
    """
    _configure_logging(log_level)
    size = resolve_placement(n_jobs).n_jobs
    with (
        handle_interrupts(),
        Store(storage) as store,
        HeartbeatProcess(
            store.database_url, lease, has_children=True, enforces_timeout=True
        ) as heartbeat,
        tempfile.TemporaryDirectory(prefix="tuner-") as marker_directory,
    ):
        if study is not None and until_idle:
            store.get_study(study)  # Raises if it does not exist.
        logger.info("%d worker(s) waiting for %s in %s", size, study or "studies", store.url)
        config = DaemonConfig(heartbeat.id, lease, study, until_idle, Path(marker_directory))
        hooks = cloudpickle.dumps((load_task, finalize))
        job = partial(_run_scheduler, store.database_url, config, log_level, hooks)
        try:
            with LocalPool(job, size) as pool:
                return _supervise_pool(pool, heartbeat)
        finally:
            with ignore_storage_errors(store):
                for joined in store.list_by_heartbeat(heartbeat.id):
                    joined.deregister_workers(lambda worker: worker.heartbeat_id == heartbeat.id)


def _supervise_pool(
    pool: Pool[dict[str, str] | None], heartbeat: HeartbeatProcess
) -> dict[str, str]:
    """Replace dead workers until all have returned, and merge their declined studies."""
    declined: dict[str, str] = {}
    while pool.size:
        pool.start_workers()
        heartbeat.restart_if_dead()
        for result in pool.wait(POLL_INTERVAL):
            if result is None or isinstance(result, WorkerCrash):
                logger.warning("a worker died, and will be replaced")
                time.sleep(POLL_INTERVAL / pool.size)
            else:
                declined |= result
                pool.size -= 1
    logger.info("no runnable study remains")
    return declined


def _run_scheduler(
    url: DatabaseUrl, config: DaemonConfig, log_level: int, pickled_hooks: bytes
) -> dict[str, str] | None:
    """Run one worker process. Return its declined studies, or None if it was interrupted."""
    _configure_logging(log_level)
    load_task, finalize = cloudpickle.loads(pickled_hooks)
    with suppress(Interrupted), handle_interrupts():
        while True:
            try:
                with Store(url, create=False, wait=True) as store:
                    return StudyScheduler(config, store, load_task, finalize).run()
            except StorageError as error:
                if config.until_idle:
                    raise
                logger.error("%s", format_with_flags(error))
                time.sleep(_RECONNECT_DELAY)
    return None


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return hide_passwords(super().format(record))


def _configure_logging(level: int) -> None:
    """Log to stderr, unless the program has already configured logging."""
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter("%(asctime)s %(levelname)s [%(process)d] %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("tuner").setLevel(level)
