"""The interface between the client and a protocol binding. Nothing here depends on HTTP."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from a2a_async.client.endpoint import Endpoint
from a2a_async.client.options import Options
from a2a_async.client.retry import is_missing_route, was_never_sent
from a2a_async.errors import A2AError, AuthTokenError, Hint, HTTPStatusError, UnsupportedOperationError
from a2a_async.model import RESUME_EXTENSION, AgentCard, Message, Request, Task, TaskEvent
from a2a_async.wire import LATEST_ID_HEADER, STORE_ID_HEADER
from a2a_async.wire.operations import GET_EXTENDED_CARD, Operation

type Headers = Mapping[str, str]
"""A2A's service parameters: HTTP headers or gRPC metadata. A mapping of received ones must ignore case."""

type ReceivedEvent = tuple[TaskEvent, str | None, int]
"""An event, its id if it has one, and its encoded size in bytes."""

NO_HEADERS: Headers = frozendict()


class Connection(ABC):
    """An open stream.

    Attributes:
        resume_confirmed: Whether the server activated the resume extension.
        latest_event_id: The id of the task's newest event when the stream opened, if the server reported it.
    """

    def __init__(self, response_headers: Headers) -> None:
        self.resume_confirmed = is_resume_confirmed(response_headers)
        self.latest_event_id = response_headers.get(LATEST_ID_HEADER)

    @property
    def has_partial_event(self) -> bool:
        """Whether the start of an event has arrived without its end."""
        return False

    @property
    def retry_delay(self) -> float | None:
        """The minimum reconnection delay that the server requested, in seconds."""
        return None

    @property
    def trailing_event_id(self) -> str | None:
        """An id that the server sent without an event, after the last event."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Abort the stream. This is idempotent, and a later read raises A2AConnectionError."""


class EventConnection(Connection):
    """An open stream of A2A events."""

    @abstractmethod
    async def read_events(self, timeout: float | None) -> list[ReceivedEvent] | None:
        """Return the next events, an empty list for a heartbeat, or None if the server ended the stream.

        An error is raised only after the events that precede it have been returned. A timeout or a cancellation
        loses nothing and leaves the connection usable. Idle time accumulates across cancelled reads, so that a
        caller who polls with short waits still detects a dead connection.

        Raises:
            A2ATimeoutError: If nothing arrives for `timeout` seconds.
            A2AConnectionError: If the connection fails.
            A2AError: If the server sends an error, or an event that is invalid or too large.
        """

    def get_unusable_content(self) -> str:
        """Return the start of the stream for an error message, if it had content but no event."""
        return ""


class EmptyStream(NamedTuple):
    """The server has no events after `Last-Event-ID` and expects none: HTTP status 204."""

    resume_confirmed: bool


type StreamResult = EventConnection | EmptyStream | Task | Message
"""The result of opening a stream. Some servers respond with a task or a message, as they would to a unary call."""


class Transport(ABC):
    """Performs the operations of one client call on `endpoint`. Its methods raise only A2AError."""

    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self.endpoint = endpoint
        self.options = options

    @abstractmethod
    async def call_operation[Reply](
        self, operation: Operation[Reply], request: Request, timeout: float | None, headers: Headers = NO_HEADERS
    ) -> Reply:
        """Perform a unary operation within `timeout` seconds, sending `headers` in addition to the standard ones."""

    @abstractmethod
    async def open_stream(
        self, operation: Operation[Any], request: Request, timeout: float | None, headers: Headers, *, resume: bool
    ) -> StreamResult:
        """Start a streaming operation.

        Args:
            operation: `SEND_STREAMING` or `SUBSCRIBE`.
            request: Its parameters.
            timeout: The limit, in seconds, for the start of the response.
            headers: Additional headers, such as `Idempotency-Key` or `Last-Event-ID`.
            resume: Whether to activate the resume extension.
        """

    async def fetch_extended_card(self) -> tuple[AgentCard, dict[str, Any]]:
        """Return the extended card, and the JSON document that its signatures cover."""
        card = await self.call_operation(GET_EXTENDED_CARD, Request(), self.options.timeout)
        return card, msgspec.to_builtins(card)

    def set_tenant(self, request: Request) -> None:
        """Name the tenant in `request`, or raise UnsupportedOperationError if the protocol cannot."""
        if self.endpoint.version == "1.0":
            request.tenant = self.options.tenant or self.endpoint.tenant
        elif self.options.tenant:
            raise UnsupportedOperationError(f"The protocol {self.endpoint.version!r} has no tenants")

    def build_headers(self, headers: Headers, *, resume: bool = False) -> dict[str, str]:
        """Return `headers` with the version and the extensions added. Credentials are not included."""
        version = self.endpoint.version
        all_headers = dict(headers)
        if version != "plain":
            all_headers["A2A-Version"] = version
        if extensions := [*self.options.extensions, RESUME_EXTENSION] if resume else self.options.extensions:
            all_headers["A2A-Extensions"] = ", ".join(extensions)
            if version == "0.3":
                all_headers["X-A2A-Extensions"] = all_headers["A2A-Extensions"]
        return all_headers

    def record_response(self, response_headers: Headers) -> None:
        """Update `endpoint` from the headers of a successful response."""
        self.endpoint.jsonrpc_url = None
        if self.endpoint.supports_idempotency:
            self.endpoint.store_id = response_headers.get(STORE_ID_HEADER, self.endpoint.store_id)

    def annotate_error(self, error: A2AError) -> None:
        """Add to a failed request's `error` what the card says about its likely cause."""
        endpoint = self.endpoint
        if isinstance(error, HTTPStatusError) and error.status == 401:
            if endpoint.card and endpoint.card.security_schemes:
                error.add_detail(f"The agent's card asks for {_describe_security_schemes(endpoint.card):.300}")
        elif is_missing_route(error) or (was_never_sent(error) and not isinstance(error, AuthTokenError)):
            if endpoint.is_cross_origin:
                error.hint = Hint("endpoint", None, "That address is from the agent's card; if it is wrong")
            elif endpoint.missing_card_reason:
                error.add_detail(f"{endpoint.missing_card_reason}, so the agent was called without one")


def is_resume_confirmed(response_headers: Headers) -> bool:
    return RESUME_EXTENSION in response_headers.get("A2A-Extensions", "")


def _describe_security_schemes(card: AgentCard) -> str:
    descriptions = []
    for name, scheme in card.security_schemes.items():
        scheme_type, fields = next(iter(scheme.items()), ("", None))
        parameter = (fields.get("scheme") or fields.get("name")) if isinstance(fields, dict) else None
        description = f"{scheme_type.removesuffix('SecurityScheme')} {parameter or ''}".strip()
        descriptions.append(f"{name!r} ({repr(description)[1:-1]})")
    return " or ".join(descriptions)
