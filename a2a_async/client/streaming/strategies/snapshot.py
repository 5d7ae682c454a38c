"""Follows any A2A server: after a disconnect, fetch the task, yield the difference, then subscribe or poll."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

from a2a_async.client.retry import is_transient
from a2a_async.client.streaming.source import Step
from a2a_async.client.streaming.strategies import base
from a2a_async.client.streaming.strategies.base import Events, Strategy
from a2a_async.client.streaming.tracker import StreamEvent
from a2a_async.client.tasks import fetch_task
from a2a_async.client.transports.contract import EmptyStream, EventConnection, ReceivedEvent
from a2a_async.errors import (
    A2AConnectionError,
    A2AError,
    A2ATimeoutError,
    HTTPStatusError,
    InvalidAgentResponseError,
    ProtocolError,
    ResponseTooLargeError,
)
from a2a_async.model import Message, Task, TaskArtifactUpdateEvent, TaskEvent, TaskState, TaskStatusUpdateEvent

if TYPE_CHECKING:
    from a2a_async.client.streaming.follower import Follower

_MAX_LAGGING_FETCHES = 3
_MAX_OVERLAPPING_PARTS = 8


class SnapshotStrategy(Strategy):
    """Reconciles the stream with snapshots from GetTask. Unless `can_subscribe`, it polls."""

    def __init__(self, follower: Follower, *, can_subscribe: bool) -> None:
        super().__init__(follower)
        self._can_subscribe = can_subscribe
        self._pending_events: deque[ReceivedEvent] = deque()
        self._needs_verification = False  # The yielded content may differ from the stored task.
        self._snapshot_missing = False  # No snapshot gives the offset of the subscription's chunks.
        self._opening_snapshot: Task | None = None  # the subscription's first event, until its first chunk
        self._has_skipped_chunks = False
        self._lost_output = False  # The last connection may have carried output that was not yielded.
        self._had_gap = False  # No stream was open during part of the task.
        self._has_streamed_artifact = False
        self._has_streamed_final_status = False
        self._idle_duration = 0.0  # seconds spent waiting since the last event
        self._lagging_fetch_count = 0

    def start_following(self) -> None:
        self._follower.schedule_step(self._synchronize_task)

    def apply_response(self, response: Task | Message) -> Events:
        """Yield a unary `response`, and then poll."""
        self._follower.schedule_step(self._continue_after_snapshot)
        return self._tracker.apply_event(response, None)

    def handle_empty_stream(self, result: EmptyStream) -> None:
        self._can_subscribe = False
        self._ended_cleanly = True
        self._follower.schedule_step(self._synchronize_task)

    def attach_connection(self, connection: EventConnection, *, is_subscription: bool) -> None:
        super().attach_connection(connection, is_subscription=is_subscription)
        self._pending_events.clear()
        self._opening_snapshot = None
        self._needs_verification = is_subscription
        self._snapshot_missing = is_subscription
        self._has_skipped_chunks = False
        self._idle_duration = 0

    def handle_step_error(self, step: Step[StreamEvent], error: A2AError) -> None:
        if step in (self._read_stream, self._fetch_skipped_artifacts):
            self._recover_from_disconnect(error)
        elif is_transient(error):
            self._follower.retry_step(step, error)
        elif step == self._subscribe_to_task and isinstance(error, ProtocolError | HTTPStatusError):
            self._fall_back_to_polling()
        elif step == self._synchronize_task:
            self._recover_from_failed_fetch(error)
        else:
            raise error

    # Reading a stream

    async def _subscribe_to_task(self) -> Events:
        return await self._open_subscription(None, resume=False)

    async def _read_stream(self) -> Events:
        follower = self._follower
        if not self._pending_events:
            self._tracker.check_size()
            if self._is_probe_due():
                follower.schedule_step(self._probe_state)
                return None
            assert follower.connection is not None
            self._pending_events += await self._receive_events(follower.connection)
        return self._yield_pending_events()

    async def _receive_events(self, connection: EventConnection) -> list[ReceivedEvent]:
        follower = self._follower
        start_time = monotonic()
        if self._tracker.ends_with_reply:  # Only the end of the stream shows that no token follows.
            events = await self._read_trailing_events(connection, follower.options.idle_timeout or inf)
        elif self._tracker.is_inactive:
            events = await self._read_trailing_events(connection)
        else:
            self._remaining_grace = None
            events = await connection.read_events(follower.get_read_timeout())
        events = self._check_read_result(connection, events)
        self._idle_duration = 0 if events else self._idle_duration + monotonic() - start_time
        return events

    def _yield_pending_events(self) -> Iterator[StreamEvent]:
        events = self._pending_events
        while events:
            event = events[0][0]
            if self._has_skipped_chunks and isinstance(event, TaskStatusUpdateEvent) and event.state.inactive:
                break  # The skipped artifacts must be yielded before the final status.
            events.popleft()
            if self._accept_event(event):
                yield from self._tracker.apply_event(event, None)
        if self._has_skipped_chunks:
            self._follower.schedule_step(self._fetch_skipped_artifacts, base.MIN_POLL_INTERVAL)

    def _accept_event(self, event: TaskEvent) -> bool:
        """Return False for a chunk that must be skipped because its offset is unknown."""
        if isinstance(event, Task):
            self._opening_snapshot = event if self._snapshot_missing else None
            self._snapshot_missing = False
            self._has_skipped_chunks = False
        elif isinstance(event, TaskArtifactUpdateEvent):
            if self._opening_snapshot and _may_overlap(event, self._opening_snapshot):
                self._snapshot_missing = True
            self._opening_snapshot = None
            self._has_streamed_artifact = True
            self._has_skipped_chunks = self._snapshot_missing
            return not self._snapshot_missing
        elif isinstance(event, TaskStatusUpdateEvent) and event.state.inactive:
            self._has_streamed_final_status = True
        return True

    def _is_probe_due(self) -> bool:
        follower = self._follower
        is_idle = self._idle_duration > (follower.options.idle_timeout or inf) / 4
        return is_idle and follower.message is None and not self._tracker.is_inactive

    # Fetching the task

    async def _fetch_task(self) -> Task:
        return await fetch_task(self._transport, self._tracker.task.id)

    async def _probe_state(self) -> None:
        """Heartbeats show only that the server is up. Some continue after the task has become inactive."""
        is_inactive = False
        with suppress(A2AError):  # The stream is still open, so a failure loses nothing.
            is_inactive = self._tracker.is_snapshot_inactive(await self._fetch_task(), trust_ambiguous=False)
        self._idle_duration = 0
        self._follower.schedule_step(self._synchronize_task if is_inactive else self._read_stream)

    async def _fetch_skipped_artifacts(self) -> Events:
        task = None
        with suppress(ProtocolError, HTTPStatusError):  # The end of the stream is verified in any case.
            task = await self._fetch_task()
        self._has_skipped_chunks = False
        self._follower.schedule_step(self._read_stream)
        return self._tracker.apply_snapshot_artifacts(task) if task else None

    async def _synchronize_task(self) -> Events:
        """Fetch the task: to poll it, to check whether an idle stream is alive, or to verify the stream's end."""
        follower = self._follower
        tracker = self._tracker
        task = await self._fetch_task()
        self._validate_snapshot(task)
        is_inactive = tracker.is_snapshot_inactive(task)
        if follower.connection and not is_inactive and tracker.artifacts.covers_length_of(task.artifacts):
            self._idle_duration = 0
            follower.schedule_step(self._read_stream)
            return None
        follower.disconnect()
        if self._has_streamed_end() and not is_inactive:
            self._wait_for_lagging_store()
            return None
        self._had_gap |= not tracker.is_inactive
        self._needs_verification = False
        self._lost_output = False
        follower.schedule_step(self._continue_after_snapshot)
        return tracker.apply_snapshot(task, self._get_event_id_after(task), fetched=True)

    def _validate_snapshot(self, task: Task) -> None:
        if task.state is TaskState.UNSPECIFIED and not task.id:
            raise InvalidAgentResponseError("The agent's task has no state")

    def _get_event_id_after(self, task: Task) -> str | None:
        """Return the event id at which a subscription can continue once the snapshot `task` has been yielded."""
        return None

    def _wait_for_lagging_store(self) -> None:
        if self._lost_output:
            raise A2AConnectionError("The agent's task lacks output that its stream did not deliver completely")
        self._lagging_fetch_count += 1
        next_step = (
            self._synchronize_task if self._lagging_fetch_count < _MAX_LAGGING_FETCHES else self._follower.finish_stream
        )
        self._follower.schedule_step(next_step, base.MIN_POLL_INTERVAL)

    async def _continue_after_snapshot(self) -> None:
        follower = self._follower
        self._tracker.check_size()
        follower.backoff.record_contact(made_progress=self._consume_progress())
        if self._tracker.is_inactive:
            self._check_reply_is_complete()
            follower.schedule_step(follower.finish_stream)
        elif follower.has_connected and not (follower.backoff.enabled or self._tracker.awaits_auth):
            raise follower.build_interruption("the agent closed the stream")
        elif not self._can_resubscribe():
            follower.schedule_step(self._synchronize_task, self._take_poll_delay())
        else:
            follower.schedule_step(self._subscribe_to_task, self._take_poll_delay() if follower.has_connected else 0)

    def _can_resubscribe(self) -> bool:
        return self._can_subscribe

    def _check_reply_is_complete(self) -> None:
        """Tokens that were streamed as messages during a gap are lost, unless the stored task has the answer."""
        task = self._tracker.task
        reply = self._tracker.reply
        if (
            self._had_gap
            and reply
            and reply.chunk_count > 1
            and not reply.is_stored
            and task.text == reply.message.text
        ):
            raise self._follower.build_interruption("the agent streams its answer as messages and does not store it")

    # Recovering

    def _recover_from_disconnect(self, error: A2AError) -> None:
        follower = self._follower
        if isinstance(error, A2ATimeoutError) and not self._tracker.is_inactive and not self._pending_events:
            follower.schedule_step(self._synchronize_task)  # The task may be idle, on a server without heartbeats.
            return
        self._lost_output = self._snapshot_missing or bool(
            follower.connection and follower.connection.has_partial_event
        )
        self._drop_connection(error)
        if isinstance(error, ProtocolError) and self._snapshot_missing:  # The subscription was rejected.
            self._fall_back_to_polling()
        elif not is_transient(error):
            raise error
        elif self._tracker.is_inactive:
            self._verify_end(error)
        else:
            self._check_task_id()
            self._schedule_reconnect(error)

    def _verify_end(self, error: A2AError) -> None:
        follower = self._follower
        tracker = self._tracker
        if tracker.reply and tracker.ends_with_reply:
            if tracker.reply.chunk_count > 1 and not self._ended_cleanly:
                raise follower.build_interruption(f"the agent's reply may be incomplete: {error}") from error
            is_complete = True
        else:
            is_complete = self._ended_cleanly and not (
                self._needs_verification or self._may_have_unstreamed_artifacts()
            )
        follower.schedule_step(follower.finish_stream if is_complete or not tracker.task.id else self._synchronize_task)

    def _may_have_unstreamed_artifacts(self) -> bool:
        """Some servers stream only status updates, and keep the artifacts in the stored task."""
        return self._has_streamed_final_status and not self._has_streamed_artifact

    def _schedule_reconnect(self, error: A2AError) -> None:
        if self._ended_cleanly:
            self._follower.schedule_step(self._synchronize_task)
        else:
            self._follower.schedule_retry(self._synchronize_task, error, in_progress=True)

    def _fall_back_to_polling(self) -> None:
        self._can_subscribe = False
        self._follower.schedule_step(self._synchronize_task)

    def _recover_from_failed_fetch(self, error: A2AError) -> None:
        """A task that cannot be fetched is an error, unless its stream has already delivered all of it."""
        follower = self._follower
        follower.disconnect(error)
        if not self._has_streamed_end():
            raise error
        if isinstance(error, ResponseTooLargeError) and self._may_have_unstreamed_artifacts():
            raise error
        if self._lost_output:
            raise follower.build_interruption(f"some output was lost and cannot be fetched: {error}") from error
        follower.schedule_step(follower.finish_stream)

    def _has_streamed_end(self) -> bool:
        return self._follower.has_connected and self._tracker.is_inactive


def _may_overlap(chunk: TaskArtifactUpdateEvent, snapshot: Task) -> bool:
    """Return whether `snapshot` may already contain `chunk`. a2a-sdk 1.4 can send a new subscriber both."""
    if not (chunk.append and chunk.artifact.parts):
        return False
    first_part = chunk.artifact.parts[0]
    return any(
        first_part in artifact.parts[-_MAX_OVERLAPPING_PARTS:] or (chunk.text and artifact.text.endswith(chunk.text))
        for artifact in snapshot.artifacts
        if artifact.artifact_id == chunk.artifact.artifact_id
    )
