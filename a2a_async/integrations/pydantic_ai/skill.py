"""A Pydantic AI run as the body of a skill."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import AgentRunResult, DeferredToolRequests, NativeOutput, PromptedOutput
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import ProcessEventStream, ReinjectSystemPrompt
from pydantic_ai.messages import (
    BinaryContent,
    FilePart,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ToolCallPart,
    UserContent,
)

from a2a_async.integrations.core.content import Attachment, load_prompt
from a2a_async.integrations.core.driver import Completion, Driver, RunResult
from a2a_async.integrations.core.memory import Memory
from a2a_async.integrations.core.pauses import ApprovalRequest, ExternalCallRequest, Pause, ToolCall
from a2a_async.integrations.core.publisher import EventPublisher
from a2a_async.integrations.core.runner import run_driver
from a2a_async.integrations.pydantic_ai.durability import A2ADurability
from a2a_async.integrations.pydantic_ai.events import (
    PydanticAIAdapter,
    current_agent,
    get_response_text,
    publish_events,
)
from a2a_async.model import Part
from a2a_async.pipeline import EventAdapter
from a2a_async.pipeline.relay import OnFailure
from a2a_async.skills.context import TaskContext

type Prompt = str | Sequence[UserContent]

_REQUESTS_ADAPTER = TypeAdapter(DeferredToolRequests)


async def run_agent(
    task: TaskContext,
    agent: AbstractAgent[Any, Any],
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
        agent: The agent, which all tasks can share.
        adapter: Replaces the default PydanticAIAdapter.
        inputs: Replaces the prompt, which is otherwise the message's parts.
        memory: Whether the agent remembers the earlier tasks of the conversation.
        on_failure: Receives an exception of the agent before it is raised.
        run_options: Keyword arguments of `agent.run`, such as `deps` and `usage_limits`.

    Raises:
        Exception: Whatever the agent raises, which fails the task.
    """
    driver = _PydanticAIDriver(EventPublisher(task, adapter or PydanticAIAdapter()), agent, inputs, run_options)
    with current_agent.set(_unwrap_agent(agent)):
        return await run_driver(driver, memory=memory, on_failure=on_failure)


class _PydanticAIDriver(Driver):
    framework = "pydantic_ai"

    def __init__(
        self, publisher: EventPublisher, agent: AbstractAgent[Any, Any], inputs: Prompt | None, options: dict[str, Any]
    ) -> None:
        super().__init__(publisher, agent.name or "agent")
        self._agent = agent
        self._inputs = inputs
        self._options = options
        self._messages: list[ModelMessage] = []
        self._requests = DeferredToolRequests()
        self._approvals: dict[str, bool] = {}

    async def start_run(self, memory: Memory) -> RunResult:
        self._messages = ModelMessagesTypeAdapter.validate_python(memory.messages)
        return await self._run_agent(user_prompt=self._inputs or await self._build_prompt())

    async def resume_run(self, answer: Any) -> RunResult:
        call_results = {}
        if isinstance(self._get_pause(), ExternalCallRequest):
            call_results = answer
        else:
            self._approvals = answer
            if self._requests.calls:  # Pydantic AI takes the approvals and the external results together.
                return self._get_pause()
        results = self._requests.build_results(approvals=self._approvals, calls=call_results)
        return await self._run_agent(deferred_tool_results=results)

    def dump_state(self) -> object:
        return {
            "messages": _dump_messages(self._messages),
            "requests": _REQUESTS_ADAPTER.dump_python(self._requests, mode="json"),
            "approvals": self._approvals,
        }

    async def load_state(self, state: Any) -> Pause:
        self._messages = ModelMessagesTypeAdapter.validate_python(state["messages"])
        self._requests = _REQUESTS_ADAPTER.validate_python(state["requests"])
        self._approvals = state["approvals"]
        return self._get_pause()

    @staticmethod
    def starts_turn(message: Any) -> bool:
        part_kinds = {part["part_kind"] for part in message["parts"]}
        return "user-prompt" in part_kinds and "tool-return" not in part_kinds

    async def _build_prompt(self) -> Prompt:
        content = [_build_content(item) for item in await load_prompt(self.task)]
        return content[0] if len(content) == 1 and isinstance(content[0], str) else content

    async def _run_agent(self, **inputs: Any) -> RunResult:
        options = {"message_history": self._messages, "infer_name": False, **self._build_options(), **inputs}
        result = await self._agent.run(**options)
        self._messages = result.all_messages()
        if not isinstance(result.output, DeferredToolRequests):
            return self._build_completion(result)
        self._requests = result.output
        self._approvals = {}
        return self._get_pause()

    def _build_options(self) -> dict[str, Any]:
        options = dict(self._options)
        if self._messages:
            options.pop("message_history", None)  # It only seeds a new conversation.
        options["capabilities"] = list(options.get("capabilities") or ())
        if self._messages or options.get("message_history"):  # Every capability adds work to each stream event.
            # The system prompt is part of the first message, which may have been trimmed from the memory.
            options["capabilities"].append(ReinjectSystemPrompt())
        if A2ADurability.from_agent(self._agent) is None:  # It publishes the events itself.
            if self.task.durable:
                options["capabilities"].append(A2ADurability(name=self.agent_name))
            elif options.get("event_stream_handler"):
                options["capabilities"].append(ProcessEventStream(publish_events))
            else:
                options["event_stream_handler"] = publish_events
        output_type = options.get("output_type") or self._agent.output_type
        self.publisher.suppresses_text = isinstance(output_type, NativeOutput | PromptedOutput)
        if not getattr(self._agent, "_output_validators", None):  # With validators, a run cannot set the type.
            options["output_type"] = [output_type, DeferredToolRequests]
        return options

    def _get_pause(self) -> Pause:
        if self._requests.approvals and not self._approvals:
            return ApprovalRequest(_describe_calls(self._requests.approvals))
        return ExternalCallRequest(_describe_calls(self._requests.calls))

    def _build_completion(self, result: AgentRunResult[Any]) -> Completion:
        memory = Memory(_dump_messages(self._messages))
        files = [
            Part(raw=part.content.data, media_type=part.content.media_type)
            for message in result.new_messages()
            for part in message.parts
            if isinstance(part, FilePart)
        ]
        if self.publisher.suppresses_text:
            return Completion(memory, result.output, files)
        streamed_text = "" if result.response.tool_calls else get_response_text(result.response)
        is_streamed = isinstance(result.output, str) and result.output in (streamed_text, result.response.text)
        if is_streamed or isinstance(result.output, BinaryContent):
            return Completion(memory, files=files)
        return Completion(memory, result.output, files, superseded_text=streamed_text)


def _unwrap_agent(agent: AbstractAgent[Any, Any]) -> AbstractAgent[Any, Any]:
    """Return the agent to which capabilities are bound."""
    return _unwrap_agent(agent.wrapped) if isinstance(agent, WrapperAgent) else agent


def _dump_messages(messages: list[ModelMessage]) -> list[Any]:
    return list(ModelMessagesTypeAdapter.dump_python(messages, mode="json"))


def _describe_calls(calls: list[ToolCallPart]) -> list[ToolCall]:
    return [ToolCall(id=call.tool_call_id, name=call.tool_name, input=call.args_as_json_str()) for call in calls]


def _build_content(item: str | Attachment) -> UserContent:
    return item if isinstance(item, str) else BinaryContent(item.content, media_type=item.media_type)
