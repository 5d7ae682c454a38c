"""Error encoding and decoding, in the formats of JSON-RPC and google.rpc.Status."""

from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

from a2a_async import jsontext
from a2a_async.errors import (
    A2AError,
    HTTPStatusError,
    InternalError,
    InvalidParamsError,
    InvalidRequestError,
    ProtocolError,
    UnavailableError,
)

ERROR_INFO_TYPE = "type.googleapis.com/google.rpc.ErrorInfo"
ERROR_DOMAIN = "a2a-protocol.org"

_TYPES_BY_CODE = {error_type.code: error_type for error_type in ProtocolError.__subclasses__()}
_TYPES_BY_REASON = {error_type.reason: error_type for error_type in ProtocolError.__subclasses__()}
# Only A2A's own errors must have an ErrorInfo. For these two, google.rpc.Status needs only its `status`.
_TYPES_BY_RPC_STATUS = {"INTERNAL": InternalError, "INVALID_ARGUMENT": InvalidParamsError}
_REJECTION_RPC_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
_OTHER_RPC_STATUSES = {404: "NOT_FOUND", 408: "DEADLINE_EXCEEDED", 501: "UNIMPLEMENTED", 504: "DEADLINE_EXCEEDED"}
_MAX_EXCERPT_LENGTH = 500


class ErrorCodes(NamedTuple):
    """How each binding identifies one error. `rpc_status` is a google.rpc.Code name, `reason` an ErrorInfo reason."""

    http_status: int
    jsonrpc_code: int
    rpc_status: str
    reason: str

    def build_details(self) -> list[dict[str, Any]]:
        """Return the error's `details` array, which contains one ErrorInfo."""
        return [{"@type": ERROR_INFO_TYPE, "reason": self.reason, "domain": ERROR_DOMAIN}]


def get_error_codes(error: ProtocolError | HTTPStatusError) -> ErrorCodes:
    """Return the codes that identify `error` on each binding."""
    if isinstance(error, ProtocolError):
        return ErrorCodes(error.http_status, error.code, error.rpc_status, error.reason)
    status = error.status
    base_type = InternalError if status >= 500 else InvalidRequestError
    reason = _REJECTION_RPC_STATUSES.get(status) or HTTPStatus(status).name
    rpc_status = _REJECTION_RPC_STATUSES.get(status) or _OTHER_RPC_STATUSES.get(status, base_type.rpc_status)
    return ErrorCodes(status, base_type.code, rpc_status, reason)


def decode_error_value(value: Any) -> A2AError:
    """Return the error that `value`, an `error` member, describes: by its reason, else by its code or status."""
    if type(value) is not dict:
        return ProtocolError(format_excerpt(str(value)))
    message = format_excerpt(str(value.get("message") or value))
    details = value.get("data") or value.get("details")
    reason = _find_reason(details)
    if reason == _REJECTION_RPC_STATUSES[503]:
        return UnavailableError(message)
    code = value["code"] if type(value.get("code")) is int else 0
    fallback_type = ProtocolError if reason else _TYPES_BY_RPC_STATUS.get(str(value.get("status")), ProtocolError)
    error = (_TYPES_BY_REASON.get(reason) or _TYPES_BY_CODE.get(code, fallback_type))(message)
    error.data = details
    if code < 0:
        error.code = code
    return error


def decode_error_text(data: bytes) -> A2AError:
    """Return the error in `data`, a response body or an SSE frame that is known to be one. It need not be JSON."""
    value: Any = data[: 4 * _MAX_EXCERPT_LENGTH].decode(errors="replace")
    with suppress(ValueError):
        value = jsontext.decode(data)
    return decode_error_value(value.get("error") or value if type(value) is dict else value)


def decode_error_response(status: int, body: bytes, retry_after: float | None) -> A2AError:
    """Return the error for a response with the failure `status`, `body` and `retry_after` seconds."""
    error = decode_error_text(body)
    is_transport_error = status in _REJECTION_RPC_STATUSES or status in (408, 502, 504)
    if type(error) in _TYPES_BY_CODE.values() and not is_transport_error:
        return error
    body_prefix = body[:_MAX_EXCERPT_LENGTH].decode(errors="replace")
    message = f"HTTP {status}: {str(error).removeprefix(f'{status}: ')}" if body else f"HTTP {status}"
    if status == 503:
        return UnavailableError(message, body=body_prefix, retry_after=retry_after)
    return HTTPStatusError(message, status, body=body_prefix, retry_after=retry_after)


def format_excerpt(text: str) -> str:
    """Truncate a peer's `text` and escape its control characters, for one line of a log or a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:_MAX_EXCERPT_LENGTH])


def _find_reason(details: object) -> str:
    entries = details if type(details) is list else [details]
    return next((str(entry["reason"]) for entry in entries if type(entry) is dict and "reason" in entry), "")
