"""Encodes and decodes the requests, responses and events of the gRPC binding."""

from typing import Any, NamedTuple

from a2a_async import jsontext
from a2a_async.errors import (
    EncodingError,
    HTTPStatusError,
    InvalidAgentResponseError,
    InvalidParamsError,
    UnsupportedOperationError,
    require_extra,
)
from a2a_async.model import AgentCard, Request, StreamResponse, TaskEvent
from a2a_async.wire import cards, decoding, protojson_v03
from a2a_async.wire.codec import ServerEvent, to_response, to_stream_response
from a2a_async.wire.grpc import schema_v03, schema_v1
from a2a_async.wire.grpc.descriptors import POOL, SERVICE_NAME, Field, get_message_class, register_package
from a2a_async.wire.grpc.messages import build_message, read_message
from a2a_async.wire.grpc.structure import exceeds_field_count
from a2a_async.wire.operations import GET_EXTENDED_CARD, SUBSCRIBE, Operation

with require_extra("grpc"):
    from google.protobuf.message import DecodeError

# The fields that the resume extension appends to a StreamResponse. gRPC has no metadata per message for an event's id,
# and its fixed cost per message is many times that of an event.
register_package(
    "a2a_async.resume", {"Extension": [Field(2046, "next_events", "bytes", "repeated"), Field(2047, "event_id")]}
)
_Extension = get_message_class("a2a_async.resume.Extension")

MAX_PACKED_SIZE = 16 * 1024
"""The size limit of a message with several events, in bytes."""

PACKED_EVENT_OVERHEAD = 4
"""The bytes that `pack_events` adds to an event, at most: a tag and a length."""

EMPTY_STREAM_KEY = "a2a-empty-stream"
"""Initial metadata that says, like HTTP status 204, that no event follows `last-event-id` and none is expected."""

HEARTBEAT = b""
"""An empty StreamResponse. Only a caller that activated the resume extension gets it."""


class Rpc(NamedTuple):
    """The HTTP/2 path of an operation, and the classes of its messages."""

    path: str
    request_class: Any
    response_class: Any


class GrpcCodec:
    """The codec of A2A 1.0 over gRPC. `rpcs` has an entry for each operation that the version supports."""

    version = "1.0"
    _schema: Any = schema_v1

    def __init__(self) -> None:
        schema = self._schema
        register_package(schema.PACKAGE, schema.MESSAGES, schema.ENUMS, list(schema.METHODS.values()))
        self.service_name = f"{schema.PACKAGE}.{SERVICE_NAME}"
        self.rpcs = {operation: self._build_rpc(method.name) for operation, method in schema.METHODS.items()}
        self._event_class = self.rpcs[SUBSCRIBE].response_class

    def write_request(self, operation: Operation[Any], request: Request) -> bytes:
        """Serialize `request` for `operation`.

        Raises:
            EncodingError: `request` contains a value that protobuf cannot represent.
            UnsupportedOperationError: This version of A2A lacks `operation`.
        """
        if operation not in self.rpcs:
            raise UnsupportedOperationError(f"A2A {self.version} has no {operation.method}")
        return _serialize_message(self.rpcs[operation].request_class, self._convert_request(request))

    def read_reply[Reply](self, operation: Operation[Reply], data: bytes) -> Reply:
        """Decode `data` as the response of `operation`.

        Raises:
            InvalidAgentResponseError: `data` cannot be decoded.
        """
        return self._decode_response(self.rpcs[operation].response_class, data, operation.reply_type)

    def read_card_document(self, data: bytes) -> dict[str, Any]:
        """Return the ProtoJSON of `data`, an AgentCard that `read_reply` has accepted."""
        return read_message(self.rpcs[GET_EXTENDED_CARD].response_class.FromString(data))

    def read_event(self, data: bytes) -> TaskEvent | None:
        """Decode the StreamResponse `data`; None if it is a heartbeat. Raises as `read_reply` does."""
        return self._decode_response(self._event_class, data, StreamResponse).event

    def read_request(self, operation: Operation[Any], data: bytes, max_field_count: int) -> Request:
        """Decode `data` as the request of `operation`.

        Raises:
            InvalidParamsError: `data` cannot be decoded.
            HTTPStatusError: 413, if `data` has more than `max_field_count` fields.
        """
        request_class = self.rpcs[operation].request_class
        try:
            if exceeds_field_count(request_class.DESCRIPTOR, data, max_field_count):
                raise HTTPStatusError(f"The request has more fields than max_request_values ({max_field_count})", 413)
            return self._read_request(operation.request_type, read_message(request_class.FromString(data)))
        except (DecodeError, ValueError) as error:
            raise InvalidParamsError(f"Invalid parameters: {error}") from None

    def write_reply(self, operation: Operation[Any], reply: object) -> bytes:
        """Serialize `reply`, the result of `operation`.

        Raises:
            EncodingError: `reply` contains a value that protobuf cannot represent.
        """
        return _serialize_message(
            self.rpcs[operation].response_class, self._convert_response(to_response(operation, reply))
        )

    def write_event(self, event: ServerEvent) -> bytes:
        """Serialize `event` as a StreamResponse. Raises as `write_reply` does."""
        return _serialize_message(self._event_class, self._convert_response(to_stream_response(event)))

    def _build_rpc(self, name: str) -> Rpc:
        method = POOL.FindServiceByName(self.service_name).methods_by_name[name]
        request_class = get_message_class(method.input_type.full_name)
        response_class = get_message_class(method.output_type.full_name)
        return Rpc(f"/{self.service_name}/{name}", request_class, response_class)

    def _decode_response[Reply](self, message_class: Any, data: bytes, target_type: type[Reply]) -> Reply:
        try:
            return self._read_response(target_type, read_message(message_class.FromString(data)))
        except (DecodeError, ValueError) as error:
            raise InvalidAgentResponseError(f"The agent's gRPC response cannot be decoded: {error}") from None

    def _convert_request(self, request: Request) -> object:
        return request

    def _convert_response(self, response: object) -> object:
        return response

    def _read_request(self, request_type: type[Request], fields: dict[str, Any]) -> Request:
        return decoding.convert(fields, request_type)

    def _read_response[Reply](self, response_type: type[Reply], fields: dict[str, Any]) -> Reply:
        return decoding.convert(fields, response_type)


class GrpcCodecV03(GrpcCodec):
    """The codec of A2A 0.3 over gRPC."""

    version = "0.3"
    _schema = schema_v03

    def _convert_request(self, request: Request) -> object:
        return protojson_v03.write_request(request)

    def _convert_response(self, response: object) -> object:
        if not isinstance(response, AgentCard):
            return protojson_v03.write_response(response)
        document = cards.write_card(response, plain_url=None)
        for owner in (document, *document["skills"]):
            owner["security"] = owner.get("securityRequirements", [])
        return document

    def _read_request(self, request_type: type[Request], fields: dict[str, Any]) -> Request:
        return decoding.convert_document(protojson_v03.read_request(request_type, fields), request_type)

    def _read_response[Reply](self, response_type: type[Reply], fields: dict[str, Any]) -> Reply:
        return decoding.convert_document(protojson_v03.read_response(response_type, fields), response_type)


def write_event_id(event_id: str) -> bytes:
    """Return the bytes that add `event_id` to a serialized StreamResponse when they are appended to it."""
    data: bytes = _Extension(event_id=event_id).SerializeToString()
    return data


def read_event_id(data: bytes) -> str | None:
    """Return the event id in `data`, a valid serialized StreamResponse, or None if it has none."""
    return _Extension.FromString(data).event_id or None


def pack_events(events: list[bytes]) -> bytes:
    """Return one StreamResponse that carries all the serialized `events`."""
    if len(events) == 1:
        return events[0]
    next_events: bytes = _Extension(next_events=events[1:]).SerializeToString()
    return events[0] + next_events


def unpack_events(data: bytes) -> list[bytes]:
    """Return the serialized events in the StreamResponse `data`. Invalid `data` is left for `read_event` to reject."""
    try:
        message = _Extension.FromString(data)
    except DecodeError:
        return [data]
    if not (next_events := message.next_events[:]):
        return [data]
    message.ClearField("next_events")
    return [message.SerializeToString(), *next_events]


def _serialize_message(message_class: Any, value: object) -> bytes:
    try:
        message = build_message(message_class, jsontext.to_builtins(value))
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise EncodingError(f"The {message_class.DESCRIPTOR.name} cannot be sent over gRPC: {error}") from None
    data: bytes = message.SerializeToString()
    return data
