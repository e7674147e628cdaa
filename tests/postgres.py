"""A temporary PostgreSQL server, started from the installed binaries on a free loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

PASSWORD = "s3cret-Pa55"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def find_binaries():
    """Return the directory of `initdb`, or None. On Debian it is not on the PATH."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in installed), default=None)


class PostgresServer:
    def __init__(self, binaries, durable=False):
        self._binaries = binaries
        self._durable = durable
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None

    def __enter__(self):
        self._directory = Path(tempfile.mkdtemp(prefix="tuner-postgres-"))
        (self._directory / "password").write_text(PASSWORD)
        if self._user:
            for path in (self._directory, self._directory / "password"):
                shutil.chown(path, self._user)
        options = "--username=tuner --pwfile=password --auth=scram-sha-256 --no-sync --no-locale"
        self._run("initdb", "--encoding=UTF8", *options.split())
        self.port = find_free_port()
        self.start()
        return self

    def __exit__(self, *_):
        if (self._directory / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._directory)

    def start(self):
        options_by_name = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "''",
            "max_connections": 200,
            "fsync": "on" if self._durable else "off",
            # Far from UTC, to expose any dependence on the session's time zone.
            "timezone": "Pacific/Kiritimati",
        }
        options = " ".join(f"-c {name}={value}" for name, value in options_by_name.items())
        self._run("pg_ctl", "start", "--wait", "--log=log", "--options", options)

    def stop(self):
        """Stop without a checkpoint, so that the next start runs crash recovery."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def get_url(self, database):
        return f"postgresql://tuner:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self, options=""):
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name} {options}")
        return self.get_url(name).replace("postgresql://", "postgresql+psycopg://")

    def drop_database(self, url):
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _execute(self, statement):
        import psycopg

        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        command = [self._binaries / program, "--pgdata=data", *arguments]
        result = subprocess.run(
            command, cwd=self._directory, user=self._user, capture_output=True, text=True
        )
        if result.returncode:
            raise RuntimeError(f"{program} failed:\n{result.stdout}{result.stderr}")


@contextmanager
def run_pgbouncer(program, server):
    """Yield the port of a pooler in transaction mode, with one server session per database."""
    port = find_free_port()
    with tempfile.TemporaryDirectory(prefix="tuner-pgbouncer-") as directory:
        Path(directory).chmod(0o755)
        Path(directory, "users").write_text(f'"tuner" "{PASSWORD}"\n')
        Path(directory, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        command = [program, "--quiet", "pgbouncer.ini"]
        with subprocess.Popen(command, cwd=directory, user=server._user) as process:
            try:
                while not _is_listening(port):
                    assert process.poll() is None, "pgbouncer exited at startup"
                    time.sleep(0.02)
                yield port
            finally:
                process.kill()


def _is_listening(port):
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
