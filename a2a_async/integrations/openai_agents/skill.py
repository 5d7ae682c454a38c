"""An OpenAI Agents SDK run as the body of a skill."""

from base64 import b64decode
from collections.abc import AsyncGenerator
from contextlib import aclosing, asynccontextmanager
from copy import copy
from functools import partial
from typing import Any, cast

from agents import (
    Agent,
    AgentOutputSchemaBase,
    AgentUpdatedStreamEvent,
    ItemHelpers,
    MessageOutputItem,
    MultiProvider,
    OpenAIResponsesModel,
    RawResponsesStreamEvent,
    RunConfig,
    RunItemStreamEvent,
    Runner,
    RunResultStreaming,
    RunState,
    StreamEvent,
    ToolApprovalItem,
    ToolCallItem,
    TResponseInputItem,
)
from agents.run_config import ToolErrorFormatter, ToolErrorFormatterArgs
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputItemAddedEvent, ResponseOutputMessage
from openai.types.responses.response_output_item import ImageGenerationCall
from pydantic_core import to_jsonable_python

from a2a_async.concurrency import await_if_needed
from a2a_async.integrations.core.content import Attachment, load_prompt
from a2a_async.integrations.core.driver import Completion, Driver, RunResult
from a2a_async.integrations.core.memory import Memory
from a2a_async.integrations.core.pauses import ApprovalRequest, Pause, ToolCall
from a2a_async.integrations.core.publisher import EventPublisher
from a2a_async.integrations.core.runner import run_driver
from a2a_async.integrations.openai_agents.durability import CallRecorder
from a2a_async.integrations.openai_agents.events import OpenAIAgentsAdapter, set_call_state, unsuccessful_calls
from a2a_async.integrations.openai_agents.pauses import ModelCheckpoint
from a2a_async.model import Part
from a2a_async.pipeline import EventAdapter
from a2a_async.pipeline.relay import OnFailure
from a2a_async.skills.context import TaskContext
from a2a_async.skills.outcomes import Rejected

type Prompt = str | list[TResponseInputItem]


async def run_agent(
    task: TaskContext,
    agent: Agent[Any],
    adapter: EventAdapter | None = None,
    *,
    inputs: Prompt | None = None,
    memory: bool = True,
    on_failure: OnFailure | None = None,
    **run_options: Any,
) -> Any:
    """Run `agent` on the task's message, and return the result for the skill to return.

    Args:
        task: The skill's context.
        agent: The starting agent, which all tasks can share.
        adapter: Replaces the default OpenAIAgentsAdapter.
        inputs: Replaces the prompt, which is otherwise the message's parts.
        memory: Whether the agent remembers the earlier tasks of the conversation.
        on_failure: Receives an exception of the agent before it is raised.
        run_options: Keyword arguments of `Runner.run_streamed`, such as `context`, `max_turns` and `run_config`.

    Raises:
        TypeError: If the skill is durable, and the run has a `session` or a tool whose calls cannot be recorded.
        Exception: Whatever the agent raises, which fails the task.
    """
    if task.durable and run_options.get("session") is not None:
        raise TypeError("A durable skill cannot use session=, because a replay would add its items again. Use memory.")
    has_own_history = any(run_options.get(name) for name in ("session", "conversation_id", "previous_response_id"))
    async with _open_config(run_options.pop("run_config", None)) as config:
        publisher = EventPublisher(task, adapter or OpenAIAgentsAdapter())
        driver = _OpenAIAgentsDriver(publisher, agent, inputs, config, run_options)
        with unsuccessful_calls.set({}):
            return await run_driver(driver, memory=memory and not has_own_history, on_failure=on_failure)


@asynccontextmanager
async def _open_config(config: RunConfig | dict[str, Any] | None) -> AsyncGenerator[RunConfig]:
    """Yield a private copy of `config`. As `Runner` does, close a model provider that the caller did not create."""
    if isinstance(config, RunConfig):
        yield copy(config)
    else:
        async with aclosing(MultiProvider()) as default_provider:
            yield RunConfig(**{"model_provider": default_provider, **(config or {})})


class _OpenAIAgentsDriver(Driver):
    framework = "openai_agents"

    def __init__(
        self,
        publisher: EventPublisher,
        agent: Agent[Any],
        inputs: Prompt | None,
        config: RunConfig,
        options: dict[str, Any],
    ) -> None:
        super().__init__(publisher, agent.name)
        self._config = config
        self._config.tool_error_formatter = partial(_track_tool_error, self._config.tool_error_formatter)
        self._context = options.pop("context", None)
        self._inputs = inputs
        self._options = options
        self._agent = agent
        self._recorder: CallRecorder | None = None

    async def start_run(self, memory: Memory) -> RunResult:
        if self.task.durable:
            self._recorder = CallRecorder(self.task, self._config.model_provider)
            self._recorder.wrap_config(self._config)
            self._agent = self._recorder.wrap_agent(self._agent)
        prompt = ItemHelpers.input_to_new_input_list(self._inputs or await self._build_prompt())
        return await self._stream_run([*memory.messages, *prompt], context=self._context)

    async def resume_run(self, answer: Any) -> RunResult:
        if reason := self._state.checkpoint_reason:
            if not answer:
                return Rejected("Not approved")
            if reason == "reasoning_deadline_exceeded":
                self._state.add_input([OpenAIResponsesModel.persistent_reasoning_update()])
        for item in self._state.get_interruptions():
            if answer[_get_call_id(item)]:
                self._state.approve(item)
            else:
                self._state.reject(item)
                set_call_state(_get_call_id(item), "denied")
        return await self._stream_run(self._state)

    def dump_state(self) -> object:
        # The skill passes the context again in each turn. It may hold secrets, so it is never stored.
        state = self._state.to_json(context_serializer=lambda _: {})
        state["context"]["context"] = {}
        return to_jsonable_python(state)

    async def load_state(self, state: Any) -> Pause:
        self._state = await RunState.from_json(
            self._agent, state, context_override=self._context, context_deserializer=lambda _: None
        )
        return self._get_pause()

    @staticmethod
    def starts_turn(message: Any) -> bool:
        return bool(message.get("role") == "user")

    async def _build_prompt(self) -> Prompt:
        content = await load_prompt(self.task)
        if len(content) == 1 and isinstance(content[0], str):
            return content[0]
        return [cast(TResponseInputItem, {"role": "user", "content": [_build_content(item) for item in content]})]

    async def _stream_run(self, inputs: list[Any] | RunState[Any], **options: Any) -> RunResult:
        result = Runner.run_streamed(self._agent, inputs, run_config=self._config, **self._options, **options)
        self._set_current_agent(result.current_agent)
        async with aclosing(cast(Any, result.stream_events())) as events:
            try:
                async for event in events:
                    await self.publisher.publish_event(event)
                    if type(event) is not RawResponsesStreamEvent or event.data.type == "response.output_item.added":
                        await self._apply_event(event)
            except BaseException:
                result.cancel()  # Otherwise closing the stream would wait for the run to finish.
                raise
        if not (result.interruptions or result.checkpoint_reason):
            return _build_completion(result, self.publisher.suppresses_text)
        self._state = result.to_state()
        return self._get_pause()

    async def _apply_event(self, event: StreamEvent) -> None:
        match event:
            case AgentUpdatedStreamEvent(new_agent=agent):
                self._set_current_agent(agent)
            case RawResponsesStreamEvent(data=ResponseOutputItemAddedEvent(item=ResponseOutputMessage())):
                await self.publisher.start_response()
            case RunItemStreamEvent(item=ToolCallItem(raw_item=ResponseFunctionToolCall() as call)):
                await self.publisher.publish_plan(call.name, call.arguments)

    def _set_current_agent(self, agent: Agent[Any]) -> None:
        is_plain_text = isinstance(agent.output_type, AgentOutputSchemaBase) and agent.output_type.is_plain_text()
        self.publisher.suppresses_text = not is_plain_text and agent.output_type not in (None, str)

    def _get_pause(self) -> Pause:
        if reason := self._state.checkpoint_reason:
            return ModelCheckpoint(reason)
        items = self._state.get_interruptions()
        if self._recorder and not all(self._recorder.is_wrapped(item.agent) for item in items):
            raise TypeError(
                "In a durable skill, an agent that is used as a tool cannot ask for approval, because it runs as "
                "one step. Set needs_approval on as_tool() itself, or use a handoff."
            )
        calls = [ToolCall(id=_get_call_id(item), name=item.name or "", input=item.arguments or "") for item in items]
        return ApprovalRequest(calls)


async def _track_tool_error(formatter: ToolErrorFormatter | None, error: ToolErrorFormatterArgs[Any]) -> str | None:
    set_call_state(error.call_id, "denied" if error.kind == "approval_rejected" else "error")
    return await await_if_needed(formatter(error)) if formatter else None


def _get_call_id(item: ToolApprovalItem) -> str:
    return item.call_id or item.name or ""


def _build_completion(result: RunResultStreaming, is_text_suppressed: bool) -> Completion:
    memory = Memory(to_jsonable_python(result.to_input_list(mode="normalized")))
    files = [
        Part(raw=b64decode(image.result), media_type=f"image/{getattr(image, 'output_format', None) or 'png'}")
        for item in result.new_items
        if isinstance(image := item.raw_item, ImageGenerationCall) and image.result
    ]
    output = result.final_output
    texts = [ItemHelpers.text_message_output(item) for item in result.new_items if isinstance(item, MessageOutputItem)]
    is_streamed = not is_text_suppressed and isinstance(output, str) and "".join(texts).endswith(output)
    return Completion(memory, None if is_streamed else output, files)


def _build_content(item: str | Attachment) -> dict[str, str]:
    if isinstance(item, str):
        return {"type": "input_text", "text": item}
    data_url = f"data:{item.media_type};base64,{item.encode_base64()}"
    if item.is_image:
        return {"type": "input_image", "image_url": data_url, "detail": "auto"}
    return {"type": "input_file", "file_data": data_url, "filename": item.filename or "file"}
