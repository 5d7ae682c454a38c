"""The interface of an HTTP protocol's codec, with the default implementation for the A2A bindings."""

from abc import ABC, abstractmethod
from io import BytesIO
from typing import Any, NamedTuple

from msgspec import Raw

from a2a_async import jsontext
from a2a_async.errors import A2AError, HTTPStatusError, InvalidAgentResponseError, ProtocolError
from a2a_async.model import Message, Request, Snapshot, StreamResponse, TaskEvent, Update
from a2a_async.wire import decoding
from a2a_async.wire import errors as wire_errors
from a2a_async.wire.operations import Operation

type ServerEvent = Snapshot | Message | Update
"""An event on the server. A task is a `Snapshot`, because the plain protocol exposes more than `Task` contains."""


class EncodedRequest(NamedTuple):
    """An HTTP request. `path` is percent-encoded, and relative to the interface's URL."""

    method: str
    path: str
    body: bytes | None


class Codec(ABC):
    """Encodes and decodes one protocol. The client's methods come first, then the server's."""

    version = "1.0"
    uses_v1_json = True  # True if an event's payload is the A2A 1.0 JSON of its StreamResponse.

    @abstractmethod
    def write_request(self, operation: Operation[Any], request: Request) -> EncodedRequest:
        """Encode `request` as an HTTP request for `operation`.

        Raises:
            EncodingError: `request` contains a value that is not JSON.
            ProtocolError: The protocol cannot express `operation` or `request`.
        """

    def read_reply[Reply](self, operation: Operation[Reply], body: bytes) -> Reply:
        """Decode `body` as the response of `operation`.

        Raises:
            A2AError: The error that `body` describes.
            InvalidAgentResponseError: `body` cannot be decoded.
        """
        return self._decode_payload(body, operation.reply_type)

    def read_event(self, name: bytes, data: bytes) -> TaskEvent | None:
        """Decode the SSE frame `name` with `data`; None if it is no A2A event. Raises as `read_reply` does."""
        if name == b"error":
            raise wire_errors.decode_error_text(data)
        try:
            return self._decode_payload(data, StreamResponse).event
        except InvalidAgentResponseError:
            # Keep-alives and `[DONE]` are safe to skip. Skipping an undecodable event would lose data.
            if data.lstrip().startswith(b"{") and name not in (b"ping", b"heartbeat"):
                raise
            return None

    def refine_error(self, error: A2AError) -> A2AError:
        """Return the error that this protocol means by `error`, which was decoded from a failed HTTP response."""
        return error

    def write_reply(self, operation: Operation[Any], reply: object) -> bytes:
        """Encode `reply`, the result of `operation`, without the envelope."""
        return jsontext.encode(to_response(operation, reply))

    def write_event(self, event: ServerEvent) -> tuple[str, object]:
        """Return the SSE event name, which may be empty, and the data for `event`."""
        return "", to_stream_response(event)

    def write_error(self, error: ProtocolError | HTTPStatusError, call_id: bytes) -> tuple[int, bytes]:
        """Return the HTTP status and the body for `error`. `call_id` is the JSON of a JSON-RPC request's id."""
        codes = wire_errors.get_error_codes(error)
        fields = {"code": codes.http_status, "status": codes.rpc_status, "message": str(error)}
        return codes.http_status, jsontext.encode({"error": fields | {"details": codes.build_details()}})

    def build_envelope(self, call_id: bytes) -> tuple[bytes, bytes]:
        """Return the prefix and the suffix of a response or an event for the request `call_id`."""
        return b"", b""

    def _extract_payload(self, body: bytes) -> bytes | Raw:
        return body

    def _decode_payload[Reply](self, body: bytes, target_type: type[Reply]) -> Reply:
        try:
            return decoding.decode(self._extract_payload(body), target_type)
        except ValueError as error:
            raise build_decode_error(body, error) from None


def to_stream_response(event: ServerEvent) -> StreamResponse:
    """Return the A2A 1.0 envelope of `event`."""
    return StreamResponse(task=event.task) if isinstance(event, Snapshot) else StreamResponse.from_event(event)


def to_response(operation: Operation[Any], result: Any) -> Any:
    """Convert `result`, which the service returned for `operation`, to the operation's response type."""
    if operation.reply_type is StreamResponse:
        return to_stream_response(result)
    return result.task if isinstance(result, Snapshot) else result


def wrap_body(body: bytes) -> bytes | BytesIO:
    """Wrap a `body` over 1 MiB in a file object, which aiohttp sends in chunks and without a warning."""
    return BytesIO(body) if len(body) > 2**20 else body


def build_decode_error(body: bytes, cause: object) -> InvalidAgentResponseError:
    """Return the error for a response `body` that cannot be decoded because of `cause`."""
    prefix = wire_errors.format_excerpt(body[:200].decode(errors="replace"))
    return InvalidAgentResponseError(f"The agent's reply cannot be read ({cause}). It begins: {prefix}")


def omit_none(**fields: object) -> dict[str, object]:
    """Return the `fields` that are not None. Encoded payloads contain no nulls."""
    return {name: value for name, value in fields.items() if value is not None}
