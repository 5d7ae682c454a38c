"""Maps the OpenAI Agents SDK's stream events to application events."""

import re
from contextvars import ContextVar
from typing import Any

from agents import HandoffOutputItem, RawResponsesStreamEvent, RunItemStreamEvent, ToolCallOutputItem

from a2a_async.integrations.core import events
from a2a_async.integrations.core.events import ToolResultState
from a2a_async.pipeline import EventAdapter
from a2a_async.sse.frames import Event

# The SDK's tool outputs do not say whether the call failed, so a run collects that here, by call id.
unsuccessful_calls: ContextVar[dict[str, ToolResultState]] = ContextVar("unsuccessful_calls")
_TIMEOUT_OUTPUT = re.compile(r"Tool '.+' timed out after \S+ seconds\.")  # A timeout calls no error formatter.


class OpenAIAgentsAdapter(EventAdapter):
    """An EventAdapter for `RunResultStreaming.stream_events`. `options` are those of EventAdapter."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.map(RawResponsesStreamEvent)(_map_model_event)
        self.map(RunItemStreamEvent)(_map_run_item)


def set_call_state(call_id: str, state: ToolResultState) -> None:
    """Set the state of the TOOL_RESULT for `call_id`. Outside `run_agent` it has no effect."""
    unsuccessful_calls.get({})[call_id] = state


def _map_model_event(event: RawResponsesStreamEvent) -> Event | list[Event] | None:
    data: Any = event.data
    match data.type:
        case "response.output_text.delta" | "response.refusal.delta":
            return events.build_text_delta(data.delta)
        case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
            return events.build_thinking_delta(data.delta)
        case "response.output_item.added" if data.item.type == "function_call":
            return events.build_tool_call_start(data.item.call_id, data.item.name)
        case "response.output_item.done" if data.item.type == "function_call":
            # The argument deltas carry no call id, so the arguments are sent once they are complete.
            call_id = data.item.call_id
            return [events.build_tool_call_delta(call_id, data.item.arguments), events.build_tool_call_end(call_id)]
        case "response.output_item.done" if data.item.type.endswith("_call"):
            return _map_builtin_call(data.item)
    return None


def _map_builtin_call(item: Any) -> list[Event]:
    call_id = getattr(item, "call_id", None) or item.id
    call_events = [
        events.build_tool_call_start(call_id, getattr(item, "name", None) or item.type.removesuffix("_call")),
        events.build_tool_call_end(call_id),
    ]
    if call_id == item.id:  # The provider ran the tool, so no output item follows.
        state: ToolResultState = "error" if getattr(item, "status", None) == "failed" else "success"
        call_events.append(events.build_tool_result(call_id, state))
    return call_events


def _map_run_item(event: RunItemStreamEvent) -> Event | None:
    if not isinstance(event.item, ToolCallOutputItem | HandoffOutputItem):
        return None
    output: Any = event.item.raw_item
    call_id = output.get("call_id") if isinstance(output, dict) else output.call_id
    result = getattr(event.item, "output", None)
    state: ToolResultState = "error" if isinstance(result, str) and _TIMEOUT_OUTPUT.fullmatch(result) else "success"
    return events.build_tool_result(call_id, unsuccessful_calls.get({}).pop(call_id, state)) if call_id else None
