"""Schema versions, migrations, and compatibility with stock Optuna's tables."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import optuna
import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory

from tests.runner.doubles import FakeGridStrategy, FakeObjective
from tests.storage.session_helpers import execute_sql, expire_leases, get_states
from tuner import optimize
from tuner.errors import StorageError
from tuner.storage import Store, schema

FIXTURES = Path(__file__).with_name("fixtures")

NEXT_REVISION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "{next}", "{newest}"

def upgrade():
    op.add_column("tuner_studies", sa.Column("priority", sa.Integer))
    assert {succeeds}
"""

READ_BACK = """
import json, sys
sys.modules["tuner"] = None  # Importing it is now an error.
import optuna

study = optuna.load_study(study_name="study", storage=sys.stdin.read())
print(json.dumps([study.metric_names, study.best_params, [trial.value for trial in study.trials]]))
"""


@pytest.fixture
def version_1(storage_url):
    if storage_url.startswith("sqlite"):
        with closing(sqlite3.connect(storage_url.removeprefix("sqlite:///"))) as connection:
            connection.executescript((FIXTURES / "v1.sqlite.sql").read_text())
    else:
        import psycopg

        with psycopg.connect(storage_url.replace("+psycopg", "")) as connection:
            connection.execute((FIXTURES / "v1.postgres.sql").read_text())
    return storage_url


def read_tables(url):
    """Return each table's columns and rows."""
    engine, tables = sa.create_engine(url, poolclass=sa.NullPool), sa.MetaData()
    tables.reflect(engine)
    with engine.connect() as connection:
        return {
            name: (table.columns.keys(), connection.execute(table.select()).all())
            for name, table in tables.tables.items()
        }


def add_revision(monkeypatch, directory, *, succeeds):
    shutil.copytree(schema.MIGRATIONS, directory)
    source = NEXT_REVISION.format(next=schema.VERSION + 1, newest=schema.VERSION, succeeds=succeeds)
    (directory / "versions" / "next.py").write_text(source)
    monkeypatch.setattr(schema, "MIGRATIONS", directory)
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)


def test_version_is_newest_revision():
    assert ScriptDirectory(schema.MIGRATIONS).get_heads() == [str(schema.VERSION)]


def test_studies_of_version_1_open_and_resume(version_1):
    with Store(version_1, create=False) as store:
        finished, crashed = map(store.get_study, store.list_names())
        status = finished.get_status()
        assert (status.state, status.complete, status.failed) == ("finished", 3, 1)
        assert (finished.get_blob("table"), finished.get_blob("model")) == (b"\x00\xffrows", b"{}")
        assert (finished.seed, finished.get_records()[0].outcome.details) == (
            7,
            {"scores": [-9, -9]},
        )
        assert get_states(crashed) == ["COMPLETE", "RUNNING"]
        expire_leases(crashed)

    objective = FakeObjective()
    grid = FakeGridStrategy(objective.distributions)
    optimize(objective, n_trials=5, storage=version_1, study_name="finished", strategy=grid)
    assert objective.batches == [[{"x": 0, "y": 4}]]
    resumed = optimize(
        lambda trial: trial.suggest_int("x", 0, 10**6),
        n_trials=3,
        storage=version_1,
        study_name="crashed",
    )
    assert [trial.value for trial in resumed.trials[:2]] == [5, 6]
    assert [trial.state.name for trial in resumed.trials] == ["COMPLETE"] * 3


def test_upgrade_changes_only_tuner_tables(version_1, monkeypatch, tmp_path):
    before = read_tables(version_1)
    add_revision(monkeypatch, tmp_path / "migrations", succeeds=True)
    Store(version_1).close()
    after = read_tables(version_1)
    assert "priority" in after["tuner_studies"][0]
    assert all(name.startswith("tuner_") for name in after if after[name] != before.get(name))


def test_failed_upgrade_changes_nothing(version_1, monkeypatch, tmp_path):
    before = read_tables(version_1)
    add_revision(monkeypatch, tmp_path / "migrations", succeeds=False)
    with pytest.raises(AssertionError):
        Store(version_1)
    assert read_tables(version_1) == before


@pytest.mark.parametrize(
    ("table", "message"), [("tuner_version", "newer tuner"), ("alembic_version", "needs Optuna's")]
)
def test_unknown_version_is_rejected_without_changes(store, storage_url, table, message):
    execute_sql(store, f"UPDATE {table} SET version_num = '999'")
    before = read_tables(storage_url)
    with pytest.raises(StorageError, match=message):
        Store(storage_url)
    assert read_tables(storage_url) == before


def test_created_tables_match_stock_optuna(tmp_path):
    tuner_url, optuna_url = (f"sqlite:///{tmp_path / name}" for name in ("tuner.db", "optuna.db"))
    Store(tuner_url).close()
    optuna.storages.RDBStorage(optuna_url).engine.dispose()
    optuna_tables = {
        name: table for name, table in read_tables(tuner_url).items() if "tuner_" not in name
    }
    assert optuna_tables == read_tables(optuna_url)


def test_stock_optuna_reads_a_study_without_tuner(storage_url, tmp_path):
    objective = FakeObjective()
    grid = FakeGridStrategy(objective.distributions)
    optimize(objective, storage=storage_url, study_name="study", strategy=grid)
    output = subprocess.check_output(
        [sys.executable, "-c", READ_BACK], input=storage_url, text=True, cwd=tmp_path
    )
    values = [objective.score(proposal.params) for proposal in grid.proposals]
    assert json.loads(output) == [["depth_of_bowl"], {"x": 3, "y": 0}, values]
