"""Unary responses. Large ones are shared between their readers and written in slices, within a memory budget."""

from collections.abc import AsyncGenerator, Sequence
from math import ceil
from typing import cast
from weakref import WeakValueDictionary

from a2a_async.errors import HTTPStatusError, ProtocolError, UnavailableError
from a2a_async.server.http.messages import JSON_MEDIA_TYPE, HttpRequest, HttpResponse
from a2a_async.server.limits import LARGE_REPLY_SIZE
from a2a_async.server.service.service import Service
from a2a_async.wire import REST, Codec

_SLICE_SIZE = 256 * 1024
_A2A_MEDIA_TYPE = "application/a2a+json"


class SharedReply:
    """An encoded reply that counts against the budget for as long as a response references it."""

    __slots__ = ("__weakref__", "data")

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __len__(self) -> int:
        return len(self.data)


type ReplyPiece = bytes | SharedReply


class ReplyPool:
    """Interns the large replies in transit, so that callers who poll one task share one copy.

    Args:
        max_bytes: The budget, `Limits.max_reply_bytes`.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._replies: WeakValueDictionary[bytes, SharedReply] = WeakValueDictionary()

    def intern_reply(self, data: bytes, *, is_repeatable: bool) -> ReplyPiece:
        """Return the piece that represents the encoded reply `data` in a response.

        Args:
            data: The encoded reply.
            is_repeatable: Whether the operation has no side effects. Only then may its reply be rejected.

        Raises:
            UnavailableError: If the reply would exceed the budget. A reply that is alone always fits.
        """
        if len(data) < LARGE_REPLY_SIZE:
            return data
        if reply := self._replies.get(data):
            return reply
        used_bytes = sum(map(len, self._replies))
        if is_repeatable and used_bytes and used_bytes + len(data) > self._max_bytes:
            raise UnavailableError(f"The replies being sent are at max_reply_bytes ({self._max_bytes})")
        return self._replies.setdefault(data, SharedReply(data))


def build_json_response(request: HttpRequest, status: int, pieces: Sequence[ReplyPiece], codec: Codec) -> HttpResponse:
    """Return a response to `request` whose body is the concatenation of `pieces`, in the protocol of `codec`."""
    request.response_headers["Content-Type"] = _select_media_type(request) if codec is REST else JSON_MEDIA_TYPE
    size = sum(map(len, pieces))
    if size < LARGE_REPLY_SIZE:
        return HttpResponse(status, b"".join(cast("Sequence[bytes]", pieces)))  # A SharedReply is never this small.
    request.response_headers["Content-Length"] = str(size)
    return HttpResponse(status, _iter_slices(pieces))


def build_error_response(
    service: Service, request: HttpRequest, error: ProtocolError | HTTPStatusError, codec: Codec, call_id: bytes
) -> HttpResponse:
    """Return the response for the public `error`, in the protocol of `codec`."""
    if isinstance(error, HTTPStatusError):
        if error.retry_after:
            request.response_headers["Retry-After"] = str(ceil(error.retry_after))
        challenges = dict.fromkeys(auth.challenge for auth in service.policy.auth if auth.challenge)
        if error.status == 401 and challenges:
            request.response_headers["WWW-Authenticate"] = ", ".join(challenges)
    status, body = codec.write_error(error, call_id)
    request.response_headers.pop("Content-Length", None)
    return build_json_response(request, status, [body], codec)


def _select_media_type(request: HttpRequest) -> str:
    named_types = request.headers.get("Accept", "") + request.headers.get("Content-Type", "")
    return _A2A_MEDIA_TYPE if _A2A_MEDIA_TYPE in named_types else JSON_MEDIA_TYPE


async def _iter_slices(pieces: Sequence[ReplyPiece]) -> AsyncGenerator[bytes]:
    for piece in pieces:
        data = piece.data if isinstance(piece, SharedReply) else piece
        for start in range(0, len(data), _SLICE_SIZE):
            yield data[start : start + _SLICE_SIZE]
