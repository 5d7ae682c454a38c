"""Runs an A2AClient on an event loop in a background thread."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any

from a2a_async.client.client import A2AClient
from a2a_async.errors import A2AError

_SHUTDOWN_TIMEOUT = 1  # seconds for the calls in progress to raise their own errors


class LoopThread:
    """A daemon thread that runs `client` until `stop` is called or this object is garbage collected.

    Attributes:
        lock: Excludes closing a stream while another thread takes an event from it.
    """

    def __init__(self, client: A2AClient) -> None:
        self.client = client
        self.lock = threading.RLock()
        self._process_id = os.getpid()
        self._loop = asyncio.new_event_loop()
        stop_event = asyncio.Event()
        self._request_stop = weakref.finalize(self, _call_soon, self._loop, self._process_id, stop_event.set)
        # The thread must not refer to `self`, or the finalizer would never run.
        arguments = (self._loop, client, self.lock, stop_event)
        self._thread = threading.Thread(target=_run_loop, args=arguments, name="a2a-async client", daemon=True)
        self._thread.start()

    @property
    def is_in_this_process(self) -> bool:
        """False after a fork, which the thread does not survive."""
        return self._process_id == os.getpid()

    def run_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Block until `coroutine` returns. A KeyboardInterrupt cancels it."""
        future = self.start_coroutine(coroutine)
        try:
            return wait_for_result(future)
        finally:
            with suppress(RuntimeError):  # The loop may have closed.
                future.cancel()

    def start_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Schedule `coroutine`, or raise A2AError if the loop could never run it."""
        with self.lock:
            if not self._request_stop.alive:
                reason = "The client is closed"
            elif not self.is_in_this_process:
                reason = "A stream cannot be read after a fork. Continue it with its resume_token"
            elif threading.current_thread() is self._thread:
                reason = "A SyncA2AClient cannot be called from its own auth_token function or middleware"
            else:
                return asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        coroutine.close()
        raise A2AError(reason)

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Run `callback` on the loop, if that still runs. This never blocks, so a finalizer may call it."""
        _call_soon(self._loop, self._process_id, callback)

    def stop(self) -> None:
        """Close the client, and wait for the thread to end."""
        if not self.is_in_this_process:
            return
        with self.lock:
            self._request_stop()
        if threading.current_thread() is not self._thread:
            self._thread.join()


def wait_for_result[T](future: Future[T]) -> T:
    try:
        return future.result()
    except CancelledError:  # A loop that stops cancels its remaining tasks.
        raise A2AError("The client was closed during the call") from None


def _call_soon(loop: asyncio.AbstractEventLoop, process_id: int, callback: Callable[[], object]) -> None:
    if process_id == os.getpid():
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(callback)


def _run_loop(
    loop: asyncio.AbstractEventLoop, client: A2AClient, lock: threading.RLock, stop_event: asyncio.Event
) -> None:
    async def run_until_stopped() -> None:
        await stop_event.wait()
        with lock:
            client._interrupt_streams()
        await client.aclose()
        if calls := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(calls, timeout=_SHUTDOWN_TIMEOUT)

    asyncio.run(run_until_stopped(), loop_factory=lambda: loop)
