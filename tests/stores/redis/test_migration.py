"""The migration from format 1, when it is interrupted or races others. `test_formats.py` checks the migrated tasks."""

import ast
import asyncio
from pathlib import Path

import pytest

from a2a_async.errors import UnavailableError
from a2a_async.stores import Query, format1, store_from_url
from tests.stores.backends import RecordingListener
from tests.stores.records import read_all

FORMATS = Path(__file__).parent.parent / "formats"
ROOT = "{a2a:Worker}:"
RUNNING_TASK_ID = "812c1988b7e5a64dc0d045bbb3c60475"
PAUSED_TASK_ID = "dbff7e6670b680055d3ad3aec297a80b"
CLAIM_KEY = "6627d08f8c5aed19dcac30d8fb2c3208ae7c46fc"


def restore_format1(server):
    from redis import Redis

    with Redis("127.0.0.1", server.port) as client, client.pipeline(transaction=False) as pipeline:
        pipeline.flushall()
        for line in (FORMATS / "1.redis").read_text("utf-8").splitlines():
            pipeline.execute_command(*ast.literal_eval(line))
        pipeline.execute()


async def read_contents(store):
    heads, _ = await store.list_heads(Query('["ada"]', 10))
    return {
        "tasks": [await store.load_task(head.id, ["saved"]) for head in heads],
        "logs": [await read_all(store.read_log, head.id) for head in heads],
        "webhooks": [await store.list_webhooks(head.id) for head in heads],
        "due": await store.list_due_tasks(10),
        "claim": await store.get_entry(format1.upgrade_idempotency_key(CLAIM_KEY, b"", 0)[0]),
    }


def call_as_old_replica(server, name, *arguments):
    """Run a call of the script of release 0.1.0, and return whether it succeeded and its result."""
    script = (FORMATS / "1.lua").read_text("utf-8")
    ((is_success, result),) = server.execute_command(
        "EVAL", script, 2, ROOT, ROOT + "format", name, len(arguments), *arguments
    )
    return is_success, result


def append_as_old_replica(server, task_id, position, expected_owner, owner):
    fencing = (position, expected_owner, "nonce", "origin")
    listing = ("scope", "context", "working", "0" * 16)
    record = (b"\x91\xc4\x02{}", position + 1, owner, 10, "0.0")
    return call_as_old_replica(server, "append", task_id, *fencing, *record, *listing) == (1, 1)


@pytest.fixture
async def expected_contents(redis_server, open_store):
    """The result of an undisturbed migration. Afterwards the server holds format 1 again."""
    restore_format1(redis_server)
    store = await open_store(redis_server.url, "Worker")
    contents = await read_contents(store)
    await store.close()
    assert (len(contents["tasks"]), len(contents["due"])) == (3, 1)
    assert all(contents["logs"]) and any(contents["webhooks"]) and contents["claim"]
    restore_format1(redis_server)
    return contents


async def open_with_call_limit(url, call_limit, monkeypatch):
    """Open a store whose connection is lost after `call_limit` writes. Return whether the migration finished."""
    from a2a_async.stores.redis.router import ShardRouter

    execute_write = ShardRouter.execute_write
    remaining_calls = iter(range(call_limit))

    async def execute_limited_write(*arguments):
        if next(remaining_calls, None) is None:
            raise UnavailableError("connection lost")
        return await execute_write(*arguments)

    store = store_from_url(url)
    with monkeypatch.context() as patch:
        patch.setattr(ShardRouter, "execute_write", execute_limited_write)
        try:
            await store.open("Worker", RecordingListener(), 60)
        except UnavailableError:
            return False
    await store.close()
    return True


async def test_a_migration_interrupted_after_any_write_continues(
    redis_server, open_store, expected_contents, monkeypatch
):
    call_limit = 1
    while not await open_with_call_limit(redis_server.url, call_limit, monkeypatch):
        store = await open_store(redis_server.url, "Worker")
        assert await read_contents(store) == expected_contents
        await store.close()
        restore_format1(redis_server)
        call_limit += 1
    assert call_limit > 15


async def test_replicas_that_start_together_migrate_once(redis_server, open_store, expected_contents):
    for store in await asyncio.gather(*(open_store(redis_server.url, "Worker") for _ in range(4))):
        assert await read_contents(store) == expected_contents
    assert {redis_server.execute_command("TYPE", key) for key in redis_server.execute_command("KEYS", ROOT + "*")} == {
        b"string"
    }


@pytest.mark.parametrize("call_limit", [1, 1000], ids=["during", "after"])
async def test_an_old_replica_changes_nothing(redis_server, open_store, expected_contents, monkeypatch, call_limit):
    owner = redis_server.execute_command("HGET", f"{ROOT}task:{RUNNING_TASK_ID}", "owner")
    await open_with_call_limit(redis_server.url, call_limit, monkeypatch)
    assert not append_as_old_replica(redis_server, RUNNING_TASK_ID, 3, owner, owner)
    assert not append_as_old_replica(redis_server, PAUSED_TASK_ID, 5, "", "turn")
    assert not append_as_old_replica(redis_server, "new", 0, "", "turn")
    for call in [("claim", "key", "value", 1), ("expire", 1e12, 100), ("lapsed", 9), ("get", RUNNING_TASK_ID)]:
        assert not call_as_old_replica(redis_server, *call)[0]
    assert call_as_old_replica(redis_server, "open", "1") == (1, b"2")
    assert await read_contents(await open_store(redis_server.url, "Worker")) == expected_contents


async def test_an_old_replica_writes_until_the_migration_starts(redis_server, expected_contents):
    assert append_as_old_replica(redis_server, PAUSED_TASK_ID, 5, "", "turn")


async def test_one_slot_of_a_cluster_is_spread_over_its_nodes(cluster, open_store, expected_contents):
    from redis import RedisCluster

    with RedisCluster("127.0.0.1", cluster.nodes[0].port) as client:
        for line in (FORMATS / "1.redis").read_text("utf-8").splitlines():
            name, *arguments = ast.literal_eval(line)
            client.execute_command(name.decode(), *arguments)
    assert await read_contents(await open_store(cluster.url, "Worker")) == expected_contents
    assert sum(bool(node.execute_command("KEYS", "{a2a:Worker:*")) for node in cluster.nodes) > 1
