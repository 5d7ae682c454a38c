import asyncio
import socket
import uuid

import pytest

from a2a_async import TaskState, UnavailableError
from a2a_async.stores import Query, store_from_url
from tests.agents import wait_until
from tests.stores.backends import PostgresServer
from tests.stores.records import COMPLETED, append_to, create_task, poll_until
from tests.stores.streams import StreamReader, is_consecutive

LISTENERS = "FROM pg_stat_activity WHERE datname = current_database() AND query ~ '^(LISTEN|NOTIFY)'"


@pytest.fixture
def url(postgresql):
    return postgresql.create_database()


@pytest.fixture
def disable_polling(monkeypatch):
    """While a store can LISTEN, only a NOTIFY makes it read the change feed."""
    monkeypatch.setattr("a2a_async.stores.postgres.notifier.LISTENING_POLL_INTERVAL", 3600)


async def wait_until_listening(store):
    async def is_listening():
        return store._feed.notifier.poll_interval >= 1

    await poll_until(is_listening)


async def check_notifications(writer, reader, task_id="t"):
    head = await create_task(writer, task_id)
    reader.watch_task(task_id)
    for _ in range(3):
        head = await append_to(writer, head)
        await reader.listener.wait_for_call("append", task_id)
        await writer.broadcast_signal("marker")
        await reader.listener.wait_for_call("signal", "marker")
        assert await reader.get_head(task_id) == head


async def test_notify_wakes_a_reader_also_after_its_connection_was_lost(postgresql, url, open_store, disable_polling):
    writer = await open_store(url)
    reader = await open_store(url)
    await wait_until_listening(reader)
    await check_notifications(writer, reader, "before")
    assert postgresql.execute(f"SELECT pg_terminate_backend(pid) {LISTENERS}", url) == ["t", "t"]
    await check_notifications(writer, reader, "during")
    await wait_until_listening(reader)
    await check_notifications(writer, reader, "after")


async def test_a_lone_replica_replaces_a_listen_connection_that_is_silently_dead(
    url, open_store, disable_polling, monkeypatch
):
    from a2a_async.stores.postgres import notifier

    async def record_connection(connection):
        connections.append(connection)
        return await has_own_session(connection)

    connections = []
    has_own_session = notifier.has_own_session
    monkeypatch.setattr(notifier, "has_own_session", record_connection)
    monkeypatch.setattr(notifier, "KEEPALIVE_INTERVAL", 0.05)
    store = await open_store(url)
    await wait_until_listening(store)
    dead_connection = connections[-1]
    dead_connection._transport.pause_reading()
    await wait_until(lambda: connections[-1] is not dead_connection)
    await check_notifications(store, await open_store(url))


async def test_a_lost_notify_costs_only_latency(url, open_store, monkeypatch):
    monkeypatch.setattr("a2a_async.stores.postgres.notifier.PostgresNotifier.notify_replicas", lambda _: None)
    monkeypatch.setattr("a2a_async.stores.postgres.notifier.LISTENING_POLL_INTERVAL", 0.1)
    await check_notifications(await open_store(url), await open_store(url))


async def test_replicas_behind_pgbouncer_and_direct_ones_wake_each_other(
    postgresql, pgbouncer, open_store, disable_polling
):
    pooled_url = pgbouncer.create_database()
    pooled, _ = await asyncio.gather(open_store(pooled_url), open_store(pooled_url))
    direct = await open_store(postgresql.get_url(pooled_url.rpartition("/")[2]))
    await wait_until_listening(direct)
    await check_notifications(pooled, direct, "first")
    await check_notifications(direct, pooled, "second")
    session_state = """
        SELECT (SELECT count(*) FROM pg_settings WHERE setting <> reset_val AND name ~ '^(enable|jit|plan)')
            + (SELECT count(*) FROM pg_prepared_statements) + (SELECT count(*) FROM pg_listening_channels())"""
    assert [postgresql.execute(session_state, pooled_url) for _ in range(3)] == [["0"]] * 3


async def test_a_slow_stream_does_not_bloat_the_tasks_table(postgresql, url, open_store):
    store = await open_store(url)
    head = await create_task(store, "t" * 32, context_id="c" * 36, owner="o" * 32)
    for _ in range(600):
        head = await append_to(store, head, bytes(23))
    assert int(*postgresql.execute("SELECT pg_relation_size('a2a_tasks')", url)) <= 8 * 8192


async def test_a_role_that_cannot_create_tables_uses_existing_ones(postgresql, url, open_store):
    role = f"role_{uuid.uuid4().hex}"
    postgresql.execute(f"CREATE SCHEMA agents; CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA agents TO {role}", url)
    owner_url = f"{url}?table_prefix=agents."
    restricted_url = owner_url.replace("postgres@", f"{role}@")
    with pytest.raises(UnavailableError, match="permission denied for schema agents"):
        await open_store(restricted_url)
    owner = await open_store(owner_url)
    postgresql.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA agents TO {role}", url)
    restricted = await open_store(restricted_url)
    await check_notifications(restricted, owner)
    await create_task(restricted, "expired", **COMPLETED)
    await restricted.delete_expired(100)
    assert postgresql.execute("SELECT count(*) FROM agents.tasks", url) == ["1"]


@pytest.mark.parametrize("max_size", [2, 10])
async def test_an_applications_pool_is_shared_and_stays_open(url, open_store, disable_polling, max_size):
    import asyncpg

    from a2a_async.stores import PostgresStore

    async with asyncpg.create_pool(url, min_size=0, max_size=max_size) as pool:
        pooled = await open_store(PostgresStore(pool))
        direct = await open_store(url)
        await wait_until_listening(pooled)
        await check_notifications(pooled, direct, "first")
        await check_notifications(direct, pooled, "second")
        assert await pool.fetchval("SELECT count(*) FROM a2a_tasks") == 2
        await pooled.close()
        assert pool.get_idle_size() == pool.get_size()
        assert await pool.fetchval("SELECT 1") == 1
    with pytest.raises(ValueError, match="max_size must be at least 2"):
        PostgresStore(asyncpg.create_pool(url, min_size=0, max_size=1))


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+asyncpg"])
async def test_other_spellings_of_the_scheme_work(postgresql, open_store, scheme):
    store = await open_store(postgresql.url.replace("postgresql", scheme))
    assert await create_task(store) == await store.get_head("t")


async def test_a_host_that_does_not_respond_is_skipped(postgresql, open_store, monkeypatch):
    monkeypatch.setattr("a2a_async.stores.postgres.sources.TIMEOUT", 3)
    with socket.create_server(("127.0.0.1", 0)) as silent_host:
        store = await open_store(postgresql.url.replace("@", f"@127.0.0.1:{silent_host.getsockname()[1]},"))
        assert await store.list_heads(Query("scope", 1)) == ([], 0)


@pytest.mark.parametrize("options", ["sslmode=sometimes", "no_such_setting=1"])
async def test_a_wrong_option_is_named_at_startup(postgresql, open_store, options):
    with pytest.raises(UnavailableError, match=options.partition("=")[0]):
        await open_store(store_from_url(f"{postgresql.url}?{options}"))


@pytest.mark.parametrize("option", ["sslrootcert", "sslcert", "sslkey", "sslcrl"])
def test_a_missing_tls_file_is_named(postgresql, option):
    with pytest.raises(ValueError, match=rf"{option} of the store's URL names missing\.pem"):
        store_from_url(f"{postgresql.url}?sslmode=verify-full&{option}=missing.pem")


@pytest.mark.parametrize("is_synchronous", [True, False])
async def test_streams_ride_out_a_failover(start_replica, client, tmp_path, is_synchronous):
    with PostgresServer() as primary, PostgresServer(primary=primary) as standby:
        if is_synchronous:
            primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
            primary.execute("SELECT pg_reload_conf()")
        url = f"postgresql://postgres@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
        owner, other = await asyncio.gather(*(start_replica(url, lease=600 if is_synchronous else 2) for _ in range(2)))
        task = await client.submit_task(owner.url, str(tmp_path / "finish"), skill="count")
        readers = [StreamReader(client.stream_task(replica.url, task)) for replica in (owner, other)]
        await readers[1].wait_for_text()
        if not is_synchronous:  # The standby misses the events that the readers get meanwhile.
            standby.wait_for_replay(primary)
            standby.kill()
        for _ in range(10):
            await readers[1].wait_for_text()
        primary.kill()
        if not is_synchronous:
            standby.start()
        assert standby.execute("SELECT pg_promote()") == ["t"]
        (tmp_path / "finish").touch()

        ended = [await reader.wait_for_end() for reader in readers]
        stored = await client.get_task_status(other.url, task)
        assert stored.state is (TaskState.COMPLETED if is_synchronous else TaskState.FAILED)
        assert [(task.state, task.text) for task in ended] == [(stored.state, stored.text)] * 2
        assert is_consecutive(stored.text)
        if is_synchronous:
            assert [reader.text for reader in readers] == [stored.text] * 2
        assert (await client.run_task(owner.url, "v2")).state is TaskState.INPUT_REQUIRED
