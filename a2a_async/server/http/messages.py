"""HTTP requests, responses and routes, independent of aiohttp and ASGI.

To serve a path under both front ends, write an `async def handler(request: HttpRequest)` and add a `Route` for it
to the `HttpApp`. A handler that needs a caller starts with `await service.authorize_request(request)`.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from typing import NamedTuple

from msgspec import Struct

from a2a_async.server.request import Headers, RequestInfo
from a2a_async.sse.writers import ResponseWriter
from a2a_async.wire import REST, Codec

JSON_MEDIA_TYPE = "application/json"
PATH_SAFE_CHARACTERS = "/:@!$&'()*+,;="


class HttpRequest(RequestInfo, ABC):
    """An HTTP request that matched a route.

    Attributes:
        method: The HTTP method.
        path_params: The decoded values of the route's placeholders.
        response_headers: The headers of the response, whether it is a reply, an error or a stream.
    """

    __slots__ = ("method", "path_params", "response_headers")

    def __init__(self, headers: Headers, address: str | None, method: str, path_params: Mapping[str, str]) -> None:
        self.headers = headers
        self.address = address
        self.method = method
        self.path_params = path_params
        self.response_headers: dict[str, str] = {}

    @abstractmethod
    def get_query_params(self) -> Mapping[str, str]:
        """Return the decoded query parameters."""

    @abstractmethod
    def get_buffered_body(self) -> bytes | None:
        """Consume and return the body if all of it has arrived. Otherwise return None."""

    @abstractmethod
    def iter_body(self) -> AsyncIterator[bytes]:
        """Yield the decompressed body in chunks. The caller applies the size limit and the timeout.

        Raises:
            HTTPStatusError: 400 if the client disconnects or the body is malformed.
        """

    @abstractmethod
    async def start_response(self) -> ResponseWriter:
        """Send status 200 with `response_headers`, and return the writer of the body.

        Raises:
            ConnectionError: If the client has disconnected.
        """

    @abstractmethod
    def is_host_exception(self, error: Exception) -> bool:
        """Return whether `error` is an HTTP exception that the host framework turns into a response."""


class HttpResponse(Struct):
    """A response. Its headers are the request's `response_headers`.

    Attributes:
        status: The HTTP status.
        body: The body. A generator is written under `write_timeout` and then closed; set Content-Length for it.
    """

    status: int
    body: bytes | AsyncGenerator[bytes] = b""


type Handler = Callable[[HttpRequest], Awaitable[HttpResponse | None]]
"""Returns None if it has streamed the response itself. An exception becomes an error response."""


class Route(NamedTuple):
    """A method and a path below the mount point. Of two routes that match a request, the more literal one wins.

    Attributes:
        method: The HTTP method. GET does not imply HEAD.
        path: The path, in which `{name}` matches one segment or a part of one.
        handler: The function that handles the request.
        error_codec: The protocol in which the handler's exceptions are encoded.
    """

    method: str
    path: str
    handler: Handler
    error_codec: Codec = REST
