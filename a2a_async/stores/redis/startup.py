"""The checks and the migration that run when a RedisStore opens."""

import logging
import re

from redis.exceptions import RedisError, ResponseError

from a2a_async.concurrency import StallTolerantTimeout
from a2a_async.errors import A2AError
from a2a_async.stores import batching
from a2a_async.stores.contract import StoreFormatError
from a2a_async.stores.redis.migration import migrate_format1
from a2a_async.stores.redis.node import Node, build_unavailable_error
from a2a_async.stores.redis.router import ShardRouter
from a2a_async.stores.redis.shards import create_shards

logger = logging.getLogger(__name__)

_FORMAT = b"2"
_CLUSTER_SHARD_COUNT = 32


async def open_namespace(router: ShardRouter, namespace: str, shard_count: int | None) -> None:
    """Check the server and the stored format, give `router` its shards, and migrate older data.

    Raises:
        A2AError: If a server may evict the store's keys, or a cluster is older than Redis 7.
        StoreFormatError: If the namespace has an unknown format, or another shard count than `shard_count`.
        UnavailableError: If Redis is down.
    """
    await router.set_shards([])
    root_node = router.get_primary(router.root)
    await _check_server(root_node, router.is_cluster)
    await router.set_shards(create_shards(namespace, await _read_shard_count(router, shard_count)))
    for node in {router.get_primary(shard) for shard in router.shards} - {root_node}:
        await _check_server(node, router.is_cluster)
    await migrate_format1(router)


async def _read_shard_count(router: ShardRouter, shard_count: int | None) -> int:
    initial_count = shard_count or (_CLUSTER_SHARD_COUNT if router.is_cluster else 1)
    stored_format, stored_count = await router.execute_write(router.root, "open_namespace", initial_count)
    prefix = router.root.prefix.decode()
    if stored_format != _FORMAT or not stored_count:
        raise StoreFormatError(
            f"The Redis key {prefix}format names format {stored_format[:20].decode(errors='replace')!r}, "
            f"and this a2a_async reads format {_FORMAT.decode()} with the key {prefix}shard-count"
        )
    if shard_count and shard_count != int(stored_count):
        raise StoreFormatError(
            f"shard_count is {shard_count}, but the namespace was created with {int(stored_count)} and cannot change"
        )
    return int(stored_count)


async def _check_server(node: Node, is_cluster: bool) -> None:
    try:
        async with StallTolerantTimeout(batching.TIMEOUT):
            info = await node.execute_command("INFO")
    except ResponseError as error:
        logger.warning("Could not check that Redis has maxmemory-policy noeviction; allow the INFO command: %s", error)
        return
    except (RedisError, OSError) as error:
        raise build_unavailable_error(error) from error
    if policy := re.search(rb"^maxmemory_policy:(allkeys-\w+)", info, re.MULTILINE):
        raise A2AError(
            f"Redis has maxmemory-policy {policy[1].decode()}, which would silently evict parts of tasks. "
            "Set it to noeviction or to a volatile-* policy"
        )
    if is_cluster and re.search(rb"^redis_version:[1-6]\.", info, re.MULTILINE):
        raise A2AError("A Redis cluster must run Redis 7 or later, or Valkey, which have sharded pub/sub")
