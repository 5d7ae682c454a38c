"""AgentScope's real reply_stream, on a bare SSEStream."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from agentscope import event as raw
from agentscope.agent import ReActConfig
from agentscope.message import Base64Source, DataBlock, TextBlock, ToolResultBlock, UserMsg
from agentscope.tool import FunctionTool, TaskCreate, TaskUpdate, ToolChunk

from a2a_async import Event, SSEStream, relay
from a2a_async.integrations.agentscope import AgentScopeAdapter, resume_event
from tests.integrations.agentscope_model import (
    ScriptedModel,
    build_call,
    build_thinking,
    create_agent,
    create_allowed_tool,
)

PICTURE = DataBlock(id="p", name="dot.png", source=Base64Source(data="AAAA", media_type="image/png"))


def create_handler(agent, adapter=None, **options):
    async def relay_reply(request):
        stream = SSEStream(heartbeat=0.05)
        response = await stream.init_response(request)
        source = agent.reply_stream(UserMsg("user", "Hi"))
        await relay(source, stream, adapter or AgentScopeAdapter(agent), **options)
        return response

    return relay_reply


async def collect_reply_events(agent, adapter=None, inputs=None):
    source = agent.reply_stream(inputs or UserMsg("user", "Hi"))
    return [event async for event in (adapter or AgentScopeAdapter(agent)).adapt(source)]


def select_data(events, *names):
    return [event.data for event in events if event.event in names]


async def test_the_exact_events_of_a_reply_with_thinking_a_tool_and_text(sse_server):
    def weather(city: str):
        return f"secret forecast for {city}"

    model = ScriptedModel(
        [
            build_thinking("Hm, "),
            build_thinking("look."),
            build_call("c", "weather", '{"city":'),
            build_call("c", "weather", '"Oslo"}'),
        ],
        ["It is ", "cold."],
    )
    agent = create_agent(model, create_allowed_tool(weather))
    adapter = AgentScopeAdapter()
    tapped = []
    adapter.tap(tapped.append)
    events = await sse_server.serve_and_read(create_handler(agent, adapter))
    assert [(event.event, event.text.replace(agent.state.reply_id, "R")) for event in events] == [
        ("REPLY_START", '{"replyId":"R","name":"Friday"}'),
        ("THINKING_START", '{"content":""}'),
        ("THINKING_START", '{"content":"Hm, "}'),
        ("THINKING_START", '{"content":"look."}'),
        ("THINKING_END", "{}"),
        ("TOOL_CALL_START", '{"toolCallId":"c","toolName":"weather"}'),
        ("TOOL_CALL_DELTA", r'{"toolCallId":"c","delta":"{\"city\":"}'),
        ("TOOL_CALL_DELTA", r'{"toolCallId":"c","delta":"\"Oslo\"}"}'),
        ("TOOL_CALL_END", '{"toolCallId":"c"}'),
        ("TOOL_RESULT_START", '{"toolCallId":"c","toolName":"weather"}'),
        ("TOOL_RESULT", '{"toolCallId":"c","isError":false,"state":"success"}'),
        ("TEXT_DELTA", '{"text":"It is "}'),
        ("TEXT_DELTA", '{"text":"cold."}'),
        ("DONE", '{"replyId":"R"}'),
    ]
    assert adapter.dropped == {
        "ModelCallStartEvent": 2,
        "ModelCallEndEvent": 2,
        "ToolResultTextDeltaEvent": 1,
        "TextBlockStartEvent": 1,
        "TextBlockEndEvent": 1,
    }
    await sse_server.handler_finished.wait()
    assert [e.delta for e in tapped if type(e) is raw.ToolResultTextDeltaEvent] == ["secret forecast for Oslo"]


async def test_a_tool_that_fails_is_an_error_with_no_text():
    def raise_error():
        raise KeyError("secret")

    events = await collect_reply_events(
        create_agent(ScriptedModel([build_call("c", "raise_error")], ["Sorry."]), create_allowed_tool(raise_error))
    )
    assert select_data(events, "TOOL_RESULT") == [{"toolCallId": "c", "isError": True, "state": "error"}]
    assert "secret" not in repr(events)


async def test_the_models_data_is_sent_and_a_tools_is_not():
    def draw():
        return ToolChunk(content=[PICTURE])

    events = await collect_reply_events(
        create_agent(ScriptedModel([build_call("c", "draw")], [PICTURE]), create_allowed_tool(draw))
    )
    assert [(event.event, event.data) for event in events if "DATA" in event.event] == [
        ("TOOL_RESULT_DATA", {"toolCallId": "c", "mediaType": "image/png"}),
        ("DATA_START", {"blockId": "p", "mediaType": "image/png", "name": None}),
        ("DATA_DELTA", {"blockId": "p", "data": "AAAA", "url": None}),
        ("DATA_END", {"blockId": "p"}),
    ]


async def test_a_reminder_for_the_model_reaches_only_the_taps():
    adapter = AgentScopeAdapter()
    tapped = []
    adapter.tap(tapped.append)
    events = await collect_reply_events(create_agent(ScriptedModel(["Hi."]), hints=True), adapter)
    assert "system-reminder" in repr(tapped)
    assert [event.event for event in events] == ["REPLY_START", "TEXT_DELTA", "DONE"]


async def test_a_confirmation_can_be_enriched_and_answered():
    deployed = []

    def deploy(build: str):
        deployed.append(build)
        return "ok"

    agent = create_agent(ScriptedModel([build_call("c", "deploy", build="7")], ["Done."]), FunctionTool(deploy))
    adapter = AgentScopeAdapter()

    @adapter.enrich("HITL_CONFIRM")
    def add_rule_source(event, request):
        event.data["ruleSource"] = request.tool_calls[0].suggested_rules[0].source

    assert (await collect_reply_events(agent, adapter))[-1] == Event(
        "HITL_CONFIRM",
        {
            "hint": "Allow deploy?",
            "toolCalls": [{"id": "c", "name": "deploy", "input": '{"build": "7"}'}],
            "replyId": agent.state.reply_id,
            "ruleSource": "suggested",
        },
    )
    assert deployed == []
    events = await collect_reply_events(agent, adapter, resume_event(agent, "yes"))
    assert (deployed, events[-1].event) == (["7"], "DONE")
    with pytest.raises(ValueError, match="not waiting"):
        resume_event(agent, "yes")


async def test_the_agents_plan_is_reported_as_it_changes():
    model = ScriptedModel(
        [build_call("a", "TaskCreate", subject="Build", description="")],
        [build_call("b", "TaskCreate", subject="Ship", description="")],
        [build_call("c", "TaskUpdate", task_id="1", status="completed")],
        [build_call("d", "TaskUpdate", task_id="2", status="deleted")],
        ["Done."],
    )
    events = await collect_reply_events(create_agent(model, TaskCreate(), TaskUpdate()))
    build, ship = ({"id": id, "subject": s, "state": "pending"} for id, s in [("1", "Build"), ("2", "Ship")])
    built = build | {"state": "completed"}
    assert [event for event in events if event.event.startswith(("PLAN", "TASK"))] == [
        Event("PLAN_UPDATE", {"tasks": [build]}),
        Event("PLAN_STATUS_CHANGE", {"status": "pending"}),
        Event("PLAN_UPDATE", {"tasks": [build, ship]}),
        Event("TASK_UPDATE", built),
        Event("PLAN_STATUS_CHANGE", {"status": "in_progress"}),
        Event("PLAN_UPDATE", {"tasks": [built]}),
        Event("PLAN_STATUS_CHANGE", {"status": "completed"}),
    ]


async def test_a_reply_that_exceeds_max_iters_reports_it_before_done():
    model = ScriptedModel([build_call("c", "missing")], ["I gave up."])
    events = await collect_reply_events(create_agent(model, react_config=ReActConfig(max_iters=1)))
    assert [events[-2], events[-1].event] == [Event("REPLY_STOPPED", {"reason": "exceed_max_iters"}), "DONE"]


async def test_a_connection_reset_in_the_model_is_a_failure(sse_server):
    error = ConnectionResetError("secret")
    failures = []
    agent = create_agent(ScriptedModel(["It is ", error]))
    events = await sse_server.serve_and_read(create_handler(agent, on_failure=failures.append))
    assert events[1:] == [Event("TEXT_DELTA", {"text": "It is "}), Event("ERROR", {"message": "The agent failed"})]
    assert failures == [error]


@pytest.mark.parametrize("during", ["the model", "a tool"])
async def test_a_disconnect_stops_the_agent_and_leaves_its_state_consistent(sse_server, get_logged_errors, during):
    waiting = asyncio.Event()
    stopped = []
    failures = []

    async def wait_forever():
        waiting.set()
        try:
            await asyncio.Future()
        finally:
            stopped.append(True)

    model = ScriptedModel(
        ["It is ", wait_forever] if during == "the model" else [build_call("c", "wait_forever")], ["Again."]
    )
    agent = create_agent(model, create_allowed_tool(wait_forever))
    await sse_server.serve(create_handler(agent, on_failure=failures.append))
    reader = await sse_server.open_reader()
    await waiting.wait()
    reader.disconnect()
    await sse_server.handler_finished.wait()
    assert (stopped, failures, get_logged_errors(), model.open_call_count, len(model.prompts)) == ([True], [], [], 0, 1)
    assert agent.state.get_unfinished_tool_calls("Friday") == []
    assert select_data(await collect_reply_events(agent), "TEXT_DELTA") == [{"text": "Again."}]


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (raw.CustomEvent(name="n", value={"a": 1}), Event("CUSTOM", {"name": "n", "value": {"a": 1}})),
        (raw.UserInterruptEvent(reply_id="r"), Event("INTERRUPT", {"replyId": "r"})),
        (
            raw.HintBlockEvent(reply_id="r", block_id="b", hint=[TextBlock(text="Look"), PICTURE]),
            Event("HITL_CONFIRM", {"hint": "Look"}),
        ),
        (
            raw.UserConfirmResultEvent(
                reply_id="r", confirm_results=[raw.ConfirmResult(confirmed=False, tool_call=build_call("c", "t"))]
            ),
            Event("HITL_RESULT", {"approved": {"c": False}}),
        ),
        (
            raw.ExternalExecutionResultEvent(
                reply_id="r", execution_results=[ToolResultBlock(id="c", name="t", output="secret")]
            ),
            Event("EXTERNAL_RESULT", {"toolCallIds": ["c"]}),
        ),
    ],
    ids=lambda value: getattr(value, "event", ""),
)
async def test_events_that_middleware_and_services_add(event, expected):
    assert await AgentScopeAdapter().convert_event(event) == [expected]


def test_the_table_in_the_docs_names_every_event_of_agentscope():
    page = (Path(__file__).parents[2] / "docs/agentscope.md").read_text()
    assert {event_class.__name__ for event_class in get_args(raw.AgentEvent)} <= set(re.findall(r"`(\w+Event)`", page))


def test_without_agentscope_the_error_names_the_extra():
    code = "import sys; sys.modules['agentscope'] = None; import a2a_async.integrations.agentscope"
    assert "'.[agentscope]'" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
