"""Converts between this package's errors and gRPC statuses with google.rpc.Status details."""

from contextlib import suppress
from math import ceil
from typing import Any, NamedTuple

from a2a_async.errors import (
    A2AError,
    HTTPStatusError,
    InternalError,
    InvalidParamsError,
    MethodNotFoundError,
    ProtocolError,
    TaskNotFoundError,
    UnavailableError,
    UnsupportedOperationError,
    VersionNotSupportedError,
    require_extra,
)
from a2a_async.wire import errors as wire_errors
from a2a_async.wire.grpc.descriptors import Field, get_message_class, register_package

with require_extra("grpc"):
    from google.protobuf.message import DecodeError
    from grpc import StatusCode

DETAILS_KEY = "grpc-status-details-bin"

register_package(
    "google.rpc",
    {
        "Status": [
            Field(1, "code", "int32"),
            Field(2, "message"),
            Field(3, "details", ".google.protobuf.Any", "repeated"),
        ],
        "ErrorInfo": [Field(1, "reason"), Field(2, "domain"), Field(3, "metadata", "string", "map")],
        "RetryInfo": [Field(1, "retry_delay", ".google.protobuf.Duration")],
    },
)
_Status = get_message_class("google.rpc.Status")
_ErrorInfo = get_message_class("google.rpc.ErrorInfo")
_RetryInfo = get_message_class("google.rpc.RetryInfo")

_MAX_MESSAGE_BYTES = 1024  # The message is sent twice, once percent-encoded, and clients accept 8 KiB of metadata.
_HTTP_STATUS_KEY = "httpStatus"  # RESOURCE_EXHAUSTED alone does not say whether a retry can succeed.
_HTTP_STATUSES = {
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNAVAILABLE: 503,
}
_ERROR_TYPES_BY_CODE = {
    StatusCode.INVALID_ARGUMENT: InvalidParamsError,
    StatusCode.NOT_FOUND: TaskNotFoundError,
    StatusCode.FAILED_PRECONDITION: UnsupportedOperationError,
    StatusCode.UNIMPLEMENTED: MethodNotFoundError,
}
# a2a-sdk 0.3 sends no details, and starts the message with the name of the error's class.
_ERROR_TYPES_BY_NAME = {error_type.__name__: error_type for error_type in ProtocolError.__subclasses__()}


class Status(NamedTuple):
    """The end of a failed call. `details` is a serialized google.rpc.Status, or empty."""

    code: StatusCode
    message: str
    details: bytes


def encode_error(error: ProtocolError | HTTPStatusError) -> Status:
    """Return the status for `error`, with an ErrorInfo and, if it has `retry_after`, a RetryInfo."""
    codes = wire_errors.get_error_codes(error)
    # gRPC itself reports a version whose service is not registered as UNIMPLEMENTED, and so does A2A 1.0.0.
    code = StatusCode.UNIMPLEMENTED if isinstance(error, VersionNotSupportedError) else StatusCode[codes.rpc_status]
    message = str(error).encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    status = _Status(code=code.value[0], message=message)
    info = _ErrorInfo(reason=codes.reason, domain=wire_errors.ERROR_DOMAIN)
    if isinstance(error, HTTPStatusError):
        info.metadata[_HTTP_STATUS_KEY] = str(error.status)
    status.details.add().Pack(info)
    if isinstance(error, HTTPStatusError) and error.retry_after:
        status.details.add().Pack(_RetryInfo(retry_delay={"seconds": ceil(error.retry_after)}))
    return Status(code, message, status.SerializeToString())


def decode_error(status: Status) -> A2AError:
    """Return the error that a server reported with `status`: by its ErrorInfo, else by its message or code."""
    info = _find_detail(status.details, _ErrorInfo)
    message = wire_errors.format_excerpt(status.message) or status.code.name
    declared_status = info.metadata.get(_HTTP_STATUS_KEY, "")
    if http_status := int(declared_status[:3]) if declared_status.isdecimal() else _HTTP_STATUSES.get(status.code):
        return _build_rejection(f"{status.code.name}: {message}", http_status, status.details)
    if info.reason:
        details = [{"@type": wire_errors.ERROR_INFO_TYPE, "reason": info.reason, "domain": info.domain}]
        return wire_errors.decode_error_value({"message": status.message or message, "details": details})
    name, _, description = message.partition(": ")
    if error_type := _ERROR_TYPES_BY_NAME.get(name):
        return error_type(description)
    return _ERROR_TYPES_BY_CODE.get(status.code, InternalError)(message)


def _build_rejection(message: str, http_status: int, details: bytes) -> HTTPStatusError:
    retry_after = _find_detail(details, _RetryInfo).retry_delay.ToMilliseconds() / 1000 or None
    if http_status == 503:
        return UnavailableError(message, retry_after=retry_after)
    return HTTPStatusError(message, http_status, retry_after=retry_after)


def _find_detail(details: bytes, detail_class: Any) -> Any:
    """Return the first `detail_class` message in the serialized google.rpc.Status `details`, or an empty one."""
    with suppress(DecodeError):
        for packed in _Status.FromString(details).details:
            if packed.Is(detail_class.DESCRIPTOR):
                return detail_class.FromString(packed.value)
    return detail_class()
