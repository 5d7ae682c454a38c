"""Copies an agent with wrapped models and tools, so that each call is a step of a durable skill."""

from collections.abc import AsyncIterator, Hashable
from copy import copy
from functools import partial
from typing import Any, NoReturn, get_args

from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    Handoff,
    Model,
    ModelProvider,
    RunConfig,
    RunContextWrapper,
    Tool,
)
from agents.sandbox import SandboxAgent
from agents.tool import ToolOutputFileContent, ToolOutputImage, ToolOutputText, invoke_function_tool
from agents.tool_context import ToolContext
from openai import BaseModel
from openai.types.responses import ResponseStreamEvent
from pydantic_core import to_jsonable_python

from a2a_async import jsontext
from a2a_async.concurrency import await_if_needed
from a2a_async.conversion import from_json_value, to_json_value
from a2a_async.integrations.core.recording import can_record, record_call, record_stream
from a2a_async.integrations.openai_agents.events import set_call_state, unsuccessful_calls
from a2a_async.skills.context import TaskContext

_EVENT_CLASSES = {
    get_args(event_class.model_fields["type"].annotation)[0]: event_class
    for event_class in get_args(get_args(ResponseStreamEvent)[0])
}


class CallRecorder(ModelProvider):
    """Makes the copies for one task. As a ModelProvider, it also wraps the models that agents name by string."""

    def __init__(self, task: TaskContext, provider: ModelProvider) -> None:
        self._task = task
        self._provider = provider
        self._agent_copies: dict[int, tuple[Agent[Any], Agent[Any]]] = {}  # The original keeps its id in use.

    def get_model(self, model_name: str | None) -> Model:
        return self._wrap_model(self._provider.get_model(model_name))

    def wrap_config(self, config: RunConfig) -> None:
        config.model_provider = self
        if isinstance(config.model, Model):
            config.model = self._wrap_model(config.model)

    def wrap_agent(self, agent: Agent[Any]) -> Agent[Any]:
        """Return the copy of `agent`, whose handoffs lead to copies too."""
        if id(agent) in self._agent_copies:
            return self._agent_copies[id(agent)][1]
        if isinstance(agent, SandboxAgent):  # The SDK adds the sandbox's tools later, to a copy of its own.
            _reject_unrecordable(agent)
        agent_copy = copy(agent)
        self._agent_copies[id(agent)] = (agent, agent_copy)
        self._agent_copies[id(agent_copy)] = self._agent_copies[id(agent)]
        if isinstance(agent.model, Model):
            agent_copy.model = self._wrap_model(agent.model)
        agent_copy.tools = [self._wrap_tool(tool) for tool in agent.tools]
        agent_copy.handoffs = [self._wrap_handoff(handoff) for handoff in agent.handoffs]
        agent_copy.get_mcp_tools = partial(self._get_mcp_tools, agent)  # type: ignore[method-assign]
        return agent_copy

    def is_wrapped(self, agent: Agent[Any]) -> bool:
        return id(agent) in self._agent_copies

    def _wrap_handoff(self, handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | Handoff[Any, Any]:
        if isinstance(handoff, Agent):
            return self.wrap_agent(handoff)

        async def invoke_handoff(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self.wrap_agent(await handoff.on_invoke_handoff(context, arguments))

        handoff_copy = copy(handoff)
        handoff_copy.on_invoke_handoff = invoke_handoff
        return handoff_copy

    def _wrap_model(self, model: Model) -> Model:
        def stream_response(*args: Any, **options: Any) -> AsyncIterator[Any]:
            open_stream = partial(model.stream_response, *args, **options)
            if not can_record(self._task):
                return open_stream()
            return record_stream(self._task, "openai_agents.model", open_stream, _StreamEventCodec())

        model_copy = copy(model)  # Not a proxy class: the SDK derives default settings from the model's class.
        model_copy.stream_response = stream_response  # type: ignore[method-assign]
        return model_copy

    async def _get_mcp_tools(self, agent: Agent[Any], context: RunContextWrapper[Any]) -> list[Tool]:
        return [self._wrap_tool(tool) for tool in await agent.get_mcp_tools(context)]

    def _wrap_tool(self, tool: Tool) -> Tool:
        if isinstance(tool, ComputerTool | CustomTool | ApplyPatchTool) or getattr(tool, "executor", None):
            _reject_unrecordable(tool)
        if not isinstance(tool, FunctionTool):  # The provider runs it, as part of the model call.
            return tool
        tool_copy = copy(tool)
        tool_copy.on_invoke_tool = partial(self._invoke_tool, tool)
        tool_copy.timeout_seconds = None  # It applies inside the step, so that a timeout is recorded too.
        if callable(tool.needs_approval):
            tool_copy.needs_approval = partial(_evaluate_approval_policy, tool)
        return tool_copy

    async def _invoke_tool(self, tool: FunctionTool, context: ToolContext[Any], arguments: str) -> Any:
        call_id = context.tool_call_id
        output_type = context.agent.output_type if isinstance(context.agent, Agent) else None

        async def invoke_tool(arguments: str) -> dict[str, Any]:
            output = await invoke_function_tool(function_tool=tool, context=context, arguments=arguments)
            state = unsuccessful_calls.get().get(call_id)
            if type(output) is output_type:  # With `tool_use_behavior`, it may become the agent's final output.
                return {"output": to_json_value(output), "state": state, "is_typed": True}
            return {"output": _dump_output(tool, output), "state": state}

        record = await record_call(self._task, f"openai_agents.tool:{tool.name}:{call_id}", invoke_tool, arguments)
        if record["state"]:
            set_call_state(call_id, record["state"])
        return from_json_value(record["output"], output_type) if record.get("is_typed") else record["output"]


def _reject_unrecordable(caller: object) -> NoReturn:
    raise TypeError(
        f"A durable skill cannot record the calls of a {type(caller).__name__}, so a replay would repeat them. "
        "Use function tools, or an ordinary skill."
    )


async def _evaluate_approval_policy(tool: Any, context: RunContextWrapper[Any], arguments: Any, call_id: str) -> bool:
    """Keep the SDK's rule for unwrapped tools: arguments that validation would change always need approval."""
    prepare_arguments = getattr(tool.on_invoke_tool, "prepare_arguments", None)
    prepared = prepare_arguments(jsontext.encode(arguments).decode(), tool.name) if prepare_arguments else None
    if prepared is not None and not prepared.unchanged:
        return True
    return bool(await await_if_needed(tool.needs_approval(context, arguments, call_id)))


def _dump_output(tool: FunctionTool, output: object) -> Any:
    """Return a JSON value for which the SDK sends the model the same result as for `output`."""
    items = output if isinstance(output, list | tuple) else [output]
    is_content = all(
        isinstance(item, ToolOutputText | ToolOutputImage | ToolOutputFileContent | dict) for item in items
    )
    return to_jsonable_python(output, fallback=str) if is_content or tool.output_json_schema else str(output)


class _StreamEventCodec:
    def split_chunk(self, chunk: Any) -> tuple[Hashable, str] | None:
        if chunk.type.endswith(".delta") and isinstance(delta := getattr(chunk, "delta", None), str):
            return (chunk.type, getattr(chunk, "output_index", None)), delta
        return None

    def dump_chunk(self, chunk: Any) -> Any:
        dumped = {"event": chunk.to_dict(mode="json", warnings=False)}
        if decision := getattr(chunk, "_agents_control", None):  # what `Model.with_turn_decision` attaches
            dumped["decision"] = {"end_turn": decision.end_turn, "checkpoint_reason": decision.checkpoint_reason}
        return dumped

    def load_chunk(self, dumped: Any, delta: str | None) -> Any:
        fields = dumped["event"] if delta is None else {**dumped["event"], "delta": delta}
        event = _EVENT_CLASSES.get(fields["type"], BaseModel).model_construct(**fields)
        return Model.with_turn_decision(event, **dumped["decision"]) if "decision" in dumped else event
