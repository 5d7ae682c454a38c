"""Sends a transaction to MySQL as one multi-statement packet, so that a frozen process holds no lock."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import asyncmy
from asyncmy.constants import CLIENT, ER
from asyncmy.errors import MySQLError

from a2a_async.stores.batching import TIMEOUT
from a2a_async.stores.mysql.rendering import bind_parameters, render_rows
from a2a_async.stores.sql.dialect import (
    Connection,
    DeadlockError,
    Dialect,
    OversizedWriteError,
    Row,
    WriteConflictError,
)
from a2a_async.stores.sql.statements import Changes, Parameters

IDLE_TRANSACTION_TIMEOUT = 10
"""The seconds after which the server unlocks the rows of a process that froze before a rollback or between packets."""

_RESET_TIMEOUT = "SET wait_timeout = DEFAULT"
_SESSION_SETTINGS = f"""
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1,
        innodb_lock_wait_timeout = {TIMEOUT:.0f}, lock_wait_timeout = {TIMEOUT:.0f};
    SELECT @@max_allowed_packet"""
_CONFLICT_CODES = (ER.DUP_ENTRY, ER.NO_REFERENCED_ROW, ER.NO_REFERENCED_ROW_2, ER.SUBQUERY_NO_1_ROW)
_MAX_DRIVER_PACKET_SIZE = 32 * 2**20  # asyncmy 0.3 frames a larger query incorrectly
_PACKET_OVERHEAD = 1024  # bytes


class MySQLConnection(Connection):
    """Connects with `settings`, the arguments of `asyncmy.connect`."""

    def __init__(self, settings: Mapping[str, Any], dialect: Dialect) -> None:
        self._settings = settings
        self._dialect = dialect
        self._connection: asyncmy.Connection | None = None
        self._max_packet_size = 0

    async def fetch_rows(self, query: str, parameters: Parameters) -> Sequence[Row]:
        connection = await self._ensure_connected()
        return await _execute_sql(connection, bind_parameters(self._dialect.expand_macros(query), parameters))

    async def commit_changes(self, changes: Changes) -> None:
        connection = await self._ensure_connected()
        packets = list(_join_statements(self._render_transaction(changes), self._max_packet_size))
        try:
            for packet in packets:
                await _execute_sql(connection, packet)
        except MySQLError as error:
            if error.args[0] not in (*_CONFLICT_CODES, ER.LOCK_DEADLOCK):
                raise
            await _roll_back(connection)
            raise (DeadlockError if error.args[0] == ER.LOCK_DEADLOCK else WriteConflictError) from error

    def discard(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    async def close(self) -> None:
        if self._connection:
            await self._connection.ensure_closed()

    async def _ensure_connected(self) -> asyncmy.Connection:
        # The server closes idle connections, and all of them when it restarts. asyncmy has no public test for that.
        if self._connection is None or self._connection._stream_broken:  # type: ignore[attr-defined]
            self.discard()
            self._connection = await asyncmy.connect(
                **self._settings, client_flag=CLIENT.FOUND_ROWS, connect_timeout=TIMEOUT, autocommit=None
            )
            [(max_allowed_packet,)] = await _execute_sql(self._connection, _SESSION_SETTINGS)
            self._max_packet_size = min(max_allowed_packet, _MAX_DRIVER_PACKET_SIZE) - _PACKET_OVERHEAD
        return self._connection

    def _render_transaction(self, changes: Changes) -> Iterator[str]:
        yield f"SET wait_timeout = {IDLE_TRANSACTION_TIMEOUT};BEGIN"
        for statement, rows in changes.items():
            yield from render_rows(self._dialect, statement, rows)
        yield f"COMMIT;{_RESET_TIMEOUT}"


async def _execute_sql(connection: asyncmy.Connection, sql: str) -> Sequence[Row]:
    """Return the rows of the last statement in `sql`."""
    cursor = connection.cursor()
    await cursor.execute(sql)
    while await cursor.nextset():
        pass
    rows: Sequence[Row] = await cursor.fetchall()
    return rows


async def _roll_back(connection: asyncmy.Connection) -> None:
    await _execute_sql(connection, f"ROLLBACK;{_RESET_TIMEOUT}")


def _join_statements(statements: Iterable[str], max_size: int) -> Iterator[str]:
    """Yield packets of at most `max_size` bytes."""
    packet: list[str] = []
    size = 0
    for statement in statements:
        if len(statement) > max_size:
            raise OversizedWriteError(
                f"A statement of {len(statement)} bytes exceeds the MySQL store's limit of {max_size}, "
                "which is the server's max_allowed_packet or 32 MiB, whichever is smaller"
            )
        if size + len(statement) > max_size:
            yield ";".join(packet)
            packet.clear()
            size = 0
        packet.append(statement)
        size += len(statement) + 1
    yield ";".join(packet)
