"""WAL checkpoints of a SQLite database, and reading one without write access."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import optuna
import pytest
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier

from tests.storage.session_helpers import store_trials
from tests.storage.test_database import not_as_root, open_study
from tuner import TunerSearchCV, optimize
from tuner.storage import Store
from tuner.storage.sql import database


def objective(trial):
    return trial.suggest_float("x", 0, 1)


def load_copy(path):
    """Load the study from a copy of the database file, without its -wal."""
    with Store(shutil.copy(path, path.with_name("copy.db")), create=False) as store:
        [name] = store.list_names()
        return store.get_study(name).take_snapshot().to_optuna()


def test_file_contains_all_trials_while_another_connection_is_open(tmp_path):
    with Store(path := tmp_path / "a.db"):
        optimize(objective, n_trials=5, storage=path)
        assert len(load_copy(path).trials) == 5


def test_file_contains_later_changes_to_the_returned_study(tmp_path):
    study = optimize(objective, n_trials=5, storage=(path := tmp_path / "a.db"))
    study.enqueue_trial({"x": 0.5})
    assert list(tmp_path.iterdir()) == [path]
    assert len(load_copy(path).trials) == 6


def test_file_contains_all_trials_after_a_search(tmp_path):
    storage = optuna.storages.RDBStorage(f"sqlite:///{tmp_path / 'a.db'}")
    space = {"strategy": ["prior", "most_frequent"]}
    search = TunerSearchCV(DummyClassifier(), space, strategy="grid", storage=storage)
    with Store(storage):
        search.fit(*load_iris(return_X_y=True))
        assert len(load_copy(tmp_path / "a.db").trials) == 2
    storage.engine.dispose()


def test_reader_that_blocks_the_checkpoint_is_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(database, "_CHECKPOINT_TIMEOUT", 0.1)
    with closing(sqlite3.connect(path := tmp_path / "a.db")) as reader, Store(path) as store:
        reader.execute("BEGIN").execute("SELECT * FROM trials").fetchall()
        store_trials(open_study(store), [1])
        store.close()
    assert "only in its -wal file" in caplog.text
    assert len(load_copy(path).trials) == 1


@pytest.fixture
def public_directory():
    """Unlike tmp_path, other users can read it."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


def set_writable(directory, is_writable):
    for path in (directory, *directory.iterdir()):
        path.chmod(0o755 if is_writable else 0o555)


@pytest.mark.parametrize("suffixes", [[], ["-wal"], ["-wal", "-shm"]])
def test_read_only_directory_can_be_read(tmp_path, public_directory, suffixes):
    path = public_directory / "a 100%?.db"
    with Store(tmp_path / "a.db") as store:
        store_trials(open_study(store), [1, 2])
        store.make_optuna_storage()  # Imports its modules while the user can read them.
        if not suffixes:
            store.close()
        for suffix in ("", *suffixes):
            shutil.copy(tmp_path / f"a.db{suffix}", f"{path}{suffix}")
    set_writable(public_directory, False)
    with not_as_root(), Store(path) as store:
        assert store.get_study("study").get_status().complete == 2
        assert store.get_study("study").to_optuna().best_value == 1


def test_read_only_store_sees_what_the_owner_commits_later(public_directory):
    with Store(path := public_directory / "a.db") as store:
        store_trials(open_study(store), [1])
    set_writable(public_directory, False)
    with not_as_root():
        reader = Store(path, create=False)
    set_writable(public_directory, True)
    with Store(path) as store:
        store_trials(open_study(store), [2])
    set_writable(public_directory, False)
    with not_as_root(), reader:
        assert reader.get_study("study").get_status().complete == 2
