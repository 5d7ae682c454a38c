"""The TaskRuntime of ordinary and direct skills, which a durable skill's runtime extends."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NoReturn

from a2a_async import jsontext
from a2a_async.file_source import FileSource
from a2a_async.model import Message, Part, Task, TaskState, generate_id
from a2a_async.server.execution.conversations.session import ConversationSession
from a2a_async.server.execution.environment import TurnEnvironment
from a2a_async.skills.context import TurnRequest
from a2a_async.skills.conversations import Conversation
from a2a_async.skills.steps import DelegateCall, StepCall
lazy from a2a_async.server.execution.delegation import Delegation

if TYPE_CHECKING:
    from a2a_async.server.execution.turn import Turn


class BaseRuntime:
    """The runtime of a direct skill, which has no task.

    Attributes:
        turn: The turn that runs the skill, unless it is direct.
        conversation: The skill's use of its conversation, once it has opened it.
        generation: In a durable skill, the task's version before this turn, which orders its turns. Otherwise 0.
        is_finished: Whether the turn's call of the skill is over.
    """

    durable = False
    generation = 0
    is_finished = False
    turn: Turn | None = None
    conversation: ConversationSession | None = None

    def __init__(self, environment: TurnEnvironment, scope: str, request: TurnRequest) -> None:
        self.environment = environment
        self.scope = scope
        self.caller = request.caller
        self.message = request.message
        self._agent_url = request.agent_url

    @property
    def step_key(self) -> str | None:
        return None

    def derive_call_key(self, *identity: object) -> str:
        """Return an idempotency key. In a step, the nth call with this `identity` gets the same in each attempt."""
        return generate_id()

    def get_sent_child(self, key: str) -> str | None:
        """Return the id of the child that the step sent `key` to: empty if unknown, and None if it was never sent."""
        return None

    def record_send(self, key: str, child_id: str) -> None:
        """Record what `get_sent_child` returns."""

    def record_child_failure(self, key: str) -> None:
        """The child failed or was canceled, so a retry of the step needs another."""

    def has_recorded_write(self, key: str) -> bool:
        """Return whether an attempt of the current step has called `record_write` with `key`."""
        return False

    async def record_write(self, key: str) -> None:
        """Store in the journal that the current step has applied the write with the idempotency key `key`."""

    def defer_handover(self) -> AbstractContextManager[None]:
        """Within the block, a handover waits as it does for a step."""
        return nullcontext()

    async def record_call[T](
        self, name: str, args: Sequence[object], function: Callable[[], Awaitable[T]], *, interruptible: bool = False
    ) -> T:
        return await function()

    async def run_step(self, call: StepCall) -> Any:
        _reject_call(f"run_step({call.name})")

    async def request_answer(self, state: TaskState, content: object, schema: Any, timeout: float | None) -> Any:
        _reject_call("request_auth()" if state is TaskState.AUTH_REQUIRED else "request_input()")

    async def sleep(self, seconds: float) -> None:
        _reject_call("sleep()")

    async def delegate(self, call: DelegateCall) -> Task:
        return await Delegation(self, call).run_child()

    def open_conversation(self) -> AbstractAsyncContextManager[Conversation]:
        self.conversation = self.conversation or ConversationSession(self)
        return self.conversation

    async def store_file(self, source: FileSource) -> Part:
        if not self.message.task_id:
            raise RuntimeError("A direct skill has no task to add a file to; return its bytes")
        return await self.environment.files.store_output(self.scope, self.message.task_id, self._agent_url, source)

    def read_stored_file(self, url: str) -> AsyncGenerator[bytes]:
        return self.environment.files.read_stored_file(self.scope, url)

    def get_new_messages(self) -> list[Message]:
        _reject_steering()

    async def wait_for_message(self, timeout: float | None) -> Message:
        _reject_steering()


class TurnRuntime(BaseRuntime):
    """The runtime of a skill that has a task."""

    turn: Turn

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn.environment, turn.buffer.head.scope, turn.request)
        self.turn = turn

    def get_new_messages(self) -> list[Message]:
        self._check_steerable()
        return self.take_messages(None)

    async def wait_for_message(self, timeout: float | None) -> Message:
        self._check_steerable()
        await self._wait_for_unread_message(timeout)
        return self.take_messages(1)[0]

    def finish_call(self) -> None:
        """The skill's call is over."""
        self.is_finished = True
        if self.conversation:
            self.conversation.finish_turn(self.turn.get_stored_task())

    def take_messages(self, max_count: int | None) -> list[Message]:
        indexes = self.turn.unread_indexes[:max_count]
        del self.turn.unread_indexes[:max_count]
        return [self.get_message(index) for index in indexes]

    def get_message(self, index: int) -> Message:
        """Return a copy of the message at `index` in the history."""
        return jsontext.deep_copy(self.turn.buffer.task.history[index], Message)

    async def _wait_for_unread_message(self, timeout: float | None) -> None:
        async with asyncio.timeout(timeout):
            while not self.turn.unread_indexes:
                await self.turn.wait_for_change()

    def _check_steerable(self) -> None:
        if not self.turn.skill.steerable:
            _reject_steering()
        self.turn.output.check_open()


def _reject_call(call: str) -> NoReturn:
    raise TypeError(f"task.{call} requires a durable skill; register this one with @agent.skill(durable=True)")


def _reject_steering() -> NoReturn:
    raise TypeError("Only a skill with @agent.skill(steerable=True) receives messages while it runs")
