"""The content of a file to send, from a path, bytes or an async iterable. Clients and skills share it."""

import asyncio
import os
import stat
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from contextlib import ExitStack
lazy import mimetypes
lazy from pathlib import Path

type FileContent = str | os.PathLike[str] | bytes | AsyncIterable[bytes]

DEFAULT_MEDIA_TYPE = "application/octet-stream"
BLOCK_SIZE = 2**20  # bytes per read, which amortizes the switch to a thread


class FileSource:
    """Reads `content` in blocks.

    Attributes:
        filename: The given name or, by default, the last component of a path.
        media_type: The given type or, by default, the one that `filename` suggests.
        is_repeatable: Whether `iter_chunks` may be called more than once.

    Raises:
        TypeError: If `content` has an unsupported type.
    """

    def __init__(self, content: FileContent, filename: str | None = None, media_type: str | None = None) -> None:
        if not isinstance(content, str | os.PathLike | bytes | AsyncIterable):
            raise TypeError(f"A file must be a path, bytes or an async iterable of bytes, not {type(content).__name__}")
        self._content = Path(content) if isinstance(content, str | os.PathLike) else content
        self.filename = filename or (self._content.name if isinstance(self._content, Path) else None)
        self.media_type = media_type or guess_media_type(self.filename)
        self.is_repeatable = isinstance(self._content, Path | bytes)

    async def get_size(self) -> int | None:
        """Return the size in bytes, or None if it is unknown until the end, as for a pipe.

        Raises:
            OSError: If the path cannot be accessed.
        """
        if isinstance(self._content, Path):
            status = await asyncio.to_thread(self._content.stat)
            return status.st_size if stat.S_ISREG(status.st_mode) else None
        return len(self._content) if isinstance(self._content, bytes) else None

    async def iter_chunks(self) -> AsyncGenerator[bytes]:
        """Yield the content in chunks of at most BLOCK_SIZE bytes.

        Raises:
            OSError: If the path cannot be read.
            TypeError: If the async iterable yields something other than bytes.
        """
        content = self._content
        if isinstance(content, Path):
            with ExitStack() as stack:
                file = await run_file_operation(lambda: stack.enter_context(content.open("rb")))
                while chunk := await run_file_operation(file.read, BLOCK_SIZE):
                    yield chunk
            return
        async for piece in _iter_once(content) if isinstance(content, bytes) else content:
            if not isinstance(piece, bytes | bytearray | memoryview):
                raise TypeError(f"A file's chunks must be bytes, not {type(piece).__name__}")
            for start in range(0, len(piece), BLOCK_SIZE):
                yield bytes(piece[start : start + BLOCK_SIZE])


def guess_media_type(filename: str | None) -> str:
    """Return the media type that `filename` suggests. That of `data.csv.gz` is not `text/csv`."""
    media_type, encoding = mimetypes.guess_file_type(filename or "")
    return media_type if media_type and not encoding else DEFAULT_MEDIA_TYPE


async def run_file_operation[*Args, Result](function: Callable[[*Args], Result], *args: *Args) -> Result:
    """Like `asyncio.to_thread`, but a cancellation waits for the thread, so that cleanup never races with it."""
    future = asyncio.get_running_loop().run_in_executor(None, function, *args)
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise
    return future.result()


async def _iter_once(content: bytes) -> AsyncGenerator[bytes]:
    yield content
