"""Expiry and garbage collection, on a clock that the tests advance."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from a2a_async import HTTPStatusError, Limits, Message, Part, UnavailableError
from a2a_async.server.files.catalog import compute_owner
from a2a_async.server.files.collector import FileCollector
from a2a_async.server.files.repository import FileRepository
from a2a_async.server.files.service import TaskFileService
from a2a_async.server.request import CallContext
from a2a_async.stores import MemoryStore
from a2a_async.stores.blobs import FileSystemBlobStore
from a2a_async.stores.encryption import EncryptedStore
from tests.stores.records import COMPLETED, append_to, create_task

SIZE = 10_000
DAY = 24 * 3600
SCOPE = CallContext("ada").get_scope(None)


class Harness:
    """A repository whose quota holds three files."""

    def __init__(self, store, directory, monkeypatch):
        self.store = store
        self.repository = FileRepository(
            store, FileSystemBlobStore(directory), Limits(max_file_bytes_per_caller=3 * SIZE)
        )
        self._directory = directory
        self._now = time.time()
        monkeypatch.setattr(time, "time", lambda: self._now)

    async def store_file(self, task_id=None, fill=b"x", release_event=None):
        async def iterate_chunks():
            yield fill * SIZE
            if release_event:
                await release_event.wait()
                await release_event.wait()

        arguments = {"filename": None, "media_type": "a/b", "expected_size": SIZE, "task_id": task_id}
        return await self.repository.store_file(SCOPE, iterate_chunks(), **arguments)

    async def collect_after(self, seconds):
        """Return the ids of the remaining blobs."""
        self._now += seconds
        await FileCollector(self.repository, self.store).collect_garbage()
        return {path.name.partition("-")[2] for path in self._directory.glob("*/*")}

    async def get_stored_bytes(self):
        return (await self.repository.quota.get_usage(compute_owner("ada"))).stored_bytes


@pytest.fixture
async def collector_harness(tmp_path, monkeypatch):
    return Harness(MemoryStore(), tmp_path, monkeypatch)


async def test_files_expire_with_their_tasks_and_free_their_quota(collector_harness):
    head = await create_task(collector_harness.store)
    output = await collector_harness.store_file("t")
    used_upload = await collector_harness.store_file()
    unused_upload = await collector_harness.store_file()
    message = Message([Part(url=f"https://agent.example/a2a-files/{used_upload.id}")], task_id="t")
    await TaskFileService(collector_harness.repository, str).attach_files(SCOPE, message)
    await collector_harness.repository.catalog.attach_file(CallContext("ada").get_scope("other"), unused_upload.id, "t")
    with pytest.raises(HTTPStatusError, match="max_file_bytes_per_caller"):
        await collector_harness.store_file()
    assert await collector_harness.collect_after(DAY - 1000) == {output.id, used_upload.id, unused_upload.id}
    assert await collector_harness.collect_after(30 * DAY) == {output.id, used_upload.id}
    assert await collector_harness.get_stored_bytes() == 2 * SIZE
    await append_to(collector_harness.store, head, **COMPLETED)
    await collector_harness.store.delete_expired(COMPLETED["expires"])
    assert await collector_harness.repository.catalog.get_live_file(SCOPE, output.id) is None
    assert await collector_harness.collect_after(1000) == set()
    assert await collector_harness.get_stored_bytes() == 0


async def test_an_upload_that_many_tasks_use_outlives_the_first(collector_harness):
    await create_task(collector_harness.store, "0")
    upload = await collector_harness.store_file()
    for task_id in map(str, range(250)):
        await collector_harness.repository.catalog.attach_file(SCOPE, upload.id, task_id)
    assert await collector_harness.collect_after(7 * DAY) == {upload.id}


async def test_equal_files_of_one_task_are_stored_once(collector_harness):
    await create_task(collector_harness.store)
    files = [await collector_harness.store_file("t", fill) for fill in (b"a", b"a", b"b")]
    assert files[0] == files[1] != files[2]
    assert await collector_harness.get_stored_bytes() == 2 * SIZE
    assert await collector_harness.collect_after(0) == {file.id for file in files}


@pytest.mark.parametrize("seconds", [0, 601], ids=["in-progress", "abandoned"])
async def test_a_partial_blob_is_kept_while_it_has_a_reservation(collector_harness, seconds):
    release_event = asyncio.Barrier(2)
    upload = asyncio.create_task(collector_harness.store_file(release_event=release_event))
    await release_event.wait()
    remaining_ids = await collector_harness.collect_after(seconds)
    await release_event.wait()
    if seconds:
        assert remaining_ids == set()
        with pytest.raises(UnavailableError, match="send the file again"):
            await upload
    else:
        assert remaining_ids == {(await upload).id}
    assert await collector_harness.get_stored_bytes() == (0 if seconds else SIZE)


async def test_concurrent_uploads_cannot_exceed_the_quota(collector_harness):
    outcomes = await asyncio.gather(*(collector_harness.store_file() for _ in range(8)), return_exceptions=True)
    assert sum(isinstance(outcome, HTTPStatusError) for outcome in outcomes) == 5


async def test_another_database_never_collects_these_blobs(collector_harness, tmp_path, monkeypatch):
    file = await collector_harness.store_file()
    other = Harness(MemoryStore(), tmp_path, monkeypatch)
    await other.store_file()
    assert await other.collect_after(2 * DAY) == {file.id}


async def test_an_undecryptable_entry_keeps_its_blob_and_does_not_stop_the_collection(tmp_path, monkeypatch, caplog):
    store = MemoryStore()
    collector_harness = Harness(EncryptedStore(store, ["k" * 32], DAY), tmp_path, monkeypatch)
    damaged_file, *_ = [await collector_harness.store_file() for _ in range(3)]
    entry = await store.get_entry(key := f"file:{damaged_file.id}")
    assert await store.swap_entry(key, entry.version, replace(entry, value=entry.value[:-1]))
    assert await collector_harness.collect_after(2 * DAY) == {damaged_file.id}
    assert f"{key} failed authentication" in caplog.text


async def test_an_interrupted_collection_does_not_leak_quota(collector_harness, monkeypatch):
    async def fail_write(*arguments):
        raise UnavailableError("The store is down")

    await collector_harness.store_file()
    with monkeypatch.context() as patch:
        patch.setattr(collector_harness.repository.quota, "adjust_stored_bytes", fail_write)
        with pytest.raises(UnavailableError):
            await collector_harness.collect_after(2 * DAY)
    assert await collector_harness.collect_after(600) == set()
    assert await collector_harness.get_stored_bytes() == 0


async def test_a_commit_with_an_unknown_outcome_does_not_leak_quota(collector_harness, monkeypatch):
    commit_reservation = collector_harness.repository.quota.commit_reservation

    async def commit_and_fail(*arguments):
        await commit_reservation(*arguments)
        raise UnavailableError("The store did not respond")

    monkeypatch.setattr(collector_harness.repository.quota, "commit_reservation", commit_and_fail)
    with pytest.raises(UnavailableError):
        await collector_harness.store_file()
    assert await collector_harness.collect_after(600) == set()
    assert await collector_harness.get_stored_bytes() == 0
