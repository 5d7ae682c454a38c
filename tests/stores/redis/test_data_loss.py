"""Redis restarts from an older snapshot. A reader must never get two runs of a task spliced together."""

import pytest

from a2a_async import Agent, InputRequired
from a2a_async.testing import serve
from tests.agents import PROTOCOLS, collect_events, read_until_text, render_text
from tests.stores.backends import RedisServer

agent = Agent("Counter")


@agent.skill
async def count(task):
    if task.message.text == "start":
        return InputRequired("Which prefix, and how many?")
    prefix, chunk_count = task.message.text.split()
    for number in range(int(chunk_count)):
        await task.write(f"{prefix}{number} ")
    return None


@pytest.mark.parametrize("chunk_count", [2, 10], ids=["shorter", "longer"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_reader_of_a_lost_run_gets_the_new_run_whole(tmp_path, protocol, chunk_count):
    with RedisServer(tmp_path) as redis:
        async with serve(agent, store=redis.url) as (client, url):
            paused = await client.run_task(url, "start")
            redis.execute_command("SAVE")
            async with client.stream_message(url, "A 10", task_id=paused.id, protocol=protocol) as stream:
                events = await read_until_text(stream, "A4 ")
                resume_token = stream.resume_token
                await collect_events(stream)
            redis.kill()
            redis.start()
            await client.run_task(url, f"B {chunk_count}", task_id=paused.id)
            resumed = client.stream_task(url, paused.id, resume_token=resume_token, protocol=protocol)
            events += await collect_events(resumed)
    assert render_text(events) == resumed.task.text == "".join(f"B{number} " for number in range(chunk_count))
