"""The in-memory Optuna storage and trials that samplers, pruners, objectives and callbacks use.

This module and `sampling` contain all of the runner's uses of Optuna's private API.
"""

import copy
import json
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from optuna import Study, Trial
from optuna.distributions import BaseDistribution
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.study._tell import _tell_with_warning
from optuna.trial import FrozenTrial, TrialState

from tuner.errors import InvalidInputError
from tuner.runner.choices import validate_choices, wrap_stored_choices
from tuner.storage import ExperimentConflictError, StoredStudy
from tuner.storage.attributes import advance_counter
from tuner.storage.definition import describe_distribution_change
from tuner.storage.optuna_adapter import from_frozen, to_frozen
from tuner.storage.trials.choices import are_scalars, create_categorical
from tuner.storage.trials.rows import UNSAVED, TrialRow, to_json, validate_name, validate_step
from tuner.trials import Distributions

TPE_PARAMS_KEY = "tpe:relative_params"
"""The system attribute in which TPE shows a running trial's parameters to other workers."""
# `study` and `storage` expose the numbers and ids of the batch's other trials.
_ROW_ATTRIBUTES = frozenset({"number", "_trial_id", "study", "storage"})

_get_own_attribute = object.__getattribute__


class _SequenceIndexConflict(Exception):
    """Another worker has reserved the sequence index that `QMCSampler` requested."""


class ActiveTrial(Trial):
    """The trial that this worker is running."""

    storage: CachedStorage

    @property
    def relative_params(self) -> dict[str, Any]:
        while True:
            try:
                return super().relative_params
            except _SequenceIndexConflict:
                continue

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        if are_scalars(choices):
            return super().suggest_categorical(name, choices)
        validate_choices(name, choices)
        # A sampler, a queued trial or a retry may supply the stored form of the choice.
        distribution = create_categorical(choices)
        index = distribution.to_internal_repr(super().suggest_categorical(name, choices))
        self._cached_frozen_trial.distributions[name] = distribution
        choice = self._cached_frozen_trial.params[name] = distribution.to_external_repr(index)
        return choice

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        self.storage.is_sampling = True
        try:
            return super()._suggest(name, distribution)
        finally:
            self.storage.is_sampling = False

    @property
    def row(self) -> TrialRow:
        return from_frozen(self._cached_frozen_trial)

    def set_user_attr(self, key: str, value: Any) -> None:
        # Validate and copy now, so that only this trial fails, and later mutations are ignored.
        validate_name("an attribute", key)
        super().set_user_attr(key, json.loads(to_json(value)))

    def update_user_attrs(self, user_attrs: Mapping[str, Any]) -> None:
        self._cached_frozen_trial.user_attrs.update(user_attrs)

    def suggest_params(self, distributions: Distributions) -> None:
        for name, distribution in distributions.items():
            self._suggest(name, distribution)


class TrialProxy(Trial):
    """Forwards to a `trial` of a batch, calling `ensure_row` before it exposes a number or an id.

    Optuna's own methods read `_trial_id` on every suggestion. They are bound to `trial` and not to
    the proxy, so they keep using the provisional id.
    """

    def __init__(self, trial: Trial, ensure_row: Callable[[], None]) -> None:
        object.__setattr__(self, "_target", (trial, ensure_row))

    def __getattribute__(self, name: str) -> Any:
        trial, ensure_row = _get_own_attribute(self, "_target")
        if name in _ROW_ATTRIBUTES:
            ensure_row()
        return getattr(trial, name)

    def __setattr__(self, name: str, value: Any) -> None:
        trial, _ = _get_own_attribute(self, "_target")
        setattr(trial, name, value)


class CachedStorage(BaseStorage):
    """Keeps trials in memory. Study attributes are read from and written to the database."""

    def __init__(
        self,
        stored_study: StoredStudy,
        sampler: BaseSampler | None,
        pruner: BasePruner | None,
        enqueue_trial: Callable[[TrialRow], int],
    ) -> None:
        self._stored_study = stored_study
        self._enqueue_trial = enqueue_trial
        self._saved_trials: dict[int, FrozenTrial] = {}
        self._unsaved_trials: dict[int, FrozenTrial] = {}
        self._active_trial: FrozenTrial | None = None
        self._distributions: dict[str, BaseDistribution] = {}
        self.on_change: Callable[[bool], None] | None = None
        """Called when the active trial changes, with whether it has a new parameter."""
        self.is_sampling = False
        self.attempt_system_keys: set[str] = set()
        """The active trial's system attributes that the objective or the pruner has set."""
        self.is_exhausted = False
        """Whether the sampler has stopped the study because its search space is exhausted."""
        self.study = Study(stored_study.name, self, sampler, pruner)
        self.study._thread_local.in_optimize_loop = True  # Otherwise `study.stop` raises.

    @property
    def stop_requested(self) -> bool:
        return self.study._stop_flag

    def update_trials(self, trials: Iterable[TrialRow]) -> None:
        for trial in trials:
            frozen = wrap_stored_choices(to_frozen(trial))
            if self._active_trial is None or trial.id != self._active_trial._trial_id:
                self._saved_trials[trial.id] = frozen
            self._distributions.update(frozen.distributions)

    def drop_unsaved_trials(self) -> None:
        """Drop a finished batch. `update_trials` adds it again, with its final ids and numbers."""
        active = self._active_trial
        self._unsaved_trials = {active._trial_id: active} if active and active._trial_id < 0 else {}

    def start_trial(self, row: TrialRow) -> ActiveTrial:
        self._active_trial = trial = to_frozen(row)
        if row.params or row.system_attrs:
            wrap_stored_choices(trial)
        if row.id == UNSAVED:
            trial.number = len(self._saved_trials) + len(self._unsaved_trials)
            trial._trial_id = UNSAVED - trial.number
        (self._unsaved_trials if row.id == UNSAVED else self._saved_trials)[trial._trial_id] = trial
        self.study._thread_local.cached_all_trials = None
        active_trial = ActiveTrial(self.study, trial._trial_id)
        self.attempt_system_keys.clear()  # Exclude the keys from the sampler's `before_trial`.
        return active_trial

    def assign_row(self, trial: ActiveTrial, row: TrialRow) -> None:
        """Replace the provisional id and number of `trial` with those of `row`."""
        frozen = self._saved_trials[row.id] = self._unsaved_trials.pop(trial._trial_id)
        frozen.number = row.number
        frozen._trial_id = trial._trial_id = row.id

    def finish_trial(self, trial: ActiveTrial, values: Any, state: TrialState | None) -> str | None:
        """Finish `trial` as `Study.optimize` does. Return a message if `values` are invalid."""
        self.on_change = None
        was_stop_requested, self.study._stop_flag = self.stop_requested, False
        *_, message = _tell_with_warning(self.study, trial, values, state, suppress_warning=True)
        self.is_exhausted |= self.stop_requested
        self._active_trial, self.study._stop_flag = None, was_stop_requested
        return message

    def discard_active_trial(self) -> None:
        """Deactivate the active trial, and remove it if it has no database row."""
        if self._active_trial is not None:
            self._unsaved_trials.pop(self._active_trial._trial_id, None)
        self._active_trial = self.on_change = None

    def get_trial(self, trial_id: int) -> FrozenTrial:
        return self._saved_trials[trial_id] if trial_id >= 0 else self._unsaved_trials[trial_id]

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        by_id = self._saved_trials | self._unsaved_trials
        if self._active_trial and (states is None or self._active_trial.state in states):
            # SuccessiveHalvingPruner relies on a snapshot that its later writes do not change.
            by_id[self._active_trial._trial_id] = snapshot = copy.copy(self._active_trial)
            snapshot.system_attrs = dict(snapshot.system_attrs)
        trials = [trial for trial in by_id.values() if states is None or trial.state in states]
        return copy.deepcopy(trials) if deepcopy else trials

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        if template_trial is None or template_trial.state == TrialState.RUNNING:
            raise InvalidInputError("cannot start a trial during a run. Use study.enqueue_trial.")
        times = template_trial.datetime_start, template_trial.datetime_complete
        start, end = (time.timestamp() if time else None for time in times)
        return self._enqueue_trial(from_frozen(template_trial)._replace(start=start, end=end))

    def set_trial_param(
        self,
        trial_id: int,
        param_name: str,
        param_value_internal: float,
        distribution: BaseDistribution,
    ) -> None:
        validate_name("a parameter", param_name)
        previous = self._distributions.setdefault(param_name, distribution)
        if difference := describe_distribution_change(param_name, previous, distribution):
            raise ExperimentConflictError.from_differences(self._stored_study.name, [difference])
        trial = self._get_updatable_trial(trial_id)
        trial.params[param_name] = distribution.to_external_repr(param_value_internal)
        trial.distributions[param_name] = distribution
        self._notify_change(has_new_param=True)

    def set_trial_state_values(
        self, trial_id: int, state: TrialState, values: Sequence[float] | None = None
    ) -> bool:
        trial = self._get_updatable_trial(trial_id)
        trial.state, trial.values, trial.datetime_complete = state, values, datetime.now()
        return True

    def set_trial_intermediate_value(
        self, trial_id: int, step: int, intermediate_value: float
    ) -> None:
        validate_step(step)
        self._get_updatable_trial(trial_id).intermediate_values[step] = intermediate_value
        self._notify_change()

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._get_updatable_trial(trial_id).user_attrs[key] = value
        self._notify_change()

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        if key.startswith(TPE_PARAMS_KEY) and not self._has_only_scalar_choices():
            return  # Other workers would parse a tuple as a list, which is not among the choices.
        self._get_updatable_trial(trial_id).system_attrs[key] = value
        if not self.is_sampling:
            self.attempt_system_keys.add(key)

    def _has_only_scalar_choices(self) -> bool:
        choices = (getattr(value, "choices", ()) for value in self._distributions.values())
        return all(map(are_scalars, choices))

    def _get_updatable_trial(self, trial_id: int) -> FrozenTrial:
        trial = self.get_trial(trial_id)
        self.check_trial_is_updatable(trial_id, trial.state)
        return trial

    def _notify_change(self, *, has_new_param: bool = False) -> None:
        if self.on_change:
            self.on_change(has_new_param)

    def get_study_id_from_name(self, study_name: str) -> int:
        return self._stored_study.key.study_id

    def get_study_name_from_id(self, study_id: int) -> str:
        return self._stored_study.name

    def get_study_directions(self, study_id: int) -> list[StudyDirection]:
        return [StudyDirection[direction.upper()] for direction in self._stored_study.directions]

    def get_study_user_attrs(self, study_id: int) -> dict[str, Any]:
        return self._stored_study.get_user_attrs()

    def get_study_system_attrs(self, study_id: int) -> dict[str, Any]:
        # A genetic sampler selects parents again if it cannot read a cached selection, which
        # another worker may have made from trials that this one has not loaded yet.
        return {
            key: value
            for key, value in self._stored_study.get_system_attrs().items()
            if "Sampler:parent:" not in key
            or all(trial_id in self._saved_trials for trial_id in value)
        }

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        self._stored_study.set_user_attrs({key: value})

    def set_study_system_attr(self, study_id: int, key: str, value: Any) -> None:
        if not key.startswith("qmc:"):
            self._stored_study.set_system_attrs({key: value})
        # QMCSampler increments its index in two steps, so workers would sample the same point.
        elif not self._stored_study.store.database.write(
            lambda transaction: advance_counter(transaction, study_id, key, value)
        ):
            raise _SequenceIndexConflict

    def _raise_unsupported(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("a worker's storage cache holds only its own study")

    create_new_study = delete_study = get_all_studies = _raise_unsupported
