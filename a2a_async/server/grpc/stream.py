"""Writes the messages of one server-streaming call, with heartbeats and a write timeout."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from time import monotonic
from typing import Any

from a2a_async.concurrency import ReusableTimeout, schedule_periodic
from a2a_async.errors import UnavailableError
from a2a_async.server.limits import Limits
from a2a_async.wire.grpc.codec import HEARTBEAT, MAX_PACKED_SIZE, PACKED_EVENT_OVERHEAD, pack_events


class ResponseStream:
    """The response of one call. It must be closed.

    Args:
        context: The call's `grpc.aio.ServicerContext`.
        limits: The source of `write_timeout` and `heartbeat`.
        is_resumable: Whether the caller activated the resume extension, and so accepts heartbeats and packed events.

    Attributes:
        is_stalled: Whether a write has timed out.
    """

    def __init__(self, context: Any, limits: Limits, *, is_resumable: bool) -> None:
        self.is_stalled = False
        self._context = context
        self._write_timeout = limits.write_timeout
        self._timeout = ReusableTimeout()
        self._is_resumable = is_resumable
        self._packed_size_limit = 0
        self._is_idle = False
        self._heartbeat_task: asyncio.Task[None] | None = None
        # A heartbeat needs two consecutive ticks with no write.
        self._timer = schedule_periodic(limits.heartbeat / 2, self._on_tick) if is_resumable else None

    async def write_events(self, events: Iterable[bytes]) -> None:
        """Send the serialized `events`. HTTP/2 flow control provides the backpressure.

        Raises:
            UnavailableError: The caller accepted no message for `write_timeout` seconds.
        """
        timeout = self._timeout
        timeout.deadline = monotonic() + self._write_timeout
        try:
            with timeout:
                if self._heartbeat_task:  # gRPC allows one write at a time.
                    await self._heartbeat_task
                    self._heartbeat_task = None
                for message in self._pack_events(events) if self._is_resumable else events:
                    await self._context.write(message)
                    timeout.deadline = monotonic() + self._write_timeout
        except TimeoutError:
            self.is_stalled = True
            raise UnavailableError(f"The caller read nothing for write_timeout ({self._write_timeout} s)") from None
        self._is_idle = False

    def close(self) -> None:
        """Stop the timers."""
        self._timeout.cancel_timer()
        if self._timer:
            self._timer.remove(self._on_tick)
        if self._heartbeat_task:
            self._heartbeat_task.cancel()

    def _pack_events(self, events: Iterable[bytes]) -> Iterator[bytes]:
        """Yield `events` in few messages. Their size starts small, so that a short-lived connection makes progress."""
        pending_events: list[bytes] = []
        size = 0
        for event in events:
            event_size = len(event) + PACKED_EVENT_OVERHEAD
            if pending_events and size + event_size > self._packed_size_limit:
                yield pack_events(pending_events)
                self._packed_size_limit = min(self._packed_size_limit + size, MAX_PACKED_SIZE)
                pending_events = []
                size = 0
            pending_events.append(event)
            size += event_size
        if pending_events:
            yield pack_events(pending_events)

    def _on_tick(self) -> None:
        is_writing = self._timeout.waiter or (self._heartbeat_task and not self._heartbeat_task.done())
        if self._is_idle and not is_writing:
            self._heartbeat_task = asyncio.create_task(self._write_heartbeat())
        self._is_idle = not self._is_idle

    async def _write_heartbeat(self) -> None:
        with suppress(Exception):  # If the call has ended, gRPC cancels its handler.
            await self._context.write(HEARTBEAT)
