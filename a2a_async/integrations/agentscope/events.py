"""Maps AgentScope's events to application events."""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import cast

from agentscope import event as raw
from agentscope.agent import Agent, InjectionConfig
from agentscope.message import TextBlock
from agentscope.types import ReplyFinishedReason

from a2a_async.integrations.agentscope.pauses import describe_calls
from a2a_async.integrations.core import events
from a2a_async.integrations.core.events import PlanItem, PlanTracker, ToolResultState
from a2a_async.integrations.core.pauses import ApprovalRequest, ExternalCallRequest, Pause
from a2a_async.pipeline.adapter import EventAdapter, Mapper
from a2a_async.sse.frames import Event

_RUNTIME_STATE_SOURCE = InjectionConfig().injection_source

current_plan_listener: ContextVar[PlanListener] = ContextVar("current_plan_listener")


class AgentScopeAdapter(EventAdapter):
    """An EventAdapter for `Agent.reply_stream`, to which you can add taps, listeners, mappers and enrichers.

    Args:
        agent: Outside `run_agent`, the agent whose plan to report. The adapter then belongs to that agent.
        max_tap_backlog: As for EventAdapter.
        tap_timeout: As for EventAdapter.
    """

    def __init__(self, agent: Agent | None = None, *, max_tap_backlog: int = 1000, tap_timeout: float = 30.0) -> None:
        super().__init__(max_tap_backlog=max_tap_backlog, tap_timeout=tap_timeout)
        for event_class, mapper in _MAPPERS.items():
            self.map(event_class)(mapper)
        self._plan_listener = PlanListener(agent) if agent else None
        self.listen(raw.ReplyStartEvent, raw.ToolResultEndEvent)(self._report_plan)

    def _report_plan(self, _: object) -> Iterator[Event] | None:
        listener = current_plan_listener.get(self._plan_listener)
        return listener.report_changes() if listener else None


class PlanListener:
    """Reads the plan from an agent's state, because AgentScope has no event for it."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._tracker = PlanTracker()

    def report_changes(self) -> Iterator[Event]:
        items = self._agent.state.tasks_context.tasks
        return self._tracker.update_plan(
            [PlanItem(id=item.id, subject=item.subject, state=item.state) for item in items]
        )


def _map_hint(event: raw.HintBlockEvent) -> Event | None:
    hint = event.hint
    text = hint if isinstance(hint, str) else "".join(block.text for block in hint if isinstance(block, TextBlock))
    if event.source == _RUNTIME_STATE_SOURCE or "<system-reminder>" in text:  # a prompt for the model only
        return None
    return Event("HITL_CONFIRM", {"hint": text})


def _map_pause(pause: Pause, reply_id: str) -> Event:
    event = pause.build_event()
    event.data["replyId"] = reply_id
    return event


def _map_reply_end(event: raw.ReplyEndEvent) -> Iterator[Event]:
    if event.finished_reason != ReplyFinishedReason.COMPLETED:
        yield Event("REPLY_STOPPED", {"reason": str(event.finished_reason)})
    yield Event("DONE", {"replyId": event.reply_id})


_MAPPERS: dict[type, Mapper] = {
    raw.ReplyStartEvent: lambda event: Event("REPLY_START", {"replyId": event.reply_id, "name": event.name}),
    raw.ReplyEndEvent: _map_reply_end,
    raw.TextBlockDeltaEvent: lambda event: events.build_text_delta(event.delta),
    raw.ThinkingBlockStartEvent: lambda _: events.build_thinking_delta(""),
    raw.ThinkingBlockDeltaEvent: lambda event: events.build_thinking_delta(event.delta),
    raw.ThinkingBlockEndEvent: lambda _: events.build_thinking_end(),
    raw.DataBlockStartEvent: lambda event: Event(
        "DATA_START", {"blockId": event.block_id, "mediaType": event.media_type, "name": event.name}
    ),
    raw.DataBlockDeltaEvent: lambda event: Event(
        "DATA_DELTA", {"blockId": event.block_id, "data": event.data, "url": event.url}
    ),
    raw.DataBlockEndEvent: lambda event: Event("DATA_END", {"blockId": event.block_id}),
    raw.ToolCallStartEvent: lambda event: events.build_tool_call_start(event.tool_call_id, event.tool_call_name),
    raw.ToolCallDeltaEvent: lambda event: events.build_tool_call_delta(event.tool_call_id, event.delta),
    raw.ToolCallEndEvent: lambda event: events.build_tool_call_end(event.tool_call_id),
    raw.ToolResultStartEvent: lambda event: Event(
        "TOOL_RESULT_START", {"toolCallId": event.tool_call_id, "toolName": event.tool_call_name}
    ),
    # A tool's result is for the model, and may contain data that the reader must not see.
    raw.ToolResultDataDeltaEvent: lambda event: Event(
        "TOOL_RESULT_DATA", {"toolCallId": event.tool_call_id, "mediaType": event.media_type}
    ),
    raw.ToolResultEndEvent: lambda event: events.build_tool_result(
        event.tool_call_id, cast(ToolResultState, str(event.state))
    ),
    raw.HintBlockEvent: _map_hint,
    raw.RequireUserConfirmEvent: lambda event: _map_pause(
        ApprovalRequest(describe_calls(event.tool_calls)), event.reply_id
    ),
    raw.UserConfirmResultEvent: lambda event: Event(
        "HITL_RESULT", {"approved": {result.tool_call.id: result.confirmed for result in event.confirm_results}}
    ),
    raw.RequireExternalExecutionEvent: lambda event: _map_pause(
        ExternalCallRequest(describe_calls(event.tool_calls)), event.reply_id
    ),
    raw.ExternalExecutionResultEvent: lambda event: Event(
        "EXTERNAL_RESULT", {"toolCallIds": [result.id for result in event.execution_results]}
    ),
    raw.UserInterruptEvent: lambda event: Event("INTERRUPT", {"replyId": event.reply_id}),
    raw.CustomEvent: lambda event: events.build_custom_event(event.name, event.value),
}
