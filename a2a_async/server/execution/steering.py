"""Delivers a message to a running turn. Only a task's owner can append, so another replica goes through a mailbox."""

from collections.abc import Mapping
from http import HTTPStatus
from time import monotonic
from typing import Literal

import msgspec

from a2a_async import jsontext
from a2a_async.errors import A2AError, HTTPStatusError, InternalError, UnavailableError, UnsupportedOperationError
from a2a_async.model import Message, generate_id
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.event_log.records import EventId
from a2a_async.server.execution.signals import SignalWaiters
from a2a_async.server.execution.turn import Turn
from a2a_async.stores.retrying import RetryingStore

MAILBOX_PREFIX = "mailbox:"

_POLL_INTERVAL = 0.25


class OwnerChangedError(UnavailableError):
    """A steering message was not stored, as its task is being suspended, woken or handed over."""

    def __init__(self, task_id: str) -> None:
        super().__init__(f"No server is running task {task_id} at the moment; send the message again")


class _Mailbox(msgspec.Struct, array_like=True):
    """One message on its way. The owner takes it, or the sender withdraws it, by compare-and-swap, so only one can."""

    state: Literal["pending", "taken", "stored", "rejected"]
    message: Message | None = None
    event_id: EventId | None = None
    error_status: int = 0  # 0 for UnsupportedOperationError
    error_message: str = ""


class MessageRouter:
    """A message is acknowledged only once it is in the task's log. Otherwise its sender gets an error."""

    def __init__(self, event_log: EventLog, turns: Mapping[str, Turn], signals: SignalWaiters) -> None:
        self._event_log = event_log
        self._store = event_log.store
        self._turns = turns
        self._signals = signals
        self._timeout = event_log.limits.lease
        self._mailbox_lifetime = 6 * self._timeout
        self._entries = RetryingStore(self._store, self._timeout)

    async def deliver_message(self, task_id: str, message: Message) -> EventId:
        """Return the id of the event that stores `message`."""
        if turn := self._turns.get(task_id):
            try:
                return await turn.receive_message(message)
            except UnavailableError:  # The turn is releasing the task.
                raise OwnerChangedError(task_id) from None
        key = f"{MAILBOX_PREFIX}{task_id}:{generate_id()}"
        with self._signals.subscribe_to(f"reply:{key}"):
            await self._swap_mailbox(key, "", _Mailbox("pending", message))
            mailbox = await self._wait_for_owner(task_id, key)
        if mailbox.event_id:
            return mailbox.event_id
        if mailbox.error_status == HTTPStatus.SERVICE_UNAVAILABLE:
            raise OwnerChangedError(task_id)
        if mailbox.error_status:
            raise HTTPStatusError(mailbox.error_message, mailbox.error_status, retry_after=1)
        raise UnsupportedOperationError(mailbox.error_message)

    async def collect_message(self, key: str) -> None:
        """Take the message in the mailbox `key`, if this process owns its task."""
        turn = self._turns.get(key.split(":")[1])
        if turn is None:
            return
        mailbox, version = await self._load_mailbox(key)
        if not (mailbox and mailbox.message and await self._swap_mailbox(key, version, _Mailbox("taken"))):
            return
        try:
            outcome = _Mailbox("stored", event_id=await turn.receive_message(mailbox.message))
        except A2AError as error:
            status = 500 if isinstance(error, InternalError) else getattr(error, "status", 0)
            outcome = _Mailbox("rejected", error_status=status, error_message=str(error))
        await self._entries.update_value(key, lambda _: jsontext.encode(outcome), self._mailbox_lifetime)
        await self._store.broadcast_signal(f"reply:{key}")

    async def _wait_for_owner(self, task_id: str, key: str) -> _Mailbox:
        deadline = monotonic() + self._timeout
        while True:
            await self._store.broadcast_signal(key)
            await self._signals.wait_for_signal(f"reply:{key}", _POLL_INTERVAL)
            mailbox, version = await self._load_mailbox(key)
            if mailbox and mailbox.state in ("stored", "rejected"):
                return mailbox
            if mailbox and mailbox.state == "pending":
                await self._withdraw_if_unreachable(task_id, key, version, is_overdue=monotonic() > deadline)
            elif monotonic() > deadline + self._timeout:
                raise InternalError(
                    "The task's server stopped responding. The task's history shows if it has the message"
                )

    async def _withdraw_if_unreachable(self, task_id: str, key: str, version: str, *, is_overdue: bool) -> None:
        head = await self._event_log.get_head(task_id, None)
        if (is_overdue or not head.owner) and await self._store.swap_entry(key, version, None):
            if head.state.inactive:
                raise UnsupportedOperationError(f"Task {task_id} became {head.state} before it received the message")
            raise OwnerChangedError(task_id)

    async def _load_mailbox(self, key: str) -> tuple[_Mailbox | None, str]:
        value, version = await self._entries.load_value(key)
        return msgspec.json.decode(value, type=_Mailbox) if value else None, version

    async def _swap_mailbox(self, key: str, version: str, mailbox: _Mailbox) -> bool:
        """Return whether `version` was current."""
        return await self._entries.swap_value(key, version, jsontext.encode(mailbox), self._mailbox_lifetime)
