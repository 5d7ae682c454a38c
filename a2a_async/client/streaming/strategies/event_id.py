"""Follows a server that implements the resume extension: it continues exactly after the last event's id."""

from collections.abc import Iterator

from a2a_async.client.retry import is_transient
from a2a_async.client.streaming.source import Step
from a2a_async.client.streaming.strategies.base import Events, Strategy
from a2a_async.client.streaming.tracker import StreamEvent
from a2a_async.client.transports.contract import EmptyStream, EventConnection, ReceivedEvent
from a2a_async.errors import A2AConnectionError, A2AError, HTTPStatusError, InvalidAgentResponseError, ProtocolError
from a2a_async.model import TaskArtifactUpdateEvent

_TURN_START_ID = "0"


class EventIdStrategy(Strategy):
    """Resubscribes with `Last-Event-ID`. Until a response confirms the extension, this choice is provisional."""

    _pending_event_id: str | None = None  # the server's newest event at connect time, until it has been read

    def start_following(self) -> None:
        self._follower.schedule_step(self._subscribe_to_task)

    def handle_empty_stream(self, result: EmptyStream) -> None:
        follower = self._follower
        if result.resume_confirmed and self._tracker.is_inactive:
            follower.schedule_step(follower.finish_stream)
        elif result.resume_confirmed and self._tracker.awaits_auth:
            self._schedule_auth_poll()
        else:
            follower.use_snapshots(can_subscribe=False).handle_empty_stream(result)

    def attach_connection(self, connection: EventConnection, *, is_subscription: bool) -> None:
        super().attach_connection(connection, is_subscription=is_subscription)
        self._tracker.resumes_by_event_id = True
        latest_event_id = connection.latest_event_id
        self._pending_event_id = None if latest_event_id == self._tracker.last_event_id else latest_event_id
        if latest_event_id and not self._pending_event_id:  # No event is missing, so silence means an idle task.
            self._follower.backoff.record_contact(made_progress=False)

    def handle_step_error(self, step: Step[StreamEvent], error: A2AError) -> None:
        # A server may reject a subscription with an error response, or with an error as the stream's first event.
        is_rejection = step == self._subscribe_to_task or not (
            self._has_received_event or isinstance(error, InvalidAgentResponseError)
        )
        if is_rejection and isinstance(error, ProtocolError | HTTPStatusError) and not is_transient(error):
            self._recover_from_rejection(error)
        elif step == self._subscribe_to_task:
            self._follower.retry_step(step, error)
        else:
            self._recover_from_disconnect(error)

    async def _subscribe_to_task(self) -> Events:
        # Other servers of the plain protocol would not understand the id of the turn's start.
        default_id = None if self._transport.endpoint.protocol == "plain" else _TURN_START_ID
        return await self._open_subscription(self._tracker.last_event_id or default_id, resume=True)

    async def _read_stream(self) -> Events:
        follower = self._follower
        tracker = self._tracker
        connection = follower.connection
        assert connection is not None
        tracker.check_size()
        if tracker.task.status.state.inactive and self._is_finished():
            events = await self._read_trailing_events(connection)
        else:
            events = await connection.read_events(follower.get_read_timeout())
        return self._yield_events(self._check_read_result(connection, events))

    def _yield_events(self, events: list[ReceivedEvent]) -> Iterator[StreamEvent]:
        tracker = self._tracker
        for event, event_id, size in events:
            if event_id == self._pending_event_id:
                self._pending_event_id = None
            if type(event) is TaskArtifactUpdateEvent and tracker.task_yielded:  # the fast path for chunks
                tracker.last_event_id = event_id
                if update := tracker.apply_artifact_update(event, size):
                    yield update
            else:
                yield from tracker.apply_event(event, event_id)

    def _is_finished(self) -> bool:
        """A pause that precedes the server's newest event has already been answered."""
        tracker = self._tracker
        return tracker.is_inactive and (self._pending_event_id is None or tracker.task.state.terminal)

    def _recover_from_disconnect(self, error: A2AError) -> None:
        follower = self._follower
        self._drop_connection(error)
        if not is_transient(error):
            raise error
        if self._is_finished():
            follower.schedule_step(follower.finish_stream)
        elif self._ended_cleanly and self._tracker.awaits_auth:
            self._schedule_auth_poll()
        else:
            self._check_task_id()
            follower.schedule_retry(self._subscribe_to_task, error, in_progress=True)

    def _recover_from_rejection(self, error: ProtocolError | HTTPStatusError) -> None:
        """Polling can replace a subscription, except one that continues a stream of ids: it would lose events."""
        follower = self._follower
        tracker = self._tracker
        follower.disconnect(error)
        if not (tracker.last_event_id and (tracker.resumes_by_event_id or self._transport.endpoint.card)):
            follower.use_snapshots(can_subscribe=False).start_following()
        elif (error.status if isinstance(error, HTTPStatusError) else error.http_status) >= 500:
            follower.schedule_retry(self._subscribe_to_task, A2AConnectionError(str(error)), in_progress=True)
        else:
            raise error

    def _schedule_auth_poll(self) -> None:
        """The server closes the stream of a paused task, so subscribe again to see whether it has continued."""
        self._follower.backoff.record_contact(made_progress=False)
        self._follower.schedule_step(self._subscribe_to_task, self._take_poll_delay())
