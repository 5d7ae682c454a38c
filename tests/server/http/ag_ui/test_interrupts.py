"""Pauses as interrupts, and their resumption, through the real AG-UI client."""

from dataclasses import dataclass

import pydantic_ai
import pytest
from pydantic_ai.models.test import TestModel as ScriptedModel

from a2a_async import Agent, AuthRequired, InputRequired, TaskState
from a2a_async.integrations.pydantic_ai import run_agent
from a2a_async.testing import serve


@dataclass
class Order:
    quantity: int


@pytest.fixture
def order_agent():
    agent = Agent("Shop")

    @agent.skill(durable=True)
    async def take_order(task):
        if task.message.text == "hello":
            return "Hello"
        order = await task.request_input("How many?", schema=Order)
        name = await task.request_input("For whom?")
        return f"{order.quantity} for {name.text}"

    return agent


def build_deployer(calls, *, durable, is_external=False):
    deployer = pydantic_ai.Agent(ScriptedModel(), output_type=[str, pydantic_ai.DeferredToolRequests])
    for name in ("deploy", "notify"):

        def run_tool(build: int, name: str = name) -> str:
            if is_external:
                raise pydantic_ai.CallDeferred
            calls.append(name)
            return "ok"

        deployer.tool_plain(name=name, requires_approval=not is_external)(run_tool)
    agent = Agent("Deployer")

    @agent.skill(durable=durable)
    async def ship_build(task):
        return await run_agent(task, deployer)

    return agent


async def test_questions_are_answered_after_a_restart(order_agent, thread, tmp_path):
    settings = {"ag_ui": True, "store": f"sqlite:///{tmp_path}/tasks.db"}
    async with serve(order_agent, **settings) as (_, url):
        first = await thread.run_agent(url, "order")
    [interrupt] = first.interrupts
    assert (interrupt["reason"], interrupt["message"]) == ("input_required", "How many?")
    assert interrupt["responseSchema"]["required"] == ["quantity"]
    async with serve(order_agent, **settings) as (_, url):
        second = await thread.run_agent(url, resume=first.build_resume({"quantity": 2}))
        third = await thread.run_agent(url, resume=second.build_resume("Ada"), runId="r3")
        repeated = await thread.run_agent(url, resume=second.build_resume("Ada"), runId="r3")
    assert (third.get_contents(), third.interrupts) == (["How many?", "For whom?", "2 for Ada"], [])
    assert repeated.messages == third.messages


async def test_an_invalid_answer_can_be_corrected(order_agent, thread):
    async with serve(order_agent, ag_ui=True) as (_, url):
        first = await thread.run_agent(url, "order")
        rejected = await thread.try_run(url, resume=first.build_resume({"quantity": "many"}))
        assert "400" in rejected.error and "quantity" in rejected.error
        second = await thread.run_agent(url, resume=first.build_resume({"quantity": 2}))
    assert second.interrupts[0]["message"] == "For whom?"


async def test_a_stale_answer_does_not_answer_the_next_question(order_agent, thread):
    async with serve(order_agent, ag_ui=True) as (client, url):
        first = await thread.run_agent(url, "order")
        task = await client.run_task(url, {"quantity": 2}, task_id=first.events[0]["metadata"]["taskId"])
        stale = await thread.try_run(url, resume=first.build_resume({"quantity": 3}))
        assert "no longer waits for this answer" in stale.error
        assert (await client.run_task(url, "Ada", task_id=task.id)).text == "2 for Ada"
        assert (await thread.run_agent(url, resume=first.build_cancellation())).interrupts == []


@pytest.mark.parametrize(("content", "outcome"), [(None, "cancelled"), ("hello", "success")])
async def test_cancelling_an_interrupt_cancels_its_task(order_agent, thread, content, outcome):
    async with serve(order_agent, ag_ui=True) as (client, url):
        first = await thread.run_agent(url, "order")
        second = await thread.run_agent(url, content, resume=first.build_cancellation())
        task = await client.get_task_status(url, first.events[0]["metadata"]["taskId"])
    assert (task.state, second.events[-1]["outcome"]["type"]) == (TaskState.CANCELED, outcome)
    assert second.get_contents()[1:] == (["Hello"] if content else [])


async def test_a_user_message_answers_an_interrupt_without_a_payload(thread):
    agent = Agent("Test")

    @agent.skill
    async def sign_in(task):
        return AuthRequired() if len(task.history) == 1 else f"Got {task.message.text}"

    async with serve(agent, ag_ui=True) as (_, url):
        [interrupt] = (await thread.run_agent(url, "hi")).interrupts
        run = await thread.run_agent(url, "code", resume=[{"interruptId": interrupt["id"], "status": "resolved"}])
    assert (interrupt["reason"], run.get_contents()) == (
        "auth_required",
        ["The agent needs authorization.", "Got code"],
    )


async def test_a_later_turn_replaces_the_artifacts_of_an_earlier_run(thread):
    agent = Agent("Test")

    @agent.skill
    async def revise(task):
        await task.add_artifact(f"Text for {task.message.text}", artifact_id="text")
        await task.add_artifact({"for": task.message.text}, artifact_id="data")
        return InputRequired("Changes?") if len(task.history) == 1 else None

    async with serve(agent, ag_ui=True) as (_, url):
        first = await thread.run_agent(url, "one")
        run = await thread.run_agent(url, resume=first.build_resume("two"))
    assert run.get_contents() == ["Changes?", "Text for two"]
    assert [content["parts"] for content in run.get_contents("activity")] == [[{"data": {"for": "two"}}]]


@pytest.mark.parametrize("durable", [False, True])
async def test_each_tool_call_of_a_framework_is_approved_separately(thread, durable):
    calls = []
    async with serve(build_deployer(calls, durable=durable), ag_ui=True) as (_, url):
        first = await thread.run_agent(url, "ship")
        call_ids = [call_id for call_id, *_ in first.get_tool_calls()]
        assert [(item["reason"], item["toolCallId"]) for item in first.interrupts] == [
            ("tool_call", call_id) for call_id in call_ids
        ]
        edited = await thread.try_run(url, resume=first.build_resume({"approved": True, "editedArgs": {}}, True))
        assert "cannot edit the arguments" in edited.error
        run = await thread.run_agent(url, resume=first.build_resume({"approved": True}, {"approved": False}))
    assert (calls, run.get_tool_calls()) == (["deploy"], first.get_tool_calls())
    results = {message["toolCallId"]: message["content"] for message in run.messages if message["role"] == "tool"}
    assert "success" in results[call_ids[0]] and "denied" in results[call_ids[1]]


async def test_external_tools_get_their_results(thread):
    async with serve(build_deployer([], durable=True, is_external=True), ag_ui=True) as (_, url):
        first = await thread.run_agent(url, "ship")
        run = await thread.run_agent(url, resume=first.build_resume("deployed", {"sent": 3}))
    assert [item["reason"] for item in first.interrupts] == ["external_call", "external_call"]
    assert run.get_contents()[-1] == '{"deploy":"deployed","notify":{"sent":3}}'
