"""An SSE parser that follows the WHATWG rules, on bytes and in linear time. No I/O."""

from codecs import BOM_UTF8
from io import BytesIO

from a2a_async.errors import ResponseTooLargeError
from a2a_async.sse.frames import Event

type Frame = tuple[bytes, bytes, bytes | None]
"""An event's name (empty if it has none), its data, and the id that it carried itself."""

# The limit is on data. An unfinished event may hold this much more, for its name, its id and a comment.
_MAX_OTHER_FIELDS_SIZE = 1024
_CARRIAGE_RETURN = ord("\r")


class SSEParser:
    """Parses chunks, split at any byte, into frames. An incomplete event at the end is never returned.

    Args:
        max_size: The limit on an event's data. The parser buffers at most this, 1 KiB and one chunk.

    Attributes:
        retry: The reconnection delay in seconds from the latest `retry` field.
    """

    def __init__(self, max_size: int) -> None:
        self.retry: float | None = None
        self._max_size = max_size
        self._partial_line = bytearray()  # a line whose terminator has not arrived
        self._at_start = True
        self._after_cr = False
        self._name = b""
        self._id: bytes | None = None
        self._eventless_id: bytes | None = None
        self._data: bytes | bytearray | None = None
        self._overflowed = False
        self._at_boundary = False  # True if the last chunk ended with a frame, so that no state carries over

    @property
    def is_mid_event(self) -> bool:
        """Whether an event has started and is not complete."""
        has_new_id = self._id and self._id != self._eventless_id
        return bool(self._data is not None or self._name or has_new_id or self._partial_line[:1] not in b":")

    @property
    def trailing_id(self) -> bytes | None:
        """The id of a complete block without data that follows the last frame. A client resumes from it."""
        return self._id if self._id == self._eventless_id else None

    def feed(self, chunk: bytes) -> list[Frame]:
        """Return the frames that `chunk` completes.

        Raises:
            ResponseTooLargeError: For an event over the limit, once the frames before it have been returned.
                Feed `b""` to detect that without waiting for another chunk.
        """
        if self._at_boundary and len(chunk) <= self._max_size and (simple_frames := _parse_simple_frames(chunk)):
            return simple_frames
        frames: list[Frame] = []
        if not self._overflowed:
            self._overflowed = not self._parse_lines(self._split_complete_lines(chunk), frames)
        self._at_boundary = chunk.endswith(b"\n\n") and not self._overflowed and self._id is None
        if self._overflowed and not frames:
            raise ResponseTooLargeError(f"An event is larger than max_response_size ({self._max_size} bytes)")
        return frames

    def _parse_lines(self, lines: list[bytes], frames: list[Frame]) -> bool:
        name = self._name
        event_id = self._id
        data = self._data
        limit = self._max_size
        for line in lines:
            if not line:
                if data is not None:
                    if len(data) > limit:
                        return False
                    frames.append((name, data if type(data) is bytes else bytes(data), event_id))
                    data = None
                    event_id = None
                else:
                    self._eventless_id = event_id
                name = b""
                continue
            field, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if field == b"data":
                if data is None:
                    data = value
                else:
                    data = data if type(data) is bytearray else bytearray(data)
                    data += b"\n" + value
            elif field == b"id":
                event_id = event_id if 0 in value else value
            elif field == b"event":
                name = value
            elif field == b"retry" and value.isdigit() and len(value) < 16:
                self.retry = int(value) / 1000
        self._name = name
        self._id = event_id
        self._data = data
        buffered_size = len(self._partial_line) + len(name) + len(event_id or b"") + len(data or b"")
        return buffered_size <= limit + _MAX_OTHER_FIELDS_SIZE

    def _split_complete_lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = chunk.split(b"\n")
        remainder = lines.pop()
        if lines:
            if self._partial_line:
                lines[0] = bytes(self._partial_line) + lines[0]
                self._partial_line.clear()
            if self._at_start:
                lines[0] = lines[0].removeprefix(BOM_UTF8)
                self._at_start = False
        self._partial_line += remainder
        return lines


def _parse_simple_frames(chunk: bytes) -> list[Frame] | None:
    """The fast path: parse a chunk of complete frames that each have one `id` and one `data` line, or return None."""
    if _CARRIAGE_RETURN in chunk or 0 in chunk:
        return None
    frames: list[Frame] = []
    lines = BytesIO(chunk)  # It finds a line's end with memchr, which `bytes.split` does not.
    for id_line in lines:
        data_line = lines.readline()
        if not (lines.readline() == b"\n" and data_line.startswith(b"data: ") and id_line.startswith(b"id: ")):
            return None
        frames.append((b"", data_line[6:-1], id_line[4:-1]))
    return frames


def to_event(frame: Frame) -> Event:
    """Decode `frame` as a browser would."""
    name, data, event_id = frame
    return Event.received(
        name.decode(errors="replace") or "message",
        data.decode(errors="replace"),
        None if event_id is None else event_id.decode(errors="replace"),
    )
