"""Releases step results in their recorded order, so that concurrent branches interleave as in the first run."""

import asyncio
from collections.abc import Callable
from heapq import heappop, heappush

# Both count iterations of the event loop. A result takes a few to propagate through `gather`, `wait` or a TaskGroup.
_RELEASE_GAP = 4  # between two releases
_STALL_LIMIT = 12  # without a request, after which the skill is taken to be blocked


class ReleaseQueue:
    """A result's `sequence` is the number of results that were recorded before it. New results use the queue too.

    If the next result is not requested before the skill blocks, its step has been removed from the code or is
    behind a wait that is no step. Later results are then released without it.
    """

    def __init__(self, recorded_count: int) -> None:
        self.release_count = 0
        self._recorded_count = recorded_count
        self._next_sequence = 0
        self._waiters: list[tuple[int, bool, asyncio.Future[None]]] = []
        self._replay_waiters: list[asyncio.Future[None]] = []
        self._idle_callback: Callable[[], None] | None = None
        self._quiet_ticks = 0
        self._is_ticking = False
        self._loop = asyncio.get_running_loop()

    @property
    def is_replaying(self) -> bool:
        return self._next_sequence < self._recorded_count

    def try_release(self, sequence: int) -> bool:
        """Release a result without waiting, if it is the next one."""
        if sequence != self._next_sequence:
            return False
        self._mark_released(sequence)
        return True

    def wait_for_release(self, sequence: int, *, is_sequential: bool) -> asyncio.Future[None]:
        """Return a future for the release of a result. One that `is_sequential` cannot race, so it needs no gap."""
        waiter = self._loop.create_future()
        heappush(self._waiters, (sequence, is_sequential, waiter))
        self._note_activity()
        return waiter

    def wait_for_replay(self) -> asyncio.Future[None]:
        """Return a future that completes when the skill has been given every recorded result that it asks for."""
        waiter = self._loop.create_future()
        self._replay_waiters.append(waiter)
        self._note_activity()
        return waiter

    def call_when_idle(self, callback: Callable[[], None]) -> None:
        """Call `callback` once, when the skill is blocked and there is nothing left to release."""
        self._idle_callback = callback
        self._note_activity()

    def _note_activity(self) -> None:
        self._quiet_ticks = 0
        if not self._is_ticking:
            self._is_ticking = True
            self._loop.call_soon(self._run_tick)

    def _run_tick(self) -> None:
        self._quiet_ticks += 1
        if self._waiters:
            self._release_next_result()
        elif self._quiet_ticks >= _STALL_LIMIT:
            self._handle_stall()
        self._is_ticking = bool(self._waiters or self._replay_waiters or self._idle_callback)
        if self._is_ticking:
            self._loop.call_soon(self._run_tick)

    def _release_next_result(self) -> None:
        sequence, is_sequential, waiter = self._waiters[0]
        is_due = sequence <= self._next_sequence and (is_sequential or self._quiet_ticks >= _RELEASE_GAP)
        if waiter.cancelled():
            heappop(self._waiters)
        elif is_due or self._quiet_ticks >= _STALL_LIMIT:
            heappop(self._waiters)
            self._mark_released(sequence)
            waiter.set_result(None)

    def _handle_stall(self) -> None:
        self._quiet_ticks = 0
        if self._replay_waiters:
            for waiter in self._replay_waiters:
                if not waiter.cancelled():
                    waiter.set_result(None)
            self._replay_waiters.clear()
        elif callback := self._idle_callback:
            self._idle_callback = None
            callback()

    def _mark_released(self, sequence: int) -> None:
        self.release_count += 1
        self._quiet_ticks = 0
        self._next_sequence = max(self._next_sequence, sequence + 1)
