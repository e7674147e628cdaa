"""Report progress and run Optuna callbacks in the calling process."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from optuna import Study
from optuna.trial import FrozenTrial

from tuner.runner.history import StudyHistory

type Callback = Callable[[Study, FrozenTrial], object]

_PROGRESS_INTERVAL = 0.1


class Progress(NamedTuple):
    finished_count: int
    failed_count: int
    budget: int | None
    best_value: float | None

    @classmethod
    def from_history(cls, history: StudyHistory) -> Self:
        best_value = history.best.value if history.best else None
        return cls(len(history.records), history.failed_count, history.budget, best_value)


@dataclass
class ProgressReporter:
    on_progress: Callable[[Progress], object] | None
    callbacks: Sequence[Callback]
    _last_report_time: float = -math.inf
    _processed_count: int | None = None

    def report(self, history: StudyHistory, *, force: bool = False) -> None:
        """Run `callbacks` on each trial finished since the previous call, then `on_progress`.

        `on_progress` is rate-limited, unless `force` is set.
        """
        start, self._processed_count = self._processed_count, len(history.records)
        if self.callbacks:
            self._run_callbacks(history, [] if start is None else history.finished_ids[start:])
        is_due = force or time.monotonic() > self._last_report_time + _PROGRESS_INTERVAL
        if self.on_progress and is_due:
            self.on_progress(Progress.from_history(history))
            self._last_report_time = time.monotonic()

    def _run_callbacks(self, history: StudyHistory, trial_ids: Sequence[int]) -> None:
        cache = history.cache
        for trial_id in trial_ids:
            for callback in self.callbacks:
                callback(cache.study, copy.deepcopy(cache.get_trial(trial_id)))
        if trial_ids and cache.stop_requested:
            history.study.stop()
