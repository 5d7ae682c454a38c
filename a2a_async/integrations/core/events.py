"""Builders for the application events that docs/frameworks.md defines."""

from collections.abc import Iterator
from typing import Literal, TypedDict

import msgspec

from a2a_async.sse.frames import Event

type ToolResultState = Literal["success", "error", "denied", "interrupted"]

PLAN_TOOL_NAME = "write_todos"


class PlanItem(TypedDict):
    id: str
    subject: str
    state: str


class _Todo(msgspec.Struct):
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class _PlanToolArguments(msgspec.Struct):
    todos: list[_Todo]


def build_text_delta(text: str) -> Event:
    return Event("TEXT_DELTA", {"text": text})


def build_thinking_delta(content: str) -> Event:
    return Event("THINKING_START", {"content": content})


def build_thinking_end() -> Event:
    return Event("THINKING_END", {})


def build_tool_call_start(call_id: str, tool_name: str) -> Event:
    return Event("TOOL_CALL_START", {"toolCallId": call_id, "toolName": tool_name})


def build_tool_call_delta(call_id: str, delta: str) -> Event:
    return Event("TOOL_CALL_DELTA", {"toolCallId": call_id, "delta": delta})


def build_tool_call_end(call_id: str) -> Event:
    return Event("TOOL_CALL_END", {"toolCallId": call_id})


def build_tool_result(call_id: str, state: ToolResultState) -> Event:
    return Event("TOOL_RESULT", {"toolCallId": call_id, "isError": state != "success", "state": state})


def build_custom_event(name: str, value: object) -> Event:
    return Event("CUSTOM", {"name": name, "value": value})


def parse_plan(arguments: str) -> list[PlanItem] | None:
    """Return the plan in the JSON `arguments` of a `write_todos` call, or None if they have another shape."""
    try:
        todos = msgspec.json.decode(arguments, type=_PlanToolArguments).todos
    except msgspec.DecodeError:
        return None
    return [PlanItem(id=str(number), subject=todo.content, state=todo.status) for number, todo in enumerate(todos, 1)]


class PlanTracker:
    """Reports the differences between consecutive versions of one run's plan."""

    def __init__(self) -> None:
        self._plan: list[PlanItem] = []

    def update_plan(self, plan: list[PlanItem]) -> Iterator[Event]:
        previous_plan = self._plan
        self._plan = plan
        if [item["id"] for item in previous_plan] != [item["id"] for item in plan]:
            yield Event("PLAN_UPDATE", {"tasks": plan})
        else:
            yield from (Event("TASK_UPDATE", item) for item in plan if item not in previous_plan)
        if plan and _get_plan_status(plan) != _get_plan_status(previous_plan):
            yield Event("PLAN_STATUS_CHANGE", {"status": _get_plan_status(plan)})


def _get_plan_status(plan: list[PlanItem]) -> str | None:
    states = {item["state"] for item in plan}
    return "in_progress" if len(states) > 1 else next(iter(states), None)
