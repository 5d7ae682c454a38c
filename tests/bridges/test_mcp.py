"""The MCP bridge, called with the official client in both protocol eras."""

import asyncio
import sys
from base64 import b64decode
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

import pydantic
import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from a2a_async import Agent, Failed, InputRequired, Part
from a2a_async.bridges.mcp import create_mcp_server
from a2a_async.testing import serve
from tests.agents import PROTOCOLS

pytestmark = pytest.mark.parametrize("mode", ["auto", "legacy"])


@dataclass
class Order:
    id: int


@dataclass
class Receipt:
    amount: int


@pytest.fixture
def agent():
    agent = Agent("Shop")
    agent.started = asyncio.Event()
    agent.canceled = asyncio.Event()

    @agent.skill(examples=["hello"])
    async def echo(task):
        """Repeat the message."""
        await task.progress("reading", 50)
        await task.progress("starting over", 10)
        await task.write(task.message.text)

    @agent.skill
    async def refund(task, order: Order) -> Receipt:
        return Receipt(order.id * 10)

    @agent.skill
    async def total(task, orders: list[Order]) -> Receipt | str:
        return Receipt(len(orders)) if orders else "no orders"

    @agent.skill
    async def ask(task):
        answers = [message.text for message in task.history[2::2]]
        return " ".join(answers) if len(answers) == 2 else InputRequired(f"Question {len(answers) + 1}?")

    @agent.skill
    async def fail(task):
        await task.write("partial")
        return Failed("out of stock")

    @agent.skill
    async def files(task):
        image = Part(raw=b"png", media_type="image/png")
        return [image, Part(raw=b"pdf", filename="a b.pdf"), Part(url="http://127.0.0.1/c.txt")]

    @agent.skill
    async def block(task):
        agent.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            agent.canceled.set()

    return agent


@asynccontextmanager
async def connect_client(agent, mode, **options):
    async with serve(agent) as (a2a_client, url):
        server = await create_mcp_server(a2a_client, [url])
        async with Client(server, mode=mode, **options) as client:
            yield client


def get_texts(result):
    return [block.text for block in result.content]


async def test_skills_are_tools_with_schemas(agent, mode):
    async with connect_client(agent, mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert list(tools) == [*agent.skills, "answer_question"]
    assert tools["echo"].description == "Shop: Repeat the message.\nExample: hello"
    assert tools["echo"].input_schema["required"] == ["message"]
    assert tools["refund"].input_schema["required"] == ["id"]
    assert tools["refund"].output_schema["required"] == ["amount"]
    assert tools["total"].input_schema["properties"]["input"]["items"] == {"$ref": "#/$defs/Order"}
    assert "Order" in tools["total"].input_schema["$defs"]


async def test_typed_calls_return_structured_content(agent, mode):
    async with connect_client(agent, mode) as client:
        assert (await client.call_tool("refund", {"id": 7})).structured_content == {"amount": 70}
        assert get_texts(await client.call_tool("total", {"input": [{"id": 7}]})) == ['{"amount":1}']
        assert get_texts(await client.call_tool("total", {"input": []})) == ["no orders"]


async def test_progress_always_increases(agent, mode):
    notifications = []

    async def record_progress(progress, total, message):
        notifications.append((progress, total, message))

    async with connect_client(agent, mode) as client:
        assert get_texts(await client.call_tool("echo", {"message": "hi"}, progress_callback=record_progress)) == ["hi"]
    values = [progress for progress, _, _ in notifications]
    assert (50, 100, "reading") in notifications
    assert "starting over" in [message for _, _, message in notifications]
    assert values == sorted(set(values))


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_an_answer_does_not_apply_to_a_later_question(agent, mode, protocol):
    task_ids = []

    @agent.skill(durable=True)
    async def approve(task):
        task_ids.append(task.id)
        return [(await task.request_input(question)).text for question in ("Deploy?", "Delete?")]

    async def answer_late(context, params):
        if params.message == "Deploy?":
            await a2a_client.submit_task(url, "from another caller", task_id=task_ids[0])
        return types.ElicitResult(action="accept", content={"answer": f"to {params.message}"})

    async with serve(agent) as (a2a_client, url):
        server = await create_mcp_server(a2a_client, [url], protocol=protocol)
        async with Client(server, mode=mode, elicitation_callback=answer_late) as client:
            result = await client.call_tool("approve", {"message": "x"})
    assert get_texts(result) == ['["from another caller","to Delete?"]']


async def test_failures_are_tool_errors(agent, mode):
    async with connect_client(agent, mode) as client:
        for name, arguments, expected_text in [
            ("refund", {"id": "x"}, "$.id"),
            ("echo", {}, "`message` is required"),
            ("fail", {"message": "x"}, "out of stock"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error
            assert expected_text in result.content[0].text
        assert result.content[1].text == "partial"
        with pytest.raises(MCPError, match="Unknown tool"):
            await client.call_tool("missing", {})


async def test_the_output_of_a_failed_task_has_a_blank_line_between_turns(mode):
    agent = Agent("Test")

    @agent.skill
    async def write_response(task):
        await task.write(task.message.text)
        return InputRequired("More?") if len(task.history) == 1 else Failed("out of stock")

    async def answer_form(*_):
        return types.ElicitResult(action="accept", content={"answer": "second"})

    async with connect_client(agent, mode, elicitation_callback=answer_form) as client:
        assert get_texts(await client.call_tool("write_response", {"message": "first"}))[1:] == ["first\n\nsecond"]


async def test_files_become_content_blocks(agent, mode):
    async with connect_client(agent, mode) as client:
        image, embedded, link = (await client.call_tool("files", {"message": "x"})).content
    assert (image.type, b64decode(image.data)) == ("image", b"png")
    assert (embedded.resource.uri, b64decode(embedded.resource.blob)) == ("a2a-file:a%20b.pdf", b"pdf")
    assert link.uri == "http://127.0.0.1/c.txt"


async def answer_with_question(context, params):
    return types.ElicitResult(action="accept", content={"answer": params.message.removesuffix("?")})


async def test_questions_are_elicitations(agent, mode):
    async with connect_client(agent, mode, elicitation_callback=answer_with_question) as client:
        assert get_texts(await client.call_tool("ask", {"message": "x"})) == ["Question 1 Question 2"]


@dataclass
class Approval:
    decision: Literal["ship", "hold"]
    count: int = 1
    note: str | None = None


class Quantity(pydantic.BaseModel):
    count: int | None = pydantic.Field(None, description="How many")


QUANTITY_FIELDS = {"count": {"type": "integer", "title": "Count", "description": "How many"}}
APPROVAL_FIELDS = {
    "decision": {"type": "string", "enum": ["hold", "ship"]},
    "count": {"type": "integer", "default": 1},
    "note": {"type": "string"},
}


@pytest.mark.parametrize(
    ("answer_type", "expected_fields", "form_values", "expected_answer"),
    [
        (Approval, APPROVAL_FIELDS, {"decision": "ship", "count": 2}, Approval("ship", 2)),
        (Quantity, QUANTITY_FIELDS, {"count": 2}, Quantity(count=2)),
        (bool, {"answer": {"type": "boolean"}}, {"answer": False}, False),
        (list[Order], {"answer": {"type": "string", "title": "Answer"}}, {"answer": '[{"id": 1}]'}, [Order(1)]),
    ],
)
async def test_a_typed_question_is_a_form(mode, answer_type, expected_fields, form_values, expected_answer):
    agent = Agent("Approver")

    @agent.skill(durable=True)
    async def approve(task):
        question = [Part("Ship it?"), Part(data={"schema": {"table": "orders"}})]
        return repr(await task.request_input(question, schema=answer_type))

    async def fill_form(context, params):
        assert params.requested_schema["properties"] == expected_fields
        return types.ElicitResult(action="accept", content=form_values)

    async with connect_client(agent, mode, elicitation_callback=fill_form) as client:
        assert get_texts(await client.call_tool("approve", {"message": "x"})) == [repr(expected_answer)]


async def test_a_declined_question_cancels_the_task(mode):
    agent = Agent("Asker")
    task_ids = []

    @agent.skill
    async def ask(task):
        task_ids.append(task.id)
        return InputRequired("Sure?")

    async def decline_question(context, params):
        return types.ElicitResult(action="decline")

    async with serve(agent) as (a2a_client, url):
        server = await create_mcp_server(a2a_client, [url])
        async with Client(server, mode=mode, elicitation_callback=decline_question) as client:
            assert (await client.call_tool("ask", {"message": "x"})).is_error
        assert (await a2a_client.get_task_status(url, task_ids[0])).state.label == "canceled"


async def test_without_elicitation_the_model_answers_with_a_tool(agent, mode):
    async with connect_client(agent, mode) as client:
        result = await client.call_tool("ask", {"message": "x"})
        for answer in ("a", "b"):
            assert result.is_error
            _, tool_name, _, task_id, _ = result.content[0].text.split('"')
            result = await client.call_tool(
                "answer_question", {"tool": tool_name, "task_id": task_id, "answer": answer}
            )
    assert (result.is_error, get_texts(result)) == (False, ["a b"])


async def test_a_call_canceled_before_the_first_event_cancels_its_task(agent, mode):
    request_arrived = asyncio.Event()
    may_proceed = asyncio.Event()

    async def identify_caller(request):
        request_arrived.set()
        await may_proceed.wait()
        return "caller"

    async with serve(agent, auth=identify_caller) as (a2a_client, url):
        server = await create_mcp_server(a2a_client, [url])
        async with Client(server, mode=mode) as client:
            call = asyncio.create_task(client.call_tool("block", {"message": "x"}))
            await request_arrived.wait()
            call.cancel()
            await client.list_tools()  # The bridge has now received the cancellation.
            may_proceed.set()
            await agent.canceled.wait()


async def test_the_command_bridges_several_agents_and_forwards_cancellation(agent, mode):
    async with serve(agent) as (_, first_url), serve(agent) as (_, second_url):
        command = StdioServerParameters(
            command=sys.executable, args=["-m", "a2a_async.cli", "mcp", first_url, second_url]
        )
        async with Client(command, mode=mode, elicitation_callback=answer_with_question) as client:
            assert get_texts(await client.call_tool("shop_ask_2", {"message": "x"})) == ["Question 1 Question 2"]
            call = asyncio.create_task(client.call_tool("shop_block", {"message": "x"}))
            await agent.started.wait()
            call.cancel()
            await agent.canceled.wait()
            assert get_texts(await client.call_tool("shop_echo", {"message": "héllo"})) == ["héllo"]
