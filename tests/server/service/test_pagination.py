import hashlib
import uuid
from contextlib import nullcontext

import pytest

from a2a_async import A2AClient, BearerAuth, InvalidParamsError, TaskState, UnsupportedOperationError
from a2a_async.testing import serve
from tests.agents import build_limits, call_rpc, collect_events


@pytest.fixture(params=["1.0", "rest"])
async def served_agent(request, scripted_agent):
    async with (
        serve(scripted_agent, auth=BearerAuth({"t": "ann"}), limits=build_limits(max_event_size=5000)) as (_, url),
        A2AClient(auth_token="t", protocol=request.param) as client,
    ):
        yield client, url


async def list_ids(client, url, **filters):
    return [task.id for task in await collect_events(client.list_tasks(url, **filters))]


async def test_filters(served_agent):
    client, url = served_agent
    first = await client.run_task(url, "hi", context_id="a&b=c")
    paused = await client.run_task(url, "a", skill="ask")
    last = await client.run_task(url, "hi", context_id="a&b=c")
    assert await list_ids(client, url) == [last.id, paused.id, first.id]
    assert await list_ids(client, url, context_id="a&b=c") == [last.id, first.id]
    assert await list_ids(client, url, state=TaskState.INPUT_REQUIRED) == [paused.id]
    assert await list_ids(client, url, updated_after=paused.status.timestamp) == [last.id, paused.id]


async def test_pages_stay_stable_while_tasks_are_added(served_agent):
    client, url = served_agent
    created = [(await client.run_task(url, "hi")).id for _ in range(7)]
    listed = []
    async for task in client.list_tasks(url, page_size=2):
        listed.append(task.id)
        await client.run_task(url, "newer")
    assert listed == created[::-1]
    page = (await call_rpc(url, "ListTasks", {"pageSize": 3}, Authorization="Bearer t"))["result"]
    assert (len(page["tasks"]), page["pageSize"], page["totalSize"]) == (3, 3, 14)


async def test_a_page_of_large_tasks_ends_early_and_loses_none(served_agent):
    client, url = served_agent
    created = [await client.run_task(url, "x" * 1000) for _ in range(5)]
    assert await collect_events(client.list_tasks(url, include_artifacts=True)) == created[::-1]
    page = (await call_rpc(url, "ListTasks", {"includeArtifacts": True}, Authorization="Bearer t"))["result"]
    assert len(page["tasks"]) < 5 and page["nextPageToken"]


async def test_artifacts_and_history_are_as_asked(served_agent):
    client, url = served_agent
    task = await client.run_task(url, "a", skill="ask")
    [listed] = await collect_events(client.list_tasks(url, history_length=0))
    assert (listed.artifacts, listed.history) == ([], [])
    for length, texts in ((None, ["a", "After 1?"]), (5, ["a", "After 1?"]), (1, ["After 1?"]), (0, [])):
        assert [m.text for m in (await client.get_task_status(url, task, history_length=length)).history] == texts


@pytest.mark.parametrize("protocol", ["0.3", "plain"])
async def test_older_protocols_cannot_list(scripted_agent, protocol):
    async with serve(scripted_agent) as (client, url):
        with pytest.raises(UnsupportedOperationError, match="ListTasks"):
            await list_ids(client, url, protocol=protocol)


@pytest.mark.parametrize(
    ("context_id", "may_list"),
    [
        (None, True),
        (f"chat-{uuid.UUID(int=0x9F3B52C1A7D04E6B8C25F01D7E94A3B6, version=4)}", True),
        ("customer-support-conversation-1", False),
        ("0" * 32, False),
        (hashlib.md5(b"alice").hexdigest(), False),
        ("00000000-0000-4000-8000-000000000001", False),
    ],
)
async def test_without_auth_only_an_issued_or_random_context_id_may_list(scripted_agent, context_id, may_list):
    async with serve(scripted_agent) as (client, url):
        task = await client.run_task(url, "hi", context_id=context_id)
        with nullcontext() if may_list else pytest.raises(InvalidParamsError, match="random UUID"):
            assert await list_ids(client, url, context_id=task.context_id) == [task.id]
