"""A remote agent as a tool of each framework."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import jsonschema
import pytest

from a2a_async import A2AClient, Agent, BearerAuth, Failed, InputRequired, TaskState
from a2a_async.integrations.core.remote_tool import RemoteToolError, discover_tool
from a2a_async.testing import FlakyProxy, serve
from tests.integrations.frameworks import FRAMEWORKS, connect_model, serve_skill_body
from tests.integrations.model_server import Call


@dataclass
class Item:
    sku: str


@dataclass
class Order:
    items: list[Item]


class Shop:
    def __init__(self):
        self.agent = Agent("Web Shop", "Sells things")
        self.waiting_task_ids = asyncio.Queue()
        self.cancelled = asyncio.Event()

        @self.agent.skill
        async def chat(task):
            """Answer a question."""
            match task.message.text:
                case "fail":
                    return Failed("Out of stock")
                case "ask":
                    return InputRequired("Which size?")
                case "nothing":
                    return None
                case "wait":
                    self.waiting_task_ids.put_nowait(task.id)
                    try:
                        await asyncio.Future()
                    finally:
                        self.cancelled.set()
            for word in task.message.text.split():
                await task.write(f"{word} ")
            return None

        @self.agent.skill
        async def quote(task, order: Order):
            """Price an order."""
            return {"total": len(order.items)}


@pytest.fixture
async def remote_agent():
    remote_agent = Shop()
    async with serve(remote_agent.agent) as (remote_agent.client, remote_agent.url):
        yield remote_agent


@pytest.fixture(params=["langgraph", "pydantic_ai", "openai_agents"])
def framework(request):
    return FRAMEWORKS[request.param]


@asynccontextmanager
async def serve_caller(framework, tool, *calls, durable=False):
    async with connect_model(calls, ["Done."]) as (model, openai_client):
        skill_body = framework.build_skill_body(openai_client, native_tools=[tool])
        async with serve_skill_body(skill_body, durable=durable) as deployment:
            yield deployment, model


@pytest.mark.parametrize("durable", [False, True])
async def test_the_model_sees_the_skills_and_gets_results_and_errors(framework, remote_agent, durable):
    calls = [
        Call("a", "web_shop", skill="quote", data={"items": [{"sku": "x"}, {"sku": "y"}]}),
        Call("b", "web_shop", skill="chat", message="fail"),
        Call("c", "web_shop", skill="quote", data={"items": [{}]}),
    ]
    tool = await framework.integration.create_tool(remote_agent.url)
    async with serve_caller(framework, tool, *calls, durable=durable) as (deployment, model):
        _, events = await deployment.stream_events("Go")
    function = model.requests[0]["tools"][0]["function"]
    assert "chat: Answer a question." in function["description"]
    assert "sku" in json.dumps(function["parameters"])
    results = {
        item["tool_call_id"]: item["content"] for item in model.requests[1]["messages"] if item["role"] == "tool"
    }
    assert results["a"] == '{"total":2}'
    assert "Out of stock" in results["b"]
    assert "items[0].sku" in results["c"]
    states = {data["toolCallId"]: data["state"] for name, data in events if name == "TOOL_RESULT"}
    assert states == {"a": "success", "b": "error", "c": "error"}


async def test_cancelling_the_task_cancels_the_remote_task(framework, remote_agent):
    tool = await framework.integration.create_tool(remote_agent.url, skill="chat")
    async with serve_caller(framework, tool, Call("a", "chat", message="wait")) as (deployment, _):
        task = await deployment.client.submit_task(deployment.url, "Go")
        child_id = await remote_agent.waiting_task_ids.get()
        await deployment.client.cancel_task(deployment.url, task.id)
        await remote_agent.cancelled.wait()
    assert (await remote_agent.client.get_task_status(remote_agent.url, child_id)).state is TaskState.CANCELED


async def test_the_schema_validates_the_typed_input(remote_agent):
    schema = (await discover_tool(remote_agent.url)).parameters_schema
    jsonschema.validate({"skill": "quote", "data": {"items": [{"sku": "x"}]}}, schema)
    with pytest.raises(jsonschema.ValidationError, match="sku"):
        jsonschema.validate({"skill": "quote", "data": {"items": [{}]}}, schema)


async def test_a_question_is_returned_and_the_model_can_answer_it(remote_agent):
    tool = await discover_tool(remote_agent.url, skill="chat")
    question = json.loads(await tool.call_agent({"message": "ask"}))
    assert (question["state"], question["question"]) == ("input-required", "Which size?")
    assert await tool.call_agent({"message": "large", "task_id": question["task_id"]}) == "large "


async def test_a_result_is_never_empty_and_bad_arguments_are_named(remote_agent):
    tool = await discover_tool(remote_agent.url, skill="chat")
    assert await tool.call_agent({"message": "nothing"}) == "The task completed with no output."
    for arguments, expected in [({}, "`message` or `data`"), ({"text": "a"}, "`text`"), ({"message": "fail"}, "stock")]:
        with pytest.raises(RemoteToolError, match=expected):
            await tool.call_agent(arguments)
    with pytest.raises(ValueError, match="no skill 'refund'; it has chat, quote"):
        await discover_tool(remote_agent.url, skill="refund")


async def test_outside_a_skill_a_cancelled_call_cancels_the_remote_task(remote_agent):
    tool = await discover_tool(remote_agent.url, skill="chat")
    call = asyncio.create_task(tool.call_agent({"message": "wait"}))
    await remote_agent.waiting_task_ids.get()
    call.cancel()
    await remote_agent.cancelled.wait()
    await asyncio.wait([call])
    assert call.cancelled()


async def test_a_call_uses_the_given_client_and_survives_disconnects():
    text = "".join(f"{number} " for number in range(300))
    async with (
        serve(Shop().agent, auth=BearerAuth({"token": "alice"})) as served,
        FlakyProxy(served.url, cut_after=(3000, 6000)) as proxy,
        A2AClient(auth_token="token") as client,
    ):
        tool = await discover_tool(proxy.url, client=client, skill="chat")
        assert await tool.call_agent({"message": text}) == text
    assert proxy.cuts > 0
