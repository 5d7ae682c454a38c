"""Starts a server with its first host and stops it with its last."""

import asyncio
from collections.abc import Awaitable, Callable

type Step = Callable[[], Awaitable[None]]


class Lifecycle:
    """Reference-counts the hosts of a server. A host is any object that identifies an application.

    A host calls `add_host`, then `drain_host` when it stops accepting connections, then `remove_host` when its
    requests have finished.

    Args:
        start: Opens the store and starts the background tasks.
        drain: Rejects new work, and ends running turns and open streams within the grace period.
        close: Releases what `start` acquired.

    Attributes:
        is_open: Whether requests can be handled. It stays true while the server drains.
        has_started: Whether the server has ever started.
    """

    def __init__(self, start: Step, drain: Step, close: Step) -> None:
        self.is_open = False
        self.has_started = False
        self._start = start
        self._drain = drain
        self._close = close
        self._hosts: set[object] = set()
        self._accepting_hosts: set[object] = set()
        self._transition: asyncio.Future[None] | None = None

    @property
    def is_accepting(self) -> bool:
        """Whether the server has started and is not draining."""
        return bool(self._accepting_hosts)

    async def add_host(self, host: object) -> None:
        """Register `host`, and start the server if it is the first."""
        await self._wait_for_transition()
        if not self._hosts:
            await self._run_exclusively(self._start)
        self.is_open = True
        self.has_started = True
        self._hosts.add(host)
        self._accepting_hosts.add(host)

    async def drain_host(self, host: object) -> None:
        """Drain the server if `host` is the last that accepts work. A repeated call waits for the same drain."""
        await self._wait_for_transition()
        if host in self._accepting_hosts:
            self._accepting_hosts.remove(host)
            if not self._accepting_hosts:
                await self._run_exclusively(self._drain)

    async def remove_host(self, host: object) -> None:
        """Drain `host` and unregister it. Close the server if it was the last."""
        await self.drain_host(host)
        if host in self._hosts:
            self._hosts.remove(host)
            if not self._hosts:
                self.is_open = False
                await self._run_exclusively(self._close)

    async def remove_all_hosts(self) -> None:
        """Drain and close the server, whichever hosts started it."""
        for host in list(self._hosts):
            await self.remove_host(host)

    async def _wait_for_transition(self) -> None:
        while self._transition:
            await asyncio.shield(self._transition)

    async def _run_exclusively(self, step: Step) -> None:
        """Run `step` while other hosts wait. An asyncio.Lock would bind the server to one event loop."""
        transition = asyncio.get_running_loop().create_future()
        self._transition = transition
        try:
            await step()
        finally:
            self._transition = None
            transition.set_result(None)
