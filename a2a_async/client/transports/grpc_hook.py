"""A hook that observes gRPC calls, as an aiohttp middleware observes HTTP requests. It imports no gRPC."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from yarl import URL

lazy from a2a_async.wire.grpc.codec import Rpc


class GrpcRequest(NamedTuple):
    """The serialized request `data` and the `metadata` that were sent to the method `rpc` at `url`."""

    url: URL
    rpc: Rpc
    data: bytes
    metadata: tuple[tuple[str, str], ...]


grpc_call_hook: ContextVar[Callable[[GrpcRequest, Any], Any] | None] = ContextVar("grpc_call_hook", default=None)
"""If set, it receives each request and its `grpc.aio` call, and returns the call or a proxy for it."""
