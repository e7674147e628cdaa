"""One process's view of a study's trials, updated from its `WorkerSession`."""

from collections.abc import Container
from functools import cached_property
from typing import Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from tuner.runner.sampling import SamplerSeeder, copy_without_study_state
from tuner.runner.storage_cache import TPE_PARAMS_KEY, CachedStorage
from tuner.storage import StoredStudy
from tuner.storage.trials.attempts import reset_trial
from tuner.storage.trials.rows import RUNNING, UNSAVED, TrialRow
from tuner.storage.workers.leases import WorkerIdentity, count_claimed
from tuner.trials import Distributions, Params, TrialRecord, find_best, make_params_key

EMPTY_TRIAL = TrialRow({}, {}, RUNNING)

_GENERATED_NAME_PREFIX = "no-name-"


class StudyHistory:
    """Implements `tuner.trials.History` on a new session of the worker `identity`."""

    def __init__(
        self,
        study: StoredStudy,
        identity: WorkerIdentity,
        sampler: BaseSampler | None = None,
        pruner: BasePruner | None = None,
    ) -> None:
        self.study = study
        self.session = study.create_session(identity)
        self.sampler = sampler
        self.pruner = pruner
        self.seed = study.seed
        self.maximize = study.directions[0] == "maximize"
        self._trials_by_id: dict[int, TrialRow] = {}
        self._recorded_ids: set[int] = set()
        self._external_keys: set[str] = set()
        """Keys of the parameter sets that stock Optuna evaluated, which stores no key."""
        self._samples: list[TrialRow] = []
        self.records: list[TrialRecord] = []
        self.finished_ids: list[int] = []
        """In the order of `records`."""
        self.best: TrialRecord | None = None
        self.min_violation: float | None = None
        self.trials_since_improvement = 0
        """Trials since `best` changed its value or, while none is feasible, `min_violation`."""
        self.failed_count = 0

    @property
    def budget(self) -> int | None:
        return self.session.state.budget

    @property
    def trial_timeout(self) -> float | None:
        return self.session.state.trial_timeout

    @property
    def claimed_keys(self) -> Container[str]:
        return self

    def __contains__(self, key: object) -> bool:
        return self.session.is_taken(key) or key in self._external_keys

    @property
    def pending_count(self) -> int:
        return count_claimed(self.session.other_workers) + len(self.session.trial_index.waiting_ids)

    @property
    def next_queued_trial(self) -> TrialRow | None:
        """The first waiting trial, without the state of any earlier attempt."""
        waiting_ids = self.session.trial_index.waiting_ids
        return reset_trial(self._trials_by_id[min(waiting_ids)]) if waiting_ids else None

    @property
    def has_cache(self) -> bool:
        return "cache" in vars(self)

    @cached_property
    def cache(self) -> CachedStorage:
        """The trials as Optuna objects. Built on first use, since a grid search needs none."""
        # Hyperband hashes the study name, and a generated name is random.
        is_unnamed = self.study.name.startswith(_GENERATED_NAME_PREFIX)
        pruner = copy_without_study_state(self.pruner, str(self.seed) if is_unnamed else None)
        sampler = copy_without_study_state(self.sampler)
        cache = CachedStorage(self.study, sampler, pruner, self._enqueue_trial)
        cache.update_trials(self._trials_by_id.values())
        return cache

    @cached_property
    def seeder(self) -> SamplerSeeder:
        is_first_worker = not self.records and not self.session.other_workers
        return SamplerSeeder(self.cache.study.sampler, self.seed, is_first_worker=is_first_worker)

    def synchronize(self) -> None:
        self.add_trials(self.session.fetch_updates())

    def add_trials(self, trials: list[TrialRow]) -> None:
        self._trials_by_id.update((trial.id, trial) for trial in trials)
        if self.has_cache:
            self.cache.update_trials(trials)
        has_declared_space = bool(self.study.fingerprint)
        for trial in trials:
            if not trial.is_finished or trial.id in self._recorded_ids:
                continue
            self._recorded_ids.add(trial.id)
            self.finished_ids.append(trial.id)
            self.records.append(record := trial.record)
            self.trials_since_improvement += 1
            if has_declared_space and trial.key is None:
                self._external_keys.add(make_params_key(trial.params))
            if record.outcome.state is TrialState.FAIL:
                self.failed_count += 1
            elif record.is_eligible:
                self._update_best(record)
            elif record.outcome.state is TrialState.COMPLETE and self.best is None:
                self._update_min_violation(record)

    def _update_min_violation(self, record: TrialRecord) -> None:
        if self.min_violation is None or record.violation < self.min_violation:
            self.min_violation, self.trials_since_improvement = record.violation, 0

    def _update_best(self, record: TrialRecord) -> None:
        previous = self.best or record
        by_number = (previous, record) if previous.number < record.number else (record, previous)
        self.best = find_best(by_number, maximize=self.maximize)
        if self.best is record and (previous is record or previous.value != record.value):
            self.trials_since_improvement = 0

    def find_finished_trial(self, key: str) -> TrialRow | None:
        rows = (self._trials_by_id[trial_id] for trial_id in self.finished_ids)
        return next((row for row in rows if key == (row.key or make_params_key(row.params))), None)

    def sample(
        self, distributions: Distributions, attempt: int, template: TrialRow = EMPTY_TRIAL
    ) -> Params:
        """Sample the parameters in `distributions` that the trial `template` does not fix."""
        # Workers with the same history differ in rank, so they sample different parameter sets.
        self.seeder.reseed(len(self.records) + self.pending_count, self.session.rank, attempt)
        try:
            trial = self.cache.start_trial(template._replace(id=UNSAVED))
            trial.suggest_params(distributions)
        finally:
            self.cache.discard_active_trial()
        self._samples.append(row := trial.row)
        return row.params

    def pop_sampler_attrs(self, params: Params) -> dict[str, Any]:
        """Return the system attributes that the sampler set for `params`, and clear all samples."""
        samples, self._samples = self._samples, []
        row = next((row for row in reversed(samples) if row.params == params), EMPTY_TRIAL)
        attrs = row.system_attrs
        # TPE's copy of the parameters is redundant: they are stored with the claim.
        return {key: value for key, value in attrs.items() if not key.startswith(TPE_PARAMS_KEY)}

    def _enqueue_trial(self, trial: TrialRow) -> int:
        trial_id = self.session.enqueue_trial(trial).id
        self.synchronize()
        return trial_id
