"""Stores a running turn's events in batches, so that `task.write()` does not wait for the store."""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic

from a2a_async.concurrency import BackgroundTasks, retry_while_unavailable
from a2a_async.errors import UnavailableError
from a2a_async.server.event_log.buffer import EventBuffer, PendingAppend
from a2a_async.server.event_log.feed import read_run
from a2a_async.server.event_log.log import EventLog
from a2a_async.stores import StaleWriteError

logger = logging.getLogger(__name__)

# A turn is busy if it writes within _BATCH_DELAY of its own last append and within _BUSY_SERVER_INTERVAL of any
# turn's activity. Only then does it collect events for _BATCH_DELAY. Both are in seconds.
_BATCH_DELAY = 0.005
_BUSY_SERVER_INTERVAL = 0.0007


class BatchWriter:
    """Appends a buffer's changes until an append releases the task. It has an asyncio task only while it appends.

    It then calls `on_done` with True, or with False as soon as an append has failed for good.
    """

    def __init__(
        self, buffer: EventBuffer, event_log: EventLog, tasks: BackgroundTasks, on_done: Callable[[bool], None]
    ) -> None:
        self._buffer = buffer
        self._event_log = event_log
        self._tasks = tasks
        self._on_done: Callable[[bool], None] | None = on_done
        self._is_idle = True
        self._last_append_time = 0.0
        self._burst_length = 0  # the events appended since the last write that was not busy
        self._eager_iteration = -1  # the event loop iteration of the last eager append
        self._flush_deadline = 0.0  # 0 while no flush is scheduled
        self._timer: asyncio.TimerHandle | None = None
        self._taken: asyncio.Event | None = None
        self._commit_waiters: list[asyncio.Future[None]] = []

    def schedule_flush(self) -> bool:
        """Have the buffer's changes stored soon. Returns True if the caller must await `apply_backpressure`.

        If the turn writes its events one at a time, the append starts within this call. If it writes bursts, the
        append starts when the skill yields to the event loop, so that it has the whole burst.
        """
        now = monotonic()
        if self._flush_deadline:
            # If the flush is overdue, the skill may never yield to the event loop.
            return now > self._flush_deadline or self._buffer.is_full
        self._flush_deadline = now + _BATCH_DELAY
        was_single_event = self._burst_length == 1
        server_idle_time = now - self._event_log.last_activity_time
        self._event_log.last_activity_time = now
        if now - self._last_append_time > _BATCH_DELAY or server_idle_time > _BUSY_SERVER_INTERVAL:
            self._burst_length = 0
            self.start_flush(eager_start=was_single_event and self._claim_eager_append())
        elif was_single_event:
            self.start_flush()
        elif self._is_idle:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_DELAY, self.start_flush)
        return bool(self._flush_deadline) and self._buffer.is_full

    async def apply_backpressure(self) -> None:
        self.start_flush()
        if self._buffer.is_full:
            self._taken = self._taken or asyncio.Event()
            await self._taken.wait()
        else:
            await asyncio.sleep(0)

    def commit_changes(self) -> asyncio.Future[None]:
        """Return a future that completes when the buffer's changes are stored, or is cancelled if they never are."""
        waiter = asyncio.get_running_loop().create_future()
        if self._on_done:
            self._commit_waiters.append(waiter)
            self.start_flush()
        else:
            waiter.cancel()
        return waiter

    def start_flush(self, *, eager_start: bool = False) -> None:
        """Have the buffer's changes stored as soon as the store is free."""
        if self._is_idle:
            self._is_idle = False
            self._tasks.start_task(self._append_changes(), eager_start=eager_start)

    async def flush_inline(self) -> None:
        """Like `start_flush`, for a caller that has nothing else to do and so can spare an asyncio task."""
        if self._is_idle:
            self._is_idle = False
            await self._append_changes()

    def _claim_eager_append(self) -> bool:
        """Allow one per loop iteration. It may not suspend, so a skill that blocks between writes would never yield."""
        previous_iteration = self._eager_iteration
        self._eager_iteration = self._event_log.loop_iterations.get_count()
        return self._eager_iteration != previous_iteration

    async def _append_changes(self) -> None:
        """Append until no change is pending, and then become idle unless the task is released or lost."""
        buffer = self._buffer
        event_log = self._event_log
        if self._timer:
            self._timer.cancel()
            self._timer = None
        try:
            while buffer.head.owner:
                waiter_count = len(self._commit_waiters)
                if buffer.has_changes:
                    append = self._take_append()
                    try:
                        await event_log.append_events(append)
                    except UnavailableError:
                        await self._retry_append(append)
                    self._last_append_time = event_log.last_activity_time
                elif not waiter_count:
                    self._flush_deadline = 0.0
                    self._is_idle = True
                    return
                if waiter_count:
                    self._complete_waiters(waiter_count)
        except BaseException as error:
            self._finish_writing(is_stored=False)
            if not isinstance(error, Exception):
                raise
            _log_failure(buffer.head.id, error)
        else:
            self._finish_writing(is_stored=True)

    def _take_append(self) -> PendingAppend:
        if self._flush_deadline and (metrics := self._event_log.metrics):
            metrics.record_queue_latency(monotonic() - (self._flush_deadline - _BATCH_DELAY))
        self._flush_deadline = 0.0
        append = self._buffer.take_append()
        self._burst_length += len(append.lines)
        if self._taken:
            self._release_backpressure()
        return append

    def _finish_writing(self, *, is_stored: bool) -> None:
        on_done = self._on_done
        self._on_done = None  # It refers to the turn, which refers to this writer.
        assert on_done is not None
        on_done(is_stored)
        self._release_backpressure()
        for waiter in self._commit_waiters:
            waiter.cancel()

    def _complete_waiters(self, count: int) -> None:
        for waiter in self._commit_waiters[:count]:
            if not waiter.done():
                waiter.set_result(None)
        del self._commit_waiters[:count]

    def _release_backpressure(self) -> None:
        if self._taken:
            self._taken.set()
            self._taken = None

    async def _retry_append(self, append: PendingAppend) -> None:
        """Repeat an append that may or may not have been applied, with exponential backoff."""
        timeout = self._event_log.limits.store_timeout
        await retry_while_unavailable(lambda: self._repeat_append(append), timeout, has_failed=True)

    async def _repeat_append(self, append: PendingAppend) -> None:
        event_log = self._event_log
        head = append.head
        try:
            await event_log.append_events(append)
        except StaleWriteError:
            if append.events:
                was_applied = await read_run(event_log.store, head.id, head.position) == head.run
            else:
                was_applied = await event_log.store.get_head(head.id) == head
            if not was_applied:
                raise
            event_log.notify_cursors(head.id)


def _log_failure(task_id: str, error: Exception) -> None:
    if isinstance(error, StaleWriteError):
        logger.info("Task %s has another owner, so this turn is stopped", task_id)
    elif isinstance(error, UnavailableError):
        logger.error("Task %s is abandoned, as its events cannot be stored: %s", task_id, error)
    else:
        logger.error("Task %s is abandoned, as its store failed", task_id, exc_info=error)
