"""Converts a graph's interrupts and breakpoints to pauses, and their answers to the input that resumes it."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.types import Command, Interrupt, StateSnapshot
from pydantic_core import to_jsonable_python

from a2a_async import jsontext
from a2a_async.integrations.core.content import to_text
from a2a_async.integrations.core.pauses import ApprovalRequest, ExternalCallRequest, Pause, ToolCall, parse_approval

_DENIED_RESULT = "The user denied this call."
_UNANSWERED_RESULT = "The user has not answered. Repeat this call with no other tool calls."


@dataclass(frozen=True)
class InterruptQuestion(Pause):
    """A node's own `interrupt(value)`. A text answer is parsed if the schema is a bool, an object or an array."""

    interrupt: Interrupt

    def format_question(self) -> str:
        match self.interrupt.value:
            case str(question) | {"question": str(question)}:
                return question
        return to_text(to_jsonable_python(self.interrupt.value, fallback=str))

    def build_details(self) -> object:
        details = {"interrupt": self.interrupt.value, "schema": self.interrupt.response_schema}
        return to_jsonable_python(details, fallback=str)

    def parse_answer(self, answer: object) -> object:
        match self.interrupt.response_schema:
            case {"type": "boolean"} if (approved := parse_approval(answer)) is not None:
                return approved
            case {"type": "object" | "array"} if isinstance(answer, str):
                with suppress(ValueError):  # LangGraph then rejects the text, with the schema's own message.
                    return jsontext.decode(answer)
        return answer


@dataclass(frozen=True)
class RejectedAnswer(InterruptQuestion):
    """An interrupt that is asked again, because the answer failed its `response_schema` for `reason`."""

    reason: str

    def format_question(self) -> str:
        return f"{self.reason} {super().format_question()}"


@dataclass(frozen=True)
class _ToolReview:
    """A tool call that HumanInTheLoopMiddleware holds, with the types of decision that it accepts."""

    action: dict[str, Any]
    allowed_decisions: Container[str]

    @property
    def can_run(self) -> bool:
        return "approve" in self.allowed_decisions or "edit" in self.allowed_decisions

    def build_decision(self, is_approved: bool) -> dict[str, Any] | None:
        if is_approved and "approve" in self.allowed_decisions:
            return {"type": "approve"}
        if is_approved and "edit" in self.allowed_decisions:
            return {"type": "edit", "edited_action": {"name": self.action["name"], "args": self.action["args"]}}
        if not is_approved and "reject" in self.allowed_decisions:
            return {"type": "reject"}
        return self.build_response(_UNANSWERED_RESULT if is_approved else _DENIED_RESULT)

    def build_response(self, result: object) -> dict[str, Any] | None:
        return {"type": "respond", "message": to_text(result)} if "respond" in self.allowed_decisions else None


def get_pause(snapshot: StateSnapshot) -> Pause | None:
    """Return what the graph waits for. Parallel interrupts are asked one at a time."""
    if snapshot.interrupts:
        reviews = _parse_reviews(snapshot.interrupts[0])
        if not reviews:
            return InterruptQuestion(snapshot.interrupts[0])
        calls = _describe_actions([review.action for review in reviews], _get_pending_calls(snapshot))
        return ApprovalRequest(calls) if any(review.can_run for review in reviews) else ExternalCallRequest(calls)
    if snapshot.next:  # a breakpoint
        node_calls = [ToolCall(id=name, name=name, input="{}") for name in snapshot.next]
        return ApprovalRequest(_get_pending_calls(snapshot) or node_calls)
    return None


def build_resume_command(interrupt: Interrupt, pause: Pause, answer: Any) -> Command[Any] | None:
    """Return the input that resumes `interrupt`, or None if `answer` denies a call that the graph cannot skip."""
    if isinstance(pause, ApprovalRequest | ExternalCallRequest):
        decide = _ToolReview.build_decision if isinstance(pause, ApprovalRequest) else _ToolReview.build_response
        reviews = zip(_parse_reviews(interrupt), pause.calls, strict=True)
        decisions = [decide(review, answer[call["id"]]) for review, call in reviews]
        if None in decisions:
            return None
        answer = {"decisions": decisions} if "action_requests" in interrupt.value else decisions[0]
    return Command(resume={interrupt.id: answer})


def _parse_reviews(interrupt: Interrupt) -> list[_ToolReview]:
    """Return the tool calls of a HumanInTheLoopMiddleware interrupt, in its mode `batched` or `per_call`."""
    match interrupt.value, interrupt.response_schema:
        case {"action_requests": list(actions), "review_configs": list(configs)}, _:
            allowed_decisions = {config["action_name"]: config["allowed_decisions"] for config in configs}
            return [_ToolReview(action, allowed_decisions[action["name"]]) for action in actions]
        case {"type": "tool_approval"}, {"discriminator": {"mapping": dict(decisions)}}:
            return [_ToolReview(interrupt.value, decisions)]
        case {"type": "tool_approval"}, {"properties": {"type": {"const": str(decision)}}}:
            return [_ToolReview(interrupt.value, [decision])]
    return []


def _get_pending_calls(snapshot: StateSnapshot) -> list[ToolCall]:
    messages = snapshot.values.get("messages") if isinstance(snapshot.values, dict) else None
    calls = messages[-1].tool_calls if messages and isinstance(messages[-1], AIMessage) else []
    return [ToolCall(id=call["id"] or call["name"], name=call["name"], input=to_text(call["args"])) for call in calls]


def _describe_actions(actions: list[dict[str, Any]], pending_calls: list[ToolCall]) -> list[ToolCall]:
    """Give each action the id of the model's matching call, which the interrupt may not carry."""
    calls = []
    for index, action in enumerate(actions):
        call = ToolCall(id=action.get("tool_call_id") or str(index), name=action["name"], input=to_text(action["args"]))
        for candidate in pending_calls:
            if (candidate["name"], candidate["input"]) == (call["name"], call["input"]) and candidate not in calls:
                call = candidate
                break
        calls.append(call)
    return calls
