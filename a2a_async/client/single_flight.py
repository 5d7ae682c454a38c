"""Deduplication of concurrent identical requests."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class _SharedCall[T]:
    task: asyncio.Task[T]
    waiter_count: int = 0


class SingleFlight[T]:
    """Concurrent calls with the same key share one execution, and its result or exception."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, _SharedCall[T]] = {}

    async def run_shared(self, key: Hashable, function: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Await `function()`, or the execution in progress for `key`. It is cancelled with its last waiter."""
        call = self._calls.get(key)
        if call is None:
            call = _SharedCall(asyncio.create_task(function()))
            self._calls[key] = call
        call.waiter_count += 1
        try:
            await asyncio.wait([call.task])
            return call.task.result()
        finally:
            call.waiter_count -= 1
            if (call.task.done() or not call.waiter_count) and self._calls.get(key) is call:
                del self._calls[key]
                call.task.cancel()
