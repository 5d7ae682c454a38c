"""The store contract, as calls of the script in the `lua` directory."""

import asyncio
import heapq
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from itertools import chain
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace
from redis.asyncio import Redis, RedisCluster

from a2a_async.concurrency import StallTolerantTimeout
from a2a_async.errors import StoreUnavailableError
from a2a_async.model import TaskState
from a2a_async.stores import batching
from a2a_async.stores.batching import EXPIRY_BATCH_SIZE, clamp_integer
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
from a2a_async.stores.redis.node import Argument, flatten_values
from a2a_async.stores.redis.pubsub import PubSubListener
from a2a_async.stores.redis.router import ShardRouter
from a2a_async.stores.redis.settings import ConnectionSettings
from a2a_async.stores.redis.shards import MAX_SHARD_COUNT, Shard, create_root_shard
from a2a_async.stores.redis.startup import open_namespace

_VALUES_SIZE_ESTIMATE = 2**20
_head_decoder = msgpack.Decoder(Head)


class RedisStore(Store):
    """Keeps tasks in Redis or Valkey, for any number of replicas.

    Args:
        server: A `redis://` or `rediss://` URL, the same with `+cluster` after the scheme, or an asyncio client of
            redis-py. The store opens its own connections with the client's settings, and never closes the client.
        shard_count: The number of cluster slots over which a new namespace is spread: by default 32 in a cluster,
            and 1 otherwise. It cannot change afterwards.

    Raises:
        TypeError: If `server` has another type.
        ValueError: If the URL is malformed, or `shard_count` is not from 1 to 1024.
    """

    def __init__(self, server: str | Redis | RedisCluster, *, shard_count: int | None = None) -> None:
        if shard_count is not None and not (type(shard_count) is int and 1 <= shard_count <= MAX_SHARD_COUNT):
            raise ValueError(f"shard_count must be an integer from 1 to {MAX_SHARD_COUNT}, not {shard_count!r}")
        self._settings = ConnectionSettings(server)
        self._shard_count = shard_count
        self._resources: AsyncExitStack | None = None

    async def open(self, namespace: str, listener: Listener, lease: float) -> None:
        if self._resources:
            raise RuntimeError("This RedisStore already serves an agent; give each server its own")
        self._lease = lease
        self._router = ShardRouter(self._settings, create_root_shard(namespace))
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._router.close)
            await open_namespace(self._router, namespace, self._shard_count)
            self._pubsub = PubSubListener(self._router, listener)
            stack.push_async_callback(self._pubsub.close)
            try:
                async with StallTolerantTimeout(batching.TIMEOUT):
                    await self._pubsub.wait_until_subscribed()
            except TimeoutError:
                raise StoreUnavailableError("Redis did not confirm a subscription to the channels {a2a:*}:*") from None
            self._append_settings = msgpack.encode((self._pubsub.publish_command, self._pubsub.origin.decode(), lease))
            self._resources = stack.pop_all()

    async def close(self) -> None:
        if resources := self._resources:
            self._resources = None
            await resources.aclose()

    async def append_events(self, request: AppendRequest) -> None:
        head = request.head
        webhook = request.webhook
        is_applied = await self._router.execute_write(
            self._router.get_shard(head.id),
            "append_events",
            self._append_settings,
            request.expected_owner,
            msgpack.encode(head),
            request.events,
            request.journal,
            msgpack.encode((webhook.id, webhook.position)) if webhook else b"",
            webhook.config if webhook else b"",
            *(flatten_values(request.values) if request.values else ()),
        )
        if not is_applied:
            raise StaleWriteError(f"Task {head.id} no longer has version {head.version - 1} and the expected owner")

    async def get_head(self, task_id: str) -> Head | None:
        packed_head, owner = await self._execute_read("load_task", task_id)
        return _decode_head(packed_head, owner) if packed_head else None

    async def load_task(self, task_id: str, names: Sequence[str]) -> StoredTask | None:
        packed_head, owner, *values = await self._execute_read(
            "load_task", task_id, *names, reply_size=_VALUES_SIZE_ESTIMATE
        )
        if not packed_head:
            return None
        found_values = {name: value for name, value in zip(names, values, strict=True) if value}
        return StoredTask(_decode_head(packed_head, owner), found_values)

    async def read_log(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        return await self._read_records("log", task_id, after, max_bytes)

    async def read_journal(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        return await self._read_records("journal", task_id, after, max_bytes)

    async def list_heads(self, query: Query) -> tuple[list[Head], int]:
        # Tasks are spread evenly, so a fraction of the page from each shard nearly always suffices.
        shard_limit = min(query.limit, 2 * query.limit // len(self._router.shards) + 8)
        pages, total = await self._list_shard_pages(query, shard_limit)
        rows = heapq.nlargest(query.limit, chain.from_iterable(pages))
        if shard_limit < query.limit and any(len(page) == shard_limit and page[-1] in rows for page in pages):
            pages, total = await self._list_shard_pages(query, query.limit)
            rows = heapq.nlargest(query.limit, chain.from_iterable(pages))
        return [_decode_head(packed_head, owner) for _, packed_head, owner in rows], total

    def watch_task(self, task_id: str) -> None:
        self._pubsub.set_watched(task_id, True)

    def unwatch_task(self, task_id: str) -> None:
        self._pubsub.set_watched(task_id, False)

    async def broadcast_signal(self, topic: str) -> None:
        await self._execute_write("publish_signal", topic, self._pubsub.publish_command)

    async def renew_leases(self, owners: Mapping[str, str]) -> list[str]:
        turns = list(owners.items())
        renewals = await asyncio.gather(*(self._execute_write("renew_lease", *turn, self._lease) for turn in turns))
        return [task_id for (task_id, _), is_renewed in zip(turns, renewals, strict=True) if not is_renewed]

    async def revoke_owner(self, task_id: str) -> None:
        await self._execute_write("revoke_owner", task_id, REVOKED, self._pubsub.publish_command)

    async def list_due_tasks(self, limit: int) -> list[Head]:
        rows: list[Any] = []
        for shard, due_tasks in (await self._read_available_shards("list_due_tasks", limit)).items():
            # No lease could be renewed during an outage, so the owners get one lease's time afterwards.
            had_outage = time.monotonic() - shard.last_failure_time < self._lease
            rows += [(due_time, head, owner) for due_time, head, owner in due_tasks if not (had_outage and owner)]
        return [_decode_head(head, owner) for _, head, owner in _select_earliest(rows, limit)]

    async def delete_expired(self, now: float) -> None:
        async def delete_in_shard(shard: Shard) -> None:
            while await self._router.execute_write(shard, "delete_expired", now, EXPIRY_BATCH_SIZE):
                pass

        await asyncio.gather(*map(delete_in_shard, self._router.shards))

    async def get_entry(self, key: str) -> Entry | None:
        fields = await self._execute_read("get_entry", key)
        return Entry(fields[0], fields[1].decode(), float(fields[2])) if fields else None

    async def swap_entry(self, key: str, expected_version: str, entry: Entry | None) -> bool:
        fields = (entry.version, entry.value, entry.expires) if entry else ()
        return bool(await self._execute_write("swap_entry", key, expected_version, *fields))

    async def put_webhook(self, webhook: WebhookRecord) -> None:
        await self._execute_write("put_webhook", webhook.task_id, webhook.id, webhook.config, webhook.position)

    async def list_webhooks(self, task_id: str) -> list[WebhookRecord]:
        rows = sorted(await self._execute_read("list_webhooks", task_id))
        return [WebhookRecord(task_id, webhook_id.decode(), config, position) for webhook_id, config, position in rows]

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        await self._execute_write("delete_webhook", task_id, webhook_id)

    async def acquire_webhook_lease(
        self, task_id: str, webhook_id: str, holder: str, position: int, duration: float
    ) -> WebhookRecord | None:
        fields = await self._execute_write("acquire_webhook_lease", task_id, webhook_id, holder, position, duration)
        return WebhookRecord(task_id, webhook_id, *fields) if fields else None

    async def release_webhook_lease(self, task_id: str, webhook_id: str, holder: str, due_in: float | None) -> None:
        await self._execute_write(
            "release_webhook_lease", task_id, webhook_id, holder, "" if due_in is None else due_in
        )

    async def list_due_webhooks(self, limit: int) -> list[tuple[str, str]]:
        results = await self._read_available_shards("list_due_webhooks", limit)
        rows = _select_earliest(list(chain.from_iterable(results.values())), limit)
        return [(task_id.decode(), webhook_id.decode()) for _, task_id, webhook_id in rows]

    async def _execute_read(self, function: str, name: str, *arguments: Argument, reply_size: int = 0) -> Any:
        """Call a script function on the shard of `name`, which is its first argument."""
        shard = self._router.get_shard(name)
        return await self._router.execute_read(shard, function, name, *arguments, reply_size=reply_size)

    async def _execute_write(self, function: str, name: str, *arguments: Argument) -> Any:
        return await self._router.execute_write(self._router.get_shard(name), function, name, *arguments)

    async def _read_records(self, kind: str, task_id: str, after: int, max_bytes: int) -> list[Record]:
        rows = await self._execute_read(
            "read_records", task_id, kind, clamp_integer(after), max_bytes, reply_size=max_bytes
        )
        return list(map(Record._make, rows))

    async def _list_shard_pages(self, query: Query, limit: int) -> tuple[list[list[Any]], int]:
        updated, task_id = query.before or (sys.maxsize, "")
        key_range = (_encode_time(query.updated_from), _encode_time(updated) + task_id)
        states = [state.value for state in ([query.state] if query.state else TaskState)]
        arguments: list[Argument] = [query.scope, query.context_id or "", *key_range, limit, *states]
        results = await asyncio.gather(
            *(self._router.execute_read(shard, "list_heads", *arguments) for shard in self._router.shards)
        )
        return [heapq.nlargest(limit, page) for _, page in results], sum(count for count, _ in results)

    async def _read_available_shards(self, function: str, limit: int) -> dict[Shard, Any]:
        """Return the result of each shard that responds, so that one failed node does not stop the others' work."""
        shards = self._router.shards
        calls = (self._router.execute_read(shard, function, limit) for shard in shards)
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        results = {shard: rows for shard, rows in zip(shards, outcomes, strict=True) if isinstance(rows, list)}
        if not results:
            raise outcomes[0]
        return results


def _select_earliest(rows: list[Any], limit: int) -> list[Any]:
    return heapq.nsmallest(limit, rows, key=lambda row: float(row[0]))


def _encode_time(microseconds: int) -> str:
    """Return a timestamp as the start of a sort key of the listing index."""
    return f"{clamp_integer(microseconds):016x}"


def _decode_head(packed_head: bytes, owner: bytes) -> Head:
    return replace(_head_decoder.decode(packed_head), owner=owner.decode())
