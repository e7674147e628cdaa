"""Listing, finding and opening the studies of a database."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import sqlalchemy as sa

from tuner.errors import NotFoundError, suggest_name
from tuner.storage import schema
from tuner.storage.base_store import BaseStore
from tuner.storage.blobs import invalidate_result, write_blobs
from tuner.storage.definition import Limits, StudyDefinition
from tuner.storage.deletion import delete_orphans, erase_deleted_rows
from tuner.storage.sql.database import Transaction
from tuner.storage.sql.tables import MANAGED_STUDIES, STUDIES, TUNER_STUDIES, WORKERS
from tuner.storage.state import StudyDeletedError
from tuner.storage.status import StudyStatus
from tuner.storage.study import StoredStudy
from tuner.storage.study_creation import ensure_study, set_limits
from tuner.storage.trials.rows import StudyKey, validate_name
from tuner.storage.workers import leases

_ALL_STUDIES = (
    sa.select(TUNER_STUDIES, STUDIES.c.study_name)
    .select_from(MANAGED_STUDIES)
    .order_by(STUDIES.c.study_id)
)


class UnfinishedStudy(NamedTuple):
    key: StudyKey
    revision: int
    has_ended: bool
    worker_count: int


class Store(BaseStore):
    """The studies of one database. One that only stock Optuna has run is not listed."""

    def erase_deleted_studies(self) -> None:
        """Erase the remaining rows of studies that stock Optuna has deleted."""
        self.database.write(delete_orphans)
        erase_deleted_rows(self.database)

    def list_names(self) -> list[str]:
        """List the study names, oldest first."""
        return list(self._read_keys())

    def get_study(self, name: str) -> StoredStudy:
        if name not in (keys := self._read_keys()):
            raise NotFoundError(f"no study named {name!r}. {suggest_name(name, keys)}", "study")
        return StoredStudy(self, keys[name])

    def get_seed(self, name: str) -> int | None:
        key = self._read_keys().get(name)
        return None if key is None else StoredStudy(self, key).seed

    def list_statuses(self) -> list[StudyStatus]:
        statuses = []
        for key in self._read_keys().values():
            with suppress(StudyDeletedError):
                statuses.append(StoredStudy(self, key).get_status())
        return statuses

    def open_study(
        self,
        name: str,
        definition: StudyDefinition,
        limits: Limits,
        *,
        blobs: Mapping[str, bytes] | None = None,
        submitted: bool = False,
    ) -> StoredStudy:
        """Create or resume the study and store `blobs`, in one transaction."""

        def write_study(transaction: Transaction) -> StudyKey:
            key = ensure_study(transaction, name, definition)
            set_limits(transaction, key, limits, submitted)
            if write_blobs(transaction, key, blobs or {}, is_result=False):
                invalidate_result(transaction, key)
            return key

        validate_name("a study", name, field="study_name")
        self.database.read(leases.require_single_machine)
        return StoredStudy(self, self.database.write(write_study))

    def list_unfinished(self, name: str | None = None) -> list[UnfinishedStudy]:
        """List the studies without a result: the submitted ones, or else the one with `name`."""
        is_selected = TUNER_STUDIES.c.submitted if name is None else STUDIES.c.study_name == name
        rows = self.database.fetch_rows(
            _ALL_STUDIES.where(is_selected, ~TUNER_STUDIES.c.has_result)
        )
        counts = self.database.read(leases.count_workers_by_study) if rows else {}
        return [
            UnfinishedStudy(_make_key(row), row.revision, bool(row.ending), counts.get(row.id, 0))
            for row in rows
        ]

    def list_by_heartbeat(self, heartbeat_id: str) -> list[StoredStudy]:
        """List the studies with a worker whose lease the process `heartbeat_id` renews."""
        study_ids = sa.select(WORKERS.c.study).filter_by(keeper=heartbeat_id)
        studies = []
        for row in self.database.fetch_rows(_ALL_STUDIES.where(TUNER_STUDIES.c.id.in_(study_ids))):
            with suppress(StudyDeletedError):
                studies.append(StoredStudy(self, _make_key(row)))
        return studies

    def _read_keys(self) -> dict[str, StudyKey]:
        # Another process may have created the tables since the store was opened.
        self._has_tables = self._has_tables or schema.prepare_tables(self.database, create=False)
        rows = self.database.fetch_rows(_ALL_STUDIES) if self._has_tables else ()
        return {row.study_name: _make_key(row) for row in rows}


def _make_key(row: sa.Row[Any]) -> StudyKey:
    return StudyKey(row.id, row.study_id, row.study_name)
