"""The task logs of one agent: appending to them, folding them and watching them."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext
from time import monotonic
from weakref import WeakValueDictionary

from a2a_async.concurrency import LoopIterationCounter
from a2a_async.errors import A2AError, InvalidParamsError, TaskNotFoundError
from a2a_async.model import Snapshot, TaskReducer
from a2a_async.server.event_log.buffer import EventBuffer, PendingAppend
from a2a_async.server.event_log.cache import FoldCache, FoldedTask
from a2a_async.server.event_log.checkpoints import CHECKPOINT, CheckpointLag, decode_checkpoint
from a2a_async.server.event_log.feed import BATCH_SIZE, Cursor, Feed, build_rollback_error, read_run
from a2a_async.server.event_log.records import EventDecoder, EventId, Segment, decode_records
from a2a_async.server.limits import Limits
from a2a_async.stores import Head, Store, StoredTask
from a2a_async.telemetry import ServerMetrics

_REPLAY_SIZE = 2 * BATCH_SIZE
_LARGE_TASK_SIZE = 2**20


class EventLog:
    """A `scope` parameter names the caller: another's task looks exactly like a missing one. None sees every task."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self.store = store
        self.limits = limits
        self.metrics: ServerMetrics | None = None
        self.last_activity_time = 0.0  # when any turn last scheduled a flush or ended an append; monotonic
        self.loop_iterations = LoopIterationCounter()
        self._feeds: dict[str, Feed] = {}
        self._cache = FoldCache()
        self._load_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._wait_error: A2AError | None = None

    async def append_events(self, append: PendingAppend) -> None:
        """Store `append`, and then publish its events to this process's readers."""
        task_id = append.head.id
        earlier_feed = self._feeds.get(task_id)
        change_count = earlier_feed.change_count if earlier_feed else 0
        start_time = monotonic() if self.metrics else 0.0
        await self.store.append_events(append)
        if self.metrics:
            self.metrics.record_store_latency(monotonic() - start_time)
        if append.events and (feed := self._feeds.get(task_id)):
            # Another process may have appended since, and notified us before our own append returned.
            feed.publish_append(append, is_latest=feed is earlier_feed and feed.change_count == change_count)
        self.last_activity_time = monotonic()

    async def get_head(self, task_id: str, scope: str | None) -> Head:
        return _check_scope(await self.store.get_head(task_id), task_id, scope)

    async def get_event_id(self, head: Head, position: int) -> EventId:
        """Return the id of the event at `position`, or of the start of the log for position 0."""
        if position in (0, head.position):
            return EventId(head.run, position)
        if (run := await read_run(self.store, head.id, position)) is None:
            raise _build_not_found_error(head.id)
        return EventId(run, position)

    async def open_buffer(
        self, task_id: str, scope: str | None, value_names: Sequence[str] = ()
    ) -> tuple[EventBuffer, dict[str, bytes]]:
        """Return a buffer that appends to the task as it is now, and those of its values that are named."""
        stored, folded = await self._fold_task(task_id, scope, None, value_names)
        return EventBuffer(self.limits, stored.head, folded.reducer, folded.checkpoint_lag), stored.values

    def cache_buffer(self, buffer: EventBuffer) -> None:
        """Keep the fold of a buffer whose events are all stored, for the task's next turn."""
        head = buffer.head
        self._cache.take_task(head.id)
        folded = FoldedTask(buffer.reducer, EventId(head.run, head.position), buffer.checkpoint_lag)
        self._cache.put_task(folded, head.size)

    async def load_snapshot(
        self, task_id: str, scope: str | None, position: int | None = None
    ) -> tuple[Snapshot, EventId]:
        """Return the task as it was at `position`, or as it is now, and the id of its last event."""
        # Concurrent readers of a large task take turns, so that memory holds one fold and not one for each.
        lock = self._load_locks.setdefault(task_id, asyncio.Lock())
        may_overlap = lock.locked() and (await self.get_head(task_id, scope)).size < _LARGE_TASK_SIZE
        async with nullcontext() if may_overlap else lock:
            stored, folded = await self._fold_task(task_id, scope, position, ())
        self._cache.put_task(folded, stored.head.size)
        return folded.reducer.copy_snapshot(), folded.last_event

    async def replay_events(self, task_id: str, after: int, end: int) -> AsyncIterator[Segment]:
        """Yield the events from just after position `after` up to `end`."""
        while after < end:
            records = await self.store.read_log(task_id, after, _REPLAY_SIZE)
            if not records:
                raise _build_not_found_error(task_id)  # It has expired meanwhile.
            for run, events in decode_records(records, after):
                if after < end:
                    yield Segment(run, events[: end - after])
                after += len(events)
            if after < end:
                await asyncio.sleep(0)  # A long log must not block other requests.

    def open_cursor(self, head: Head, last_event: EventId) -> Cursor:
        """Return a cursor for the events after `last_event`. The caller closes it."""
        feed = self._feeds.get(head.id)
        if feed is None:
            feed = Feed(self.store, head.id, self._remove_feed)
            self._feeds[head.id] = feed
            feed.error = self._wait_error
            self.store.watch_task(head.id)
        return Cursor(feed, head, last_event)

    def count_cursors(self, task_id: str) -> int:
        return len(feed.cursors) if (feed := self._feeds.get(task_id)) else 0

    def notify_cursors(self, task_id: str) -> None:
        if feed := self._feeds.get(task_id):
            feed.notify_cursors()

    async def check_watched_tasks(self) -> None:
        """Wake the readers of a task that has expired or was rolled back, or whose notification was lost."""
        for task_id, feed in list(self._feeds.items()):
            # A cursor that has never waited may precede the append that stores its position.
            max_position = max((cursor.position for cursor in feed.cursors if cursor.has_waited), default=None)
            if max_position is None:
                continue
            head = await self.store.get_head(task_id)
            if head is None:
                feed.fail_cursors(_build_not_found_error(task_id))
            elif max_position > head.position or (max_position == head.position and head.state.terminal):
                feed.fail_cursors(build_rollback_error())
            elif head.position != feed.end:
                feed.notify_cursors()

    def set_wait_error(self, error: A2AError | None) -> None:
        """From now on, a cursor at the end of its log raises `error` instead of waiting."""
        self._wait_error = error
        if error:
            for feed in self._feeds.values():
                feed.fail_cursors(error)

    def _remove_feed(self, task_id: str) -> None:
        del self._feeds[task_id]
        self.store.unwatch_task(task_id)

    async def _fold_task(
        self, task_id: str, scope: str | None, position: int | None, value_names: Sequence[str]
    ) -> tuple[StoredTask, FoldedTask]:
        folded = self._cache.take_task(task_id, position)
        stored = await self.store.load_task(task_id, value_names if folded else (CHECKPOINT, *value_names))
        head = _check_scope(stored.head if stored else None, task_id, scope)
        assert stored is not None
        if folded and not await self.contains_event(head, folded.last_event):
            return await self._fold_task(task_id, scope, position, value_names)
        end = position or head.position
        if data := stored.values.pop(CHECKPOINT, None):
            checkpoint = decode_checkpoint(data)
            if checkpoint.position <= end:
                last_event = EventId(checkpoint.run, checkpoint.position)
                folded = FoldedTask(TaskReducer(checkpoint.snapshot), last_event, CheckpointLag(len(data)))
        if not folded or folded.last_event.position < end:
            folded = await self._apply_events(head, folded, end)
        return stored, folded

    async def contains_event(self, head: Head, event_id: EventId) -> bool:
        if event_id.position > head.position:
            return False
        return await self.get_event_id(head, event_id.position) == event_id

    async def _apply_events(self, head: Head, folded: FoldedTask | None, end: int) -> FoldedTask:
        decoder = EventDecoder(head)
        async for run, events in self.replay_events(head.id, folded.last_event.position if folded else 0, end):
            for _, event in decoder.decode_merged(events):
                if event.task:
                    folded = FoldedTask(TaskReducer(Snapshot(event.task, head.skill)), EventId(run, 0), CheckpointLag())
                elif folded and (update := event.artifact_update or event.status_update):
                    folded.reducer.apply_update(update)
            assert folded is not None
            folded.last_event = EventId(run, folded.last_event.position + len(events))
            folded.checkpoint_lag.add_events(len(events), sum(map(len, events)))
        assert folded is not None
        return folded


def _build_not_found_error(task_id: str) -> TaskNotFoundError:
    return TaskNotFoundError(f"There is no task {task_id!r:.100}")


def _check_scope(head: Head | None, task_id: str, scope: str | None) -> Head:
    if head is None or scope not in (None, head.scope):
        if not task_id:
            raise InvalidParamsError("The task's `id` (or `taskId`) is required")
        raise _build_not_found_error(task_id)
    return head
