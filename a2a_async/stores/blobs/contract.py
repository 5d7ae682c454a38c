"""The contract of a blob store, which holds the content of large files.

A blob is written once, under a name that is never reused. The task store holds its metadata, and nothing reads a
blob before that metadata exists, so a write need not be atomic.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable


class BlobStore(ABC):
    """Stores byte strings of any size in bounded memory.

    `directory` and `name` consist of ASCII letters, digits and hyphens. Every method raises StoreUnavailableError if
    the storage is unreachable or full.
    """

    @abstractmethod
    async def write_blob(self, directory: str, name: str, chunks: AsyncIterable[bytes]) -> None:
        """Store `chunks` durably as a new blob.

        An exception raised by `chunks` propagates unchanged. After any exception or a cancellation, a partial blob
        may remain until `delete_blob` removes it.
        """

    @abstractmethod
    def read_blob(self, directory: str, name: str, start: int, stop: int) -> AsyncGenerator[bytes]:
        """Yield the bytes from offset `start` up to `stop`, which is at most the blob's size.

        Raises:
            FileNotFoundError: If the blob does not exist.
        """

    @abstractmethod
    async def delete_blob(self, directory: str, name: str) -> None:
        """Delete a blob if it exists."""

    @abstractmethod
    async def list_blobs(self, directory: str) -> list[str]:
        """Return the names of the blobs in `directory`, in any order."""

    async def delete_directory(self, directory: str) -> None:
        """Delete all blobs in `directory`."""
        for name in await self.list_blobs(directory):
            await self.delete_blob(directory, name)
