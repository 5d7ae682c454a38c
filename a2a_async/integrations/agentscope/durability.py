"""Wraps an AgentScope agent's models and toolkit, so that each call is a step of a durable skill."""

from collections.abc import AsyncGenerator, Hashable
from functools import partial
from typing import Any, cast

from agentscope.agent import Agent
from agentscope.message import DataBlock, TextBlock, ThinkingBlock, ToolCallBlock
from agentscope.model import ChatModelBase, ChatResponse, ChatUsage, FinishedReason, StructuredResponse
from agentscope.state import AgentState
from agentscope.tool import ToolChunk, ToolResponse
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from a2a_async.integrations.core.recording import record_call, record_stream
from a2a_async.skills.context import TaskContext

_BLOCKS_ADAPTER = TypeAdapter(list[TextBlock | ToolCallBlock | ThinkingBlock | DataBlock])
_DELTA_FIELDS: dict[type, str] = {TextBlock: "text", ThinkingBlock: "thinking", ToolCallBlock: "input"}
_STATE_FIELDS_THAT_TOOLS_CHANGE = {"tasks_context", "tool_context", "middle_context"}
_CACHE_FIELDS = {"tool_context": {"read_file_cache"}}


def record_calls(task: TaskContext, agent: Agent) -> None:
    """Replace the models and the tool dispatch of `agent`, which must be a copy that belongs to `task`."""
    agent.model = cast(ChatModelBase, _RecordedModel(task, agent.model))
    if fallback_model := agent.model_config.fallback_model:
        update = {"fallback_model": _RecordedModel(task, fallback_model)}
        agent.model_config = agent.model_config.model_copy(update=update)
    agent.toolkit.call_tool = partial(_call_tool, task, agent.toolkit.call_tool)  # type: ignore[method-assign]


class _ChatResponseCodec:
    def split_chunk(self, chunk: ChatResponse) -> tuple[Hashable, str] | None:
        if chunk.is_last or len(chunk.content) != 1:
            return None
        [block] = chunk.content
        field_name = _DELTA_FIELDS.get(type(block))
        return ((field_name, block.id), getattr(block, field_name)) if field_name else None

    def dump_chunk(self, chunk: ChatResponse) -> Any:
        return to_jsonable_python(dict(chunk), fallback=str)

    def load_chunk(self, dumped: Any, delta: str | None) -> ChatResponse:
        chunk = ChatResponse(**dumped)
        chunk.content = _BLOCKS_ADAPTER.validate_python(dumped["content"])
        chunk.usage = ChatUsage(**dumped["usage"]) if dumped["usage"] else None
        chunk.finished_reason = FinishedReason(dumped["finished_reason"])
        if delta is not None:
            setattr(chunk.content[0], _DELTA_FIELDS[type(chunk.content[0])], delta)
        return chunk


class _RecordedModel:
    """A proxy for a ChatModelBase."""

    def __init__(self, task: TaskContext, model: ChatModelBase) -> None:
        self._task = task
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def __call__(self, *args: Any, **options: Any) -> ChatResponse | AsyncGenerator[ChatResponse]:
        open_stream = partial(self._stream_response, *args, **options)
        chunks = record_stream(self._task, "agentscope.model", open_stream, _ChatResponseCodec())
        # AgentScope retries, or falls back to another model, only if the call itself raises.
        first_chunk = await anext(chunks)
        if not first_chunk.is_last:
            return _prepend_chunk(first_chunk, chunks)
        await anext(chunks, None)  # Waits until the record is stored.
        return first_chunk

    async def generate_structured_output(self, *args: Any, **options: Any) -> StructuredResponse:
        async def generate_content() -> Any:
            return to_jsonable_python((await self._model.generate_structured_output(*args, **options)).content)

        return StructuredResponse(await record_call(self._task, "agentscope.structured_output", generate_content))

    async def _stream_response(self, *args: Any, **options: Any) -> AsyncGenerator[ChatResponse]:
        response = await self._model(*args, **options)
        if isinstance(response, ChatResponse):
            yield response
        else:
            async for chunk in response:
                yield chunk


async def _prepend_chunk(
    first_chunk: ChatResponse, chunks: AsyncGenerator[ChatResponse]
) -> AsyncGenerator[ChatResponse]:
    yield first_chunk
    async for chunk in chunks:
        yield chunk


class _ToolOutputCodec:
    """Encodes the chunks of one tool call, and with the final response the changes to the agent's state."""

    def __init__(self, state: AgentState) -> None:
        self._state = state
        self._initial_fields = self._dump_state()

    def split_chunk(self, chunk: ToolChunk | ToolResponse) -> None:
        return None

    def dump_chunk(self, chunk: ToolChunk | ToolResponse) -> Any:
        dumped = to_jsonable_python(chunk, fallback=str)
        if isinstance(chunk, ToolChunk):
            return {"chunk": dumped}
        changes = {name: value for name, value in self._dump_state().items() if value != self._initial_fields[name]}
        return {"response": dumped, "changes": changes}

    def load_chunk(self, dumped: Any, delta: str | None) -> ToolChunk | ToolResponse:
        if "chunk" in dumped:
            return ToolChunk.model_validate(dumped["chunk"])
        changed_state = AgentState.model_validate(dumped["changes"])
        for name in dumped["changes"]:
            setattr(self._state, name, getattr(changed_state, name))
        return ToolResponse.model_validate(dumped["response"])

    def _dump_state(self) -> dict[str, Any]:
        return self._state.model_dump(mode="json", include=_STATE_FIELDS_THAT_TOOLS_CHANGE, exclude=_CACHE_FIELDS)


def _call_tool(
    task: TaskContext, call_tool: Any, tool_call: ToolCallBlock, state: AgentState
) -> AsyncGenerator[ToolChunk | ToolResponse]:
    step_name = f"agentscope.tool:{tool_call.name}:{tool_call.id}"
    return record_stream(task, step_name, partial(call_tool, tool_call, state), _ToolOutputCodec(state))
