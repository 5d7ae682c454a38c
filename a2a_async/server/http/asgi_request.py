"""An ASGI request, as the routes and an `auth=` function see it."""

import sys
import zlib
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote

from multidict import CIMultiDict, MultiDict

from a2a_async.errors import HTTPStatusError
from a2a_async.server.http.messages import PATH_SAFE_CHARACTERS, HttpRequest
from a2a_async.server.request import MountLocation
from a2a_async.sse.writers import ASGIMessage, ASGIReceive, ASGISend, ASGIWriter

_INFLATED_CHUNK_SIZE = 256 * 1024
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class ASGIRequest(HttpRequest):
    """Adapts the arguments of an ASGI call.

    `request[name]` and `request.get(name)` read what the host's middleware has stored in the scope or in its
    `state`, as they read a middleware's values on an aiohttp request.

    Attributes:
        scope: The ASGI scope.
        writer: The writer of the response's body, once a streamed response has started.
    """

    __slots__ = ("_receive", "_send", "scope", "writer")

    def __init__(
        self, scope: ASGIMessage, receive: ASGIReceive, send: ASGISend, path_params: Mapping[str, str]
    ) -> None:
        headers = [(name.decode("latin-1"), value.decode(errors="surrogateescape")) for name, value in scope["headers"]]
        client = scope.get("client")
        super().__init__(CIMultiDict(headers), client[0] if client else None, scope["method"], path_params)
        self.scope = scope
        self.writer: ASGIWriter | None = None
        self._receive = receive
        self._send = send

    def __getitem__(self, name: str) -> Any:
        return self.scope[name] if name in self.scope else self.scope.get("state", {})[name]

    def __contains__(self, name: str) -> bool:
        return name in self.scope or name in self.scope.get("state", ())

    def get(self, name: str, default: Any = None) -> Any:
        """Return `self[name]`, or `default` if the middleware stored no such value."""
        try:
            return self[name]
        except KeyError:
            return default

    def get_mount_location(self) -> MountLocation:
        host = self.headers.get("Host") or ":".join(map(str, self.scope.get("server") or ()))
        path = quote(self.scope.get("root_path", "").rstrip("/"), safe=PATH_SAFE_CHARACTERS)
        return MountLocation(self.scope.get("scheme", "http"), host, path)

    def get_query_params(self) -> Mapping[str, str]:
        query = self.scope.get("query_string")
        return MultiDict(parse_qsl(query.decode(errors="replace"), keep_blank_values=True)) if query else {}

    def get_buffered_body(self) -> bytes | None:
        has_body = self.method == "POST" or "Content-Length" in self.headers or "Transfer-Encoding" in self.headers
        return None if has_body else b""

    def iter_body(self) -> AsyncIterator[bytes]:
        encoding = self.headers.get("Content-Encoding", "identity").lower()
        if encoding == "identity":
            return self._iter_encoded_body()
        if encoding not in ("gzip", "deflate"):
            raise HTTPStatusError(f"The Content-Encoding must be gzip or deflate, not {encoding!r:.50}", 415)
        return self._iter_inflated_body()

    async def start_response(self, status: int = 200) -> ASGIWriter:
        await self._send_headers(status)
        self.writer = ASGIWriter(self._receive, self._send)
        return self.writer

    async def send_response(self, status: int, body: bytes) -> None:
        """Send a complete response."""
        if status not in (204, 304):
            self.response_headers.setdefault("Content-Length", str(len(body)))
        await self._send_headers(status)
        await self._send({"type": "http.response.body", "body": b"" if self.method == "HEAD" else body})

    def is_host_exception(self, error: Exception) -> bool:
        starlette_exceptions = sys.modules.get("starlette.exceptions")
        return starlette_exceptions is not None and isinstance(error, starlette_exceptions.HTTPException)

    async def _send_headers(self, status: int) -> None:
        headers = [(name.lower().encode(), value.encode()) for name, value in self.response_headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _iter_encoded_body(self) -> AsyncIterator[bytes]:
        has_more = True
        while has_more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise HTTPStatusError("The client disconnected before it had sent the request's body", 400)
            has_more = message.get("more_body", False)
            if chunk := message.get("body"):
                yield chunk

    async def _iter_inflated_body(self) -> AsyncIterator[bytes]:
        decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
        async for compressed_chunk in self._iter_encoded_body():
            for chunk in _inflate_chunk(decompressor, compressed_chunk):
                yield chunk
        if not decompressor.eof:
            raise HTTPStatusError("The request's compressed body is truncated", 400)


def _inflate_chunk(decompressor: Any, data: bytes) -> Iterator[bytes]:
    """Yield bounded pieces, so that the caller can apply its size limit before a large body is inflated."""
    try:
        while chunk := decompressor.decompress(data, _INFLATED_CHUNK_SIZE):
            data = decompressor.unconsumed_tail
            yield chunk
    except zlib.error as error:
        raise HTTPStatusError(f"The request's body cannot be decompressed: {error}", 400) from None
    if decompressor.unused_data:
        raise HTTPStatusError("The request's body has data after its compressed stream", 400)
