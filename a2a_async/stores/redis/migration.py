"""Moves format-1 data from the root shard into the data shards.

Opening the namespace has already fenced off replicas of release 0.1. Each task is copied before it is deleted, and
every step is idempotent, so a migration may be killed at any point, or run on several replicas at once.
"""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import chain
from typing import Any

from msgspec import msgpack

from a2a_async.stores import format1
from a2a_async.stores.contract import Head
from a2a_async.stores.redis.node import flatten_values
from a2a_async.stores.redis.router import ShardRouter

_BATCH_SIZE = 100
_READ_SIZE = 2**18
_NONCE_SIZE = 8  # the random bytes before the value of a format-1 claim


async def migrate_format1(router: ShardRouter) -> None:
    """Migrate whatever format-1 data is left.

    Raises:
        UnavailableError: If Redis fails. Another call continues the migration.
    """
    await _migrate_items(router, "list_format1_tasks", _migrate_task)
    await _migrate_items(router, "list_format1_claims", _migrate_claim)


async def _migrate_items(
    router: ShardRouter, list_function: str, migrate_item: Callable[[ShardRouter, Any], Awaitable[None]]
) -> None:
    while items := await router.execute_read(router.root, list_function, _BATCH_SIZE):
        for outcome in await asyncio.gather(*(migrate_item(router, item) for item in items), return_exceptions=True):
            if outcome:
                raise outcome


async def _migrate_task(router: ShardRouter, task_id: bytes) -> None:
    packed_head, owner, saved, lease_end, webhooks = await router.execute_write(router.root, "export_task", task_id)
    if packed_head:  # Otherwise another replica has migrated it.
        head = format1.upgrade_head(msgpack.decode(packed_head) | {"owner": owner.decode()})
        shard = router.get_shard(head.id)
        await _copy_log(router, head)
        for webhook in webhooks:
            await router.execute_write(shard, "import_webhook", task_id, *webhook)
        values = flatten_values(format1.upgrade_saved(saved))
        await router.execute_write(shard, "import_task", msgpack.encode(head), lease_end, *values)
    await router.execute_write(router.root, "delete_format1_task", task_id)


async def _copy_log(router: ShardRouter, head: Head) -> None:
    position = 0
    while position < head.position:
        arguments = (head.id, "log", position, _READ_SIZE)
        rows = await router.execute_read(router.root, "read_records", *arguments, reply_size=_READ_SIZE)
        # A record after the head is from an append that failed on a fenced key, and was never acknowledged.
        records = [(end, format1.upgrade_record(head.id, data)) for end, data in rows if end <= head.position]
        if not records:  # Another replica has finished this task.
            return
        await router.execute_write(router.get_shard(head.id), "import_records", head.id, *chain.from_iterable(records))
        position = records[-1][0]


async def _migrate_claim(router: ShardRouter, claim: list[bytes]) -> None:
    old_key, expires, value = claim
    key, entry = format1.upgrade_idempotency_key(old_key.decode(), value[_NONCE_SIZE:], float(expires))
    await router.execute_write(router.get_shard(key), "swap_entry", key, "", entry.version, entry.value, entry.expires)
    await router.execute_write(router.root, "delete_format1_claim", old_key)
