"""The JSON-RPC endpoint: single calls, notifications and batches, in A2A 1.0 and 0.3."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from a2a_async.errors import (
    HTTPStatusError,
    InvalidRequestError,
    JSONParseError,
    MethodNotFoundError,
    ProtocolError,
    UnsupportedOperationError,
    VersionNotSupportedError,
)
from a2a_async.model import Request
from a2a_async.server.http.handler import NULL_ID, OperationHandler, get_requested_version
from a2a_async.server.http.messages import HttpRequest, HttpResponse
from a2a_async.server.http.replies import ReplyPiece, build_error_response, build_json_response
from a2a_async.server.request import CallContext, check_version
from a2a_async.sse.frames import encode_frame
from a2a_async.sse.stream import SSE_HEADERS
from a2a_async.wire import JSONRPC, JsonRpc
from a2a_async.wire.jsonrpc import Envelope, read_envelope
from a2a_async.wire.operations import OPERATIONS, Operation

_BATCH_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?=\[)")
_ABSENT_ID = Envelope().id  # Unlike an explicit null, a missing id decodes to this very object.
_OPERATIONS_BY_METHOD = {
    name: operation for operation in OPERATIONS for name in (operation.method, operation.v03_method)
}

_decode_batch = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _CallState:
    """What is known of one call so far, which determines how its error is reported."""

    __slots__ = ("call_id", "codec", "is_notification", "operation")

    def __init__(self) -> None:
        self.codec: JsonRpc = JSONRPC
        self.call_id = NULL_ID
        self.is_notification = False
        self.operation: Operation[Any] | None = None


class JsonRpcHandler:
    """Handles the JSON-RPC route.

    Args:
        operations: Runs the decoded calls.
        codecs: The JSON-RPC versions to serve.
        max_batch_size: The maximum number of calls in one request.
    """

    def __init__(self, operations: OperationHandler, codecs: Sequence[JsonRpc], max_batch_size: int) -> None:
        self._operations = operations
        self._service = operations.service
        self._max_batch_size = max_batch_size
        self._versions = [codec.version for codec in codecs]
        self._methods = {
            method: (codec, operation)
            for codec in codecs
            for operation in OPERATIONS
            if (method := codec.get_method(operation))
        }

    async def handle_request(self, request: HttpRequest) -> HttpResponse | None:
        """Handle one call or a batch."""
        call = await self._operations.authorize_request(request)
        state = _CallState()
        try:
            body = await self._operations.transfers.read_json_body(request)
            if not body.startswith(b"{") and (batch_start := _BATCH_START.match(body)):
                return await self._handle_batch(request, call, body[batch_start.end() :])
            operation, params = self._decode_call(request, body, state, call)
            del body  # A long call must not keep its encoded parameters in memory.
            if state.is_notification:
                await self._run_notification(operation, call, params)
                return HttpResponse(204)
            if operation.is_streaming:
                return await self._operations.stream_events(
                    request, state.codec, state.call_id, operation, call, params
                )
            reply = await self._operations.encode_reply(state.codec, state.call_id, operation, call, params)
        except Exception as error:
            if request.is_host_exception(error):
                raise
            return self._build_error_response(request, state, self._service.to_public_error(error))
        return build_json_response(request, 200, reply, state.codec)

    def _decode_call(
        self, request: HttpRequest, body: bytes, state: _CallState, call: CallContext
    ) -> tuple[Operation[Any], Request]:
        """Decode `body`, recording each finding in `state`, and set the version of `call`."""
        envelope = read_envelope(body)
        state.call_id = bytes(envelope.id)
        if envelope.jsonrpc != "2.0" or not isinstance(envelope.method, str):
            raise InvalidRequestError('A request requires `"jsonrpc": "2.0"` and a `method` that is a string')
        state.is_notification = envelope.id is _ABSENT_ID
        state.operation = _OPERATIONS_BY_METHOD.get(envelope.method)
        check_version(get_requested_version(request), self._versions)
        if envelope.method not in self._methods:
            raise self._build_method_error(envelope.method)
        # The method name determines the version, because many clients omit the header or send a wrong one.
        codec, operation = self._methods[envelope.method]
        state.codec = codec.select_dialect(envelope.params)
        call.version = state.codec.version
        return operation, codec.read_request(operation, envelope.params)

    def _build_method_error(self, method: str) -> ProtocolError:
        if method in _OPERATIONS_BY_METHOD:
            return VersionNotSupportedError(f"This agent supports only A2A {', '.join(self._versions)}")
        return MethodNotFoundError(f"There is no method {method!r:.100}")

    def _build_error_response(
        self, request: HttpRequest, state: _CallState, error: ProtocolError | HTTPStatusError
    ) -> HttpResponse:
        if isinstance(error, ProtocolError):
            if state.is_notification:
                return HttpResponse(204)
            if state.operation and state.operation.is_streaming and isinstance(error, UnsupportedOperationError):
                # The conformance kit requires JSON here. With a failure status, SSE-only clients report it too.
                _, body = state.codec.write_error(error, state.call_id)
                return build_json_response(request, error.http_status, [body], state.codec)
            if _expects_event_stream(request, state.operation):
                # A client that parses only SSE would read a JSON body as an empty, successful stream.
                status, body = state.codec.write_error(error, state.call_id)
                request.response_headers.update(SSE_HEADERS)
                return HttpResponse(status, encode_frame("error", body.decode()))
        return build_error_response(self._service, request, error, state.codec, state.call_id)

    async def _run_notification(self, operation: Operation[Any], call: CallContext, params: Request) -> None:
        if not operation.is_streaming:
            await self._service.call_operation(operation, call, params)
            return
        async with self._service.open_stream(operation, call, params) as source:
            if callable(source):
                await source()

    async def _handle_batch(self, request: HttpRequest, call: CallContext, body: bytes) -> HttpResponse:
        entries = enumerate(self._split_batch(body))
        replies = await asyncio.gather(*(self._run_batch_entry(request, call, *entry) for entry in entries))
        pieces = [piece for reply in replies if reply for piece in (b",", *reply)]
        if not pieces:
            return HttpResponse(204)
        return build_json_response(request, 200, [b"[", *pieces[1:], b"]"], JSONRPC)

    def _split_batch(self, body: bytes) -> list[msgspec.Raw]:
        try:
            entries = _decode_batch(body)
        except (msgspec.DecodeError, ValueError) as error:
            raise JSONParseError(f"The request is not JSON: {error}") from None
        if not 1 <= len(entries) <= self._max_batch_size:
            raise InvalidRequestError(
                f"A batch must have from 1 to max_batch_size ({self._max_batch_size}) calls, not {len(entries)}"
            )
        return entries

    async def _run_batch_entry(
        self, request: HttpRequest, batch_call: CallContext, index: int, entry: msgspec.Raw
    ) -> Sequence[ReplyPiece]:
        """Return the reply to one call of a batch, which is empty for a notification."""
        state = _CallState()
        key = batch_call.idempotency_key
        call = replace(batch_call, idempotency_key=key and f"{key}/{index}" if index else key)
        try:
            operation, params = self._decode_call(request, bytes(entry), state, call)
            if index:  # The request itself paid for the first call.
                self._service.policy.check_rate_limit(request, call.caller)
            if state.is_notification:
                await self._run_notification(operation, call, params)
                return ()
            if operation.is_streaming:
                raise InvalidRequestError("A streaming method cannot be part of a batch")
            return await self._operations.encode_reply(state.codec, state.call_id, operation, call, params)
        except Exception as error:
            _, body = state.codec.write_error(self._service.to_public_error(error), state.call_id)
            return () if state.is_notification else (body,)


def _expects_event_stream(request: HttpRequest, operation: Operation[Any] | None) -> bool:
    """Return whether an error must be sent as an SSE frame. `operation` is None if the call was not recognized."""
    accepted_types = request.headers.get("Accept", "")
    accepts_events = "text/event-stream" in accepted_types
    accepts_json = "json" in accepted_types
    if operation is None:
        return accepts_events and not accepts_json
    return operation.is_streaming and (accepts_events or not accepts_json)
