"""The gRPC channels behind a client, and the conversion of gRPC's errors. Requires the extra `grpc`."""

import asyncio
from typing import NamedTuple
from weakref import WeakSet

from yarl import URL

from a2a_async.client.urls import is_loopback
from a2a_async.errors import (
    A2AConnectionError,
    A2AError,
    A2ATimeoutError,
    HTTPStatusError,
    ResponseTooLargeError,
    require_extra,
)
from a2a_async.wire import errors as wire_errors
from a2a_async.wire.grpc.codec import MAX_PACKED_SIZE
from a2a_async.wire.grpc.status import DETAILS_KEY, Status, decode_error

with require_extra("grpc"):
    import grpc

_MAX_INT32 = 2**31 - 1
_MAX_CHANNEL_COUNT = 1000
# gRPC reports a failure before the request is written only in the text of its status.
_CONNECT_FAILURE_PREFIXES = ("failed to connect to all addresses", "DNS resolution failed", "errors resolving")


class _ChannelKey(NamedTuple):
    loop: asyncio.AbstractEventLoop
    target: str
    uses_tls: bool
    may_use_proxy: bool
    connect_timeout: float


class ChannelPool:
    """One channel per address and event loop.

    Args:
        credentials: The TLS credentials, or None to trust gRPC's default root certificates.
        max_response_size: The size limit of one message, in bytes.

    Attributes:
        is_closed: Whether `aclose` has been called.
    """

    def __init__(self, credentials: grpc.ChannelCredentials | None, max_response_size: int) -> None:
        self.is_closed = False
        self._credentials = credentials
        self._max_response_size = max_response_size
        self._channels: dict[_ChannelKey, grpc.aio.Channel] = {}
        self._evicted_channels: WeakSet[grpc.aio.Channel] = WeakSet()  # They may still have open streams.

    def get_channel(self, url: URL, connect_timeout: float) -> grpc.aio.Channel:
        """Return the channel to the host and port of `url`, with TLS if its scheme is https.

        Raises:
            A2AError: The pool is closed.
        """
        if self.is_closed:
            raise A2AError("The client is closed")
        uses_tls = url.scheme == "https"
        may_use_proxy = not is_loopback(url.host or "")
        key = _ChannelKey(asyncio.get_running_loop(), format_target(url), uses_tls, may_use_proxy, connect_timeout)
        if key not in self._channels:
            self._channels = {other: item for other, item in self._channels.items() if not other.loop.is_closed()}
            if len(self._channels) >= _MAX_CHANNEL_COUNT:
                self.evict_channel(next(iter(self._channels.values())))
            self._channels[key] = self._create_channel(key)
        return self._channels[key]

    def evict_channel(self, channel: grpc.aio.Channel) -> None:
        """Give later calls a new channel. One that has failed to connect rejects calls until its own backoff ends."""
        self._channels = {key: other for key, other in self._channels.items() if other is not channel}
        self._evicted_channels.add(channel)

    def convert_error(self, error: grpc.aio.AioRpcError, url: URL) -> A2AError:
        """Return this package's error for `error`, which a call to `url` raised."""
        code = error.code()
        text = error.details() or ""
        details = next((value for key, value in error.trailing_metadata() or () if key == DETAILS_KEY), b"")
        if not details:  # Then gRPC itself, and not the agent, may have produced the status.
            if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED) or "RST_STREAM" in text:
                message = f"The gRPC connection to {format_target(url)} failed: {wire_errors.format_excerpt(text)}"
                return A2AConnectionError(message, sent=not text.startswith(_CONNECT_FAILURE_PREFIXES))
            if code is grpc.StatusCode.DEADLINE_EXCEEDED:
                return A2ATimeoutError(f"{format_target(url)} did not respond within the call's timeout")
            if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in text:
                return self._build_size_error(text)
        return decode_error(Status(code, text, details if isinstance(details, bytes) else b""))

    def check_size(self, data: bytes) -> bytes:
        """Return the response or event `data`, or raise ResponseTooLargeError. A channel also admits packed events."""
        if len(data) > self._max_response_size:
            raise self._build_response_size_error()
        return data

    async def aclose(self) -> None:
        """Close every channel, which cancels its calls."""
        self.is_closed = True
        channels = [*self._channels.values(), *self._evicted_channels]
        self._channels = {}
        for channel in channels:
            await channel.close(None)

    def _create_channel(self, key: _ChannelKey) -> grpc.aio.Channel:
        options = [
            ("grpc.max_receive_message_length", min(max(self._max_response_size, MAX_PACKED_SIZE), _MAX_INT32)),
            ("grpc.min_reconnect_backoff_ms", int(min(key.connect_timeout * 1000, _MAX_INT32))),  # The connect timeout.
            ("grpc.use_local_subchannel_pool", 1),  # Otherwise a new channel inherits an evicted one's backoff.
            ("grpc.enable_retries", 0),
            ("grpc.enable_http_proxy", int(key.may_use_proxy)),
        ]
        target = f"dns:///{key.target}"  # A host named `unix` must not select another resolver.
        if key.uses_tls:
            return grpc.aio.secure_channel(target, self._credentials or grpc.ssl_channel_credentials(), options)
        return grpc.aio.insecure_channel(target, options)

    def _build_size_error(self, text: str) -> A2AError:
        if "CLIENT:" in text:
            return self._build_response_size_error()
        return HTTPStatusError(
            f"The request exceeds the agent's max_request_size: {wire_errors.format_excerpt(text)}", 413
        )

    def _build_response_size_error(self) -> A2AError:
        return ResponseTooLargeError(f"A message is larger than max_response_size ({self._max_response_size} bytes)")


def format_target(url: URL) -> str:
    """Return the "host:port" of `url`."""
    return f"{url.host_subcomponent}:{url.port}"
