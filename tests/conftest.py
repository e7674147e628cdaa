import os
import shutil
import signal

import pytest

from tests.postgres import PostgresServer, find_binaries, run_pgbouncer


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def postgres_binaries():
    if binaries := find_binaries():
        return binaries
    return skip_or_fail("PostgreSQL's server binaries (initdb, pg_ctl) are not installed")


@pytest.fixture(scope="session")
def postgres_server(postgres_binaries):
    """Shared by all tests. A test that stops a server must start its own."""
    with PostgresServer(postgres_binaries) as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database. The URL holds `tests.postgres.PASSWORD`."""
    yield (url := postgres_server.create_database())
    postgres_server.drop_database(url)


@pytest.fixture
def pgbouncer_url(postgres_server, postgres_url):
    """An empty database behind PgBouncer in transaction mode."""
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        skip_or_fail("PgBouncer is not installed")
    with run_pgbouncer(program, postgres_server) as port:
        yield postgres_url.replace(f":{postgres_server.port}/", f":{port}/")


@pytest.fixture
def ctrl_c():
    """Install Python's SIGINT handler, which a background job does not have."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'studies.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def storage_url(request):
    return request.getfixturevalue(f"{request.param}_url")
