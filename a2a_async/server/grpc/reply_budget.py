"""Bounds the memory that large unary replies hold while gRPC sends them."""

from typing import Any

from a2a_async.errors import UnavailableError
from a2a_async.server.limits import LARGE_REPLY_SIZE


class ReplyBudget:
    """Counts the large replies in transit against `max_bytes`. gRPC copies each one, so equal replies all count."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._used_bytes = 0

    def reserve_bytes(self, context: Any, size: int, *, is_repeatable: bool) -> None:
        """Count a reply until it has been sent or its connection has closed.

        Args:
            context: The call's `grpc.aio.ServicerContext`.
            size: The size of the serialized reply, in bytes.
            is_repeatable: Whether the operation has no side effects. Only then may its reply be rejected.

        Raises:
            UnavailableError: If the reply would exceed the budget. A reply that is alone always fits.
        """
        if size < LARGE_REPLY_SIZE:
            return
        if is_repeatable and self._used_bytes and self._used_bytes + size > self._max_bytes:
            raise UnavailableError(f"The replies being sent are at max_reply_bytes ({self._max_bytes})")
        self._used_bytes += size
        context.add_done_callback(lambda _: self._release_bytes(size))

    def _release_bytes(self, size: int) -> None:
        self._used_bytes -= size
