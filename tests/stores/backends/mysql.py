"""A MariaDB test server, or a MySQL one if the environment variable A2A_MYSQLD is the path of its `mysqld`."""

import asyncio
import importlib.util
import os
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.stores.backends.process import ServerProcess, find_program
from tests.support import require_dependency

# Without fsync a commit still survives a crash of the server, because the operating system has it.
TEST_SETTINGS = ("innodb-flush-log-at-trx-commit=2", "innodb-buffer-pool-size=32M", "performance-schema=off")


class MySQLServer(ServerProcess):
    """A server whose user `root` has no password."""

    def __init__(self, settings=TEST_SETTINGS):
        require_dependency(importlib.util.find_spec("asyncmy"), "asyncmy (the `mysql` extra)")
        super().__init__()
        self._mysqld = os.environ.get("A2A_MYSQLD")
        self._program = self._mysqld or find_program("mariadbd")
        self._settings = settings

    def initialize(self):
        options = ["--no-defaults", f"--datadir={self.directory}/data"]
        if self._mysqld:
            self.run_program(self._mysqld, *options, "--initialize-insecure")
        else:
            options += ["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"]
            self.run_program(find_program("mariadb-install-db"), *options, "--innodb-log-file-size=16M")

    def build_command(self):
        settings = [f"datadir={self.directory}/data", f"socket={self.directory}/socket", "bind-address=127.0.0.1"]
        settings += [f"port={self.port}", "loose-mysqlx=off", *self._settings]
        return [self._program, "--no-defaults", *(f"--{setting}" for setting in settings)]

    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as connection:
            return bool(connection.recv(1))
        return False

    def get_url(self, database="mysql", user="root"):
        return f"mysql://{user}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement, url=None):
        """Run `statement` in the database at `url`, and return its rows as lines of text."""
        return ["|".join(map(str, row)) for row in self.fetch_rows(statement, url)]

    def fetch_rows(self, statement, url=None):
        database = (url or self.get_url()).rpartition("/")[2]
        with ThreadPoolExecutor() as executor:  # The caller's thread may be running an event loop.
            return executor.submit(asyncio.run, self._fetch_rows(statement, database)).result()

    async def _fetch_rows(self, statement, database):
        from asyncmy import connect

        settings = {"host": "127.0.0.1", "port": self.port, "user": "root", "database": database, "autocommit": True}
        async with connect(**settings) as connection, connection.cursor() as cursor:
            await cursor.execute(statement.strip())
            while await cursor.nextset():
                pass
            return await cursor.fetchall()

    def create_database(self):
        """Create an empty database, and return its URL."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)

    def count_connections(self, url):
        return int(*self.execute("SELECT count(*) - 1 FROM information_schema.processlist WHERE db = DATABASE()", url))

    def count_rows_read(self, url):
        """Return the rows that index scans and table scans have read, in all databases."""
        return sum(int(row.partition("|")[2]) for row in self.execute("SHOW GLOBAL STATUS LIKE 'Handler_read%'", url))
