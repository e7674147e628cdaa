"""The lifetime of an open database, and the operations that concern no particular study."""

import math
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from optuna.storages import RDBStorage

from tuner.errors import NotFoundError, StorageError
from tuner.storage import schema
from tuner.storage.optuna_adapter import create_rdb_storage
from tuner.storage.sql.connections import is_read_only
from tuner.storage.sql.database import Database
from tuner.storage.sql.url import parse_url
from tuner.storage.workers import leases


class DatabaseNotFoundError(NotFoundError, StorageError):
    """The SQLite file or its directory does not exist."""


class BaseStore:
    """Opens `storage`, which is a URL, a path or an `RDBStorage`.

    With `create=False`, no file or table is created. A failure of the first connection is an
    error, unless `wait` is set because the URL is known to be valid. `connection_limit_timeout` is
    then the number of seconds to wait for a free connection slot.
    """

    def __init__(
        self,
        storage: object,
        *,
        create: bool = True,
        wait: bool = False,
        connection_limit_timeout: float = math.inf,
    ) -> None:
        self.database_url = parse_url(storage)
        self.url = str(self.database_url)
        self.is_temporary = self.database_url.in_memory
        if path := self.database_url.path:
            _validate_path(path, create)
        self.database = Database(self.database_url, wait, connection_limit_timeout)
        with ExitStack() as cleanup:
            cleanup.callback(self.database.close)
            self._has_tables = schema.prepare_tables(self.database, create=create)
            self._cleanup = cleanup.pop_all()

    @classmethod
    def create_temporary(cls, *, shared: bool = False) -> Self:
        """Create a store that `close` deletes. Other processes can open only a `shared` one."""
        if not shared:
            return cls("sqlite://")
        directory = tempfile.TemporaryDirectory(prefix="tuner-")
        store = cls(Path(directory.name, "study.db"))
        store.is_temporary = True
        store._cleanup.enter_context(directory)
        store._cleanup.callback(store.database.close)  # Callbacks run in reverse order.
        return store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def is_read_only(self) -> bool:
        return is_read_only(self.database_url)

    def make_optuna_storage(self) -> RDBStorage:
        return create_rdb_storage(self.database_url)

    def renew_lease(self, worker_id: str) -> None:
        self.database.write(lambda transaction: leases.renew_lease(transaction, worker_id))


def _validate_path(path: Path, create: bool) -> None:
    if path.is_dir():
        example = path / "tuner.db"
        raise StorageError(f"{path} is a directory. Name a file, such as {example}.", "storage")
    if not create and not path.exists():
        raise DatabaseNotFoundError(f"there is no database at {path}.", "storage")
    if not path.parent.is_dir():
        message = f"cannot create {path}: the directory {path.parent} does not exist."
        raise DatabaseNotFoundError(message, "storage")
