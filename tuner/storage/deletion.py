"""Deleting studies, and erasing their rows from the database files."""

import logging

import sqlalchemy as sa

from tuner.errors import StorageError
from tuner.storage.sql import tables
from tuner.storage.sql.database import Database, Transaction
from tuner.storage.sql.tables import STUDY_SYSTEM_ATTRS, STUDY_USER_ATTRS, TRIALS, TUNER_STUDIES

logger = logging.getLogger(__name__)

# The tables that hold a study's data, model and report, and the dashboard's note and image.
# SKIP_LOCKED, because every worker would queue behind a rewrite that waits for its lock.
_POSTGRES_VACUUM = "VACUUM (FULL, SKIP_LOCKED) tuner_blobs, study_system_attributes"


def delete_study(transaction: Transaction, study_id: int) -> None:
    trial_ids = sa.select(TRIALS.c.trial_id).filter_by(study_id=study_id)
    for table in (tables.TRIAL_HEARTBEATS, *tables.TRIAL_CHILD_TABLES):
        transaction.execute(table.delete().where(table.c.trial_id.in_(trial_ids)))
    for table in (TRIALS, STUDY_USER_ATTRS, STUDY_SYSTEM_ATTRS, tables.DIRECTIONS, tables.STUDIES):
        transaction.execute(table.delete().filter_by(study_id=study_id))
    delete_orphans(transaction)


def delete_orphans(transaction: Transaction) -> None:
    """Delete the `tuner_*` rows of studies that are no longer in Optuna's tables."""
    ids = sa.select(TUNER_STUDIES.c.id)
    orphans = ids.except_(ids.select_from(tables.MANAGED_STUDIES)).order_by("id")
    for orphan_id in transaction.fetch_column(orphans):
        transaction.execute(TUNER_STUDIES.delete().filter_by(id=orphan_id))
        for table in (tables.TUNER_TRIALS, tables.WORKERS, tables.CLAIMS, tables.BLOBS):
            transaction.execute(table.delete().filter_by(study=orphan_id))


def erase_deleted_rows(database: Database) -> None:
    """Rewrite the files without the deleted rows, which otherwise remain until overwritten."""
    try:
        database.execute("VACUUM" if database.url.is_sqlite else _POSTGRES_VACUUM)
    except StorageError as error:
        logger.warning("the study is deleted, but VACUUM failed to erase its rows: %s", error)
    database.checkpoint()
