"""Translates the application events that docs/frameworks.md defines."""

from collections import defaultdict
from typing import Any, NamedTuple

from a2a_async.model import Metadata
from a2a_async.server.execution.durable.output import SCOPE_KEY, VOID_COUNT_KEY
from a2a_async.server.http.ag_ui.interrupts import InterruptKind
from a2a_async.server.http.ag_ui.run_input import Json
from a2a_async.server.http.ag_ui.tool_calls import ToolCallTracker
from a2a_async.server.http.ag_ui.transcript import Chunk, Transcript

PLAN_ACTIVITY = "a2a.plan"


class _ResponseEvent(NamedTuple):
    """An event that a reset can void, with the text that it added."""

    data: Any
    chunk: Chunk | None


class AppEventTranslator:
    """An event of an unknown name or shape becomes a CUSTOM event.

    Args:
        transcript: Receives the events.
        plan_id: The id of the plan's activity message.

    Attributes:
        call_request_kind: What the latest event that announced a pause asks of the pending tool calls.
    """

    def __init__(self, transcript: Transcript, plan_id: str) -> None:
        self.tool_calls = ToolCallTracker(transcript)
        self.call_request_kind = InterruptKind.APPROVAL
        self._transcript = transcript
        self._plan_id = plan_id
        self._plan: dict[str, Json] = {}
        self._plan_steps: list[str] = []
        self._active_steps: dict[str, None] = {}
        self._response_events: dict[int, list[_ResponseEvent]] = defaultdict(list)  # by scope

    def translate_event(self, name: str, data: Any, metadata: Metadata) -> None:
        """Translate the event `name`. The `metadata` of its status update says whether a reset can void it."""
        chunk = None
        match name, data:
            case "THINKING_START", {"content": str(content)}:
                chunk = self._transcript.append_reasoning(content)
            case "TOOL_CALL_DELTA", {"toolCallId": str(call_id), "delta": str(delta)}:
                chunk = self.tool_calls.append_arguments(call_id, delta)
            case _:
                if not (self._translate_response_event(name, data) or self._translate_plan_event(name, data)):
                    self._translate_other_event(name, data)
        if VOID_COUNT_KEY in metadata:
            self._retract_events(metadata[SCOPE_KEY], metadata[VOID_COUNT_KEY])
        elif SCOPE_KEY in metadata:
            self._response_events[metadata[SCOPE_KEY]].append(_ResponseEvent(data, chunk))

    def finish_run(self) -> None:
        """End the tool calls and steps that are still open."""
        self.tool_calls.end_calls()
        for step_name in list(self._active_steps):
            self._finish_step(step_name)

    def _retract_events(self, scope: int, void_count: int) -> None:
        """Retract the void text of `scope`, and all its pending calls, since the text before them may be replaced."""
        events = self._response_events[scope]
        self.tool_calls.retract_calls({str(data.get("toolCallId")) for data, _ in events if isinstance(data, dict)})
        kept_count = max(len(events) - void_count, 0)
        self._transcript.retract_chunks([chunk for _, chunk in events[kept_count:] if chunk])
        del events[kept_count:]

    def _translate_response_event(self, name: str, data: Any) -> bool:
        match name, data:
            case "THINKING_END", _:
                self._transcript.end_reasoning()
            case "TOOL_CALL_START", {"toolCallId": str(call_id), "toolName": str(tool_name)}:
                self.tool_calls.start_call(call_id, tool_name)
            case "TOOL_CALL_END", {"toolCallId": str(call_id)}:
                self.tool_calls.end_call(call_id)
            case "TOOL_RESULT", {"toolCallId": str(call_id)}:
                result = {key: value for key, value in data.items() if key != "toolCallId"}
                return self.tool_calls.add_result(call_id, result)
            case _:
                return False
        return True

    def _translate_plan_event(self, name: str, data: Any) -> bool:
        match name, data:
            case "PLAN_UPDATE", {"tasks": list(items)} if all(isinstance(item, dict) for item in items):
                self._plan = {str(item.get("id", index)): item for index, item in enumerate(items)}
                self._send_plan()
            case "TASK_UPDATE", {"id": item_id}:
                self._plan[str(item_id)] = {**self._plan.get(str(item_id), {}), **data}
                self._send_plan()
            case "STEP_STARTED", {"stepName": str(step_name)}:
                self._start_step(step_name)
            case "STEP_FINISHED", {"stepName": str(step_name)}:
                self._finish_step(step_name)
            case _:
                return False
        return True

    def _translate_other_event(self, name: str, data: Any) -> None:
        match name, data:
            case "STATE_SNAPSHOT", {"snapshot": snapshot}:
                self._transcript.add_event("STATE_SNAPSHOT", snapshot=snapshot)
                return
            case "CUSTOM", {"name": str(custom_name), "value": value}:
                self._transcript.add_event("CUSTOM", name=custom_name, value=value)
                return
            case "HITL_CONFIRM", _:
                self.call_request_kind = InterruptKind.APPROVAL
            case "EXTERNAL_CALL", _:
                self.call_request_kind = InterruptKind.RESULT
        self._transcript.add_event("CUSTOM", name=name, value=data)

    def _send_plan(self) -> None:
        """Send the plan as an activity, and the items that are in progress as steps."""
        items = list(self._plan.values())
        self._transcript.add_event(
            "ACTIVITY_SNAPSHOT", messageId=self._plan_id, activityType=PLAN_ACTIVITY, content={"tasks": items}
        )
        step_names = [str(item.get("subject", key)) for key, item in self._plan.items() if _is_in_progress(item)]
        for step_name in sorted(set(self._plan_steps).difference(step_names)):
            self._finish_step(step_name)
        for step_name in step_names:
            self._start_step(step_name)
        self._plan_steps = step_names

    def _start_step(self, step_name: str) -> None:
        if step_name not in self._active_steps:
            self._active_steps[step_name] = None
            self._transcript.add_event("STEP_STARTED", stepName=step_name)

    def _finish_step(self, step_name: str) -> None:
        if step_name in self._active_steps:
            del self._active_steps[step_name]
            self._transcript.add_event("STEP_FINISHED", stepName=step_name)


def _is_in_progress(item: Json) -> bool:
    return item.get("state") == "in_progress"
