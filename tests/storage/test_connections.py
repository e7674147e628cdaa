"""PostgreSQL behind a pooler, over a slow link, and with other encodings."""

import pytest

from tests.network import forward_port
from tests.storage.session_helpers import store_trials
from tuner import optimize
from tuner.errors import StorageError
from tuner.storage import Limits, Store, StudyDefinition, blobs
from tuner.storage.sql import database

PART_BYTES = 100_000


def create_study(store, name="study", **options):
    return store.open_study(name, StudyDefinition(), Limits(), **options)


def objective(trial):
    trial.set_user_attr("größe", f"größe {trial.number}")
    return trial.suggest_float("größe", 0, 1)


def test_clients_share_one_session_behind_pgbouncer(pgbouncer_url):
    for name in ("first", "second"):
        study = optimize(objective, n_trials=12, storage=pgbouncer_url, study_name=name)
        study.optimize(objective, n_trials=7)
        assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 19
        study._storage._backend.engine.dispose()
    with Store(pgbouncer_url) as store:
        assert count_prepared_statements(store) == 0
        store.get_study("first").delete()
        assert store.list_names() == ["second"]


def count_prepared_statements(store):
    sql = "SELECT count(*) FROM pg_prepared_statements"
    return store.database.read(lambda transaction: transaction.fetch_value(sql))


def test_direct_connection_prepares_statements(postgres_url):
    with Store(postgres_url) as store:
        study = create_study(store, blobs={"table": b"content"})
        for _ in range(7):
            study.get_state()
        assert count_prepared_statements(store) > 0


@pytest.fixture
def proxy(postgres_server):
    with forward_port(postgres_server.port) as proxy:
        yield proxy


@pytest.fixture
def remote_store(postgres_server, postgres_url, proxy):
    with Store(postgres_url.replace(f":{postgres_server.port}/", f":{proxy.port}/")) as store:
        yield store


@pytest.fixture
def slow_link(remote_store, proxy, monkeypatch):
    """Sending PART_BYTES takes longer than the idle timeout."""
    monkeypatch.setattr(database, "_IDLE_TIMEOUT", 0.4)
    monkeypatch.setattr(blobs, "_PART_BYTES", PART_BYTES)
    proxy.upload_rate = PART_BYTES / 0.5


def test_table_uploads_over_a_slow_link_in_one_attempt(remote_store, proxy, slow_link):
    table, connection_count = b"x" * 7 * PART_BYTES, proxy.connection_count
    study = create_study(remote_store, blobs={"table": table})
    assert study.get_blob("table") == table
    assert proxy.connection_count == connection_count


def test_large_prepared_statement_is_retried_with_a_longer_timeout(remote_store, slow_link):
    values = ["x"] * 6 + ["x" * PART_BYTES]

    def send_values(transaction):
        return [transaction.fetch_value("SELECT length(:value)", value=value) for value in values]

    assert remote_store.database.write(send_values) == [len(value) for value in values]


def test_transaction_that_always_loses_its_connection_fails(remote_store, proxy):
    proxy.upload_limit = PART_BYTES
    with pytest.raises(StorageError, match="connection was lost in 5 attempts"):
        create_study(remote_store, blobs={"table": b"x" * 2 * PART_BYTES})
    assert remote_store.list_names() == []


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_database_with_another_encoding_works(postgres_server, encoding):
    url = postgres_server.create_database(f"ENCODING '{encoding}' TEMPLATE template0")
    for n_trials in (2, 3):
        study = optimize(objective, n_trials=n_trials, storage=url, study_name="größe")
        assert study.trials[-1].user_attrs == {"größe": f"größe {n_trials - 1}"}
        assert list(study.best_params) == ["größe"]
        study._storage._backend.engine.dispose()
    with Store(url) as store:
        if encoding == "LATIN1":
            with pytest.raises(StorageError, match="UTF8"):
                create_study(store, "研究")
        else:
            store_trials(create_study(store, "研究"), [1])
            assert store.list_names() == ["größe", "研究"]
    postgres_server.drop_database(url)
