"""A2A 1.0 over JSON-RPC."""

from codecs import BOM_UTF8
from itertools import count
from typing import Any

import msgspec
from msgspec import Raw

from a2a_async import jsontext
from a2a_async.errors import (
    ContentTypeNotSupportedError,
    HTTPStatusError,
    InvalidParamsError,
    InvalidRequestError,
    JSONParseError,
    ProtocolError,
)
from a2a_async.model import Model, Request, StreamResponse, TaskEvent
from a2a_async.wire import decoding
from a2a_async.wire import errors as wire_errors
from a2a_async.wire.codec import Codec, EncodedRequest
from a2a_async.wire.operations import Operation

_MAX_ID_BYTES = 256  # A stream repeats the id in every event.
_ABSENT = Raw()
_NULL = Raw(b"null")


class Envelope(msgspec.Struct):
    """A JSON-RPC request or response, with its payload still unparsed."""

    jsonrpc: Any = None
    id: Raw = Raw(b"null")
    method: Any = None
    params: Raw = Raw(b"{}")
    result: Raw = _ABSENT
    error: Any = None


class Result[T](Model):
    """A well-formed success response, which one typed pass can decode."""

    jsonrpc: str
    id: int | str
    result: T


_decode_envelope = msgspec.json.Decoder(Envelope).decode
_decode_event = msgspec.json.Decoder(Result[StreamResponse]).decode


def read_envelope(body: bytes) -> Envelope:
    """Parse the envelope of the request `body`, leaving `params` unparsed.

    Raises:
        JSONParseError: `body` is not JSON.
        InvalidRequestError: `body` is not one object, or its `id` is invalid.
    """
    try:
        envelope = _decode_envelope(body.removeprefix(BOM_UTF8))
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"The request must be one JSON-RPC object: {error}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise JSONParseError(f"The request is not JSON: {error}") from None
    call_id = bytes(envelope.id)
    if len(call_id) > _MAX_ID_BYTES or call_id[0] in b"[{tf":
        raise InvalidRequestError(f"`id` must be a number or a string of at most {_MAX_ID_BYTES} bytes")
    if not call_id.isascii():
        try:
            envelope.id = Raw(jsontext.encode(jsontext.decode(call_id)))
        except ValueError as error:
            raise JSONParseError(f"The request is not JSON: {error}") from None
    return envelope


class JsonRpc(Codec):
    """The codec of A2A 1.0 over JSON-RPC."""

    _call_ids = count(1)

    def get_method(self, operation: Operation[Any]) -> str | None:
        """Return the method name of `operation`, or None if this version lacks it."""
        return operation.method

    def select_dialect(self, params: Raw) -> JsonRpc:
        """Return the codec for the response to a request with `params`."""
        return self

    def write_request(self, operation: Operation[Any], request: Request) -> EncodedRequest:
        return self._build_request(operation.method, request)

    def read_event(self, name: bytes, data: bytes) -> TaskEvent | None:
        if name != b"error":
            try:
                return self._read_common_event(data)
            except msgspec.DecodeError, ValueError, RecursionError:
                pass
        return super().read_event(name, data)

    def read_request(self, operation: Operation[Any], params: Raw) -> Request:
        """Decode `params` as the request of `operation`.

        Raises:
            InvalidParamsError: `params` does not match the request's schema.
        """
        try:
            return decoding.decode(b"{}" if params == _NULL else params, operation.request_type)
        except ValueError as error:
            raise InvalidParamsError(f"Invalid params: {error}") from None

    def write_error(self, error: ProtocolError | HTTPStatusError, call_id: bytes) -> tuple[int, bytes]:
        codes = wire_errors.get_error_codes(error)
        code = ContentTypeNotSupportedError.code if codes.http_status == 415 else codes.jsonrpc_code
        fields = {"code": code, "message": str(error), "data": codes.build_details()}
        body = jsontext.encode({"jsonrpc": "2.0", "id": Raw(call_id), "error": fields})
        return 200 if isinstance(error, ProtocolError) else codes.http_status, body

    def build_envelope(self, call_id: bytes) -> tuple[bytes, bytes]:
        return b'{"jsonrpc":"2.0","id":%b,"result":' % call_id, b"}"

    def _build_request(self, method: str, params: object) -> EncodedRequest:
        call = {"jsonrpc": "2.0", "id": next(self._call_ids), "method": method, "params": params}
        return EncodedRequest("POST", "", jsontext.encode_checked(call))

    def _read_common_event(self, data: bytes) -> TaskEvent | None:
        """Decode a well-formed event in one typed pass, and raise for any other `data`."""
        response = _decode_event(data).result
        return response.artifact_update or response.event

    def _extract_payload(self, body: bytes) -> bytes | Raw:
        try:
            envelope = _decode_envelope(body.removeprefix(BOM_UTF8))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(error) from None
        if envelope.error is not None:
            raise wire_errors.decode_error_value(envelope.error)
        return envelope.result or body  # Some servers omit the envelope of events.
