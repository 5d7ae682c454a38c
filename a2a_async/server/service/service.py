"""The single entry point of every front end: it applies the policy, then dispatches an operation."""

import logging
import traceback
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any

from a2a_async import telemetry
from a2a_async.errors import (
    ExtensionSupportRequiredError,
    HTTPStatusError,
    InternalError,
    ProtocolError,
    StoreUnavailableError,
    UnavailableError,
)
from a2a_async.model import Request
from a2a_async.server.auth import Identity
from a2a_async.server.request import CallContext, Headers, RequestInfo
from a2a_async.server.service.card import CardProvider
from a2a_async.server.service.messages import DirectReply
from a2a_async.server.service.policy import RequestPolicy
from a2a_async.server.service.subscription import Subscription
from a2a_async.server.service.tasks import TaskOperations
from a2a_async.wire import STORE_ID_HEADER
from a2a_async.wire.operations import GET_EXTENDED_CARD, Operation

logger = logging.getLogger(__name__)

type EventSource = Subscription | DirectReply | None
"""The result of a streaming operation. None means that the reader already has every event."""

EXTENSIONS_HEADER = "A2A-Extensions"
V03_EXTENSIONS_HEADER = "X-A2A-Extensions"


class Service:
    """Runs the protocol's operations for any front end.

    A front end calls `authorize_request` before it reads the request's body, then `call_operation` or
    `open_stream`. It passes every exception through `to_public_error` before it encodes it.

    Args:
        tasks: The handlers of the operations on tasks.
        policy: Authentication and per-caller limits.
        cards: The source of the agent card.
        store_id: The store's `volatile_id`.
        debug: Whether internal errors include their tracebacks.
    """

    def __init__(
        self, tasks: TaskOperations, policy: RequestPolicy, cards: CardProvider, *, store_id: str | None, debug: bool
    ) -> None:
        self.policy = policy
        self.cards = cards
        self._handlers = {**tasks.handlers, GET_EXTENDED_CARD: cards.build_extended_card}
        self._store_headers = {STORE_ID_HEADER: store_id} if store_id else {}
        self._debug = debug
        self._extensions = [extension.uri for extension in cards.extensions]
        self.required_extensions = tuple(extension.uri for extension in cards.extensions if extension.required)

    async def authorize_request(self, request: RequestInfo, identity: Identity | None = None) -> CallContext:
        """Authenticate `request`, apply the rate limit, and negotiate extensions.

        Args:
            request: The request, whose body has not been read.
            identity: The caller, if the request carries a credential that this server issued and has verified.

        Raises:
            HTTPStatusError: 401 without valid credentials, or 429 over the rate limit.
        """
        if self.policy.auth and identity is None:
            identity = await self.policy.authenticate_request(request)
        caller = identity.name if identity else None
        self.policy.check_rate_limit(request, caller)
        headers = request.headers
        return CallContext(
            caller=caller,
            extensions=self._negotiate_extensions(headers),
            idempotency_key=headers.get("Idempotency-Key"),
            last_event_id=headers.get("Last-Event-ID"),
            store_id=headers.get(STORE_ID_HEADER),
            claims=identity.claims if identity else None,
            request=request,
        )

    def get_response_headers(self, call: CallContext) -> dict[str, str]:
        """Return the protocol's headers for the response to `call`. The result must not be modified."""
        if not call.extensions:
            return self._store_headers
        name = EXTENSIONS_HEADER if EXTENSIONS_HEADER in call.request.headers else V03_EXTENSIONS_HEADER
        return {**self._store_headers, name: ", ".join(call.extensions)}

    async def call_operation(self, operation: Operation[Any], call: CallContext, params: Request) -> object:
        """Run a unary `operation` with `params`, and return its reply.

        Raises:
            ProtocolError: If the operation is rejected.
            HTTPStatusError: If a limit is exceeded or the store is unavailable.
        """
        with telemetry.trace_request(operation.method, call.request.headers):
            return await self._dispatch_operation(operation, call, params)

    @asynccontextmanager
    async def open_stream(
        self, operation: Operation[Any], call: CallContext, params: Request
    ) -> AsyncIterator[EventSource]:
        """Run a streaming `operation` with `params`. The stream counts as open until the block exits.

        Raises:
            ProtocolError: If the operation is rejected.
            HTTPStatusError: If a limit is exceeded or the store is unavailable.
        """
        self.policy.streams.acquire_slot(call)
        source = None
        try:
            with telemetry.trace_request(operation.method, call.request.headers):
                source = await self._dispatch_operation(operation, call, params)
                yield source
        finally:
            self.policy.streams.release_slot(call)
            if isinstance(source, Subscription):
                source.close()

    def to_public_error(self, error: Exception) -> ProtocolError | HTTPStatusError:
        """Return the error that a caller may see for `error`, and log the details that it omits."""
        if isinstance(error, StoreUnavailableError) and not self._debug:
            logger.info("A request failed because the store is unavailable: %s", error)
            return UnavailableError("The store is unavailable", retry_after=error.retry_after)
        if isinstance(error, ProtocolError | HTTPStatusError):
            return error
        logger.error("A request failed", exc_info=error)
        if self._debug:
            return InternalError(f"The server failed: {error!r}\n" + "".join(traceback.format_exception(error)))
        return InternalError("The server failed; its log has the cause")

    def check_extensions(self, call: CallContext) -> None:
        """Raise ExtensionSupportRequiredError unless `call` has activated every required extension."""
        for uri in self.required_extensions:
            if uri not in call.extensions:
                raise ExtensionSupportRequiredError(f"This agent requires {uri} in the {EXTENSIONS_HEADER} header")

    def _dispatch_operation(self, operation: Operation[Any], call: CallContext, params: Request) -> Awaitable[Any]:
        self.check_extensions(call)
        return self._handlers[operation](call, params)

    def _negotiate_extensions(self, headers: Headers) -> tuple[str, ...]:
        values = headers.getall(EXTENSIONS_HEADER, None) or headers.getall(V03_EXTENSIONS_HEADER, None)
        if not values:
            return ()
        requested_uris = {uri.strip() for uri in ",".join(values).split(",")}
        return tuple(uri for uri in self._extensions if uri in requested_uris)
