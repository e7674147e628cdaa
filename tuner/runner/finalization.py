"""Compute and store the result of an ended study in exactly one process."""

import time
from collections.abc import Callable, Mapping

from tuner.runner.processes.heartbeat import HeartbeatProcess
from tuner.runner.processes.signals import handle_interrupts, raise_if_interrupted
from tuner.runner.worker import ignore_storage_errors
from tuner.storage import StoredStudy
from tuner.storage.workers.leases import DEFAULT_LEASE_SECONDS, WorkerIdentity

type FinalizeHook = Callable[[StoredStudy], Mapping[str, bytes]]

_POLL_INTERVAL = 0.2


def run_finalizer(
    study: StoredStudy, hook: FinalizeHook, *, lease: float = DEFAULT_LEASE_SECONDS
) -> bool:
    """Store the blobs that `hook` returns as the result, unless another process stores one.

    Return True once there is a result, and False if the study has not ended or was reopened.
    """
    url = study.store.database_url
    with (
        handle_interrupts(sigterm=not url.in_memory),
        HeartbeatProcess(url, lease, enforces_sigterm=True) as heartbeat,
    ):
        while (done := try_finalize(study, hook, heartbeat.create_identity("finisher"))) is None:
            time.sleep(_POLL_INTERVAL)
    return done


def try_finalize(study: StoredStudy, hook: FinalizeHook, identity: WorkerIdentity) -> bool | None:
    """Like `run_finalizer`, but return None instead of waiting for trials or another process."""
    try:
        claim_status = study.claim_finalization(identity)
        if claim_status != "granted":
            return None if claim_status == "busy" else claim_status == "done"
        blobs = hook(study)
        raise_if_interrupted()
        return study.commit_result(identity, blobs) or None
    except BaseException:
        with ignore_storage_errors(study.store):
            study.deregister_workers(lambda worker: worker.id == identity.id)
        raise
