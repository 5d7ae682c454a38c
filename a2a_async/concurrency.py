"""Helpers for asyncio tasks and timers."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, copy_context
from math import inf
from time import monotonic
from typing import Any

from a2a_async.errors import UnavailableError

logger = logging.getLogger(__name__)

_CALLBACKS_PER_TIMER = 256  # bounds the time for which one tick holds the event loop
_FIRST_RETRY_DELAY = 0.05  # seconds
_MAX_RETRY_DELAY = 1.0

_detached_tasks: set[asyncio.Task[None]] = set()  # The event loop holds only weak references to tasks.
_open_timers: dict[tuple[asyncio.AbstractEventLoop, float], PeriodicTimer] = {}


async def await_if_needed[T](value: T | Awaitable[T]) -> T:
    """Return the result of a user's function, whether that function is synchronous or async."""
    return await value if inspect.isawaitable(value) else value


async def log_failure(job: Awaitable[None]) -> None:
    """Await a job that is retried later anyway, and log its exception instead of raising it."""
    try:
        await job
    except UnavailableError as error:
        logger.info("The store is unavailable: %s", error)
    except Exception:
        logger.exception("A background job failed")


def start_detached_task(coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Start an asyncio task that runs to completion even if the caller is cancelled."""
    task = asyncio.create_task(coroutine)
    _detached_tasks.add(task)
    task.add_done_callback(_detached_tasks.discard)
    return task


async def run_cleanup(cleanup: Awaitable[object], timeout: float) -> None:
    """Await `cleanup` for up to `timeout` seconds, and defer a cancellation until then.

    Agent frameworks cancel a tool several times, and the second cancellation would interrupt the cleanup of the first.
    """
    task = asyncio.create_task(asyncio.wait_for(cleanup, timeout))
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    try:
        task.result()
    finally:
        if cancellation:
            raise cancellation


def is_being_cancelled() -> bool:
    """Distinguish a cancellation of the current task from a stray CancelledError raised by user code."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


async def call_guarded(function: Callable[[Any], object], value: object, role: str) -> None:
    """Call a synchronous or async `function` with `value`, and log its exception under the name `role`."""
    try:
        result = function(value)
        if result is not None and inspect.isawaitable(result):
            await result
    except (Exception, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and is_being_cancelled():
            raise
        logger.exception("%s failed", role)


class BackgroundTasks:
    """A set of asyncio tasks with one owner, which awaits or cancels them all when it stops."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start_task[T](
        self, coroutine: Coroutine[Any, Any, T], context: Context | None = None, *, eager_start: bool = False
    ) -> asyncio.Task[T]:
        """Run `coroutine` in a new asyncio task, in `context` or a copy of the current one.

        With `eager_start`, it runs up to its first suspension before this method returns.
        """
        task = asyncio.Task(coroutine, loop=asyncio.get_running_loop(), context=context, eager_start=eager_start)
        if not task.done():
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return task

    def run_periodically(self, interval: float, job: Callable[[], Awaitable[None]]) -> None:
        """Run `job` now, and again `interval` seconds after each run, even one that raised."""

        async def repeat_job() -> None:
            while True:
                await log_failure(job())
                await asyncio.sleep(interval)

        self.start_task(repeat_job())

    async def wait_for_all(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for every task, including those that start meanwhile."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while self._tasks and (remaining := deadline - loop.time()) > 0:
            await asyncio.wait(self._tasks, timeout=remaining)

    async def cancel_all(self, timeout: float) -> None:
        """Cancel every task, and wait up to `timeout` seconds for them to end."""
        for task in self._tasks:
            task.cancel()
        await self.wait_for_all(timeout)
        if self._tasks:
            logger.warning("%d asyncio tasks ignored their cancellation", len(self._tasks))


class LoopIterationCounter:
    """Shows whether the event loop has run between two calls. It costs one callback per iteration with a call."""

    def __init__(self) -> None:
        self._count = 0
        self._is_scheduled = False

    def get_count(self) -> int:
        """Return a number that changes as soon as the caller yields to the event loop."""
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._increment_count)
        return self._count

    def _increment_count(self) -> None:
        self._is_scheduled = False
        self._count += 1


class ReusableTimeout:
    """A context manager that raises TimeoutError at `deadline`, a time on the `monotonic` clock.

    A stream waits once per chunk, and `asyncio.timeout` would cost more than the chunk. Consecutive waits
    therefore share one timer, which is rescheduled only if it fires early. `cancel_timer` releases it.
    """

    def __init__(self) -> None:
        self.waiter: asyncio.Task[Any] | None = None
        self.expired = False
        self.deadline = inf
        self._cancel_count = 0
        self._timer_deadline = inf
        self._timer: asyncio.TimerHandle | None = None

    def expire(self) -> None:
        """Time out the wait in progress, if there is one."""
        if self.waiter:
            self.deadline = 0
            self._schedule_timer(self.waiter, 0)

    def cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._timer_deadline = inf

    def __enter__(self) -> None:
        waiter = asyncio.current_task()
        assert waiter is not None
        self.waiter = waiter
        self.expired = False
        self._cancel_count = waiter.cancelling()
        if self.deadline < self._timer_deadline:
            self._schedule_timer(waiter, self.deadline)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        waiter = self.waiter
        self.waiter = None
        # A simultaneous external cancellation must propagate as CancelledError.
        if self.expired and waiter and waiter.uncancel() <= self._cancel_count and error_type is asyncio.CancelledError:
            raise TimeoutError

    def _schedule_timer(self, waiter: asyncio.Task[Any], deadline: float) -> None:
        self.cancel_timer()
        self._timer = waiter.get_loop().call_later(max(deadline - monotonic(), 0), self._on_timer)
        self._timer_deadline = deadline

    def _on_timer(self) -> None:
        self.cancel_timer()
        if self.waiter is None or self.expired:
            return
        if monotonic() < self.deadline:
            self._schedule_timer(self.waiter, self.deadline)
        else:
            self.expired = True
            self.waiter.cancel()


class StallTolerantTimeout:
    """Like `asyncio.timeout`, but time in which the event loop was blocked does not count.

    A reply that arrived while other code blocked the loop has not been read yet, so it is not late. The timeout
    runs as a series of short timers, and a stall can use up only one of them.
    """

    _TICK_COUNT = 10

    def __init__(self, seconds: float) -> None:
        self._tick_interval = seconds / self._TICK_COUNT
        self._remaining_ticks = self._TICK_COUNT
        self._timeout = asyncio.timeout(None)

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._schedule_tick()

    async def __aexit__(self, *exception_info: Any) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(*exception_info)

    def _schedule_tick(self) -> None:
        if self._remaining_ticks:
            self._remaining_ticks -= 1
            self._timer = asyncio.get_running_loop().call_later(self._tick_interval, self._schedule_tick)
        else:
            self._timeout.reschedule(0)


def schedule_periodic(interval: float, callback: Callable[[], None]) -> PeriodicTimer:
    """Call `callback` within `interval` seconds, then at that interval until it is removed from the result."""
    key = asyncio.get_running_loop(), interval
    timer = _open_timers.get(key)
    if timer is None or len(timer.callbacks) >= _CALLBACKS_PER_TIMER:
        timer = PeriodicTimer(*key)
        _open_timers[key] = timer
    timer.callbacks[callback] = copy_context()  # One request must not see another's context variables.
    return timer


class PeriodicTimer:
    """One event loop timer shared by many callbacks, so that 10,000 idle streams do not keep a core busy."""

    def __init__(self, loop: asyncio.AbstractEventLoop, interval: float) -> None:
        self.callbacks: dict[Callable[[], None], Context] = {}
        self._loop = loop
        self._interval = interval
        self._timer = loop.call_later(interval, self._run_callbacks)

    def remove(self, callback: Callable[[], None]) -> None:
        self.callbacks.pop(callback, None)
        if not self.callbacks:
            self._timer.cancel()
            if _open_timers.get(key := (self._loop, self._interval)) is self:
                del _open_timers[key]

    def _run_callbacks(self) -> None:
        self._timer = self._loop.call_later(self._interval, self._run_callbacks)
        for callback, context in self.callbacks.copy().items():
            if callback in self.callbacks:
                context.run(callback)


async def retry_while_unavailable[T](
    send_request: Callable[[], Awaitable[T]], timeout: float, *, has_failed: bool = False
) -> T:
    """Repeat `send_request` with exponential backoff, and raise its UnavailableError after `timeout` seconds.

    If `has_failed`, the caller has made the first attempt, so a delay precedes the first call.
    """
    delay = _FIRST_RETRY_DELAY
    deadline = monotonic() + timeout
    while True:
        if has_failed:
            await asyncio.sleep(delay)
            delay = min(delay * 2, _MAX_RETRY_DELAY)
        try:
            return await send_request()
        except UnavailableError:
            if monotonic() > deadline:
                raise
            has_failed = True
