"""Unary calls on tasks, including tasks that exceed `max_response_size`."""

import pytest
from aiohttp import web

from a2a_async import (
    A2AClient,
    Agent,
    BearerAuth,
    InputRequired,
    InvalidAgentResponseError,
    TaskState,
    UnsupportedOperationError,
)
from a2a_async.testing import serve
from tests.agents import build_limits, collect_events, read_until_text
from tests.client.peers import build_error, build_task, serve_a2a_peer


@pytest.fixture
async def served_agent():
    """A paused task of 20 kB and two small tasks, and a client that accepts 5 kB."""
    agent = Agent("Writer")

    @agent.skill
    async def write_text(task):
        for _ in range(int(task.message.text)):
            await task.add_artifact("x" * 1000)
        return InputRequired("More?")

    settings = {"auth": BearerAuth({"token": "ann"}), "limits": build_limits(max_event_size=4000)}
    async with serve(agent, **settings) as (_, url), A2AClient(auth_token="token", max_response_size=5000) as client:
        yield client, url, [await client.run_task(url, count) for count in ("1", "20", "1")]


async def test_cancel_of_oversized_task_succeeds(served_agent, protocol):
    client, url, (_, large_task, _) = served_agent
    canceled = await client.cancel_task(url, large_task, protocol=protocol)
    assert (canceled.id, canceled.state) == (large_task.id, TaskState.CANCELED)
    with pytest.raises(UnsupportedOperationError, match="canceled"):
        await client.submit_task(url, "1", task_id=large_task.id)


async def test_follow_up_to_oversized_task_is_submitted(served_agent):
    client, url, (_, large_task, _) = served_agent
    assert (await client.submit_task(url, "1", task_id=large_task.id)).id == large_task.id


async def test_listing_includes_oversized_task_with_its_artifacts(served_agent):
    client, url, tasks = served_agent
    listed = [task async for task in client.list_tasks(url, include_artifacts=True)]
    assert [(task.id, task.text) for task in listed] == [(task.id, task.text) for task in reversed(tasks)]


async def test_page_size_shrinks_until_the_response_fits():
    async def list_tasks(request):
        params = (await request.json())["params"]
        start = int(params.get("pageToken", 0))
        end = min(start + params.get("pageSize", 50), 30)
        tasks = [build_task("completed", "x" * 500, id=str(index))["task"] for index in range(start, end)]
        return web.json_response({"result": {"tasks": tasks, "nextPageToken": str(end) if end < 30 else ""}})

    async with serve_a2a_peer(ListTasks=[list_tasks], settings={"max_response_size": 5000}) as (client, url, _):
        listed = [task async for task in client.list_tasks(url, include_artifacts=True)]
    assert [(task.id, task.metadata) for task in listed] == [(str(index), None) for index in range(30)]


async def test_repeated_page_token_raises():
    async with serve_a2a_peer(ListTasks=[{"tasks": [], "nextPageToken": "same"}]) as (client, url, _):
        with pytest.raises(InvalidAgentResponseError, match="same page token"):
            await collect_events(client.list_tasks(url))


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("stored", "expected_context_id"), [(build_task("input_required"), "c"), (build_error(-32601), None)]
)
async def test_follow_up_names_the_context_of_its_task(streaming, stored, expected_context_id):
    completed = build_task("completed", "done")
    async with serve_a2a_peer(GetTask=[stored], SendMessage=[completed], SendStreamingMessage=[completed]) as (
        client,
        url,
        requests,
    ):
        await (client.run_task if streaming else client.submit_task)(url, "yes", task_id="t")
    [request] = requests["SendStreamingMessage" if streaming else "SendMessage"]
    assert (await request.json())["params"]["message"].get("contextId") == expected_context_id


async def test_stream_resumed_from_a_token_assembles_an_oversized_task(served_agent, protocol):
    client, url, (_, large_task, _) = served_agent
    async with client.stream_task(url, large_task, protocol=protocol) as first:
        await read_until_text(first, "x" * 1000)
    await collect_events(
        resumed := client.stream_task(url, large_task, resume_token=first.resume_token, protocol=protocol)
    )
    assert (resumed.task.text, resumed.task.metadata) == (large_task.text, None)
