"""SyncA2AClient. Its methods take their signatures and docstrings from A2AClient."""

import threading
from collections.abc import Callable, Collection, Coroutine, Sequence
from functools import update_wrapper
from typing import Any, Concatenate, Self, Unpack

import aiohttp

from a2a_async.client.client import A2AClient
from a2a_async.client.credentials import AuthToken
from a2a_async.client.options import CallOptions
from a2a_async.client.sync.loop_thread import LoopThread
from a2a_async.client.sync.stream import SyncEventStream, SyncTaskStream, iterate_blocking
from a2a_async.errors import A2AError
from a2a_async.sse import Event


class SyncClientOptions(CallOptions, total=False):
    """The keyword arguments of A2AClient, except `session`."""

    auth_token: AuthToken
    trusted_origins: Collection[str]
    card_keys: dict[str, Any] | None
    grpc_credentials: Any
    max_response_size: int
    max_task_size: int
    middlewares: Sequence[aiohttp.ClientMiddlewareType]
    trace_configs: Sequence[aiohttp.TraceConfig]


def _wrap_call[**P, T](
    method: Callable[Concatenate[A2AClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[SyncA2AClient, P], T]:
    def call_blocking(self: SyncA2AClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        loop_thread = self._get_loop_thread()
        return loop_thread.run_coroutine(method(loop_thread.client, *args, **kwargs))

    update_wrapper(call_blocking, method, assigned=("__name__", "__doc__"))
    return call_blocking


def _wrap_stream[**P, S, W](
    method: Callable[Concatenate[A2AClient, P], S], wrap: Callable[[S, LoopThread], W]
) -> Callable[Concatenate[SyncA2AClient, P], W]:
    def create_stream(self: SyncA2AClient, /, *args: P.args, **kwargs: P.kwargs) -> W:
        loop_thread = self._get_loop_thread()
        with loop_thread.lock:  # Creating a stream does no I/O.
            return wrap(method(loop_thread.client, *args, **kwargs), loop_thread)

    update_wrapper(create_stream, method, assigned=("__name__", "__doc__"))
    return create_stream


class SyncA2AClient:
    """A2AClient with blocking methods, for scripts, Django and notebooks. Its streams are ordinary iterators.

    It may be shared between threads, called inside a running event loop, and created before a fork. Ctrl-C aborts
    the call in progress, but not the agent's task.

    Args:
        **options: The arguments of A2AClient, except `session`. An `auth_token` function and `middlewares` run on
            the client's background thread.

    Raises:
        TypeError: If `options` has `session`.
    """

    def __init__(self, **options: Unpack[SyncClientOptions]) -> None:
        if "session" in options:
            raise TypeError("SyncA2AClient takes no session, because a session belongs to one event loop")
        A2AClient(**options)  # Raise for invalid options now, and not in the first call.
        self._options = options
        self._loop_thread: LoopThread | None = None
        self._lock = threading.Lock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release every connection and the thread. A stream that is still being read raises StreamInterruptedError."""
        with self._lock:
            self._closed = True
        if self._loop_thread:
            self._loop_thread.stop()

    discover = _wrap_call(A2AClient.discover)
    submit_task = _wrap_call(A2AClient.submit_task)
    run_task = _wrap_call(A2AClient.run_task)
    get_task_status = _wrap_call(A2AClient.get_task_status)
    cancel_task = _wrap_call(A2AClient.cancel_task)
    get_extended_card = _wrap_call(A2AClient.get_extended_card)
    add_webhook = _wrap_call(A2AClient.add_webhook)
    get_webhook = _wrap_call(A2AClient.get_webhook)
    list_webhooks = _wrap_call(A2AClient.list_webhooks)
    delete_webhook = _wrap_call(A2AClient.delete_webhook)
    upload_file = _wrap_call(A2AClient.upload_file)
    download_file = _wrap_call(A2AClient.download_file)
    stream_task = _wrap_stream(A2AClient.stream_task, SyncTaskStream)
    stream_message = _wrap_stream(A2AClient.stream_message, SyncTaskStream)
    stream_events = _wrap_stream(A2AClient.stream_events, SyncEventStream[Event])
    list_tasks = _wrap_stream(A2AClient.list_tasks, iterate_blocking)

    def _get_loop_thread(self) -> LoopThread:
        """Start the thread on the first call in each process."""
        with self._lock:
            if self._closed:
                raise A2AError("The client is closed")
            if self._loop_thread is None or not self._loop_thread.is_in_this_process:
                self._loop_thread = LoopThread(A2AClient(**self._options))
            return self._loop_thread
