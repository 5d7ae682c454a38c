import asyncio
import signal
import traceback

import pytest
from msgspec import msgpack

from a2a_async import stores
from a2a_async.errors import A2AError, StoreUnavailableError
from a2a_async.stores import Entry, StoreFormatError, WebhookRecord, batching
from tests.stores.backends import RedisServer
from tests.stores.records import COMPLETED, MISSING_HEAD, NOW, append_to, create_task, poll_until, read_all


async def test_expiry_leaves_only_the_format_marker(redis_server, open_store):
    store = await open_store(redis_server.url, "My {agent}")
    head = await create_task(store, "t", b"event", values={"saved": b"x"}, journal=b"step")
    await append_to(store, head, updated=NOW * 2, wake_time=5.0, **COMPLETED)
    await store.put_webhook(WebhookRecord("t", "h", b"", 0))
    await store.swap_entry("kind:key", "", Entry(b"", "1", 100))
    await store.delete_expired(100)
    prefix = b"{a2a:My%20%7Bagent%7D}:"
    assert sorted(redis_server.execute_command("KEYS", "*")) == [prefix + b"format", prefix + b"shard-count"]


@pytest.mark.parametrize("command", ["SET", "RPUSH"])
async def test_a_foreign_or_newer_format_is_rejected_untouched(redis_server, open_store, command):
    redis_server.execute_command(command, "{a2a:agent}:format", "3")
    with pytest.raises(StoreFormatError, match=r"format '(3|list)'"):
        await open_store(redis_server.url, "agent")
    assert redis_server.execute_command("INFO", "persistence")["rdb_changes_since_last_save"] == 1


async def test_the_stored_shard_count_is_used_and_cannot_change(redis, open_store):
    head = await create_task(await open_store(stores.RedisStore(redis.url, shard_count=5)))
    assert await (await open_store(redis.url)).get_head("t") == head
    with pytest.raises(StoreFormatError, match="shard_count is 6, but the namespace was created with 5"):
        await open_store(stores.RedisStore(redis.url, shard_count=6))


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-random"])
async def test_an_eviction_policy_for_all_keys_is_rejected(tmp_path, open_store, policy):
    with RedisServer(tmp_path, "--maxmemory-policy", policy) as server:
        with pytest.raises(A2AError, match=f"maxmemory-policy {policy}.*noeviction"):
            await open_store(server.url)
        assert server.execute_command("KEYS", "*") == []
        server.execute_command("CONFIG SET", "maxmemory-policy", "volatile-lru")
        await (await open_store(server.url)).close()


@pytest.mark.parametrize("info_rule", ["+info", "-info"])
async def test_the_documented_acl_suffices(redis_server, open_store, caplog, info_rule):
    rules = ["on", ">password", "~{a2a:*}:*", "resetchannels", "&{a2a:*}:*", "+@all", "-@dangerous", info_rule]
    redis_server.execute_command("ACL", "SETUSER", "agent", *rules)
    store = await open_store(redis_server.url.replace("//", "//agent:password@"))
    await create_task(store)
    await store.revoke_owner("t")
    await store.listener.wait_for_call("signal", "t")
    assert ("Could not check" in caplog.text) == (info_rule == "-info")


async def test_a_password_is_used_and_never_shown(tmp_path, open_store):
    with RedisServer(tmp_path, "--requirepass", "p/ss") as server:
        wrong_url = server.url.replace("//", "//:hunter2@")
        with pytest.raises(StoreUnavailableError, match="Authentication") as caught:
            await open_store(wrong_url)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))
        store = await open_store(server.url.replace("//", "//:p%2Fss@"))
        assert await create_task(store) == await store.get_head("t")
        await store.close()


async def test_three_connections_serve_any_number_of_readers(redis_server, open_store):
    store = await open_store(redis_server.url)
    task_ids = [str(number) for number in range(1000)]
    for task_id in task_ids:
        store.watch_task(task_id)
    assert {(await store.listener.calls.get())[1] for _ in task_ids} == set(task_ids)
    await asyncio.gather(*(create_task(store, task_id) for task_id in task_ids))
    await asyncio.gather(*(store.read_log(task_id, 0, 100) for task_id in task_ids))
    assert len(redis_server.execute_command("CLIENT LIST")) - 1 <= 3
    for task_id in task_ids:
        store.unwatch_task(task_id)
    await poll_until(lambda: asyncio.to_thread(lambda: len(redis_server.execute_command("PUBSUB CHANNELS")) == 1))


async def test_calls_and_subscriptions_recover_after_a_restart(redis_server, open_store):
    store = await open_store(redis_server.url, "agent")
    head = await create_task(store)
    store.watch_task("t")
    await store.listener.wait_for_call("append", "t")
    redis_server.kill()
    with pytest.raises(StoreUnavailableError):
        await append_to(store, head)
    redis_server.start()
    await store.listener.wait_for_call("append", "t")
    redis_server.execute_command("ZADD", "{a2a:agent:0}:due-tasks", 1, "t")
    assert await store.list_due_tasks(9) == []  # The owner has had no chance to renew its lease.
    other_store = await open_store(redis_server.url, "agent")
    assert await other_store.list_due_tasks(9) == [head]
    assert await append_to(other_store, head) == await store.get_head("t")
    await store.listener.wait_for_call("append", "t")


async def test_a_connection_that_the_server_closed_while_idle_fails_no_call(redis_server, open_store):
    store = await open_store(redis_server.url)
    head = await create_task(store)
    await asyncio.to_thread(redis_server.execute_command, "CLIENT", "KILL", "TYPE", "normal")
    await asyncio.to_thread(redis_server.execute_command, "SCRIPT", "FLUSH")
    assert await append_to(store, head) == await store.get_head("t")


async def test_a_frozen_server_fails_every_waiting_call_after_one_timeout(redis_server, open_store, monkeypatch):
    store = await open_store(redis_server.url)
    head = await create_task(store)
    with monkeypatch.context() as patch:
        patch.setattr(batching, "TIMEOUT", 0.1)
        redis_server.process.send_signal(signal.SIGSTOP)
        outcomes = await asyncio.gather(*(store.get_head("other") for _ in range(1000)), return_exceptions=True)
        redis_server.process.send_signal(signal.SIGCONT)
    (error,) = set(outcomes)
    assert "did not respond within 0.1 s" in str(error)
    assert await store.get_head("t") == head


async def test_a_full_server_rejects_whole_writes_and_still_reads_and_expires(redis_server, open_store):
    store = await open_store(redis_server.url)
    head = await create_task(store)
    await create_task(store, "old", **COMPLETED)
    redis_server.execute_command("CONFIG SET", "maxmemory", 1)
    with pytest.raises(StoreUnavailableError, match="OutOfMemoryError"):
        await append_to(store, head, **COMPLETED)
    await store.delete_expired(100)
    assert await store.get_head("old") is None
    assert await store.get_head("t") == head
    assert await read_all(store.read_log) == b"event"
    redis_server.execute_command("CONFIG SET", "maxmemory", 0)
    assert await append_to(store, head) == await store.get_head("t")


async def test_the_connection_to_a_demoted_primary_is_dropped(redis_server, open_store, tmp_path_factory):
    store = await open_store(redis_server.url)
    head = await create_task(store)

    def get_script_clients():
        return {client["id"] for client in redis_server.execute_command("CLIENT LIST") if client["cmd"] == "evalsha"}

    old_clients = get_script_clients()
    # The password keeps the demoted server from synchronizing, which would replace its data.
    with RedisServer(tmp_path_factory.mktemp("primary"), "--requirepass", "unknown") as primary:
        redis_server.execute_command("REPLICAOF", "127.0.0.1", primary.port)
        with pytest.raises(StoreUnavailableError, match="ReadOnly"):
            await append_to(store, head)
        await poll_until(lambda: asyncio.to_thread(lambda: get_script_clients() < old_clients))
        redis_server.execute_command("REPLICAOF", "NO", "ONE")
    assert await append_to(store, head) == await store.get_head("t")


@pytest.mark.parametrize("options", [{"decode_responses": True}, {"protocol": 2}, {"db": 3}])
async def test_a_client_provides_the_settings_and_stays_open(redis_server, open_store, options):
    from redis.asyncio import Redis

    async with Redis(host="127.0.0.1", port=redis_server.port, **options) as client:
        store = await open_store(stores.RedisStore(client), "agent")
        await create_task(store, "t", b"\xff")
        assert await read_all(store.read_log) == b"\xff"
        await store.revoke_owner("t")
        await store.listener.wait_for_call("signal", "t")
        await store.close()
        assert await client.exists("{a2a:agent:0}:task:t")


def test_invalid_arguments_are_rejected(redis):
    from redis import Redis

    with pytest.raises(TypeError, match=r"redis\.asyncio"):
        stores.RedisStore(Redis("127.0.0.1", redis.port))
    with pytest.raises(ValueError, match="shard_count must be an integer from 1 to 1024, not 0"):
        stores.RedisStore(redis.url, shard_count=0)


def test_a_head_has_the_one_byte_array_header_that_the_script_skips():
    assert msgpack.encode(MISSING_HEAD)[0] & 0xF0 == 0x90
