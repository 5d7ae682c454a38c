"""Handles an incoming message: validates it, recognizes a repeat, and starts its turn."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Literal

from msgspec import Struct

from a2a_async import jsontext
from a2a_async.errors import (
    EncodingError,
    HTTPStatusError,
    InvalidParamsError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from a2a_async.model import Message, Role, SendMessageRequest, TaskState, generate_id, validate_parts
from a2a_async.server.context_ids import generate_context_id
from a2a_async.server.event_log.buffer import EventBuffer
from a2a_async.server.event_log.feed import Cursor
from a2a_async.server.event_log.records import EventId
from a2a_async.server.execution.engine import Engine
from a2a_async.server.execution.steering import OwnerChangedError
from a2a_async.server.execution.turn import TURN_VALUES, Turn
from a2a_async.server.request import CallContext, validate_id
from a2a_async.server.service.idempotency import Claim, claim_idempotency_key, find_claimed_message
from a2a_async.server.webhooks.configs import build_webhook_record
from a2a_async.skills.agent import Skill
from a2a_async.skills.context import TurnRequest
from a2a_async.stores import Head, StaleWriteError

_STEERING_RETRY_DELAY = 0.02

type DirectReply = Callable[[], Awaitable[Message]]
"""Runs a direct skill. A stream opens before it calls this, so that its heartbeats cover the wait."""

type ResponseMode = Literal["blocking", "immediate", "streaming"]
"""A blocking caller is answered when the turn is over, and the others when the message is stored."""


class AcceptedMessage(Struct):
    """A stored message: its task, its event, and the turn that it started. A repeat starts none.

    A turn that the caller follows has a `cursor` at that event, which the caller closes.
    """

    head: Head
    event_id: EventId
    turn: Turn | None = None
    cursor: Cursor | None = None


class _Submission(Struct):
    """A validated request, with its skill and, unless it starts a task, the task's buffer and values."""

    call: CallContext
    request: SendMessageRequest
    skill: Skill
    buffer: EventBuffer | None
    values: dict[str, bytes]
    response_mode: ResponseMode


class MessageHandler:
    def __init__(self, engine: Engine, *, message_id_as_key: bool) -> None:
        self._engine = engine
        self._event_log = engine.event_log
        self._limits = engine.limits
        self._message_id_as_key = message_id_as_key

    async def accept_message(
        self, call: CallContext, request: SendMessageRequest, response_mode: ResponseMode
    ) -> AcceptedMessage | DirectReply:
        """Store a message and start its turn. Return when `response_mode` has the caller answered."""
        message = request.message
        self._validate_message(message)
        context_id = message.context_id
        deadline = monotonic() + 2 * self._limits.lease
        while True:
            try:
                return await self._attempt_message(call, request, response_mode)
            except OwnerChangedError:
                if monotonic() > deadline:
                    raise
            message.context_id = context_id  # It is part of an idempotency key's fingerprint.
            await asyncio.sleep(_STEERING_RETRY_DELAY)

    async def _attempt_message(
        self, call: CallContext, request: SendMessageRequest, response_mode: ResponseMode
    ) -> AcceptedMessage | DirectReply:
        message = request.message
        buffer = None
        values: dict[str, bytes] = {}
        if message.task_id:
            buffer, values = await self._event_log.open_buffer(
                message.task_id, call.get_scope(request.tenant), TURN_VALUES
            )
        agent = self._engine.agent
        skill = await agent.select_skill(message, buffer.head.skill if buffer else None)
        if skill.scopes:
            call.check_scopes(skill.scopes)
        agent.validate_message(skill, message, is_follow_up=buffer is not None)
        submission = _Submission(call, request, skill, buffer, values, response_mode)
        key = call.idempotency_key
        if key is None and self._message_id_as_key:
            key = message.message_id
        if key is not None:
            return await self._submit_once(submission, key)
        message.task_id = message.task_id or generate_id()
        try:
            return await self._submit_message(submission)
        except StaleWriteError:
            raise _build_conflict_error(message) from None

    def _validate_message(self, message: Message) -> None:
        if not validate_id("message.messageId", message.message_id):
            raise InvalidParamsError("`message.messageId` is required")
        if message.role is Role.UNSPECIFIED:
            raise InvalidParamsError("`message.role` is required, and must be ROLE_USER")
        validate_id("message.contextId", message.context_id or "")
        try:
            validate_parts(message.parts, self._limits.max_parts)
        except EncodingError as error:
            raise InvalidParamsError(f"In `message`, {error}") from None
        message.role = Role.USER  # A caller cannot speak for the agent.

    async def _submit_once(self, submission: _Submission, key: str) -> AcceptedMessage | DirectReply:
        call = submission.call
        request = submission.request
        skill = submission.skill
        buffer = submission.buffer
        call.check_secret("an idempotency key", key)
        if skill.direct:
            self._engine.check_capacity()  # Otherwise the claim would identify a call that never ran.
        position = buffer.position if buffer else 0
        claim, is_repeat = await claim_idempotency_key(self._event_log, call, key, request, position)
        if is_repeat and (earlier := await self._find_earlier_message(claim, skill)):
            return earlier
        request.message.task_id = claim.task_id
        request.message.message_id = claim.message_id
        try:
            return await self._submit_message(submission)
        except StaleWriteError:
            if earlier := await self._find_earlier_message(claim, skill):
                return earlier
            if buffer:
                raise _build_conflict_error(request.message) from None
            raise TaskNotFoundError("The task that this idempotency key started is no longer stored") from None

    async def _find_earlier_message(self, claim: Claim, skill: Skill) -> AcceptedMessage | None:
        if skill.direct:
            raise UnsupportedOperationError(
                "This message was sent before, perhaps on a connection that broke or timed out. The skill has "
                "already received it, and a direct reply is not stored"
            )
        found = await find_claimed_message(self._event_log, claim)
        return AcceptedMessage(*found) if found else None

    async def _submit_message(self, submission: _Submission) -> AcceptedMessage | DirectReply:
        call = submission.call
        request = submission.request
        skill = submission.skill
        buffer = submission.buffer
        message = request.message
        if buffer:
            _check_follow_up(message, buffer.head, skill)
            if call.pause_position is not None and (buffer.position != call.pause_position or buffer.head.owner):
                raise UnsupportedOperationError(f"Task {message.task_id} no longer waits for this answer")
        message.context_id = buffer.head.context_id if buffer else message.context_id or generate_context_id()
        files = self._engine.environment.files
        if not skill.direct and any(part.url for part in message.parts):
            await files.attach_files(call.get_scope(request.tenant), message)
        if buffer and buffer.head.owner:
            self._event_log.cache_buffer(buffer)  # The response needs the same fold, and this message.
            return AcceptedMessage(buffer.head, await self._engine.router.deliver_message(buffer.head.id, message))
        self._engine.check_capacity()
        turn_request = _build_turn_request(call, request, buffer)
        turn_request.agent_url = files.get_agent_url(call.request)
        if skill.direct:
            message.task_id = None
            return partial(self._engine.run_direct_skill, skill, turn_request, call.get_scope(request.tenant))
        buffer = self._buffer_message(call, request, skill, buffer)
        turn = await self._engine.create_turn(skill, turn_request, buffer, submission.values)
        event_id = EventId(buffer.run, turn.position)
        # A cursor that precedes the append is given its events, so the stream never has to read them back.
        cursor = self._event_log.open_cursor(buffer.head, event_id) if submission.response_mode == "streaming" else None
        try:
            await self._engine.run_turn(turn, respond_early=submission.response_mode != "blocking")
        except BaseException:
            if cursor:
                cursor.close()
            raise
        return AcceptedMessage(buffer.head, event_id, turn, cursor)

    def _buffer_message(
        self, call: CallContext, request: SendMessageRequest, skill: Skill, buffer: EventBuffer | None
    ) -> EventBuffer:
        """Return a buffer in which the message and its webhook are pending, so that they are stored atomically."""
        try:
            if buffer:
                buffer.accept_message(request.message)
            else:
                scope = call.get_scope(request.tenant)
                buffer = EventBuffer.create_task(
                    self._limits, request.message, request.metadata, scope, skill.card.id, skill.durable
                )
        except EncodingError as error:
            raise HTTPStatusError(str(error), 413) from None
        if config := request.configuration and request.configuration.task_push_notification_config:
            buffer.webhook = build_webhook_record(call, buffer.head.id, config, buffer.position - 1)
        return buffer


def _build_turn_request(call: CallContext, request: SendMessageRequest, buffer: EventBuffer | None) -> TurnRequest:
    metadata = request.metadata
    if buffer and buffer.task.metadata:
        metadata = jsontext.deep_copy(buffer.task.metadata, dict) | (metadata or {})
    output_modes = request.configuration.accepted_output_modes if request.configuration else None
    return TurnRequest(
        request.message, call.caller, request.tenant or None, call.claims, call.extensions, metadata, output_modes
    )


def _check_follow_up(message: Message, head: Head, skill: Skill) -> None:
    if message.context_id and message.context_id != head.context_id:
        raise InvalidParamsError(f"`message.contextId` is not the context of task {head.id}")
    if not (head.state.paused or (head.state is TaskState.WORKING and skill.steerable)):
        reason = "is still working" if head.state is TaskState.WORKING else f"is {head.state}"
        raise UnsupportedOperationError(
            f"Task {head.id} {reason}; only a paused task or a steerable skill accepts a message"
        )


def _build_conflict_error(message: Message) -> UnsupportedOperationError:
    return UnsupportedOperationError(f"Task {message.task_id} has just been answered, resumed or canceled")
