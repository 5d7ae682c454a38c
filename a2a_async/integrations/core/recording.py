"""Records model and tool calls as the steps of a durable skill."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Protocol

from a2a_async.concurrency import is_being_cancelled
from a2a_async.pipeline.adapter import close_source
from a2a_async.skills.context import TaskContext

_is_in_step = ContextVar("is_in_step", default=False)


class ChunkCodec[T](Protocol):
    """Converts a stream's chunks to JSON values and back."""

    def split_chunk(self, chunk: T) -> tuple[Hashable, str] | None:
        """Return the identity of the block that `chunk` appends to, and its text; or None if it is no delta."""

    def dump_chunk(self, chunk: T) -> Any:
        """Return `chunk` as a JSON value."""

    def load_chunk(self, dumped: Any, delta: str | None) -> T:
        """Rebuild a chunk from the result of `dump_chunk`, with the text `delta` if that is not None."""


def can_record(task: TaskContext) -> bool:
    """Return whether a step can start here. Steps do not nest: an agent inside a tool is part of that tool's step."""
    return task.durable and not _is_in_step.get()


async def record_call(task: TaskContext, name: str, function: Callable[..., Awaitable[Any]], *args: object) -> Any:
    """Return the JSON value of `function(*args)`, from the step `name` if a step can start here."""

    async def call_function(*args: object) -> Any:
        with _is_in_step.set(True):
            result = await function(*args)
        if is_being_cancelled():  # The framework turned the cancellation into a partial result.
            raise asyncio.CancelledError
        return result

    return await task.run_step(call_function, *args, name=name) if can_record(task) else await function(*args)


async def record_stream[T](
    task: TaskContext, name: str, open_stream: Callable[[], AsyncIterator[T]], codec: ChunkCodec[T]
) -> AsyncGenerator[T]:
    """Yield the chunks of `open_stream()` as they arrive, or on replay those recorded in the step `name`.

    It ends only when the record is stored, so no tool call starts on behalf of an unrecorded response.
    """
    live_chunks: asyncio.Queue[T] = asyncio.Queue()
    is_live = False

    async def consume_stream() -> list[Any]:
        nonlocal is_live
        is_live = True
        return await _encode_stream(open_stream(), codec, live_chunks.put_nowait)

    step = asyncio.create_task(record_call(task, name, consume_stream))
    step.add_done_callback(lambda _: live_chunks.shutdown())
    try:
        with suppress(asyncio.QueueShutDown):
            while True:
                yield await live_chunks.get()
    finally:
        step.cancel()
        await asyncio.gather(step, return_exceptions=True)
    recorded_runs = step.result()
    if not is_live:
        for dumped, *deltas in recorded_runs:
            for delta in (None, *deltas):
                yield codec.load_chunk(dumped, delta)


async def _encode_stream[T](chunks: AsyncIterator[T], codec: ChunkCodec[T], on_chunk: Callable[[T], None]) -> list[Any]:
    """Run-length encode `chunks`. Each run is its first chunk, then only the text of the deltas that continue it."""
    runs: list[list[Any]] = []
    current_block: Hashable = None
    try:
        async for chunk in chunks:
            block, delta = codec.split_chunk(chunk) or (None, "")
            if block is not None and block == current_block:
                runs[-1].append(delta)
            else:
                runs.append([codec.dump_chunk(chunk)])
                current_block = block
            on_chunk(chunk)
    finally:
        await close_source(chunks, chunks)
    return runs
