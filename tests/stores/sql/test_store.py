"""What the SQL stores promise beyond the contract."""

import asyncio
import random
import time

import pytest

from a2a_async.model import TaskState
from a2a_async.stores import Entry, Query, StoredTask, StoreFormatError, WebhookRecord
from a2a_async.stores.sql import rows
from a2a_async.stores.sql.schema import NOTIFICATIONS, TABLES
from a2a_async.stores.sqlite import connection as sqlite_connection
from tests.stores.backends import stop_temporarily
from tests.stores.records import COMPLETED, NOW, append_to, create_task, poll_until, read_all

on_servers = pytest.mark.parametrize("database", ["postgresql", "mysql"], indirect=True)


def count_rows(database, table_name):
    return int(*database.execute(f"SELECT count(*) FROM a2a_{table_name}"))


async def use_every_table(store):
    head = await create_task(store, "t", bytes(2000), journal=b"x", values={"saved": b"x"})
    head = await append_to(store, head, updated=NOW * 2, **COMPLETED)
    await store.put_webhook(WebhookRecord("t", "w", b"", 0))
    assert await store.swap_entry("kind:key", "", Entry(b"", "1", 100.0))
    assert await store.list_heads(Query("scope", 9)) == ([head], 1)


async def test_expiry_leaves_no_row(database, open_store):
    store = await open_store(database.url)
    await use_every_table(store)
    table_names = [table.name for table in TABLES if table is not NOTIFICATIONS]
    assert all(count_rows(database, name) for name in table_names)
    await store.delete_expired(100)
    assert [name for name in table_names if count_rows(database, name)] == []


async def test_concurrent_writes_share_one_transaction(database, open_store):
    store = await open_store(database.url)
    await asyncio.gather(*(create_task(store, str(number)) for number in range(200)))
    assert (count_rows(database, "tasks"), count_rows(database, "notifications")) == (200, 1)


async def test_concurrent_reads_share_queries(database, open_store, monkeypatch):
    async def read_task(head):
        return await store.load_task(head.id, ["saved"]), await store.read_log(head.id, 0, 2**20)

    async def record_query(connection, query, parameters):
        queries.append(query)
        return await fetch_rows(connection, query, parameters)

    store = await open_store(database.url)
    logs = {f"{number:02}": b"%02000d" % number for number in range(50)}
    heads = await asyncio.gather(*(create_task(store, name, log, values={"saved": log}) for name, log in logs.items()))
    queries = []
    connection_class = type(store._dialect.create_connection())
    fetch_rows = connection_class.fetch_rows
    monkeypatch.setattr(connection_class, "fetch_rows", record_query)
    assert await asyncio.gather(*map(read_task, heads)) == [
        (StoredTask(head, {"saved": logs[head.id]}), [(1, logs[head.id])]) for head in heads
    ]
    assert len([query for query in queries if "notifications" not in query]) < 20


async def test_small_appends_share_rows(database, open_store):
    store = await open_store(database.url)
    head = await create_task(store, "t", b"")
    for number in range(110):
        head = await append_to(store, head, b"%020d" % number)
    assert count_rows(database, "records") == 2
    assert await read_all(store.read_log) == b"".join(b"%020d" % number for number in range(110))


async def test_a_value_of_many_parts_can_shrink(database, open_store):
    store = await open_store(database.url)
    head = await create_task(store, values={"saved": bytes(3 * 2**20)})
    value = random.randbytes(2**20 + 1)
    head = await append_to(store, head, values={"saved": value})
    assert await store.load_task("t", ["saved"]) == StoredTask(head, {"saved": value})


async def test_a_task_key_that_is_taken_is_replaced(database, open_store, monkeypatch):
    keys = iter([1, 1, 2])
    monkeypatch.setattr(rows.TaskKeyGenerator, "generate_key", lambda _: next(keys))
    store = await open_store(database.url)
    heads = [await create_task(store, task_id, task_id.encode() * 2000) for task_id in "ba"]
    assert await store.list_heads(Query("scope", 9)) == (heads, 2)
    assert await read_all(store.read_log, "b") == b"b" * 2000


async def test_replicas_that_start_together_create_the_tables_once(database, open_store):
    stores = await asyncio.gather(*(open_store(database.url) for _ in range(6)))
    await use_every_table(stores[0])
    assert all(await asyncio.gather(*(store.get_head("t") for store in stores)))


@on_servers
async def test_tables_live_beside_the_applications_own(database, open_store):
    for name in ("tasks", "other_tasks"):
        database.execute(f"CREATE TABLE {name} (id integer); INSERT INTO {name} VALUES (7)")
    await use_every_table(await open_store(database.url))
    await use_every_table(await open_store(f"{database.url}?table_prefix=second_"))
    with pytest.raises(StoreFormatError, match=r"other_tasks.*set another table_prefix"):
        await open_store(f"{database.url}?table_prefix=other_")
    assert database.execute("SELECT * FROM tasks UNION ALL SELECT * FROM other_tasks") == ["7", "7"]
    assert database.execute("SELECT count(*) FROM information_schema.tables WHERE table_name = 'other_format'") == ["0"]


@on_servers
async def test_a_newer_format_is_rejected(database, open_store):
    await (await open_store(database.url)).close()
    database.execute("UPDATE a2a_format SET format = 3")
    with pytest.raises(StoreFormatError, match="has format 3"):
        await open_store(database.url)


@on_servers
async def test_leases_use_the_clock_of_the_database(database, open_store, monkeypatch):
    current_time = time.time
    store = await open_store(database.url, lease=600)
    monkeypatch.setattr(time, "time", lambda: current_time() - 86400)
    await create_task(store, "running")
    await store.renew_leases({"running": "turn"})
    await store.put_webhook(WebhookRecord("running", "w", b"", 0))
    await store.acquire_webhook_lease("running", "w", "holder", 0, 600)
    monkeypatch.setattr(time, "time", lambda: current_time() + 86400)
    assert await store.list_due_tasks(9) == await store.list_due_webhooks(9) == []
    head = await create_task(await open_store(database.url, lease=0), "expired")
    assert await store.list_due_tasks(9) == [head]


@on_servers
async def test_a_watcher_and_a_writer_recover_after_a_restart(database, open_store):
    writer = await open_store(database.url)
    reader = await open_store(database.url)
    head = await create_task(writer)
    with stop_temporarily(database.server):
        await poll_until(lambda: is_failing(reader))
    reader.watch_task("t")
    await poll_until(lambda: is_working(writer))
    head = await append_to(writer, head)
    await reader.listener.wait_for_call("append", "t")
    await writer.broadcast_signal("topic")
    await reader.listener.wait_for_call("signal", "topic")
    assert await reader.get_head("t") == head


async def is_failing(store):
    (outcome,) = await asyncio.gather(store.get_head("t"), return_exceptions=True)
    return isinstance(outcome, Exception)


async def is_working(store):
    return not await is_failing(store)


@on_servers
async def test_five_connections_serve_any_number_of_readers(database, open_store):
    store = await open_store(database.url)
    await create_task(store, "t", bytes(2000))
    for number in range(500):
        store.watch_task(str(number))
    assert await asyncio.gather(*(read_all(store.read_log) for _ in range(500))) == [bytes(2000)] * 500
    assert 3 <= database.server.count_connections(database.url) <= 5


@pytest.fixture
def get_query_cost(database, monkeypatch):
    """Returns the work that the database has done: its rows read, or for SQLite its instructions divided by 50."""
    ticks = []
    open_database = sqlite_connection.open_database

    def open_counting_database(path):
        connection = open_database(path)
        connection.set_progress_handler(lambda: ticks.append(1), 50)
        return connection

    monkeypatch.setattr(sqlite_connection, "open_database", open_counting_database)
    return lambda: database.server.count_rows_read(database.url) if database.server else len(ticks)


async def test_no_operation_scans_a_table_that_has_grown(database, open_store, get_query_cost, monkeypatch):
    async def run_operations(task_id):
        head = await create_task(store, task_id, bytes(2000), values={"saved": b"x"}, updated=NOW + 10**12)
        head = await append_to(store, await append_to(store, head), turn_start=2, owner="next")
        await store.renew_leases({task_id: "next"})
        await store.load_task(task_id, ["saved"])
        await read_all(store.read_log, task_id)
        await store.list_due_tasks(5)
        for query in queries:
            await store.list_heads(query)
        await append_to(store, head, **COMPLETED | {"expires": 1.0})
        await store.delete_expired(1)

    task_count = 3000
    middle = NOW + task_count // 2 * 10**6
    queries = [
        Query("scope", 5),
        Query("scope", 5, before=(middle, "")),
        Query("scope", 5, state=TaskState.COMPLETED, updated_from=middle),
        Query("scope", 5, "7", TaskState.COMPLETED),
    ]
    store = await open_store(database.url)
    await run_operations("first")
    if database.kind == "postgresql":  # Its cached plans are now made for empty tables.
        database.execute("VACUUM ANALYZE")
    await run_operations("second")
    initial_work = get_query_cost()
    await asyncio.gather(
        *(
            create_task(store, str(number), context_id=str(number), updated=NOW + number * 10**6, **COMPLETED)
            for number in range(task_count)
        )
    )
    if database.kind == "postgresql":
        monkeypatch.setattr("a2a_async.stores.postgres.connection.PLAN_LIFETIME", 0)
    for number in range(30):
        await run_operations(f"later-{number}")
    await store.close()
    assert get_query_cost() - initial_work < 12 * task_count  # One scan in each of the 30 rounds would exceed this.
