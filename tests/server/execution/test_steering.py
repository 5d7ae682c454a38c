import asyncio

import pytest

from a2a_async import A2AError, HTTPStatusError, TaskState, UnavailableError, UnsupportedOperationError
from a2a_async.testing import serve
from tests.agents import build_limits, collect_events, create_agent, render_text, wait_for_state

pytestmark = pytest.mark.parametrize("durable", [False, True])


async def echo_until_stop(task):
    while (message := await task.wait_for_message()).text != "stop":
        await task.write(message.text)


async def test_a_message_is_stored_and_delivered_once(durable, protocol):
    async with serve(create_agent(echo_until_stop, steerable=True, durable=durable)) as (client, url):
        task = await client.submit_task(url, "go", protocol=protocol)
        for _ in range(2):
            await client.submit_task(url, "a", task_id=task.id, idempotency_key="k" * 24, protocol=protocol)
        await client.submit_task(url, "b", task_id=task.id, protocol=protocol)
        assert (await client.run_task(url, "stop", task_id=task.id, protocol=protocol)).text == "ab"
        assert [message.text for message in (await client.get_task_status(url, task)).history] == [
            "go",
            "a",
            "b",
            "stop",
        ]


async def test_a_message_reaches_the_turn_from_another_replica(durable, database_url, start_server):
    agent = create_agent(echo_until_stop, steerable=True, durable=durable)
    owner, other = [await start_server(agent, store=database_url) for _ in range(2)]
    task = await owner.client.submit_task(owner.url, "go")
    await asyncio.gather(*(other.client.submit_task(other.url, text, task_id=task.id) for text in "abc"))
    assert sorted((await other.client.run_task(other.url, "stop", task_id=task.id)).text) == ["a", "b", "c"]


@pytest.mark.parametrize("is_applied", [False, True])
async def test_a_short_outage_at_each_mailbox_write_loses_no_message(durable, is_applied, start_server, monkeypatch):
    agent = create_agent(echo_until_stop, steerable=True, durable=durable)
    owner, other = [await start_server(agent) for _ in range(2)]
    apply_swap = owner.store.swap_entry
    failed_versions = set()

    async def fail_once(key, version, entry):
        if not key.startswith("mailbox:") or version in failed_versions:
            return await apply_swap(key, version, entry)
        failed_versions.add(version)
        if is_applied:
            await apply_swap(key, version, entry)
        raise UnavailableError("The store is down")

    monkeypatch.setattr(owner.store, "swap_entry", fail_once)
    task = await owner.client.submit_task(owner.url, "go")
    await other.client.submit_task(other.url, "a", task_id=task.id)
    assert len(failed_versions) == 2
    assert (await owner.client.run_task(owner.url, "stop", task_id=task.id)).text == "a"


async def test_an_unread_message_starts_the_next_turn(durable):
    may_return = asyncio.Event()

    async def skill(task):
        await may_return.wait()
        task.saved["count"] = task.saved.get("count", 0) + 1
        return f"{task.saved['count']}{task.message.text}"

    async with serve(create_agent(skill, steerable=True, durable=durable)) as (client, url):
        task = await client.submit_task(url, "a")
        for text in "bc":
            await client.submit_task(url, text, task_id=task.id)
        may_return.set()
        assert render_text(await collect_events(client.stream_task(url, task))) == "1a2b3c"


async def test_in_the_race_with_the_return_a_message_is_handled_or_rejected(durable, start_server):
    async def skill(task):
        await asyncio.sleep(0.03)
        await task.write("".join(message.text for message in [task.message, *task.get_new_messages()]))

    agent = create_agent(skill, steerable=True, durable=durable)
    servers = [await start_server(agent) for _ in range(2)]

    async def run_race(number):
        client = servers[0].client
        task = await client.submit_task(servers[0].url, "a")
        await asyncio.sleep(number * 0.002)
        (outcome,) = await asyncio.gather(
            client.submit_task(servers[number % 2].url, "b", task_id=task.id), return_exceptions=True
        )
        task = await wait_for_state(client, servers[0].url, task, TaskState.COMPLETED)
        assert isinstance(outcome, UnsupportedOperationError) == isinstance(outcome, A2AError)
        assert task.text.replace("\n", "") == ("a" if isinstance(outcome, A2AError) else "ab")

    await asyncio.gather(*map(run_race, range(30)))


async def test_the_queue_is_bounded_on_every_replica(durable, start_server):
    async def skill(task):
        await asyncio.Future()

    agent = create_agent(skill, steerable=True, durable=durable)
    servers = [await start_server(agent, limits={"max_unread_messages": 1}) for _ in range(2)]
    task = await servers[0].client.submit_task(servers[0].url, "go")
    await servers[0].client.submit_task(servers[0].url, "a", task_id=task.id)
    for server in servers:
        with pytest.raises(HTTPStatusError, match=r"max_unread_messages \(1\)") as caught:
            await server.client.submit_task(server.url, "b", task_id=task.id)
        assert caught.value.status == 429


async def test_a_skill_that_is_not_steerable_gets_no_message(durable):
    async def skill(task):
        with pytest.raises(TypeError, match="steerable=True"):
            task.get_new_messages()
        await asyncio.Future()

    async with serve(create_agent(skill, durable=durable), limits=build_limits()) as (client, url):
        task = await client.submit_task(url, "go")
        with pytest.raises(UnsupportedOperationError, match="still working"):
            await client.submit_task(url, "a", task_id=task.id)
