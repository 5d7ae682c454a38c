"""PostgreSQL test servers: a primary, a streaming standby and PgBouncer."""

import importlib.util
import signal
import socket
import time
import uuid
from contextlib import suppress
from pathlib import Path

from tests.stores.backends.process import ServerProcess, find_program
from tests.support import require_dependency

# Without fsync a commit still survives a crash of the server, because the operating system has it.
TEST_SETTINGS = ("fsync=off", "shared_buffers=16MB")


def find_postgres_program(name):
    """Debian keeps most of PostgreSQL's programs off the PATH."""
    initdb = Path(find_program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)))
    return initdb.resolve().with_name(name)


class PostgresServer(ServerProcess):
    """A server with trust authentication and the superuser `postgres`; with `primary`, a standby of that server."""

    crash_signal = signal.SIGQUIT  # "Immediate shutdown": unlike SIGKILL, it also ends the backends.

    def __init__(self, settings=TEST_SETTINGS, *, primary=None):
        require_dependency(importlib.util.find_spec("asyncpg"), "asyncpg (the `postgresql` extra)")
        super().__init__()
        self._settings = settings
        self._primary = primary

    def initialize(self):
        if self._primary:
            options = ["--write-recovery-conf", "--checkpoint=fast", "--dbname", self._primary.get_url()]
            self.run_program(find_postgres_program("pg_basebackup"), "--no-sync", "-D", "data", *options)
        else:
            options = ["--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"]
            self.run_program(find_postgres_program("initdb"), "--no-sync", "-D", "data", *options)

    def build_command(self):
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=", *self._settings]
        return [find_postgres_program("postgres"), "-D", "data", *(f"--{setting}" for setting in settings)]

    def is_ready(self):
        with suppress(FileNotFoundError):
            words = (self.directory / "data" / "postmaster.pid").read_text().split()
            return words[:1] == [str(self.process.pid)] and words[-1] in ("ready", "standby")
        return False

    def get_url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement, url=None):
        """Run `statement` in the database at `url`, and return its rows as lines of text."""
        options = [
            "--no-psqlrc",
            "--quiet",
            "--tuples-only",
            "--no-align",
            "--set=ON_ERROR_STOP=1",
            url or self.get_url(),
        ]
        return self.run_program(find_postgres_program("psql"), *options, stdin_text=statement).splitlines()

    def create_database(self):
        """Create an empty database, and return its URL."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name} STRATEGY FILE_COPY")
        return self.get_url(name)

    def count_connections(self, url):
        query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL"
        return int(*self.execute(query, url))

    def count_rows_read(self, url):
        """Return the rows that scans have read. A connection reports its share when it closes, if not earlier."""
        query = """
            SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
                + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)"""
        return int(*self.execute(query, url))

    def wait_for_replay(self, primary):
        """Wait until this standby has everything that `primary` has written so far."""
        (position,) = primary.execute("SELECT pg_current_wal_flush_lsn()")
        while self.execute(f"SELECT pg_last_wal_replay_lsn() >= '{position}'") != ["t"]:
            time.sleep(0.02)


class PgBouncer(ServerProcess):
    """PgBouncer in transaction mode, in front of every database of `server`."""

    def __init__(self, server):
        super().__init__()
        self._program = find_program("pgbouncer")
        self._server = server

    def build_command(self):
        (self.directory / "pgbouncer.ini").write_text(f"""
[databases]
* = host=127.0.0.1 port={self._server.port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {self.port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
; Consecutive transactions of a client get different server connections.
server_round_robin = 1
""")
        return [self._program, "pgbouncer.ini"]

    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def create_database(self):
        """Create an empty database, and return its URL through PgBouncer."""
        return self._server.create_database().replace(f":{self._server.port}/", f":{self.port}/")
