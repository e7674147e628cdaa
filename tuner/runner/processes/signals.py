"""Convert SIGINT and SIGTERM to one exception, so that both run the same cleanup."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from optuna import Study

# A process is often signalled twice at once: with its group, and by its supervisor.
_DEBOUNCE_SECONDS = 5.0
_DEFAULT_HANDLERS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Interrupted(KeyboardInterrupt):
    """A run received `signal`. Its finished trials are stored and its claims are released."""

    study: Study | None = None
    """The trials so far, if `optimize` was called without a storage."""

    def __init__(self, signal_number: int, message: str = "interrupted") -> None:
        super().__init__(signal_number, message)
        self.signal = signal_number
        self.message = message

    def __str__(self) -> str:
        return self.message


class _SignalState(threading.local):
    received_signal: int | None = None
    received_time = 0.0
    mask_before_fork: Iterable[int] = ()


_state = _SignalState()


@contextmanager
def handle_interrupts(*, sigterm: bool = True) -> Iterator[None]:
    """Raise `Interrupted` on SIGINT and `sigterm`, unless the program has its own handler."""
    numbers = list(_DEFAULT_HANDLERS) if sigterm else [signal.SIGINT]
    handled = [number for number in numbers if _has_handler(number, _DEFAULT_HANDLERS[number])]
    for number in handled:
        signal.signal(number, _raise_interrupted)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, _DEFAULT_HANDLERS[number])
            _state.received_signal = None


@contextmanager
def forward_signals(descriptor: int) -> Iterator[None]:
    """Write each signal's number to the pipe `descriptor` at once, even during a native call."""
    if not (os.name == "posix" and _has_handler(signal.SIGTERM, _raise_interrupted)):
        yield
        return
    os.set_blocking(descriptor, False)
    if (previous := signal.set_wakeup_fd(descriptor, warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(previous)  # An event loop depends on it.
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)


@contextmanager
def block_sigint() -> Iterator[None]:
    """Block SIGINT in this thread, and in the child processes that it starts."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def raise_if_interrupted() -> None:
    """Raise `Interrupted` again if an estimator caught it, so that no partial fit is scored."""
    if _state.received_signal is not None:
        raise Interrupted(_state.received_signal)


def _has_handler(number: int, handler: object) -> bool:
    """Return whether `handler` handles signal `number` in this thread. Only the main one can."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    return is_main_thread and signal.getsignal(number) == handler


def _raise_interrupted(number: int, frame: object) -> None:
    now = time.monotonic()
    if _state.received_signal is None or now > _state.received_time + _DEBOUNCE_SECONDS:
        _state.received_signal, _state.received_time = number, now
        raise Interrupted(number)


def _block_sigterm() -> None:
    _state.mask_before_fork = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _restore_mask() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _state.mask_before_fork)


def _reset_handlers() -> None:
    """Reset a forked child, so that a trial that terminates it does not interrupt the worker."""
    for number, default_handler in _DEFAULT_HANDLERS.items():
        if signal.getsignal(number) is _raise_interrupted:
            signal.signal(number, default_handler)
            signal.set_wakeup_fd(-1)
    _restore_mask()


if os.name == "posix":
    os.register_at_fork(
        before=_block_sigterm, after_in_parent=_restore_mask, after_in_child=_reset_handlers
    )
