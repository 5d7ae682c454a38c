"""Blocking iterators over the client's streams."""

from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Self

from a2a_async.client.streaming.stream import EventStream, TaskStream
from a2a_async.client.streaming.tracker import StreamEvent
from a2a_async.client.sync.loop_thread import LoopThread, wait_for_result
from a2a_async.errors import A2AError
from a2a_async.model import Task


class SyncEventStream[T]:
    """An iterator and context manager with the behavior of EventStream. One thread at a time may read it.

    Only the wait for a batch of events runs on the event loop. The caller's thread takes the events from the batch,
    so an event costs no thread switch, and a KeyboardInterrupt during the wait loses nothing.
    """

    def __init__(self, stream: EventStream[T], loop_thread: LoopThread) -> None:
        self._stream = stream
        self._loop_thread = loop_thread
        self._pending_read: Future[None] | None = None

    def __iter__(self) -> Iterator[T]:
        try:
            while (event := next(self, None)) is not None:
                yield event
        finally:
            self._loop_thread.call_soon(self._stream._release_connection)

    def __next__(self) -> T:
        while True:
            if self._pending_read is None:
                if (event := self._take_buffered_event()) is not None:
                    return event
                if self._stream._source is None:
                    raise self._stream._error or StopIteration
                self._pending_read = self._loop_thread.start_coroutine(self._read_batch())
            wait_for_result(self._pending_read)
            self._pending_read = None

    def close(self) -> None:
        """End the stream and abort its connection, but not the task. It is safe at any time, from any thread."""
        self._close_stream(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self._loop_thread.call_soon(partial(self._stream._close_stream, None))

    def _take_buffered_event(self) -> T | None:
        try:
            with self._loop_thread.lock:
                return next(self._stream._events, None)
        except Exception as error:
            self._close_stream(error)
            return None
        except BaseException:  # It has ended the batch's iterator, so another read would skip events.
            self._close_stream(A2AError("The stream was interrupted while it was processing an event"))
            raise

    async def _read_batch(self) -> None:
        if self._stream._source:
            await self._stream._read_batch()

    def _close_stream(self, error: Exception | None) -> None:
        async def close_stream() -> None:
            with self._loop_thread.lock:
                self._stream._close_stream(error)

        with suppress(A2AError):  # A closed client has already closed its streams.
            self._loop_thread.run_coroutine(close_stream())


class SyncTaskStream(SyncEventStream[StreamEvent]):
    """A task's events, with the behavior of TaskStream."""

    _stream: TaskStream

    @property
    def task(self) -> Task:
        """The task, assembled from the events yielded so far. It changes in place as more are yielded."""
        return self._stream.task

    @property
    def resume_token(self) -> str | None:
        """A token for `stream_task` that describes what has been yielded. None until the agent has the message."""
        if self._pending_read and not self._pending_read.done():  # The event loop is using the stream's state.
            with suppress(A2AError):
                return self._loop_thread.run_coroutine(self._get_resume_token())
        return self._stream.resume_token

    async def _get_resume_token(self) -> str | None:
        return self._stream.resume_token


def iterate_blocking[T](items: AsyncIterator[T], loop_thread: LoopThread) -> Iterator[T]:
    """Yield each of `items`, none of which may be None."""

    async def get_next_item() -> T | None:
        return await anext(items, None)

    while (item := loop_thread.run_coroutine(get_next_item())) is not None:
        yield item
