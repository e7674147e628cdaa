"""Process identifiers with which other processes on the machine can check liveness."""

import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import psutil

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_MACOS_BOOT_ID_COMMAND = ("/usr/sbin/sysctl", "-n", "kern.bootsessionuuid")
_START_TIME_TOLERANCE = 2.0


class ProcessIdentity(NamedTuple):
    host: str
    pid_space: str
    """The boot id and, on Linux, the PID namespace. Unlike `host`, it never changes."""
    pid: int
    start_time: float
    """Distinguishes the process from a later one with the same `pid`."""

    @classmethod
    def from_current_process(cls) -> Self:
        start_time = _get_start_time(psutil.Process())
        return cls(socket.gethostname(), _get_pid_space(), os.getpid(), start_time)

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}"

    @property
    def is_local(self) -> bool:
        """Whether `pid` refers to the same process here."""
        if self.pid_space or _get_pid_space():
            return self.pid_space == _get_pid_space()
        return self.host == socket.gethostname()

    @property
    def shares_this_machine(self) -> bool:
        """Whether the process is on this machine, possibly in another container."""
        boot_id = self.pid_space.partition("/")[0]
        is_same_boot = bool(boot_id) and _get_pid_space().startswith(boot_id)
        return is_same_boot or self.host == socket.gethostname()

    def find_process(self) -> psutil.Process | None:
        """Return the process if it is local and alive."""
        if not self.is_local:
            return None
        try:
            process = psutil.Process(self.pid)
            is_same = abs(_get_start_time(process) - self.start_time) < _START_TIME_TOLERANCE
            return process if is_same and process.status() != psutil.STATUS_ZOMBIE else None
        except psutil.NoSuchProcess:
            return None

    def is_known_dead(self) -> bool:
        # Virtual machines restored from one snapshot share a boot id, so the host must match too.
        try:
            return (
                self.host == socket.gethostname() and self.is_local and self.find_process() is None
            )
        except psutil.AccessDenied:
            return False

    def with_current_host(self) -> Self:
        """Update `host` if the process is local: the host name may have changed."""
        host = socket.gethostname()
        return self._replace(host=host) if self.host != host and self.is_local else self


def _get_start_time(process: psutil.Process) -> float:
    if psutil.LINUX or psutil.MACOS:
        # The kernel's own value. The public method adds the boot time, which clock steps change.
        return float(process._proc.create_time(monotonic=True))
    return float(process.create_time())


@cache
def _get_pid_space() -> str:
    if sys.platform == "darwin":
        return subprocess.run(_MACOS_BOOT_ID_COMMAND, capture_output=True, text=True).stdout.strip()
    if not _BOOT_ID.exists():
        return ""
    return f"{_BOOT_ID.read_text().strip()}/{Path('/proc/self/ns/pid').stat().st_ino}"
