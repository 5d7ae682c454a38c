"""One suite for all the frameworks, in ordinary and durable skills."""

import asyncio
import json
from contextlib import AsyncExitStack
from uuid import uuid4

import pytest
from pydantic import BaseModel

from a2a_async import A2AClient, BearerAuth, Limits, Part, TaskFailedError, TaskState
from tests.integrations.frameworks import FRAMEWORKS, SYSTEM_PROMPT, connect_model, serve_skill_body
from tests.integrations.model_server import Call, Hang, Thinking, abort_connection


class Forecast(BaseModel):
    city: str
    degrees: int


class Harness:
    def __init__(self, stack, framework, durable):
        self.stack = stack
        self.framework = framework
        self.durable = durable
        self.tool_calls = []

        async def deploy(build: str):
            """Deploy a build."""
            self.tool_calls.append(build)
            return f"secret result {build}"

        self.deploy = deploy

    async def start_model(self, *script, **settings):
        self.model, openai_client = await self.stack.enter_async_context(connect_model(*script))
        self.skill_body = self.framework.build_skill_body(openai_client, **settings)

    def serve(self, **options):
        return serve_skill_body(self.skill_body, durable=self.durable, **options)


@pytest.fixture(params=[False, True], ids=["ordinary", "durable"])
def durable(request):
    return request.param


@pytest.fixture(params=FRAMEWORKS)
async def harness(request, durable):
    async with AsyncExitStack() as stack:
        yield Harness(stack, FRAMEWORKS[request.param], durable)


def select_data(events, name):
    return [data for event_name, data in events if event_name == name]


async def test_text_is_the_answer_and_thinking_and_tool_calls_are_the_same_events(harness):
    first_response = [Thinking("Hm, "), Thinking("deploy."), "One moment.", Call("c", "deploy", build="7")]
    await harness.start_model(first_response, ["It is ", "live."], tools=[harness.deploy])
    adapter = harness.framework.adapter_class()
    tapped = []
    adapter.tap(tapped.append)
    async with harness.serve(adapter=adapter) as deployment:
        task, events = await deployment.stream_events("Ship it")
    assert (task.state, task.text, harness.tool_calls) == (TaskState.COMPLETED, "One moment.\n\nIt is live.", ["7"])
    assert [name for name in dict(events) if name != "TOOL_RESULT_START"] == [
        "REPLY_START",
        "THINKING_START",
        "THINKING_END",
        "TOOL_CALL_START",
        "TOOL_CALL_DELTA",
        "TOOL_CALL_END",
        "TOOL_RESULT",
        "DONE",
    ]
    assert "".join(data["content"] for data in select_data(events, "THINKING_START")) == "Hm, deploy."
    assert select_data(events, "TOOL_CALL_START") == [{"toolCallId": "c", "toolName": "deploy"}]
    assert json.loads("".join(data["delta"] for data in select_data(events, "TOOL_CALL_DELTA"))) == {"build": "7"}
    assert select_data(events, "TOOL_RESULT") == [{"toolCallId": "c", "isError": False, "state": "success"}]
    assert "secret" not in repr(events)
    assert "secret result 7" in repr(tapped)


async def test_structured_output_is_a_data_artifact(harness):
    forecast = Forecast(city="Oslo", degrees=-3)
    await harness.start_model([harness.framework.build_output_step(forecast)], output_type=Forecast)
    async with harness.serve() as deployment:
        task = await deployment.run_task("Weather?")
    assert (task.data, task.text) == ({"city": "Oslo", "degrees": -3}, "")


async def test_the_prompt_has_every_part_and_a_url_stays_text(harness, tmp_path):
    await harness.start_model(["Ok."])
    (tmp_path / "notes.txt").write_text("Uploaded")
    async with harness.serve(server_options={"files": (tmp_path / "files").as_uri()}) as deployment:
        upload = await deployment.client.upload_file(deployment.url, tmp_path / "notes.txt")
        image = Part(raw=b"\0", media_type="image/png")
        await deployment.run_task([Part("Hi"), Part(data={"n": 1}), Part(url="file:///a"), upload, image])
    assert harness.model.get_texts("user") == ['Hi{"n":1}file:///anotes.txt:\nUploaded']
    assert harness.model.requests[0]["messages"][-1]["content"][-1]["image_url"]["url"] == "data:image/png;base64,AA=="


async def test_an_approval_is_answered_after_a_restart(harness, tmp_path):
    calls = [Call("a", "deploy", build="7"), Call("b", "deploy", build="8")]
    await harness.start_model(["Deploying. ", *calls], ["Done."], guarded_tools=[harness.deploy])
    server_options = {"store": f"sqlite:///{tmp_path}/tasks.db"}
    async with harness.serve(server_options=server_options) as deployment:
        task, events = await deployment.stream_events("Ship it")
    assert (task.state, harness.tool_calls) == (TaskState.INPUT_REQUIRED, [])
    assert select_data(events, "HITL_CONFIRM")[0]["toolCalls"][0]["id"] == "a"
    results = []
    async with harness.serve(server_options=server_options) as deployment:
        while task.state is TaskState.INPUT_REQUIRED:  # AgentScope asks about the calls of one tool separately.
            approvals = {call["id"]: json.loads(call["input"])["build"] == "8" for call in task.data["toolCalls"]}
            task, events = await deployment.stream_events({"approved": approvals}, task_id=task.id)
            results += select_data(events, "TOOL_RESULT")
            assert select_data(events, "TOOL_CALL_START") == []
    assert (task.text.split(), harness.tool_calls, len(harness.model.requests)) == (["Deploying.", "Done."], ["8"], 2)
    assert sorted((result["toolCallId"], result["state"]) for result in results) == [("a", "denied"), ("b", "success")]


async def test_an_unclear_answer_runs_nothing_and_the_task_asks_again(harness):
    await harness.start_model([Call("c", "deploy", build="7")], ["Done."], guarded_tools=[harness.deploy])
    async with harness.serve() as deployment:
        task = await deployment.run_task("Ship it")
        assert task.status.text == "Allow deploy?"
        for answer in ("yes, but later", {"approved": {"other": True}}):
            task = await deployment.run_task(answer, task_id=task.id)
            assert (task.status.text[:16], harness.tool_calls) == ("Answer yes or no", [])
        task = await deployment.run_task("Yes!", task_id=task.id)
    assert (task.text, harness.tool_calls) == ("Done.", ["7"])


async def test_a_conversation_is_remembered_and_private_to_its_caller(harness):
    await harness.start_model(["First."], ["Second."])
    auth = BearerAuth({"token-a": "alice", "token-b": "bob"})
    async with (
        harness.serve(server_options={"auth": auth}) as deployment,
        A2AClient(auth_token="token-a") as alice,
        A2AClient(auth_token="token-b") as bob,
    ):
        await alice.run_task(deployment.url, "My PIN is 1234", context_id="chat")
        await bob.run_task(deployment.url, "What is the PIN?", context_id="chat")
        await alice.run_task(deployment.url, "Elsewhere", context_id="other")
        task = await alice.run_task(deployment.url, "And now?", context_id="chat")
    assert [harness.model.get_texts("user", index) for index in (1, 2, 3)] == [
        ["What is the PIN?"],
        ["Elsewhere"],
        ["My PIN is 1234", "And now?"],
    ]
    assert (task.text, harness.model.get_texts("assistant")) == ("Second.", ["First."])


async def test_a_task_that_completes_during_a_pause_is_not_forgotten(harness):
    await harness.start_model([Call("c", "deploy", build="7")], ["Done."], [], ["Ok."], guarded_tools=[harness.deploy])
    context_id = str(uuid4())
    async with harness.serve() as deployment:
        paused_task = await deployment.run_task("Ship it", context_id=context_id)
        harness.model.script[0][:] = ["Noted."]
        await deployment.run_task("Meanwhile", context_id=context_id)
        await deployment.run_task("yes", task_id=paused_task.id)
        await deployment.run_task("Summarize", context_id=context_id)
    assert harness.model.get_texts("user") == ["Meanwhile", "Ship it", "Summarize"]
    assert harness.model.get_texts("tool") == ["secret result 7"]


async def test_the_oldest_turns_are_dropped_at_the_size_limit(harness):
    await harness.start_model(*[["Ok."]] * 5)
    prompts = [letter * 10_000 for letter in "abcde"]
    context_id = str(uuid4())
    async with harness.serve(server_options={"limits": Limits(max_conversation_size=36_000)}) as deployment:
        for prompt in prompts:
            await deployment.run_task(prompt, context_id=context_id)
    assert harness.model.get_texts("user")[-3:] == prompts[-3:]
    assert prompts[0] not in harness.model.get_texts("user")
    assert harness.model.get_texts("system")[0].startswith(SYSTEM_PROMPT)


async def test_memory_can_be_disabled(harness):
    await harness.start_model(["Ok."])
    async with harness.serve(memory=False) as deployment:
        task = await deployment.run_task("One")
        await deployment.run_task("Two", context_id=task.context_id)
    assert harness.model.get_texts("user") == ["Two"]


async def test_cancelling_the_task_stops_the_model_call(harness, get_logged_errors):
    hang = Hang()
    failures = []
    await harness.start_model(["It is ", hang])
    async with harness.serve(on_failure=failures.append) as deployment:
        task = await deployment.client.submit_task(deployment.url, "Go")
        await hang.reached.wait()
        task = await deployment.client.cancel_task(deployment.url, task.id)
        await hang.disconnected.wait()
    assert (task.state, len(harness.model.requests), failures, get_logged_errors()) == (TaskState.CANCELED, 1, [], [])


async def test_a_model_error_fails_the_task_and_keeps_the_text(harness):
    text_received = asyncio.Event()
    failures = []
    await harness.start_model(["It is ", lambda _: text_received.wait(), abort_connection])
    async with harness.serve(on_failure=failures.append) as deployment:
        stream = deployment.client.stream_message(deployment.url, "Go")
        events = []
        async for event in stream:
            events.append(event)
            if event.text == "It is ":
                text_received.set()
    assert (stream.task.state, stream.task.text, len(failures)) == (TaskState.FAILED, "It is ", 1)
    assert getattr(events[-2], "event", None) == "ERROR"


async def test_an_adapter_error_fails_the_task_and_skips_on_failure(harness):
    await harness.start_model(["It is ", Hang()])
    adapter = harness.framework.adapter_class()
    adapter.enrich("TEXT_DELTA")(lambda event, _: 1 / 0)
    failures = []
    async with harness.serve(adapter=adapter, on_failure=failures.append) as deployment:
        with pytest.raises(TaskFailedError):
            await deployment.run_task("Go")
    assert failures == []


async def test_a_plan_is_reported_as_it_changes(harness):
    class Todo(BaseModel):
        content: str
        status: str

    async def write_todos(todos: list[Todo]):
        """Update the plan."""
        return "ok"

    def call_plan_tool(call_id, status):
        if harness.framework is not FRAMEWORKS["agentscope"]:
            return [Call(call_id, "write_todos", todos=[{"content": "Build", "status": status}])]
        if status == "pending":
            return [Call(call_id, "TaskCreate", subject="Build", description="")]
        return [Call(call_id, "TaskUpdate", task_id="1", status=status)]

    script = [call_plan_tool("a", "pending"), call_plan_tool("b", "completed"), ["Done."]]
    await harness.start_model(*script, tools=[write_todos])
    async with harness.serve() as deployment:
        _, events = await deployment.stream_events("Go")
    assert [event for event in events if event[0].startswith(("PLAN", "TASK"))] == [
        ("PLAN_UPDATE", {"tasks": [{"id": "1", "subject": "Build", "state": "pending"}]}),
        ("PLAN_STATUS_CHANGE", {"status": "pending"}),
        ("TASK_UPDATE", {"id": "1", "subject": "Build", "state": "completed"}),
        ("PLAN_STATUS_CHANGE", {"status": "completed"}),
    ]
