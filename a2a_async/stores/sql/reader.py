"""The queries for tasks, their records and their values."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from a2a_async.stores.batching import clamp_integer, limit_records
from a2a_async.stores.contract import Record, StoredTask
from a2a_async.stores.sql.dialect import Row
from a2a_async.stores.sql.pool import ConnectionPool, QueryCall, execute_queries
from a2a_async.stores.sql.rows import TaskRow, decode_head, encode_key
from a2a_async.stores.sql.writes import JOURNAL, LOG, MAX_TAIL_SIZE

_MAX_RECORDS_PER_READ = 1024
_MAX_IDS_PER_QUERY = 500

_SELECT_TASKS = """
    SELECT id, task_key, head, owner, tail_start, tail FROM {prefix}tasks WHERE agent = :agent AND id IN :keys"""
_SELECT_OWNERS = "SELECT id, owner FROM {prefix}tasks WHERE agent = :agent AND id IN :ids"
_SELECT_VALUES = """
    SELECT id, head, owner, name, part, data FROM {prefix}tasks AS task
    LEFT JOIN {prefix}task_values AS stored_value ON stored_value.task_key = task.task_key AND name IN :names
    WHERE agent = :agent AND id IN :keys"""
_SELECT_LOGS = f"""
    SELECT task_key, record_end, part, {{record_data}} FROM {{prefix}}records
    WHERE task_key IN :keys AND kind = {LOG}"""
_RECORDS = """
    FROM {prefix}records
    WHERE task_key = :task_key AND kind = :kind AND record_end > :after AND record_end <= :last_end"""
_SELECT_RECORD_SIZES = f"SELECT record_end, record_size {_RECORDS} AND part = 0 ORDER BY record_end LIMIT :row_count"
_SELECT_RECORDS = f"SELECT record_end, part, {{record_data}} {_RECORDS}"


class TaskReader:
    """Reads the tasks of `agent`. Concurrent reads of the same kind, as for a page of a listing, share one query."""

    def __init__(self, pool: ConnectionPool, agent: int) -> None:
        self._pool = pool
        self._agent = agent
        self._lookups = pool.add_connection(execute_queries)  # Heads never wait behind a large read.

    async def get_row(self, task_id: str) -> TaskRow | None:
        call = QueryCall(_SELECT_TASKS, {"agent": self._agent}, encode_key(task_id))
        for task_key, head, owner, tail_start, tail in await self._lookups.submit_call(call):
            return TaskRow(task_key, decode_head(head, owner), tail_start, tail)
        return None

    async def get_owners(self, task_ids: Iterable[str]) -> dict[str, bytes]:
        """Return the `owner` column of each of `task_ids` that exists."""
        owners: dict[str, bytes] = {}
        for batch in itertools.batched(task_ids, _MAX_IDS_PER_QUERY, strict=False):
            ids_by_key = {encode_key(task_id): task_id for task_id in batch}
            rows = await self._pool.fetch_rows(_SELECT_OWNERS, {"agent": self._agent, "ids": list(ids_by_key)})
            owners |= {ids_by_key[key]: owner for key, owner in rows}
        return owners

    async def load_task(self, task_id: str, names: Sequence[str]) -> StoredTask | None:
        parameters = {"agent": self._agent, "names": [name.encode() for name in names]}
        if not (rows := await self._pool.fetch_rows(_SELECT_VALUES, parameters, encode_key(task_id))):
            return None
        values = _join_parts(row[2:] for row in rows if row[2] is not None)
        return StoredTask(decode_head(*rows[0][:2]), {name.decode(): value for name, value in values})

    async def read_log(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        row = await self.get_row(task_id)
        if row is None or after >= row.head.position:
            return []
        if after == 0 and row.tail_start and row.head.size <= max_bytes:
            records = await self._read_short_log(row)
        else:
            records = await self._read_records(row.task_key, LOG, after, row.tail_start, max_bytes)
        if row.tail and (records[-1].end if records else max(after, 0)) >= row.tail_start:
            records.append(Record(row.head.position, row.tail))
        return limit_records(records, max_bytes)

    async def read_journal(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        row = await self.get_row(task_id)
        return await self._read_records(row.task_key, JOURNAL, after, row.head.version, max_bytes) if row else []

    async def _read_short_log(self, row: TaskRow) -> list[Record]:
        """Return all records before the tail of `row`."""
        rows = await self._pool.fetch_rows(_SELECT_LOGS, {}, row.task_key, row.head.size)
        return [Record(end, data) for end, data in _join_parts(rows) if end <= row.tail_start]

    async def _read_records(self, task_key: int, kind: int, after: int, last_end: int, max_bytes: int) -> list[Record]:
        """Records never change, so their sizes are read first, and then only those that fit `max_bytes`."""
        if max(after, 0) >= last_end:
            return []
        parameters = {"task_key": task_key, "kind": kind, "after": clamp_integer(after), "last_end": last_end}
        row_count = min(max_bytes // MAX_TAIL_SIZE + 1, _MAX_RECORDS_PER_READ)
        if not (sizes := await self._pool.fetch_rows(_SELECT_RECORD_SIZES, {**parameters, "row_count": row_count})):
            return []
        total_size = 0
        for record_end, record_size in sizes:
            parameters["last_end"] = record_end
            total_size += record_size
            if total_size >= max_bytes:
                break
        rows = await self._pool.fetch_rows(_SELECT_RECORDS, parameters, size=total_size)
        return [Record(end, data) for end, data in _join_parts(rows)]


def _join_parts(rows: Iterable[Row]) -> Iterator[tuple[Any, bytes]]:
    """Yield each key of `rows`, which are `(key, part, data)`, in order, with its concatenated data."""
    for key, parts in itertools.groupby(sorted(rows, key=itemgetter(0, 1)), itemgetter(0)):
        yield key, b"".join(map(itemgetter(2), parts))
