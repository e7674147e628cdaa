"""Transactions with the same semantics on SQLite and PostgreSQL, retried during an outage."""

import json
import logging
import re
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import batched, chain
from typing import Any

import sqlalchemy as sa
import tenacity
from sqlalchemy.exc import DBAPIError

from tuner.errors import StorageError, hide_passwords
from tuner.storage.sql.clock import ClockMonitor
from tuner.storage.sql.connections import create_engine
from tuner.storage.sql.signal_deferral import defer_signals
from tuner.storage.sql.url import DatabaseUrl

logger = logging.getLogger(__name__)

_RETRY_TIMEOUT = 3600.0
"""Seconds to wait for a database that has accepted a connection before."""
_FIRST_WARNING_SECONDS, _WARNING_INTERVAL = 3.0, 60.0
_MAX_DISCONNECTS = 5
"""A transaction that loses its connection this often is itself the cause of the failure."""
_IDLE_TIMEOUT = 10.0
"""Seconds after which PostgreSQL ends a suspended client's transaction and releases its locks."""
_CHECKPOINT_TIMEOUT = 5.0

# A table can grow a thousandfold before PostgreSQL replans its queries and foreign key checks.
# Force index scans, and disable the JIT, which the penalty cost of a disabled scan would trigger.
_POSTGRES_READ = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
)
_POSTGRES_WRITE = _POSTGRES_READ + "; SET LOCAL idle_in_transaction_session_timeout = '{:g}s'"
# Lost connection, deadlock, lock timeout, shutdown or startup, and the idle timeout.
_TRANSIENT_SQLSTATES = ("08", "40", "55P03", "57P", "25P03")
# libpq reports no SQLSTATE for a failed connection. These are PostgreSQL's and PgBouncer's texts.
_CONNECTION_LIMIT = re.compile("too many (connections|clients)|connection slots|max_client_conn")
_ROWS_PER_INSERT = 100

_DISK_FULL_HINT = "Finished trials are saved. Free some disk space, then run again."
_READ_ONLY_HINT = "Check that the file and its directory are writable."
_HINTS: dict[int | str, str] = {
    sqlite3.SQLITE_FULL: _DISK_FULL_HINT,
    sqlite3.SQLITE_IOERR: f"The disk may be full. {_DISK_FULL_HINT}",
    sqlite3.SQLITE_READONLY: _READ_ONLY_HINT,
    sqlite3.SQLITE_CANTOPEN: _READ_ONLY_HINT,
    sqlite3.SQLITE_NOTADB: "Name another file.",
    "53100": _DISK_FULL_HINT,
    "22P05": "Use ASCII names, or a database created with ENCODING 'UTF8'.",
    "25006": "Use the primary server, and a user with write privileges.",
    "42501": "The user needs the privileges to create and modify tables.",
}


class ConnectionLimitError(StorageError):
    """The server is running, but has no free connection slot."""


type Operation[T] = Callable[[Transaction], T]
type Statement = str | sa.Executable
"""A Core statement, or SQL text with `:name` parameters and the placeholders of `_build_text`."""


class Transaction:
    def __init__(self, connection: sa.Connection, clock: ClockMonitor) -> None:
        self.connection = connection
        self.clock = clock
        self.is_sqlite = connection.dialect.name == "sqlite"

    def fetch_rows(self, statement: Statement, **parameters: Any) -> Sequence[Any]:
        return self._run_statement(statement, parameters).all()

    def fetch_column(self, statement: Statement) -> Sequence[Any]:
        return self._run_statement(statement, {}).scalars().all()

    def fetch_value(self, statement: Statement, **parameters: Any) -> Any:
        return self._run_statement(statement, parameters).scalar()

    def fetch_by_ids(self, sql: str, ids: Collection[int], **parameters: Any) -> Sequence[Any]:
        """Run a query that contains `IN :ids`, with any number of `ids`."""
        if not ids:
            return []
        encoded_ids = json.dumps(list(ids)) if self.is_sqlite else list(ids)
        return self.fetch_rows(sql, ids=encoded_ids, **parameters)

    def execute(self, statement: Statement, **parameters: Any) -> int:
        """Run `statement`, and return the number of rows that it changed."""
        return self._run_statement(statement, parameters).rowcount

    def upload(self, statement: Statement, **parameters: Any) -> None:
        """Run a statement whose parameters can take longer to send than the idle timeout.

        PostgreSQL counts a session as idle until a whole message has arrived. A prepared statement
        starts with its parameters, and any other with its short text.
        """
        if self.is_sqlite:
            self.execute(statement, **parameters)
            return
        driver: Any = self.connection.connection.driver_connection
        threshold, driver.prepare_threshold = driver.prepare_threshold, None
        try:
            self.execute(statement, **parameters)
        finally:
            driver.prepare_threshold = threshold

    def insert_rows(self, table: sa.Table, rows: Sequence[Any], *, replace: bool = False) -> None:
        """Insert tuples in the column order of `table`. With `replace`, update existing rows."""
        # A multi-row statement costs half as much as `executemany`, on both databases.
        if self.is_sqlite:
            for batch in batched(rows, _ROWS_PER_INSERT, strict=False):
                sql = _build_insert(table, len(batch), replace)
                self.connection.exec_driver_sql(sql, tuple(chain.from_iterable(batch)))
        elif rows:
            columns = tuple(map(list, zip(*rows, strict=True)))
            self.connection.exec_driver_sql(_build_insert(table, None, replace), columns)

    def _run_statement(self, statement: Statement, parameters: Any) -> sa.CursorResult[Any]:
        if isinstance(statement, str):
            statement = _build_text(statement, self.is_sqlite)
        return self.connection.execute(statement, parameters)


@cache
def _build_insert(table: sa.Table, row_count: int | None, replace: bool) -> str:
    """Build SQLite's insert of `row_count` rows or, for None, PostgreSQL's insert of arrays."""
    names, unique_key = table.c.keys(), table.info["unique_key"]
    if row_count is None:
        dialect = sa.make_url("postgresql+psycopg://").get_dialect()()
        arrays = (f"%s::{column.type.compile(dialect)}[]" for column in table.c)
        source = f"SELECT * FROM unnest({', '.join(arrays)})"
    else:
        source = "VALUES " + ",".join([f"({','.join('?' * len(names))})"] * row_count)
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in unique_key)
    upsert = f"ON CONFLICT ({', '.join(unique_key)}) DO UPDATE SET {changes}" if replace else ""
    return f"INSERT INTO {table.name} ({', '.join(names)}) {source} {upsert}"


@cache
def _build_text(sql: str, is_sqlite: bool) -> sa.TextClause:
    """Expand `{now}`, `{server_start_time}` and `IN :ids` for the dialect. Times are Unix times."""
    if is_sqlite:
        sql = sql.format(now="((julianday('now') - 2440587.5) * 86400)", server_start_time=0)
        return sa.text(sql.replace("IN :ids", "IN (SELECT value FROM json_each(:ids))"))
    sql = sql.format(
        now="date_part('epoch', clock_timestamp())",
        server_start_time="date_part('epoch', pg_postmaster_start_time())",
    )
    return sa.text(sql.replace("IN :ids", "= ANY(CAST(:ids AS int[]))"))


@dataclass
class _RetryState:
    """The history of one transaction's attempts."""

    idle_timeout: float
    start_time: float = field(default_factory=time.monotonic)
    warning_delay: float = _FIRST_WARNING_SECONDS
    disconnect_count: int = 0

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time


class Database:
    """A connection pool. With `is_url_verified`, a failure of the first connection is retried."""

    def __init__(
        self, url: DatabaseUrl, is_url_verified: bool, connection_limit_timeout: float
    ) -> None:
        self.url = url
        self.connection_limit_timeout = connection_limit_timeout
        """Seconds to wait for a free connection slot."""
        self._retry_timeout = _RETRY_TIMEOUT
        self._has_connected = is_url_verified
        self._needs_checkpoint = False
        self._clock = ClockMonitor()
        self._engine = create_engine(url)

    def close(self) -> None:
        try:
            if self._needs_checkpoint:
                self.checkpoint()
        finally:
            self._engine.dispose()

    @contextmanager
    def override_retry_timeout(self, seconds: float) -> Iterator[None]:
        self._retry_timeout = seconds
        try:
            yield
        finally:
            self._retry_timeout = _RETRY_TIMEOUT

    def read[T](self, operation: Operation[T]) -> T:
        return self._run_with_retries(operation, "BEGIN" if self.url.is_sqlite else _POSTGRES_READ)

    def fetch_rows(self, statement: Statement) -> Sequence[Any]:
        return self.read(lambda transaction: transaction.fetch_rows(statement))

    def write[T](self, operation: Operation[T]) -> T:
        """Commit `operation`. An outage repeats it, even if an unconfirmed commit succeeded."""
        # SQLite ignores FOR UPDATE, so acquire the write lock with BEGIN IMMEDIATE.
        begin = "BEGIN IMMEDIATE" if self.url.is_sqlite else _POSTGRES_WRITE
        result = self._run_with_retries(operation, begin)
        self._needs_checkpoint = True
        return result

    def execute(self, sql: str) -> None:
        """Run a statement that is not allowed inside a transaction."""
        self._run_with_retries(lambda transaction: None, sql)

    def checkpoint(self) -> None:
        """Copy SQLite's WAL into the database file, and empty it.

        SQLite does so itself only when the last connection of any process closes.
        """
        if self.url.path is None:
            return
        self._needs_checkpoint = False
        deadline = time.monotonic() + _CHECKPOINT_TIMEOUT
        reason = "another connection is in a transaction"
        try:
            while time.monotonic() < deadline:
                with defer_signals(), self._engine.connect() as connection:
                    if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                        return
                time.sleep(0.05)
        except DBAPIError as error:
            reason = _format_cause(error)
        logger.warning(
            "cannot checkpoint %s: %s. Until its last connection closes, the latest changes may "
            "be only in its -wal file.",
            self.url.path,
            reason,
        )

    def _run_with_retries[T](self, operation: Operation[T], begin: str) -> T:
        state = _RetryState(_IDLE_TIMEOUT)
        try:
            try:
                return self._run_once(operation, begin, state)
            except DBAPIError as error:
                if not self._should_retry(error, state):
                    raise
            # Built only for a retry, because the constructor takes longer than most transactions.
            retrying = tenacity.Retrying(
                retry=tenacity.retry_if_exception(lambda error: self._should_retry(error, state)),
                wait=tenacity.wait_random_exponential(multiplier=0.05, max=2),
                stop=tenacity.stop_after_delay(self._retry_timeout),
                reraise=True,
            )
            result: T = retrying(self._run_once, operation, begin, state)
            return result
        except DBAPIError as error:
            # SQLAlchemy's own message would quote the statement and its values.
            message = (
                f"cannot use {self.url}: {_format_cause(error)}. {self._get_hint(error, state)}"
            )
            error_class = ConnectionLimitError if _is_connection_limit(error) else StorageError
            raise error_class(message.strip()) from None

    def _run_once[T](self, operation: Operation[T], begin: str, state: _RetryState) -> T:
        start_time = None
        try:
            with defer_signals(), self._engine.begin() as connection:
                self._has_connected = True
                connection.exec_driver_sql(begin.format(state.idle_timeout)).close()
                start_time = time.monotonic()
                return operation(Transaction(connection, self._clock))
        except DBAPIError as error:
            if start_time is not None and error.connection_invalidated:
                state.disconnect_count += 1
                # On a slow link, the idle timeout can expire while a message is in transit.
                if time.monotonic() - start_time >= state.idle_timeout:
                    state.idle_timeout *= 4
            raise

    def _should_retry(self, error: BaseException, state: _RetryState) -> bool:
        if not (isinstance(error, DBAPIError) and self._is_transient(error)):
            return False
        if state.disconnect_count >= _MAX_DISCONNECTS:
            return False
        if _is_connection_limit(error) and state.elapsed_seconds >= self.connection_limit_timeout:
            return False
        if state.elapsed_seconds >= state.warning_delay:
            state.warning_delay = state.elapsed_seconds + _WARNING_INTERVAL
            logger.warning("waiting for %s: %s", self.url, _format_cause(error))
        return True

    def _is_transient(self, error: DBAPIError) -> bool:
        code = _get_error_code(error)
        if self.url.is_sqlite:
            return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)
        if isinstance(code, str):
            return code.startswith(_TRANSIENT_SQLSTATES)
        # psycopg gives no code for a failed connection, whether from an outage or a wrong password.
        return self._has_connected and isinstance(error, sa.exc.OperationalError)

    def _get_hint(self, error: DBAPIError, state: _RetryState) -> str:
        if _is_connection_limit(error):
            return (
                "Each worker needs one connection, and each command two more. Use fewer workers, "
                "or raise the connection limit."
            )
        if state.disconnect_count >= _MAX_DISCONNECTS:
            return (
                f"The connection was lost in {_MAX_DISCONNECTS} attempts at one transaction. "
                "Check the server's log, and the timeouts of any proxy."
            )
        if self.url.is_sqlite or _get_error_code(error):
            return _HINTS.get(_get_error_code(error), "")
        return "Check the URL, and that the server is running."


def _is_connection_limit(error: DBAPIError) -> bool:
    return _CONNECTION_LIMIT.search(str(error.orig)) is not None


def _get_error_code(error: DBAPIError) -> int | str:
    """Return PostgreSQL's SQLSTATE, SQLite's primary result code, or 0."""
    sqlstate = getattr(error.orig, "sqlstate", None)
    return sqlstate or getattr(error.orig, "sqlite_errorcode", 0) & 0xFF


def _format_cause(error: DBAPIError) -> str:
    first_line = str(error.orig).strip().partition("\n")[0]
    return hide_passwords(first_line).rstrip(".")
