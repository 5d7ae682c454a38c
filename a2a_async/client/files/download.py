"""Downloads a file part: it resumes with `Range` after a disconnect, and verifies the size and the digest."""

import asyncio
import re
from contextlib import closing
from pathlib import Path

from aiohttp import ClientResponse
from yarl import URL

from a2a_async.client.files import ProgressCallback
from a2a_async.client.files.partial_file import PartialFile
from a2a_async.client.options import Options
from a2a_async.client.retry import Backoff, is_transient
from a2a_async.client.transports.body import BodyReader
from a2a_async.client.transports.session import HttpRequest, HttpSession
from a2a_async.client.urls import redact_url
from a2a_async.errors import (
    A2AConnectionError,
    A2AError,
    A2ATimeoutError,
    HTTPStatusError,
    InvalidAgentResponseError,
    ResponseTooLargeError,
)
from a2a_async.file_source import BLOCK_SIZE, run_file_operation
from a2a_async.model import Part, generate_id
from a2a_async.wire.files import SHA256_KEY, SIZE_KEY, parse_digest

_CONTENT_RANGE = re.compile(r"bytes ([0-9]{1,20})-[0-9]+/([0-9]{1,20})")


class FileDownload:
    """One download of `part`, of at most `max_size` bytes. See `A2AClient.download_file`."""

    def __init__(
        self, session: HttpSession, part: Part, options: Options, max_size: int, on_progress: ProgressCallback | None
    ) -> None:
        if not isinstance(part, Part) or (part.url is None and part.raw is None):
            raise TypeError(f"download_file() takes a Part with `url` or `raw`, not {part!r:.100}")
        self._session = session
        self._part = part
        self._options = options
        self._max_size = max_size
        self._on_progress = on_progress
        self._expected_size, self._expected_digest = _read_expectations(part)
        self._entity_tag: str | None = None

    async def save_file(self, url: URL | None, agent_url: URL | None, destination: Path) -> None:
        """Write the content at `url`, or else the part's bytes, to `destination`. See `HttpRequest.agent_url`."""
        is_resumable = self._expected_digest is not None  # Otherwise a later call could not trust the partial file.
        file = PartialFile(destination, self._expected_digest or generate_id())
        try:
            await run_file_operation(file.open)
            if url is None:
                await run_file_operation(file.append_block, self._part.raw or b"")
            else:
                await self._fetch_with_retry(url, agent_url, file)
            self._verify_file(file)
            await run_file_operation(file.commit_file)
        except BaseException as error:
            file.abort_download(is_resumable=is_resumable and (not isinstance(error, A2AError) or is_transient(error)))
            raise

    async def _fetch_with_retry(self, url: URL, agent_url: URL | None, file: PartialFile) -> None:
        backoff = Backoff(self._options.reconnect)
        largest_size = file.size
        while not (file.size and file.size == self._expected_size):
            try:
                return await self._fetch_remainder(self._build_request(url, agent_url, file.size), file)
            except A2AError as error:
                if file.size > largest_size:
                    largest_size = file.size
                    backoff.record_contact(made_progress=True)
                if not is_transient(error) or (delay := backoff.record_failure(error)) is None:
                    raise
            await asyncio.sleep(delay)
        return None

    def _build_request(self, url: URL, agent_url: URL | None, offset: int) -> HttpRequest:
        headers = {"Accept-Encoding": "identity"}
        # Without a digest or an entity tag, pieces of two versions of a file could be joined unnoticed.
        if offset and (self._expected_digest or self._entity_tag):
            headers["Range"] = f"bytes={offset}-"
            if self._entity_tag:
                headers["If-Range"] = self._entity_tag
        return HttpRequest("GET", url, None, headers, agent_url, self._options, is_download=True)

    async def _fetch_remainder(self, request: HttpRequest, file: PartialFile) -> None:
        response, _ = await self._session.open_stream(request, self._options.idle_timeout)
        with closing(BodyReader(self._session, response)) as reader:
            await self._read_headers(response, file)
            await self._read_body(reader, file)
        if file.size < (self._expected_size or 0):
            raise A2AConnectionError(f"The download ended after {file.size} of {self._expected_size} bytes")

    async def _read_headers(self, response: ClientResponse, file: PartialFile) -> None:
        """Learn the size, the digest and the entity tag. Restart `file` if the server sends the whole content."""
        is_encoded = response.headers.get("Content-Encoding", "identity") != "identity"
        size = None if is_encoded else response.content_length
        if response.status == 206:
            content_range = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            if not content_range or int(content_range[1]) != file.size:
                raise HTTPStatusError(f"{redact_url(response.url)} sent a range that was not requested", 206)
            size = int(content_range[2])
        else:
            await run_file_operation(file.clear)
            self._expected_size, self._expected_digest = _read_expectations(self._part)
        if None not in (size, self._expected_size) and size != self._expected_size:
            raise InvalidAgentResponseError(f"The file has {size} bytes, but {self._expected_size} were announced")
        self._expected_size = self._expected_size if size is None else size
        self._check_size(self._expected_size or 0)
        if not is_encoded:
            entity_tag = response.headers.get("ETag", "")
            self._entity_tag = entity_tag if entity_tag.startswith('"') else None
            self._expected_digest = self._expected_digest or parse_digest(response.headers.get("Repr-Digest", ""))

    async def _read_body(self, reader: BodyReader, file: PartialFile) -> None:
        block = bytearray()
        try:
            while chunk := await reader.read_chunk(self._options.idle_timeout):
                block += chunk
                self._check_size(file.size + len(block))
                if len(block) >= BLOCK_SIZE:
                    await self._write_block(file, block)
        except A2AConnectionError, A2ATimeoutError:
            await self._write_block(file, block)
            raise
        await self._write_block(file, block)

    async def _write_block(self, file: PartialFile, block: bytearray) -> None:
        await run_file_operation(file.append_block, bytes(block))
        block.clear()
        if self._on_progress:
            self._on_progress(file.size, self._expected_size)

    def _check_size(self, size: int) -> None:
        if size > self._max_size:
            raise ResponseTooLargeError(f"The file is larger than max_size ({self._max_size} bytes)")
        if self._expected_size is not None and size > self._expected_size:
            raise InvalidAgentResponseError(f"The file is larger than the announced {self._expected_size} bytes")

    def _verify_file(self, file: PartialFile) -> None:
        if self._expected_digest not in (None, digest := file.digest.hexdigest()):
            raise InvalidAgentResponseError(
                f"The downloaded file has the SHA-256 digest {digest}, but {self._expected_digest} was announced"
            )


def _read_expectations(part: Part) -> tuple[int | None, str | None]:
    """Return the size and the digest in the metadata of a URL part. Another agent may use these keys differently."""
    metadata = part.metadata or {}
    size = metadata.get(SIZE_KEY)
    digest = metadata.get(SHA256_KEY)
    if part.raw is not None or not (isinstance(digest, str) and re.fullmatch("[0-9a-fA-F]{64}", digest)):
        return None, None
    return int(size) if isinstance(size, int | float) and size >= 0 else None, digest.lower()
