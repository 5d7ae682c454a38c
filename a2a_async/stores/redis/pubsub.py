"""Receives other replicas' appends and signals, on one connection per node however many tasks are watched."""

import asyncio
import logging
import os
from contextlib import suppress

from redis.asyncio.connection import AbstractConnection

from a2a_async.concurrency import BackgroundTasks, StallTolerantTimeout
from a2a_async.stores import batching
from a2a_async.stores.contract import Listener
from a2a_async.stores.redis.node import Node, abort_connection, encode_text
from a2a_async.stores.redis.router import ShardRouter
from a2a_async.stores.redis.shards import Shard

logger = logging.getLogger(__name__)

_PING_INTERVAL = 1.0
_RETRY_DELAY = 0.2


class PubSubListener:
    """Subscribes to each shard's signals and to each watched task, on the shard's primary.

    A cluster uses sharded pub/sub, so that a message stays on its node instead of crossing the cluster bus.

    Attributes:
        origin: The payload of this process's own append notifications, which are ignored.
        publish_command: The command with which the script must publish.
        watched_tasks: The shard and the task id of each watched task, by channel.
    """

    def __init__(self, router: ShardRouter, listener: Listener) -> None:
        self.router = router
        self.listener = listener
        self.origin = os.urandom(8).hex().encode()
        self.publish_command = "SPUBLISH" if router.is_cluster else "PUBLISH"
        self.watched_tasks: dict[bytes, tuple[Shard, str]] = {}
        self._subscribers: dict[Node, NodeSubscriber] = {}
        self._background_tasks = BackgroundTasks()
        router.on_topology_change = self._assign_shards
        self._assign_shards()

    async def wait_until_subscribed(self) -> None:
        while pending := [subscriber for subscriber in self._subscribers.values() if not subscriber.is_subscribed]:
            await pending[0].wait_until_settled()

    async def close(self) -> None:
        self.router.on_topology_change = lambda: None
        await self._background_tasks.cancel_all(batching.TIMEOUT)

    def set_watched(self, task_id: str, is_watched: bool) -> None:
        shard = self.router.get_shard(task_id)
        channel = shard.prefix + b"appends:" + encode_text(task_id)
        if is_watched:
            self.watched_tasks[channel] = (shard, task_id)
        elif self.watched_tasks.pop(channel, None) is None:
            return
        self._subscribers[self.router.get_primary(shard)].schedule_update(channel)

    def _assign_shards(self) -> None:
        """Replace the subscriber of each node whose set of shards has changed."""
        shards_by_node: dict[Node, set[Shard]] = {}
        for shard in self.router.shards:
            shards_by_node.setdefault(self.router.get_primary(shard), set()).add(shard)
        for node, subscriber in list(self._subscribers.items()):
            if subscriber.shards != shards_by_node.get(node):
                self._subscribers.pop(node).task.cancel()
        for node in shards_by_node.keys() - self._subscribers.keys():
            self._subscribers[node] = NodeSubscriber(self, node, shards_by_node[node], self._background_tasks)


class NodeSubscriber:
    """Maintains the subscriptions of `shards` on their node, and reconnects after any failure.

    Redis keeps no message for an absent subscriber. The confirmation of a subscription is therefore reported as an
    append, and whatever was missed before it is read from the log.
    """

    def __init__(self, parent: PubSubListener, node: Node, shards: set[Shard], tasks: BackgroundTasks) -> None:
        self.shards = shards
        self._parent = parent
        self._node = node
        self._command_prefix = "S" if parent.router.is_cluster else ""
        self._signal_channels = {shard.prefix + b"signals" for shard in shards}
        self._unconfirmed_channels = set(self._signal_channels)
        self._changed_channels: set[bytes] = set()
        self._has_changes = asyncio.Event()
        self._settled = asyncio.Event()
        self.task = tasks.start_task(self._maintain_connection())
        self.task.add_done_callback(lambda _: self._settled.set())

    @property
    def is_subscribed(self) -> bool:
        return not self._unconfirmed_channels

    async def wait_until_settled(self) -> None:
        """Wait until all signal channels are subscribed, or this subscriber has been replaced."""
        await self._settled.wait()

    def schedule_update(self, channel: bytes) -> None:
        self._changed_channels.add(channel)
        self._has_changes.set()

    async def _maintain_connection(self) -> None:
        while True:
            try:
                await self._run_connection(self._node.create_connection())
            except Exception as error:
                if self.is_subscribed:
                    logger.warning("Lost the subscription to Redis, and will renew it: %r", error)
            self._unconfirmed_channels = set(self._signal_channels)
            self._settled.clear()
            self._parent.router.schedule_discovery()
            await asyncio.sleep(_RETRY_DELAY)

    async def _run_connection(self, connection: AbstractConnection) -> None:
        watched = self._parent.watched_tasks
        self._changed_channels = self._signal_channels | {name for name in watched if watched[name][0] in self.shards}
        try:
            async with StallTolerantTimeout(batching.TIMEOUT):
                await connection.connect()  # type: ignore[no-untyped-call]
            async with asyncio.TaskGroup() as group:
                group.create_task(self._send_updates(connection))
                group.create_task(self._receive_messages(connection))
        finally:
            await abort_connection(connection)

    async def _send_updates(self, connection: AbstractConnection) -> None:
        while True:
            self._has_changes.clear()
            # One command per channel, because a sharded command must stay within one slot.
            commands = [(self._choose_command(channel), channel) for channel in self._changed_channels]
            self._changed_channels.clear()
            # The reply to PING is how `_receive_messages` tells an idle connection from a dead one.
            await connection.send_packed_command(connection.pack_commands(commands or [("PING",)]), check_health=False)
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_INTERVAL):
                    await self._has_changes.wait()

    def _choose_command(self, channel: bytes) -> str:
        is_required = channel in self._signal_channels or channel in self._parent.watched_tasks
        return self._command_prefix + ("SUBSCRIBE" if is_required else "UNSUBSCRIBE")

    async def _receive_messages(self, connection: AbstractConnection) -> None:
        while True:
            async with StallTolerantTimeout(batching.TIMEOUT + _PING_INTERVAL):
                message = await connection.read_response(push_request=True, disconnect_on_error=False)
            if isinstance(message, list) and len(message) == 3:
                self._handle_message(*message)

    def _handle_message(self, kind: bytes, channel: bytes, payload: bytes) -> None:
        if channel not in self._signal_channels:
            watched = self._parent.watched_tasks.get(channel)
            if watched and payload != self._parent.origin:
                self._parent.listener.on_append(watched[1])
        elif kind.endswith(b"message"):
            self._parent.listener.on_signal(payload.decode())
        elif kind.endswith(b"unsubscribe"):
            raise ConnectionError(f"The slot of the channel {channel.decode()} has moved to another node")
        else:
            self._unconfirmed_channels.discard(channel)
            if self.is_subscribed:
                self._settled.set()
