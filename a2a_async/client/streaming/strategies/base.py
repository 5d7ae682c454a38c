"""What all strategies share: subscribing, and reading until shortly after the task becomes inactive."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from time import monotonic
from typing import TYPE_CHECKING

from a2a_async.client.streaming.source import Step
from a2a_async.client.streaming.tracker import StreamEvent
from a2a_async.client.transports.contract import EmptyStream, EventConnection, ReceivedEvent
from a2a_async.errors import A2AConnectionError, A2AError, InvalidAgentResponseError
from a2a_async.model import SubscribeToTaskRequest
from a2a_async.wire.operations import SUBSCRIBE

if TYPE_CHECKING:
    from a2a_async.client.streaming.follower import Follower

type Events = Iterator[StreamEvent] | None

MIN_POLL_INTERVAL = 0.25  # seconds between two requests for the state of a task
_GRACE_PERIOD = 0.5  # seconds to keep reading after the final status, since an artifact may follow it


class Strategy(ABC):
    """Provides the steps of `follower` from the first response to the end of the task."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._tracker = follower.tracker
        self._transport = follower.transport
        self._has_received_event = False  # on the current connection
        self._ended_cleanly = False
        self._remaining_grace: float | None = None
        self._size_at_grace_start = 0
        self._progress_marker = self._get_progress_marker()

    @abstractmethod
    def start_following(self) -> None:
        """Schedule the first step for a task that exists and has no open stream."""

    @abstractmethod
    def handle_empty_stream(self, result: EmptyStream) -> None:
        """Schedule the step that follows a 204 response."""

    @abstractmethod
    def handle_step_error(self, step: Step[StreamEvent], error: A2AError) -> None:
        """Schedule the step that follows the failure of `step`, or raise."""

    def attach_connection(self, connection: EventConnection, *, is_subscription: bool) -> None:
        """Start to read `connection`."""
        self._has_received_event = False
        self._ended_cleanly = False
        self._remaining_grace = None
        self._follower.schedule_step(self._read_stream)

    @abstractmethod
    async def _read_stream(self) -> Events:
        """The step that reads the next events from the connection."""

    async def _open_subscription(self, last_event_id: str | None, *, resume: bool) -> Events:
        request = SubscribeToTaskRequest(id=self._tracker.task.id)
        headers = {"Last-Event-ID": last_event_id} if last_event_id else {}
        timeout = self._follower.options.timeout
        result = await self._transport.open_stream(SUBSCRIBE, request, timeout, headers, resume=resume)
        return self._follower.handle_stream_result(result)

    async def _read_trailing_events(
        self, connection: EventConnection, grace_period: float = _GRACE_PERIOD
    ) -> list[ReceivedEvent] | None:
        """Read for at most `grace_period` seconds after the task's end. New output restarts that period."""
        if self._remaining_grace is None or self._tracker.size > self._size_at_grace_start:
            self._remaining_grace = grace_period
            self._size_at_grace_start = self._tracker.size
        if self._remaining_grace <= 0:
            raise A2AConnectionError("The agent kept the stream open")
        start_time = monotonic()
        events = await connection.read_events(self._remaining_grace)
        self._remaining_grace -= monotonic() - start_time
        return events

    def _check_read_result(
        self, connection: EventConnection, events: list[ReceivedEvent] | None
    ) -> list[ReceivedEvent]:
        """Return the `events` that `connection` returned, or raise A2AConnectionError if it has ended.

        The end of a stream is handled as a disconnect: only the task's state shows whether it was premature.
        """
        if events is None:
            self._ended_cleanly = not connection.has_partial_event
            content = connection.get_unusable_content()
            detail = f" without a usable event. It begins: {content}" if content else ""
            raise A2AConnectionError(f"The agent closed the stream{detail}")
        if events and not self._has_received_event:
            self._has_received_event = True
            self._follower.message = None
        return events

    def _drop_connection(self, error: A2AError) -> None:
        """Close the connection that failed with `error`, and restart the backoff if it yielded an event."""
        self._follower.disconnect(error)
        if self._consume_progress():
            self._follower.backoff.record_contact(made_progress=True)

    def _check_task_id(self) -> None:
        if not self._tracker.task.id:
            raise InvalidAgentResponseError("The stream ended early, and none of its events named a task")

    def _consume_progress(self) -> bool:
        """Return whether an event has been yielded since the previous call."""
        previous_marker = self._progress_marker
        self._progress_marker = self._get_progress_marker()
        return self._progress_marker != previous_marker

    def _get_progress_marker(self) -> tuple[int, str | None]:
        return self._tracker.change_count, self._tracker.last_event_id

    def _take_poll_delay(self) -> float:
        return max(self._follower.backoff.take_delay(), MIN_POLL_INTERVAL)
