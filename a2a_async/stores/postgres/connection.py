"""Executes a query, or a whole transaction, as one PostgreSQL statement.

A transaction is therefore one round trip, a frozen process holds no lock, and PgBouncer needs no session.
"""

import itertools
import re
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

from a2a_async.stores.batching import TIMEOUT
from a2a_async.stores.postgres.sources import ConnectionSource, PoolSource
from a2a_async.stores.sql.dialect import PLACEHOLDER, Connection, DeadlockError, Dialect, Row, WriteConflictError
from a2a_async.stores.sql.schema import TABLES
from a2a_async.stores.sql.statements import Changes, Parameters, Statement

PLAN_LIFETIME = 1.0
"""The seconds for which plans are cached. One that was made for a small table scans it, however large it has grown."""

# Every statement has an index to use, whatever its parameters and however outdated the statistics are.
_SESSION_SETTINGS = f"""
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET default_transaction_isolation = 'read committed'; SET statement_timeout = {2000 * TIMEOUT:.0f}"""
_ARRAY_TYPES = ("bigint", "bytea", "float8", *(f"{{prefix}}{table.name}" for table in TABLES))
_SELECT_ARRAY_TYPES = f"SELECT {', '.join(f'NULL::{name}[]' for name in _ARRAY_TYPES)}"
_MAX_PREPARED_STATEMENTS = 200
_OTHER_PARAMETER_TYPES = {
    "duration": "float8",
    "expected_holder": "bytea",
    "expected_owner": "bytea",
    "expected_version": "bytea",
}
# Plain SQL has no RAISE, so a failed guard casts this text to a number. It appears in the server's log.
_GUARD_MESSAGE = "a2a_async: a concurrent write came first, which is harmless"


class _Step(NamedTuple):
    """A statement for many rows. It takes one array of its table's row type, and one for each of `other_names`.

    asyncpg spends longer on an array's element than on a row's field, so the values of columns travel as rows.
    """

    sql: str
    other_names: list[str]


class PostgresConnection(Connection):
    """Caches prepared statements if it has a session of its own, which PgBouncer and a shared pool do not give it."""

    def __init__(self, source: ConnectionSource, dialect: Dialect) -> None:
        self._source = source
        self._dialect = dialect
        self._connection: asyncpg.Connection | None = None
        self._statements: dict[str, PreparedStatement] = {}
        self._max_statement_count = 0
        self._planning_time = 0.0

    async def fetch_rows(self, query: str, parameters: Parameters) -> Sequence[Row]:
        sql, names = _render_query(self._dialect, query)
        return await self._execute_sql(sql, [parameters[name] for name in names])

    async def commit_changes(self, changes: Changes) -> None:
        sql, steps = _render_transaction(self._dialect, tuple(changes))
        arguments: list[Any] = [sum(len(rows) for statement, rows in changes.items() if statement.is_guarded)]
        for step, (statement, rows) in zip(steps, changes.items(), strict=True):
            arguments.append([tuple(map(row.get, statement.table.columns)) for row in rows])
            arguments += [[row[name] for row in rows] for name in step.other_names]
        try:
            await self._execute_sql(sql, arguments)
        except (asyncpg.IntegrityConstraintViolationError, asyncpg.InvalidTextRepresentationError) as error:
            raise WriteConflictError from error
        except (asyncpg.DeadlockDetectedError, asyncpg.SerializationError) as error:
            raise DeadlockError from error

    def discard(self) -> None:
        if self._connection:
            self._connection.terminate()
            self._connection = None

    async def close(self) -> None:
        self.discard()

    async def _execute_sql(self, sql: str, arguments: list[Any]) -> Sequence[Row]:
        if isinstance(self._source, PoolSource):
            async with self._source.hold_connection() as connection:
                return await _execute_unnamed(connection, sql, arguments)
        if self._connection is None or self._connection.is_closed():
            self._connection = await self._source.connect()
            await self._prepare_session(self._connection)
        if self._statements and time.monotonic() > self._planning_time + PLAN_LIFETIME:
            self._planning_time = time.monotonic()
            await self._connection.execute("DISCARD PLANS")
        if sql not in self._statements and len(self._statements) < self._max_statement_count:
            self._statements[sql] = await self._connection.prepare(sql, name=f"a2a_{len(self._statements)}")
        if statement := self._statements.get(sql):
            rows: Sequence[Row] = await statement.fetch(*arguments)
            return rows
        return await _execute_unnamed(self._connection, sql, arguments)

    async def _prepare_session(self, connection: asyncpg.Connection) -> None:
        # asyncpg looks up array types in several statements that change settings, so they must reach one backend.
        async with connection.transaction():
            await _execute_unnamed(connection, self._dialect.expand_macros(_SELECT_ARRAY_TYPES), [])
        self._statements.clear()
        self._max_statement_count = _MAX_PREPARED_STATEMENTS if await has_own_session(connection) else 0
        if self._max_statement_count:
            await connection.execute(_SESSION_SETTINGS)


async def has_own_session(connection: asyncpg.Connection) -> bool:
    """Return whether `connection` reaches a backend directly. A pooler reports a process id of its own making."""
    [(process_id,)] = await _execute_unnamed(connection, "SELECT pg_backend_pid()", [])
    return bool(process_id == connection.get_server_pid())


async def _execute_unnamed(connection: asyncpg.Connection, sql: str, arguments: list[Any]) -> Sequence[Row]:
    statement = await connection.prepare(sql, name="")
    rows: Sequence[Row] = await statement.fetch(*arguments)
    return rows


@lru_cache(256)
def _render_query(dialect: Dialect, query: str) -> tuple[str, list[str]]:
    """Return `query` with numbered placeholders, and the name for each number."""
    names = list(dict.fromkeys(PLACEHOLDER.findall(query)))
    query = re.sub(r"IN (:\w+)", r"= ANY(\1)", query)
    return dialect.expand_macros(PLACEHOLDER.sub(lambda match: f"${names.index(match[1]) + 1}", query)), names


@lru_cache(256)
def _render_transaction(dialect: Dialect, statements: tuple[Statement, ...]) -> tuple[str, list[_Step]]:
    """Return one statement that executes all `statements`, and the step for each.

    $1 is the number of rows that the guarded statements must affect. The arrays of the steps follow.
    """
    numbers = itertools.count(2)
    steps = [_render_step(dialect, statement, numbers) for statement in statements]
    queries = [f"step_{index} AS ({step.sql} RETURNING 1)" for index, step in enumerate(steps)]
    # Steps run when their rows are first read, so reading every one of them in order fixes the order of locking.
    counts = [f"(SELECT count(*) FROM step_{index}) * {step.is_guarded:d}" for index, step in enumerate(statements)]
    guard = f"CAST(CASE WHEN {' + '.join(counts)} = $1 THEN '0' ELSE '{_GUARD_MESSAGE}' END AS integer)"
    return dialect.expand_macros(f"WITH {', '.join(queries)} SELECT {guard}"), steps


def _render_step(dialect: Dialect, statement: Statement, numbers: Iterator[int]) -> _Step:
    """Return `statement` joined with its arrays, whose placeholders are the next `numbers`."""
    sql = dialect.render_statement(statement, "<source>")
    table = statement.table
    other_names = sorted(set(PLACEHOLDER.findall(sql)) - table.columns.keys())
    arrays = [f"unnest(${next(numbers)}::{{prefix}}{table.name}[]) AS input_row"]
    arrays += [f"unnest(${next(numbers)}::{_OTHER_PARAMETER_TYPES[name]}[]) AS {name}" for name in other_names]
    sql = PLACEHOLDER.sub(lambda match: match[1] if match[1] in other_names else f"(input_row).{match[1]}", sql)
    sql = sql.replace("<source>", f"(SELECT {', '.join(arrays)}) AS input")
    return _Step(sql, other_names)
