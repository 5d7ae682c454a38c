"""A skill cancels one of its steps while the step's outcome is being stored."""

import asyncio

from a2a_async.stores import MemoryStore
from a2a_async.testing import serve
from tests.agents import create_agent


class CancellingStore(MemoryStore):
    """Cancels `branch` during the append that stores the first outcome of a step."""

    branch = None
    replay_delay = None

    async def append_events(self, request):
        if b'["done"' in request.journal and self.branch:
            self.branch.cancel()
            self.branch = None
        await super().append_events(request)

    async def run_branch(self, coroutine):
        """Return whether the coroutine was cancelled. A replay, which stores no outcome, cancels it after a delay."""
        branch = asyncio.create_task(coroutine)
        self.branch = branch
        await asyncio.wait([branch], timeout=self.replay_delay)
        self.branch = None
        self.replay_delay = 0.05
        branch.cancel()
        await asyncio.wait([branch])
        return branch.cancelled()


async def test_a_replay_does_not_return_a_result_that_the_first_run_never_got():
    store = CancellingStore()
    observations = []

    async def skill(task):
        observations.append(await store.run_branch(task.run_step(str, 1)))
        await task.request_input("Go on?")

    async with serve(create_agent(skill, durable=True), store=store) as (client, url):
        await client.run_task(url, "yes", task_id=(await client.run_task(url, "go")).id)
    assert observations == [True, True]


async def test_a_cancelled_wait_loses_no_steering_message():
    store = CancellingStore()

    async def skill(task):
        assert await store.run_branch(task.wait_for_message())
        texts = [message.text for message in task.get_new_messages()]
        await task.request_input("Go on?")
        return texts

    async with serve(create_agent(skill, durable=True, steerable=True), store=store) as (client, url):
        task = await client.submit_task(url, "go")
        await client.run_task(url, "steer", task_id=task.id)
        assert (await client.run_task(url, "yes", task_id=task.id)).data == ["steer"]
