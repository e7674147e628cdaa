"""Restricting the permissions of a SQLite database to those of the data stored in it."""

import logging
import stat
from contextlib import suppress
from pathlib import Path

from tuner.errors import StorageError
from tuner.permissions import get_permission_mask
from tuner.storage.sql.url import parse_url
from tuner.storage.store import Store

logger = logging.getLogger(__name__)

_SQLITE_DEFAULT_MODE = 0o644


def protect_database(storage: object, table_path: Path | None) -> None:
    """Create or restrict the SQLite file before the table at `table_path` is stored in it."""
    if (path := parse_url(storage).path) is None:
        return
    path = path.resolve()
    mask = get_permission_mask(table_path, path)
    # SQLite gives -wal and -shm the database's mode. Opening the store reports any error here.
    with suppress(OSError):
        path.touch(_SQLITE_DEFAULT_MODE & mask, exist_ok=False)
    mode = stat.S_IMODE(path.stat().st_mode) if path.is_file() else 0
    if not mode & ~mask & (stat.S_IRGRP | stat.S_IROTH):
        return
    Store(path, create=False).close()  # Rejects a file that is not a database, before any chmod.
    if mode & (stat.S_IWGRP | stat.S_IWOTH):
        # SQLite never sets these bits: the owner has chosen to share the database.
        logger.warning("%s is shared (mode %o), so its users can read %s.", path, mode, table_path)
        return
    try:
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").chmod(mode & mask)
    except OSError as error:
        raise StorageError(
            f"{path} is more readable than {table_path}, and its mode cannot be changed: "
            f"{error.strerror}. Use another database.",
            field="storage",
        ) from error
    logger.warning("changed the mode of %s to %o, to match %s.", path, mode & mask, table_path)
