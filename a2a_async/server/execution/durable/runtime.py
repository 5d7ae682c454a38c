"""The TaskRuntime of a durable skill: steps, questions, timers and steering messages."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from math import inf
from time import time
from typing import TYPE_CHECKING, Any

from a2a_async.errors import ConversionError, StepInterruptedError
from a2a_async.model import Message, TaskState, to_parts
from a2a_async.server.execution.durable import entries
from a2a_async.server.execution.durable.entries import TOP_LEVEL
from a2a_async.server.execution.durable.journal import Step
from a2a_async.server.execution.durable.output import current_attempt
from a2a_async.server.execution.durable.results import compute_digest
from a2a_async.server.execution.durable.steps import StepKind, StepRequest, StepRunner
from a2a_async.server.execution.runtime import TurnRuntime
from a2a_async.skills.steps import StepCall
lazy from a2a_async.client.retry import Backoff, Retry

if TYPE_CHECKING:
    from a2a_async.server.execution.durable.turn import DurableTurn

# A question that is reworded or inserted under a running task is asked anew. One that differs on every replay is a bug.
_TOLERATED_QUESTION_CHANGES = 2


@dataclass(slots=True)
class Question:
    state: TaskState
    content: object
    schema: Any


class DurableRuntime(TurnRuntime):
    """Serves one call of the skill from the top.

    Attributes:
        waits: The active timers and, with their Question, questions, in the order in which they were requested.
    """

    durable = True
    turn: DurableTurn

    def __init__(self, turn: DurableTurn) -> None:
        super().__init__(turn)
        self.generation = turn.initial_version
        self.steps = StepRunner(turn, turn.journal, turn.output)
        self.waits: dict[Step, Question | None] = {}
        self._journal = turn.journal
        self._output = turn.output
        self._message_call_count = 0

    @property
    def current_step(self) -> Step | None:
        scope = self._output.get_attempt().scope
        return None if scope == TOP_LEVEL else self._journal.steps[scope]

    @property
    def step_key(self) -> str | None:
        """It does not depend on the step's index, which is lost if the process crashes before the next append."""
        if (step := self.current_step) is None:
            return None
        identity = (self._journal.buffer.head.id, step.start.name, step.start.digest, step.occurrence)
        return sha256(repr(identity).encode()).hexdigest()[:32]

    def derive_call_key(self, *identity: object) -> str:
        attempt = self._output.get_attempt()
        earlier = self._journal.outputs.get(attempt.scope)
        digest = compute_digest(*identity)
        while True:
            count = attempt.call_counts.get(digest, 0) + 1
            attempt.call_counts[digest] = count
            key = f"{self.step_key}-{digest}-{count}"
            if not (earlier and key in earlier.retired_keys):
                return key

    def get_sent_child(self, key: str) -> str | None:
        earlier = self._journal.outputs.get(self._output.get_attempt().scope)
        return earlier.child_ids.get(key) if earlier else None

    def record_send(self, key: str, child_id: str) -> None:
        self._journal.add_entry(entries.ChildCalled(self._output.get_attempt().scope, key, child_id))

    def record_child_failure(self, key: str) -> None:
        if self._output.is_open and (step := self.current_step):
            self._journal.add_entry(entries.ChildFailed(step.index, key))

    def has_recorded_write(self, key: str) -> bool:
        earlier = self._journal.outputs.get(self._output.get_attempt().scope)
        return earlier is not None and key in earlier.write_keys

    async def record_write(self, key: str) -> None:
        self._output.check_open()
        self._journal.add_entry(entries.WriteApplied(self._output.get_attempt().scope, key))
        await self.turn.commit_changes()

    def defer_handover(self) -> AbstractContextManager[None]:
        return self._adjust_working_count(1)

    async def run_step(self, call: StepCall) -> Any:
        execute = partial(self._execute_call, call)
        return await self.steps.run_step(StepRequest(call.name, compute_digest(*call.all_args), call.function, execute))

    async def record_call[T](
        self, name: str, args: Sequence[object], function: Callable[[], Awaitable[T]], *, interruptible: bool = False
    ) -> T:
        if self.current_step:
            return await function()
        kind = StepKind.INTERRUPTIBLE if interruptible else StepKind.WORK
        request = StepRequest(name, compute_digest(*args), function, lambda _: function(), kind)
        result: T = await self.steps.run_step(request)
        return result

    async def request_answer(self, state: TaskState, content: object, schema: Any, timeout: float | None) -> Any:
        name = "request_auth" if state is TaskState.AUTH_REQUIRED else "request_input"
        execute = partial(self._wait_for_deadline, Question(state, content, schema))
        digest = compute_digest(to_parts(content))
        request = StepRequest(name, digest, execute, execute, StepKind.WAIT, timeout, _TOLERATED_QUESTION_CHANGES)
        while True:
            try:
                index = await self.steps.run_step(request)
            except TimeoutError:
                self._output.turn_number += 1
                raise
            self._output.turn_number += 1
            answer = self.get_message(index)
            if schema is None:
                return answer
            with suppress(ConversionError):  # The schema has changed since the answer was accepted: ask again.
                return answer.parse_data(schema)

    async def sleep(self, seconds: float) -> None:
        execute = partial(self._wait_for_deadline, None)
        duration = min(seconds, self.environment.max_sleep)
        await self.steps.run_step(StepRequest("sleep", "", execute, execute, StepKind.WAIT, duration))

    async def wait_for_message(self, timeout: float | None) -> Message:
        """The step takes no message itself, as the skill may cancel it while its outcome is being stored."""
        if self.current_step:
            return await super().wait_for_message(timeout)
        self._check_steerable()

        async def wait_in_step(step: Step) -> int:
            await self._wait_for_unread_message(timeout)
            return step.index

        request = StepRequest("wait_for_message", "", wait_in_step, wait_in_step, StepKind.INTERRUPTIBLE)
        while True:
            step = self._journal.steps[await self.steps.run_step(request)]
            if step.taken_indexes is None:
                self._journal.add_entry(entries.MessagesRead(step.index, 0, self._journal.unread_indexes[:1]))
            if step.taken_indexes:  # Otherwise a concurrent branch took the message.
                return self.get_message(step.taken_indexes[0])

    def finish_call(self) -> None:
        self.steps.cancel_steps()
        super().finish_call()

    def take_messages(self, max_count: int | None) -> list[Message]:
        journal = self._journal
        scope = self._output.get_attempt().scope
        if scope == TOP_LEVEL:
            self._message_call_count += 1
            if self._message_call_count in journal.top_level_reads or self._is_replaying_reads():
                return [self.get_message(index) for index in journal.top_level_reads.get(self._message_call_count, ())]
        if indexes := journal.unread_indexes[:max_count]:
            journal.add_entry(entries.MessagesRead(scope, self._message_call_count, indexes))
        return [self.get_message(index) for index in indexes]

    def _is_replaying_reads(self) -> bool:
        """Return whether an earlier run got past this call of `get_new_messages`, which therefore returned nothing."""
        if self._message_call_count < next(reversed(self._journal.top_level_reads), 0):
            return True
        return self.steps.has_unclaimed_steps and not self.steps.has_new_step

    async def _execute_call(self, call: StepCall, step: Step) -> object:
        if call.at_most_once:
            await self._guard_single_attempt(step)
        backoff = Backoff(_to_step_policy(call.retry), step.failure_count) if call.retry else None
        while True:
            try:
                return await call.run_attempt()
            except Exception as error:
                if backoff is None or (delay := backoff.record_failure(error)) is None:
                    raise
                self._output.check_open()
                self._journal.add_entry(entries.StepRestarted(step.index, type(error).__name__))
            current_attempt.set(self._output.start_attempt(step.index, call.name))
            await self.turn.commit_changes()
            await self._wait_between_attempts(delay)

    async def _guard_single_attempt(self, step: Step) -> None:
        if step.attempt_count > 1:
            name = step.start.name
            raise StepInterruptedError(
                f"The step {name!r} was interrupted, and has at_most_once=True, so it is not run again. It may or may "
                "not have taken effect; catch StepInterruptedError to check",
                name,
            )
        await self.turn.commit_changes()

    async def _wait_between_attempts(self, delay: float) -> None:
        with self._adjust_working_count(-1):  # A handover need not wait for the backoff delay.
            await asyncio.sleep(delay)
            await self.turn.prepare_step()

    @contextmanager
    def _adjust_working_count(self, change: int) -> Iterator[None]:
        self.steps.working_count += change
        self.turn.check_suspension()
        try:
            yield
        finally:
            self.steps.working_count -= change
            self.turn.check_suspension()

    async def _wait_for_deadline(self, question: Question | None, step: Step) -> None:
        """An answer never arrives here: the task pauses, and the turn that the answer starts replays it."""
        deadline = step.start.deadline
        self.waits[step] = question
        try:
            self.turn.check_suspension()
            self._output.schedule_flush()
            await (asyncio.Future() if deadline is None else asyncio.sleep(max(deadline - time(), 0)))
        finally:
            del self.waits[step]
        if question:
            raise TimeoutError(f"{step.start.name}() received no answer within its timeout")


def _to_step_policy(setting: Retry | int) -> Retry:
    """A step may take longer than the default `patience`, which must not cut short a given number of retries."""
    default = Retry()
    policy = setting if isinstance(setting, Retry) else default if setting is True else Retry(attempts=setting)
    has_count_only = policy.attempts is not None and policy.patience == default.patience
    return replace(policy, patience=inf) if has_count_only else policy
