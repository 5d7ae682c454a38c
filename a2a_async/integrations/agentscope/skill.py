"""An AgentScope reply as the body of a skill."""

import asyncio
from base64 import b64decode
from contextlib import aclosing
from copy import copy
from typing import Any

from agentscope.agent import Agent
from agentscope.event import ReplyEndEvent, ReplyStartEvent
from agentscope.message import Base64Source, DataBlock, Msg, TextBlock, UserMsg
from agentscope.permission import PermissionBehavior, PermissionDecision, PermissionEngine
from agentscope.state import AgentState
from agentscope.tool import FunctionTool
from agentscope.types import ReplyFinishedReason
from pydantic import BaseModel

from a2a_async.concurrency import is_being_cancelled
from a2a_async.integrations.agentscope.durability import record_calls
from a2a_async.integrations.agentscope.events import AgentScopeAdapter, PlanListener, current_plan_listener
from a2a_async.integrations.agentscope.pauses import ResumeEvent, build_resume_event, get_pause
from a2a_async.integrations.core.content import Attachment, load_prompt
from a2a_async.integrations.core.driver import Completion, Driver, RunResult
from a2a_async.integrations.core.memory import Memory
from a2a_async.integrations.core.pauses import Pause
from a2a_async.integrations.core.publisher import EventPublisher
from a2a_async.integrations.core.runner import run_driver
from a2a_async.model import Part
from a2a_async.pipeline import EventAdapter
from a2a_async.pipeline.relay import OnFailure
from a2a_async.skills.context import TaskContext
from a2a_async.skills.outcomes import Failed

_REMEMBERED_FIELDS: Any = {
    "summary": True,
    "tasks_context": True,
    "middle_context": True,
    "tool_context": {"activated_groups"},
}


async def run_agent(
    task: TaskContext,
    agent: Agent,
    adapter: EventAdapter | None = None,
    *,
    inputs: Msg | list[Msg] | None = None,
    structured_schema: type[BaseModel] | None = None,
    memory: bool = True,
    on_failure: OnFailure | None = None,
) -> Any:
    """Run a copy of `agent` on the task's message, and return the result for the skill to return.

    Args:
        task: The skill's context.
        agent: It is not modified, so all tasks can share it.
        adapter: Replaces the default AgentScopeAdapter.
        inputs: Replaces the prompt, which is otherwise the message's parts.
        structured_schema: The model class of a structured output.
        memory: Whether the agent remembers the earlier tasks of the conversation.
        on_failure: Receives an exception of the agent before it is raised.

    Raises:
        Exception: Whatever the agent raises, which fails the task.
    """
    driver = _AgentScopeDriver(EventPublisher(task, adapter or AgentScopeAdapter()), agent, inputs, structured_schema)
    return await run_driver(driver, memory=memory, on_failure=on_failure)


def saved_state(task: TaskContext) -> AgentState | None:
    """Return the state in which `run_agent` paused `task`, or None. `run_agent` restores it by itself."""
    state = task.saved.get(_AgentScopeDriver.framework)
    return None if state is None else AgentState.model_validate(state)


class _AgentScopeDriver(Driver):
    framework = "agentscope"
    has_lifecycle_events = True

    def __init__(
        self, publisher: EventPublisher, agent: Agent, inputs: Msg | list[Msg] | None, schema: type[BaseModel] | None
    ) -> None:
        super().__init__(publisher, agent.name)
        self._agent = agent
        self._inputs = inputs
        self._schema = schema

    async def start_run(self, memory: Memory) -> RunResult:
        state = self._agent.state.model_copy(deep=True)
        if memory.revision:
            remembered = {**(memory.state or {}), "context": memory.messages}
            state = AgentState.model_validate({**remembered, "permission_context": state.permission_context})
        state.session_id = self.session_id
        self._bind_state(state)
        prompt = self._inputs or UserMsg("user", [_build_block(item) for item in await load_prompt(self.task)])
        return await self._stream_reply(prompt, self._schema)

    async def resume_run(self, answer: Any) -> RunResult:
        return await self._stream_reply(build_resume_event(self._agent, answer))

    def dump_state(self) -> object:
        return self._agent.state.model_dump(mode="json")

    async def load_state(self, state: Any) -> Pause:
        self._bind_state(AgentState.model_validate(state))
        pause = get_pause(self._agent)
        if pause is None:
            raise ValueError(f"The task was paused by an agent other than {self.agent_name!r}")
        return pause

    @staticmethod
    def starts_turn(message: Any) -> bool:
        return bool(message["role"] == "user")

    def _bind_state(self, state: AgentState) -> None:
        self._agent = _copy_agent(self._agent, state)
        self._plan_listener = PlanListener(self._agent)
        if self.task.durable:
            record_calls(self.task, self._agent)

    async def _stream_reply(
        self, inputs: Msg | list[Msg] | ResumeEvent, schema: type[BaseModel] | None = None
    ) -> RunResult:
        finished_reason = ReplyFinishedReason.COMPLETED
        with current_plan_listener.set(self._plan_listener):
            async with aclosing(self._agent.reply_stream(inputs, schema)) as events:
                async for event in events:
                    if type(event) is ReplyStartEvent:
                        self._replace_reply_id(event)
                    elif type(event) is ReplyEndEvent:
                        finished_reason = event.finished_reason
                    if is_being_cancelled():  # AgentScope catches it, and yields a few more events during cleanup.
                        self.publisher.tap_event(event)
                    else:
                        await self.publisher.publish_event(event)
        if is_being_cancelled():
            raise asyncio.CancelledError
        if finished_reason != ReplyFinishedReason.COMPLETED:
            return Failed(f"The agent stopped before it had finished: {finished_reason}")
        return get_pause(self._agent) or self._build_completion()

    def _replace_reply_id(self, event: ReplyStartEvent) -> None:
        """Replace the random id with one that a replay derives again, so that its events equal those in the log."""
        state = self._agent.state
        event.reply_id = f"{self.task.id}-{len(state.context)}"
        state.reply_context.reply_id = event.reply_id

    def _build_completion(self) -> Completion:
        state = self._agent.state
        messages = [message.model_dump(mode="json") for message in state.context]
        memory = Memory(messages, state.model_dump(mode="json", include=_REMEMBERED_FIELDS))
        output: object = state.reply_context.structured_output
        if output is not None and self._schema:
            output = self._schema.model_validate(output)
        files = [
            Part(raw=b64decode(block.source.data), media_type=block.source.media_type, filename=block.name)
            for message in state.context
            if message.id == state.reply_id
            for block in message.content
            if isinstance(block, DataBlock) and isinstance(block.source, Base64Source)
        ]
        return Completion(memory, output, files)


def _copy_agent(agent: Agent, state: AgentState) -> Agent:
    """Return a copy of `agent` with `state`. AgentScope has no method for it, so this rebinds what refers to either."""
    agent = copy(agent)
    agent.state = state
    agent._engine = PermissionEngine(state.permission_context)
    original_tool = agent._compression_tool
    agent._compression_tool = FunctionTool(
        agent._compress_context_tool,
        name=original_tool.name,
        description=original_tool.description,
        input_schema=original_tool.input_schema,  # Deriving it again would take 1 ms.
        is_concurrency_safe=False,
        permission=PermissionDecision(PermissionBehavior.ALLOW, "Compression is always allowed."),
    )
    agent.toolkit = copy(agent.toolkit)  # A reply adds its structured output and compression tools.
    agent.toolkit.tool_groups = [copy(group) for group in agent.toolkit.tool_groups]
    for group in agent.toolkit.tool_groups:
        group.tools = list(group.tools)
    return agent


def _build_block(item: str | Attachment) -> TextBlock | DataBlock:
    if isinstance(item, str):
        return TextBlock(text=item)
    return DataBlock(source=Base64Source(data=item.encode_base64(), media_type=item.media_type), name=item.filename)
