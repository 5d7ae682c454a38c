"""A fair lock across processes, built on a store's entries."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, time
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from a2a_async import jsontext
from a2a_async.errors import UnavailableError
from a2a_async.model import TaskState, generate_id
from a2a_async.server.execution.signals import SignalWaiters
from a2a_async.server.limits import Limits
from a2a_async.stores import Store
from a2a_async.stores.retrying import RetryingStore

_MAX_HELD_SLEEP = 1.0  # seconds


class Ticket(NamedTuple):
    """A position in a lock's queue. The field order is stored.

    Attributes:
        process_id: The process with which the ticket expires. If it is empty, the ticket lasts while its task runs.
        task_id: The durable task that it belongs to, or empty. The task's next ticket takes over its position.
        generation: The fencing token of the task's turn. A later turn has a greater one.
    """

    id: str
    process_id: str
    task_id: str
    generation: int = 0


def is_task_continuing(state: TaskState, wake_time: float) -> bool:
    """Return whether a durable task is running or changing replicas, and so keeps its tickets."""
    return state is TaskState.WORKING and wake_time < time() + _MAX_HELD_SLEEP


class DistributedLocks:
    """Each lock is a queue of tickets, whose first is the holder.

    A process that has tickets keeps a heartbeat entry alive. When that expires, the others drop its tickets.

    A frozen former owner of a task may still write to a queue. Its ticket cannot replace a later generation's, and
    the others drop it once the task's fence entry has a later generation.
    """

    def __init__(self, store: Store, limits: Limits, signals: SignalWaiters) -> None:
        self._store = store
        self._retrying_store = RetryingStore(store, limits.store_timeout)
        self._limits = limits
        self._signals = signals
        self._entry_lifetime = 2 * limits.turn_timeout
        self._process_id = generate_id()
        self._heartbeat_time = 0.0
        self._tickets: dict[Ticket, str] = {}  # the lock's name, by ticket
        self._awaited_task_ids: set[str] = set()
        self._interrupted_tickets: set[Ticket] = set()
        self._unconfirmed_releases: dict[Ticket, tuple[str, float]] = {}  # the lock's name and a deadline
        self._update_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def create_ticket(
        self, name: str, task_id: str = "", generation: int = 0, *, outlives_process: bool = False
    ) -> Ticket:
        """Return a ticket for the lock `name`. Acquired or not, it must reach `release_lock` or `hand_over_ticket`."""
        ticket = Ticket(generate_id(), "" if outlives_process else self._process_id, task_id, generation)
        self._tickets[ticket] = name
        return ticket

    async def acquire_lock(self, ticket: Ticket) -> None:
        """Wait for the ticket's lock, after those who asked earlier."""
        name = self._tickets[ticket]
        try:
            with self._signals.subscribe_to(f"lock:{ticket.id}"):
                await self._wait_for_front(name, ticket)
            await self._raise_fence(ticket.task_id, ticket.generation)
        except BaseException:
            self._interrupted_tickets.add(ticket)
            raise

    async def release_lock(self, ticket: Ticket) -> None:
        """Remove a ticket from its queue. If that is interrupted, `maintain_locks` repeats it."""
        name = self._tickets.pop(ticket)
        if ticket in self._interrupted_tickets:  # The write that adds it may be applied after this release.
            self._interrupted_tickets.remove(ticket)
            self._unconfirmed_releases[ticket] = (name, monotonic() + self._limits.store_timeout)
        try:
            await self._drop_tickets(name, ticket.__eq__)
        except BaseException:
            self._unconfirmed_releases.setdefault(ticket, (name, 0))
            raise

    def hand_over_ticket(self, ticket: Ticket) -> None:
        """Leave a ticket in its queue, for the next owner of its task."""
        del self._tickets[ticket]
        self._interrupted_tickets.discard(ticket)

    async def release_inherited_lock(self, name: str, task_id: str, generation: int) -> None:
        """Remove the ticket that an earlier owner of the task `task_id` left, if there is one."""
        await self._raise_fence(task_id, generation)
        await self._drop_tickets(name, lambda ticket: ticket.task_id == task_id and ticket.generation <= generation)

    def is_waiting_for(self, task_id: str) -> bool:
        """Return whether this process waits for a lock that the durable task `task_id` holds."""
        return task_id in self._awaited_task_ids

    async def maintain_locks(self) -> None:
        """Renew the heartbeat, and repeat the releases that may not have taken effect."""
        if self._tickets:
            await self._renew_heartbeat()
        releases = self._unconfirmed_releases.copy()
        now = monotonic()
        for name in {name for name, _ in releases.values()}:
            await self._drop_tickets(name, releases.__contains__)
        for ticket, (_, deadline) in releases.items():
            if now > deadline:
                del self._unconfirmed_releases[ticket]

    async def _wait_for_front(self, name: str, ticket: Ticket) -> None:
        if time() - self._heartbeat_time > self._limits.lease / 2:
            await self._renew_heartbeat()
        while True:
            # The ticket is added again if another process dropped it while this one was frozen.
            queue = await self._update_queue(name, lambda queue: _add_ticket(queue, ticket))
            if (holder := queue[0]) == ticket:
                return
            if await self._is_alive(holder):
                await self._wait_for_holder(ticket, holder)
            elif holder.process_id:
                await self._drop_tickets(name, lambda other: other.process_id == holder.process_id)
            else:
                await self._drop_tickets(name, holder.__eq__)

    async def _wait_for_holder(self, ticket: Ticket, holder: Ticket) -> None:
        self._awaited_task_ids.add(holder.task_id)
        try:
            await self._signals.wait_for_signal(f"lock:{ticket.id}", self._limits.lease / 4)
        finally:
            self._awaited_task_ids.discard(holder.task_id)

    async def _raise_fence(self, task_id: str, generation: int) -> None:
        """Invalidate the tickets of the task's earlier turns, of which generation 0 has none."""
        if generation:
            await self._retrying_store.update_value(
                f"fence:{task_id}", lambda value: b"%d" % max(int(value or 0), generation), self._entry_lifetime
            )

    async def _drop_tickets(self, name: str, is_dropped: Callable[[Ticket], bool]) -> None:
        if queue := await self._update_queue(name, lambda queue: [other for other in queue if not is_dropped(other)]):
            with suppress(UnavailableError):  # A waiter also polls.
                await self._store.broadcast_signal(f"lock:{queue[0].id}")

    async def _update_queue(self, name: str, update: Callable[[list[Ticket]], list[Ticket]]) -> list[Ticket]:
        def update_value(value: bytes) -> bytes:
            queue = update(_decode_queue(value))
            return jsontext.encode(queue) if queue else b""

        # This process's updates take turns, in order, instead of failing each other's compare-and-swap.
        async with self._update_locks.setdefault(name, asyncio.Lock()):
            value = await self._retrying_store.update_value(f"lock:{name}", update_value, self._entry_lifetime)
        return _decode_queue(value)

    async def _renew_heartbeat(self) -> None:
        start_time = time()
        async with self._update_locks.setdefault("", asyncio.Lock()):
            if self._heartbeat_time < start_time - self._limits.lease / 8:
                key = f"process:{self._process_id}"
                await self._retrying_store.update_value(key, lambda _: b"1", self._limits.lease, is_renewal=True)
                self._heartbeat_time = start_time

    async def _is_alive(self, ticket: Ticket) -> bool:
        if not ticket.process_id:
            fence, _ = await self._retrying_store.load_value(f"fence:{ticket.task_id}")
            if int(fence or 0) > ticket.generation:
                return False
            head = await self._retrying_store.get_head(ticket.task_id)
            return head is not None and is_task_continuing(head.state, head.wake_time)
        if ticket.process_id == self._process_id:
            return True
        heartbeat, _ = await self._retrying_store.load_value(f"process:{ticket.process_id}")
        return bool(heartbeat)


def _add_ticket(queue: list[Ticket], ticket: Ticket) -> list[Ticket]:
    """Append `ticket`, or put it in the position of its task's ticket, unless that has a later generation."""
    for index, other in enumerate(queue):
        if other == ticket or (ticket.task_id and other.task_id == ticket.task_id):
            return queue if other.generation > ticket.generation else [*queue[:index], ticket, *queue[index + 1 :]]
    return [*queue, ticket]


def _decode_queue(value: bytes) -> list[Ticket]:
    return msgspec.json.decode(value, type=list[Ticket]) if value else []
