"""Follows a task's log. Each reader is a cursor, and the readers of one task share what is read and encoded."""

import asyncio
from collections.abc import Callable
from typing import Any, Self

from msgspec import Struct, field

from a2a_async.errors import A2AError, UnavailableError
from a2a_async.model import TaskReducer, TaskState, Update
from a2a_async.server.event_log.buffer import BATCH_LENGTH, PendingAppend
from a2a_async.server.event_log.records import (
    EventDecoder,
    EventId,
    Segment,
    decode_records,
    decode_status_update,
    has_last_chunk,
)
from a2a_async.stores import Head, Store

BATCH_SIZE = 128 * 1024  # stored bytes; a reader holds a few batches at most
_MIN_READ_SIZE = 8 * 1024
_CACHED_BATCH_COUNT = 2


class Batch(Struct, gc=False):
    """Events of one run, from just after position `after` up to `end`. One that pauses or ends the task is last.

    Attributes:
        head: A stored head of the task.
        events: The events in their stored form, which `decoder` restores.
        inactive_state: The paused or terminal state that the last event sets, if any.
        ends_artifact: Whether one of the events is the last chunk of an artifact.
        previous_run: The run of the event at `after`, once it is known.
        final_reducer: The fold of the whole log, if this process has just ended the task with this batch.
        cache: What front ends derive from the events, such as the frames of each protocol.
    """

    head: Head
    after: int
    end: int
    run: str
    events: list[bytes]
    inactive_state: TaskState | None
    ends_artifact: bool
    previous_run: str | None = None
    final_reducer: TaskReducer | None = None
    cache: dict[Any, Any] = field(default_factory=dict)

    @property
    def decoder(self) -> EventDecoder:
        return EventDecoder(self.head)

    def decode_events(self) -> list[tuple[str, Update]]:
        """Return each update with its id. The log's first event is the task, which a reader gets as a snapshot."""
        numbered = enumerate(map(self.decoder.decode_event, self.events), self.after + 1)
        return [
            (f"{self.run}.{position}", update)
            for position, event in numbered
            if (update := event.artifact_update or event.status_update)
        ]


type BatchSink = Callable[[Batch], bool]


async def read_run(store: Store, task_id: str, position: int) -> str | None:
    """Return the run of the event at `position`, or None if the log is shorter."""
    records = await store.read_log(task_id, position - 1, 0)
    return decode_records(records, position - 1)[0].run if records else None


def build_rollback_error() -> UnavailableError:
    return UnavailableError("The store has lost the task's latest events; subscribe again")


class Feed:
    """The shared state of one watched task.

    Attributes:
        end: The last position of the log, if it is known.
        error: What a reader gets instead of waiting for more events.
        change_count: Grows whenever the log may have changed.
    """

    def __init__(self, store: Store, task_id: str, on_idle: Callable[[str], None]) -> None:
        self.store = store
        self.task_id = task_id
        self.on_idle = on_idle
        self.cursors: set[Cursor] = set()
        self.batches: dict[int, Batch] = {}
        self.end: int | None = None
        self.error: A2AError | None = None
        self.change_count = 0
        self.loop = asyncio.get_running_loop()
        self.lock = asyncio.Lock()
        self._read_size = _MIN_READ_SIZE

    def publish_append(self, append: PendingAppend, *, is_latest: bool) -> None:
        """Share the events that this process has stored. Unless `is_latest`, the log may already have more."""
        if len(append.events) > BATCH_SIZE:
            self.notify_cursors()
            return
        head = append.head
        events = append.lines
        previous_run = append.previous_run
        if head.version == 1:  # No stream starts before the first event, the task, which it gets as a snapshot.
            events = events[1:]
            previous_run = head.run
        inactive_state = head.state if head.state.inactive else None
        ends_artifact = has_last_chunk(events)
        end = head.position
        batch = Batch(
            head, end - len(events), end, head.run, events, inactive_state, ends_artifact, previous_run,
            append.final_reducer,
        )  # fmt: skip
        self.end = end if is_latest else None
        self.change_count += 1
        can_push = is_latest and not inactive_state and not ends_artifact
        is_unread = False
        for cursor in self.cursors:
            if not (can_push and cursor.push_batch(batch)):
                is_unread = True
                cursor.wake_reader()
        if is_unread:
            self._cache_batch(batch)

    def notify_cursors(self) -> None:
        self.end = None
        self.change_count += 1
        for cursor in self.cursors:
            cursor.wake_reader()

    def fail_cursors(self, error: A2AError) -> None:
        self.error = error
        self.notify_cursors()

    async def load_batch(self, head: Head, after: int) -> None:
        """Cache the batch after a position, or record that there is none."""
        async with self.lock:
            if after in self.batches or after == self.end:
                return
            change_count = self.change_count
            if records := await self.store.read_log(self.task_id, after, self._read_size):
                self._cache_batch(self._build_batch(head, after, decode_records(records, after)[0]))
            elif change_count == self.change_count:
                self.end = after

    def _build_batch(self, head: Head, after: int, segment: Segment) -> Batch:
        events = segment.events[: 4 * BATCH_LENGTH]
        mean_size = sum(map(len, events)) // len(events)
        self._read_size = min(max(mean_size * BATCH_LENGTH, _MIN_READ_SIZE), BATCH_SIZE)
        inactive_state = None
        for count, update in enumerate(map(decode_status_update, events), 1):
            if update and update.state.inactive:
                events = events[:count]
                inactive_state = update.state
                break
        return Batch(head, after, after + len(events), segment.run, events, inactive_state, has_last_chunk(events))

    def _cache_batch(self, batch: Batch) -> None:
        self.batches[batch.after] = batch
        if len(self.batches) > _CACHED_BATCH_COUNT:
            del self.batches[next(iter(self.batches))]


class Cursor:
    """One reader's position in the log of the task with `head`, and the run of the event at that position."""

    __slots__ = ("_idle_position", "_sink", "_waiter", "feed", "head", "position", "run")

    def __init__(self, feed: Feed, head: Head, last_event: EventId) -> None:
        self.feed = feed
        self.head = head
        self.run = last_event.run
        self.position = last_event.position
        self._sink: BatchSink | None = None  # It is set only while the reader waits.
        self._waiter: asyncio.Future[None] | None = None
        self._idle_position = -1
        feed.cursors.add(self)

    @property
    def has_waited(self) -> bool:
        return self._waiter is not None

    async def read_batch(self, sink: BatchSink | None = None) -> Batch | None:
        """Wait for the next events. Returns None once the cursor is closed. Cancelling it loses nothing.

        Args:
            sink: Is offered each batch that arrives during the wait, which spares waking the reader's asyncio task.
                It returns whether it has consumed the batch. It is never offered the end of an artifact or of a turn.

        Raises:
            UnavailableError: The server is stopping, or the store is down or has lost events that were read.
        """
        feed = self.feed
        while self in feed.cursors:
            if batch := feed.batches.get(self.position):
                if batch.run != self.run and batch.previous_run != self.run:
                    await self._check_run()
                    batch.previous_run = self.run
                self.position = batch.end
                self.run = batch.run
                return batch
            if self.position != feed.end:
                await feed.load_batch(self.head, self.position)
                if self.position == feed.end == self._idle_position:  # It was woken, yet there is nothing new.
                    await self._check_run()
            elif feed.error:
                raise feed.error.with_traceback(None)
            else:
                self._sink = sink
                self._waiter = feed.loop.create_future()
                try:
                    await self._waiter
                finally:
                    self._sink = None
                    self._idle_position = self.position
        return None

    def push_batch(self, batch: Batch) -> bool:
        """Offer `batch` to the sink if the reader waits for exactly that batch. Returns whether it was consumed."""
        sink = self._sink
        if sink is None or batch.after != self.position or batch.previous_run != self.run:
            return False
        try:
            if not sink(batch):
                return False
        except Exception:  # The writer must not fail. The reader encounters the error when it reads the batch itself.
            return False
        self.position = batch.end
        self.run = batch.run
        return True

    def wake_reader(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def close(self, *_: object) -> None:
        feed = self.feed
        if self in feed.cursors:
            feed.cursors.remove(self)
            self.wake_reader()
            if not feed.cursors:
                feed.on_idle(feed.task_id)

    def __enter__(self) -> Self:
        return self

    __exit__ = close

    async def _check_run(self) -> None:
        """Raise if the last event that was read is no longer in the log."""
        feed = self.feed
        if self.position and await read_run(feed.store, feed.task_id, self.position) != self.run:
            feed.batches.clear()  # They may hold lost events too.
            raise feed.error or build_rollback_error()
