"""What a stream consists of, on any front end: where it starts, which events it has, and when it ends."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from math import inf
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from a2a_async import jsontext
from a2a_async.errors import UnavailableError, UnsupportedOperationError
from a2a_async.model import (
    FROM_SNAPSHOT,
    PREVIOUS_STATE,
    RESUME_EXTENSION,
    Snapshot,
    StreamResponse,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from a2a_async.server.event_log.feed import Batch, BatchSink, Cursor
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.event_log.records import EventDecoder, EventId, is_last_chunk
from a2a_async.server.request import CallContext
from a2a_async.stores import Head
from a2a_async.wire import ServerEvent

type SizeFunction = Callable[[Snapshot], int]

# The optional third number is the offset within a snapshot that is sent in pieces.
_EVENT_ID = re.compile(r"(\w+)\.([0-9]{1,15})(?:\.([0-9]{1,15}))?")
_COMPLETED = "completed"  # the key in `Batch.cache` of its copy with whole artifacts
_MAX_WIRE_GROWTH = 8  # No protocol's form of a task is this many times larger than its log.


class SnapshotBatch(Struct):
    """Events that represent a snapshot, with their ids. It is read like a Batch."""

    events: list[tuple[str, ServerEvent]]
    cache: dict[Any, Any] = field(default_factory=dict)

    def decode_events(self) -> list[tuple[str, ServerEvent]]:
        return self.events


class Subscription:
    """One reader's stream: `snapshot`, if any, and then the events after the position of `cursor`.

    A snapshot that is too large for one event is sent as the task without its artifacts, then the log's artifact
    events again, then its status. `replay_offset` is the position in the log that this has reached.

    Args:
        pause_from: A pause at or after this position ends the stream.

    Attributes:
        latest_id: The id of the task's newest event when the stream opened, if the response includes it.
    """

    def __init__(
        self,
        event_log: EventLog,
        call: CallContext,
        head: Head,
        cursor: Cursor,
        snapshot: Snapshot | None,
        *,
        pause_from: float,
        replay_offset: int | None = None,
    ) -> None:
        self.latest_id = ""
        self._event_log = event_log
        self._max_size = event_log.limits.max_event_size
        self._head = head
        self._start_event = EventId(cursor.run, cursor.position)
        self._snapshot = snapshot
        self._pause_from = pause_from
        self._replay_offset = replay_offset
        self._is_plain = call.version == "plain"
        self._repeats_artifacts = not self._is_plain and RESUME_EXTENSION not in call.extensions
        self._cursor = cursor

    def close(self, *_: object) -> None:
        """Release the cursor, which ends `iterate_batches`."""
        self._cursor.close()

    async def iterate_batches(
        self, measure_size: SizeFunction, sink: BatchSink | None = None
    ) -> AsyncGenerator[Batch | SnapshotBatch]:
        """Yield the stream's events.

        Args:
            measure_size: Returns the size of a snapshot in the reader's protocol.
            sink: Is offered a new batch while this generator waits for one. A batch that it consumes is not yielded.
        """
        state = None
        if self._snapshot:
            state = self._snapshot.task.state
            yield self._take_snapshot(measure_size)
        if self._replay_offset is not None:
            async for piece in self._replay_artifacts(self._replay_offset):
                yield piece
            update = await self._load_status_update()
            state = update.state
            yield SnapshotBatch([(str(self._start_event), update)])
        while not (state and self._ends_stream(state)) and (batch := await self._cursor.read_batch(sink)):
            if self._repeats_artifacts and batch.ends_artifact:
                batch = batch.cache.get(_COMPLETED) or await self._complete_artifacts(batch)
            yield batch
            state = batch.inactive_state

    def _ends_stream(self, state: TaskState) -> bool:
        return state.terminal or (state.paused and self._cursor.position >= self._pause_from)

    def _take_snapshot(self, measure_size: SizeFunction) -> SnapshotBatch:
        snapshot = self._snapshot
        self._snapshot = None  # An idle reader should not hold it.
        assert snapshot is not None
        event_id = str(self._start_event)
        if self._head.size * _MAX_WIRE_GROWTH <= self._max_size:
            return SnapshotBatch([(event_id, snapshot)])
        if fitted := self._fit_snapshot(snapshot, measure_size):
            return SnapshotBatch([(event_id, fitted)])
        # The task must not look finished before its artifacts have arrived, so its status follows them.
        status = TaskStatus(TaskState.WORKING, None, snapshot.task.status.timestamp)
        outline = _replace_task(snapshot, artifacts=[], status=status)
        self._replay_offset = 0
        fitted = self._fit_snapshot(outline, measure_size) or _replace_task(outline, history=[])
        return SnapshotBatch([(f"{event_id}.0", fitted)])

    def _fit_snapshot(self, snapshot: Snapshot, measure_size: SizeFunction) -> Snapshot | None:
        """Return `snapshot` without as much of its oldest history as it takes to fit one event, or None."""
        if measure_size(snapshot) <= self._max_size:
            return snapshot
        if measure_size(_replace_task(snapshot, history=[])) > self._max_size:
            return None
        while measure_size(snapshot) > self._max_size:
            history = snapshot.task.history
            # The plain protocol shows only the first message, for which no other may stand in.
            drop_count = len(history) if self._is_plain else max(len(history) // 4, 1)
            snapshot = _replace_task(snapshot, history=history[drop_count:])
        return snapshot

    async def _replay_artifacts(self, position: int) -> AsyncIterator[SnapshotBatch]:
        start = self._start_event
        async for _, events in self._event_log.replay_events(self._head.id, position, start.position):
            piece = SnapshotBatch([])
            for event_count, event in EventDecoder(self._head).decode_merged(events, self._max_size // 2):
                position += event_count
                if update := event.artifact_update:
                    update.metadata = {FROM_SNAPSHOT: True}
                    piece.events.append((f"{start}.{position}", update))
            if piece.events:
                yield piece

    async def _load_status_update(self) -> TaskStatusUpdateEvent:
        snapshot, _ = await self._event_log.load_snapshot(self._head.id, None, self._start_event.position)
        metadata = {FROM_SNAPSHOT: True, PREVIOUS_STATE: TaskState.WORKING}
        return TaskStatusUpdateEvent(self._head.id, self._head.context_id, snapshot.task.status, metadata)

    async def _complete_artifacts(self, batch: Batch) -> Batch:
        """Replace each empty last chunk with its whole artifact, for clients that read only the last update."""
        async with self._cursor.feed.lock:
            if _COMPLETED not in batch.cache:
                if batch.final_reducer:
                    snapshot = batch.final_reducer.merge_chunks()
                else:
                    snapshot, _ = await self._event_log.load_snapshot(self._head.id, None, batch.end)
                events = [
                    self._encode_whole_artifact(event, snapshot) if is_last_chunk(event) else event
                    for event in batch.events
                ]
                batch.cache[_COMPLETED] = replace(batch, events=events, cache={})
        completed: Batch = batch.cache[_COMPLETED]
        return completed

    def _encode_whole_artifact(self, last_chunk: bytes, snapshot: Snapshot) -> bytes:
        update = EventDecoder(self._head).decode_event(last_chunk).artifact_update
        assert update is not None
        artifact_id = update.artifact.artifact_id
        update.artifact = next(found for found in reversed(snapshot.task.artifacts) if found.artifact_id == artifact_id)
        update.append = False
        event = jsontext.encode(StreamResponse(update))
        return event if len(event) <= self._max_size else last_chunk


async def subscribe_to_task(event_log: EventLog, call: CallContext, task_id: str, scope: str) -> Subscription | None:
    """Open a stream at `call.last_event_id`. Returns None if the reader already has every event."""
    head = await event_log.get_head(task_id, scope)
    check_subscriber_limit(event_log, task_id)
    uses_extension = RESUME_EXTENSION in call.extensions
    is_plain = call.version == "plain"
    requested_id = (call.last_event_id if uses_extension or is_plain else None) or None
    snapshot = None
    replay_offset = None
    if requested_id and (resume_point := await _find_resume_point(event_log, head, requested_id)):
        last_event, replay_offset = resume_point
        is_at_end = last_event.position == head.position and replay_offset is None
        if is_at_end and (head.state.terminal or (head.state.paused and uses_extension)):
            return None
    elif is_plain or requested_id == "0":
        snapshot, last_event = await event_log.load_snapshot(task_id, None, head.turn_start)
    elif head.state.terminal and not requested_id:
        raise UnsupportedOperationError(f"Task {task_id} is {head.state}; get it instead of subscribing")
    else:
        snapshot, last_event = await event_log.load_snapshot(task_id, None)
    check_subscriber_limit(event_log, task_id)
    pause_from = head.position if uses_extension or call.version == "0.3" else inf
    cursor = event_log.open_cursor(head, last_event)
    subscription = Subscription(
        event_log, call, head, cursor, snapshot, pause_from=pause_from, replay_offset=replay_offset
    )
    subscription.latest_id = str(EventId(head.run, head.position)) if uses_extension else ""
    return subscription


def check_subscriber_limit(event_log: EventLog, task_id: str) -> None:
    if event_log.count_cursors(task_id) >= (limit := event_log.limits.max_subscribers_per_task):
        raise UnavailableError(f"The task is at max_subscribers_per_task ({limit})")


async def _find_resume_point(event_log: EventLog, head: Head, text: str) -> tuple[EventId, int | None] | None:
    """Return the event and the replay offset that the id `text` names, or None if the log has no such event."""
    if not (match := _EVENT_ID.fullmatch(text)):
        return None
    event_id = EventId(match[1], int(match[2]))
    replay_offset = int(match[3]) if match[3] else None
    if event_id.position == 0 or (replay_offset or 0) > event_id.position:
        return None
    return (event_id, replay_offset) if await event_log.contains_event(head, event_id) else None


def _replace_task(snapshot: Snapshot, **changes: Any) -> Snapshot:
    return replace(snapshot, task=replace(snapshot.task, **changes))
