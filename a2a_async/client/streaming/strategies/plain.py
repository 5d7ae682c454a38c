"""Follows a handler of the plain protocol, which may lack event ids, a status route, or both."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from a2a_async import jsontext
from a2a_async.client.retry import is_missing_route
from a2a_async.client.streaming.deduplication import FrameDeduplicator
from a2a_async.client.streaming.strategies.base import Events
from a2a_async.client.streaming.strategies.snapshot import SnapshotStrategy
from a2a_async.client.streaming.tracker import StreamEvent
from a2a_async.client.transports.contract import EventConnection
from a2a_async.errors import A2AError, InvalidAgentResponseError
from a2a_async.model import Task, TaskEvent, TaskState, TaskStatusUpdateEvent

if TYPE_CHECKING:
    from a2a_async.client.streaming.follower import Follower


class PlainStrategy(SnapshotStrategy):
    """Reconnects with `Last-Event-ID` and drops replayed events. Without ids it polls the status route."""

    def __init__(self, follower: Follower, *, can_subscribe: bool) -> None:
        super().__init__(follower, can_subscribe=can_subscribe)
        self._deduplicator = FrameDeduplicator()

    def start_following(self) -> None:
        self._follower.schedule_step(self._subscribe_to_task if self._can_subscribe else self._synchronize_task)

    def attach_connection(self, connection: EventConnection, *, is_subscription: bool) -> None:
        super().attach_connection(connection, is_subscription=is_subscription)
        self._snapshot_missing = False  # A plain stream starts with the task's first event, or after the given id.
        self._deduplicator.record_reconnect()

    async def _subscribe_to_task(self) -> Events:
        return await self._open_subscription(self._tracker.last_event_id, resume=False)

    def _yield_pending_events(self) -> Iterator[StreamEvent]:
        while self._pending_events:
            event, event_id, _ = self._pending_events.popleft()
            if event_id and self._deduplicator.is_duplicate((event_id, jsontext.encode(event))):
                continue
            yield from self._tracker.apply_event(event, event_id)
            if _is_gap(event):
                self._follower.schedule_step(self._fetch_skipped_artifacts)
                return
        if (connection := self._follower.connection) and connection.trailing_event_id:
            self._tracker.last_event_id = connection.trailing_event_id

    def _validate_snapshot(self, task: Task) -> None:
        if task.state is TaskState.UNSPECIFIED:
            raise InvalidAgentResponseError("The agent's task has no state")

    def _get_event_id_after(self, task: Task) -> str | None:
        return None if task.artifacts else self._tracker.last_event_id  # The stream would repeat fetched artifacts.

    def _can_resubscribe(self) -> bool:
        return self._can_subscribe and bool(self._tracker.last_event_id)

    def _schedule_reconnect(self, error: A2AError) -> None:
        if self._tracker.last_event_id and not self._ended_cleanly:
            self._follower.schedule_retry(self._subscribe_to_task, error, in_progress=True)
        else:
            super()._schedule_reconnect(error)

    def _recover_from_failed_fetch(self, error: A2AError) -> None:
        """A handler that is only an SSE stream has no status route, and may never send a final state."""
        follower = self._follower
        has_no_status_route = is_missing_route(error) or isinstance(error, InvalidAgentResponseError)
        if not (has_no_status_route and follower.has_connected) or self._has_streamed_end():
            super()._recover_from_failed_fetch(error)
            return
        was_idle = follower.connection is not None
        follower.disconnect(error)
        if self._ended_cleanly:
            follower.schedule_step(follower.finish_stream)
        elif was_idle and self._tracker.last_event_id and follower.backoff.enabled:
            follower.schedule_step(self._subscribe_to_task)
        else:
            cause = "it was idle for too long" if was_idle else "it was disconnected"
            raise follower.build_interruption(
                f"{cause}, and the agent offers no way to resume without repeating events"
            )


def _is_gap(event: TaskEvent) -> bool:
    """Return whether `event` reports that the server dropped events."""
    app_event = event.app_event if isinstance(event, TaskStatusUpdateEvent) else None
    return app_event is not None and app_event[0] == "gap"
