"""The limits on running and stored tasks."""

import asyncio
from math import inf

import pytest

from a2a_async import HTTPStatusError, TaskNotFoundError, TaskState, UnavailableError
from a2a_async.stores import MemoryStore
from tests.agents import build_limits, open_rpc, parse_frames


async def test_running_tasks_are_limited(serve, scripted_agent, protocol):
    async with serve(scripted_agent, limits=build_limits(max_running_tasks=1)) as (client, url):
        task = await client.submit_task(url, "go", skill="driven")
        with pytest.raises(UnavailableError, match="max_running_tasks") as caught:
            await client.submit_task(url, "hi", protocol=protocol)
        assert (caught.value.status, caught.value.retry_after) == (503, 1)
        await client.cancel_task(url, task)
        assert (await client.run_task(url, "hi", protocol=protocol)).text == "hi"


async def test_a_message_over_max_event_size_is_rejected(serve, scripted_agent, protocol):
    async with serve(scripted_agent, limits=build_limits(max_event_size=2000)) as (client, url):
        with pytest.raises(HTTPStatusError, match="max_event_size") as caught:
            await client.submit_task(url, "x" * 2000, protocol=protocol)
        assert (caught.value.status, scripted_agent.run_count) == (413, 0)


async def test_the_memory_store_evicts_only_finished_tasks(serve, scripted_agent):
    async with serve(scripted_agent, limits=build_limits(max_stored_tasks=3)) as (client, url):
        running = await client.submit_task(url, "go", skill="driven")
        oldest, *_ = [await client.run_task(url, "hi") for _ in range(5)]
        with pytest.raises(TaskNotFoundError):
            await client.get_task_status(url, oldest)
        assert (await client.get_task_status(url, running)).state is TaskState.WORKING
        for _ in range(2):
            await client.run_task(url, "a", skill="ask")
        with pytest.raises(UnavailableError, match="max_stored_tasks"):
            await client.submit_task(url, "hi")


async def test_finished_and_abandoned_tasks_expire_and_running_ones_do_not(serve, scripted_agent):
    async with serve(scripted_agent, limits=build_limits(finished_ttl=0.5, paused_ttl=0.5, lease=0.2)) as (client, url):
        running = await client.submit_task(url, "go", skill="driven")
        for task in [await client.submit_task(url, "a", skill=skill) for skill in ("echo", "ask")]:
            with pytest.raises(TaskNotFoundError):
                for _ in range(1000):
                    await client.get_task_status(url, task)
                    await asyncio.sleep(0.02)
        assert (await client.get_task_status(url, running)).state is TaskState.WORKING


async def test_a_reader_of_an_expiring_task_gets_an_error_event(serve, scripted_agent):
    store = MemoryStore()
    async with serve(scripted_agent, store=store, limits=build_limits(lease=0.1)) as (client, url):
        task = await client.run_task(url, "a", skill="ask")
        async with open_rpc(url, "SubscribeToTask", {"id": task.id}) as subscription:
            await store.delete_expired(inf)
            last = parse_frames(await subscription.text())[-1]
    assert (last["event"], last["data"]["error"]["code"]) == ("error", -32001)
