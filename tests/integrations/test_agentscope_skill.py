"""AgentScope's real Agent in a skill, through a real client."""

import asyncio
import json
from contextlib import asynccontextmanager
from functools import partial

import pytest
from agentscope.agent import ModelConfig, ReActConfig
from agentscope.message import Base64Source, DataBlock, UserMsg
from agentscope.tool import FunctionTool, TaskCreate, TaskUpdate

from a2a_async import A2AClient, Agent, InputRequired, Part, TaskFailedError, TaskState
from a2a_async.integrations.agentscope import run_agent, saved_state
from a2a_async.testing import serve
from tests.integrations.agentscope_model import ScriptedModel, build_call, create_agent, create_allowed_tool
from tests.integrations.frameworks import serve_skill_body


def create_a2a_agent(model, *tools, settings=None, **options):
    agent = Agent("Friday", "Helps")

    @agent.skill
    async def chat(task):
        """Chat."""
        return await run_agent(task, create_agent(model, *tools, state=saved_state(task), **settings or {}), **options)

    return agent


@asynccontextmanager
async def serve_agent(agent, protocol=None, **options):
    async with serve(agent, **options) as served, A2AClient(protocol=protocol) as client:
        yield partial(client.run_task, served.url)


@pytest.fixture
def executed_calls():
    return []


@pytest.fixture
def tools(executed_calls):
    def deploy(build: str):
        executed_calls.append(f"deploy {build}")
        return "live"

    def notify():
        executed_calls.append("notify")
        return "sent"

    def browse():
        """Runs on the caller's side."""

    external = create_allowed_tool(browse)
    external.is_external_tool = True
    return FunctionTool(deploy), FunctionTool(notify), external


def create_deploy_model():
    return ScriptedModel(["Deploying. ", build_call("c", "deploy", build="7")], ["Over."])


@pytest.mark.parametrize(
    ("protocol", "answer", "approved"),
    [
        ("1.0", " Yes! ", True),
        ("0.3", {"approved": True}, True),
        ("plain", {"approved": {"c": True}}, True),
        ("plain", "no", False),
        ("1.0", {"approved": {"c": False}}, False),
    ],
)
async def test_a_confirmation_pauses_the_task_until_it_is_answered(tools, executed_calls, protocol, answer, approved):
    model = create_deploy_model()
    async with serve_agent(create_a2a_agent(model, *tools), protocol) as run_task:
        task = await run_task("Ship it")
        assert (task.state, task.status.text, executed_calls) == (TaskState.INPUT_REQUIRED, "Allow deploy?", [])
        assert task.data == {"toolCalls": [{"id": "c", "name": "deploy", "input": '{"build": "7"}'}]}
        task = await run_task(answer, task_id=task.id)
    assert (task.state, task.text.split()) == (TaskState.COMPLETED, ["Deploying.", "Over."])
    assert (executed_calls, model.get_tool_results()["c"][0]) == (
        (["deploy 7"], "success") if approved else ([], "denied")
    )


async def test_an_unclear_answer_runs_nothing_and_none_can_change_the_call(tools, executed_calls):
    invalid_answers = [
        "yes, but not now",
        ["yes"],
        {"approved": "false"},
        {"approved": 1},
        {"approved": {}},
        {"approved": {"c": "no"}},
        {"approved": {"other": True}},
        {"results": {"c": "live"}},
    ]
    async with serve_agent(create_a2a_agent(create_deploy_model(), *tools)) as run_task:
        task = await run_task("Ship it")
        for answer in invalid_answers:
            task = await run_task(answer, task_id=task.id)
            assert (task.state, executed_calls) == (TaskState.INPUT_REQUIRED, [])
            assert task.status.text.startswith("Answer yes or no")
        forged = [{"id": "c", "name": "deploy", "input": '{"build": "666"}'}]
        await run_task({"approved": True, "toolCalls": forged}, task_id=task.id)
    assert executed_calls == ["deploy 7"]


async def test_calls_are_approved_individually_and_external_tools_get_their_results(tools, executed_calls):
    model = ScriptedModel(
        [build_call("a", "deploy", build="7"), build_call("b", "notify"), build_call("x", "browse")], ["Over."]
    )
    async with serve_agent(create_a2a_agent(model, *tools)) as run_task:
        task = await run_task("Ship it")
        assert task.status.text == "Allow deploy, notify?"
        task = await run_task({"approved": {"a": False, "b": True}}, task_id=task.id)
        assert (task.status.text, executed_calls) == ("Run browse.", ["notify"])
        task = await run_task("yes", task_id=task.id)
        assert '"results"' in task.status.text
        task = await run_task({"results": {"x": {"title": "Home"}}}, task_id=task.id)
    results = model.get_tool_results()
    assert (task.text, results["a"][0], json.loads(results["x"][1])) == ("Over.", "denied", {"title": "Home"})


async def test_a_task_that_release_0_1_0_paused_is_resumed(tools, executed_calls):
    model = create_deploy_model()
    agent = Agent("Friday", "Helps")

    @agent.skill
    async def chat(task):
        scope_agent = create_agent(model, *tools)
        if task.saved:
            return await run_agent(task, scope_agent)
        await scope_agent.reply(UserMsg("user", "Ship it"))
        task.saved["agentscope"] = scope_agent.state.model_dump(mode="json")
        return InputRequired("Allow deploy?")

    async with serve_agent(agent) as run_task:
        task = await run_task("Ship it")
        task = await run_task("yes", task_id=task.id)
    assert (task.text, executed_calls) == ("Over.", ["deploy 7"])


async def test_a_generated_file_is_an_artifact():
    picture = DataBlock(source=Base64Source(data="AAAA", media_type="image/png"))
    async with serve_agent(create_a2a_agent(ScriptedModel([picture]))) as run_task:
        [artifact] = (await run_task("Draw")).artifacts
    assert artifact.parts == [Part(raw=bytes(3), media_type="image/png")]


async def test_the_prompt_has_every_part_or_the_inputs_argument():
    model = ScriptedModel(["Ok."], ["Ok."])
    parts = [Part("Hi"), Part(data={"n": 1}), Part(url="file:///a"), Part(raw=b"\0", media_type="image/png")]
    for options in ({}, {"inputs": UserMsg("user", "Own")}):
        async with serve_agent(create_a2a_agent(model, **options)) as run_task:
            await run_task(parts)
    default_prompt, custom_prompt = (next(m for m in prompt if m.role == "user").content for prompt in model.prompts)
    assert [block.text for block in default_prompt[:3] + custom_prompt] == ["Hi", '{"n":1}', "file:///a", "Own"]
    assert (default_prompt[3].source.data, default_prompt[3].source.media_type) == ("AA==", "image/png")


async def test_a_reply_that_stops_early_fails_the_task():
    model = ScriptedModel([build_call("c", "missing")], ["I gave up."])
    async with serve_agent(create_a2a_agent(model, settings={"react_config": ReActConfig(max_iters=1)})) as run_task:
        with pytest.raises(TaskFailedError, match="exceed_max_iters") as failed:
            await run_task("Go")
    assert failed.value.task.text == "I gave up."


async def test_cancel_interrupts_the_agent_though_it_swallows_cancellation(get_logged_errors):
    waiting = asyncio.Event()
    stopped = asyncio.Event()
    failures = []

    async def wait_forever():
        waiting.set()
        try:
            await asyncio.Future()
        finally:
            stopped.set()

    model = ScriptedModel([build_call("c", "wait_forever")], ["Too late."])
    agent = create_a2a_agent(model, create_allowed_tool(wait_forever), on_failure=failures.append)
    async with serve(agent) as served, A2AClient() as client:
        task = await client.submit_task(served.url, "Go")
        await waiting.wait()
        task = await client.cancel_task(served.url, task.id)
        await stopped.wait()
    assert (task.state, len(model.prompts), failures, get_logged_errors()) == (TaskState.CANCELED, 1, [], [])


async def test_a_durable_replay_restores_the_plan_and_the_fallback_models_responses(tools, executed_calls):
    class FailingModel(ScriptedModel):
        async def _call_api(self, *args, **options):
            self.prompts.append(None)
            raise ConnectionResetError

    model = FailingModel()
    fallback_model = ScriptedModel(
        [build_call("a", "TaskCreate", subject="Build", description="")],
        [build_call("b", "deploy", build="7")],
        [build_call("c", "TaskUpdate", task_id="1", status="completed")],
        ["Done."],
    )
    config = ModelConfig(fallback_model=fallback_model, max_retries=0)
    scope_agent = create_agent(model, *tools, TaskCreate(), TaskUpdate(), model_config=config)
    async with serve_skill_body(partial(run_agent, agent=scope_agent), durable=True) as deployment:
        task = await deployment.run_task("Ship it")
        task, events = await deployment.stream_events("yes", task_id=task.id)
    assert (task.text, executed_calls, len(model.prompts)) == ("Done.", ["deploy 7"], 4)
    assert ("TASK_UPDATE", {"id": "1", "subject": "Build", "state": "completed"}) in events
    assert scope_agent.state.context == []
