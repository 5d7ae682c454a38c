"""What is particular to the OpenAI Agents SDK. test_frameworks.py has the shared behavior."""

import asyncio
from functools import partial

import mcp.types
import pydantic
import pytest
from agents import (
    Agent,
    ModelProvider,
    MultiProvider,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    RunContextWrapper,
    ShellTool,
    function_tool,
    handoff,
)
from agents.mcp import MCPServer
from agents.sandbox import SandboxAgent
from agents.testing import ModelStep, ScriptedModel, assistant_message
from openai.types.responses import Response, ResponseCompletedEvent, ResponseOutputItemDoneEvent
from openai.types.responses.response_output_item import ImageGenerationCall

from a2a_async import Part, TaskFailedError, TaskState
from a2a_async.integrations.openai_agents import run_agent
from tests.integrations.frameworks import FRAMEWORKS, connect_model, serve_skill_body
from tests.integrations.model_server import Call


@pytest.fixture(params=[False, True], ids=["ordinary", "durable"])
def serve_agent(request):
    return lambda agent, **options: serve_skill_body(partial(run_agent, agent=agent), durable=request.param, **options)


@pytest.mark.parametrize("wrap_handoff", [lambda agent: agent, handoff], ids=["agent", "handoff"])
async def test_an_approval_after_a_handoff_keeps_the_context_and_does_not_store_it(serve_agent, wrap_handoff, tmp_path):
    @function_tool(needs_approval=True)
    async def deploy(context: RunContextWrapper):
        return f"key of {len(context.context['key'])} characters"

    async with connect_model([Call("h", "transfer_to_ops")], [Call("c", "deploy")], ["Done."]) as (model, client):

        class Provider(ModelProvider):
            def get_model(self, model_name):
                return OpenAIChatCompletionsModel(model_name, client)

        ops = Agent("ops", model="ops-model", tools=[deploy])
        triage = Agent("triage", model="triage-model", handoffs=[wrap_handoff(ops)])
        ops.handoffs.append(triage)
        options = {"context": {"key": "top-secret"}, "run_config": {"model_provider": Provider()}}
        async with serve_agent(triage, server_options={"store": f"sqlite:///{tmp_path}/db"}, **options) as deployment:
            task = await deployment.run_task("Go")
            assert not any(b"top-secret" in path.read_bytes() for path in tmp_path.iterdir())
            task = await deployment.run_task("yes", task_id=task.id)
    assert [request["model"] for request in model.requests] == ["triage-model", "ops-model", "ops-model"]
    assert (task.text, model.get_texts("tool")[-1]) == ("Done.", "key of 10 characters")


async def test_a_tool_that_raises_is_an_error_result(serve_agent):
    async def deploy():
        raise KeyError("secret")

    async with connect_model([Call("c", "deploy")], ["Sorry."]) as (_, client):
        agent = FRAMEWORKS["openai_agents"].build_agent(client, tools=[deploy])
        async with serve_agent(agent) as deployment:
            _, events = await deployment.stream_events("Go")
    assert ("TOOL_RESULT", {"toolCallId": "c", "isError": True, "state": "error"}) in events


async def test_a_tool_that_times_out_is_an_error_result(serve_agent):
    @function_tool(timeout=0.01)
    async def deploy_build():
        await asyncio.Future()

    async with connect_model([Call("c", "deploy_build")], ["Sorry."]) as (_, client):
        agent = FRAMEWORKS["openai_agents"].build_agent(client, native_tools=[deploy_build])
        async with serve_agent(agent) as deployment:
            _, events = await deployment.stream_events("Go")
    assert ("TOOL_RESULT", {"toolCallId": "c", "isError": True, "state": "error"}) in events


async def test_a_tool_output_that_ends_the_run_is_the_answer(serve_agent):
    async def deploy():
        return "It is live."

    async with connect_model([Call("c", "deploy")]) as (_, client):
        agent = FRAMEWORKS["openai_agents"].build_agent(client, tools=[deploy])
        async with serve_agent(agent.clone(tool_use_behavior="stop_on_first_tool")) as deployment:
            assert (await deployment.run_task("Go")).text == "It is live."


async def test_a_generated_image_is_an_artifact(serve_agent):
    image = ImageGenerationCall(id="image", type="image_generation_call", status="completed", result="AAAA")
    response = Response.model_construct(id="response", output=[image])
    stream_events = [
        ResponseOutputItemDoneEvent(type="response.output_item.done", item=image, output_index=0, sequence_number=0),
        ResponseCompletedEvent(type="response.completed", response=response, sequence_number=1),
    ]
    model = ScriptedModel([ModelStep.stream(stream_events), [assistant_message("Here.")]])
    async with serve_agent(Agent("Painter", model=model)) as deployment:
        task, events = await deployment.stream_events("Draw")
    assert task.artifacts[-1].parts == [Part(raw=bytes(3), media_type="image/png")]
    assert ("TOOL_CALL_START", {"toolCallId": "image", "toolName": "image_generation"}) in events


async def test_an_mcp_tool_is_not_repeated_after_a_pause(serve_agent):
    class InProcessServer(MCPServer):
        name = "builds"
        call_count = 0
        connect = None
        cleanup = None
        list_prompts = None
        get_prompt = None

        async def list_tools(self, *_):
            return [mcp.types.Tool(name="build", input_schema={"type": "object"})]

        async def call_tool(self, *args, **options):
            self.call_count += 1
            return mcp.types.CallToolResult(content=[mcp.types.TextContent(type="text", text="built")])

    async def deploy():
        return "live"

    server = InProcessServer()
    async with connect_model([Call("a", "build")], [Call("b", "deploy")], ["Done."]) as (model, client):
        agent = FRAMEWORKS["openai_agents"].build_agent(client, guarded_tools=[deploy]).clone(mcp_servers=[server])
        async with serve_agent(agent) as deployment:
            task = await deployment.run_task("Go")
            await deployment.run_task("yes", task_id=task.id)
    assert (server.call_count, model.get_texts("tool")) == (1, ["built", "live"])


async def test_in_a_durable_skill_an_approval_inside_an_agent_tool_is_rejected(get_logged_errors):
    async def deploy():
        """Deploy."""

    async with connect_model([Call("c", "deploy")]) as (_, inner_client):
        inner = FRAMEWORKS["openai_agents"].build_agent(inner_client, guarded_tools=[deploy])
        tool = inner.as_tool("ops", "Deploys", on_stream=lambda _: None)
        async with connect_model([Call("o", "ops", input="Go")]) as (_, client):
            skill_body = FRAMEWORKS["openai_agents"].build_skill_body(client, native_tools=[tool])
            async with serve_skill_body(skill_body, durable=True) as deployment:
                with pytest.raises(TaskFailedError):
                    await deployment.run_task("Go")
    assert "Set needs_approval on as_tool()" in str(get_logged_errors()[-1])


@pytest.mark.parametrize(
    ("agent", "options", "expected_message"),
    [
        (Agent("Operator", tools=[ShellTool(executor=lambda _: "")]), {}, "cannot record the calls of a ShellTool"),
        (Agent("Triage", handoffs=[SandboxAgent("Coder")]), {}, "cannot record the calls of a SandboxAgent"),
        (Agent("Operator"), {"session": object()}, "cannot use session="),
    ],
    ids=["tool", "sandbox", "session"],
)
async def test_a_durable_skill_rejects_what_a_replay_would_repeat(agent, options, expected_message, get_logged_errors):
    skill_body = partial(run_agent, agent=agent.clone(model=ScriptedModel()), **options)
    async with serve_skill_body(skill_body, durable=True) as deployment:
        with pytest.raises(TaskFailedError):
            await deployment.run_task("Go")
    assert expected_message in str(get_logged_errors()[-1])


async def test_consecutive_messages_are_separate_paragraphs(serve_agent):
    first_step = ModelStep([assistant_message("One.", item_id="1")], end_turn=False)
    model = ScriptedModel([first_step, [assistant_message("Two.", item_id="2"), assistant_message("Three.")]])
    async with serve_agent(Agent("Writer", model=model)) as deployment:
        assert (await deployment.run_task("Go")).text == "One.\n\nTwo.\n\nThree."


@pytest.mark.parametrize(("answer", "expected_state"), [("yes", TaskState.COMPLETED), ("no", TaskState.REJECTED)])
async def test_a_model_checkpoint_pauses_the_task(serve_agent, answer, expected_state):
    checkpoint = ModelStep([assistant_message("Half. ", item_id="1")], checkpoint_reason="reasoning_deadline_exceeded")
    model = ScriptedModel([checkpoint, [assistant_message("Whole.", item_id="2")]])
    async with serve_agent(Agent("Thinker", model=model)) as deployment:
        task = await deployment.run_task("Go")
        task = await deployment.run_task("maybe", task_id=task.id)
        assert task.status.text == "Answer yes or no. The model paused (reasoning_deadline_exceeded). Continue?"
        task, _ = await deployment.stream_events(answer, task_id=task.id)
    assert task.state == expected_state
    if answer == "yes":
        assert task.text.split() == ["Half.", "Whole."]
        assert model.calls[-1].input[-1] == OpenAIResponsesModel.persistent_reasoning_update()


async def test_a_structured_tool_output_that_ends_the_run_is_data(serve_agent):
    class Release(pydantic.BaseModel):
        version: int

    async def deploy_build():
        return Release(version=2)

    async with connect_model([Call("c", "deploy_build")]) as (_, client):
        agent = FRAMEWORKS["openai_agents"].build_agent(client, tools=[deploy_build], output_type=Release)
        async with serve_agent(agent.clone(tool_use_behavior="stop_on_first_tool")) as deployment:
            assert (await deployment.run_task("Go")).data == {"version": 2}


async def test_only_the_default_model_provider_is_closed(monkeypatch):
    closed_providers = []

    async def close_provider(provider):
        closed_providers.append(provider)

    monkeypatch.setattr(MultiProvider, "aclose", close_provider)
    own_provider = MultiProvider()
    for run_config in (None, RunConfig(model_provider=own_provider), {"model_provider": own_provider}):
        agent = Agent("Writer", model=ScriptedModel([[assistant_message("Hi.")]]))
        async with serve_skill_body(partial(run_agent, agent=agent, run_config=run_config)) as deployment:
            await deployment.run_task("Go")
        assert closed_providers
    assert own_provider not in closed_providers
