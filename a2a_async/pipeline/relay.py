"""relay: forwards a source of events to a stream or a task, and reports which side ended the run."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import Literal, Protocol, cast

from a2a_async.concurrency import call_guarded, is_being_cancelled, start_detached_task
from a2a_async.pipeline.adapter import EventAdapter, close_source
from a2a_async.pipeline.taps import TapGroup
from a2a_async.sse.frames import Event, get_payload
lazy from a2a_async.sse.stream import SSEStream

logger = logging.getLogger(__name__)

type RelayEnd = Literal["completed", "disconnected", "failed"]
type OnFailure = Callable[[BaseException], object]

ERROR_EVENT = Event("ERROR", {"message": "The agent failed"})
# Some frameworks catch a cancellation and yield a few more events during cleanup.
_STOP_GRACE_PERIOD = 0.1
_CANCEL_RETRY_INTERVAL = 1.0  # for a source that catches the cancellation and continues to wait
# Until its handler returns, a keep-alive connection serves no other request, so slow taps drain in the background.
_STREAM_TAP_DRAIN_TIMEOUT = 0.1


class Sink(Protocol):
    """The destination of `relay`. If it also has `write`, as a TaskContext does, text goes there."""

    async def send_event(self, name: str, data: object, /) -> bool:
        """Accept one event, and return False to stop the source."""


async def relay(
    source: AsyncIterable[object],
    sink: Sink,
    adapter: EventAdapter | None = None,
    *,
    on_failure: OnFailure | None = None,
) -> RelayEnd:
    """Send the events of `source` to `sink`.

    On any exit, cancellation included, the source and an SSEStream are closed and the taps receive every event.
    After an exception, the reader receives an ERROR event without the exception's text.

    Args:
        source: An async iterable of raw events.
        sink: An SSEStream, a skill's TaskContext, or any Sink. In a skill, TEXT_DELTA is written to the answer.
        adapter: Converts the raw events. By default only Events pass.
        on_failure: A synchronous or async function that receives the source's exception, and no other.

    Returns:
        "completed"; "disconnected" if the sink closed first, which stops the source; or, outside a skill,
        "failed" if the source raised.

    Raises:
        Exception: Whatever the adapter's functions or the sink raise. In a skill, also the source's exception,
            so that the task fails instead of completing with a truncated answer.
    """
    run = _RelayRun(source, sink, adapter or EventAdapter(), on_failure)
    try:
        async with run.stream or nullcontext():  # On cancellation, the stream aborts its connection.
            await asyncio.wait([run.task])
            run.task.result()
    except asyncio.CancelledError:
        run.stop_source()
        await asyncio.wait([run.task])
        if run.error_to_raise:
            logger.error("A relay failed, and was then cancelled", exc_info=run.error_to_raise)
        raise
    if run.error_to_raise:
        raise run.error_to_raise
    return run.end


class _RelayRun:
    """One call of `relay`. It has its own asyncio task, so that a source cannot suppress the caller's cancellation."""

    def __init__(
        self, source: AsyncIterable[object], sink: Sink, adapter: EventAdapter, on_failure: OnFailure | None
    ) -> None:
        self.end: RelayEnd = "completed"
        self.error_to_raise: Exception | None = None
        # Not isinstance, which would import aiohttp.web for every sink.
        self.stream = cast("SSEStream", sink) if hasattr(sink, "init_response") else None
        self._source = source
        self._raw_events = aiter(source)
        self._source_error: BaseException | None = None
        self._sink = sink
        self._write_text: Callable[[str], Awaitable[object]] | None = getattr(sink, "write", None)
        self._adapter = adapter
        self._on_failure = on_failure
        self._is_reading = False
        self._stop_deadline: float | None = None
        self._caller_task = asyncio.current_task()
        self.task = start_detached_task(self._run_relay())
        if self.stream:
            self.stream.on("close", lambda _: self.stop_source())

    def stop_source(self) -> None:
        """Stop reading the source. Closing it, reporting a failure and draining the taps are never interrupted."""
        if self._stop_deadline is None:
            loop = asyncio.get_running_loop()
            self._stop_deadline = loop.time() + _STOP_GRACE_PERIOD
            loop.call_soon(self._cancel_read)  # Deferred, because the caller may be `self.task`.

    def _cancel_read(self) -> None:
        if self._is_reading:
            self.task.cancel()
            asyncio.get_running_loop().call_later(_CANCEL_RETRY_INTERVAL, self._cancel_read)

    async def _run_relay(self) -> None:
        taps = self._adapter.start_taps()
        try:
            await self._read_source(taps)
            await self._report_end()
        finally:
            await taps.close(_STREAM_TAP_DRAIN_TIMEOUT if self.stream else None)

    async def _read_source(self, taps: TapGroup) -> None:
        self._is_reading = True
        try:
            if self._stop_deadline is not None or not await self._forward_events(taps):
                self.end = "disconnected"
        except asyncio.CancelledError as cancellation:
            if self._stop_deadline is not None:
                self.end = "disconnected"
            elif is_being_cancelled() and not (self._caller_task and self._caller_task.cancelling()):
                self._record_source_error(await self._find_cancellation_cause(cancellation))
            else:
                raise
        except Exception as error:
            self.error_to_raise = error
        finally:
            self._is_reading = False
            await call_guarded(partial(close_source, self._source), self._raw_events, "Closing a source")

    async def _forward_events(self, taps: TapGroup) -> bool:
        """Forward events until the source ends or raises. Return False if it was stopped first."""
        raw_events = self._raw_events
        convert_event = self._adapter.convert_event
        while True:
            try:
                raw_event = await anext(raw_events)
            except (Exception, asyncio.CancelledError) as error:
                return self._handle_source_end(error)
            if not taps.enqueue_event(raw_event):
                await taps.wait_for_capacity()
            if self._stop_deadline is None:
                for event in await convert_event(raw_event):
                    if not await self._send_event(event):
                        return False
            elif asyncio.get_running_loop().time() >= self._stop_deadline:
                return False

    def _handle_source_end(self, error: BaseException) -> bool:
        if self._stop_deadline is not None:  # An exception that follows our cancellation is no failure of the source.
            logger.debug("A stopped source ended with %r", error)
            return False
        if isinstance(error, asyncio.CancelledError) and is_being_cancelled():
            raise error
        if not isinstance(error, StopAsyncIteration):
            self._record_source_error(error)
        return True

    def _record_source_error(self, error: BaseException) -> None:
        self.end = "failed"
        self._source_error = error
        if not self._write_text:
            logger.error("The source of a relay failed", exc_info=error)
        elif isinstance(error, Exception):
            self.error_to_raise = error
        else:  # A TaskGroup in the skill would ignore a CancelledError.
            self.error_to_raise = RuntimeError("The source of a relay raised CancelledError")
            self.error_to_raise.__cause__ = error

    async def _find_cancellation_cause(self, cancellation: BaseException) -> BaseException:
        """Return the exception of the timeout or TaskGroup that spans the source's `yield` and cancelled this task."""
        try:
            if isinstance(self._raw_events, AsyncGenerator):
                await self._raw_events.athrow(cancellation)
        except (Exception, asyncio.CancelledError) as error:
            return cancellation if isinstance(error, StopAsyncIteration) else error
        return cancellation

    async def _send_event(self, event: Event) -> bool:
        if self.stream:
            return await self.stream.send_event(event.event, get_payload(event), event.id)
        if self._write_text and event.event == "TEXT_DELTA":
            match event.data:
                case {"text": str(text)}:
                    await self._write_text(text)
                    return True
        return await self._sink.send_event(event.event, event.data)

    async def _report_end(self) -> None:
        # on_failure runs first, so that a circuit breaker opens before the reader can retry.
        if self._source_error is not None and self._on_failure:
            await call_guarded(self._on_failure, self._source_error, "on_failure")
        if (self.end == "failed" or self.error_to_raise) and self._stop_deadline is None:
            await call_guarded(self._send_event, ERROR_EVENT, "Sending ERROR")
        if self.stream:
            await self.stream.close()
