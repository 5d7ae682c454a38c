"""One skill call's use of its conversation: the blocks of `task.open_conversation()`."""

import asyncio
from collections.abc import Awaitable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from a2a_async.concurrency import log_failure
from a2a_async.errors import EncodingError
from a2a_async.model import Message, Task, TaskState, TaskStatus, generate_id
from a2a_async.model.stored_values import decode_mapping, encode_mapping
from a2a_async.server.execution.conversations.lock import Ticket, is_task_continuing
from a2a_async.server.execution.conversations.store import SavedValues
from a2a_async.skills.conversations import Conversation

if TYPE_CHECKING:
    from a2a_async.server.execution.runtime import BaseRuntime

_MISSING = object()


class ConversationSession:
    """A reentrant async context manager. In a durable skill, opening and closing the outermost block are steps.

    A replay sees the recorded conversation, so the lock of such a block outlives a crash or a handover, and the next
    step takes it over. A pause releases it. Other tasks may then change the saved values, so this task's changes are
    merged into theirs.
    """

    def __init__(self, runtime: BaseRuntime) -> None:
        message = runtime.message
        self._runtime = runtime
        self._conversations = runtime.environment.conversations
        self._task_id = message.task_id or generate_id()  # A direct skill has no task.
        self._key = self._conversations.derive_key(
            runtime.scope, message.context_id or "", is_authenticated=runtime.caller is not None, task_id=self._task_id
        )
        self._depth = 0
        self._entry_lock = asyncio.Lock()
        self._ticket_lock = asyncio.Lock()
        self._ticket: Ticket | None = None
        self._may_inherit_lock = False  # Set by a replayed block, until the next step.
        self._is_recorded = False  # A block inside a step is not: it starts again with the step.
        self._is_handed_over = False
        self._turn_finished = asyncio.Event()
        self._conversation: Conversation | None = None
        self._initial_data = ""
        self._latest: tuple[SavedValues, str] | None = None  # as loaded under the current ticket, with its version

    async def __aenter__(self) -> Conversation:
        async with self._entry_lock:
            if self._conversation is None:
                self._conversation = await self._open_conversation()
            self._depth += 1
            return self._conversation

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        async with self._entry_lock:
            conversation = self._conversation
            if self._depth or conversation is None:
                return
            try:
                if error_type is None:
                    await self._runtime.record_call("close_conversation", (), partial(self._store_saved, conversation))
            finally:
                self._conversation = None
                self._start_job(self._release_after_block())

    async def restore_lock(self) -> None:
        """After a replay, hold the lock if a block is open, and otherwise release what an earlier owner left."""
        if self._conversation:
            await self._acquire_lock()
        elif self._may_inherit_lock:
            self._may_inherit_lock = False
            await self._conversations.locks.release_inherited_lock(self._key, self._task_id, self._runtime.generation)

    def finish_turn(self, task: Task) -> None:
        if (turn := self._runtime.turn) and not turn.output.is_open:
            self._is_handed_over = is_task_continuing(task.state, turn.buffer.wake_time)
        self._turn_finished.set()
        self._start_job(self._store_exchange(task, self._take_ticket()))

    async def finish_direct_call(self, answer: Message | None) -> None:
        task = self._build_direct_task(TaskState.COMPLETED, answer)
        await asyncio.wait([self._start_job(self._store_exchange(task, self._take_ticket()))])

    async def _open_conversation(self) -> Conversation:
        self._is_recorded = self._runtime.durable and self._runtime.step_key is None
        try:
            self._initial_data, messages = await self._runtime.record_call(
                "open_conversation", (), self._load_conversation, interruptible=True
            )
        except BaseException:
            self._start_job(self._release_after_block())
            raise
        self._may_inherit_lock = self._ticket is None
        return Conversation(
            key=self._key,
            messages=msgspec.json.decode(messages, type=list[Message]),
            saved=decode_mapping(self._initial_data.encode()),
            max_size=self._conversations.limits.max_conversation_size,
        )

    async def _load_conversation(self) -> tuple[str, str]:
        await self._acquire_lock()
        latest = await self._conversations.load_saved(self._key)
        self._latest = latest
        turn = self._runtime.turn
        task = turn.get_stored_task() if turn else self._build_direct_task(TaskState.WORKING, None)
        return latest[0].data, await self._conversations.join_transcript(self._key, task)

    async def _acquire_lock(self) -> None:
        locks = self._conversations.locks
        async with self._ticket_lock:
            if self._ticket is None:
                task_id = self._task_id if self._runtime.durable else ""
                ticket = locks.create_ticket(
                    self._key, task_id, self._runtime.generation, outlives_process=self._is_recorded
                )
                try:
                    await locks.acquire_lock(ticket)
                except BaseException:
                    self._start_job(self._release_ticket(ticket))
                    raise
                self._ticket = ticket
                self._may_inherit_lock = False
                self._latest = None

    async def _store_saved(self, conversation: Conversation) -> None:
        """In a step, the write's key is stored with the values until the journal has it, so it is applied once."""
        await self._acquire_lock()
        runtime = self._runtime
        latest, version = self._latest or await self._conversations.load_saved(self._key)
        write_keys = [runtime.derive_call_key("conversation")] if runtime.step_key else []
        if not any(key in latest.unconfirmed_keys or runtime.has_recorded_write(key) for key in write_keys):
            data = self._encode_saved(conversation, latest.data)
            if conversation.is_cleared:
                await self._conversations.clear_transcript(self._key, self._task_id)
            if not (data or latest.data):
                return
            saved = SavedValues(data, latest.unconfirmed_keys + write_keys)
            await self._conversations.store_saved(self._key, version, saved)
        for key in write_keys:
            await runtime.record_write(key)
            await self._conversations.confirm_write(self._key, key)

    def _encode_saved(self, conversation: Conversation, latest_data: str) -> str:
        saved = conversation.saved
        if latest_data != self._initial_data and not conversation.is_cleared:
            initial = decode_mapping(self._initial_data.encode())
            saved = _merge_changes(initial, saved, decode_mapping(latest_data.encode()))
        data = encode_mapping(saved, "conversation.saved")
        if len(data) > conversation.max_size:
            raise EncodingError(f"conversation.saved exceeds max_conversation_size ({conversation.max_size} bytes)")
        return data.decode()

    async def _release_after_block(self) -> None:
        turn = self._runtime.turn
        if turn and not (turn.output.is_open or self._runtime.is_finished):
            return  # The skill returned straight after the block. The next holder must see its answer.
        has_new_block = self._conversation or self._entry_lock.locked()
        if not has_new_block and (ticket := self._take_ticket()):
            await self._release_ticket(ticket)

    async def _store_exchange(self, task: Task, ticket: Ticket | None) -> None:
        await log_failure(self._conversations.update_exchange(self._key, task))
        if ticket:
            await self._release_ticket(ticket)

    async def _release_ticket(self, ticket: Ticket) -> None:
        turn = self._runtime.turn
        if turn and not ticket.process_id and not turn.output.is_open:
            await self._turn_finished.wait()
            if self._is_handed_over:
                self._conversations.locks.hand_over_ticket(ticket)
                return
        await self._conversations.locks.release_lock(ticket)

    def _take_ticket(self) -> Ticket | None:
        ticket = self._ticket
        self._ticket = None
        return ticket

    def _build_direct_task(self, state: TaskState, answer: Message | None) -> Task:
        history = [self._runtime.message, *([answer] if answer else [])]
        return Task(id=self._task_id, status=TaskStatus(state), history=history)

    def _start_job(self, job: Awaitable[None]) -> asyncio.Task[None]:
        return self._runtime.environment.tasks.start_task(log_failure(job), Context())


def _merge_changes(initial: Any, ours: Any, theirs: Any) -> Any:
    """Apply the changes from `initial` to `ours` to `theirs`: by key in a dict, and appended items in a list."""
    if ours == initial:
        return theirs
    if isinstance(ours, dict) and isinstance(theirs, dict):
        base = initial if isinstance(initial, dict) else {}
        merged = {
            key: _merge_changes(base.get(key, _MISSING), ours.get(key, _MISSING), theirs.get(key, _MISSING))
            for key in theirs | ours
        }
        return {key: value for key, value in merged.items() if value is not _MISSING}
    prefix = [] if initial is _MISSING else initial
    if all(isinstance(value, list) for value in (prefix, ours, theirs)) and ours[: len(prefix)] == prefix:
        return theirs + ours[len(prefix) :]
    return ours
