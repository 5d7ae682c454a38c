import pytest

from a2a_async.errors import UnavailableError
from a2a_async.model import TaskState
from a2a_async.stores import Entry, MemoryStore, Query, StaleWriteError, WebhookRecord
from tests.stores.records import COMPLETED, append_to, create_task


async def list_task_ids(store):
    heads, total = await store.list_heads(Query("scope", 9))
    assert total == len(heads)
    return sorted(head.id for head in heads)


async def test_capacity_is_freed_by_evicting_the_oldest_ended_task_without_readers(open_store):
    store = await open_store(MemoryStore(max_tasks=4))
    await create_task(store, "paused", state=TaskState.INPUT_REQUIRED, owner="")
    for task_id in ("read", "old", "recent"):
        await create_task(store, task_id, **COMPLETED)
    await store.put_webhook(WebhookRecord("old", "h", b"", 0))
    store.watch_task("read")
    await create_task(store, "new")
    assert await list_task_ids(store) == ["new", "paused", "read", "recent"]
    assert await store.list_due_webhooks(9) == []
    with pytest.raises(StaleWriteError):  # A repeated send must not run it again.
        await create_task(store, "old")


async def test_an_append_to_an_ended_task_does_not_evict_that_task(open_store):
    store = await open_store(MemoryStore(max_bytes=100))
    head = await create_task(store, "oldest", bytes(50), **COMPLETED)
    await create_task(store, "recent", bytes(50), **COMPLETED)
    await append_to(store, head, bytes(10))
    assert await list_task_ids(store) == ["oldest"]


async def test_when_full_of_unfinished_tasks_it_rejects_all_but_their_end(open_store):
    store = await open_store(MemoryStore(max_bytes=100))
    head = await create_task(store, "t", bytes(60), values={"saved": bytes(40)})
    for write in (create_task(store, "other"), append_to(store, head)):
        with pytest.raises(UnavailableError, match="full of unfinished tasks"):
            await write
    await append_to(store, head, **COMPLETED)
    await create_task(store, "other")
    assert await list_task_ids(store) == ["other"]


async def test_entries_of_one_kind_do_not_evict_those_of_another(open_store):
    store = await open_store(MemoryStore(max_tasks=1))
    for key in ("conversation:a", "idempotency:a", "idempotency:b", "idempotency:c"):
        await store.swap_entry(key, "", Entry(b"", "1", 100.0))
    assert await store.get_entry("idempotency:a") is None
    assert await store.get_entry("conversation:a") == await store.get_entry("idempotency:b") == Entry(b"", "1", 100.0)
