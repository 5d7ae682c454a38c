import asyncio
import uuid
from urllib.parse import quote

import pytest

from a2a_async import UnavailableError
from a2a_async.stores import Entry, Query, StoredTask
from tests.stores.records import COMPLETED, append_to, create_task, read_all


@pytest.fixture
def url(mysql):
    return mysql.create_database()


@pytest.fixture
def small_packets(mysql):
    (original_size,) = mysql.execute("SELECT @@global.max_allowed_packet")
    mysql.execute(f"SET GLOBAL max_allowed_packet = {4 * 2**20}")
    yield
    mysql.execute(f"SET GLOBAL max_allowed_packet = {original_size}")


async def test_a_user_who_cannot_create_tables_uses_existing_ones(mysql, url, open_store):
    user = uuid.uuid4().hex
    password = "p@ss/wörd#"
    mysql.execute(f"CREATE USER '{user}'@'127.0.0.1' IDENTIFIED BY '{password}'")
    mysql.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {url.rpartition('/')[2]}.* TO '{user}'@'127.0.0.1'")
    restricted_url = url.replace("root", f"{user}:{quote(password, safe='')}") + "?allow_public_key_retrieval=true"
    with pytest.raises(UnavailableError, match="CREATE command denied"):
        await open_store(restricted_url)
    await open_store(url)
    store = await open_store(restricted_url)
    await append_to(store, await create_task(store), **COMPLETED)
    await store.delete_expired(100)
    assert await store.list_heads(Query("scope", 9)) == ([], 0)


async def test_an_interrupted_creation_of_the_tables_continues(mysql, url, open_store):
    await (await open_store(url)).close()
    mysql.execute("DELETE FROM a2a_format; DROP TABLE a2a_counts, a2a_notifications", url)
    store = await open_store(url)
    head = await create_task(store)
    assert await store.list_heads(Query("scope", 9)) == ([head], 1)


async def test_a_write_may_exceed_max_allowed_packet_but_one_row_may_not(mysql, small_packets, open_store):
    store = await open_store(mysql.url)
    data = bytes(range(256)) * 20_000
    head, error = await asyncio.gather(
        create_task(store, "t", data, values={"saved": data}),
        store.swap_entry("kind:key", "", Entry(data, "1", 100.0)),
        return_exceptions=True,
    )
    assert isinstance(error, UnavailableError)
    assert "max_allowed_packet" in str(error)
    assert await store.load_task("t", ["saved"]) == StoredTask(head, {"saved": data})
    assert await read_all(store.read_log) == data


@pytest.mark.parametrize(("size", "is_compressed"), [(2**16, True), (2**16 + 1, False)])
async def test_all_but_large_records_are_compressed(size, is_compressed, mysql, url, open_store):
    store = await open_store(url)
    data = (b"\x00\xff " * size)[:size]
    await create_task(store, "t", data)
    assert await read_all(store.read_log) == data
    assert (int(*mysql.execute("SELECT length(data) FROM a2a_records", url)) < size) == is_compressed


async def test_a_process_that_freezes_before_a_rollback_loses_its_locks(mysql, open_store, monkeypatch):
    async def stall_rollback(connection):
        is_frozen.set()
        await can_continue.wait()

    is_frozen = asyncio.Event()
    can_continue = asyncio.Event()
    monkeypatch.setattr("a2a_async.stores.mysql.connection.IDLE_TRANSACTION_TIMEOUT", 1)
    monkeypatch.setattr("a2a_async.stores.mysql.connection._roll_back", stall_rollback)
    frozen = await open_store(mysql.url)
    other = await open_store(mysql.url)
    locked = await create_task(frozen, "locked")
    revoked = await create_task(frozen, "revoked")
    await other.revoke_owner("revoked")
    appends = asyncio.gather(append_to(frozen, locked), append_to(frozen, revoked), return_exceptions=True)
    await is_frozen.wait()
    assert await append_to(other, locked, b"taken over") == await other.get_head("locked")
    can_continue.set()
    assert all(isinstance(outcome, Exception) for outcome in await appends)


async def test_tls_is_not_silently_skipped(mysql, open_store):
    with pytest.raises(UnavailableError, match=r"SSL|TLS|certificate"):
        await open_store(f"{mysql.url}?ssl=true")
