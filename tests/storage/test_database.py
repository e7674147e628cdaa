"""Database URLs, passwords, connection errors and transactions."""

import os
import pickle
import signal
import socket
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.postgres import PASSWORD
from tests.storage.session_helpers import store_trials
from tuner.errors import InvalidInputError, NotFoundError, StorageError
from tuner.storage import Limits, Store, StudyDefinition, parse_url
from tuner.storage.sql import database
from tuner.storage.state import read_state


def open_study(store):
    return store.open_study("study", StudyDefinition(), Limits())


def format_open_error(error_class, storage, **options):
    with pytest.raises(error_class) as error_info:
        Store(storage, **options)
    return "".join(traceback.format_exception(error_info.value))


@pytest.mark.parametrize("name", ["a b.db", "{braces}.db", "100%25?.db", "é#.db"])
def test_special_characters_in_file_name_work_with_stock_optuna(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with Store(name) as store:
        store_trials(study := open_study(store), [1])
        assert study.to_optuna().best_value == 1
    assert {path.name.removesuffix("-wal").removesuffix("-shm") for path in tmp_path.iterdir()} == {
        name
    }


@pytest.mark.parametrize(
    "url_template",
    ["postgres://{user}:{password}@{rest}", "postgresql://{user}@{rest}?password={password}"],
)
def test_password_with_special_characters_works_and_is_never_shown(postgres_url, url_template):
    user, password = postgres_url.rpartition("/")[2], "p@ss/{w0rd}:%"
    with Store(postgres_url) as store, store.database._engine.connect() as connection:
        create = f"CREATE ROLE {user} LOGIN SUPERUSER PASSWORD '{password}'"
        connection.connection.execute(create)
    url = url_template.format(
        user=user, password=quote(password, ""), rest=postgres_url.split("@")[1]
    )

    with Store(url) as store:
        store_trials(study := open_study(store), [1])
        optuna_study = study.to_optuna()
        assert optuna_study.best_value == 1
        storage = optuna_study._storage._backend
        exposed_values = (
            store.url,
            store.database_url,
            storage.url,
            storage.engine_kwargs,
            pickle.dumps(optuna_study),
        )
        assert "w0rd" not in repr(exposed_values)
        assert parse_url(storage).connect_args["password"] == password


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"postgresql://me:{PASSWORD}@127.0.0.1:port/db", "cannot be read"),
        (f"postgresql:/me:{PASSWORD}@127.0.0.1/db", "cannot be read"),
        (f"postgresql://me:a@{PASSWORD}@127.0.0.1/db", "%40"),
        (f"host=127.0.0.1 password={PASSWORD}", "cannot be read"),
        (f"mysql://me:{PASSWORD}@127.0.0.1/db", "SQLite or PostgreSQL"),
        ("sqlite://tuner.db", "three slashes"),
        ("sqlite:///file:tuner.db?uri=true", "URIs"),
        (" ", "empty"),
    ],
)
def test_invalid_url_error_omits_password(url, message):
    with pytest.raises(InvalidInputError, match=message) as error_info:
        parse_url(url)
    assert PASSWORD not in "".join(traceback.format_exception(error_info.value))
    assert error_info.value.field == "storage"


def test_wrong_password_or_unreachable_server_is_not_retried(postgres_url, postgres_server):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        unreachable_url = postgres_url.replace(
            f":{postgres_server.port}/", f":{closed_port.getsockname()[1]}/"
        )
        errors = [
            format_open_error(StorageError, unreachable_url),
            format_open_error(StorageError, postgres_url.replace(PASSWORD, PASSWORD * 2)),
        ]
    assert "refused" in errors[0]
    assert "authentication failed" in errors[1]
    assert PASSWORD not in "".join(errors)


def test_path_that_is_not_a_database_is_rejected_and_unchanged(tmp_path):
    (table := tmp_path / "table.csv").write_text("a,b\n" * 100)
    assert "not a database. Name another file" in format_open_error(StorageError, table)
    assert "is a directory" in format_open_error(StorageError, tmp_path)
    assert "does not exist" in format_open_error(StorageError, tmp_path / "absent" / "tuner.db")
    assert "no database at" in format_open_error(NotFoundError, tmp_path / "tuner.db", create=False)
    assert (list(tmp_path.iterdir()), table.read_text()) == ([table], "a,b\n" * 100)


@contextmanager
def not_as_root():
    """Drop root privileges, which bypass file permissions."""
    user_id = os.geteuid()
    os.seteuid(user_id or 65534)
    try:
        yield
    finally:
        os.seteuid(user_id)


def test_read_only_file_rejects_writes_and_allows_reads():
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        with Store(path := Path(directory, "tuner.db")) as store:
            store_trials(open_study(store), [1])
        path.chmod(0o444)
        with not_as_root(), Store(path) as store:
            with pytest.raises(StorageError, match=r"readonly.*are writable"):
                open_study(store)
            assert store.get_study("study").get_status().complete == 1


def test_read_only_server_rejects_writes_and_allows_reads(postgres_url):
    with Store(postgres_url) as store:
        store_trials(open_study(store), [1])
    with Store(f"{postgres_url}?options=-c default_transaction_read_only%3Don") as store:
        with pytest.raises(StorageError, match=r"read-only.*primary"):
            open_study(store)
        assert store.get_study("study").get_status().complete == 1


def test_sigint_is_deferred_until_transaction_ends(store, ctrl_c):
    def operation(transaction):
        transaction.execute("INSERT INTO studies (study_name) VALUES ('first')")
        signal.raise_signal(signal.SIGINT)
        transaction.execute("INSERT INTO studies (study_name) VALUES ('second')")

    with pytest.raises(KeyboardInterrupt):
        store.database.write(operation)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert (
        store.database.read(
            lambda transaction: transaction.fetch_value("SELECT count(*) FROM studies")
        )
        == 2
    )


def test_client_suspended_in_transaction_loses_lock_and_retries(postgres_url, monkeypatch):
    monkeypatch.setattr(database, "_IDLE_TIMEOUT", 1)
    with Store(postgres_url) as suspended, Store(postgres_url) as other:
        study, attempts = open_study(other), []

        def operation(transaction):
            attempts.append(read_state(transaction, study.key, lock=True).stop_reason)
            if len(attempts) == 1:
                study.stop()  # Waits for the lock that this transaction holds.

        suspended.database.write(operation)
    assert attempts == [None, "stopped"]
