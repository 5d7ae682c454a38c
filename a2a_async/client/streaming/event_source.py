"""Follows any SSE endpoint."""

from collections.abc import Iterator

from a2a_async.client.options import Options
from a2a_async.client.retry import is_transient
from a2a_async.client.streaming.deduplication import FrameDeduplicator
from a2a_async.client.streaming.source import Source, Step
from a2a_async.client.transports.session import HttpRequest, HttpSession
from a2a_async.client.transports.sse import STREAM_HEADERS, SseConnection
from a2a_async.client.urls import parse_url, redact_url
from a2a_async.errors import (
    A2AConnectionError,
    A2AError,
    A2ATimeoutError,
    InvalidAgentResponseError,
    StreamInterruptedError,
)
from a2a_async.sse import Event, Frame, to_event
from a2a_async.wire.codec import build_decode_error


class EventSource(Source[Event, SseConnection]):
    """Ends when the body ends cleanly. After a disconnect it resumes only if its last event had an id."""

    def __init__(self, session: HttpSession, url: str, options: Options, last_event_id: str | None) -> None:
        super().__init__(options, self._open_connection)
        self._session = session
        self._url = parse_url(url)
        self._last_event_id = last_event_id
        self._deduplicator = FrameDeduplicator()
        self._has_connected = False

    def build_interruption(
        self, reason: str, error_type: type[StreamInterruptedError] = StreamInterruptedError
    ) -> StreamInterruptedError:
        return error_type(f"The stream at {redact_url(self._url)} ended early: {reason}", "", self._last_event_id)

    async def _open_connection(self) -> None:
        headers = STREAM_HEADERS | ({"Last-Event-ID": self._last_event_id} if self._last_event_id else {})
        request = HttpRequest("GET", self._url, None, headers, self._url, self.options)
        response, body = await self._session.open_stream(request, self.options.timeout)
        if response.status == 204:
            self.close()
            return
        if body is not None:
            raise build_decode_error(body, "it is not text/event-stream")
        self.set_connection(SseConnection(self._session, response))
        if response.content_type != "text/event-stream":
            raise InvalidAgentResponseError(f"The response is {response.content_type}, not text/event-stream")
        self._has_connected = True
        self.schedule_step(self._read_frames)

    async def _read_frames(self) -> Iterator[Event] | None:
        assert self.connection is not None
        frames = await self.connection.read_frames(self.options.idle_timeout)
        if frames is not None:
            return self._yield_events(frames, self.connection.trailing_event_id)
        if self.connection.has_partial_event:
            raise A2AConnectionError("The body ended in the middle of an event")
        self.close()
        return None

    def _yield_events(self, frames: list[Frame], trailing_event_id: str | None) -> Iterator[Event]:
        for frame in frames:
            if frame[2] is None or not self._deduplicator.is_duplicate(frame):
                event = to_event(frame)
                self._last_event_id = event.id
                self.backoff.record_contact(made_progress=True)
                yield event
        if trailing_event_id and trailing_event_id != self._last_event_id:
            self._last_event_id = trailing_event_id
            self.backoff.record_contact(made_progress=True)

    def _recover_from_error(self, step: Step[Event], error: A2AError) -> None:
        if self.connection:
            self._deduplicator.record_reconnect()
            if isinstance(error, A2ATimeoutError):  # The server responded, and was then idle.
                self.backoff.record_contact(made_progress=False)
        self.disconnect(error)
        if self._has_connected and not self._last_event_id and is_transient(error):
            reason = f"{error}. Its events have no ids, so reconnecting could repeat them"
            raise self.build_interruption(reason) from error
        self.schedule_retry(self._open_connection, error, in_progress=self._has_connected)
