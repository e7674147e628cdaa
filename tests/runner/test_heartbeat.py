"""The heartbeat process, on a server with few connection slots."""

import psycopg
import pytest

from tests.postgres import PASSWORD
from tests.runner.process_helpers import STUDY_NAME, ScriptedObjective, find_heartbeats, wait_until
from tuner import optimize
from tuner.errors import StorageError
from tuner.runner.processes.heartbeat import HeartbeatProcess
from tuner.storage import Store


class LimitedRole:
    """The owner of the test's database. A superuser would be exempt from connection limits."""

    def __init__(self, connection, superuser_url):
        self._connection = connection
        self._name = superuser_url.rpartition("/")[2]
        self.url = superuser_url.replace("//tuner:", f"//{self._name}:")
        connection.execute(f"CREATE ROLE {self._name} LOGIN PASSWORD '{PASSWORD}'")
        connection.execute(f"ALTER DATABASE {self._name} OWNER TO {self._name}")

    def set_connection_limit(self, limit):
        self._connection.execute(f"ALTER ROLE {self._name} CONNECTION LIMIT {limit}")

    def terminate_connections(self):
        sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s"
        self._connection.execute(sql, [self._name])


@pytest.fixture
def role(postgres_server, postgres_url):
    with psycopg.connect(postgres_server.get_url("postgres"), autocommit=True) as connection:
        yield LimitedRole(connection, postgres_url)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_run_without_a_slot_for_lease_renewal_fails_before_any_trial(role, tmp_path, n_jobs):
    role.set_connection_limit(1)
    script = ScriptedObjective(tmp_path)
    with pytest.raises(StorageError, match=r"too many connections.*fewer workers"):
        optimize(script, n_trials=2, n_jobs=n_jobs, storage=role.url)
    assert script.read_calls() == []


def test_lease_renewal_connects_before_the_workers(role, spawn, tmp_path):
    role.set_connection_limit(3)
    script = ScriptedObjective(tmp_path, {0: "wait"})
    child = spawn(optimize, script, n_trials=3, n_jobs=2, storage=role.url, study_name=STUDY_NAME)
    script.wait_for_trial(0)
    [heartbeat] = find_heartbeats(child.process)
    assert len(heartbeat.net_connections("tcp")) == 1
    wait_until(lambda: "too many connections" in child.output)  # The second worker is waiting.
    script.release()

    child.assert_success()
    assert [call.number for call in script.read_calls()] == [0, 1, 2]


def test_losing_the_slot_for_lease_renewal_fails_the_run(role):
    with Store(role.url) as store, HeartbeatProcess(store.database_url, lease=1) as heartbeat:
        role.set_connection_limit(0)
        role.terminate_connections()
        with pytest.raises(StorageError, match="too many connections"):
            wait_until(heartbeat.restart_if_dead)
