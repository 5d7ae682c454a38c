"""Posts a task's events to its webhooks: in order, at least once, and without delaying the task."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from time import time

import msgspec
lazy import aiohttp

from a2a_async.concurrency import BackgroundTasks, log_failure
from a2a_async.errors import A2AError
from a2a_async.model import PREVIOUS_STATE, TaskPushNotificationConfig, generate_id
from a2a_async.server.event_log.feed import Cursor
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.event_log.records import EventId, decode_status_update
from a2a_async.server.webhooks.ssrf import Network, create_checked_socket
from a2a_async.stores import Head, WebhookRecord
from a2a_async.wire import JSONRPC_03
from a2a_async.wire.codec import wrap_body
from a2a_async.wire.operations import GET

logger = logging.getLogger(__name__)

EVENT_ID_HEADER = "A2A-Event-ID"
TOKEN_HEADER = "X-A2A-Notification-Token"

_RETRY_DELAYS = (0.1, 0.5, 2, 5)  # seconds; after them the webhook waits in the store and holds no resources
_IDLE_RECHECK_INTERVAL = 300  # seconds; covers a server that dies before it can call `wake_webhooks`
_MAX_BACKOFF_DELAY = 3600
_MAX_DUE_WEBHOOKS = 1000


class StoredWebhook(msgspec.Struct):
    """A webhook as it is stored, with the version of A2A that its receiver reads."""

    config: TaskPushNotificationConfig = msgspec.field(name="config")
    version: str = msgspec.field(name="version")


def decode_webhook(record: WebhookRecord) -> StoredWebhook:
    return msgspec.json.decode(record.config, type=StoredWebhook)


class WebhookDispatcher:
    """A webhook is a cursor whose position is stored. One process at a time delivers it, under a lease."""

    def __init__(self, event_log: EventLog, networks: Sequence[Network]) -> None:
        self.networks = networks
        self._event_log = event_log
        self._store = event_log.store
        self._limits = event_log.limits
        self._lease_duration = self._limits.webhook_timeout + self._limits.lease
        self._holder = generate_id()
        self._tasks = BackgroundTasks()
        self._needs_pass: dict[tuple[str, str], bool] = {}  # by the task id and id of each active webhook
        self._session: aiohttp.ClientSession | None = None

    def start(self, periodic_tasks: BackgroundTasks) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=partial(create_checked_socket, self.networks)),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(self._limits.webhook_timeout),
        )
        periodic_tasks.run_periodically(self._limits.lease / 4, self._start_due_webhooks)

    async def stop(self, timeout: float) -> None:
        await self._tasks.wait_for_all(timeout)
        session = self._session
        self._session = None
        await self._tasks.cancel_all(timeout)
        self._needs_pass.clear()
        if session:
            await session.close()

    def wake_webhooks(self, task_id: str) -> None:
        """Have a task's webhooks check for new events."""
        if self._session:
            self._tasks.start_task(log_failure(self._start_task_webhooks(task_id)), Context())

    async def _start_task_webhooks(self, task_id: str) -> None:
        for record in await self._store.list_webhooks(task_id):
            self._start_webhook(task_id, record.id)

    async def _start_due_webhooks(self) -> None:
        for task_id, webhook_id in await self._store.list_due_webhooks(_MAX_DUE_WEBHOOKS):
            self._start_webhook(task_id, webhook_id)

    def _start_webhook(self, task_id: str, webhook_id: str) -> None:
        key = (task_id, webhook_id)
        if key in self._needs_pass:
            self._needs_pass[key] = True
        elif self._session and len(self._needs_pass) < self._limits.max_running_tasks:
            self._needs_pass[key] = True
            self._tasks.start_task(log_failure(self._run_webhook(task_id, webhook_id)), Context())

    async def _run_webhook(self, task_id: str, webhook_id: str) -> None:
        key = (task_id, webhook_id)
        try:
            with suppress(A2AError):  # The task has expired, the store is down, or the server is stopping.
                while self._needs_pass[key]:
                    self._needs_pass[key] = False
                    if await self._deliver_under_lease(task_id, webhook_id):
                        self._needs_pass[key] = True
        finally:
            self._needs_pass.pop(key, None)

    async def _deliver_under_lease(self, task_id: str, webhook_id: str) -> bool:
        """Return True if the task changed just before the lease was released, when no other process could react."""
        record = await self._store.acquire_webhook_lease(task_id, webhook_id, self._holder, 0, self._lease_duration)
        if record is None:
            return False
        due_in: float | None = 0
        try:
            head = await self._event_log.get_head(task_id, None)
            with self._event_log.open_cursor(head, await self._event_log.get_event_id(head, record.position)) as cursor:
                idle_head = await self._deliver_events(record, cursor)
            if idle_head:
                due_in = None if idle_head.state.terminal else _IDLE_RECHECK_INTERVAL
            else:
                due_in = await self._compute_backoff_delay(task_id)
        finally:
            await self._store.release_webhook_lease(task_id, webhook_id, self._holder, due_in)
        if idle_head is None or idle_head.state.terminal:
            return False
        return idle_head != await self._event_log.get_head(task_id, None)

    async def _compute_backoff_delay(self, task_id: str) -> float:
        """The delay grows with the age of the task's status, so it needs no stored count of attempts."""
        age = time() - (await self._event_log.get_head(task_id, None)).updated / 1e6
        return min(max(age / 4, self._limits.lease), _MAX_BACKOFF_DELAY)

    async def _deliver_events(self, record: WebhookRecord, cursor: Cursor) -> Head | None:
        """Return the head once every event is delivered and no turn is running, or None if delivery failed."""
        while (head := await self._event_log.get_head(record.task_id, None)).owner or cursor.position < head.position:
            batch = None
            with suppress(TimeoutError):
                async with asyncio.timeout(self._limits.lease):
                    batch = await cursor.read_batch()
            if batch:
                for position, event in enumerate(map(batch.decoder.expand_event, batch.events), batch.after + 1):
                    if not await self._post_with_retries(record, EventId(batch.run, position), event):
                        return None
            if not await self._save_position(record, cursor.position):
                return None
        return head

    async def _save_position(self, record: WebhookRecord, position: int) -> WebhookRecord | None:
        """Store what has been delivered and renew the lease. Returns None if the webhook was deleted."""
        return await self._store.acquire_webhook_lease(
            record.task_id, record.id, self._holder, position, self._lease_duration
        )

    async def _post_with_retries(self, record: WebhookRecord, event_id: EventId, event: bytes) -> bool:
        for delay in (0, *_RETRY_DELAYS):
            await asyncio.sleep(delay)
            if (current := await self._save_position(record, event_id.position - 1)) is None:
                return False
            if (failure := await self._post_event(decode_webhook(current), event_id, event)) is None:
                return True
        logger.warning("Webhook %r of task %s will be retried later: %s", record.id, record.task_id, failure)
        return False

    async def _post_event(self, webhook: StoredWebhook, event_id: EventId, event: bytes) -> str | None:
        """Return the cause of the failure, which contains no secret, or None."""
        config = webhook.config
        headers = _build_headers(config, event_id)
        if webhook.version == "0.3":  # Its receivers expect the whole task, so they get it when the state changes.
            update = decode_status_update(event)
            if not (update and update.metadata and PREVIOUS_STATE in update.metadata):
                return None
            snapshot, _ = await self._event_log.load_snapshot(config.task_id, None, event_id.position)
            event = JSONRPC_03.write_reply(GET, snapshot)
            headers["Content-Type"] = "application/json"
        assert self._session is not None
        try:
            async with self._session.post(
                config.url, data=wrap_body(event), headers=headers, allow_redirects=False
            ) as response:
                return None if 200 <= response.status < 300 else f"HTTP {response.status}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return getattr(error, "strerror", None) or type(error).__name__


def _build_headers(config: TaskPushNotificationConfig, event_id: EventId) -> dict[str, str]:
    # The run of a format-1 event is a prefix of its task's id, so such an event keeps the id that it had.
    run_suffix = "" if config.task_id.startswith(event_id.run) else f".{event_id.run}"
    headers = {
        "Content-Type": "application/a2a+json",
        EVENT_ID_HEADER: f"{config.task_id}.{event_id.position}{run_suffix}",
    }
    if config.token:
        headers[TOKEN_HEADER] = config.token
    if (auth := config.authentication) and auth.credentials:
        headers["Authorization"] = f"{auth.scheme} {auth.credentials}"
    return headers
