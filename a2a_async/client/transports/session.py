"""The single path of every HTTP request: credentials, redirects, timeouts and size limits."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

import aiohttp
from yarl import URL

from a2a_async import telemetry
from a2a_async.client.credentials import Credentials
from a2a_async.client.options import Options
from a2a_async.client.transports.http_errors import NETWORK_ERRORS, convert_error_response, convert_network_error
from a2a_async.client.transports.json_lines import JSON_LINES_CONTENT_TYPES
from a2a_async.client.transports.pool import ConnectionPool
from a2a_async.client.urls import parse_url, redact_url
from a2a_async.errors import (
    A2AError,
    A2ATimeoutError,
    AuthTokenError,
    EncodingError,
    HTTPStatusError,
    ResponseTooLargeError,
)
from a2a_async.wire.codec import wrap_body

_MAX_REDIRECTS = 5
_MAX_ERROR_BODY_SIZE = 64 * 1024
_STREAM_CONTENT_TYPES = ("text/event-stream", *JSON_LINES_CONTENT_TYPES)


class HttpRequest(NamedTuple):
    """An HTTP request, without its credentials.

    Attributes:
        body: The body, or a function that opens it as a stream for each attempt.
        agent_url: The URL that the caller named, which decides where credentials may go.
        is_token_request: Whether `headers` and `body` hold an OAuth secret, so that no redirect is followed.
        is_download: Whether the response is a file. An untrusted origin is then called without credentials.
    """

    method: str
    url: URL
    body: bytes | Callable[[], AsyncIterator[bytes]] | None
    headers: dict[str, str]
    agent_url: URL | None
    options: Options
    is_token_request: bool = False
    is_download: bool = False


class HttpSession:
    """Sends requests through `pool`. Its methods raise only A2AError, also for an error status."""

    def __init__(self, pool: ConnectionPool, credentials: Credentials, max_response_size: int) -> None:
        self.credentials = credentials
        self.max_response_size = max_response_size
        self._pool = pool
        self._closed = False
        self._open_streams: set[aiohttp.ClientResponse] = set()
        self._opening_stream_count = 0
        self._deadlines: set[asyncio.Timeout] = set()

    async def aclose(self) -> None:
        """Fail the requests in progress, and close the pool."""
        self._closed = True
        for deadline in self._deadlines:  # Closing an aiohttp session does not wake a pending read.
            if not deadline.expired():
                deadline.reschedule(0)
        await self.credentials.aclose()
        await self._pool.aclose()

    async def fetch_response(self, request: HttpRequest, timeout: float | None) -> tuple[aiohttp.ClientResponse, bytes]:
        """Return the response and its complete body, within `timeout` seconds."""
        response, body = await self._perform_exchange(request, timeout, stream=False)
        return response, body or b""

    async def open_stream(
        self, request: HttpRequest, timeout: float | None
    ) -> tuple[aiohttp.ClientResponse, bytes | None]:
        """Like `fetch_response`, but leave a stream unread. Its body is then None, and it needs `release_stream`."""
        self._check_stream_capacity()
        self._opening_stream_count += 1
        try:
            response, body = await self._perform_exchange(request, timeout, stream=True)
        finally:
            self._opening_stream_count -= 1
        if body is None:
            self._open_streams.add(response)
        return response, body

    def release_stream(self, response: aiohttp.ClientResponse) -> None:
        self._open_streams.discard(response)
        response.close()  # If it was read to its end, its connection is already back in the pool.

    async def get_credential_headers(self, url: URL, agent_url: URL | None, options: Options) -> Mapping[str, str]:
        """Return the user's headers and the `Authorization` header for `url`. See `Credentials.build_headers`."""
        return await self.credentials.build_headers(url, agent_url, options.headers, partial(self._post_form, options))

    def _check_stream_capacity(self) -> None:
        limit = self._pool.connection_limit
        if limit and len(self._open_streams) + self._opening_stream_count >= max(limit - 1, 1):
            raise A2AError(
                f"Your session allows {limit} connections, and one more stream would block calls "
                "such as cancel_task. Create it with aiohttp.TCPConnector(limit=0)"
            )

    async def _post_form(self, options: Options, url: URL, body: bytes, headers: dict[str, str]) -> bytes:
        request = HttpRequest("POST", url, body, headers, None, options, is_token_request=True)
        return (await self.fetch_response(request, options.timeout))[1]

    async def _perform_exchange(
        self, request: HttpRequest, timeout: float | None, *, stream: bool
    ) -> tuple[aiohttp.ClientResponse, bytes | None]:
        deadline = asyncio.timeout(timeout)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                response = await self._follow_redirects(request, deadline)
                if request.is_download and response.status in (200, 206):
                    return response, None
                if stream and response.status == 200 and response.content_type in _STREAM_CONTENT_TYPES:
                    return response, None
                return response, await self._read_body(response, request)
        except A2AError:
            raise
        except NETWORK_ERRORS as error:
            if self._closed:
                raise A2AError("The client was closed during the call") from None
            if deadline.expired():
                raise A2ATimeoutError(f"{redact_url(request.url)} did not respond within {timeout} s") from None
            raise convert_network_error(error, request.url) from None
        finally:
            self._deadlines.discard(deadline)

    async def _follow_redirects(self, request: HttpRequest, deadline: asyncio.Timeout) -> aiohttp.ClientResponse:
        """Send `request`, follow its redirects, and repeat it once with a new token after a 401."""
        url = request.url
        if request.is_token_request:
            return await self._send_request(request, url, {})
        may_refresh = True
        for _ in range(_MAX_REDIRECTS + 2):
            credential_headers = await self._wait_for_credentials(request, url, deadline)
            response = await self._send_request(request, url, credential_headers)
            status = response.status
            if (
                status == 401
                and may_refresh
                and self.credentials.invalidate_token(url, request.agent_url, credential_headers)
            ):
                may_refresh = False
                response.close()
            elif _preserves_method(status, request.method) and "Location" in response.headers:
                response.close()
                url = _resolve_redirect(url, response.headers["Location"], status)
            else:
                return response
        raise HTTPStatusError(f"{redact_url(request.url)} redirects more than {_MAX_REDIRECTS} times", status)

    async def _wait_for_credentials(
        self, request: HttpRequest, url: URL, deadline: asyncio.Timeout
    ) -> Mapping[str, str]:
        if request.is_download and self.credentials.may_omit_credentials(url, request.agent_url):
            return {}
        try:
            return await self.get_credential_headers(url, request.agent_url, request.options)
        except asyncio.CancelledError:
            if deadline.expired() and not self._closed:
                raise AuthTokenError("auth_token gave no token within the call's timeout", retryable=True) from None
            raise

    async def _send_request(
        self, request: HttpRequest, url: URL, credential_headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        if self._closed:
            raise A2AError("The client is closed")
        headers = {**request.headers, **credential_headers}
        telemetry.inject_context(headers)
        validate_headers(headers)
        if url.raw_user and "Authorization" in headers:
            raise EncodingError("Pass either a token or a user name in the URL, not both")
        session = await self._pool.get_session()
        return await session.request(
            request.method,
            url,
            data=request.body() if callable(request.body) else request.body and wrap_body(request.body),
            headers=headers,
            allow_redirects=False,
            raise_for_status=False,
            auto_decompress=True,
            timeout=_build_connect_timeout(request.options.connect_timeout),
            middlewares=self._pool.middlewares,
            proxy=self._pool.get_proxy(url),
        )

    async def _read_body(self, response: aiohttp.ClientResponse, request: HttpRequest) -> bytes:
        """Count decoded bytes as they arrive, because `response.read()` would decompress without a limit."""
        is_error = response.status >= 300 and response.status != 304
        max_size = _MAX_ERROR_BODY_SIZE if is_error else self.max_response_size
        chunks = []
        size = 0
        try:
            while size <= max_size and (chunk := await response.content.readany()):
                chunks.append(chunk)
                size += len(chunk)
        finally:
            response.close()
        if is_error:
            raise convert_error_response(response, b"".join(chunks), request.options.headers)
        if size > max_size:
            raise ResponseTooLargeError(f"The response is larger than max_response_size ({max_size} bytes)")
        return b"".join(chunks)


def validate_headers(headers: Mapping[str, object]) -> None:
    """Raise EncodingError if a value is not a str, or could inject another header."""
    for name, value in headers.items():
        if not (isinstance(value, str) and value.isprintable()):
            raise EncodingError(f"The {name} header must be a str, with no line break or other control character")


@lru_cache(8)
def _build_connect_timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=seconds)


def _preserves_method(status: int, method: str) -> bool:
    """Return whether `status` is a redirect that keeps `method`. The others turn a POST into a GET."""
    return status in (307, 308) or (status in (301, 302, 303) and method == "GET")


def _resolve_redirect(url: URL, location: str, status: int) -> URL:
    try:
        target = parse_url(location, url)
    except A2AError:
        raise HTTPStatusError(f"{redact_url(url)} redirects to an invalid URL", status) from None
    if (url.scheme, target.scheme) == ("https", "http"):
        raise HTTPStatusError(f"{redact_url(url)} redirects to {redact_url(target)}, which is not encrypted", status)
    return target
