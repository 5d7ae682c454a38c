"""Executes calls of the Lua script on one Redis server, many per round trip."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import chain
from typing import Any

import hiredis
from msgspec import Struct
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError, ReadOnlyError, RedisError, ResponseError

from a2a_async.errors import StoreUnavailableError
from a2a_async.stores.batching import RequestBatcher
from a2a_async.stores.redis.shards import Shard

type Argument = bytes | str | float

_SCRIPT_FILES = ("common", "webhooks", "tasks", "entries", "migration", "dispatch")
_SCRIPT = b"\n".join(files(__package__).joinpath("lua", f"{name}.lua").read_bytes() for name in _SCRIPT_FILES)
_SCRIPT_SHA = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()


class ScriptCall(Struct, gc=False):
    """One call of a function in the script's `calls` table."""

    shard: Shard
    elements: list[Argument]  # the name, the argument count and the arguments


def encode_call(shard: Shard, name: str, arguments: Sequence[Argument]) -> ScriptCall:
    """Return the call of the script function `name` on `shard`."""
    encoded = [encode_text(argument) if type(argument) is str else argument for argument in arguments]
    return ScriptCall(shard, [name, len(arguments), *encoded])


def flatten_values(values: Mapping[str, bytes]) -> list[Argument]:
    """Return the names and values of a task in turn, as the script takes them."""
    return [field for name, value in values.items() for field in (name, value)]


def encode_text(text: str) -> bytes:
    """Encode an id. One from a caller may hold a lone surrogate, and then matches nothing."""
    return text.encode("utf-8", "surrogatepass")


def build_unavailable_error(cause: Exception) -> StoreUnavailableError:
    """Return the store's error for an exception of redis-py or of the network."""
    error = StoreUnavailableError(f"The Redis store is unavailable: {type(cause).__name__}: {cause}")
    error.__cause__ = cause
    return error


async def abort_connection(connection: AbstractConnection) -> None:
    """Close the socket now. redis-py would leave it open until the server has answered the TLS shutdown."""
    if writer := connection._writer:
        writer.transport.abort()
    await connection.disconnect(nowait=True)


class ScriptConnection:
    """A connection with one batch of calls in flight. It reconnects when needed, and never resends a call."""

    def __init__(self, connection: AbstractConnection, *, has_commit_delay: bool = False) -> None:
        self._connection = connection
        self._batcher = RequestBatcher(self._execute_batch, has_commit_delay=has_commit_delay)
        self.submit_call = self._batcher.submit_call

    async def close(self) -> None:
        """Finish the submitted calls, then disconnect."""
        await self._batcher.close()
        await abort_connection(self._connection)

    async def _execute_batch(self, calls: list[ScriptCall]) -> list[Any]:
        """Return each call's result, a ResponseError if its command was rejected whole, or an UnavailableError."""
        calls_by_shard: dict[Shard, list[ScriptCall]] = {}
        for call in calls:
            calls_by_shard.setdefault(call.shard, []).append(call)
        try:
            replies = await self._execute_commands([_encode_command(group) for group in calls_by_shard.values()])
        except (RedisError, OSError) as error:
            await abort_connection(self._connection)
            raise build_unavailable_error(error) from error
        results = {
            shard: iter(reply if isinstance(reply, list) else [reply] * len(group))
            for (shard, group), reply in zip(calls_by_shard.items(), replies, strict=True)
        }
        outcomes = [next(results[call.shard]) for call in calls]
        if any(isinstance(outcome, ReadOnlyError) for outcome in outcomes):
            # After a failover the host name resolves to the new primary, but this connection leads to the old one.
            await abort_connection(self._connection)
        return outcomes

    async def _execute_commands(self, commands: list[bytes]) -> list[Any]:
        await self._ensure_connected()
        replies = await self._send_pipeline(commands)
        if rejected := [index for index, reply in enumerate(replies) if isinstance(reply, NoScriptError)]:
            await self._connection.send_command("SCRIPT", "LOAD", _SCRIPT)
            await self._connection.read_response()
            for index, reply in zip(rejected, await self._send_pipeline([commands[i] for i in rejected]), strict=True):
                replies[index] = reply
        return replies

    async def _ensure_connected(self) -> None:
        if self._connection.is_connected:
            with suppress(RedisError):  # The server closed the idle connection.
                if not await self._connection.can_read():
                    return
            await abort_connection(self._connection)
        await self._connection.connect()  # type: ignore[no-untyped-call]

    async def _send_pipeline(self, commands: list[bytes]) -> list[Any]:
        await self._connection.send_packed_command(b"".join(commands), check_health=False)
        replies = []
        for _ in commands:
            try:
                replies.append(await self._connection.read_response())
            except ResponseError as error:
                replies.append(error)
        return replies


class Node:
    """One Redis server. Reads have their own connection, so that a large read never delays an append."""

    def __init__(self, create_connection: Callable[[], AbstractConnection]) -> None:
        self.create_connection = create_connection
        self.reads = ScriptConnection(create_connection())
        self.writes = ScriptConnection(create_connection(), has_commit_delay=True)

    async def execute_command(self, *arguments: str) -> Any:
        """Execute an administrative command on a temporary connection, and return its raw reply."""
        connection = self.create_connection()
        try:
            await connection.connect()  # type: ignore[no-untyped-call]
            await connection.send_command(*arguments)
            return await connection.read_response(disconnect_on_error=False)
        finally:
            await abort_connection(connection)

    async def close(self) -> None:
        await self.writes.close()
        await self.reads.close()


def _encode_command(calls: list[ScriptCall]) -> bytes:
    """Encode one EVALSHA for calls on the same shard. redis-py's encoder costs several times as much."""
    prefix = calls[0].shard.prefix
    elements = ("EVALSHA", _SCRIPT_SHA, 2, prefix, prefix + b"-", *chain(*[call.elements for call in calls]))
    command: bytes = hiredis.pack_command(elements)  # type: ignore[arg-type]
    return command
