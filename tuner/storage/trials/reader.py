"""Reading a study's trials through a cache of the finished ones, which are immutable."""

from collections.abc import Collection, Iterable

from tuner.storage.sql.database import Database
from tuner.storage.trials.rows import StudyKey, TrialRow, read_trials


class TrialReader:
    def __init__(self, database: Database, study: StudyKey) -> None:
        self._database = database
        self._study = study
        self._cache: dict[int, TrialRow] = {}

    def cache_finished(self, trials: Iterable[TrialRow]) -> None:
        self._cache.update((trial.id, trial) for trial in trials if trial.is_finished)

    def read_trials(self, ids: Collection[int]) -> list[TrialRow]:
        """Return the trials with `ids`, sorted by id."""
        trials = {id_: self._cache[id_] for id_ in ids if id_ in self._cache}
        if missing_ids := [id_ for id_ in ids if id_ not in trials]:
            rows = self._database.read(
                lambda transaction: read_trials(transaction, self._study, missing_ids)
            )
            self.cache_finished(rows)
            trials.update((trial.id, trial) for trial in rows)
        return [trials[id_] for id_ in sorted(trials)]
