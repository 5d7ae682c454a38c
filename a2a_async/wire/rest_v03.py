"""A2A 0.3 over HTTP+JSON."""

from collections.abc import Mapping
from typing import Any

from a2a_async import jsontext
from a2a_async.errors import (
    A2AError,
    ContentTypeNotSupportedError,
    HTTPStatusError,
    InternalError,
    InvalidParamsError,
    InvalidRequestError,
    ProtocolError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from a2a_async.model import AgentCard, Request
from a2a_async.wire import cards, decoding, protojson_v03
from a2a_async.wire import errors as wire_errors
from a2a_async.wire.codec import EncodedRequest, ServerEvent, build_decode_error, to_response, to_stream_response
from a2a_async.wire.operations import GET_EXTENDED_CARD, LIST, Operation
from a2a_async.wire.rest import Rest, append_query, expand_path

_ROUTE_OVERRIDES = {LIST.method: None, GET_EXTENDED_CARD.method: "GET /v1/card"}

# a2a-sdk 0.3 identifies an error only by its HTTP status.
_ERROR_TYPES_BY_STATUS = {
    400: InvalidRequestError,
    404: TaskNotFoundError,
    409: TaskNotCancelableError,
    415: ContentTypeNotSupportedError,
    422: InvalidParamsError,
    500: InternalError,
    501: UnsupportedOperationError,
}


class RestV03(Rest):
    """The codec of A2A 0.3 over HTTP+JSON."""

    version = "0.3"
    uses_v1_json = False

    def get_route(self, operation: Operation[Any]) -> str | None:
        return _ROUTE_OVERRIDES.get(operation.method, operation.rest_route.replace(" ", " /v1"))

    def write_request(self, operation: Operation[Any], request: Request) -> EncodedRequest:
        route = self.get_route(operation)
        if route is None:
            raise UnsupportedOperationError(f"A2A 0.3 has no {operation.method}")
        method, template = route.split()
        path = expand_path(template, {"id": getattr(request, "id", ""), "taskId": getattr(request, "task_id", "")})
        fields = protojson_v03.write_request(request)
        if method == "POST":
            return EncodedRequest(method, path, jsontext.encode_checked(fields))
        query = {name: value for name, value in fields.items() if name not in ("name", "parent")}
        return EncodedRequest(method, append_query(path, query), None)

    def refine_error(self, error: A2AError) -> A2AError:
        if type(error) is HTTPStatusError and error.body.startswith('{"message":'):
            error_type = _ERROR_TYPES_BY_STATUS.get(error.status)
            return error_type(str(wire_errors.decode_error_text(error.body.encode()))) if error_type else error
        return error

    def write_reply(self, operation: Operation[Any], reply: object) -> bytes:
        if isinstance(reply, AgentCard):  # Unlike other responses, the card has the JSON-RPC schema.
            return jsontext.encode(cards.write_card(reply, plain_url=None))
        return jsontext.encode(protojson_v03.write_response(to_response(operation, reply)))

    def write_event(self, event: ServerEvent) -> tuple[str, object]:
        return "", protojson_v03.write_response(to_stream_response(event))

    def write_error(self, error: ProtocolError | HTTPStatusError, call_id: bytes) -> tuple[int, bytes]:
        codes = wire_errors.get_error_codes(error)
        fields = {"code": codes.jsonrpc_code, "message": str(error), "data": codes.build_details()}
        # The JavaScript SDK identifies the error by `code`, and a2a-sdk's 0.3 layer by `type`.
        return codes.http_status, jsontext.encode(fields | {"type": type(error).__name__})

    def _merge_parameters(self, operation: Operation[Any], fields: Mapping[str, str], body: dict[str, Any]) -> object:
        parameters = protojson_v03.read_request(
            operation.request_type, {**body, **fields, "parent": _build_name(fields)}
        )
        return {**parameters, "tenant": None}

    def _decode_payload[Reply](self, body: bytes, target_type: type[Reply]) -> Reply:
        try:
            value = jsontext.decode(bytes(self._extract_payload(body)))
            return decoding.convert_document(protojson_v03.read_response(target_type, value), target_type)
        except (ValueError, RecursionError) as error:
            raise build_decode_error(body, error) from None


def _build_name(fields: Mapping[str, str]) -> str:
    """Return the resource name for the path parameters in `fields`."""
    if "taskId" in fields:
        return f"tasks/{fields['taskId']}/pushNotificationConfigs/{fields.get('id', '')}"
    return f"tasks/{fields.get('id', '')}"
