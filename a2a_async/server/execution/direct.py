"""Calls a direct skill, which answers with a Message and has no task."""

import asyncio
import logging

from a2a_async import jsontext
from a2a_async.errors import EncodingError, InternalError
from a2a_async.model import Message
from a2a_async.server.event_log.buffer import build_agent_message
from a2a_async.server.execution.environment import TurnEnvironment
from a2a_async.server.execution.failures import describe_failure, is_rejection
from a2a_async.server.execution.output import DirectOutput
from a2a_async.server.execution.runtime import BaseRuntime
from a2a_async.server.execution.watchdog import current_skill
from a2a_async.server.limits import Limits
from a2a_async.skills.agent import Skill
from a2a_async.skills.context import TaskContext, TurnRequest
from a2a_async.skills.outcomes import Outcome

logger = logging.getLogger(__name__)


async def call_direct_skill(environment: TurnEnvironment, skill: Skill, request: TurnRequest, scope: str) -> Message:
    """Return the skill's answer, or raise the ProtocolError that its caller may see."""
    current_skill.set(skill.card.id)
    limits = environment.event_log.limits
    runtime = BaseRuntime(environment, scope, request)
    context = TaskContext(request, DirectOutput(request.message), runtime, {}, environment.deps)
    answer = None
    try:
        async with asyncio.timeout(limits.turn_timeout):
            answer = _build_answer(await skill.run(context), context.context_id, limits)
    except (Exception, SystemExit) as error:
        if is_rejection(error):
            raise
        logger.exception("The direct skill %r failed", skill.card.id)
        raise InternalError(describe_failure(error, debug=environment.debug)) from None
    finally:
        if runtime.conversation:
            await runtime.conversation.finish_direct_call(answer)
    return answer


def _build_answer(result: object, context_id: str, limits: Limits) -> Message:
    if isinstance(result, Outcome):
        raise TypeError(f"A direct skill has no task to make {result.state}; return its answer")
    message = build_agent_message("" if result is None else result, limits, context_id, None)
    if len(jsontext.encode_checked(message)) > limits.max_event_size:
        raise EncodingError(f"The answer exceeds max_event_size ({limits.max_event_size} bytes)")
    return message
