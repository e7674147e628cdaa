"""Deferral of SIGINT and SIGTERM until the end of a transaction.

SQLAlchemy closes the connection when it is interrupted. SQLite then keeps its write lock until the
last cursor is garbage-collected, and discards an in-memory database.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_MAX_DEFERRAL_SECONDS = 1.0
"""A signal this long after the first is handled immediately: the server may be unreachable."""


@contextmanager
def defer_signals() -> Iterator[None]:
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    handlers = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}
    pending: list[tuple[int, float]] = []

    def queue_signal(number: int, frame: FrameType | None) -> None:
        pending.append((number, time.monotonic()))
        if time.monotonic() > pending[0][1] + _MAX_DEFERRAL_SECONDS:
            pending.clear()
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, queue_signal)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, _ in pending:
            handlers[number](number, None)
