"""Converts a task's pause to interrupts, and their resume entries to the task's answer.

An interrupt's id is `task id:position:kind:tool call id`, so any replica can route the answer and none stores it.
"""

import re
from enum import StrEnum
from typing import NamedTuple

import msgspec

from a2a_async.errors import InvalidParamsError
from a2a_async.model import Part, TaskState, TaskStatus
from a2a_async.server.http.ag_ui.run_input import Json, ResumeEntry
from a2a_async.skills.questions import find_answer_schema

_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}},
    "required": ["approved"],
    "additionalProperties": False,
}


class InterruptKind(StrEnum):
    """What a pause asks for."""

    QUESTION = "question"
    APPROVAL = "approval"
    RESULT = "result"


_INTERRUPT_ID = re.compile(rf"([\w-]{{1,64}}):([0-9]{{1,15}}):({'|'.join(InterruptKind)}):(.*)", re.DOTALL | re.ASCII)


class Pause(NamedTuple):
    """One pause of a task, at `position` in its log."""

    task_id: str
    position: int
    kind: InterruptKind

    def format_interrupt_id(self, call_id: str = "") -> str:
        return f"{self.task_id}:{self.position}:{self.kind}:{call_id}"


class PendingCall(msgspec.Struct):
    """A tool call that a paused task waits for. `input` is JSON text."""

    id: str
    name: str
    input: str


class Resumption(NamedTuple):
    """The resume entries for one pause, by the id of their tool call, which is empty for a question."""

    pause: Pause
    entries: dict[str, ResumeEntry]

    @property
    def is_abandoned(self) -> bool:
        """Whether the entries cancel the task. Of several approvals, a cancelled one is only a denial."""
        cancellations = [entry.status == "cancelled" for entry in self.entries.values()]
        return all(cancellations) if self.pause.kind is InterruptKind.APPROVAL else any(cancellations)

    def build_answer(self) -> list[Part] | None:
        """Return the parts that answer the pause, or None for a question that was resolved without a payload.

        Raises:
            InvalidParamsError: If the payload of an approval is invalid.
        """
        entries = self.entries.items()
        if self.pause.kind is InterruptKind.APPROVAL:
            return [Part(data={"approved": {call_id: _parse_approval(entry) for call_id, entry in entries}})]
        if self.pause.kind is InterruptKind.RESULT:
            return [Part(data={"results": {call_id: entry.payload for call_id, entry in entries}})]
        payload = next(iter(self.entries.values())).payload
        if payload is None:
            return None
        return [Part(payload) if isinstance(payload, str) else Part(data=payload)]


def parse_resume_entries(entries: list[ResumeEntry]) -> Resumption:
    """Return the pause that `entries` answer.

    Raises:
        InvalidParamsError: Unless the entries name distinct interrupts of one pause.
    """
    pauses = set()
    entries_by_call_id = {}
    for entry in entries:
        if not (match := _INTERRUPT_ID.fullmatch(entry.interrupt_id)):
            raise InvalidParamsError(f"The `interruptId` {entry.interrupt_id!r:.100} was not issued by this agent")
        pauses.add(Pause(match[1], int(match[2]), InterruptKind(match[3])))
        entries_by_call_id[match[4]] = entry
    if len(pauses) > 1 or len(entries_by_call_id) < len(entries):
        raise InvalidParamsError("`resume` must answer the interrupts of one run, each once")
    return Resumption(pauses.pop(), entries_by_call_id)


def read_pending_calls(status: TaskStatus) -> list[PendingCall]:
    """Return the tool calls in the paused `status`, if it has the form that the framework integrations use."""
    match status.message and status.message.data:
        case {"toolCalls": calls}:
            try:
                return msgspec.convert(calls, list[PendingCall])
            except msgspec.ValidationError:
                return []
    return []


def format_question(status: TaskStatus) -> str:
    """Return the text of the paused `status`, or a default."""
    requirement = "authorization" if status.state is TaskState.AUTH_REQUIRED else "input"
    return status.text or f"The agent needs {requirement}."


def build_question_interrupt(pause: Pause, status: TaskStatus) -> Json:
    """Return the interrupt for the question in `status`, with its answer's schema and its other parts."""
    interrupt: Json = {
        "id": pause.format_interrupt_id(),
        "reason": status.state.label.replace("-", "_"),
        "message": format_question(status),
    }
    parts = [part for part in status.message.parts if part.text is None] if status.message else []
    if (schema := find_answer_schema(parts)) is not None:
        interrupt["responseSchema"] = schema
    if parts:
        interrupt["metadata"] = {"parts": parts}
    return interrupt


def build_call_interrupt(pause: Pause, call: PendingCall, public_call_id: str) -> Json:
    """Return the interrupt for `call`, whose id in the AG-UI transcript is `public_call_id`."""
    interrupt: Json = {"id": pause.format_interrupt_id(call.id), "toolCallId": public_call_id}
    if pause.kind is InterruptKind.RESULT:
        return interrupt | {"reason": "external_call", "message": f"Run {call.name}."}
    return interrupt | {"reason": "tool_call", "message": f"Allow {call.name}?", "responseSchema": _APPROVAL_SCHEMA}


def _parse_approval(entry: ResumeEntry) -> bool:
    if entry.status == "cancelled":
        return False
    match entry.payload:
        case bool(approved):
            return approved
        case {"approved": bool(approved), **other_members} if not other_members:
            return approved
    raise InvalidParamsError(
        'The `payload` of an approval must be {"approved": true} or {"approved": false}; it cannot edit the arguments'
    )
