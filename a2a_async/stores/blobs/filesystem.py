"""Blobs as files in a local or shared directory. All file I/O runs in threads."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO
lazy import shutil

from a2a_async.errors import StoreUnavailableError
from a2a_async.file_source import BLOCK_SIZE, run_file_operation
from a2a_async.stores.blobs.contract import BlobStore


class FileSystemBlobStore(BlobStore):
    """Stores blobs below `path`, readable by the process's user only. Directories are created on the first write."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()

    async def write_blob(self, directory: str, name: str, chunks: AsyncIterable[bytes]) -> None:
        path = self.path / directory / name
        with ExitStack() as stack:
            file = await _run_io(_create_file, path, stack)
            block = bytearray()
            async for chunk in chunks:
                block += chunk
                if len(block) >= BLOCK_SIZE:
                    await _run_io(_write_block, file, block)
            await _run_io(_write_block, file, block)
            await _run_io(_sync_file, file, path.parent)

    async def read_blob(self, directory: str, name: str, start: int, stop: int) -> AsyncGenerator[bytes]:
        for offset in range(start, stop, BLOCK_SIZE):
            yield await _run_io(_read_block, self.path / directory / name, offset, min(BLOCK_SIZE, stop - offset))

    async def delete_blob(self, directory: str, name: str) -> None:
        await _run_io(lambda: (self.path / directory / name).unlink(missing_ok=True))

    async def list_blobs(self, directory: str) -> list[str]:
        try:
            return await _run_io(lambda: [path.name for path in (self.path / directory).iterdir()])
        except FileNotFoundError:
            return []

    async def delete_directory(self, directory: str) -> None:
        await asyncio.to_thread(shutil.rmtree, self.path / directory, ignore_errors=True)


async def _run_io[*Args, Result](function: Callable[[*Args], Result], *args: *Args) -> Result:
    try:
        return await run_file_operation(function, *args)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise StoreUnavailableError(f"The file storage is unavailable: {error}") from error


def _create_file(path: Path, stack: ExitStack) -> BinaryIO:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # It is unbuffered, so that closing it cannot repeat the error of a full disk.
    return stack.enter_context(open(path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)))


def _write_block(file: BinaryIO, block: bytearray) -> None:
    """Write and empty `block`."""
    while block:
        del block[: file.write(block)]


def _sync_file(file: BinaryIO, directory: Path) -> None:
    """Make the file's content and its directory entry survive a power failure."""
    os.fsync(file.fileno())
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _read_block(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)
