"""Two things that ASGI does not provide: notice of a shutdown while streams are open, and aborting a connection.

An ASGI server waits for open responses before it sends `lifespan.shutdown`, and an event stream may never end by
itself. The agent therefore observes the server's termination signals, and drains while the server waits.
"""

import asyncio
import multiprocessing
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from types import FrameType
from typing import Any
from weakref import WeakSet

from a2a_async.server.lifecycle import Lifecycle

_POLL_INTERVAL = 0.2  # It exceeds the 0.1 s that uvicorn takes to stop accepting connections.

_uvicorn_servers: WeakSet[Any] = WeakSet()


class _SignalObserver:
    """A signal handler that records the signal and passes it on to the ASGI server's own handler."""

    def __init__(self, next_handler: Callable[[int, FrameType | None], object]) -> None:
        self.next_handler = next_handler
        self._is_signaled = False
        # uvicorn's handler is a method of its Server, which a program may also stop by setting `should_exit`.
        self.server: Any = (
            next_handler.server
            if isinstance(next_handler, _SignalObserver)
            else getattr(next_handler, "__self__", None)
        )

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        self._is_signaled = True
        self.next_handler(signal_number, frame)

    def is_stopping(self) -> bool:
        return self._is_signaled or getattr(self.server, "should_exit", False)


@asynccontextmanager
async def run_lifespan(lifecycle: Lifecycle) -> AsyncIterator[None]:
    """Keep the server of `lifecycle` started during the block, and drain it once the ASGI server is stopping."""
    host = object()
    with _observe_signals() as observers:
        await lifecycle.add_host(host)
        drain_task = asyncio.create_task(_drain_when_stopping(lifecycle, host, observers))
        try:
            yield
        finally:
            try:
                await lifecycle.remove_host(host)
            finally:
                drain_task.cancel()


def abort_connection(scope: Mapping[str, Any]) -> bool:
    """Reset the connection of the request `scope`, and return whether that was possible.

    uvicorn would close it only after a flush, which a stalled reader blocks for ever, even at shutdown.
    """
    for server in _uvicorn_servers:
        for connection in server.server_state.connections:
            connection_scope = getattr(connection, "scope", None) or {}
            if connection_scope is scope or connection_scope.get("headers") is scope["headers"]:
                connection.transport.abort()
                return True
    return False


@contextmanager
def _observe_signals() -> Iterator[list[_SignalObserver]]:
    observers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            if callable(handler := signal.getsignal(signal_number)):
                observers[signal_number] = _SignalObserver(handler)
                signal.signal(signal_number, observers[signal_number])
    _uvicorn_servers.update(
        observer.server for observer in observers.values() if hasattr(observer.server, "server_state")
    )
    try:
        yield list(observers.values())
    finally:
        for signal_number, observer in observers.items():
            current_handler: object = signal.getsignal(signal_number)
            if current_handler is observer:
                signal.signal(signal_number, observer.next_handler)


async def _drain_when_stopping(lifecycle: Lifecycle, host: object, observers: list[_SignalObserver]) -> None:
    is_stopping = False
    while not is_stopping:
        is_stopping = any(observer.is_stopping() for observer in observers) or _is_hypercorn_worker_stopping()
        await asyncio.sleep(_POLL_INTERVAL)
    await lifecycle.drain_host(host)


def _is_hypercorn_worker_stopping() -> bool:
    """hypercorn sends its workers no signal. It sets an event that it passed to them as a process argument."""
    shutdown_event = getattr(multiprocessing.current_process(), "_kwargs", {}).get("shutdown_event")
    return "hypercorn" in sys.modules and shutdown_event is not None and bool(shutdown_event.is_set())
