"""The file that a download fills, which replaces the destination only when it is complete. All methods block."""

import os
from hashlib import file_digest, sha256
from io import BufferedRandom, BytesIO
from pathlib import Path
from typing import BinaryIO
lazy import fcntl

from a2a_async.model import generate_id

_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)


class PartialFile:
    """A hidden file beside `destination`. A later download with the same `content_id` continues it.

    While one download holds its lock, another uses a private file, which is never continued.

    Attributes:
        size: The number of bytes that it holds.
        digest: Their running SHA-256 digest.
    """

    def __init__(self, destination: Path, content_id: str) -> None:
        if destination.is_dir():
            raise IsADirectoryError(f"path must name the file to write, but {str(destination)!r} is a directory")
        self._destination = destination
        name = sha256(os.fsencode(destination.name) + content_id.encode(errors="replace")).hexdigest()[:16]
        self._path = destination.with_name(f".{name}.part")
        self._file: BinaryIO = BytesIO()
        self._lock: BinaryIO = BytesIO()  # a duplicate descriptor, which keeps the lock until after the rename
        self._is_private = False
        self.digest = sha256()
        self.size = 0

    def open(self) -> None:
        file = _open_file(self._path)
        if not self._acquire_lock(file):
            file.close()
            self._path = self._path.with_name(f".{generate_id()}.part")
            self._is_private = True
            file = _open_file(self._path)
        self._file = file
        self.digest = file_digest(file, "sha256")
        self.size = file.tell()

    def append_block(self, block: bytes) -> None:
        self._file.write(block)
        self.digest.update(block)
        self.size += len(block)

    def clear(self) -> None:
        self._file.seek(0)
        self._file.truncate()
        self.digest = sha256()
        self.size = 0

    def commit_file(self) -> None:
        self._file.close()
        self._path.replace(self._destination)
        self._lock.close()

    def abort_download(self, *, is_resumable: bool) -> None:
        with self._lock:
            self._file.close()
            if self._is_private or not (is_resumable and self.size):
                self._path.unlink(missing_ok=True)

    def _acquire_lock(self, file: BinaryIO) -> bool:
        """Return False if another download has the file, or has renamed or deleted it since it was opened."""
        if os.name != "posix":  # Windows cannot rename a file that another download has open.
            return True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), self._path.stat()):
                return False
        except BlockingIOError, FileNotFoundError:
            return False
        except OSError:  # The file system has no locks.
            return True
        self._lock = os.fdopen(os.dup(file.fileno()), "rb")
        return True


def _open_file(path: Path) -> BufferedRandom:
    return os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | _NO_FOLLOW, 0o666), "r+b")
