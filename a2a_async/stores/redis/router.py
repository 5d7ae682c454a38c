"""Routes each call to the primary that serves its shard, through reshardings and failovers."""

import asyncio
import logging
import time
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from redis.exceptions import AskError, ClusterDownError, MovedError, RedisError, SlotNotCoveredError, TryAgainError

from a2a_async.concurrency import BackgroundTasks, StallTolerantTimeout
from a2a_async.errors import UnavailableError
from a2a_async.stores import batching
from a2a_async.stores.redis.node import Argument, Node, ScriptCall, build_unavailable_error, encode_call, encode_text
from a2a_async.stores.redis.settings import STANDALONE_ADDRESS, Address, ConnectionSettings
from a2a_async.stores.redis.shards import Shard

logger = logging.getLogger(__name__)

# With each of these a cluster rejects a command before executing it, so sending it again is safe.
_RETRYABLE_ERRORS = (MovedError, AskError, TryAgainError, ClusterDownError)
_RETRY_DELAY = 0.05
_DISCOVERY_INTERVAL = 0.1


class ShardRouter:
    """Holds the map from shards to nodes. Without a cluster, all shards are on one node.

    redis-py's cluster client is not used for this: it asks the nodes for the topology one after another, so a
    silent primary blocks it, and its pipelines wait for the slowest node.

    Attributes:
        shards: The data shards. The store sets them with `set_shards` once it has read their count.
        on_topology_change: Called after a shard has changed its node.
    """

    def __init__(self, settings: ConnectionSettings, root: Shard) -> None:
        self.root = root
        self.shards: list[Shard] = []
        self.is_cluster = settings.is_cluster
        self.on_topology_change: Callable[[], None] = lambda: None
        self._settings = settings
        self._nodes: dict[Address, Node] = {}
        self._primaries: dict[Shard, Node] = {}
        self._background_tasks = BackgroundTasks()
        self._is_closed = False
        self._discovery: asyncio.Task[None] | None = None

    async def set_shards(self, shards: list[Shard]) -> None:
        """Locate the root shard and `shards`.

        Raises:
            UnavailableError: If no node of a cluster responds, or none serves one of the shards.
        """
        self.shards = shards
        if self.is_cluster:
            await self._discover_topology()
        else:
            self._primaries = dict.fromkeys([self.root, *shards], self._get_node_at(STANDALONE_ADDRESS))

    async def close(self) -> None:
        self._is_closed = True  # A call that fails while its node closes starts no discovery.
        await self._background_tasks.cancel_all(batching.TIMEOUT)
        await asyncio.gather(*(node.close() for node in self._nodes.values()))

    def get_shard(self, name: str) -> Shard:
        """Return the shard of a task id, an entry key or a signal's topic. This is part of the stored format."""
        return self.shards[zlib.crc32(encode_text(name)) % len(self.shards)]

    def get_primary(self, shard: Shard) -> Node:
        return self._primaries[shard]

    def execute_read(self, shard: Shard, name: str, *arguments: Argument, reply_size: int = 0) -> Awaitable[Any]:
        """Return the result of a script function that only reads, and returns about `reply_size` bytes."""
        return self._execute_call(encode_call(shard, name, arguments), reply_size, is_write=False)

    def execute_write(self, shard: Shard, name: str, *arguments: Argument) -> Awaitable[Any]:
        """Return the result of a script function that may write."""
        size = sum([len(argument) for argument in arguments if type(argument) is bytes])
        return self._execute_call(encode_call(shard, name, arguments), size, is_write=True)

    def schedule_discovery(self) -> None:
        """In a cluster, start to read the topology again, unless that is in progress."""
        if self.is_cluster and not self._is_closed and (self._discovery is None or self._discovery.done()):
            self._discovery = self._background_tasks.start_task(self._refresh_topology())

    async def _execute_call(self, call: ScriptCall, size: int, *, is_write: bool) -> Any:
        deadline = time.monotonic() + batching.TIMEOUT
        while True:
            node = self._primaries[call.shard]
            try:
                result = await (node.writes if is_write else node.reads).submit_call(call, size)
            except (RedisError, UnavailableError) as error:
                self.schedule_discovery()
                if not isinstance(error, _RETRYABLE_ERRORS) or time.monotonic() > deadline:
                    failure = self._record_failure(call.shard, error)
                    break
                await asyncio.sleep(_RETRY_DELAY)
            else:
                return result
        if self._discovery:  # Otherwise the caller's retry would wait for a silent primary again.
            await asyncio.wait([self._discovery], timeout=_DISCOVERY_INTERVAL * 5)
        raise failure

    def _record_failure(self, shard: Shard, error: Exception) -> UnavailableError:
        now = time.monotonic()
        if not isinstance(error, UnavailableError):
            if now - shard.last_failure_time > 2 * batching.TIMEOUT:  # One warning per outage.
                logger.warning("Redis rejected a call on the keys %s*: %r", shard.prefix.decode(), error)
            error = build_unavailable_error(error)
        shard.last_failure_time = now
        return error

    async def _refresh_topology(self) -> None:
        try:
            await self._discover_topology()
        except UnavailableError as error:
            logger.debug("Could not read the topology of the Redis cluster: %r", error.__cause__)
        await asyncio.sleep(_DISCOVERY_INTERVAL)

    async def _discover_topology(self) -> None:
        source, slot_ranges = await self._fetch_slot_ranges()
        primaries: dict[Shard, Node] = {}
        addresses = set(self._settings.get_seed_addresses())
        for first_slot, last_slot, *members in slot_ranges:
            # A node that does not know its own host name announces none.
            group = [
                self._settings.remap_address((host or b"").decode() or source[0], port) for host, port, *_ in members
            ]
            addresses.update(group)
            served = [shard for shard in (self.root, *self.shards) if first_slot <= shard.slot <= last_slot]
            primaries.update(dict.fromkeys(served, self._get_node_at(group[0])))
        if len(self._primaries | primaries) <= len(self.shards):
            raise build_unavailable_error(SlotNotCoveredError("No node serves the slot of one of the shards"))
        self._set_nodes(addresses, self._primaries | primaries)

    def _set_nodes(self, addresses: set[Address], primaries: dict[Shard, Node]) -> None:
        for address in addresses:
            self._get_node_at(address)
        for address in self._nodes.keys() - addresses:
            if self._nodes[address] not in primaries.values():
                self._background_tasks.start_task(self._nodes.pop(address).close())
        if primaries != self._primaries:
            self._primaries = primaries
            self.on_topology_change()

    async def _fetch_slot_ranges(self) -> tuple[Address, list[Any]]:
        """Ask all known nodes at once, and return the first reply with the address that it came from."""
        requests: dict[asyncio.Future[Any], Address] = {
            asyncio.create_task(self._get_node_at(address).execute_command("CLUSTER", "SLOTS")): address
            for address in {*self._nodes, *self._settings.get_seed_addresses()}
        }
        last_error: Exception = TimeoutError()
        try:
            async with StallTolerantTimeout(batching.TIMEOUT):
                async for request in asyncio.as_completed(requests):
                    try:
                        return requests[request], request.result()
                    except (RedisError, OSError) as error:
                        last_error = error
        except TimeoutError:
            pass
        finally:
            for request in requests:
                request.cancel()
            await asyncio.gather(*requests, return_exceptions=True)
        raise build_unavailable_error(last_error)

    def _get_node_at(self, address: Address) -> Node:
        if address not in self._nodes:
            self._nodes[address] = Node(partial(self._settings.create_connection, address))
        return self._nodes[address]
