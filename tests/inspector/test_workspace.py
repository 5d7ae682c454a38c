"""The workspace's limits, and its handling of credentials when the connection changes."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from a2a_async import Agent, InvalidParamsError, Message, Part, TaskState
from a2a_async.inspector import ConnectionSettings, InspectorLimits
from a2a_async.inspector.workspace import Workspace
from a2a_async.model import generate_id
from a2a_async.testing import serve
from tests.inspector.sample_agent import create_agent


@pytest.fixture
async def create_workspace():
    async with AsyncExitStack() as stack:
        _, url = await stack.enter_async_context(serve(create_agent(asyncio.Semaphore(1000))))

        async def connect_workspace(**limits):
            workspace = Workspace(InspectorLimits(**limits), {})
            stack.push_async_callback(workspace.close)
            await workspace.connect_agent(ConnectionSettings(url=url))
            return workspace

        yield connect_workspace


async def wait_until_idle(workspace, session):
    version = 0
    while session.is_streaming:
        version = (await workspace.feed.collect_changes(version, 10))["version"]


async def run_task(workspace, skill, text):
    message = Message([Part(text)], message_id=generate_id(), metadata={"skill": skill})
    session, _ = workspace.send_message(message, "conversation", None)
    await wait_until_idle(workspace, session)
    return session


async def test_oldest_session_is_evicted_with_its_blocks(create_workspace):
    workspace = await create_workspace(max_sessions=2)
    first, *others = [await run_task(workspace, "echo", text) for text in "abc"]
    items = (await workspace.feed.collect_changes(0, 0))["items"]
    assert {item["sessionId"] for item in items if item["type"] == "block"} == {session.id for session in others}
    with pytest.raises(LookupError, match="max_sessions"):
        workspace.get_session(first.id)


async def test_timeline_and_traffic_are_bounded(create_workspace):
    workspace = await create_workspace(max_events=5, max_recorded_size=1000, max_exchanges=2)
    session = await run_task(workspace, "flood", "50")
    assert [entry["summary"] for entry in session.timeline.list_entries(0, 100)][4:] == ["completed"]
    with pytest.raises(LookupError, match="max_events"):
        session.timeline.format_entry(0)
    exchange = session.traffic.get_exchange(0)
    assert (exchange.is_truncated, len(exchange.request_body + exchange.response_body)) == (True, 1000)
    for _ in range(3):
        session.resume_stream()
        await wait_until_idle(workspace, session)
    assert len(session.traffic.exchanges) == 2


@pytest.mark.parametrize(("url", "is_inherited"), [("http://agent.example/a", True), ("http://other.example/a", False)])
def test_credentials_are_inherited_only_by_the_same_origin(url, is_inherited):
    previous = ConnectionSettings(url="http://agent.example/a?key=secret", auth_token="secret", headers={"K": "secret"})
    settings = ConnectionSettings(url=url).inherit_credentials(previous)
    assert settings == (previous if is_inherited else ConnectionSettings(url=url))
    assert "secret" not in repr(settings)


def test_an_explicit_default_port_is_the_same_origin():
    previous = ConnectionSettings(url="http://agent.example:80/a", auth_token="secret")
    assert ConnectionSettings(url="http://agent.example/a").inherit_credentials(previous).auth_token == "secret"


async def test_a_final_turn_without_output_does_not_repeat_the_earlier_answer(create_workspace):
    agent = Agent("Writer")

    @agent.skill(durable=True)
    async def draft(task):
        await task.write("Draft text")
        await task.request_input("OK?")

    workspace = await create_workspace()
    async with serve(agent) as (_, url):
        await workspace.connect_agent(ConnectionSettings(url=url))
        session = await run_task(workspace, "draft", "go")
        workspace.send_message(Message([Part("yes")], message_id=generate_id()), "conversation", session.id)
        await wait_until_idle(workspace, session)
    assert session.state is TaskState.COMPLETED
    items = (await workspace.feed.collect_changes(0, 0))["items"]
    assert sum("Draft text" in str(item) for item in items if item["type"] == "block") == 1


async def test_second_message_is_rejected_while_the_first_is_pending(create_workspace):
    workspace = await create_workspace()
    session, delivery = workspace.send_message(Message([Part("a")], message_id="1"), "conversation", None)
    with pytest.raises(InvalidParamsError, match="previous message"):
        workspace.send_message(Message([Part("b")], message_id="2"), "conversation", session.id)
    assert await delivery is None
