import asyncio
import signal
from contextlib import asynccontextmanager

import pytest

from a2a_async import Agent, Limits, TaskState, stores
from a2a_async.errors import UnavailableError
from a2a_async.stores import Query, batching
from a2a_async.testing import serve
from tests.stores.backends import redis_cluster
from tests.stores.records import NOW, append_to, create_task, poll_until

TASK_COUNT = 40  # All of them miss one of three nodes with a probability of 3e-7.
CHUNK_COUNT = 20


@pytest.fixture
def dedicated_cluster(tmp_path):
    with redis_cluster(tmp_path) as cluster:
        yield cluster


def list_task_keys(node, namespace):
    return node.execute_command("KEYS", f"{{a2a:{namespace}:*}}:task:*")


def list_task_slots(node, namespace):
    return {node.execute_command("CLUSTER", "KEYSLOT", key) for key in list_task_keys(node, namespace)}


def find_task(cluster, namespace):
    """Return the slot of the namespace's only task, its node and another node."""
    target, _, source = sorted(cluster.nodes, key=lambda node: len(list_task_keys(node, namespace)))
    return list_task_slots(source, namespace).pop(), source, target


@asynccontextmanager
async def stream_across_replicas(url):
    """Run tasks on one replica and read them on another. The body runs when each has streamed half of its chunks.

    Yields a function that lets the skills continue. On exit every reader must have had every chunk once.
    """
    agent = Agent("streaming")
    may_continue = asyncio.Event()
    halfway = asyncio.Barrier(TASK_COUNT + 1)

    @agent.skill
    async def count(task):
        for number in range(CHUNK_COUNT):
            if number == CHUNK_COUNT // 2:
                await may_continue.wait()
            await task.write(f"{number} ")
            await asyncio.sleep(0.01)

    async def read_task(task):
        text = ""
        async for event in (stream := reader.client.stream_task(reader.url, task.id)):
            text += event.text
            if event.text and text.endswith(f"{CHUNK_COUNT // 2 - 1} ") and not may_continue.is_set():
                await halfway.wait()
        return stream.task.state, text

    settings = {"store": url, "limits": Limits(shutdown_grace=0, lease=120)}  # Readers then depend on notifications.
    async with serve(agent, **settings) as writer, serve(agent, **settings) as reader, asyncio.TaskGroup() as group:
        tasks = await asyncio.gather(*(writer.client.submit_task(writer.url, "go") for _ in range(TASK_COUNT)))
        readers = [group.create_task(read_task(task)) for task in tasks]
        await halfway.wait()
        yield may_continue.set
    expected_text = "".join(f"{number} " for number in range(CHUNK_COUNT))
    assert [reader.result() for reader in readers] == [(TaskState.COMPLETED, expected_text)] * TASK_COUNT


async def test_the_tasks_of_one_agent_are_spread_evenly(cluster, open_store):
    store = await open_store(cluster.url, "spread")
    await asyncio.gather(*(create_task(store, f"task-{number}") for number in range(600)))
    assert all(160 < len(list_task_keys(node, "spread")) < 240 for node in cluster.nodes)


async def test_a_page_is_complete_when_its_tasks_are_all_in_one_shard(cluster, open_store):
    store = await open_store(stores.RedisStore(cluster.url, shard_count=32))
    router = store._router
    task_ids = [name for name in map(str, range(2000)) if router.get_shard(name) is router.shards[0]][:30]
    heads = [await create_task(store, task_id, updated=NOW - index) for index, task_id in enumerate(task_ids)]
    assert await store.list_heads(Query("scope", 25)) == (heads[:25], 30)


async def test_a_moving_slot_is_never_seen_in_part(dedicated_cluster, open_store, monkeypatch):
    store = await open_store(dedicated_cluster.url, "moving")
    head = await create_task(store)
    store.watch_task("t")
    await store.listener.wait_for_call("append", "t")
    slot, source, target = find_task(dedicated_cluster, "moving")
    dedicated_cluster.start_slot_move(slot, source, target)
    with monkeypatch.context() as patch:
        patch.setattr(batching, "TIMEOUT", 0.2)
        for _ in range(2):
            with pytest.raises(UnavailableError):
                await store.get_head("t")
            dedicated_cluster.move_keys(slot, source, target, limit=2)
    waiting_call = asyncio.create_task(store.get_head("t"))
    await asyncio.sleep(0)
    dedicated_cluster.finish_slot_move(slot, source, target)
    assert await waiting_call == head
    await store.listener.wait_for_call("append", "t")
    await (await open_store(dedicated_cluster.url, "moving")).revoke_owner("t")
    await store.listener.wait_for_call("signal", "t")


async def test_streams_continue_through_a_resharding(dedicated_cluster):
    source, target, _ = dedicated_cluster.nodes

    def move_slots():
        for slot in list_task_slots(source, "streaming"):
            dedicated_cluster.start_slot_move(slot, source, target)
            dedicated_cluster.finish_slot_move(slot, source, target)

    async with stream_across_replicas(dedicated_cluster.url) as continue_skills:
        assert list_task_keys(source, "streaming")
        continue_skills()
        await asyncio.to_thread(move_slots)
    assert not list_task_keys(source, "streaming")


@pytest.mark.parametrize("failure_signal", [signal.SIGKILL, signal.SIGSTOP], ids=["crash", "silence"])
async def test_streams_continue_through_a_failover(dedicated_cluster, failure_signal):
    primary = dedicated_cluster.nodes[0]  # the only node that the URL names
    replica = dedicated_cluster.add_replica(primary)
    async with stream_across_replicas(dedicated_cluster.url) as continue_skills:
        dedicated_cluster.wait_for_replication(primary, replica)
        primary.process.send_signal(failure_signal)
        continue_skills()
        await asyncio.to_thread(replica.execute_command, "CLUSTER", "FAILOVER", "TAKEOVER")
    assert list_task_keys(replica, "streaming")


async def test_a_failed_node_stops_only_its_own_shards(dedicated_cluster, open_store):
    from redis.asyncio import RedisCluster

    client = RedisCluster("127.0.0.1", dedicated_cluster.nodes[0].port, socket_timeout=None)
    store = await open_store(stores.RedisStore(client), "partial")
    head = await create_task(store, owner="", wake_time=1.0)
    _, _, other_node = find_task(dedicated_cluster, "partial")
    other_node.kill()
    assert await poll_until(lambda: store.list_due_tasks(9)) == [head]
    assert await append_to(store, head) == await store.get_head("t")
    with pytest.raises(UnavailableError):
        await store.list_heads(Query("scope", 9))
