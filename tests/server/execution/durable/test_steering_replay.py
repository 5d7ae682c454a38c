"""A replay gives each call of `get_new_messages` what it returned before."""

import asyncio
from math import inf

from a2a_async import Retry, TaskState
from a2a_async.server.execution.durable import turn
from a2a_async.server.execution.recovery import RecoveryManager
from tests.agents import create_agent, wait_for_state, wait_until


async def test_messages_keep_their_calls_across_a_suspension_and_a_handover(start_server, monkeypatch):
    may_continue = asyncio.Event()

    async def skill(task):
        def take_texts():
            return [message.text for message in task.get_new_messages()]

        async def take_in_step():
            texts = take_texts()
            await may_continue.wait()
            return texts

        taken = [take_texts()]
        await task.sleep(1.2)
        taken += [take_texts(), take_texts(), (await task.wait_for_message()).text]
        await task.request_input("Go on?")
        return [*taken, await task.run_step(take_in_step), take_texts()]

    old = await start_server(create_agent(skill, durable=True, steerable=True))
    with monkeypatch.context() as patch:  # However slow the machine, the task is suspended until the message.
        patch.setattr(turn, "_MIN_SUSPENDED_SLEEP", -inf)
        patch.setattr(RecoveryManager, "start_recovery", lambda *_: None)
        task = await old.client.submit_task(old.url, "go")
        await wait_until(lambda: old.stats().running_tasks == 0)
        await old.client.submit_task(old.url, "while asleep", task_id=task.id)
    async with asyncio.timeout(20):
        while len((await old.get_steps(task.id)).steps) < 2:
            await old.client.get_task_status(old.url, task)
    await old.client.run_task(old.url, "awaited", task_id=task.id)
    await old.client.submit_task(old.url, "yes", task_id=task.id)
    await old.client.submit_task(old.url, "during the step", task_id=task.id)
    await old.stop()
    may_continue.set()
    new = await start_server(create_agent(skill, durable=True, steerable=True))
    task = await wait_for_state(new.client, new.url, task, TaskState.COMPLETED)
    assert task.data == [[], ["while asleep"], [], "awaited", ["during the step"], []]


async def test_concurrent_messages_to_a_sleeping_task_are_all_accepted(start_server):
    async def skill(task):
        await task.sleep(3600)

    servers = [await start_server(create_agent(skill, durable=True, steerable=True)) for _ in range(2)]
    client = servers[0].client
    task = await client.submit_task(servers[0].url, "go")
    await wait_until(lambda: servers[0].stats().running_tasks == 0)
    options = {"task_id": task.id, "retry": Retry(attempts=0)}
    await asyncio.gather(*(client.submit_task(servers[index % 2].url, str(index), **options) for index in range(8)))
    history = (await client.get_task_status(servers[0].url, task)).history
    assert sorted(message.text for message in history[1:]) == list("01234567")
