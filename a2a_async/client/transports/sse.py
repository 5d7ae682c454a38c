"""Reads a streaming HTTP response as SSE frames, or as A2A events."""

import aiohttp

from a2a_async.client.transports.body import BodyReader
from a2a_async.client.transports.contract import Connection, EventConnection, ReceivedEvent
from a2a_async.client.transports.json_lines import JsonLinesParser
from a2a_async.client.transports.session import HttpSession
from a2a_async.client.transports.surrogates import SurrogateJoiner
from a2a_async.errors import A2AError
from a2a_async.sse import Frame, SSEParser
from a2a_async.wire import PLAIN, Codec
from a2a_async.wire import errors as wire_errors

STREAM_HEADERS = {"Accept": "text/event-stream", "Accept-Encoding": "identity"}
"""A proxy that compresses a stream delays its events."""

_PLAIN_JSON_EVENT_NAMES = (b"artifact", b"progress", b"state", b"task")
_EXCERPT_SIZE = 200  # bytes


class SseConnection(Connection):
    """The unread `response` that `session.open_stream` returned."""

    def __init__(self, session: HttpSession, response: aiohttp.ClientResponse) -> None:
        super().__init__(response.headers)
        self._reader = BodyReader(session, response)
        self._max_event_size = session.max_response_size
        self._parser: SSEParser | JsonLinesParser = SSEParser(self._max_event_size)

    @property
    def has_partial_event(self) -> bool:
        return self._parser.is_mid_event

    @property
    def retry_delay(self) -> float | None:
        return self._parser.retry

    @property
    def trailing_event_id(self) -> str | None:
        event_id = self._parser.trailing_id
        return event_id.decode(errors="replace") if event_id else None

    def close(self) -> None:
        self._reader.close()

    async def read_frames(self, timeout: float | None) -> list[Frame] | None:
        """Like `EventConnection.read_events`, but return the frames without decoding them."""
        chunk = await self._reader.read_chunk(timeout)
        frames = self._parser.feed(chunk)
        return frames if chunk else None


class HttpEventConnection(SseConnection, EventConnection):
    """Decodes SSE frames or JSON lines with `codec`. `body` is the response body, if it has already been read."""

    def __init__(self, session: HttpSession, response: aiohttp.ClientResponse, codec: Codec, body: bytes | None):
        super().__init__(session, response)
        self._codec = codec
        self._body = body
        self._surrogates = SurrogateJoiner()
        self._deferred_error: A2AError | None = None
        self._body_start: bytes | None = b""  # None after the first event

    async def read_events(self, timeout: float | None) -> list[ReceivedEvent] | None:
        if self._deferred_error:
            raise self._deferred_error
        if self._body is None:
            chunk = await self._reader.read_chunk(timeout)
        else:
            chunk = self._body
            self._body = b""
        if self._body_start is not None:
            self._record_body_start(self._body_start, chunk)
        frames = self._parser.feed(chunk)
        if not chunk and not (isinstance(self._parser, JsonLinesParser) and (frames := self._parser.flush_last_line())):
            return None
        return self._decode_frames(frames if self.resume_confirmed else self._join_surrogates(frames))

    def get_unusable_content(self) -> str:
        lines = (self._body_start or b"").decode(errors="replace").splitlines()
        return wire_errors.format_excerpt(
            "\n".join(line for line in lines if line.strip() and not line.startswith(":"))
        )

    def _record_body_start(self, body_start: bytes, chunk: bytes) -> None:
        """Select the parser by the first byte of content, because servers mislabel JSON lines."""
        if not body_start and chunk.lstrip().startswith(b"{"):
            self._parser = JsonLinesParser(self._max_event_size)
        self._body_start = (body_start + chunk).lstrip()[:_EXCERPT_SIZE]

    def _join_surrogates(self, frames: list[Frame]) -> list[Frame]:
        is_plain = self._codec is PLAIN  # Its application events may be any text, which must not change.
        return [
            (name, data if is_plain and name not in _PLAIN_JSON_EVENT_NAMES else self._surrogates.repair_json(data), id)
            for name, data, id in frames
        ]

    def _decode_frames(self, frames: list[Frame]) -> list[ReceivedEvent]:
        events: list[ReceivedEvent] = []
        decode_event = self._codec.read_event
        try:
            for name, data, event_id in frames:
                if (event := decode_event(name, data)) is not None:
                    events.append((event, event_id.decode("utf-8", "replace") if event_id else None, len(data)))
        except A2AError as error:
            self._deferred_error = error
        if events:
            self._body_start = None
        return events
