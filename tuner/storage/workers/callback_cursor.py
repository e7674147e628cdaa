"""The number of finished trials that a supervisor's callbacks have processed.

Its workers read it to avoid running ahead of a callback that would stop the study. It is a row of
`tuner_claims` whose key belongs to no worker, so it reserves no budget and has no lease.
"""

from tuner.storage.sql.database import Database
from tuner.storage.trials.rows import StudyKey


class CallbackCursor:
    def __init__(self, database: Database, study: StudyKey, supervisor_id: str) -> None:
        self._database = database
        self._study = study
        self._key = f"callbacks:{supervisor_id}"
        self._written_count: int | None = None

    def advance_to(self, trial_count: int) -> None:
        if trial_count != self._written_count:
            self._execute(
                """INSERT INTO tuner_claims (worker, study, token, size, claimed)
                VALUES (:key, :study, '', :size, {now})
                ON CONFLICT (worker) DO UPDATE SET size = excluded.size""",
                study=self._study.id,
                size=trial_count,
            )
            self._written_count = trial_count

    def has_reached(self, trial_count: int) -> bool:
        sql = "SELECT size FROM tuner_claims WHERE worker = :key"
        count = self._database.read(lambda transaction: transaction.fetch_value(sql, key=self._key))
        return count is not None and count >= trial_count

    def delete_row(self) -> None:
        self._execute("DELETE FROM tuner_claims WHERE worker = :key")

    def _execute(self, sql: str, **parameters: object) -> None:
        parameters["key"] = self._key
        self._database.write(lambda transaction: transaction.execute(sql, **parameters))
