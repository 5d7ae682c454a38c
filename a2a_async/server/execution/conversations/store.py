"""Stores each conversation as two entries: its saved values, and the transcript of its tasks."""

import logging
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from a2a_async import jsontext
from a2a_async.errors import TaskNotFoundError, UnavailableError
from a2a_async.model import Message, Part, Role, Task, TaskState
from a2a_async.server.context_ids import is_unguessable
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.execution.conversations.lock import DistributedLocks
from a2a_async.server.execution.signals import SignalWaiters
from a2a_async.stores.retrying import RetryingStore

logger = logging.getLogger(__name__)

_MAX_INLINE_FILE_SIZE = 64 * 1024
_MAX_REFRESHED_TASKS = 10


class Exchange(msgspec.Struct, array_like=True):
    """One task's messages and answer. Unless it `is_final`, the task's log may have more. The order is stored."""

    task_id: str
    is_final: bool
    messages: msgspec.Raw


class SavedValues(msgspec.Struct, array_like=True):
    """`conversation.saved`, encoded. The field order is stored.

    Attributes:
        unconfirmed_keys: The keys of the applied writes that their tasks' journals may not record yet.
    """

    data: str = ""
    unconfirmed_keys: list[str] = msgspec.field(default_factory=list)


class ConversationStore:
    """The conversations of one agent. `namespace` is set when the server starts."""

    def __init__(self, event_log: EventLog, signals: SignalWaiters) -> None:
        self.namespace = ""
        self.limits = event_log.limits
        self.locks = DistributedLocks(event_log.store, event_log.limits, signals)
        self._event_log = event_log
        self._entries = RetryingStore(event_log.store, event_log.limits.store_timeout)
        self._has_warned = False

    def derive_key(self, scope: str, context_id: str, *, is_authenticated: bool, task_id: str) -> str:
        """Return a conversation's key. One that another caller could guess is private to `task_id` instead."""
        names = [self.namespace, scope, context_id]
        if not (is_authenticated or is_unguessable(context_id)):
            names.append(task_id)
            if not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "Without auth, tasks share a conversation only if their context id contains a random UUID"
                )
        return sha256(jsontext.encode(names)).hexdigest()[:40]

    async def load_saved(self, key: str) -> tuple[SavedValues, str]:
        """Return the saved values and the version of their entry."""
        value, version = await self._entries.load_value(f"conversation:{key}")
        return msgspec.json.decode(value, type=SavedValues) if value else SavedValues(), version

    async def store_saved(self, key: str, version: str, saved: SavedValues) -> None:
        """Replace the saved values that were loaded with `version`."""
        value = jsontext.encode(saved)
        while not await self._entries.swap_value(f"conversation:{key}", version, value, self.limits.conversation_ttl):
            _, version = await self.load_saved(key)
            if version:  # Otherwise the entry expired while it was held.
                raise UnavailableError("Another task changed the conversation while this server had no lease on it")

    async def confirm_write(self, key: str, write_key: str) -> None:
        """Remove `write_key` from the unconfirmed keys."""
        saved, version = await self.load_saved(key)
        if write_key in saved.unconfirmed_keys:
            saved.unconfirmed_keys.remove(write_key)
            await self.store_saved(key, version, saved)

    async def join_transcript(self, key: str, task: Task) -> str:
        """Add `task` to the transcript, and return the JSON array of the other tasks' messages, oldest first.

        If its server dies before `update_exchange`, later tasks therefore know to read its log.
        """
        own_exchange = build_exchange(task)
        exchanges = await self._update_transcript(key, lambda old: old | {task.id: old.get(task.id, own_exchange)})
        exchanges = [exchange for exchange in exchanges if exchange.task_id != task.id]
        for exchange in [exchange for exchange in exchanges if not exchange.is_final][-_MAX_REFRESHED_TASKS:]:
            with suppress(TaskNotFoundError):
                snapshot, _ = await self._event_log.load_snapshot(exchange.task_id, None)
                exchange.messages = build_exchange(snapshot.task).messages
        arrays = [bytes(exchange.messages)[1:-1] for exchange in self._trim_transcript(exchanges)]
        return (b"[%b]" % b",".join(filter(None, arrays))).decode()

    async def update_exchange(self, key: str, task: Task) -> None:
        """Store the messages of `task`, unless it has been deleted from the transcript."""
        change = {task.id: build_exchange(task)}
        await self._update_transcript(
            key, lambda old: old | change if task.id in old and not old[task.id].is_final else old
        )

    async def clear_transcript(self, key: str, kept_task_id: str = "") -> None:
        await self._update_transcript(key, lambda old: {kept_task_id: old[kept_task_id]} if kept_task_id in old else {})

    async def delete_conversation(self, key: str) -> None:
        ticket = self.locks.create_ticket(key)
        try:
            await self.locks.acquire_lock(ticket)
            await self.clear_transcript(key)
            await self._entries.update_value(f"conversation:{key}", lambda _: b"", 0)
        finally:
            await self.locks.release_lock(ticket)

    async def _update_transcript(
        self, key: str, update: Callable[[dict[str, Exchange]], dict[str, Exchange]]
    ) -> list[Exchange]:
        """Apply `update` to the exchanges by task id, and return the result."""
        exchanges: list[Exchange] = []

        def update_value(value: bytes) -> bytes:
            updated = update({exchange.task_id: exchange for exchange in _decode_transcript(value)})
            exchanges[:] = self._trim_transcript(list(updated.values()))
            return jsontext.encode(exchanges) if exchanges else b""

        await self._entries.update_value(f"transcript:{key}", update_value, self.limits.conversation_ttl)
        return exchanges

    def _trim_transcript(self, exchanges: list[Exchange]) -> list[Exchange]:
        """Return the newest exchanges that fit max_conversation_size. One that cannot fit alone is skipped."""
        max_size = self.limits.max_conversation_size
        capacity = max_size
        kept = []
        for exchange in reversed(exchanges):
            if len(exchange.messages) <= max_size:
                capacity -= len(exchange.messages)
                if capacity < 0:
                    break
                kept.append(exchange)
        return kept[::-1]


def build_exchange(task: Task) -> Exchange:
    """Return a task's messages, with its artifacts as one answer. The reason for a failure is no answer."""
    messages = list(task.history)
    last_word = [messages.pop()] if messages and messages[-1].role is Role.AGENT else []
    if parts := [part for artifact in task.artifacts for part in artifact.parts if not part.is_thought]:
        answer_id = f"{task.id}-answer"
        messages.append(
            Message(parts, role=Role.AGENT, message_id=answer_id, context_id=task.context_id, task_id=task.id)
        )
    if task.state not in (TaskState.FAILED, TaskState.CANCELED):
        messages += last_word
    messages = [replace(message, parts=[_omit_large_file(part) for part in message.parts]) for message in messages]
    return Exchange(task.id, task.state.terminal, msgspec.Raw(jsontext.encode(messages)))


def _omit_large_file(part: Part) -> Part:
    """One inline file would otherwise displace the whole transcript."""
    return replace(part, raw=b"") if part.raw and len(part.raw) > _MAX_INLINE_FILE_SIZE else part


def _decode_transcript(value: bytes) -> list[Exchange]:
    return msgspec.json.decode(value, type=list[Exchange]) if value else []
