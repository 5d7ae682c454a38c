"""A fixed number of connections, each with one round trip in flight."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from a2a_async.stores.batching import RequestBatcher
from a2a_async.stores.sql.dialect import Connection, Dialect, Row
from a2a_async.stores.sql.statements import Parameters

_QUERY_CONNECTION_COUNT = 2

type BatchExecutor[Call] = Callable[[Connection, list[Call]], Awaitable[list[Any]]]


class QueryCall(NamedTuple):
    """With a `key`, `query` selects `IN :keys`, and its first column, which the result omits, is a row's key."""

    query: str
    parameters: Parameters
    key: bytes | int | None = None


class ConnectionPool:
    """Owns the store's connections, and converts their driver's errors to UnavailableError."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._batchers: dict[Connection, RequestBatcher[Any]] = {}
        self._outdated: set[Connection] = set()
        self._query_counts = {self.add_connection(execute_queries): 0 for _ in range(_QUERY_CONNECTION_COUNT)}

    def add_connection[Call](
        self, execute_batch: BatchExecutor[Call], *, has_commit_delay: bool = False
    ) -> RequestBatcher[Call]:
        """Return a batcher that calls `execute_batch` with a connection of its own."""
        connection = self._dialect.create_connection()
        batcher = RequestBatcher[Call](
            partial(self._execute_batch, connection, execute_batch), has_commit_delay=has_commit_delay
        )
        self._batchers[connection] = batcher
        return batcher

    async def fetch_rows(
        self, query: str, parameters: Parameters, key: bytes | int | None = None, size: int = 0
    ) -> Sequence[Row]:
        """Return the rows of a QueryCall, which have about `size` bytes, from the least busy query connection."""
        batcher = min(self._query_counts, key=self._query_counts.__getitem__)
        self._query_counts[batcher] += 1
        try:
            rows: Sequence[Row] = await batcher.submit_call(QueryCall(query, parameters, key), size)
        finally:
            self._query_counts[batcher] -= 1
        return rows

    def has_failed_within(self, seconds: float) -> bool:
        """Return whether any connection found the database unavailable in the last `seconds`."""
        return any(batcher.has_failed_within(seconds) for batcher in self._batchers.values())

    async def close(self) -> None:
        """Finish the submitted calls, and close every connection."""
        for connection, batcher in self._batchers.items():
            await batcher.close()
            await connection.close()

    async def _execute_batch[Call](
        self, connection: Connection, execute_batch: BatchExecutor[Call], calls: list[Call]
    ) -> list[Any]:
        if connection in self._outdated:
            self._outdated.remove(connection)
            connection.discard()
        try:
            return await execute_batch(connection, calls)
        except BaseException as error:
            # After a failover, the other connections may be hung, or may still read from the former primary.
            self._outdated.update(self._batchers)
            connection.discard()
            if isinstance(error, self._dialect.driver_errors):
                raise self._dialect.convert_error(error) from error
            raise


async def execute_queries(connection: Connection, calls: list[QueryCall]) -> list[Any]:
    """Return the rows for each of `calls`. Those that differ only in their `key` share one query."""
    groups: dict[object, list[QueryCall]] = defaultdict(list)
    for call in calls:
        groups[id(call) if call.key is None else (call.query, repr(call.parameters))].append(call)
    results: dict[int, Sequence[Row]] = {}
    for group in groups.values():
        query, parameters, key = group[0]
        rows = await connection.fetch_rows(query, {**parameters, "keys": list({call.key for call in group})})
        results |= {id(group[0]): rows} if key is None else _distribute_rows(rows, group)
    return [results[id(call)] for call in calls]


def _distribute_rows(rows: Sequence[Row], calls: list[QueryCall]) -> dict[int, Sequence[Row]]:
    rows_by_key: dict[object, list[Row]] = defaultdict(list)
    for row in rows:
        rows_by_key[row[0]].append(row[1:])
    return {id(call): rows_by_key[call.key] for call in calls}
