"""Newline-delimited JSON, which some servers stream instead of SSE. No I/O."""

import re

from a2a_async.errors import ResponseTooLargeError
from a2a_async.sse import Frame

JSON_LINES_CONTENT_TYPES = (
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/jsonlines",
    "application/x-jsonlines",
    "application/stream+json",
)

_ADJACENT_OBJECTS = re.compile(rb"}\r?\n\s*{")  # Within one JSON value, a comma would separate them.


def is_json_lines(body: bytes) -> bool:
    """Return whether `body` is several JSON objects on separate lines, and not one JSON value."""
    return body.startswith(b"{") and _ADJACENT_OBJECTS.search(body) is not None


class JsonLinesParser:
    """Returns each line of at most `max_size` bytes as an unnamed frame. It has the interface of SSEParser."""

    retry = None
    trailing_id = None

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._partial_line = bytearray()
        self._overflowed = False

    @property
    def is_mid_event(self) -> bool:
        return bool(self._partial_line.strip())

    def feed(self, chunk: bytes) -> list[Frame]:
        """Return the frames that `chunk` completes.

        Raises:
            ResponseTooLargeError: If a line is too long, once the frames before it have been returned.
        """
        frames = [] if self._overflowed else self._parse_lines(chunk)
        if self._overflowed and not frames:
            raise ResponseTooLargeError(f"An event is larger than max_response_size ({self._max_size} bytes)")
        return frames

    def flush_last_line(self) -> list[Frame]:
        """At the end of the body, return a final line that has no line break but appears complete."""
        line = self._partial_line.rstrip()
        return self.feed(b"\n") if line.endswith(b"}") else []

    def _parse_lines(self, chunk: bytes) -> list[Frame]:
        *lines, remainder = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(self._partial_line) + lines[0]
            self._partial_line.clear()
        self._partial_line += remainder
        frames: list[Frame] = []
        for line in lines:
            if len(line) > self._max_size:
                self._overflowed = True
                return frames
            if line.strip():
                frames.append((b"", line, None))
        self._overflowed = len(self._partial_line) > self._max_size
        return frames
