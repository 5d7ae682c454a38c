"""Request and response bodies in transit: their timeouts, and their termination at shutdown."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import partial
from math import inf

from a2a_async.concurrency import schedule_periodic
from a2a_async.errors import HTTPStatusError
from a2a_async.server.http.body import check_body_size, check_json_structure, check_media_type
from a2a_async.server.http.messages import HttpRequest
from a2a_async.server.limits import Limits
from a2a_async.sse.stream import SSE_HEADERS, CloseReason, SSEStream
from a2a_async.sse.writers import ResponseWriter

_STREAM_BUFFER_BYTES = 128 * 1024
_MAX_POLL_INTERVAL = 1.0


class Transfers:
    """Reads and writes the bodies whose duration depends on the client, within `limits`.

    Attributes:
        close_counts: The number of event streams that have ended, by close reason.
    """

    def __init__(self, limits: Limits) -> None:
        self.close_counts: Counter[CloseReason | None] = Counter()
        self._limits = limits
        self._abort_callbacks: set[Callable[[], None]] = set()
        self._idle_waiter: asyncio.Future[None] | None = None

    async def read_json_body(self, request: HttpRequest) -> bytes:
        """Return the request's JSON text, which may be empty. The host application's own limits do not apply.

        Raises:
            HTTPStatusError: 400, 408, 413 or 415.
            InvalidRequestError: If the JSON exceeds `max_depth`.
        """
        body = request.get_buffered_body()
        if body is None:
            body = await self._receive_body(request)
        if body:
            check_media_type(request)
            check_body_size(len(body), self._limits)
            check_json_structure(body, self._limits)
        return body

    @asynccontextmanager
    async def limit_read_time(self) -> AsyncIterator[None]:
        """Raise HTTPStatusError (408) if the block outlasts `request_timeout` or the server's shutdown."""
        seconds = self._limits.request_timeout
        try:
            async with asyncio.timeout(seconds) as timeout:
                with self._track_transfer(partial(_expire_timeout, timeout)):
                    yield
        except TimeoutError:
            raise HTTPStatusError(f"The body did not arrive within request_timeout ({seconds} s)", 408) from None

    async def start_event_stream(self, request: HttpRequest) -> SSEStream:
        """Respond to `request` with an event stream, which the caller closes.

        If the client has already disconnected, the stream is closed from the start.
        """
        stream = SSEStream(
            max_buffer_bytes=_STREAM_BUFFER_BYTES,
            heartbeat=self._limits.heartbeat,
            write_timeout=self._limits.write_timeout,
            gather=0,
            shutdown_grace=inf,  # `abort_all` ends it, after the running turns have had their grace period.
        )
        request.response_headers.update(SSE_HEADERS)
        try:
            await stream.attach_writer(await request.start_response())
        except ConnectionError:
            stream.abort("disconnected")
        abort = partial(stream.abort, "shutdown")
        self._abort_callbacks.add(abort)
        stream.on("close", partial(self._remove_stream, abort))
        return stream

    async def write_chunks(self, writer: ResponseWriter, chunks: AsyncGenerator[bytes]) -> None:
        """Write a whole body, and close `chunks`. Any failure, or a stall of `write_timeout`, aborts the response.

        Raises:
            ConnectionError: If the client has disconnected or stalled.
        """
        write_timeout = self._limits.write_timeout
        abort_if_stalled = partial(_abort_if_stalled, writer, write_timeout)
        timer = schedule_periodic(min(_MAX_POLL_INTERVAL, write_timeout / 2), abort_if_stalled)
        try:
            with self._track_transfer(writer.abort):
                async with aclosing(chunks):
                    async for chunk in chunks:
                        await writer.write(chunk)
                        await asyncio.sleep(0)  # A fast reader must not monopolize the event loop.
                await writer.finish(complete=True)
        except BaseException:
            writer.abort()
            raise
        finally:
            timer.remove(abort_if_stalled)

    async def abort_all(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for the transfers to finish, then abort the rest."""
        if self._abort_callbacks:
            self._idle_waiter = asyncio.get_running_loop().create_future()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle_waiter, timeout)
        for abort in list(self._abort_callbacks):
            abort()

    async def _receive_body(self, request: HttpRequest) -> bytes:
        declared_size = request.headers.get("Content-Length", "")
        if declared_size.isdecimal():
            check_body_size(int(declared_size), self._limits)
        chunks = []
        size = 0
        async with self.limit_read_time():
            async for chunk in request.iter_body():
                chunks.append(chunk)
                size += len(chunk)
                check_body_size(size, self._limits)
        return b"".join(chunks)

    @contextmanager
    def _track_transfer(self, abort: Callable[[], None]) -> Iterator[None]:
        self._abort_callbacks.add(abort)
        try:
            yield
        finally:
            self._remove_transfer(abort)

    def _remove_stream(self, abort: Callable[[], None], reason: CloseReason) -> None:
        self.close_counts[reason] += 1
        self._remove_transfer(abort)

    def _remove_transfer(self, abort: Callable[[], None]) -> None:
        self._abort_callbacks.remove(abort)
        if not self._abort_callbacks and self._idle_waiter and not self._idle_waiter.done():
            self._idle_waiter.set_result(None)


def _expire_timeout(timeout: asyncio.Timeout) -> None:
    if not timeout.expired():
        timeout.reschedule(0)


def _abort_if_stalled(writer: ResponseWriter, write_timeout: float) -> None:
    if not writer.is_disconnected() and writer.get_stall_duration() >= write_timeout:
        writer.abort()
