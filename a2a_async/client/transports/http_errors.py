"""Converts aiohttp's exceptions and HTTP error responses to A2AError, without leaking credentials."""

from collections.abc import Mapping
from time import time

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from a2a_async.client.http_cache import parse_http_date, parse_seconds
from a2a_async.client.retry import is_missing_route
from a2a_async.client.urls import redact_url
from a2a_async.errors import A2AConnectionError, A2AError, A2ATimeoutError
from a2a_async.wire import errors as wire_errors

NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)

_MIN_SECRET_LENGTH = 8


def convert_network_error(error: Exception, url: URL) -> A2AError:
    """Return the error for a request to `url`. Raise it `from None`: aiohttp's errors hold the request headers."""
    target = redact_url(url)
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return A2ATimeoutError(f"Cannot connect to {target} within connect_timeout", sent=False)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return A2AConnectionError(f"Cannot connect to {target}: the proxy returned HTTP {error.status}", sent=False)
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(error, aiohttp.ClientProxyConnectionError):
            target = f"the proxy {error.host}:{error.port} for {target}"
        return A2AConnectionError(f"Cannot connect to {target}: {error.strerror or error}", sent=False)
    cause = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    cause = wire_errors.format_excerpt(cause.replace(str(url), target)[:200])
    return A2AConnectionError(f"The connection to {target} failed: {cause or type(error).__name__}")


def convert_error_response(response: aiohttp.ClientResponse, body: bytes, user_headers: Mapping[str, str]) -> A2AError:
    """Return the error for an unsuccessful `response`, whose `body` may quote the request's credentials."""
    for value in (response.request_info.headers.get("Authorization", ""), *user_headers.values()):
        if len(secret := value.rpartition(" ")[2]) >= _MIN_SECRET_LENGTH:
            body = body.replace(secret.encode(), b"[token]")
    if response.status < 400 and not body:
        body = b"a redirect that cannot be followed safely, such as one that turns a POST into a GET; use its target"
    retry_after = _parse_retry_after(response.headers.get("Retry-After", ""))
    error = wire_errors.decode_error_response(response.status, body, retry_after)
    if is_missing_route(error):
        error.add_detail(f"The request was {response.method} {redact_url(response.url)}")
    return error


def _parse_retry_after(text: str) -> float | None:
    retry_time = parse_http_date(text)
    return parse_seconds(text) if retry_time is None else max(retry_time - time(), 0)
