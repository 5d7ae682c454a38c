"""Garbage collection: deletes the files whose tasks have expired, and what crashed writes left behind."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from itertools import batched

from a2a_async.concurrency import BackgroundTasks, log_failure
from a2a_async.model import generate_id
from a2a_async.server.files.quota import get_charge
from a2a_async.server.files.repository import FileRepository
from a2a_async.stores import Entry, Store
from a2a_async.stores.encryption.registry import EncryptionKeyError

_LEASE_KEY = "files:collector"
_MAX_INTERVAL = 600
_BATCH_SIZE = 50


class FileCollector:
    """Periodically compares the blobs of `repository` with their entries in `store`, on one replica at a time."""

    def __init__(self, repository: FileRepository, store: Store) -> None:
        self._repository = repository
        self._store = store
        self._interval = min(repository.limits.finished_ttl, _MAX_INTERVAL)
        self._background_tasks = BackgroundTasks()

    def start(self) -> None:
        self._background_tasks.run_periodically(self._interval, self.collect_garbage)

    async def stop(self) -> None:
        """Stop collecting. The files of a volatile store are deleted, because their entries are about to be lost."""
        await self._background_tasks.cancel_all(self._repository.limits.store_timeout)
        if self._store.volatile_id and (directory := await self._repository.catalog.get_directory()):
            await log_failure(self._repository.blobs.delete_directory(directory))

    async def collect_garbage(self) -> None:
        """Run one collection, unless a replica has started one within the interval."""
        directory = await self._repository.catalog.get_directory()
        if not directory or not await self._acquire_lease():
            return
        file_ids: dict[str, list[str]] = defaultdict(list)
        for name in await self._repository.blobs.list_blobs(directory):
            owner, _, file_id = name.partition("-")
            if len(owner) == len(file_id) == 32:  # Not, for example, a hidden file of NFS.
                file_ids[owner].append(file_id)
        for owner, owned_ids in file_ids.items():
            with suppress(EncryptionKeyError):  # The cipher has logged that the owner's usage is unreadable.
                await self._collect_owner(directory, owner, owned_ids)

    async def _acquire_lease(self) -> bool:
        entry = await self._store.get_entry(_LEASE_KEY)
        if entry and entry.expires > time.time():
            return False
        lease = Entry(b"", generate_id(), time.time() + self._interval)
        return await self._store.swap_entry(_LEASE_KEY, entry.version if entry else "", lease)

    async def _collect_owner(self, directory: str, owner: str, file_ids: list[str]) -> None:
        # The reservations are read before the entries, because a writer creates the entry before it commits.
        usage = await self._repository.quota.get_usage(owner)
        charges: dict[str, int] = {}
        for batch in batched(set(file_ids) - usage.reservations.keys(), _BATCH_SIZE, strict=False):
            charges.update(zip(batch, await asyncio.gather(*map(self._collect_entry, batch)), strict=True))
        await self._repository.quota.adjust_stored_bytes(owner, sum(charges.values()) - usage.stored_bytes)
        # The blobs are deleted last, because only an owner with a blob is recounted after an interruption.
        expired_names = [f"{owner}-{file_id}" for file_id, charge in charges.items() if not charge]
        for batch in batched(expired_names, _BATCH_SIZE, strict=False):
            await asyncio.gather(*(self._repository.blobs.delete_blob(directory, name) for name in batch))

    async def _collect_entry(self, file_id: str) -> int:
        """Delete the file's entry unless it is live. Return the bytes that it still counts against the quota."""
        try:
            file = await self._repository.catalog.delete_file(file_id, only_if_expired=True)
        except EncryptionKeyError:  # It may be live, and its key may be restored. Its size is unknown.
            return get_charge(0)
        return get_charge(file.size) if file else 0
