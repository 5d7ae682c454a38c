"""The metadata of files, and the rule that a file lives as long as its tasks."""

import asyncio
import time
from hashlib import sha256

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from a2a_async.model import Part, generate_id
from a2a_async.server.request import parse_scope
from a2a_async.stores import Entry, Store
from a2a_async.stores.retrying import RetryingStore
from a2a_async.wire.files import SHA256_KEY, SIZE_KEY, build_file_url

_DIRECTORY_KEY = "files:directory"
_NEVER = 2.0**40  # Garbage collection deletes these entries.
_MAX_TASK_IDS = 100


class StoredFile(Struct, frozen=True, kw_only=True):
    """A file's entry. The file is live until `keep_until`, and after that while one of `task_ids` exists."""

    id: str = field(name="id")
    scope: str = field(name="scope")  # its caller and tenant
    directory: str = field(name="directory")
    size: int = field(default=0, name="size")
    sha256: str = field(default="", name="sha256")
    filename: str | None = field(name="filename")
    media_type: str = field(name="mediaType")
    task_ids: tuple[str, ...] = field(name="taskIds")
    keep_until: float = field(default=0, name="keepUntil")

    @property
    def owner(self) -> str:
        return compute_owner(parse_scope(self.scope)[0])

    @property
    def blob_name(self) -> str:
        return f"{self.owner}-{self.id}"

    def build_part(self, agent_url: str) -> Part:
        url = build_file_url(agent_url, self.id, parse_scope(self.scope)[1])
        metadata = {SIZE_KEY: self.size, SHA256_KEY: self.sha256}
        return Part(url=url, filename=self.filename, media_type=self.media_type, metadata=metadata)


def compute_owner(caller: str | None) -> str:
    """Return a fixed-length name for `caller`. It is the same in all tenants, and for all anonymous callers."""
    return sha256(msgspec.json.encode(caller)).hexdigest()[:32]


class FileCatalog:
    """Keeps each file's metadata in an entry of `store`. A task may live for `task_ttl` seconds after a message."""

    def __init__(self, store: Store | RetryingStore, task_ttl: float) -> None:
        self._store = store
        self._task_ttl = task_ttl

    async def get_directory(self) -> str | None:
        """Return the blob directory of this database and namespace, or None if no file was ever stored."""
        entry = await self._store.get_entry(_DIRECTORY_KEY)
        return entry.value.decode() if entry else None

    async def ensure_directory(self) -> str:
        """The name is random, so that two databases that share a bucket never collect each other's blobs."""
        while (directory := await self.get_directory()) is None:
            await self._store.swap_entry(_DIRECTORY_KEY, "", _build_entry(f"a2a-files-{generate_id()}".encode()))
        return directory

    async def create_file(self, file: StoredFile) -> None:
        await self._swap_file(file, "")

    async def get_live_file(self, scope: str, file_id: str) -> StoredFile | None:
        """Return the file, unless it is unknown, has expired, or belongs to another `scope`."""
        file, _ = await self._read_file(file_id)
        return file if file and file.scope == scope and await self._is_live(file) else None

    async def attach_file(self, scope: str, file_id: str, task_id: str) -> None:
        """If the file is live and belongs to `scope`, make it live at least as long as the task `task_id`."""
        while True:
            file, version = await self._read_file(file_id)
            if not file or file.scope != scope or not await self._is_live(file):
                return
            if task_id in file.task_ids or await self._swap_file(self._add_task(file, task_id), version):
                return

    async def delete_file(self, file_id: str, *, only_if_expired: bool = False) -> StoredFile | None:
        """Delete a file's entry, and return None. With `only_if_expired`, keep and return a live file."""
        while True:
            file, version = await self._read_file(file_id)
            if file is None or (only_if_expired and await self._is_live(file)):
                return file
            if await self._store.swap_entry(f"file:{file_id}", version, None):
                return None

    async def find_duplicate(self, file: StoredFile) -> StoredFile | None:
        """Return an earlier file of the same task with equal content and name. Otherwise register `file` as that."""
        identity = msgspec.json.encode((file.task_ids, file.sha256, file.filename, file.media_type))
        key = f"file-content:{sha256(identity).hexdigest()}"
        entry = await self._store.get_entry(key)
        if entry and (duplicate := await self.get_live_file(file.scope, entry.value.decode())):
            return duplicate
        new_entry = Entry(file.id.encode(), generate_id(), time.time() + self._task_ttl)
        await self._store.swap_entry(key, entry.version if entry else "", new_entry)
        return None

    def _add_task(self, file: StoredFile, task_id: str) -> StoredFile:
        """Past _MAX_TASK_IDS, a deadline that covers the earlier tasks replaces their ids."""
        if len(file.task_ids) < _MAX_TASK_IDS:
            return replace(file, task_ids=(*file.task_ids, task_id))
        return replace(file, task_ids=(task_id,), keep_until=time.time() + self._task_ttl)

    async def _is_live(self, file: StoredFile) -> bool:
        return file.keep_until > time.time() or any(await asyncio.gather(*map(self._store.get_head, file.task_ids)))

    async def _read_file(self, file_id: str) -> tuple[StoredFile | None, str]:
        entry = await self._store.get_entry(f"file:{file_id}")
        return (msgspec.json.decode(entry.value, type=StoredFile), entry.version) if entry else (None, "")

    async def _swap_file(self, file: StoredFile, expected_version: str) -> bool:
        entry = _build_entry(msgspec.json.encode(file))
        return await self._store.swap_entry(f"file:{file.id}", expected_version, entry)


def _build_entry(value: bytes) -> Entry:
    return Entry(value, generate_id(), _NEVER)
