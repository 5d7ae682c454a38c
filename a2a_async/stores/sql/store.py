"""The store contract, for any `Dialect`."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from a2a_async.stores.batching import EXPIRY_BATCH_SIZE
from a2a_async.stores.contract import (
    REVOKED,
    AppendRequest,
    Entry,
    Head,
    Listener,
    Query,
    Record,
    StaleWriteError,
    Store,
    StoredTask,
    WebhookRecord,
)
from a2a_async.stores.sql import statements
from a2a_async.stores.sql.dialect import Dialect, Row
from a2a_async.stores.sql.feed import ChangeFeed
from a2a_async.stores.sql.listing import build_list_query
from a2a_async.stores.sql.pool import ConnectionPool
from a2a_async.stores.sql.reader import TaskReader
from a2a_async.stores.sql.rows import (
    TaskKeyGenerator,
    TaskRow,
    decode_head,
    decode_webhook,
    encode_entry,
    encode_key,
    encode_webhook,
    encode_webhook_key,
    hash_namespace,
)
from a2a_async.stores.sql.statements import Parameters, Statement
from a2a_async.stores.sql.writer import GroupWriter
from a2a_async.stores.sql.writes import Write, get_webhook_subject, plan_append, plan_deletion

_MAX_CACHED_ROWS = 20_000
_MAX_APPEND_ATTEMPTS = 3

_DUE = "WHERE agent = :agent AND due <= {now} ORDER BY due LIMIT :row_count"
_EXPIRED = f"WHERE agent = :agent AND expires <= :expires ORDER BY expires LIMIT {EXPIRY_BATCH_SIZE}"
_WEBHOOKS = "SELECT config, delivered FROM {prefix}webhooks"
_TASK_WEBHOOKS = f"{_WEBHOOKS} WHERE agent = :agent AND task_id = :task_id"


class SQLStore(Store):
    """Keeps tasks in the database of `dialect`."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._is_open = False
        self._key_generator = TaskKeyGenerator()
        # The rows that this process wrote last, while their turns run. They spare each append a read.
        self._cached_rows: OrderedDict[str, TaskRow] = OrderedDict()

    async def open(self, namespace: str, listener: Listener, lease: float) -> None:
        if self._is_open:
            raise RuntimeError(f"This {type(self).__name__} already serves an agent; give each server its own")
        try:
            await self._dialect.prepare_schema()
        except self._dialect.driver_errors as error:
            raise self._dialect.convert_error(error) from error
        self._agent = hash_namespace(namespace)
        self._lease = lease
        self._pool = ConnectionPool(self._dialect)
        self._feed = ChangeFeed(self._dialect, self._pool, self._agent, listener)
        self._writer = GroupWriter(self._pool, self._feed)
        self._reader = TaskReader(self._pool, self._agent)
        self._is_open = True
        try:
            await self._feed.start_polling()
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        if self._is_open:
            self._is_open = False
            await self._feed.stop_polling()
            await self._pool.close()
            await self._feed.notifier.close()
            self._cached_rows.clear()

    async def append_events(self, request: AppendRequest) -> None:
        head = request.head
        size = len(request.events) + len(request.journal)
        if request.values:
            size += sum(map(len, request.values.values()))
        row = self._cached_rows.pop(head.id, None)
        if head.version == 1:
            row = None
        elif not _is_expected_row(row, request):
            row = await self._reader.get_row(head.id)
        for _ in range(_MAX_APPEND_ATTEMPTS):
            if not _is_expected_row(row, request):
                break
            row = row or TaskRow(self._key_generator.generate_key(), head, 0, b"")
            write, new_row = plan_append(self._agent, request, row, self._lease)
            if await self._writer.commit_write(write, size):
                self._cache_row(new_row)
                return
            row = await self._reader.get_row(head.id)
        raise StaleWriteError(f"Task {head.id} has another version or owner")

    async def get_head(self, task_id: str) -> Head | None:
        row = await self._reader.get_row(task_id)
        return row.head if row else None

    async def load_task(self, task_id: str, names: Sequence[str]) -> StoredTask | None:
        return await self._reader.load_task(task_id, names)

    async def read_log(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        return await self._reader.read_log(task_id, after, max_bytes)

    async def read_journal(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        return await self._reader.read_journal(task_id, after, max_bytes)

    async def list_heads(self, query: Query) -> tuple[list[Head], int]:
        rows = await self._pool.fetch_rows(*build_list_query(self._agent, query))
        return [decode_head(head, owner) for _, head, owner in rows if head], int(rows[0][0])

    def watch_task(self, task_id: str) -> None:
        self._feed.watch_task(task_id)

    def unwatch_task(self, task_id: str) -> None:
        self._feed.unwatch_task(task_id)

    async def broadcast_signal(self, topic: str) -> None:
        await self._writer.commit_write(Write([], [], topic=topic))

    async def renew_leases(self, owners: Mapping[str, str]) -> list[str]:
        turns = dict(owners)
        if not turns:
            return []
        renewal = Write(sorted(map(encode_key, turns)), [])
        for task_id, owner in sorted(turns.items()):
            parameters = self._bind_agent(id=encode_key(task_id), owner=encode_key(owner), duration=self._lease)
            renewal.steps.append((statements.RENEW_LEASE, parameters))
        await self._writer.commit_write(renewal)
        current_owners = await self._reader.get_owners(turns)
        return [task_id for task_id, owner in turns.items() if current_owners.get(task_id) != encode_key(owner)]

    async def revoke_owner(self, task_id: str) -> None:
        if (head := await self.get_head(task_id)) and head.owner:
            parameters = self._bind_agent(id=encode_key(task_id), owner=encode_key(REVOKED))
            await self._writer.commit_write(
                Write([parameters["id"]], [(statements.REVOKE_OWNER, parameters)], topic=task_id)
            )

    async def list_due_tasks(self, limit: int) -> list[Head]:
        rows = await self._fetch_rows(f"SELECT head, owner FROM {{prefix}}tasks {_DUE}", row_count=limit)
        heads = [decode_head(*row) for row in rows]
        if self._pool.has_failed_within(self._lease):  # Nobody could renew in the outage, so each gets another lease.
            return [head for head in heads if not head.owner]
        return heads

    async def delete_expired(self, now: float) -> None:
        select_tasks = f"SELECT task_key, head, owner FROM {{prefix}}tasks {_EXPIRED}"
        while rows := await self._fetch_rows(select_tasks, expires=now):
            heads = {task_key: decode_head(head, owner) for task_key, head, owner in rows}
            await self._writer.commit_write(plan_deletion(self._agent, heads))
        while rows := await self._fetch_rows(f"SELECT name FROM {{prefix}}entries {_EXPIRED}", expires=now):
            deletion = Write([name for (name,) in rows], [])
            for (name,) in rows:
                deletion.steps.append((statements.DELETE_EXPIRED_ENTRY, self._bind_agent(name=name, expires=now)))
            await self._writer.commit_write(deletion)
        for cleanup in self._writer.plan_count_cleanup():
            await self._writer.commit_write(cleanup)

    async def get_entry(self, key: str) -> Entry | None:
        query = "SELECT data, version, expires FROM {prefix}entries WHERE agent = :agent AND name = :name"
        rows = await self._fetch_rows(query, name=encode_key(key))
        return next((Entry(data, version.decode(), expires) for data, version, expires in rows), None)

    async def swap_entry(self, key: str, expected_version: str, entry: Entry | None) -> bool:
        if entry is None and not expected_version:
            return await self.get_entry(key) is None
        parameters = self._bind_agent(name=encode_key(key), expected_version=encode_key(expected_version))
        statement: Statement = statements.DELETE_ENTRY
        if entry:
            parameters |= encode_entry(entry)
            statement = statements.UPDATE_ENTRY if expected_version else statements.INSERT_ENTRY
        write = Write([parameters["name"]], [(statement, parameters)])
        return await self._writer.commit_write(write, len(entry.value) if entry else 0)

    async def put_webhook(self, webhook: WebhookRecord) -> None:
        parameters = encode_webhook(self._agent, webhook)
        await self._write_webhook(statements.PUT_WEBHOOK, webhook.task_id, webhook.id, parameters)

    async def list_webhooks(self, task_id: str) -> list[WebhookRecord]:
        rows = await self._fetch_rows(_TASK_WEBHOOKS, task_id=encode_key(task_id))
        return sorted((decode_webhook(*row) for row in rows), key=lambda webhook: webhook.id)

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        await self._write_webhook(statements.DELETE_WEBHOOK, task_id, webhook_id, {})

    async def acquire_webhook_lease(
        self, task_id: str, webhook_id: str, holder: str, position: int, duration: float
    ) -> WebhookRecord | None:
        lease = {"holder": encode_key(holder), "delivered": position, "duration": duration}
        parameters = await self._write_webhook(statements.ACQUIRE_WEBHOOK, task_id, webhook_id, lease)
        rows = await self._pool.fetch_rows(f"{_TASK_WEBHOOKS} AND id = :id AND holder = :holder", parameters)
        return decode_webhook(*rows[0]) if rows else None

    async def release_webhook_lease(self, task_id: str, webhook_id: str, holder: str, due_in: float | None) -> None:
        parameters = {"expected_holder": encode_key(holder), "holder": b"", "duration": due_in}
        await self._write_webhook(statements.RELEASE_WEBHOOK, task_id, webhook_id, parameters)

    async def list_due_webhooks(self, limit: int) -> list[tuple[str, str]]:
        rows = await self._fetch_rows(f"{_WEBHOOKS} {_DUE}", row_count=limit)
        return [(webhook.task_id, webhook.id) for webhook in (decode_webhook(*row) for row in rows)]

    def _cache_row(self, row: TaskRow) -> None:
        if row.head.owner:
            self._cached_rows[row.head.id] = row
            if len(self._cached_rows) > _MAX_CACHED_ROWS:
                self._cached_rows.popitem(last=False)

    def _bind_agent(self, **parameters: Any) -> dict[str, Any]:
        return {"agent": self._agent, **parameters}

    async def _fetch_rows(self, query: str, **parameters: Any) -> Sequence[Row]:
        return await self._pool.fetch_rows(query, self._bind_agent(**parameters))

    async def _write_webhook(
        self, statement: Statement, task_id: str, webhook_id: str, values: Parameters
    ) -> Parameters:
        """Execute `statement` for one webhook, and return its parameters."""
        parameters = {**encode_webhook_key(self._agent, task_id, webhook_id), **values}
        await self._writer.commit_write(Write([get_webhook_subject(parameters)], [(statement, parameters)]))
        return parameters


def _is_expected_row(row: TaskRow | None, request: AppendRequest) -> bool:
    stored = (row.head.version, row.head.owner) if row else (0, "")
    return stored == (request.head.version - 1, request.expected_owner)
