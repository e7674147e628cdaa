"""Connection options for SQLite and PostgreSQL, for this package's engine and for Optuna's."""

import os
import sqlite3
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tuner.errors import StorageError
from tuner.storage.sql.url import DatabaseUrl

_POSTGRES_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "tcp_user_timeout": 60_000,
    # With the client encoding of a SQL_ASCII database, psycopg returns text columns as bytes.
    "client_encoding": "utf8",
}


def create_engine(url: DatabaseUrl) -> sa.Engine:
    if url.is_sqlite:
        pool_class: type[sa.Pool] = sa.StaticPool if url.in_memory else sa.QueuePool
        if is_read_only(url):
            pool_class = sa.NullPool  # An immutable connection never sees later commits.
        # SQLite's busy handler ignores Ctrl-C, so keep its timeout short and retry in Python.
        connect = partial(connect_sqlite, url, timeout=1, isolation_level=None)
        return sa.create_engine("sqlite://", creator=connect, poolclass=pool_class)
    try:
        engine = sa.create_engine(
            url.engine_url,
            connect_args=get_postgres_options(url),
            isolation_level="AUTOCOMMIT",
            use_native_hstore=False,  # Saves one transaction for each new connection.
        )
    except ImportError as error:
        raise StorageError(
            'PostgreSQL needs psycopg. Run `pip install "psycopg[binary]"`.'
        ) from error
    sa.event.listen(engine, "connect", _configure_prepared_statements)
    return engine


def get_postgres_options(url: DatabaseUrl) -> dict[str, Any]:
    """Return the arguments of `psycopg.connect`, with passwords. The URL overrides defaults."""
    query = url.engine_url.query
    defaults = {name: value for name, value in _POSTGRES_DEFAULTS.items() if name not in query}
    return defaults | url.connect_args


def _configure_prepared_statements(connection: Any, _: object) -> None:
    """Prepared statements halve the server's time per claim, but belong to one server session.

    A pooler such as PgBouncer switches sessions between transactions. It is recognized by the
    process id that it sends at startup, which is not the server's.
    """
    [server_pid] = connection.execute("SELECT pg_backend_pid()").fetchone()
    if server_pid != connection.info.backend_pid:
        connection.prepare_threshold = None


def is_read_only(url: DatabaseUrl) -> bool:
    """Return whether `url` is a SQLite file that this process cannot write or create a WAL for."""
    if url.path is None or not url.path.exists():
        return False
    path = url.path.resolve()
    can_use_wal = _is_writable(path.parent) or _is_writable(Path(f"{path}-shm"))
    return not (can_use_wal and _is_writable(path))


def _is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def connect_sqlite(url: DatabaseUrl, **options: Any) -> sqlite3.Connection:
    connect = partial(sqlite3.connect, check_same_thread=False, **options)
    if url.path and is_read_only(url):
        path = url.path.resolve()
        connection = connect(f"{path.as_uri()}?{(query := _get_read_only_query(path))}", uri=True)
        if "vfs" in query:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    else:
        connection = connect(url.path or ":memory:")
    try:
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA cache_size = -32000")
        connection.execute("PRAGMA secure_delete = ON")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _get_read_only_query(path: Path) -> str:
    """Return URI parameters with which SQLite reads `path` without creating -wal and -shm."""
    if not Path(f"{path}-wal").exists():
        return "immutable=1"
    # With no -shm file there is no writer. In exclusive mode the WAL index is then built in memory.
    return "mode=ro" if Path(f"{path}-shm").exists() else "mode=ro&vfs=unix-none"
