"""Uploads a file to an agent that has the files extension."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from hashlib import sha256

from yarl import URL

from a2a_async.client.files import ProgressCallback
from a2a_async.client.options import Options
from a2a_async.client.retry import call_with_retry
from a2a_async.client.transports.session import HttpRequest, HttpSession
from a2a_async.errors import A2AError, A2ATimeoutError, InvalidAgentResponseError
from a2a_async.file_source import FileSource
from a2a_async.model import Part
from a2a_async.wire import decoding
from a2a_async.wire.files import SHA256_KEY, encode_content_disposition


class FileUpload:
    """One upload of `source`. `idle_timeout` limits each wait for the network, not the whole transfer."""

    def __init__(
        self, session: HttpSession, source: FileSource, options: Options, on_progress: ProgressCallback | None
    ) -> None:
        self._session = session
        self._source = source
        self._options = options
        self._on_progress = on_progress
        self._size: int | None = None
        self._sent_digest: str | None = None
        self._body: AsyncGenerator[bytes] | None = None
        self._local_error: Exception | None = None
        self._idle_timeout: asyncio.Timeout | None = None

    async def send_file(self, url: URL, agent_url: URL | None) -> Part:
        """Post the file to `url`, and return its part. Credentials are sent only as they would be to `agent_url`."""
        self._size = await self._source.get_size()
        headers = {
            "Accept": "application/json",
            "Content-Type": self._source.media_type,
            "Content-Disposition": encode_content_disposition(self._source.filename),
        }
        if self._size is not None:
            headers["Content-Length"] = str(self._size)
        request = HttpRequest("POST", url, self._open_body, headers, agent_url, self._options)
        # A repeated upload only leaves an unused file, which expires.
        body = await call_with_retry(
            lambda: self._send_request(request), self._options.retry, idempotent=self._source.is_repeatable
        )
        return self._decode_part(body)

    async def _send_request(self, request: HttpRequest) -> bytes:
        try:
            async with asyncio.timeout(self._options.idle_timeout) as self._idle_timeout:
                return (await self._session.fetch_response(request, None))[1]
        except A2AError:
            if self._local_error:  # aiohttp reports it as a connection error.
                raise self._local_error from None
            raise
        except TimeoutError:
            raise A2ATimeoutError(f"The upload stalled for idle_timeout ({self._options.idle_timeout} s)") from None
        finally:
            self._idle_timeout = None

    def _open_body(self) -> AsyncGenerator[bytes]:
        if self._body and not self._source.is_repeatable:
            raise A2AError("The upload must be sent again, but an async iterable can be read only once; pass a path")
        self._body = self._iter_body()
        return self._body

    async def _iter_body(self) -> AsyncGenerator[bytes]:
        digest = sha256()
        sent_size = 0
        self._set_timeout(None)  # The source may be slow.
        try:
            async with aclosing(self._source.iter_chunks()) as chunks:
                async for chunk in chunks:
                    digest.update(chunk)
                    sent_size += len(chunk)
                    if self._size is not None and sent_size > self._size:
                        break
                    if sent_size == self._size:  # The response may arrive before the source reports its end.
                        self._sent_digest = digest.hexdigest()
                    self._set_timeout(self._options.idle_timeout)
                    yield chunk
                    self._set_timeout(None)
                    if self._on_progress:
                        self._on_progress(sent_size, self._size)
            if self._size not in (None, sent_size):
                raise OSError(f"The file {self._source.filename!r} changed its size during the upload")
        except Exception as error:
            self._local_error = error
            raise
        self._sent_digest = digest.hexdigest()
        self._set_timeout(self._options.first_event_timeout)  # The server now flushes the whole file.

    def _set_timeout(self, seconds: float | None) -> None:
        if self._idle_timeout and not self._idle_timeout.expired():
            self._idle_timeout.reschedule(seconds and asyncio.get_running_loop().time() + seconds)

    def _decode_part(self, body: bytes) -> Part:
        if self._local_error:
            raise self._local_error
        try:
            part = decoding.decode(body, Part)
        except ValueError as error:
            raise InvalidAgentResponseError(f"The response to the upload is not a part: {error}") from None
        if not part.url or (part.metadata or {}).get(SHA256_KEY) != self._sent_digest:
            raise InvalidAgentResponseError("The SHA-256 digest of the stored file is not that of the uploaded file")
        return part
