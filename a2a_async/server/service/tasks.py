"""The handlers of the protocol's operations on tasks."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from a2a_async.errors import PushNotificationNotSupportedError, UnavailableError, UnsupportedOperationError
from a2a_async.model import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    Message,
    SendMessageConfiguration,
    SendMessageRequest,
    Snapshot,
    SubscribeToTaskRequest,
)
from a2a_async.server.execution.engine import Engine
from a2a_async.server.request import CallContext
from a2a_async.server.service.messages import AcceptedMessage, DirectReply, MessageHandler, ResponseMode
from a2a_async.server.service.pagination import check_history_length, limit_history, list_tasks
from a2a_async.server.service.subscription import Subscription, check_subscriber_limit, subscribe_to_task
from a2a_async.server.webhooks.configs import WebhookConfigs
from a2a_async.wire import operations

type Handler = Callable[[CallContext, Any], Awaitable[object]]

_DEFAULT_CONFIGURATION = SendMessageConfiguration()


class TaskOperations:
    """`handlers` has every operation except the one that gets the extended card."""

    def __init__(self, engine: Engine, webhooks: WebhookConfigs | None, *, message_id_as_key: bool) -> None:
        self._engine = engine
        self._event_log = engine.event_log
        self._messages = MessageHandler(engine, message_id_as_key=message_id_as_key)
        self._webhooks = webhooks
        if webhooks:
            engine.on_task_changed = webhooks.dispatcher.wake_webhooks
        self.handlers: dict[operations.Operation[Any], Handler] = {
            operations.SEND: self.send_message,
            operations.SEND_STREAMING: self.stream_message,
            operations.SUBSCRIBE: self.subscribe_to_task,
            operations.CANCEL: self.cancel_task,
            operations.GET: self.get_task,
            operations.LIST: self.list_tasks,
            operations.CREATE_WEBHOOK: lambda call, request: self._get_webhooks().create_webhook(call, request),
            operations.GET_WEBHOOK: lambda call, request: self._get_webhooks().get_webhook(call, request),
            operations.LIST_WEBHOOKS: lambda call, request: self._get_webhooks().list_webhooks(call, request),
            operations.DELETE_WEBHOOK: lambda call, request: self._get_webhooks().delete_webhook(call, request),
        }

    async def send_message(self, call: CallContext, request: SendMessageRequest) -> Snapshot | Message:
        configuration = request.configuration or _DEFAULT_CONFIGURATION
        response_mode: ResponseMode = "immediate" if configuration.return_immediately else "blocking"
        accepted = await self._accept_message(call, request, response_mode)
        if not isinstance(accepted, AcceptedMessage):
            return await accepted()
        if configuration.return_immediately:
            snapshot = await self._get_initial_snapshot(accepted)
        else:
            result = await accepted.turn.wait_for_result() if accepted.turn else None
            snapshot = result or await self._wait_until_inactive(accepted)
        return limit_history(snapshot, configuration.history_length)

    async def stream_message(self, call: CallContext, request: SendMessageRequest) -> Subscription | DirectReply:
        self._check_streaming()
        accepted = await self._accept_message(call, request, "streaming")
        if not isinstance(accepted, AcceptedMessage):
            return accepted
        history_length = (request.configuration or _DEFAULT_CONFIGURATION).history_length
        snapshot = limit_history(await self._get_initial_snapshot(accepted), history_length)
        head = accepted.head
        cursor = accepted.cursor
        if cursor is None:
            check_subscriber_limit(self._event_log, head.id)
            cursor = self._event_log.open_cursor(head, accepted.event_id)
        return Subscription(self._event_log, call, head, cursor, snapshot, pause_from=cursor.position)

    async def subscribe_to_task(self, call: CallContext, request: SubscribeToTaskRequest) -> Subscription | None:
        self._check_streaming()
        return await subscribe_to_task(self._event_log, call, request.id, call.get_scope(request.tenant))

    async def get_task(self, call: CallContext, request: GetTaskRequest) -> Snapshot:
        check_history_length(request.history_length)
        snapshot, _ = await self._event_log.load_snapshot(request.id, call.get_scope(request.tenant))
        return limit_history(snapshot, request.history_length)

    async def cancel_task(self, call: CallContext, request: CancelTaskRequest) -> Snapshot:
        return await self._engine.cancel_task(request.id, call.get_scope(request.tenant))

    async def list_tasks(self, call: CallContext, request: ListTasksRequest) -> ListTasksResponse:
        return await list_tasks(self._event_log, call, request)

    async def _accept_message(
        self, call: CallContext, request: SendMessageRequest, response_mode: ResponseMode
    ) -> AcceptedMessage | DirectReply:
        configuration = request.configuration or _DEFAULT_CONFIGURATION
        check_history_length(configuration.history_length)
        config = configuration.task_push_notification_config
        if config:
            await self._get_webhooks().validate_with_message(call, request, config)
        webhooks = self._webhooks if config or request.message.task_id else None
        if webhooks and response_mode == "blocking":  # Delivery starts when the message is stored.
            response_mode = "immediate"
        accepted = await self._messages.accept_message(call, request, response_mode)
        if webhooks and isinstance(accepted, AcceptedMessage):
            if config and not accepted.turn:
                await webhooks.put_webhook(call, accepted.head.id, config, accepted.event_id.position - 1)
            webhooks.dispatcher.wake_webhooks(accepted.head.id)
        return accepted

    async def _get_initial_snapshot(self, accepted: AcceptedMessage) -> Snapshot:
        """Return the task as it was when it accepted the message, so that a repeat gets the same response."""
        if accepted.turn and accepted.turn.initial_snapshot:
            return accepted.turn.initial_snapshot
        snapshot, _ = await self._event_log.load_snapshot(accepted.head.id, None, accepted.event_id.position)
        return snapshot

    async def _wait_until_inactive(self, accepted: AcceptedMessage) -> Snapshot:
        """Wait for a task that another turn is running or has ended."""
        check_subscriber_limit(self._event_log, accepted.head.id)
        # If the wait is cut short, the caller gets the working task. An error would invite it to send again.
        with self._event_log.open_cursor(accepted.head, accepted.event_id) as cursor, suppress(UnavailableError):
            while (batch := await cursor.read_batch()) and not batch.inactive_state:
                pass
        snapshot, _ = await self._event_log.load_snapshot(accepted.head.id, None)
        return snapshot

    def _get_webhooks(self) -> WebhookConfigs:
        if self._webhooks is None:
            raise PushNotificationNotSupportedError("This agent sends no webhooks")
        return self._webhooks

    def _check_streaming(self) -> None:
        if not self._engine.agent.streaming:
            raise UnsupportedOperationError("This agent does not stream")
