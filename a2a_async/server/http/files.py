"""The routes that upload and download large files."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
lazy from email.message import Message as MimeHeaders

from a2a_async import jsontext
from a2a_async.errors import HTTPStatusError
from a2a_async.file_source import DEFAULT_MEDIA_TYPE, guess_media_type
from a2a_async.server.files.catalog import StoredFile
from a2a_async.server.files.repository import FileRepository
from a2a_async.server.http.messages import JSON_MEDIA_TYPE, HttpRequest, HttpResponse, Route
from a2a_async.server.http.transfers import Transfers
from a2a_async.server.request import CallContext
from a2a_async.server.service.policy import ConcurrencyLimiter
from a2a_async.server.service.service import Service
from a2a_async.wire.files import FILES_PATH, encode_content_disposition, encode_digest, parse_file_id

_BYTE_RANGE = re.compile(r"bytes=\s*([0-9]{0,20})-([0-9]{0,20})", re.IGNORECASE)
_INVALID_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_MAX_LABEL_LENGTH = 4096
_BYTES_PER_TIMEOUT = 2**18
_FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"  # curl's default, which says nothing about the file

# A browser must never render or run a file. Its real media type is in its part.
_DOWNLOAD_HEADERS = {
    "Content-Type": DEFAULT_MEDIA_TYPE,
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "Cache-Control": "private, no-cache, no-transform",
    "Accept-Ranges": "bytes",
    "X-Accel-Buffering": "no",
}


class FileHandler:
    """Serves the files of `repository` to the callers that own them."""

    def __init__(self, repository: FileRepository, service: Service, transfers: Transfers) -> None:
        self._repository = repository
        self._service = service
        self._transfers = transfers
        limits = repository.limits
        self._limiter = ConcurrencyLimiter(
            service.policy, "max_file_transfers", limits.max_file_transfers, limits.max_file_transfers_per_caller
        )

    def build_routes(self) -> list[Route]:
        downloads = [Route(method, FILES_PATH + "/{id}", self._download_file) for method in ("GET", "HEAD")]
        return [Route("POST", FILES_PATH, self._upload_file), *downloads]

    async def _upload_file(self, request: HttpRequest) -> HttpResponse:
        call = await self._service.authorize_request(request)
        filename = _read_filename(request)
        media_type = _read_media_type(request, filename)
        agent_url = self._service.cards.get_agent_url(request) or ""
        declared_size = request.headers.get("Content-Length", "")
        with self._count_transfer(call):
            async with aclosing(self._receive_chunks(request)) as chunks:
                file = await self._repository.store_file(
                    _get_scope(call, request),
                    chunks,
                    filename=filename,
                    media_type=media_type,
                    expected_size=int(declared_size) if declared_size.isdecimal() else None,
                )
        part = file.build_part(agent_url)
        request.response_headers.update({"Content-Type": JSON_MEDIA_TYPE, "Location": part.url or ""})
        return HttpResponse(201, jsontext.encode(part))

    async def _receive_chunks(self, request: HttpRequest) -> AsyncGenerator[bytes]:
        """`request_timeout` applies to each block, so it sets a minimum rate instead of a maximum duration."""
        body = request.iter_body()
        while True:
            async with self._transfers.limit_read_time():
                block = await _read_block(body)
            if not block:
                return
            yield block

    async def _download_file(self, request: HttpRequest) -> HttpResponse:
        call = await self._service.authorize_request(request)
        file_id = parse_file_id(f"{FILES_PATH}/{request.path_params['id']}")
        file = file_id and await self._repository.catalog.get_live_file(_get_scope(call, request), file_id)
        if not file:
            raise HTTPStatusError("The file does not exist, has expired, or belongs to another caller or tenant", 404)
        byte_range = _select_range(request, file)
        start, stop = byte_range or (0, file.size)
        chunks = self._send_chunks(call, file, start, start if request.method == "HEAD" else stop)
        await anext(chunks)
        request.response_headers.update(_build_download_headers(file, start, stop, is_partial=bool(byte_range)))
        return HttpResponse(206 if byte_range else 200, chunks)

    async def _send_chunks(self, call: CallContext, file: StoredFile, start: int, stop: int) -> AsyncGenerator[bytes]:
        """Yield an empty chunk after the first read, so that an early failure can still be an error status."""
        with self._count_transfer(call):
            async with aclosing(self._repository.read_content(file, start, stop)) as chunks:
                chunk = await anext(chunks, b"")
                yield b""
                while chunk:
                    yield chunk
                    chunk = await anext(chunks, b"")

    @contextmanager
    def _count_transfer(self, call: CallContext) -> Iterator[None]:
        self._limiter.acquire_slot(call)
        try:
            yield
        finally:
            self._limiter.release_slot(call)


def _get_scope(call: CallContext, request: HttpRequest) -> str:
    return call.get_scope(request.get_query_params().get("tenant"))


def _read_filename(request: HttpRequest) -> str | None:
    """Return the filename of an upload. A skill may use it as a path, so any directory is removed.

    A browser sends `Content-Disposition` across origins only after a preflight request, so requiring it prevents CSRF.
    """
    if "Content-Disposition" not in request.headers:
        raise HTTPStatusError('An upload requires a header such as Content-Disposition: attachment; filename="a"', 400)
    headers = MimeHeaders()
    headers["Content-Disposition"] = _validate_label("Content-Disposition", request.headers["Content-Disposition"])
    filename = re.split(r"[/\\]", _validate_label("The filename", headers.get_filename() or ""))[-1]
    return filename if filename.strip(".") else None


def _read_media_type(request: HttpRequest, filename: str | None) -> str:
    media_type = _validate_label("Content-Type", request.headers.get("Content-Type", ""))
    if media_type.lower().startswith("multipart/form-data"):
        raise HTTPStatusError("The body of an upload must be the file itself, not a multipart form", 415)
    return guess_media_type(filename) if media_type in ("", _FORM_MEDIA_TYPE) else media_type


def _validate_label(name: str, value: str) -> str:
    if len(value) > _MAX_LABEL_LENGTH or _INVALID_CHARACTER.search(value):
        raise HTTPStatusError(f"{name} must be UTF-8 with no control character, up to {_MAX_LABEL_LENGTH} long", 400)
    return value


async def _read_block(body: AsyncIterator[bytes]) -> bytes:
    chunks = []
    size = 0
    while size < _BYTES_PER_TIMEOUT and (chunk := await anext(body, None)) is not None:
        chunks.append(chunk)
        size += len(chunk)
    return b"".join(chunks)


def _select_range(request: HttpRequest, file: StoredFile) -> tuple[int, int] | None:
    """Return the offsets of the requested range, or None for the whole file (RFC 9110, section 14).

    Raises:
        HTTPStatusError: 416 if the range starts after the end of the file.
    """
    match = _BYTE_RANGE.fullmatch(request.headers.get("Range", ""))
    if not match or not any(match.groups()) or request.headers.get("If-Range") not in (None, _build_etag(file)):
        return None
    first, last = match.groups()
    if first and last and int(last) < int(first):
        return None
    start = int(first) if first else max(file.size - int(last), 0)
    if start >= file.size:
        request.response_headers["Content-Range"] = f"bytes */{file.size}"
        raise HTTPStatusError(f"The range is outside the file, which has {file.size} bytes", 416)
    return start, min(int(last) + 1, file.size) if first and last else file.size


def _build_download_headers(file: StoredFile, start: int, stop: int, *, is_partial: bool) -> dict[str, str]:
    headers = _DOWNLOAD_HEADERS | {
        "Content-Length": str(stop - start),
        "Content-Disposition": encode_content_disposition(file.filename),
        "ETag": _build_etag(file),
        "Repr-Digest": encode_digest(file.sha256),
    }
    if is_partial:
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{file.size}"
    return headers


def _build_etag(file: StoredFile) -> str:
    return f'"{file.sha256}"'
