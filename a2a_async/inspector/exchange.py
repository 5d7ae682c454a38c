"""One recorded request and its response, and their formatting without credentials."""

import re
import shlex
from array import array
from dataclasses import dataclass, field

from yarl import URL

from a2a_async.inspector.blocks import truncate_text
from a2a_async.inspector.changes import Json
from a2a_async.inspector.settings import REDACTED, ConnectionSettings

GRPC_METHOD = "gRPC"

_CREDENTIAL_HEADERS = {"authorization", "cookie", "proxy-authorization", "set-cookie"}
_HEADERS_THAT_CURL_SETS = {"accept-encoding", "content-length", "host", "user-agent"}
_FRAME_SEPARATOR = re.compile(rb"\n\n|\r\n\r\n|\r\r")
_MAX_SEPARATOR_LENGTH = 4


@dataclass
class Exchange:
    """One request and as much of its response as has arrived. `settings` identifies the credentials in both."""

    index: int
    settings: ConnectionSettings
    method: str
    url: URL
    request_headers: list[tuple[str, str]]
    request_body: bytes = b""
    status: int | None = None
    response_headers: list[tuple[str, str]] = field(default_factory=list)
    response_body: bytearray = field(default_factory=bytearray)
    is_stream: bool = False
    is_truncated: bool = False
    error: str | None = None
    _frame_offsets: array[int] = field(default_factory=lambda: array("Q", [0]), init=False)
    _indexed_size: int = field(default=0, init=False)

    def to_summary_json(self) -> Json:
        """Return the request line and the outcome."""
        operation = re.search(rb'"method":"([\w/]+)"', self.request_body[:200])
        return {
            "index": self.index,
            "method": self.method,
            "url": self._redact_url(),
            "operation": operation[1].decode() if operation else self.url.path,
            "status": self.status,
            "error": self.error,
        }

    def to_detail_json(self, offset: int, limit: int) -> Json:
        """Return both messages, with up to `limit` frames of the response from the index `offset`."""
        frame_count = self._index_frames()
        frames = filter(None, map(self._get_frame, range(frame_count)[offset : offset + limit]))
        return {
            "requestHeaders": self._format_headers(self.request_headers),
            "requestBody": truncate_text(self._decode_body(self.request_body)),
            "responseHeaders": self._format_headers(self.response_headers),
            "frames": [truncate_text(self._decode_body(frame)) for frame in frames],
            "frameCount": frame_count,
            "isTruncated": self.is_truncated,
        }

    def format_command(self) -> str:
        """Return the request as a curl or grpcurl command, which reads each credential from the environment."""
        header_flags = [self._format_header_flag(*header) for header in self.request_headers]
        body = shlex.quote(self._decode_body(self.request_body))
        if self.method == GRPC_METHOD:
            command = "grpcurl" if self.url.scheme == "https" else "grpcurl -plaintext"
            target = shlex.join([f"{self.url.host_subcomponent}:{self.url.port}", self.url.path.lstrip("/")])
            lines = [command, *header_flags, f"-d {body}", f"-- {target}"]
        else:
            command = f"curl --no-buffer --globoff -X {self.method} {shlex.quote(self._redact_url())}"
            lines = [command, *header_flags, f"--data-raw {body}" if self.request_body else ""]
        return " \\\n  ".join(filter(None, lines))

    def _index_frames(self) -> int:
        """Record the offsets of the frames that arrived since the last call, and return the number of frames."""
        if self.is_stream:
            start = max(self._frame_offsets[-1], self._indexed_size - _MAX_SEPARATOR_LENGTH + 1)
            self._frame_offsets.extend(match.end() for match in _FRAME_SEPARATOR.finditer(self.response_body, start))
            self._indexed_size = len(self.response_body)
        return len(self._frame_offsets) - (self._frame_offsets[-1] == len(self.response_body))

    def _get_frame(self, index: int) -> bytes:
        start = self._frame_offsets[index]
        if index + 1 == len(self._frame_offsets):  # It is incomplete, or the response is not a stream.
            return bytes(self.response_body[start:])
        return bytes(self.response_body[start : self._frame_offsets[index + 1]]).rstrip(b"\r\n")

    def _format_header_flag(self, name: str, value: str) -> str:
        if self._is_secret_header(name):
            variable_name = re.sub(r"\W", "_", name.upper())
            return f'-H {shlex.quote(f"{name}: ")}"${variable_name}"'
        return "" if name.lower() in _HEADERS_THAT_CURL_SETS else f"-H {shlex.quote(f'{name}: {value}')}"

    def _is_secret_header(self, name: str) -> bool:
        return name.lower() in _CREDENTIAL_HEADERS.union(map(str.lower, self.settings.headers))

    def _redact_url(self) -> str:
        return str(self.url.with_user(None).without_query_params(*self.settings.get_secret_query_names()))

    def _decode_body(self, body: bytes) -> str:
        return self.settings.redact_text(body.decode(errors="replace"))

    def _format_headers(self, headers: list[tuple[str, str]]) -> str:
        lines = [f"{name}: {REDACTED if self._is_secret_header(name) else value}" for name, value in headers]
        return self._decode_body("\n".join(lines).encode(errors="replace"))
