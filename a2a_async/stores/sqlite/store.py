"""The SQLite store and its dialect."""

import asyncio
import os
import sqlite3
from pathlib import Path
from types import MappingProxyType

from a2a_async.stores.sql.dialect import Connection, Dialect
from a2a_async.stores.sql.store import SQLStore
from a2a_async.stores.sqlite.connection import SQLiteConnection
from a2a_async.stores.sqlite.database import prepare_file


class SQLiteStore(SQLStore):
    """Keeps tasks in a file, which the processes of one machine may share.

    The file is created readable by its owner only. A write returns once it is synced to disk.

    Args:
        path: The database file. It is created if it is missing, and migrated if it has an older format.

    Raises:
        ValueError: If `path` names an in-memory database.

    Attributes:
        path: The absolute path of the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise ValueError("A SQLiteStore needs the path of a file; the default store is in memory")
        self.path = Path(path).expanduser().absolute()
        super().__init__(SQLiteDialect(self.path))


class SQLiteDialect(Dialect):
    name = "SQLite"
    now = "unix_time()"
    column_types = MappingProxyType(
        {"integer": "INTEGER", "serial": "INTEGER", "real": "REAL", "key": "BLOB", "blob": "BLOB"}
    )
    driver_errors = (sqlite3.Error,)

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    async def prepare_schema(self) -> None:
        await asyncio.to_thread(prepare_file, self._path, self)

    def create_connection(self) -> Connection:
        return SQLiteConnection(self._path, self)
