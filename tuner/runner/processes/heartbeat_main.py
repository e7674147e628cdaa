"""Entry point of the heartbeat process. It is a script, so that it can delay all slow imports.

The parent writes pickled arguments to its stdin, then the number of each signal that it receives.
"""

import logging
import os
import pickle
import signal
import sys
import threading
import time

_SIGTERM_TIMEOUT = 5
_CLEANUP_TIMEOUT = 60


def main(
    sys_path: list[str], delay: float, is_awaited: bool, has_children: bool, pickled_service: bytes
) -> None:
    parent_pid, parent_exited, parent_killed = os.getppid(), threading.Event(), threading.Event()

    def watch_parent() -> None:
        while data := sys.stdin.buffer.read(1):
            if data[0] == signal.SIGTERM:
                # A parent that handles SIGTERM kills this process. Otherwise it is in native code.
                time.sleep(_SIGTERM_TIMEOUT)
                if os.getppid() == parent_pid:
                    parent_killed.set()
                    os.kill(parent_pid, signal.SIGKILL)
                    print("killed: a trial ignored SIGTERM. Run again to resume.", file=sys.stderr)
        parent_exited.set()
        time.sleep(_CLEANUP_TIMEOUT)
        os._exit(1)  # The database is unavailable. Lease expiry will release the claims.

    threading.Thread(target=watch_parent, daemon=True).start()
    sys.path[:] = sys_path
    logging.basicConfig(format="heartbeat: %(message)s")
    status = 0
    if not parent_exited.wait(delay):
        status = pickle.loads(pickled_service).run(parent_exited, is_awaited)
    # If an in-process worker crashed, keep its claim, so that the crash counts against its trial.
    if parent_exited.is_set() and (has_children or parent_killed.is_set()):
        pickle.loads(pickled_service).kill_workers()
    os._exit(status)  # A normal exit aborts while watch_parent holds the lock of stdin.


if __name__ == "__main__":
    main(*pickle.load(sys.stdin.buffer))
