"""Finds the task that crashes its process, so that the tasks that shared the process are not failed with it."""

import asyncio
from bisect import insort
from time import monotonic
from typing import NamedTuple

from a2a_async.server.execution.durable import entries
from a2a_async.server.execution.durable.journal import RecoveryCounts
from a2a_async.server.execution.durable.turn import DurableTurn

_BASE_OBSERVATION_TIME = 1.0  # seconds
_POLL_INTERVAL = 0.02


class _Waiter(NamedTuple):
    blame_count: int
    wakeup: asyncio.Event


class Quarantine:
    """Admits tasks that have crashed repeatedly one at a time, and blames a crash on the one admitted last.

    A task is observed until it makes progress, or for a time that doubles with each crash. So a task that takes
    long to crash is eventually observed for long enough. The most suspect task is admitted first.
    """

    def __init__(self) -> None:
        self._waiting: list[_Waiter] = []  # in the order of admission
        self._is_busy = False
        self._amnesty_count = 0
        self._suspect: DurableTurn | None = None
        self._observation_end = 0.0

    async def acquire_slot(self, counts: RecoveryCounts) -> bool:
        """Wait for a task's admission. Returns True if it must call `release_slot`, or False after an amnesty."""
        amnesty_count = self._amnesty_count
        waiter = _Waiter(counts.blame_count, asyncio.Event())
        insort(self._waiting, waiter, key=lambda other: -other.blame_count)
        try:
            while amnesty_count == self._amnesty_count:
                if self._is_busy or self._waiting[0] is not waiter:
                    waiter.wakeup.clear()
                    await waiter.wakeup.wait()
                elif self._is_observing():
                    await asyncio.sleep(_POLL_INTERVAL)
                else:
                    self._is_busy = True
                    break
        finally:
            self._waiting.remove(waiter)
            self._wake_first_waiter()
        return amnesty_count == self._amnesty_count

    async def clear_suspect(self) -> None:
        """Store that the task admitted last has not crashed the process."""
        suspect = self._suspect
        self._suspect = None
        if suspect and suspect.output.is_open and suspect.journal.counts.blame_count:
            suspect.journal.add_entry(entries.BlameCleared())
            await asyncio.wait([suspect.commit_changes()])

    def release_slot(self, admitted: DurableTurn | None) -> None:
        """Start observing the `admitted` turn, if it could be started."""
        if admitted:
            self._suspect = admitted
            doublings = min(max(admitted.journal.counts.crash_count - 2, 0), 16)
            self._observation_end = monotonic() + _BASE_OBSERVATION_TIME * 2**doublings
        self._is_busy = False
        self._wake_first_waiter()

    def grant_amnesty(self) -> None:
        """Admit every waiting task at once, because the one that caused the crashes has been failed."""
        self._amnesty_count += 1
        for waiter in self._waiting:
            waiter.wakeup.set()

    def _is_observing(self) -> bool:
        suspect = self._suspect
        is_unproven = suspect is not None and suspect.output.is_open and suspect.journal.counts.crash_count > 0
        return is_unproven and monotonic() < self._observation_end

    def _wake_first_waiter(self) -> None:
        if self._waiting:
            self._waiting[0].wakeup.set()
