"""Stores and reads large files, within the limits on their size and on each caller's total."""

import time
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing, suppress
from hashlib import sha256

from msgspec.structs import replace

from a2a_async.concurrency import BackgroundTasks
from a2a_async.errors import HTTPStatusError, StoreUnavailableError, UnavailableError
from a2a_async.model import AgentExtension, generate_id
from a2a_async.server.files.catalog import FileCatalog, StoredFile
from a2a_async.server.files.quota import RESERVATION_TTL, FileQuota, get_charge
from a2a_async.server.limits import Limits
from a2a_async.stores import Store
from a2a_async.stores.blobs import BlobStore
from a2a_async.stores.retrying import RetryingStore
from a2a_async.wire.files import FILES_EXTENSION

_MAX_HEADROOM = 64 * 2**20


class FileRepository:
    """The files of one agent.

    A write has four steps: reserve quota, write the blob, create the entry, commit the reservation. A blob with
    neither a reservation nor an entry is therefore garbage, whichever step a crash interrupted.
    """

    def __init__(self, store: Store | RetryingStore, blobs: BlobStore, limits: Limits) -> None:
        self.blobs = blobs
        self.catalog = FileCatalog(store, limits.get_retention())
        self.quota = FileQuota(store, limits.max_file_bytes_per_caller)
        self.limits = limits
        self._store = store

    def add_retries(self) -> FileRepository:
        """Return a view of the same files that waits for up to `store_timeout` during an outage of the store."""
        assert isinstance(self._store, Store)
        return FileRepository(RetryingStore(self._store, self.limits.store_timeout), self.blobs, self.limits)

    def build_extension(self) -> AgentExtension:
        """Return the card's declaration, from which a client learns whether and when to upload."""
        params = {"maxFileSize": self.limits.max_file_size, "maxRequestSize": self.limits.max_request_size}
        return AgentExtension(FILES_EXTENSION, "Large files are uploaded and downloaded by URL", params=params)

    async def store_file(
        self,
        scope: str,
        chunks: AsyncIterable[bytes],
        *,
        filename: str | None,
        media_type: str,
        expected_size: int | None = None,
        task_id: str | None = None,
    ) -> StoredFile:
        """Store a file that belongs to a caller in a tenant.

        Args:
            scope: The caller and the tenant, from `CallContext.get_scope`.
            chunks: The content. Its exceptions propagate.
            filename: The name under which it is downloaded.
            media_type: The media type of its part.
            expected_size: The size in bytes if it is known, so that a limit is checked before the transfer.
            task_id: The task that produced it. If that task already has an equal file, that one is returned, so a
                replay produces the same URL. Without a task, the file lives for `finished_ttl`.

        Raises:
            HTTPStatusError: 413 if it exceeds `max_file_size` or `max_file_bytes_per_caller`.
            UnavailableError: If a store is unavailable.
        """
        file = StoredFile(
            id=generate_id(),
            scope=scope,
            directory=await self.catalog.ensure_directory(),
            filename=filename,
            media_type=media_type,
            task_ids=(task_id,) if task_id else (),
        )
        reserved_size = await self._reserve_bytes(file, expected_size or 0, is_new=True)
        try:
            file = await self._write_content(file, chunks, reserved_size)
            file = replace(file, keep_until=0 if task_id else time.time() + self.limits.finished_ttl)
            await self.catalog.create_file(file)
            await self.quota.commit_reservation(file.owner, file.id, file.size)
        except BaseException:
            await self._discard_file(file)
            raise
        return await self._deduplicate_file(file) if task_id else file

    async def read_content(self, file: StoredFile, start: int, stop: int) -> AsyncGenerator[bytes]:
        """Yield the bytes of `file` from offset `start` up to `stop`.

        Raises:
            UnavailableError: If the blob store is unavailable, or the blob is missing or truncated.
        """
        with suppress(FileNotFoundError):
            async with aclosing(self.blobs.read_blob(file.directory, file.blob_name, start, stop)) as chunks:
                while chunk := await anext(chunks, b""):  # A read past the end of a truncated blob is empty.
                    start += len(chunk)
                    yield chunk
        if start < stop:
            raise StoreUnavailableError(
                f"The blob {file.directory}/{file.blob_name} is missing or truncated. "
                "All replicas must have the same files= storage"
            )

    async def _write_content(self, file: StoredFile, chunks: AsyncIterable[bytes], reserved_size: int) -> StoredFile:
        """Write the blob, and return `file` with its size and digest."""
        digest = sha256()
        size = 0

        async def meter_chunks() -> AsyncGenerator[bytes]:
            nonlocal size, reserved_size
            async for chunk in chunks:
                size += len(chunk)
                if size > min(reserved_size, self.limits.max_file_size):
                    reserved_size = await self._reserve_bytes(file, size, is_new=False)
                digest.update(chunk)
                yield chunk

        renewal = BackgroundTasks()
        renewal.run_periodically(RESERVATION_TTL / 4, lambda: self.quota.renew_reservation(file.owner, file.id))
        try:
            async with aclosing(meter_chunks()) as metered_chunks:
                await self.blobs.write_blob(file.directory, file.blob_name, metered_chunks)
        finally:
            await renewal.cancel_all(self.limits.store_timeout)
        return replace(file, size=size, sha256=digest.hexdigest())

    async def _reserve_bytes(self, file: StoredFile, size: int, *, is_new: bool) -> int:
        if size > self.limits.max_file_size:
            raise HTTPStatusError(f"The file exceeds max_file_size ({self.limits.max_file_size} bytes)", 413)
        headroom = 0 if is_new else min(size, _MAX_HEADROOM)  # A file of unknown size reserves in growing steps.
        return await self.quota.reserve_bytes(file.owner, file.id, size, headroom, is_new=is_new)

    async def _deduplicate_file(self, file: StoredFile) -> StoredFile:
        duplicate = await self.catalog.find_duplicate(file)
        if duplicate:
            with suppress(UnavailableError):  # Garbage collection finishes the job.
                await self.catalog.delete_file(file.id)
                await self.quota.adjust_stored_bytes(file.owner, -get_charge(file.size))
                await self.blobs.delete_blob(file.directory, file.blob_name)
        return duplicate or file

    async def _discard_file(self, file: StoredFile) -> None:
        with suppress(UnavailableError):  # Garbage collection finishes the job.
            was_reserved = await self.quota.cancel_reservation(file.owner, file.id)
            await self.catalog.delete_file(file.id)
            if was_reserved:  # Otherwise a commit may have been applied, and the blob makes the collector recount.
                await self.blobs.delete_blob(file.directory, file.blob_name)
