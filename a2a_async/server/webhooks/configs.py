"""The operations that create, get, list and delete a task's webhooks."""

import re
from hashlib import sha256
from ipaddress import ip_address

from msgspec.structs import replace
from yarl import URL

from a2a_async import jsontext
from a2a_async.errors import InvalidParamsError, TaskNotFoundError
from a2a_async.model import (
    AuthenticationInfo,
    Empty,
    ListPushConfigsRequest,
    ListPushConfigsResponse,
    PushConfigRequest,
    SendMessageRequest,
    TaskPushNotificationConfig,
    generate_id,
)
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.request import CallContext, validate_id
from a2a_async.server.webhooks.dispatcher import StoredWebhook, WebhookDispatcher, decode_webhook
from a2a_async.server.webhooks.ssrf import is_allowed_address
from a2a_async.stores import WebhookRecord

_MAX_FIELD_LENGTH = 8000
_HEADER_VALUE = re.compile(rf"[ -~]{{0,{_MAX_FIELD_LENGTH}}}")


class WebhookConfigs:
    """Secrets are write-only: whoever can read a task must not be able to forge its notifications."""

    def __init__(self, event_log: EventLog, dispatcher: WebhookDispatcher) -> None:
        self.dispatcher = dispatcher
        self._event_log = event_log
        self._store = event_log.store

    async def create_webhook(self, call: CallContext, config: TaskPushNotificationConfig) -> TaskPushNotificationConfig:
        """The webhook receives the current turn from its start, so that it cannot be too late for the end."""
        head = await self._event_log.get_head(config.task_id, call.get_scope(config.tenant))
        config.id = config.id or generate_id()
        self._validate_fields(config)
        await self.put_webhook(call, head.id, config, head.position if head.state.paused else head.turn_start - 1)
        self.dispatcher.wake_webhooks(head.id)
        return config

    async def get_webhook(self, call: CallContext, request: PushConfigRequest) -> TaskPushNotificationConfig:
        for config in await self._load_redacted_configs(call, request):
            if config.id == request.id:
                return config
        raise TaskNotFoundError(f"Task {request.task_id} has no webhook {request.id!r:.100}")

    async def list_webhooks(self, call: CallContext, request: ListPushConfigsRequest) -> ListPushConfigsResponse:
        if (request.page_size or 0) < 0:
            raise InvalidParamsError("`pageSize` must not be negative")
        all_configs = await self._load_redacted_configs(call, request)
        configs = [config for config in all_configs if config.id > (request.page_token or "")]
        page = configs[: request.page_size or None]
        return ListPushConfigsResponse(page, page[-1].id if len(page) < len(configs) else "")

    async def delete_webhook(self, call: CallContext, request: PushConfigRequest) -> Empty:
        await self._event_log.get_head(request.task_id, call.get_scope(request.tenant))
        await self._store.delete_webhook(request.task_id, request.id)
        return Empty()

    async def validate_with_message(
        self, call: CallContext, request: SendMessageRequest, config: TaskPushNotificationConfig
    ) -> None:
        """Validate the webhook that comes with a message, before the message is accepted."""
        self._validate_fields(config)
        # With an id derived from its URL, it stays one webhook even if every message of a task repeats it.
        config.id = config.id or sha256(config.url.encode()).hexdigest()[:32]
        if task_id := request.message.task_id:
            await self._event_log.get_head(task_id, call.get_scope(request.tenant))
            await self._check_capacity(task_id, config.id)

    async def put_webhook(
        self, call: CallContext, task_id: str, config: TaskPushNotificationConfig, after: int
    ) -> None:
        await self._check_capacity(task_id, config.id)
        await self._store.put_webhook(build_webhook_record(call, task_id, config, after))

    async def _load_redacted_configs(
        self, call: CallContext, request: PushConfigRequest | ListPushConfigsRequest
    ) -> list[TaskPushNotificationConfig]:
        await self._event_log.get_head(request.task_id, call.get_scope(request.tenant))
        records = await self._store.list_webhooks(request.task_id)
        return [_redact_secrets(decode_webhook(record).config) for record in records]

    async def _check_capacity(self, task_id: str, webhook_id: str) -> None:
        limit = self._event_log.limits.max_webhooks_per_task
        if sum(record.id != webhook_id for record in await self._store.list_webhooks(task_id)) >= limit:
            raise InvalidParamsError(f"The task is at max_webhooks_per_task ({limit})")

    def _validate_fields(self, config: TaskPushNotificationConfig) -> None:
        validate_id("id", config.id)
        auth = config.authentication or AuthenticationInfo("")
        for name, value in (("token", config.token), ("scheme", auth.scheme), ("credentials", auth.credentials)):
            if not _HEADER_VALUE.fullmatch(value or ""):
                raise InvalidParamsError(
                    f"A webhook's `{name}` must be up to {_MAX_FIELD_LENGTH} printable ASCII characters"
                )
        host = _parse_host(config.url)
        try:
            ip_address(host)
        except ValueError:
            return  # A host name is checked when the connection is made.
        if not is_allowed_address(host, self.dispatcher.networks):
            raise InvalidParamsError(f"A webhook's `url` must be a public address, which {host} is not")


def build_webhook_record(
    call: CallContext, task_id: str, config: TaskPushNotificationConfig, after: int
) -> WebhookRecord:
    """Return the record of a webhook that receives the task's events after position `after`."""
    config.task_id = task_id
    return WebhookRecord(task_id, config.id, jsontext.encode(StoredWebhook(config, call.version)), after)


def _redact_secrets(config: TaskPushNotificationConfig) -> TaskPushNotificationConfig:
    authentication = AuthenticationInfo(config.authentication.scheme) if config.authentication else None
    return replace(config, token=None, authentication=authentication)


def _parse_host(text: str) -> str:
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and not url.user and len(text) <= _MAX_FIELD_LENGTH:
            return url.host
    except ValueError:
        pass
    raise InvalidParamsError("A webhook's `url` must be an http or https URL with no user name in it")
