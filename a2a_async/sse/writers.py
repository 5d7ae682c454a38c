"""Writers of streamed response bodies, for aiohttp and ASGI. They detect disconnected and stalled readers."""

import asyncio
import socket
import struct
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from time import monotonic
from typing import Any

lazy from aiohttp import web

from a2a_async.concurrency import ReusableTimeout

type ASGIMessage = MutableMapping[str, Any]
type ASGIReceive = Callable[[], Awaitable[ASGIMessage]]
type ASGISend = Callable[[ASGIMessage], Awaitable[None]]

# By default the kernel buffers about 4 MB for a stalled reader, which hides a slow reader's progress.
_MAX_KERNEL_UNSENT_BYTES = 128 * 1024
# TLS and ASGI servers copy each write to a buffer that cannot be inspected, so progress is observed per slice.
_SLICE_SIZE = 64 * 1024
_HANDLER_EXIT_TIMEOUT = 1.0


class ResponseWriter(ABC):
    """Writes the body of one response whose headers have been sent.

    Attributes:
        last_write_time: When the latest write started, on the `monotonic` clock.
    """

    def __init__(self) -> None:
        self.last_write_time = monotonic()

    @abstractmethod
    def is_disconnected(self) -> bool:
        """Return whether the connection is closed."""

    @abstractmethod
    def is_writable(self, size: int) -> bool:
        """Return whether a write of `size` bytes can start now, because earlier writes are complete."""

    @abstractmethod
    def write(self, data: bytes) -> Awaitable[None]:
        """Write `data`, waiting under backpressure. Raises ConnectionError after a disconnect or `abort`."""

    def write_nowait(self, data: bytes) -> bool:
        """Write `data` if `is_writable` and no coroutine is needed. Return whether it did."""
        return False

    @abstractmethod
    async def finish(self, *, complete: bool) -> None:
        """Flush all written bytes and, if `complete`, terminate the body. Raises ConnectionError."""

    @abstractmethod
    def get_stall_duration(self) -> float:
        """Return the seconds for which the reader has accepted none of the pending bytes. Call it periodically."""

    @abstractmethod
    def abort(self) -> None:
        """End the response so that the reader cannot mistake it for a complete one."""

    def is_server_stopping(self) -> bool:
        """Return whether the HTTP server is known to be waiting for this response in order to shut down."""
        return False


class AiohttpWriter(ResponseWriter):
    """Writes to a prepared aiohttp response.

    Args:
        request: The request being answered.
        response: Its prepared response.

    Raises:
        ConnectionResetError: If the client has already disconnected.
    """

    def __init__(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        if request.transport is None:
            raise ConnectionResetError("The client has disconnected")
        super().__init__()
        self._transport = request.transport
        self._protocol = request.protocol
        self._handler_task = request.task
        self._write = response.write
        self._write_eof = response.write_eof
        self._stream_writer = request.writer
        self._stream_writer.send_headers()
        self._is_chunked = request.version >= (1, 1)
        self._accepted_bytes = 0
        self._last_progress_time = self.last_write_time
        self._is_tls = self._transport.get_extra_info("sslcontext") is not None
        if self._is_tls:
            self._transport.set_write_buffer_limits(_SLICE_SIZE)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            self._set_socket_option(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_KERNEL_UNSENT_BYTES)

    def is_disconnected(self) -> bool:
        return self._transport.is_closing()

    def is_writable(self, size: int) -> bool:
        return size <= _SLICE_SIZE and not self._transport.get_write_buffer_size()

    def write(self, data: bytes) -> Awaitable[None]:
        self.last_write_time = monotonic()
        if self._is_tls and len(data) > _SLICE_SIZE:
            return _write_slices(self, data)
        return self._write(data)

    def write_nowait(self, data: bytes) -> bool:
        # This bypasses the five nested calls of `StreamResponse.write`, which matter at one write per token.
        transport = self._transport
        if not 0 < len(data) <= _SLICE_SIZE or transport.is_closing() or transport.get_write_buffer_size():
            return False
        if self._is_chunked:
            data = b"%x\r\n%b\r\n" % (len(data), data)
        self.last_write_time = monotonic()
        self._stream_writer.output_size += len(data)  # Stall detection and the access log read it.
        transport.write(data)
        return True

    async def finish(self, *, complete: bool) -> None:
        if complete:
            await self._write_eof()
        if self._transport.get_write_buffer_size():  # aiohttp itself waits only above the high-water mark.
            low_limit, high_limit = self._transport.get_write_buffer_limits()
            self._transport.set_write_buffer_limits(1, 0)
            await self._stream_writer.drain()
            if not self.is_disconnected():
                self._transport.set_write_buffer_limits(high_limit, low_limit)

    def get_stall_duration(self) -> float:
        pending_bytes = self._transport.get_write_buffer_size()
        accepted_bytes = self._stream_writer.output_size - pending_bytes
        if not pending_bytes or accepted_bytes > self._accepted_bytes:
            self._last_progress_time = monotonic()
        self._accepted_bytes = accepted_bytes
        return monotonic() - self._last_progress_time

    def abort(self) -> None:
        if not self._is_chunked:  # Such a body ends when the socket closes, so only a reset marks it as truncated.
            self._set_socket_option(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._transport.abort()
        if self.is_server_stopping():  # aiohttp would wait two minutes for a handler that ignores its stream.
            self._handler_task.get_loop().call_later(_HANDLER_EXIT_TIMEOUT, self._handler_task.cancel)

    def is_server_stopping(self) -> bool:
        # A running app's `on_shutdown` signal is frozen, so this private flag is the only indication.
        return getattr(self._protocol, "_close", False)

    def _set_socket_option(self, level: int, option: int, value: int | bytes) -> None:
        if not self.is_disconnected() and (sock := self._transport.get_extra_info("socket")):
            with suppress(OSError):  # A Unix socket has no TCP options.
                sock.setsockopt(level, option, value)


class ASGIWriter(ResponseWriter):
    """Writes to an ASGI response that has started. Call `close` before the application returns.

    ASGI has no message that aborts a response. The server closes the connection when the application returns
    without having terminated the body.

    Attributes:
        is_truncated: Whether the body is unterminated although the client is still connected.

    Args:
        receive: The ASGI callable that reports a disconnect.
        send: The ASGI callable that takes the body.
    """

    def __init__(self, receive: ASGIReceive, send: ASGISend) -> None:
        super().__init__()
        self.is_truncated = True
        self._send = send
        self._is_closed = False
        self._send_lock = asyncio.Lock()
        self._interrupt = ReusableTimeout()
        self._disconnect_watcher = asyncio.create_task(self._watch_disconnect(receive))

    def is_disconnected(self) -> bool:
        return self._is_closed

    def is_writable(self, size: int) -> bool:
        return size <= _SLICE_SIZE and not self._send_lock.locked()

    def write(self, data: bytes) -> Awaitable[None]:
        return _write_slices(self, data) if len(data) > _SLICE_SIZE else self._send_body(data, more_body=True)

    async def finish(self, *, complete: bool) -> None:
        if complete:
            self._disconnect_watcher.cancel()  # A server reports a completed response as a disconnect.
            await self._send_body(b"", more_body=False)
            self.is_truncated = False

    def get_stall_duration(self) -> float:
        return monotonic() - self.last_write_time if self._send_lock.locked() else 0

    def abort(self) -> None:
        self._is_closed = True
        self._interrupt.expire()

    def close(self) -> None:
        """Stop watching for a disconnect."""
        self._is_closed = True
        self._disconnect_watcher.cancel()

    async def _send_body(self, data: bytes, *, more_body: bool) -> None:
        async with self._send_lock:
            if self._is_closed:
                raise ConnectionResetError("The response is closed")
            self.last_write_time = monotonic()
            try:
                with self._interrupt:
                    await self._send({"type": "http.response.body", "body": data, "more_body": more_body})
            except OSError as error:  # It is the TimeoutError from `abort`, or the server's report of a disconnect.
                self.is_truncated = self.is_truncated and self._is_closed
                self._is_closed = True
                raise ConnectionResetError("The response is closed") from error

    async def _watch_disconnect(self, receive: ASGIReceive) -> None:
        has_body_ended = False
        while (message := await receive())["type"] != "http.disconnect":
            if has_body_ended:  # A middleware that replays the body on every call would make this loop spin.
                return
            has_body_ended = not message.get("more_body", False)
        self.is_truncated = False
        self.abort()


async def _write_slices(writer: ResponseWriter, data: bytes) -> None:
    for start in range(0, len(data), _SLICE_SIZE):
        await writer.write(data[start : start + _SLICE_SIZE])
