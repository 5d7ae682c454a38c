"""A due task that a replica cannot or must not run does not harm the others."""

import asyncio

from a2a_async import Agent, InputRequired, TaskState
from a2a_async.server.execution import recovery
from a2a_async.stores import MemoryStore, StaleWriteError
from tests.agents import create_agent, wait_for_state


async def test_tasks_whose_skill_is_missing_do_not_hide_other_due_tasks(start_server, monkeypatch):
    monkeypatch.setattr(recovery, "_MAX_DUE_TASKS", 2)

    async def block_in_step(task):
        await task.run_step(asyncio.Event().wait)

    async def sleep_durably(task):
        await task.sleep(1.1)

    old_agent = Agent("Durable")
    old_agent.skill(block_in_step, durable=True)
    old = await start_server(old_agent)
    for _ in range(3):
        await old.client.submit_task(old.url, "go")
    await old.stop()
    new_agent = Agent("Durable")
    new_agent.skill(sleep_durably, durable=True)
    new = await start_server(new_agent)
    await wait_for_state(new.client, new.url, await new.client.submit_task(new.url, "go"), TaskState.COMPLETED)


async def test_a_skill_that_crashes_its_process_is_not_replayed_to_cancel_its_children(start_server):
    class CrashingStore(MemoryStore):
        async def append_events(self, request):
            if b"crash now" in request.events:
                raise StaleWriteError("A simulated crash")
            await super().append_events(request)

    child_ids = []
    run_count = 0

    async def child_skill(task):
        child_ids.append(task.id)
        return InputRequired("Sure?")

    child = await start_server(create_agent(child_skill), store=MemoryStore())

    async def skill(task):
        nonlocal run_count
        run_count += 1

        async def start_child():
            await task.delegate(child.url, "go")

        await task.run_step(start_child)
        parent._engine.environment.child_clients.forget_clients(task.id)  # A crash loses them.
        await task.write("crash now")
        await asyncio.Future()

    limits = {"lease": 0.1, "max_recoveries": 1}
    parent = await start_server(create_agent(skill, durable=True), store=CrashingStore(), limits=limits)
    task = await parent.client.submit_task(parent.url, "go")
    await wait_for_state(parent.client, parent.url, task, TaskState.FAILED)
    await wait_for_state(child.client, child.url, child_ids[0], TaskState.CANCELED)
    assert run_count == 2
