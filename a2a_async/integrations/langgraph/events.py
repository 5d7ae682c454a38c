"""Maps the messages and other stream parts of a graph to application events."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from pydantic_core import to_jsonable_python

from a2a_async.integrations.core import events
from a2a_async.pipeline import EventAdapter
from a2a_async.sse.frames import Event

_CONTENT_KEYS = frozenset({"reasoning_content", "refusal"})  # in `additional_kwargs`


@dataclass(frozen=True, slots=True)
class CustomPart:
    """The raw event for a `value` that a node passed to its stream writer."""

    value: Any


@dataclass(frozen=True, slots=True)
class NodeResult:
    """The raw event for the end of the node `name`, with its state `update`. By default only taps receive it."""

    name: str
    update: Any


class LangGraphAdapter(EventAdapter):
    """An EventAdapter for the messages and custom parts of a graph. `options` are those of EventAdapter."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.map(AIMessage)(_map_model_message)
        self.map(ToolMessage)(_map_tool_message)
        self.map(CustomPart)(_map_custom_part)


def _map_model_message(message: AIMessage) -> Event | Iterator[Event] | None:
    # `content_blocks` costs more than the rest of the adapter, so plain text bypasses it.
    if isinstance(message.content, str) and _CONTENT_KEYS.isdisjoint(message.additional_kwargs):
        return events.build_text_delta(message.content) if message.content else None
    return _map_content_blocks(message)


def _map_content_blocks(message: AIMessage) -> Iterator[Event]:
    if reasoning := message.additional_kwargs.get("reasoning_content"):
        yield events.build_thinking_delta(reasoning)
    for block in message.content_blocks:
        if block["type"] == "text":
            yield events.build_text_delta(block["text"])
        elif block["type"] == "refusal":
            yield events.build_text_delta(block["refusal"])
        elif block["type"] == "reasoning" and block.get("reasoning") and not reasoning:
            yield events.build_thinking_delta(block["reasoning"])


def _map_tool_message(message: ToolMessage) -> Event:
    state = message.response_metadata.get("a2a_state") or message.status
    return events.build_tool_result(message.tool_call_id, state)


def _map_custom_part(part: CustomPart) -> Event:
    if isinstance(part.value, Event):
        return part.value
    return events.build_custom_event("custom", to_jsonable_python(part.value, fallback=str))
