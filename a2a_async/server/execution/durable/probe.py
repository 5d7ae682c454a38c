"""A dry run of a durable skill, which recovers objects that only its code has. It stores nothing and runs no step."""

import asyncio
from contextlib import suppress
from typing import Any

from a2a_async.errors import ConversionError, InvalidParamsError
from a2a_async.model import Message
from a2a_async.server.execution.children import ChildCanceller, ChildClient
from a2a_async.server.execution.durable.journal import Journal
from a2a_async.server.execution.durable.turn import DurableTurn
from a2a_async.server.execution.environment import TurnEnvironment
from a2a_async.server.execution.turn import TURN_VALUES
from a2a_async.skills.agent import Skill


async def check_answer(environment: TurnEnvironment, skill: Skill, journal: Journal, answer: Message) -> None:
    """Raise InvalidParamsError unless `answer` matches the schema of the question that `journal` waits for."""
    schema = environment.answer_schemas.take_schema(journal)
    if schema is None:
        schema = await ProbeTurn.replay_task(environment, skill, journal.buffer.head.id)
    if schema is not None:
        try:
            answer.parse_data(schema)
        except ConversionError as error:
            raise InvalidParamsError(f"The answer is invalid, so the task is still paused: {error}") from None


class ProbeTurn(DurableTurn):
    """Replays the journal until the skill blocks.

    That reveals the type that a pending question expects, and the clients, with their credentials, that the
    skill delegates with.
    """

    @classmethod
    async def replay_task(
        cls, environment: TurnEnvironment, skill: Skill, task_id: str, canceller: ChildCanceller | None = None
    ) -> Any:
        """Return the schema of the question that the task waits for, if any. `canceller` is offered each client."""
        event_log = environment.event_log
        buffer, values = await event_log.open_buffer(task_id, None, TURN_VALUES)
        probe = cls(environment, skill, await Journal.load_from_store(event_log.store, buffer), values, canceller)
        return await probe._replay_skill()

    def __init__(
        self,
        environment: TurnEnvironment,
        skill: Skill,
        journal: Journal,
        values: dict[str, bytes],
        canceller: ChildCanceller | None,
    ) -> None:
        super().__init__(environment, skill, None, journal, values)
        self.is_dry_run = True
        self.output.schedule_flush = lambda: False
        self._canceller = canceller
        self._pause = journal.pause
        self._blocked_steps: set[asyncio.Future[None]] = set()
        self._cancelling_count = 0
        self._blocked = asyncio.Event()

    async def prepare_step(self) -> None:
        await self._block_step()

    def commit_changes(self) -> asyncio.Future[None]:
        return self._block_step()

    def check_suspension(self) -> None:
        if self.runtime:
            self.runtime.steps.queue.call_when_idle(self._suspend_if_blocked)

    async def register_client(self, client: ChildClient) -> None:
        if self._canceller:
            self._cancelling_count += 1
            await self._canceller.cancel_with_client(client)
            self._cancelling_count -= 1
            self.check_suspension()

    def _block_step(self) -> asyncio.Future[None]:
        """Return a future that never completes."""
        future: asyncio.Future[None] = asyncio.Future()
        self._blocked_steps.add(future)
        future.add_done_callback(self._blocked_steps.discard)
        self.check_suspension()
        return future

    def _suspend_if_blocked(self) -> None:
        if (runtime := self.runtime) and not self._cancelling_count:
            blocked_count = len(runtime.waits) + len(self._blocked_steps)
            if 0 < runtime.steps.active_count == blocked_count:
                self._blocked.set()

    async def _replay_skill(self) -> Any:
        self._task = self.environment.tasks.start_task(self._run_until_blocked())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._blocked.wait(), self.buffer.limits.request_timeout)
            waits = self.runtime.waits if self.runtime else {}
            question = waits.get(self.journal.steps[self._pause.index]) if self._pause else None
            return question.schema if question else None
        finally:
            self.interrupt_skill()

    async def _run_until_blocked(self) -> None:
        try:
            with suppress(Exception, SystemExit):  # The real turn reports it.
                await self.skill.run(self._create_context())
        finally:
            self._blocked.set()
