"""The tool calls for which an AgentScope agent waits, and the events that resume it."""

from collections.abc import Iterable
from typing import Any

from agentscope.agent import Agent
from agentscope.event import ConfirmResult, ExternalExecutionResultEvent, UserConfirmResultEvent
from agentscope.message import ToolCallBlock, ToolCallState, ToolResultBlock, ToolResultState

from a2a_async.integrations.core.content import to_text
from a2a_async.integrations.core.pauses import ApprovalRequest, ExternalCallRequest, Pause, ToolCall

type ResumeEvent = UserConfirmResultEvent | ExternalExecutionResultEvent


def resume_event(agent: Agent, answer: object) -> ResumeEvent:
    """Return the input with which `agent.reply_stream` continues after a user's answer.

    Args:
        agent: The waiting agent. The calls come from its state, so no answer can alter them.
        answer: For a confirmation, "yes", "no", `{"approved": bool}` or `{"approved": {call id: bool}}`.
            For external tools, `{"results": {call id: text or JSON}}`.

    Raises:
        ValueError: If `agent` is not waiting, or `answer` has another form.
    """
    pause = get_pause(agent)
    if pause is None:
        raise ValueError("The agent is not waiting for an answer.")
    return build_resume_event(agent, pause.parse_answer(answer))


def get_pause(agent: Agent) -> Pause | None:
    calls = _get_awaiting_calls(agent)
    if not calls:
        return None
    pause_class = ApprovalRequest if calls[0].state == ToolCallState.ASKING else ExternalCallRequest
    return pause_class(describe_calls(calls))


def build_resume_event(agent: Agent, answers: dict[str, Any]) -> ResumeEvent:
    """Return the event for `answers`, which has the approval or the result of each awaiting call by id."""
    calls = _get_awaiting_calls(agent)
    if calls[0].state == ToolCallState.ASKING:
        confirmations = [ConfirmResult(confirmed=answers[call.id], tool_call=call) for call in calls]
        return UserConfirmResultEvent(reply_id=agent.state.reply_id, confirm_results=confirmations)
    results = [
        ToolResultBlock(id=call.id, name=call.name, output=to_text(answers[call.id]), state=ToolResultState.SUCCESS)
        for call in calls
    ]
    return ExternalExecutionResultEvent(reply_id=agent.state.reply_id, execution_results=results)


def describe_calls(calls: Iterable[ToolCallBlock]) -> list[ToolCall]:
    return [ToolCall(id=call.id, name=call.name, input=call.input) for call in calls]


def _get_awaiting_calls(agent: Agent) -> list[ToolCallBlock]:
    """Return the calls to answer next. AgentScope takes confirmations and external results separately."""
    calls = agent.state.get_awaiting_tool_calls(agent.name)
    return [call for call in calls if call.state == ToolCallState.ASKING] or calls
