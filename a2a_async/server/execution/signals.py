"""Lets coroutines wait for the signals that a store broadcasts."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class SignalWaiters:
    """A signal may be lost, so a waiter always has a timeout, after which it checks the store."""

    def __init__(self) -> None:
        self._events: dict[str, asyncio.Event] = {}

    @contextmanager
    def subscribe_to(self, topic: str) -> Iterator[None]:
        """Within the block, remember a signal for `topic`, which has no other subscriber."""
        self._events[topic] = asyncio.Event()
        try:
            yield
        finally:
            del self._events[topic]

    async def wait_for_signal(self, topic: str, timeout: float) -> None:
        event = self._events[topic]
        with suppress(TimeoutError):
            await asyncio.wait_for(event.wait(), timeout)
        event.clear()

    def deliver_signal(self, topic: str) -> None:
        if event := self._events.get(topic):
            event.set()
