"""Permissions of the database and the outputs, erasure, and databases that cannot be written."""

import json
import os
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.cli.commands import run_tuner
from tests.cli.test_dashboard import fetch_text, serve_dashboard
from tests.storage.test_database import not_as_root
from tests.storage.test_files import public_directory, set_writable  # noqa: F401
from tuner.permissions import get_permission_mask
from tuner.storage import Limits, Store, StudyDefinition

FLAGS = ["--target", "repaid", "--repeats", "1", "--plain", "--trials", "2", "--name", "loans"]
SECRET = b"confidential"


@pytest.fixture(autouse=True)
def default_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def get_modes(pattern):
    return [stat.S_IMODE(path.stat().st_mode) for path in sorted(Path().glob(pattern))]


def submit_table(mode):
    Path("loans.csv").chmod(mode)
    result = run_tuner("submit", "loans.csv", *FLAGS)
    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize(
    ("table_mode", "expected"), [(0o400, 0o600), (0o640, 0o640), (0o666, 0o644)]
)
def test_a_new_database_is_as_private_as_its_table(loans, table_mode, expected):
    submit_table(table_mode)
    with Store("tuner.db"):
        assert get_modes("tuner.db*") == [expected] * 3


def test_an_existing_database_is_restricted_for_a_private_table(loans):
    with Store("tuner.db"):
        submit_table(0o600)
        assert get_modes("tuner.db*") == [0o600] * 3


def test_a_database_that_its_owner_shares_keeps_its_mode(loans, caplog):
    Store("tuner.db").close()
    Path("tuner.db").chmod(0o660)
    submit_table(0o600)
    assert get_modes("tuner.db") == [0o660]
    assert "its users can read loans.csv" in caplog.text


def test_outputs_are_as_private_as_their_source(loans):
    Path("loans.csv").chmod(0o600)
    assert run_tuner("tune", "loans.csv", *FLAGS, "--out", "tuned").exit_code == 0
    assert run_tuner("report", "loans", "--out", "fetched").exit_code == 0
    assert get_modes("tuned/*") + get_modes("fetched/*") + get_modes("tuner.db") == [0o600] * 7


def test_a_private_directory_restricts_only_files_outside_it(tmp_path):
    (directory := tmp_path / "private").mkdir(0o700)
    (table := directory / "table.csv").touch()
    assert get_permission_mask(table, tmp_path / "tuner.db") == 0o700
    assert get_permission_mask(table, directory / "out" / "model.json") == 0o777


def test_group_access_is_not_passed_to_another_group(tmp_path, monkeypatch):
    (table := tmp_path / "table.csv").touch(0o640)
    monkeypatch.setattr(os, "getegid", lambda: table.stat().st_gid + 1)
    assert get_permission_mask(table, tmp_path / "tuner.db") == 0o700


def create_studies(store):
    for name, content in (("deleted", SECRET), ("kept", b"public")):
        study = store.open_study(name, StudyDefinition(), Limits(), blobs={"table": content * 10})
        study.set_system_attrs({"note": content.decode()})


def test_delete_erases_the_study_from_sqlite(tmp_path):
    with Store(path := tmp_path / "a.db") as store:
        create_studies(store)
        with closing(sqlite3.connect(path)) as connection:
            # Free pages as an earlier version or Optuna leaves them.
            connection.executescript(
                "PRAGMA secure_delete = OFF; CREATE TABLE old AS SELECT content "
                "FROM tuner_blobs, sqlite_schema, sqlite_schema; DROP TABLE old"
            )
        assert run_tuner("delete", "deleted", "--storage", path).exit_code == 0
        assert store.get_study("kept").get_blob("table") == b"public" * 10
        assert not any(SECRET in file.read_bytes() for file in tmp_path.glob("a.db*"))


@pytest.mark.parametrize("client", ["command", "dashboard"])
def test_delete_rewrites_the_postgres_tables(postgres_url, client):
    def is_secret_stored():
        with psycopg.connect(postgres_url.replace("+psycopg", ""), autocommit=True) as connection:
            connection.execute("CHECKPOINT")
            contents = connection.execute(
                "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class "
                "WHERE relnamespace = 'public'::regnamespace"
            )
            return any(SECRET in content for (content,) in contents)

    with Store(postgres_url) as store:
        create_studies(store)
        assert is_secret_stored()
        if client == "command":
            assert run_tuner("delete", "deleted", "--storage", postgres_url).exit_code == 0
        else:
            with serve_dashboard(postgres_url) as url:
                fetch_text(f"{url}/api/studies/1", method="DELETE")
        assert store.get_study("kept").get_blob("table") == b"public" * 10
    assert not is_secret_stored()


def test_a_finished_study_is_readable_without_write_access(loans, public_directory):  # noqa: F811
    expected = run_tuner("tune", "loans.csv", *FLAGS, "--json").json
    (archive := public_directory / "archive").mkdir()
    (output_directory := public_directory / "out").mkdir()
    output_directory.chmod(0o777)
    path = shutil.copy("tuner.db", archive)

    def read_study(storage, output_directory):
        status = run_tuner("status", "loans", "--storage", storage, "--json").json
        report = run_tuner(
            "report", "loans", "--storage", storage, "--out", output_directory, "--json"
        )
        with serve_dashboard(storage) as url:
            trials = json.loads(fetch_text(f"{url}/api/studies/1"))["trials"]
        return status["state"], report.json["test_score"], len(trials)

    read_study("tuner.db", "out")  # Imports the modules while the user can read them.
    set_writable(archive, False)
    with not_as_root():
        assert read_study(path, output_directory) == ("finished", expected["test_score"], 2)
