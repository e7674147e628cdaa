"""Detection of steps in the database clock, which is the time base of leases and timeouts."""

import time
from typing import NamedTuple

_MIN_STEP_SECONDS = 5.0
"""A smaller difference from the monotonic clock can be query latency."""


class ClockSample(NamedTuple):
    offset: float
    """The database time minus this process's monotonic time."""
    start_time: float


class ClockStep(NamedTuple):
    start_time: float | None
    """The study's start time, corrected for the step."""


class ClockMonitor:
    """Compares the database clock with the monotonic clock, separately for each study."""

    def __init__(self) -> None:
        self._samples: dict[str, ClockSample] = {}

    def detect_step(self, study_id: str, now: float, start_time: float | None) -> ClockStep | None:
        """Return the step since the previous call, if any. `now` is the database time."""
        offset, previous = now - time.monotonic(), self._samples.get(study_id)
        step = None
        if previous and abs(offset - previous.offset) >= _MIN_STEP_SECONDS:
            # If start_time has changed, another process has already corrected it.
            if start_time == previous.start_time:
                start_time = previous.start_time + offset - previous.offset
            step = ClockStep(start_time)
        # A study's first claim sets its start time to `now`, later in the same transaction.
        self._samples[study_id] = ClockSample(offset, start_time or now)
        return step
