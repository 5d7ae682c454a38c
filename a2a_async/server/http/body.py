"""Validates a JSON request body against the server's limits, before any value is decoded."""

from a2a_async import jsontext
from a2a_async.errors import HTTPStatusError, InvalidRequestError
from a2a_async.server.http.messages import JSON_MEDIA_TYPE, HttpRequest
from a2a_async.server.limits import Limits

_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'",[{'))


def check_media_type(request: HttpRequest) -> None:
    """Raise HTTPStatusError (415) unless the body is declared as JSON.

    A browser sends any other type across origins without a preflight request, so this check prevents CSRF.
    """
    media_type = request.headers.get("Content-Type", "")
    if media_type != JSON_MEDIA_TYPE and not media_type.partition(";")[0].strip().lower().endswith(("/json", "+json")):
        raise HTTPStatusError(f"The Content-Type must be application/json, not {media_type!r:.100}", 415)


def check_body_size(size: int, limits: Limits) -> None:
    """Raise HTTPStatusError (413) if `size` exceeds `max_request_size`."""
    if size > limits.max_request_size:
        raise HTTPStatusError(f"The request exceeds max_request_size ({limits.max_request_size} bytes)", 413)


def check_json_structure(body: bytes, limits: Limits) -> None:
    """Check the JSON text `body` against the limits that bound the memory of its decoded values.

    Raises:
        HTTPStatusError: 413 if it exceeds `max_request_values`.
        InvalidRequestError: If it exceeds `max_depth`.
    """
    if len(body) > limits.max_request_values and _exceeds_value_count(body, limits.max_request_values):
        raise HTTPStatusError(
            f"The request has more JSON values than max_request_values ({limits.max_request_values}); "
            "send large data as a text or file part",
            413,
        )
    if jsontext.exceeds_depth(body, limits.max_depth):
        raise InvalidRequestError(f"The request is nested deeper than max_depth ({limits.max_depth})")


def _exceeds_value_count(body: bytes, limit: int) -> bool:
    """Count the commas and opening brackets outside strings, since one of those precedes each nested value."""
    structure = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NON_STRUCTURAL_BYTES)
    if structure.count(b'"') > 4 * limit:  # A value has at most two strings: its key and itself.
        return True
    return sum(map(len, structure.split(b'"')[::2])) > limit
