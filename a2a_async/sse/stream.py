"""SSEStream: a streamed HTTP response behind a bounded buffer."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from math import inf
from time import monotonic
from typing import Any, Literal, Self

lazy from aiohttp import web

from a2a_async.concurrency import PeriodicTimer, call_guarded, schedule_periodic, start_detached_task
from a2a_async.sse.frames import HEARTBEAT, Event, encode_frame
from a2a_async.sse.parser import SSEParser, to_event
from a2a_async.sse.ring_buffer import RingBuffer
from a2a_async.sse.writers import AiohttpWriter, ResponseWriter

logger = logging.getLogger(__name__)

type CloseReason = Literal["finished", "failed", "disconnected", "stalled", "shutdown"]

SSE_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}

_POLL_INTERVAL = 1.0  # aiohttp does not notify an idle handler of a disconnect, so the connection is polled.
_WRITES_PER_YIELD = 32  # A small write never yields to the event loop by itself.


class SSEStream:
    """A stream of server-sent events to one reader, who may connect after the first events are sent.

    Until a reader connects, a full buffer drops its oldest event. `dropped` counts those, and the reader first
    receives a `gap` event. Every `send_*` method returns False on a closed stream. It raises EncodingError for a
    value that cannot be encoded, which leaves the stream usable.

    Args:
        max_buffer_size: The maximum number of buffered events.
        max_buffer_bytes: The maximum size of the buffered events. A larger event is buffered alone.
        overflow: What a full buffer does once connected: "wait" applies backpressure to `send_*`, and
            "drop_oldest" drops events.
        heartbeat: The idle seconds after which a comment line is sent.
        write_timeout: The seconds after which a reader that accepts no data is disconnected.
        gather: The seconds for which a busy stream batches events into one write.
        shutdown_grace: The seconds for which the stream may continue once its aiohttp server is stopping.

    Raises:
        ValueError: If a setting is out of range.
    """

    def __init__(
        self,
        max_buffer_size: int = 1000,
        *,
        max_buffer_bytes: int = 2**20,
        overflow: Literal["wait", "drop_oldest"] = "wait",
        heartbeat: float = 15.0,
        write_timeout: float = 30.0,
        gather: float = 0.002,
        shutdown_grace: float = 10.0,
    ) -> None:
        if overflow not in ("wait", "drop_oldest"):
            raise ValueError(f"overflow must be 'wait' or 'drop_oldest', not {overflow!r}")
        if not (max_buffer_size > 0 and max_buffer_bytes > 0 and heartbeat > 0 and write_timeout > 0):
            raise ValueError("max_buffer_size, max_buffer_bytes, heartbeat and write_timeout must be positive")
        if not (gather >= 0 and shutdown_grace >= 0):
            raise ValueError("gather and shutdown_grace must be zero or more seconds")
        self.dropped = 0
        self.close_reason: CloseReason | None = None
        self._buffer = RingBuffer(max_buffer_size, max_buffer_bytes)
        self._applies_backpressure = overflow == "wait"
        self._heartbeat_interval = heartbeat
        self._write_timeout = write_timeout
        self._batch_interval = gather
        self._shutdown_grace = shutdown_grace
        self._shutdown_deadline = inf
        self._observers: dict[str, list[Callable[[Any], object]]] = {"event": [], "close": []}
        self._has_reader = False
        self._writer: ResponseWriter | None = None
        self._closing_reason: CloseReason | None = None  # set once no more events are accepted
        self._reported_drop_count = 0
        self._last_batch_time = -inf
        self._direct_write_count = 0
        self._flush_task: asyncio.Task[None] | None = None
        self._flush_timer: asyncio.TimerHandle | None = None
        self._poll_timer: PeriodicTimer | None = None
        self._blocked_sends: list[tuple[bytes, asyncio.Future[bool]]] = []
        self._closed = asyncio.Event()

    async def send_event(self, event: str, data: object = "", id: str | None = None) -> bool:
        """Send an event with the name `event` and the SSE `id`. Return False if the stream is closed.

        Text `data` is sent as is (CR arrives as LF), and other values as JSON.

        Raises:
            EncodingError: If `data` is not JSON, or `event` or `id` contains a line break.
        """
        is_sent = await self.send_frames(b"" if self._closing_reason else encode_frame(event, data, id))
        if is_sent and self._observers["event"]:
            self._notify_observers("event", Event(event, data, id))
        return is_sent

    async def send_progress(self, task_id: str, message: str, progress: float | None = None) -> bool:
        """Send the plain protocol's `progress` event for `task_id`, with `message` and `progress` from 0 to 100."""
        return await self._send_task_event(task_id, "progress", {"message": message, "progress": progress})

    async def send_artifact(self, task_id: str, artifact: object) -> bool:
        """Send the plain protocol's `artifact` event for `task_id`. Raise EncodingError if `artifact` is not JSON."""
        return await self._send_task_event(task_id, "artifact", {"artifact": artifact})

    async def send_state_change(self, task_id: str, from_state: object, to_state: object) -> bool:
        """Send the plain protocol's `state` event for `task_id`. `from_state` and `to_state` are names or states."""
        return await self._send_task_event(task_id, "state", {"from": str(from_state), "to": str(to_state)})

    async def send_frames(self, frames: bytes) -> bool:
        """Send complete, already encoded `frames`. They count as one event, and observers are not called."""
        if self._closing_reason:
            await asyncio.sleep(0)  # A producer that ignores the result must not block the event loop.
            return False
        writer = self._writer
        is_due = False
        if writer and not self._flush_task:
            delay = self._last_batch_time + self._batch_interval - monotonic() if self._batch_interval else 0
            is_due = delay <= 0
            if not self._flush_timer:
                if is_due and writer.is_writable(len(frames)):
                    if writer.write_nowait(frames):
                        self._last_batch_time = writer.last_write_time
                    else:
                        await self._write_data(writer, frames)
                    self._direct_write_count += 1
                    if self._direct_write_count % _WRITES_PER_YIELD == 0:
                        await asyncio.sleep(0)
                    return self.close_reason in (None, "finished")
                self._flush_timer = asyncio.get_running_loop().call_later(max(delay, 0), self._start_flush)
        if self._blocked_sends or not self._buffer.try_put(frames):
            must_wait = writer and self._applies_backpressure
            return await (self._wait_for_capacity(frames) if must_wait else self._evict_and_put(frames))
        if is_due:  # The timer cannot fire while the producer holds the event loop.
            self._start_flush()
            await asyncio.sleep(0)
        return True

    def send_nowait(self, frames: bytes) -> bool:
        """Write encoded `frames` at once if the connection can take them and nothing is buffered.

        Return whether it did. If not, nothing was sent, and `send_frames` can wait for the connection.
        """
        if self._flush_task or self._flush_timer or self._closing_reason or self._writer is None:
            return False
        return self._writer.write_nowait(frames)

    async def init_response(
        self, request: web.BaseRequest, response: web.StreamResponse | None = None
    ) -> web.StreamResponse:
        """Connect the reader of an aiohttp request: send the headers, then the buffered events.

        Args:
            request: The reader's request.
            response: An unprepared response with extra headers.

        Raises:
            RuntimeError: If the stream already has a reader.
            ValueError: If `response` is compressed or has a fixed length.
        """
        response = _configure_response(response)
        self._claim_reader()
        try:
            await response.prepare(request)
            writer = AiohttpWriter(request, response)
        except ConnectionError:
            self._finalize_stream("disconnected")
            return response
        except BaseException:
            self._finalize_stream("failed" if request.transport else "disconnected")
            raise
        if request.method == "HEAD":
            self._finalize_stream("disconnected")
            return response
        # aiohttp terminates the body when the handler returns, and the buffer must be flushed before that.
        response.write_eof = self._close_before_eof  # type: ignore[method-assign]
        # If the handler raises an HTTP error instead, aiohttp would write a second response into this body.
        request.writer.write_headers = self._reject_second_response  # type: ignore[method-assign]
        await self._start_writing(writer)
        return response

    async def attach_writer(self, writer: ResponseWriter) -> None:
        """Connect the reader through `writer`, whose response has started with `SSE_HEADERS`.

        Raises:
            RuntimeError: If the stream already has a reader.
        """
        self._claim_reader()
        await self._start_writing(writer)

    async def serve(self, request: web.BaseRequest, response: web.StreamResponse | None = None) -> web.StreamResponse:
        """Call `init_response` with `request` and `response`, then wait until the stream closes.

        It suits a producer in another asyncio task.
        """
        if request.method == "HEAD":  # It reads no events, so the stream stays available to a GET.
            return _configure_response(response)
        response = await self.init_response(request, response)
        async with self:
            await self.wait_closed()
        return response

    async def close(self) -> None:
        """Flush the buffer, then end the stream. Repeated calls have no effect."""
        await self._flush_and_close("finished")

    def abort(self, reason: CloseReason = "failed") -> None:
        """End the stream at once with `reason`. The buffer is discarded, and the reader sees a truncated body."""
        self._finalize_stream(reason)

    def is_closed(self) -> bool:
        """Return whether the stream has stopped accepting events."""
        return self._closing_reason is not None

    async def wait_closed(self) -> None:
        """Wait until the stream has ended, for any reason."""
        await self._closed.wait()

    def get_buffer(self) -> list[Event]:
        """Return a copy of the buffered events, as the reader will decode them."""
        data = self._buffer.peek_all()
        return [to_event(frame) for frame in SSEParser(len(data)).feed(data)]

    def on(self, name: Literal["event", "close"], callback: Callable[[Any], object]) -> None:
        """Call `callback` with each Event sent, or once with the close reason. Its exceptions are only logged.

        Raises:
            ValueError: If `name` is neither "event" nor "close".
        """
        if name not in self._observers:
            raise ValueError(f"An SSEStream has the observers 'event' and 'close', not {name!r}")
        if name == "close" and self.close_reason:
            _call_observer(callback, self.close_reason)
        else:
            self._observers[name].append(callback)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None or issubclass(error_type, Exception):
            await self._flush_and_close("failed" if error_type else "finished")
        else:  # A cancelled task must not wait for a flush.
            self._finalize_stream("disconnected" if self._writer and self._writer.is_disconnected() else "failed")

    async def _send_task_event(self, task_id: str, event: str, fields: dict[str, object]) -> bool:
        return await self.send_event(event, {"taskId": task_id, **fields, "timestamp": datetime.now(UTC)})

    def _claim_reader(self) -> None:
        if self._has_reader:
            raise RuntimeError("This SSEStream already has a reader")
        self._has_reader = True

    async def _start_writing(self, writer: ResponseWriter) -> None:
        self._writer = writer
        self._closed.clear()
        interval = min(_POLL_INTERVAL, self._heartbeat_interval / 2, self._write_timeout / 2)
        self._poll_timer = schedule_periodic(interval, self._poll_connection)
        if writer.is_disconnected() or writer.is_server_stopping():
            self._poll_connection()
        if self._closing_reason:
            await self._flush_and_close(self._closing_reason)
        elif self._buffer.byte_count:
            self._start_flush()

    async def _evict_and_put(self, frames: bytes) -> bool:
        self._start_flush()
        await asyncio.sleep(0)  # A tight producer loop must let the flush task run.
        if self._closing_reason or (self._writer and self._applies_backpressure):
            return await self.send_frames(frames)
        self.dropped += self._buffer.force_put(frames)
        self._start_flush()
        return True

    async def _wait_for_capacity(self, frames: bytes) -> bool:
        is_buffered: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._blocked_sends.append((frames, is_buffered))
        self._start_flush()
        return await is_buffered

    async def _flush_and_close(self, reason: CloseReason) -> None:
        self._closing_reason = self._closing_reason or reason
        if self._writer:
            self._start_flush(eager_start=True)
        else:
            self._finalize_stream(self._closing_reason)
        await self._closed.wait()

    async def _close_before_eof(self, data: bytes = b"") -> None:
        await self.close()

    async def _reject_second_response(self, status_line: str, headers: object) -> None:
        self._finalize_stream("failed")
        raise ConnectionResetError("The response has already started as an event stream")

    def _start_flush(self, *, eager_start: bool = False) -> None:
        """Start the flush task, which runs only while there is data to write."""
        if self._flush_timer:
            self._flush_timer.cancel()
            self._flush_timer = None
        if self._writer and not self._flush_task:
            loop = asyncio.get_running_loop()
            task = asyncio.Task(self._flush_buffer(self._writer), loop=loop, eager_start=eager_start)
            self._flush_task = None if task.done() else task

    async def _flush_buffer(self, writer: ResponseWriter) -> None:
        while self._writer and (data := self._pop_pending_data()):
            await self._write_data(writer, data)
        if self._writer and self._closing_reason:
            try:
                await writer.finish(complete=self._closing_reason == "finished")
            except ConnectionError:
                self._finalize_stream("disconnected")
        self._flush_task = None
        if self._closing_reason:
            self._finalize_stream(self._closing_reason)

    def _pop_pending_data(self) -> bytes:
        data = self._buffer.pop_all()
        if self.dropped > self._reported_drop_count:
            data = encode_frame("gap", {"dropped": self.dropped - self._reported_drop_count}) + data
            self._reported_drop_count = self.dropped
        while self._blocked_sends:
            frames, is_buffered = self._blocked_sends[0]
            if not is_buffered.cancelled():
                if not self._buffer.try_put(frames):
                    break
                is_buffered.set_result(True)
            del self._blocked_sends[0]
        return data or self._buffer.pop_all()

    async def _write_data(self, writer: ResponseWriter, data: bytes) -> None:
        try:
            await writer.write(data)
        except ConnectionError:
            self._finalize_stream("disconnected")
        self._last_batch_time = writer.last_write_time

    def _poll_connection(self) -> None:
        """Close the stream after a disconnect, a stall or the shutdown grace period, or else send a due heartbeat."""
        writer = self._writer
        assert writer is not None
        now = monotonic()
        if writer.is_server_stopping():
            self._shutdown_deadline = min(self._shutdown_deadline, now + self._shutdown_grace)
        if writer.is_disconnected():
            self._finalize_stream("disconnected")
        elif writer.get_stall_duration() >= self._write_timeout:
            self._finalize_stream("stalled")
        elif now >= self._shutdown_deadline:
            self._finalize_stream("shutdown")
        elif now - writer.last_write_time >= self._heartbeat_interval and self._is_idle(writer):
            self._buffer.try_put(HEARTBEAT)
            self._start_flush()

    def _is_idle(self, writer: ResponseWriter) -> bool:
        return not (self._flush_task or self._flush_timer or self._closing_reason) and writer.is_writable(0)

    def _finalize_stream(self, reason: CloseReason) -> None:
        self._closing_reason = self._closing_reason or reason
        if writer := self._writer:
            self._writer = None
            self._buffer.pop_all()
            if reason != "finished":
                writer.abort()
        if self._poll_timer:
            self._poll_timer.remove(self._poll_connection)
        if self._flush_timer:
            self._flush_timer.cancel()
        for _, is_buffered in self._blocked_sends:
            if not is_buffered.done():
                is_buffered.set_result(False)
        self._blocked_sends.clear()
        self._closed.set()
        if self.close_reason is None:
            self.close_reason = reason
            self._notify_observers("close", reason)
            self._observers["close"].clear()  # They often refer to this stream.

    def _notify_observers(self, name: str, value: object) -> None:
        for callback in self._observers[name]:
            _call_observer(callback, value)


def _call_observer(callback: Callable[[Any], object], value: object) -> None:
    try:
        if (result := callback(value)) is not None and inspect.isawaitable(result):
            start_detached_task(call_guarded(lambda pending: pending, result, "An SSEStream observer"))
    except Exception:
        logger.exception("An SSEStream observer failed")


def _configure_response(response: web.StreamResponse | None) -> web.StreamResponse:
    if response is None:
        return web.StreamResponse(headers=SSE_HEADERS)
    if response.compression:
        raise ValueError("A compressed response would delay events until the stream ends")
    if response.content_length is not None:
        raise ValueError("A response of fixed length would truncate the stream; use a StreamResponse")
    response.headers.popall("Content-Type", None)
    for name, value in SSE_HEADERS.items():
        response.headers.setdefault(name, value)
    return response
