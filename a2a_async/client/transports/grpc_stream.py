"""Reads a server-streaming gRPC call as A2A events. Requires the extra `grpc`."""

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Any

from a2a_async.client.transports.contract import EventConnection, Headers, ReceivedEvent
from a2a_async.concurrency import ReusableTimeout, start_detached_task
from a2a_async.errors import A2AConnectionError, A2AError, A2ATimeoutError, require_extra
from a2a_async.wire.grpc import GrpcCodec
from a2a_async.wire.grpc.codec import read_event_id, unpack_events

with require_extra("grpc"):
    import grpc

_MAX_BUFFERED_BYTES = 64 * 1024


class GrpcConnection(EventConnection):
    """Cancelling a gRPC read cancels its call, so a background task reads into a bounded buffer.

    Args:
        call: The `grpc.aio.UnaryStreamCall`, which yields serialized messages.
        headers: Its initial metadata.
        codec: Decodes the messages.
        convert_error: Converts the error with which the call fails.
        check_size: Returns a serialized event, or raises if it is too large.
    """

    def __init__(
        self,
        call: Any,
        headers: Headers,
        codec: GrpcCodec,
        convert_error: Callable[[grpc.aio.AioRpcError], A2AError],
        check_size: Callable[[bytes], bytes],
    ) -> None:
        super().__init__(headers)
        self._call = call
        self._codec = codec
        self._convert_error = convert_error
        self._check_size = check_size
        self._events: list[ReceivedEvent] = []
        self._buffered_bytes = 0
        self._error: A2AError | None = None
        self._has_ended = False
        self._readable = asyncio.Event()
        self._drained = asyncio.Event()
        self._timeout = ReusableTimeout()
        self._idle_start_time = 0.0
        self._reader = start_detached_task(self._read_call())

    async def wait_for_first_message(self) -> None:
        """Wait until a message arrives or the call ends, and raise the call's error if that came first."""
        await self._readable.wait()
        if self._error and not self._events:
            raise self._error

    async def read_events(self, timeout: float | None) -> list[ReceivedEvent] | None:
        if not self._readable.is_set():
            await self._wait_until_readable(timeout)
        self._idle_start_time = 0
        events = self._events
        self._events = []
        self._buffered_bytes = 0
        self._drained.set()
        if not self._has_ended:
            self._readable.clear()
        elif not events:
            if self._error:
                raise self._error
            return None
        return events

    def close(self) -> None:
        self._events = []
        self._end_stream(A2AConnectionError("The connection was released when the loop over the stream exited"))
        self._timeout.cancel_timer()
        self._call.cancel()
        self._reader.cancel()

    async def _wait_until_readable(self, timeout: float | None) -> None:
        self._idle_start_time = self._idle_start_time or monotonic()
        self._timeout.deadline = self._idle_start_time + (timeout or inf)
        try:
            with self._timeout:
                await self._readable.wait()
        except TimeoutError:
            self._idle_start_time = 0
            raise A2ATimeoutError(f"The gRPC stream sent nothing for {timeout} s") from None

    async def _read_call(self) -> None:
        try:
            while (data := await self._call.read()) is not grpc.aio.EOF:
                for event_data in unpack_events(data) if self.resume_confirmed else [data]:
                    self._buffer_event(self._check_size(event_data))
                if self._buffered_bytes > _MAX_BUFFERED_BYTES:
                    self._drained.clear()
                    await self._drained.wait()
            self._end_stream(None)
        except grpc.aio.AioRpcError as error:
            self._end_stream(self._convert_error(error))
        except A2AError as error:
            self._end_stream(error)
        finally:
            if not self._has_ended:  # Closing the channel cancels the read.
                self._end_stream(A2AConnectionError("The gRPC call was cancelled"))

    def _buffer_event(self, data: bytes) -> None:
        if (event := self._codec.read_event(data)) is not None:
            self._events.append((event, read_event_id(data) if self.resume_confirmed else None, len(data)))
            self._buffered_bytes += len(data)
        self._readable.set()

    def _end_stream(self, error: A2AError | None) -> None:
        self._has_ended = True
        self._error = error
        self._readable.set()
