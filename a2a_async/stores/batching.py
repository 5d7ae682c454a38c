"""Group commit for the database stores: many calls in one round trip."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from msgspec import Struct

from a2a_async.concurrency import StallTolerantTimeout
from a2a_async.errors import UnavailableError
from a2a_async.stores.contract import Record

logger = logging.getLogger(__name__)

TIMEOUT = 5.0
"""The seconds that one round trip to a store may take."""

EXPIRY_BATCH_SIZE = 100
"""The number of tasks that one call deletes, so that a backlog of expired tasks never delays running ones."""

_BUSY_BATCH_LENGTH = 3
_MAX_COMMIT_DELAY = 0.005  # seconds
_MAX_DELAY_PER_ROUND_TRIP = 4  # so that a fast store is delayed less
_MAX_CALLS = 256
_MAX_BYTES = 32 * 2**20


class _QueuedCall[Call](Struct):
    call: Call
    size: int
    result: asyncio.Future[Any]


class RequestBatcher[Call]:
    """Keeps one round trip in flight. The calls that arrive meanwhile all go in the next one.

    A call to an idle store is therefore never delayed, and a busy store commits in groups. `execute_batch` returns
    a result or an exception for each call, or raises one for all of them.

    A commit costs as much CPU time as about ten appends. With `has_commit_delay`, the batch that follows a busy one
    therefore waits, for a few milliseconds at most, until as many calls have arrived as the busy one had.
    """

    def __init__(
        self, execute_batch: Callable[[list[Call]], Awaitable[list[Any]]], *, has_commit_delay: bool = False
    ) -> None:
        self._has_commit_delay = has_commit_delay
        self._expected_length = 0
        self._delay_end = asyncio.Event()
        self._execute_batch = execute_batch
        self._queue: deque[_QueuedCall[Call]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._closed = False
        self._last_failure_time = -math.inf

    def submit_call(self, call: Call, size: int = 0) -> asyncio.Future[Any]:
        """Return a future for the result of `call`, which transfers about `size` bytes."""
        if self._closed:
            raise UnavailableError("The store is closed")
        result = asyncio.get_running_loop().create_future()
        self._queue.append(_QueuedCall(call, size, result))
        if self._worker is None:
            self._worker = asyncio.create_task(self._drain_queue())
        elif len(self._queue) == self._expected_length:
            self._delay_end.set()
        return result

    def has_failed_within(self, seconds: float) -> bool:
        """Return whether a call found the store unavailable in the last `seconds`."""
        return time.monotonic() - self._last_failure_time < seconds

    async def close(self) -> None:
        """Finish the submitted calls, and reject further ones."""
        self._closed = True
        self._delay_end.set()
        if self._worker:
            await asyncio.wait([self._worker])

    async def _drain_queue(self) -> None:
        try:
            while self._queue:
                if batch := self._dequeue_batch():
                    start_time = time.monotonic()
                    await self._send_batch(batch)
                    if self._has_commit_delay and len(batch) >= _BUSY_BATCH_LENGTH:
                        await self._wait_for_more_calls(len(batch), time.monotonic() - start_time)
        finally:
            self._worker = None

    async def _wait_for_more_calls(self, call_count: int, round_trip_time: float) -> None:
        self._expected_length = min(len(self._queue) + call_count, _MAX_CALLS)
        if self._closed or len(self._queue) >= self._expected_length:
            return
        self._delay_end.clear()
        delay = min(_MAX_DELAY_PER_ROUND_TRIP * round_trip_time, _MAX_COMMIT_DELAY)
        timer = asyncio.get_running_loop().call_later(delay, self._delay_end.set)
        await self._delay_end.wait()
        timer.cancel()

    def _dequeue_batch(self) -> list[_QueuedCall[Call]]:
        batch: list[_QueuedCall[Call]] = []
        size = 0
        while self._queue and len(batch) < _MAX_CALLS and size < _MAX_BYTES:
            queued = self._queue.popleft()
            if not queued.result.cancelled():
                batch.append(queued)
                size += queued.size
        return batch

    async def _send_batch(self, batch: list[_QueuedCall[Call]]) -> None:
        try:
            async with StallTolerantTimeout(TIMEOUT):
                outcomes = await self._execute_batch([queued.call for queued in batch])
        except Exception as error:
            # The queued calls fail too. Otherwise each would wait for the timeouts of all batches before it.
            batch += self._queue
            self._queue.clear()
            timeout_error = UnavailableError(f"The store did not respond within {TIMEOUT:g} s")
            outcomes = [timeout_error if isinstance(error, TimeoutError) else error] * len(batch)
        for queued, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, UnavailableError):
                self._record_failure(outcome)
            if queued.result.cancelled():
                continue
            if isinstance(outcome, Exception):
                queued.result.set_exception(outcome)
            else:
                queued.result.set_result(outcome)

    def _record_failure(self, error: UnavailableError) -> None:
        if not self.has_failed_within(2 * TIMEOUT):  # One warning per outage.
            logger.warning("%s", error, exc_info=error.__cause__)
        self._last_failure_time = time.monotonic()


def limit_records(rows: Iterable[tuple[int, bytes]], max_bytes: int) -> list[Record]:
    """Return the leading `rows` as records, up to and including the one with which their size reaches `max_bytes`."""
    records = []
    for end, data in rows:
        records.append(Record(end, data))
        max_bytes -= len(data)
        if max_bytes <= 0:
            break
    return records


def clamp_integer(number: int) -> int:
    """Limit a position or a timestamp that came from a caller to the range that databases accept."""
    return min(max(number, 0), 2**62)
