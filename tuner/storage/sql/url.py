"""Parsing of database URLs. Passwords are separated from the URL, so that they are never shown."""

import os
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from tuner.errors import InvalidInputError
from tuner.storage.optuna_internals import get_rdb_backend

_POSTGRES_SCHEMES = ("postgres", "postgresql")
_SECRET_OPTIONS = ("password", "sslpassword")

_make_url_error = partial(InvalidInputError, field="storage")


@dataclass(frozen=True)
class DatabaseUrl:
    engine_url: URL
    """Has no password. A SQLite path is absolute, or None for an in-memory database."""
    connect_args: dict[str, Any] = field(default_factory=dict, repr=False)
    """Arguments for the driver's `connect`, including passwords."""

    def __str__(self) -> str:
        return self.engine_url.render_as_string() if self.path is None else f"sqlite:///{self.path}"

    @property
    def is_sqlite(self) -> bool:
        return self.engine_url.drivername == "sqlite"

    @property
    def path(self) -> Path | None:
        return (
            Path(self.engine_url.database) if self.is_sqlite and self.engine_url.database else None
        )

    @property
    def in_memory(self) -> bool:
        return self.is_sqlite and self.path is None


def parse_url(storage: object) -> DatabaseUrl:
    """Parse `storage`, which is a URL, a path or an Optuna `RDBStorage`."""
    if isinstance(storage, DatabaseUrl):
        return storage
    if isinstance(storage, URL):
        return _parse_engine_url(storage)
    if isinstance(storage, str | os.PathLike):
        return _parse_text(os.fspath(storage).strip())
    if backend := get_rdb_backend(storage):
        url = _parse_engine_url(backend.engine.url)
        args = {} if url.is_sqlite else backend.engine_kwargs.get("connect_args", {})
        passwords = {key: str(value) for key, value in args.items() if key in _SECRET_OPTIONS}
        return DatabaseUrl(url.engine_url, {**url.connect_args, **args, **passwords})
    raise _make_url_error(
        f"storage cannot be a {type(storage).__name__}. "
        "Pass a SQLite or PostgreSQL URL, a path, an RDBStorage, or None."
    )


def _parse_text(text: str) -> DatabaseUrl:
    if not text:
        raise _make_url_error("the storage URL is empty. Pass one such as sqlite:///tuner.db.")
    if not re.match(r"[\w+]{2,}:/|(sqlite|postgres(ql)?)[+:]|.*\bpassword=", text):
        return _make_sqlite_url(text)
    try:
        return _parse_engine_url(make_url(text))
    except (ArgumentError, ValueError) as error:
        if isinstance(error, InvalidInputError):
            raise
    # Outside the handler, because the parser's message can quote the password.
    raise _make_url_error(
        "the storage URL cannot be read. Write sqlite:///FILE or "
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ : / in the password %-encoded."
    )


def _parse_engine_url(url: URL) -> DatabaseUrl:
    backend_name = url.get_backend_name()
    if backend_name == "sqlite":
        if url.host:
            raise _make_url_error(f"a SQLite URL has three slashes: sqlite:///{url.host}")
        if "uri" in url.query:
            raise _make_url_error("SQLite's file: URIs are not supported. Write sqlite:///FILE.")
        if url.database in (None, "", ":memory:"):
            return DatabaseUrl(URL.create("sqlite"))
        return _make_sqlite_url(str(url.database))
    if backend_name not in _POSTGRES_SCHEMES:
        raise _make_url_error(f"storage must be SQLite or PostgreSQL, not {backend_name!r}.")
    if "@" in f"{url.host}{url.database}":
        raise _make_url_error("the storage URL has a second @. Write an @ in the password as %40.")
    secrets = {name: url.query[name] for name in _SECRET_OPTIONS if name in url.query}
    if url.password is not None:
        secrets["password"] = url.password
    public_url = URL.create(
        "postgresql+psycopg", url.username, None, url.host, url.port, url.database, url.query
    )
    return DatabaseUrl(public_url.difference_update_query(_SECRET_OPTIONS), secrets)


def _make_sqlite_url(path: str) -> DatabaseUrl:
    # The path is absolute, because a worker may run in another directory.
    return DatabaseUrl(URL.create("sqlite", database=str(Path(path).expanduser().absolute())))
