"""google-adk and Strands in both directions, with scripted models. The peers' docstrings describe their agents."""

import aiohttp
import pytest

from a2a_async import A2AClient, Agent, TaskArtifactUpdateEvent, TaskState
from a2a_async.testing import serve

FRAMEWORK_AGENTS = {
    "adk": ("adk_agents", "/agent"),
    "strands": ("strands_agents", "/agent"),
    "strands-compliant": ("strands_agents", "/compliant"),
}
FRAMEWORK_CALLERS = {
    "adk-sub-agent": ("adk_agents", "sub-agent"),
    "adk-tool": ("adk_agents", "tool"),
    "strands": ("strands_agents", None),
}


@pytest.fixture(params=FRAMEWORK_AGENTS)
def framework_url(request, start_server):
    script, path = FRAMEWORK_AGENTS[request.param]
    return start_server(script) + path


@pytest.fixture(params=FRAMEWORK_CALLERS)
def call_from_framework(request, start_server):
    script, mode = FRAMEWORK_CALLERS[request.param]
    delegate_url = f"{start_server(script)}/delegate"

    async def send_texts(agent, *texts):
        async with serve(agent) as (_, url):
            params = {"url": url, "texts": texts, "mode": mode}
            async with aiohttp.request("POST", delegate_url, json=params, raise_for_status=True) as response:
                return await response.json()

    return send_texts


async def test_client_gets_the_answer_without_thoughts(framework_url):
    async with A2AClient() as client:
        task = await client.run_task(framework_url, "été 🙂")
        stored_task = await client.get_task_status(framework_url, task)
    assert task.state is TaskState.COMPLETED
    assert task.text.strip() == stored_task.text.strip() == "got été 🙂"


async def test_stream_yields_the_answer_once(framework_url):
    text = ""
    async with A2AClient() as client:
        async for event in client.stream_message(framework_url, "hello"):
            if isinstance(event, TaskArtifactUpdateEvent):
                text = ("" if event.replaces else text) + event.text
    assert text.strip() == "got hello"


async def test_context_id_continues_the_conversation(framework_url):
    async with A2AClient() as client:
        first_task = await client.run_task(framework_url, "one")
        second_task = await client.run_task(framework_url, "two", context_id=first_task.context_id)
    assert second_task.text.strip() == "got one + two"


@pytest.mark.parametrize("output_method", ["write", "return", "direct"])
async def test_framework_gets_the_whole_answer_once(call_from_framework, output_method):
    agent = Agent("Echo", "Repeats the message")

    @agent.skill(direct=output_method == "direct")
    async def echo(task):
        if output_method != "write":
            return f"got {task.message.text}"
        await task.progress("starting", 0)
        await task.emit("PLAN", {"step": 1})
        for character in f"got {task.message.text}":
            await task.write(character)
        return None

    assert await call_from_framework(agent, "été 🙂", "again") == ["got été 🙂", "got again"]
