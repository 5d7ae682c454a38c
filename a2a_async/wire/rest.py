"""A2A 1.0 over HTTP+JSON."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from a2a_async import jsontext
from a2a_async.errors import InvalidParamsError, InvalidRequestError, JSONParseError
from a2a_async.model import Request, TaskEvent
from a2a_async.wire import decoding
from a2a_async.wire import errors as wire_errors
from a2a_async.wire.codec import Codec, EncodedRequest
from a2a_async.wire.operations import Operation

_PATH_PARAMETER = re.compile(r"{(\w+)}")
_ERROR_PREFIX = re.compile(rb'\s*{\s*"error"\s*:\s*["{]')


class Rest(Codec):
    """The codec of A2A 1.0 over HTTP+JSON."""

    def get_route(self, operation: Operation[Any]) -> str | None:
        """Return the HTTP method and path template of `operation`, or None if this protocol lacks it."""
        return operation.rest_route

    def write_request(self, operation: Operation[Any], request: Request) -> EncodedRequest:
        method, path = operation.rest_route.split()
        if request.tenant:
            path = "/{tenant}" + path
        if "{" not in path and method == "POST":
            return EncodedRequest(method, path, jsontext.encode_checked(request))
        fields = jsontext.decode(jsontext.encode_checked(request))
        path = expand_path(path, fields)
        if method == "POST":
            return EncodedRequest(method, path, jsontext.encode(fields))
        return EncodedRequest(method, append_query(path, fields), None)

    def read_event(self, name: bytes, data: bytes) -> TaskEvent | None:
        event = super().read_event(name, data)
        if event is None and b'"error"' in data:
            raise wire_errors.decode_error_text(data)
        return event

    def read_request(self, operation: Operation[Any], fields: Mapping[str, str], body: bytes) -> Request:
        """Decode the request of `operation` from `body` and from `fields`, its query and path parameters.

        Raises:
            JSONParseError: `body` is not JSON.
            InvalidRequestError: `body` is not a JSON object.
            InvalidParamsError: The parameters do not match the request's schema.
        """
        try:
            return decoding.convert_document(
                self._merge_parameters(operation, fields, _parse_object(body)), operation.request_type
            )
        except ValueError as error:
            raise InvalidParamsError(f"Invalid parameters: {error}") from None

    def _merge_parameters(self, operation: Operation[Any], fields: Mapping[str, str], body: dict[str, Any]) -> object:
        return {**body, **fields}

    def _extract_payload(self, body: bytes) -> bytes | msgspec.Raw:
        if _ERROR_PREFIX.match(body):  # Some servers send an error with HTTP 200.
            raise wire_errors.decode_error_text(body)
        return body or b"{}"


def _parse_object(body: bytes) -> dict[str, Any]:
    try:
        value = jsontext.decode(body) if body else {}
    except ValueError as error:
        raise JSONParseError(f"The request is not JSON: {error}") from None
    if type(value) is not dict:
        raise InvalidRequestError("The request must be a JSON object")
    return value


def append_path(url: str, path: str) -> str:
    """Return `url` with the percent-encoded `path` appended to its path. The query is preserved."""
    parts = urlsplit(url)
    full_path = parts.path.rstrip("/") + path if path else parts.path or "/"
    return parts._replace(path=full_path, fragment="").geturl()


def append_query(path: str, fields: Mapping[str, object]) -> str:
    """Return `path` with `fields` as its query string."""
    query = urlencode({name: str(item).lower() if type(item) is bool else item for name, item in fields.items()})
    return f"{path}?{query}" if query else path


def expand_path(template: str, fields: dict[str, Any]) -> str:
    """Fill each `{name}` in `template` with one percent-encoded path segment, and remove that name from `fields`.

    Raises:
        InvalidParamsError: A value is empty, `.`, `..` or invalid Unicode.
    """
    return _PATH_PARAMETER.sub(lambda match: _quote_segment(fields.pop(match[1], "")), template)


def _quote_segment(value: str) -> str:
    if value in ("", ".", ".."):
        raise InvalidParamsError(f"{value!r} cannot be an id in a URL")
    try:
        return quote(value, safe="")
    except UnicodeEncodeError:
        raise InvalidParamsError(f"The id {value!r} is not valid Unicode") from None
