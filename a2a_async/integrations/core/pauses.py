"""The reasons for which a run waits for its caller, with the question and the accepted answers of each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypedDict

from a2a_async.model import Part
from a2a_async.sse.frames import Event

_APPROVAL_WORDS = {"yes": True, "y": True, "approve": True, "no": False, "n": False, "deny": False}


class ToolCall(TypedDict):
    id: str
    name: str
    input: str


class Pause(ABC):
    """What a run needs from its caller before it can continue."""

    @abstractmethod
    def format_question(self) -> str:
        """Return the question as text."""

    @abstractmethod
    def build_details(self) -> object:
        """Return the question as a JSON value."""

    @abstractmethod
    def parse_answer(self, answer: object) -> Any:
        """Validate `answer`, the text or data of the caller's message, or raise ValueError."""

    def build_event(self) -> Event:
        """Return the application event that announces the pause."""
        return Event("HITL_CONFIRM", {"hint": self.format_question()})

    def build_parts(self, error: ValueError | None = None) -> list[Part]:
        """Return the content of the paused task's status, starting with `error` if an answer was rejected."""
        question = self.format_question()
        return [Part(f"{error} {question}" if error else question), Part(data=self.build_details())]


@dataclass(frozen=True)
class _ToolCallPause(Pause):
    calls: list[ToolCall]

    def build_details(self) -> object:
        return {"toolCalls": self.calls}

    def _format_tool_names(self) -> str:
        return ", ".join(call["name"] for call in self.calls)

    def _get_call_ids(self) -> set[str]:
        return {call["id"] for call in self.calls}


class ApprovalRequest(_ToolCallPause):
    """Tool calls that need approval. The parsed answer maps each call id to a bool."""

    def format_question(self) -> str:
        return f"Allow {self._format_tool_names()}?"

    def build_event(self) -> Event:
        return Event("HITL_CONFIRM", {"hint": self.format_question(), "toolCalls": self.calls})

    def parse_answer(self, answer: object) -> dict[str, bool]:
        if (approved := parse_approval(answer)) is not None:
            return dict.fromkeys(self._get_call_ids(), approved)
        match answer:
            case {"approved": dict(approvals)} if approvals.keys() == self._get_call_ids():
                if all(isinstance(value, bool) for value in approvals.values()):
                    return approvals
        raise ValueError('Answer yes or no, or {"approved": {id: true or false}} for each tool call.')


class ExternalCallRequest(_ToolCallPause):
    """Tool calls that the caller must run. The parsed answer maps each call id to its result."""

    def format_question(self) -> str:
        return f"Run {self._format_tool_names()}."

    def build_event(self) -> Event:
        return Event("EXTERNAL_CALL", {"toolCalls": self.calls})

    def parse_answer(self, answer: object) -> dict[str, object]:
        match answer:
            case {"results": dict(results)} if results.keys() == self._get_call_ids():
                return results
        raise ValueError('Answer with {"results": {id: result}} for each tool call.')


def parse_approval(answer: object) -> bool | None:
    """Return the meaning of a yes or no, as text or as `{"approved": bool}`, or None for any other `answer`."""
    match answer:
        case str(text):
            return _APPROVAL_WORDS.get(text.strip().rstrip(".!").lower())
        case {"approved": bool(approved)}:
            return approved
    return None
