"""Reduces status updates and the application events of docs/frameworks.md: what an agent does besides answering."""

from typing import Any

from msgspec.structs import replace

from a2a_async.inspector.blocks import Block, format_json, truncate_text
from a2a_async.inspector.changes import Json
from a2a_async.inspector.transcript import THINKING_SOURCE, Transcript
from a2a_async.model import Message, TaskState, TaskStatusUpdateEvent
from a2a_async.sse import Event

_MAX_PROGRESS_LENGTH = 300
_MAX_ARGUMENTS_LENGTH = 10_000


class Activity:
    """Thinking, tool calls, the plan, progress, and what a paused task asks for.

    Attributes:
        progress: The text and the percentage of the latest progress report.
        prompt: The `approvals`, `externalCalls` or `schema` that the next answer must address.
    """

    def __init__(self, transcript: Transcript) -> None:
        self.progress: Json = {}
        self.prompt: dict[str, Any] = {}
        self.turn_count = 0
        self._transcript = transcript
        self._tool_blocks: dict[str, Block] = {}
        self._plan_block: Block | None = None
        self._last_status_message: Message | None = None

    def apply_event(self, event: Event) -> None:
        """Apply an application event. One of an unknown name or shape is left to the timeline."""
        match event.event, event.data:
            case "THINKING_START", {"content": str(content)} if content:
                self._transcript.add_text("thinking", THINKING_SOURCE, content)
            case "TOOL_CALL_START", {"toolCallId": str(call_id), "toolName": str(name)}:
                self._start_tool_call(call_id, name)
            case "TOOL_CALL_DELTA", {"toolCallId": str(call_id), "delta": str(delta)} if call_id in self._tool_blocks:
                _append_arguments(self._tool_blocks[call_id], delta)
            case "TOOL_RESULT", {"toolCallId": str(call_id), **fields} if call_id in self._tool_blocks:
                default_state = "error" if fields.get("isError") else "success"
                self._tool_blocks[call_id].update(state=str(fields.get("state", default_state)))
            case "PLAN_UPDATE", {"tasks": list(items)}:
                self._set_plan(_select_objects(items))
            case "TASK_UPDATE", {"id": item_id} if self._plan_block:
                items = self._plan_block.fields["items"]
                self._set_plan([item | event.data if item.get("id") == item_id else item for item in items])
            case "HITL_CONFIRM" | "EXTERNAL_CALL", {"toolCalls": list(calls)}:
                key = "approvals" if event.event == "HITL_CONFIRM" else "externalCalls"
                self.prompt[key] = self.prompt.get(key, []) + _select_objects(calls)
            case "STEP_RESET", {"step": str(step_name)}:
                self._transcript.add_block(Block, kind="notice", text=f"The step {step_name} restarted")

    def apply_status(self, update: TaskStatusUpdateEvent) -> None:
        """Apply a status update from the agent."""
        message = update.status.message
        if not update.state.inactive:
            percent = self.progress.get("percent") if update.progress is None else update.progress
            self.progress = {"text": truncate_text(update.text, _MAX_PROGRESS_LENGTH), "percent": percent}
            if message:
                self._apply_adk_parts(message)
        elif message and message != self._last_status_message:
            self._last_status_message = message
            self._apply_final_message(update.state, message)

    def start_turn(self) -> None:
        """Discard the prompt and the progress of the previous turn."""
        self.turn_count += 1
        self.prompt = {}
        self.progress = {}
        self._last_status_message = None

    def _start_tool_call(self, call_id: str, name: str, arguments: str = "") -> None:
        self._tool_blocks[call_id] = self._transcript.add_block(
            Block, kind="tool", callId=call_id, name=name, input=arguments, state="running"
        )

    def _set_plan(self, items: list[Json]) -> None:
        self._plan_block = self._plan_block or self._transcript.add_block(Block, kind="plan")
        self._plan_block.update(items=items)

    def _apply_adk_parts(self, message: Message) -> None:
        """Google's ADK reports thoughts and tool calls as the parts of a working status."""
        for part in message.parts:
            match (part.metadata or {}).get("adk_type"), part.data:
                case "function_call", {"id": str(call_id), "name": str(name), "args": arguments}:
                    self._start_tool_call(call_id, name, format_json(arguments))
                case "function_response", {"id": str(call_id)} if call_id in self._tool_blocks:
                    self._tool_blocks[call_id].update(state="success")
                case _ if part.text and part.is_thought:
                    self._transcript.add_text("thinking", THINKING_SOURCE, part.text)

    def _apply_final_message(self, state: TaskState, message: Message) -> None:
        if state in (TaskState.FAILED, TaskState.REJECTED):
            self._transcript.add_block(Block, kind="error", text=message.text or format_json(message.data))
            return
        if state.paused:
            prompt_part = next((part for part in reversed(message.parts) if self._read_prompt(part.data)), None)
            message = replace(message, parts=[part for part in message.parts if part is not prompt_part])
        self._transcript.add_agent_message(message)

    def _read_prompt(self, data: object) -> bool:
        """Return whether `data`, from the status of a paused task, describes the expected answer."""
        match data:
            case {"toolCalls": list(calls)}:
                if not self.prompt:
                    self.prompt = {"approvals": _select_objects(calls)}
            case {"schema": dict(schema)}:
                self.prompt = {"schema": schema}
            case _:
                return False
        return True


def _append_arguments(tool_block: Block, delta: str) -> None:
    arguments = tool_block.fields["input"] + delta
    if len(arguments) > _MAX_ARGUMENTS_LENGTH:
        arguments = f"{arguments[:_MAX_ARGUMENTS_LENGTH]}…"
    tool_block.update(input=arguments)


def _select_objects(values: list[Any]) -> list[Json]:
    return [value for value in values if isinstance(value, dict)]
