"""Builds the request that sends a message, and tracks whether the agent may have received it. No I/O."""

from typing import cast

from msgspec.structs import replace

from a2a_async.client.endpoint import Endpoint
from a2a_async.client.options import CallOptions, SendOptions
from a2a_async.client.retry import is_transient, was_never_sent
from a2a_async.errors import A2AError, HTTPStatusError, InvalidAgentResponseError
from a2a_async.model import (
    Message,
    Role,
    SendMessageConfiguration,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskPushNotificationConfig,
    generate_id,
    to_parts,
)
from a2a_async.wire import STORE_ID_HEADER


class OutgoingMessage:
    """One message, across all the attempts to send it."""

    def __init__(self, request: SendMessageRequest, idempotency_key: str) -> None:
        self.request = request
        self._idempotency_key = idempotency_key
        self._unresolved_attempt_count = 0
        self._store_id: str | None = None

    @property
    def may_have_arrived(self) -> bool:
        """Whether an attempt is in progress, or failed without showing that the agent did not accept the message."""
        return self._unresolved_attempt_count > 0

    def set_default_context_id(self, context_id: str) -> None:
        self.request.message.context_id = self.request.message.context_id or context_id or None

    def set_return_immediately(self, return_immediately: bool) -> None:
        assert self.request.configuration is not None
        self.request.configuration.return_immediately = return_immediately

    def begin_attempt(self, endpoint: Endpoint) -> dict[str, str]:
        """Count an attempt and return its headers.

        A resend names the store that may hold the key, so that a server that has lost its keys rejects the resend
        instead of running the message twice.
        """
        headers = {"Idempotency-Key": self._idempotency_key}
        if not self.may_have_arrived:
            self._store_id = endpoint.store_id
        elif self._store_id:
            headers[STORE_ID_HEADER] = self._store_id
        self._unresolved_attempt_count += 1
        return headers

    def record_failure(self, error: A2AError) -> None:
        """Record that one attempt failed with `error`."""
        if not is_transient(error) or was_never_sent(error) or _is_rejection(error):
            self._unresolved_attempt_count -= 1

    def annotate_error(self, error: A2AError) -> None:
        """State in the final `error` that the outcome is unknown, if it is."""
        if self.may_have_arrived and "outcome is unknown" not in str(error):
            error.add_detail("The outcome is unknown: the agent may have received the message")


def build_outgoing_message(content: object, options: SendOptions) -> tuple[OutgoingMessage, CallOptions]:
    """Return the message, and what remains of `options` after those that describe the message are removed.

    Raises:
        EncodingError: If `content` contains an invalid Part.
    """
    unique_id = generate_id()
    message = _build_message(content, unique_id, options)
    webhook = options.pop("webhook", None)
    configuration = SendMessageConfiguration(
        history_length=options.pop("history_length", None),
        accepted_output_modes=options.pop("accepted_output_modes", None),
        task_push_notification_config=build_webhook_config(webhook) if webhook else None,
    )
    request = SendMessageRequest(message=message, configuration=configuration, metadata=options.pop("metadata", None))
    return OutgoingMessage(request, options.pop("idempotency_key", None) or unique_id), cast(CallOptions, options)


def build_webhook_config(webhook: TaskPushNotificationConfig | str) -> TaskPushNotificationConfig:
    """Return a new config for `webhook`, which is a URL or a config to copy."""
    return TaskPushNotificationConfig(url=webhook) if isinstance(webhook, str) else replace(webhook)


def unwrap_send_response(response: StreamResponse) -> Task | Message:
    """Return the message or the task in `response`, or raise InvalidAgentResponseError."""
    if response.message:
        return response.message
    if response.task and response.task.id:
        return response.task
    raise InvalidAgentResponseError("The agent's response contains neither a message nor a task with an id")


def _build_message(content: object, default_id: str, options: SendOptions) -> Message:
    parts = to_parts(content)
    message = replace(content, parts=parts) if isinstance(content, Message) else Message(parts)
    message.message_id = message.message_id or default_id
    message.task_id = options.pop("task_id", None) or message.task_id
    message.context_id = options.pop("context_id", None) or message.context_id
    if message.role is Role.UNSPECIFIED:
        message.role = Role.USER
    if skill := options.pop("skill", None):
        message.metadata = {**(message.metadata or {}), "skill": skill}
    return message


def _is_rejection(error: A2AError) -> bool:
    """A proxy may respond with 503 after it has forwarded the request, so only the agent's own 503 counts."""
    if not isinstance(error, HTTPStatusError):
        return False
    return error.status in (408, 429) or (error.status == 503 and '"UNAVAILABLE"' in error.body)
