"""Taps: observers that receive every raw event of a run, each from its own bounded queue."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from a2a_async.concurrency import ReusableTimeout, call_guarded, start_detached_task

logger = logging.getLogger(__name__)

type TapFunction = Callable[[Any], object]

_END_OF_RUN = object()
_MAX_CONSECUTIVE_TIMEOUTS = 2  # One timeout may be transient. After this many, the tap is disabled for the run.


class TapGroup:
    """The taps of one run, each with a queue of `max_backlog` events and `timeout` seconds per call."""

    def __init__(self, functions: Iterable[TapFunction], max_backlog: int, timeout: float) -> None:
        self._workers = [_TapWorker(function, timeout) for function in functions]
        self._max_backlog = max_backlog

    def enqueue_event(self, raw_event: object) -> bool:
        """Queue `raw_event` for every tap, and return whether all the queues have capacity for another."""
        has_capacity = True
        for worker in self._workers:
            has_capacity &= worker.enqueue_event(raw_event) < self._max_backlog
        return has_capacity

    async def wait_for_capacity(self) -> None:
        """Apply backpressure: wait until every queue has capacity."""
        for worker in self._workers:
            await worker.wait_for_backlog_below(self._max_backlog)

    async def close(self, timeout: float | None = None) -> None:
        """End the run, and wait up to `timeout` seconds for the queues to drain.

        After the timeout, or if this call is cancelled, they continue to drain in the background.
        """
        if self._workers:
            self.enqueue_event(_END_OF_RUN)
            await asyncio.wait([worker.task for worker in self._workers], timeout=timeout)


class _TapWorker:
    """Calls one tap. It has no asyncio.Queue, whose cancelled `put` would lose an event of the source."""

    def __init__(self, function: TapFunction, timeout: float) -> None:
        self._function = function
        self._timeout_seconds = timeout
        self._timeout = ReusableTimeout()
        self._consecutive_timeouts = 0
        self._backlog: deque[object] = deque()
        self._wakeup: asyncio.Future[None] | None = None
        self._dequeued = asyncio.Event()
        self.task = start_detached_task(self._run_worker())

    def enqueue_event(self, raw_event: object) -> int:
        """Queue `raw_event` and return the length of the backlog."""
        self._backlog.append(raw_event)
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)
        return len(self._backlog)

    async def wait_for_backlog_below(self, limit: int) -> None:
        while len(self._backlog) >= limit:
            self._dequeued.clear()
            await self._dequeued.wait()

    async def _run_worker(self) -> None:
        try:
            while await self._wait_for_event() is not _END_OF_RUN:
                await self._deliver_next_event()
        except asyncio.CancelledError:
            # The event loop is shutting down. It waits for this task, so the backlog need not be lost.
            self.task.uncancel()
            while self._backlog and self._backlog[0] is not _END_OF_RUN:
                await self._deliver_next_event()
            raise
        finally:
            self._timeout.cancel_timer()

    async def _wait_for_event(self) -> object:
        if not self._backlog:
            self._wakeup = asyncio.get_running_loop().create_future()
            await self._wakeup
        return self._backlog[0]

    async def _deliver_next_event(self) -> None:
        raw_event = self._backlog.popleft()
        self._dequeued.set()
        if self._consecutive_timeouts == _MAX_CONSECUTIVE_TIMEOUTS:
            return
        self._timeout.deadline = monotonic() + self._timeout_seconds
        try:
            with self._timeout:
                await call_guarded(self._function, raw_event, "A tap")
        except TimeoutError:
            self._record_timeout()
        except asyncio.CancelledError:
            self._backlog.appendleft(raw_event)
            raise
        else:
            self._consecutive_timeouts = 0

    def _record_timeout(self) -> None:
        self._consecutive_timeouts += 1
        is_disabled = self._consecutive_timeouts == _MAX_CONSECUTIVE_TIMEOUTS
        consequence = "it receives no more events of this run" if is_disabled else "the call was cancelled"
        logger.error("The tap %r exceeded tap_timeout (%g s); %s", self._function, self._timeout_seconds, consequence)
