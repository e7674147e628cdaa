"""Choose how many trials to claim in one transaction."""

import math

_TARGET_BATCH_SECONDS = 0.25
_MAX_BATCH_SIZE = 4096
_MAX_GROWTH_FACTOR = 8
_WARM_UP_TRIAL_COUNT = 8
_FAST_TRIAL_SECONDS = 0.02


class BatchSizer:
    """Sizes batches to take `target_seconds`, which bounds the work that a crash can lose."""

    def __init__(self) -> None:
        self._trial_count = 0
        self._last_batch_size = 1
        self._seconds_per_trial = math.inf
        self.target_seconds = _TARGET_BATCH_SECONDS
        self.is_isolating_crash = False
        """Whether a batch has crashed a worker, and the trial at fault is not yet identified."""

    @property
    def has_fast_trials(self) -> bool:
        """Whether a transaction would be a significant part of a trial's duration."""
        return self._seconds_per_trial < _FAST_TRIAL_SECONDS

    @property
    def has_slow_trials(self) -> bool:
        """Whether a transaction per parameter is negligible in a trial's duration."""
        return self._seconds_per_trial > _TARGET_BATCH_SECONDS

    @property
    def requires_single_trials(self) -> bool:
        return self.is_isolating_crash or self._trial_count < _WARM_UP_TRIAL_COUNT

    @property
    def batch_size(self) -> int:
        if self.requires_single_trials:
            return 1
        size = int(self.target_seconds / max(self._seconds_per_trial, 1e-9))
        return max(1, min(size, self._last_batch_size * _MAX_GROWTH_FACTOR, _MAX_BATCH_SIZE))

    def apply_timeout(self, trial_timeout: float | None) -> None:
        """Keep `target_seconds` well below `trial_timeout`, which applies to a whole batch."""
        self.target_seconds = min(_TARGET_BATCH_SECONDS, (trial_timeout or math.inf) / 4)

    def record_batch(self, trial_count: int, seconds: float) -> None:
        if trial_count:
            self._trial_count += trial_count
            self._last_batch_size = trial_count
            self._seconds_per_trial = seconds / trial_count
