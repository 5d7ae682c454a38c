"""Maps Pydantic AI's stream events to application events."""

from collections.abc import AsyncIterable, Iterator
from contextvars import ContextVar
from typing import Any

from pydantic_ai import RunContext, messages
from pydantic_core import to_jsonable_python

from a2a_async.integrations.core import events
from a2a_async.integrations.core.content import to_text
from a2a_async.integrations.core.publisher import EventPublisher, current_publisher
from a2a_async.pipeline import EventAdapter
from a2a_async.sse.frames import Event

_RESULT_STATES: dict[str, events.ToolResultState] = {
    "success": "success",
    "denied": "denied",
    "interrupted": "interrupted",
    "skipped": "interrupted",
}

current_agent: ContextVar[object] = ContextVar("current_agent", default=None)


class PydanticAIAdapter(EventAdapter):
    """An EventAdapter for Pydantic AI's `AgentStreamEvent`s. `options` are those of EventAdapter."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.map(messages.PartStartEvent)(_map_part_start)
        self.map(messages.PartDeltaEvent)(_map_part_delta)
        self.map(messages.PartEndEvent)(_map_part_end)
        self.map(messages.ToolResultEvent)(lambda event: _map_tool_return(event.part))
        self.map(messages.CustomEvent)(_map_custom_event)


async def publish_events(_: RunContext[Any], stream: AsyncIterable[messages.AgentStreamEvent]) -> None:
    """The event stream handler of the agent that `run_agent` runs."""
    publisher = current_publisher.get()
    assert publisher is not None
    async for event in stream:
        await publisher.publish_event(event)
        if type(event) is not messages.PartDeltaEvent:
            await _apply_event(publisher, event)


def get_response_text(response: messages.ModelResponse) -> str:
    """Return the text of `response` as it was streamed."""
    return "".join(part.content for part in response.parts if isinstance(part, messages.TextPart))


async def _apply_event(publisher: EventPublisher, event: messages.AgentStreamEvent) -> None:
    if isinstance(event, messages.FunctionToolCallEvent):
        await publisher.publish_plan(event.part.tool_name, event.part.args_as_json_str())
    elif isinstance(event, messages.ModelResponseRejectedEvent):
        await publisher.retract_text(get_response_text(event.response))


def _map_part_start(event: messages.PartStartEvent) -> Iterator[Event]:
    match part := event.part:
        case messages.TextPart():
            yield events.build_text_delta(part.content)
        case messages.ThinkingPart():
            yield events.build_thinking_delta(part.content)
        case messages.BaseToolCallPart():
            yield events.build_tool_call_start(part.tool_call_id, part.tool_name)
            if part.args:
                yield events.build_tool_call_delta(part.tool_call_id, to_text(part.args))
        case messages.NativeToolReturnPart():
            yield _map_tool_return(part)


def _map_part_delta(event: messages.PartDeltaEvent) -> Event | None:
    match delta := event.delta:
        case messages.TextPartDelta():
            return events.build_text_delta(delta.content_delta)
        case messages.ThinkingPartDelta() if delta.content_delta:
            return events.build_thinking_delta(delta.content_delta)
        case messages.ToolCallPartDelta() if delta.args_delta and delta.tool_call_id:
            return events.build_tool_call_delta(delta.tool_call_id, to_text(delta.args_delta))
    return None


def _map_part_end(event: messages.PartEndEvent) -> Event | None:
    match part := event.part:
        case messages.ThinkingPart():
            return events.build_thinking_end()
        case messages.BaseToolCallPart():
            return events.build_tool_call_end(part.tool_call_id)
    return None


def _map_tool_return(part: messages.BaseToolReturnPart) -> Event:
    return events.build_tool_result(part.tool_call_id, _RESULT_STATES.get(part.outcome, "error"))


def _map_custom_event(event: messages.CustomEvent) -> Event | None:
    return events.build_custom_event(event.name, to_jsonable_python(event.to_payload())) if event.ui else None
