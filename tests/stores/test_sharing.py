"""What holds when several stores are opened on one database."""

import asyncio
import subprocess
import sys
import traceback
from contextlib import suppress
from importlib.util import find_spec

import pytest
from msgspec.structs import replace

from a2a_async import Agent, TaskNotFoundError, UnavailableError
from a2a_async.stores import REVOKED, Entry, Query, StaleWriteError, WebhookRecord, store_from_url
from a2a_async.testing import serve
from tests.stores.records import COMPLETED, NOW, append_to, create_task, read_all
from tests.support import require_dependency


async def test_a_watcher_is_notified_of_each_append_from_the_moment_it_watches(shared_url, open_store):
    writer, reader = await asyncio.gather(open_store(shared_url), open_store(shared_url))
    head = await create_task(writer)
    for _ in range(2):
        reader.watch_task("t")
        for _ in range(3):
            head = await append_to(writer, head)
            await reader.listener.wait_for_call("append", "t")
        reader.unwatch_task("t")


async def test_a_store_is_not_notified_of_its_own_appends(shared_url, open_store):
    store = await open_store(shared_url)
    other = await open_store(shared_url)
    head = await create_task(store)
    store.watch_task("t")
    for _ in range(2):  # Starting to watch may count as an append.
        head = await append_to(store, head)
        await other.broadcast_signal("marker")
        preceding_calls = await store.listener.wait_for_call("signal", "marker")
    assert preceding_calls == []


async def test_an_unwatched_task_is_silent_but_even_a_brief_revocation_is_signalled(shared_url, open_store):
    writer = await open_store(shared_url)
    reader = await open_store(shared_url)
    reader.watch_task("t")
    reader.unwatch_task("t")
    head = await create_task(writer)
    await writer.revoke_owner("t")
    await append_to(writer, replace(head, owner=REVOKED), **COMPLETED)
    assert await reader.listener.wait_for_call("signal", "t") == []


async def test_an_owner_that_another_store_revoked_cannot_write(shared_url, open_store):
    owner = await open_store(shared_url)
    other = await open_store(shared_url)
    revoked = await create_task(owner, "revoked")
    unaffected = await create_task(owner, "unaffected")
    await other.revoke_owner("revoked")
    outcomes = await asyncio.gather(append_to(owner, revoked), append_to(owner, unaffected), return_exceptions=True)
    assert isinstance(outcomes[0], StaleWriteError)
    assert await other.get_head("revoked") == replace(revoked, owner=REVOKED)
    assert await other.get_head("unaffected") == outcomes[1]


async def test_racing_writers_on_two_stores_make_one_log(shared_url, open_store):
    async def append_until_full(store):
        positions = []
        while (head := await store.get_head("t")).position < 40:
            with suppress(StaleWriteError):
                await append_to(store, head, b"%0100d" % head.position)
                positions.append(head.position)
        return positions

    stores = [await open_store(shared_url), await open_store(shared_url)]
    await create_task(stores[0], "t", b"%0100d" % 0)
    first_positions, second_positions = await asyncio.gather(*map(append_until_full, stores))
    assert sorted(first_positions + second_positions) == list(range(1, 40))
    assert await read_all(stores[1].read_log) == b"".join(b"%0100d" % position for position in range(40))


async def test_each_of_many_tasks_is_taken_over_by_exactly_one_store(shared_url, open_store):
    async def take_over(store, heads, owner):
        appends = (append_to(store, head, owner=owner) for head in heads)
        outcomes = await asyncio.gather(*appends, return_exceptions=True)
        return [outcome for outcome in outcomes if not isinstance(outcome, StaleWriteError)]

    crashed, first, second = [await open_store(shared_url) for _ in range(3)]
    heads = await asyncio.gather(*(create_task(crashed, f"{number:02}") for number in range(40)))
    results = await asyncio.gather(take_over(first, heads, "first"), take_over(second, heads[::-1], "second"))
    winners = sorted(results[0] + results[1], key=lambda head: head.id, reverse=True)
    assert await crashed.list_heads(Query("scope", 99)) == (winners, 40)


async def test_two_stores_that_expire_the_same_tasks_keep_the_total_exact(shared_url, open_store):
    stores = [await open_store(shared_url), await open_store(shared_url)]
    await asyncio.gather(*(create_task(stores[number % 2], str(number), **COMPLETED) for number in range(150)))
    kept = await create_task(stores[0], "kept")
    await asyncio.gather(*(store.delete_expired(100) for store in stores))
    assert await stores[1].list_heads(Query("scope", 9)) == ([kept], 1)


async def test_agents_do_not_see_each_other(shared_url, open_store, tmp_path):
    namespaces = [f"{tmp_path}{suffix}" for suffix in ("", "}:task", " ", " é")]
    for namespace in namespaces:
        store = await open_store(shared_url, namespace, lease=0)
        assert await store.list_heads(Query("scope", 9)) == ([], 0)
        assert await store.list_due_tasks(9) == await store.list_due_webhooks(9) == await store.list_webhooks("t") == []
        await store.delete_expired(1e12)
        await create_task(store, "running")
        await create_task(store, "t", namespace.encode(), **COMPLETED)
        await store.put_webhook(WebhookRecord("t", "w", b"", 0))
        assert await store.swap_entry("kind:key", "", Entry(b"", "1", 100.0))
        await store.close()
    for namespace in namespaces:
        assert await read_all((await open_store(shared_url, namespace)).read_log) == namespace.encode()


async def test_an_explicit_namespace_survives_renaming_the_agent(shared_url, tmp_path):
    async def echo(task):
        return task.message.text

    original = Agent("Old name")
    renamed = Agent("New name")
    original.skill(echo)
    renamed.skill(echo)
    async with serve(original, store=shared_url, namespace=str(tmp_path)) as (client, url):
        task = await client.run_task(url, "kept")
    async with serve(renamed, store=shared_url, namespace=str(tmp_path)) as (client, url):
        assert (await client.get_task_status(url, task)).text == "kept"
    async with serve(original, store=shared_url) as (client, url):
        with pytest.raises(TaskNotFoundError):
            await client.get_task_status(url, task)


async def test_closing_finishes_writes_and_rejects_further_calls(shared_url, open_store):
    store = await open_store(shared_url)
    write = asyncio.create_task(create_task(store))
    await asyncio.sleep(0)
    await store.close()
    assert await write == await (await open_store(shared_url)).get_head("t")
    with pytest.raises(UnavailableError, match="closed"):
        await store.get_head("t")


@pytest.mark.parametrize(
    "url",
    [
        "mongodb://user:hunter2@host/db",
        "user:hunter2@host",
        "sqlite://user:hunter2@host/db",
        "sqlite:///tasks.db?key=hunter2",
        "sqlite:///:memory:",
        "sqlite:///",
        "postgresql://user:hunter2/x@host/db",
        "postgresql://user:1234#hunter2@host/db",
        "postgresql://user:1234?hunter2@host/db",
        "postgresql://user:x@hunter2@host/db",
        "postgresql://user:hunter2@host:port/db",
        "postgresql://user:hunter2@host:99999/db",
        "postgresql://user:hunter2@host/db?table_prefix=a;b",
        "mysql://user:hunter2@host",
        "mysql://user:hunter2@one,two/db",
        "mysql://user@host/db?password=hunter2",
        "mysql://user:hunter2@host/db?ssl=maybe",
        "mysql://user:hunter2@host/db?ssl_ca=/missing.pem",
        "redis://user:hunter2/x@host",
        "redis://user:1234#hunter2@host",
        "redis://:hunter2@host:port",
        "redis://:hunter2@host/tasks",
        "redis+cluster://:hunter2@host/3",
    ],
)
def test_a_malformed_url_is_rejected_without_its_password(url):
    require_dependency(all(map(find_spec, ["asyncmy", "asyncpg", "redis"])), "the extras mysql, postgresql and redis")
    with pytest.raises(ValueError, match=r"URL|path") as caught:
        store_from_url(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_drivers_are_imported_on_demand_and_a_missing_one_is_named():
    script = """
import sys
from a2a_async.stores import Query, store_from_url
assert not {"asyncmy", "asyncpg", "redis", "sqlite3"} & sys.modules.keys()
sys.modules.update(asyncmy=None, asyncpg=None, redis=None)
store_from_url("sqlite:///tasks.db")
for scheme in ("mysql", "postgresql", "redis"):
    try:
        store_from_url(f"{scheme}://127.0.0.1/0")
    except ModuleNotFoundError as error:
        assert f"extra '{scheme}'" in str(error)
        print(scheme)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["mysql", "postgresql", "redis"], result.stderr


async def test_each_append_of_a_batch_keeps_its_own_values(shared_url, open_store):
    store = await open_store(shared_url, lease=600)
    created = await asyncio.gather(*(create_task(store, name, name.encode()) for name in "abcde"))
    changes = [
        COMPLETED,
        {"owner": "next", "updated": NOW + 1},
        {"owner": "", "wake_time": 1.5, "updated": NOW + 2},
        {"updated": NOW + 3},
        {},
    ]
    heads = await asyncio.gather(
        *(append_to(store, head, head.id.encode(), **change) for head, change in zip(created, changes, strict=True))
    )
    other = await open_store(shared_url)
    assert [await read_all(other.read_log, name) for name in "abcde"] == [b"aa", b"bb", b"cc", b"dd", b"ee"]
    assert await other.list_heads(Query("scope", 9)) == ([heads[index] for index in (3, 2, 1, 4, 0)], 5)
    assert await other.list_due_tasks(9) == [heads[2]]
    assert await other.renew_leases({"a": "turn", "b": "next", "c": "turn", "d": "turn"}) == ["a", "c"]
    await other.delete_expired(100)
    assert [await other.get_head(name) for name in "abcde"] == [None, *heads[1:]]
