"""A task is paused, and its skill's code changes before the answer."""

import pytest

from a2a_async import InvalidParamsError
from a2a_async.testing import serve
from tests.agents import create_agent


async def test_a_removed_call_does_not_block_later_calls_of_the_same_function():
    notifications = []
    is_deployed = False

    async def skill(task):
        if not is_deployed:
            await task.run_step(notifications.append, "started")
        await task.request_input("Go on?")
        await task.run_step(notifications.append, "done")

    async with serve(create_agent(skill, durable=True)) as (client, url):
        task = await client.run_task(url, "go")
        is_deployed = True
        await client.run_task(url, "yes", task_id=task.id)
    assert notifications == ["started", "done"]


async def test_an_invalid_answer_is_rejected_after_a_step_was_removed():
    is_deployed = False

    async def skill(task):
        await task.run_step(str, 0)
        if not is_deployed:
            await task.run_step(str, 1)
        return await task.request_input("How many?", dict[str, int])

    async with serve(create_agent(skill, durable=True)) as (client, url):
        task = await client.run_task(url, "go")
        is_deployed = True
        with pytest.raises(InvalidParamsError, match="still paused"):
            await client.run_task(url, "many", task_id=task.id)
