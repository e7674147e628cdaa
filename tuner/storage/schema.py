"""Creating, checking and upgrading Optuna's tables and the `tuner_*` tables."""

import threading
from pathlib import Path

import sqlalchemy as sa

from tuner.errors import StorageError
from tuner.storage.optuna_internals import create_optuna_tables
from tuner.storage.sql.connections import is_read_only
from tuner.storage.sql.database import Database, Transaction

VERSION = 1
"""The newest revision in migrations/versions."""
VERSION_TABLE = "tuner_version"
MIGRATIONS = Path(__file__).with_name("migrations")

OPTUNA_REVISION = "v3.2.0.a"
"""The revision of Optuna's schema that this package writes."""

_SCHEMA_LOCK = int.from_bytes(b"tuner")
_alembic_lock = threading.Lock()  # Alembic keeps the running migration in globals.


def prepare_tables(database: Database, *, create: bool) -> bool:
    """Upgrade or `create` the tables, and return whether they exist. An error changes nothing."""
    _, version = database.read(lambda transaction: _read_versions(transaction, database))
    if version is None and not create:
        return False
    if create and database.url.path and not is_read_only(database.url):
        # In WAL mode, readers such as the dashboard never block a writer.
        database.execute("PRAGMA journal_mode = WAL")
    if version != VERSION:
        database.write(lambda transaction: _upgrade_tables(transaction, database))
    return True


def _read_versions(transaction: Transaction, database: Database) -> tuple[bool, int | None]:
    """Return whether Optuna's tables exist, and the version of the `tuner_*` tables."""
    table_names = sa.inspect(transaction.connection).get_table_names()
    optuna_revision, version = (
        transaction.fetch_value(sa.table(name, sa.column("version_num")).select())
        if name in table_names
        else None
        for name in ("alembic_version", VERSION_TABLE)
    )
    if version is not None and not (version.isdecimal() and int(version) <= VERSION):
        raise StorageError(
            f"{database.url} was written by a newer tuner (format {version}; this one reads "
            f"up to {VERSION}). Upgrade tuner."
        )
    if optuna_revision not in (None, OPTUNA_REVISION):
        raise StorageError(
            f"{database.url} has tables of revision {optuna_revision!r}, and tuner needs Optuna's "
            f"{OPTUNA_REVISION!r}. If an older Optuna wrote them, run `optuna storage upgrade`; "
            "otherwise use another database."
        )
    return optuna_revision is not None, None if version is None else int(version)


def _upgrade_tables(transaction: Transaction, database: Database) -> None:
    from alembic import command
    from alembic.config import Config

    if not transaction.is_sqlite:
        transaction.execute("SELECT pg_advisory_xact_lock(:key)", key=_SCHEMA_LOCK)
        # Alembic's imports run inside this transaction, and may be slow on a busy machine.
        transaction.execute("SET LOCAL idle_in_transaction_session_timeout = '5min'")
    has_optuna_tables, version = _read_versions(transaction, database)
    if not has_optuna_tables:
        create_optuna_tables(transaction.connection)
        column = sa.Column("version_num", sa.String(32))
        primary_key = sa.PrimaryKeyConstraint(column, name="alembic_version_pkc")
        revisions = sa.Table("alembic_version", sa.MetaData(), column, primary_key)
        revisions.create(transaction.connection, checkfirst=True)
        transaction.execute(revisions.insert().values(version_num=OPTUNA_REVISION))
    if version != VERSION:
        config = Config(attributes={"connection": transaction.connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with _alembic_lock:
            command.upgrade(config, "head")
