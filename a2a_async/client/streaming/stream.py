"""The async iterators that the client returns. They are classes so that `aclose()` works from any asyncio task."""

from collections.abc import AsyncIterator, Iterator
from math import inf
from time import monotonic
from typing import Any, Self

from a2a_async import telemetry
from a2a_async.client.streaming.source import Source
from a2a_async.client.streaming.tracker import StreamEvent, Tracker
from a2a_async.concurrency import ReusableTimeout
from a2a_async.errors import A2AError, StreamTimeoutError
from a2a_async.model import Task


class EventStream[T]:
    """An async iterator and context manager that connects when it is first read.

    Exiting a loop over it releases the connection, and a later loop continues where that one stopped. Cancelling
    a wait for the next event loses nothing. An error is raised again by every later read.
    """

    def __init__(
        self,
        source: Source[T, Any] | None,
        span_name: str,
        timeout: float | None,
        initial_events: Iterator[T] | None = None,
    ) -> None:
        self._source = source
        self._span_name = span_name
        self._timeout = timeout
        self._events: Iterator[T] = initial_events or iter(())
        self._deadline = ReusableTimeout()
        self._error: Exception | None = None
        self._started = False
        self._span: Any = None

    def __aiter__(self) -> AsyncIterator[T]:
        return _LoopIterator(self)

    async def __anext__(self) -> T:
        while True:
            try:
                for event in self._events:
                    return event
            except Exception as error:  # Another read would skip the rest of this batch.
                self._close_stream(error)
            await self._read_batch()

    async def aclose(self) -> None:
        """End the stream and abort its connection, but not the task. It is safe at any time, from any asyncio task."""
        self._close_stream(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._close_stream(None)

    def __del__(self) -> None:
        self._close_stream(None)

    async def _read_batch(self) -> None:
        """Wait for the next events, or close the stream. If it is already closed, raise its error or its end."""
        source = self._source
        if source is None:
            raise self._error or StopAsyncIteration
        if self._deadline.waiter:
            raise RuntimeError("Another asyncio task is already reading this stream")
        if not self._started:
            self._start_stream()
        try:
            with self._deadline:
                read = source.read_batch()
                events = await (telemetry.await_in_span(self._span, read) if self._span else read)
        except Exception as error:
            self._close_stream(self._convert_error(source, error))
            return
        finally:
            if self._source is None:  # The stream was closed during a step, which may have connected.
                source.close()
        if events is None:
            self._close_stream(None)
        elif self._source:
            self._events = events

    def _start_stream(self) -> None:
        self._started = True
        self._span = telemetry.start_span(self._span_name, "CLIENT")
        self._deadline.deadline = monotonic() + (self._timeout or inf)

    def _convert_error(self, source: Source[T, Any], error: Exception) -> Exception:
        if self._deadline.expired and not isinstance(error, A2AError):
            return source.build_interruption(f"its timeout of {self._timeout} s expired", StreamTimeoutError)
        return error

    def _interrupt_stream(self, reason: str) -> None:
        if self._source:
            self._close_stream(self._source.build_interruption(reason))

    def _close_stream(self, error: Exception | None) -> None:
        source = self._source
        self._source = None
        self._events = iter(())
        if source is None:
            return
        self._error = error
        source.close()
        self._deadline.cancel_timer()
        self._deadline.expire()
        if self._span:
            if error:
                telemetry.mark_span_failed(self._span, str(error))
            self._span.end()

    def _release_connection(self) -> None:
        if self._source and not self._deadline.waiter:
            self._source.release_connection()


class _LoopIterator[T]:
    """The iterator of one `async for`. Its finalizer is the only notification that the loop has exited."""

    __slots__ = ("__anext__", "_stream")  # `async for` calls the method in the slot, with no wrapper per event.

    def __init__(self, stream: EventStream[T]) -> None:
        self._stream = stream
        self.__anext__ = stream.__anext__

    def __aiter__(self) -> Self:
        return self

    def __del__(self) -> None:
        self._stream._release_connection()


class TaskStream(EventStream[StreamEvent]):
    """A task's events. It ends only when the task has ended or is paused; otherwise it resumes, or raises."""

    def __init__(
        self,
        source: Source[StreamEvent, Any] | None,
        tracker: Tracker,
        span_name: str,
        timeout: float | None,
        initial_events: Iterator[StreamEvent] | None = None,
    ) -> None:
        super().__init__(source, span_name, timeout, initial_events)
        self._tracker = tracker

    @property
    def task(self) -> Task:
        """The task, assembled from the events yielded so far. It changes in place as more are yielded."""
        return self._tracker.task

    @property
    def resume_token(self) -> str | None:
        """A token for `stream_task` that describes what has been yielded. None until the agent has the message."""
        return self._tracker.resume_token
