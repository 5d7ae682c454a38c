"""A SQLite connection that runs off the event loop."""

import asyncio
import re
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any

from a2a_async.stores.batching import TIMEOUT
from a2a_async.stores.sql.dialect import PLACEHOLDER, Connection, Dialect, Row, WriteConflictError
from a2a_async.stores.sql.statements import Changes, Parameters, Statement

BUSY_TIMEOUT = 0.8 * TIMEOUT

_PRAGMAS = ("synchronous = FULL", "foreign_keys = ON", f"journal_size_limit = {64 * 2**20}")


class SQLiteConnection(Connection):
    """Executes each call on a thread of its own."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self._path = path
        self._dialect = dialect
        self._executor = ThreadPoolExecutor(1, "a2a-sqlite")
        self._database: sqlite3.Connection | None = None

    async def fetch_rows(self, query: str, parameters: Parameters) -> Sequence[Row]:
        return await self._run_in_thread(self._fetch_rows, query, parameters)

    async def commit_changes(self, changes: Changes) -> None:
        await self._run_in_thread(self._commit_changes, changes)

    def discard(self) -> None:
        """A file has no network connection, and reopening it could fail on a full disk."""

    async def close(self) -> None:
        if self._database:
            await self._run_in_thread(self._database.close)
        self._executor.shutdown()

    def _run_in_thread[Result](self, function: Callable[..., Result], *arguments: Any) -> asyncio.Future[Result]:
        return asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)

    def _get_database(self) -> sqlite3.Connection:
        self._database = self._database or open_database(self._path)
        return self._database

    def _fetch_rows(self, query: str, parameters: Parameters) -> list[Row]:
        values: list[Any] = []

        def bind_parameter(match: re.Match[str]) -> str:
            value = parameters[match[1]]
            if isinstance(value, list):
                values.extend(value)
                return f"({', '.join('?' * len(value))})"
            values.append(value)
            return "?"

        sql = PLACEHOLDER.sub(bind_parameter, self._dialect.expand_macros(query))
        return execute_when_unlocked(self._get_database(), sql, values)

    def _commit_changes(self, changes: Changes) -> None:
        with self._get_database() as database:
            execute_when_unlocked(database, "BEGIN IMMEDIATE")
            execute_changes(database, self._dialect, changes)


def open_database(path: Path) -> sqlite3.Connection:
    """Return a connection to the existing file at `path`."""
    database = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0, isolation_level=None)
    try:
        # SQLite's own clock has only milliseconds. As "deterministic", this is evaluated once per statement.
        database.create_function("unix_time", 0, time.time, deterministic=True)
        # Otherwise a statement with a placeholder for its LIMIT is compiled again for each execution.
        database.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_QPSG)
        for pragma in _PRAGMAS:
            execute_when_unlocked(database, f"PRAGMA {pragma}")
    except sqlite3.Error:
        database.close()
        raise
    return database


def execute_when_unlocked(database: sqlite3.Connection, sql: str, parameters: Any = ()) -> list[Any]:
    """Return the rows of `sql`, waiting up to BUSY_TIMEOUT for another process's lock."""
    # SQLite's busy handler backs off to 100 ms, which lets one busy process starve the others.
    deadline = time.monotonic() + BUSY_TIMEOUT
    while True:
        try:
            return database.execute(sql, parameters).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.001)


def execute_changes(database: sqlite3.Connection, dialect: Dialect, changes: Changes) -> None:
    """Execute `changes` in the current transaction, or raise WriteConflictError."""
    for statement, rows in changes.items():
        sql, get_values = _render_statement(dialect, statement)
        try:
            row_count = database.executemany(sql, map(get_values, rows)).rowcount
        except sqlite3.IntegrityError as error:
            raise WriteConflictError from error
        if statement.is_guarded and row_count != len(rows):
            raise WriteConflictError


@lru_cache(256)
def _render_statement(dialect: Dialect, statement: Statement) -> tuple[str, Callable[[Parameters], Sequence[Any]]]:
    """Return `statement` with positional placeholders, and a function that returns their values for one row.

    `sqlite3` releases the GIL for every named placeholder that it binds, which costs thread switches.
    """
    sql = dialect.expand_macros(dialect.render_statement(statement))
    names = PLACEHOLDER.findall(sql)
    return PLACEHOLDER.sub("?", sql), itemgetter(*names) if len(names) > 1 else lambda row: (row[names[0]],)
