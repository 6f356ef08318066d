"""A real PostgreSQL server and a real PgBouncer on loopback, from the installed programs."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.programs import require_program


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _programs():
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    found = require_program("pg_ctl", package="postgresql", path=os.pathsep.join(os.get_exec_path() + debian))
    return Path(found).resolve().parent


class Postgres:
    def __enter__(self):
        self._programs = _programs()
        self.port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="perf-dagster-pg-"))
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-sync")
        # Only the role `test` is trusted, so that a test can add one that needs its password.
        rules = "host all test 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self._folder / "data" / "pg_hba.conf").write_text(rules)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder}"
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", str(self._folder / "log"))

    def stop(self):
        """As in a crash: connections break, and the next start recovers from the log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self, name):
        server = f"postgresql://test@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    @contextmanager
    def read_only(self, url):
        """As in a failover: the connections break, and new ones reach a server that takes no writes."""

        def reconnect(setting):
            name = url.rpartition("/")[2]
            with psycopg.connect(url.removesuffix(name) + "postgres", autocommit=True) as admin:
                admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {setting}")
                if setting == "on":
                    others = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
                    admin.execute(others, [name])

        reconnect("on")
        try:
            yield
        finally:
            reconnect("off")

    @contextmanager
    def pgbouncer(self, url, pool_size=2):
        """The URL of the same database behind PgBouncer in transaction mode."""
        program = require_program("pgbouncer", package="pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        port = free_port()
        settings = self._folder / f"pgbouncer-{port}.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=test\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {pool_size}\n"
            "server_round_robin = 1\n"
        )
        with subprocess.Popen([program, "--quiet", settings], user=self._user, cwd=self._folder) as process:
            try:
                while not _listens(port):
                    assert process.poll() is None, "PgBouncer did not start"
                    time.sleep(0.01)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                process.terminate()

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "-D", self._folder / "data"]
        subprocess.run(command, check=True, capture_output=True, user=self._user, cwd=self._folder)
