"""Runs a durable skill's steps: each either returns its recorded outcome, or runs and is recorded."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from time import time
from typing import Any, NamedTuple, Protocol

from a2a_async import telemetry
from a2a_async.errors import EncodingError, ReplayMismatchError
from a2a_async.server.execution.durable import entries
from a2a_async.server.execution.durable.entries import TOP_LEVEL
from a2a_async.server.execution.durable.journal import Journal, Step
from a2a_async.server.execution.durable.matching import StepMatcher
from a2a_async.server.execution.durable.ordering import ReleaseQueue
from a2a_async.server.execution.durable.output import ReplayOutput, current_attempt
from a2a_async.server.execution.durable.results import decode_outcome, encode_error, encode_result

_CANCELLATION_MARGIN = 1.0  # seconds


class _BranchPosition(NamedTuple):
    """The indexes of the last step that an asyncio task got a result from, and of the last one that it replayed."""

    runner: StepRunner
    last_index: int = TOP_LEVEL
    last_replayed_index: int = TOP_LEVEL


_branch_position: ContextVar[_BranchPosition | None] = ContextVar("branch_position", default=None)


class StepKind(Enum):
    WORK = auto()  # A handover waits for it to finish.
    INTERRUPTIBLE = auto()  # It waits for something that another replica can wait for instead.
    WAIT = auto()  # A question or a timer: the task can be suspended while it lasts.


@dataclass(slots=True)
class StepRequest:
    """A step that the skill asks for.

    Attributes:
        function: The function whose return annotation decodes the result.
        execute: Runs the step, unless it is recorded as finished.
        duration: For a wait, the seconds after which it ends. Its deadline is recorded.
        tolerated_mismatches: How many recorded steps of this name may be unmatched when this one is new.
    """

    name: str
    digest: str
    function: Callable[..., object]
    execute: Callable[[Step], Awaitable[object]]
    kind: StepKind = StepKind.WORK
    duration: float | None = None
    tolerated_mismatches: int = 0


class StepHost(Protocol):
    """What the runner needs from the turn."""

    async def prepare_step(self) -> None:
        """Return when a step may have side effects."""

    def commit_changes(self) -> Awaitable[None]: ...

    def check_suspension(self) -> None:
        """The set of active steps has changed."""


class StepRunner:
    """Runs the steps of one call of the skill.

    Attributes:
        active_count: The number of steps that were requested and have not returned.
        working_count: The number of steps that a handover must wait for.
    """

    def __init__(self, host: StepHost, journal: Journal, output: ReplayOutput) -> None:
        self.active_count = 0
        self.working_count = 0
        self.has_new_step = False
        self.queue = ReleaseQueue(journal.finished_count)
        self._host = host
        self._journal = journal
        self._output = output
        self._matcher = StepMatcher(journal)
        self._callers: set[asyncio.Task[Any]] = set()

    @property
    def has_unclaimed_steps(self) -> bool:
        return self._matcher.has_unclaimed_steps

    async def run_step(self, request: StepRequest) -> Any:
        self._output.check_open()
        if (outer := self._output.get_attempt()).scope != TOP_LEVEL:
            raise TypeError(
                f"The step {outer.name!r} calls {request.name!r}, but a step cannot contain a step or a pause: a "
                f"replay skips everything inside a finished step. Call {outer.name!r} directly, without run_step()"
            )
        caller = asyncio.current_task()
        assert caller is not None
        self._callers.add(caller)
        self.active_count += 1
        try:
            return await self._resolve_step(request)
        finally:
            self._callers.discard(caller)
            self.active_count -= 1
            self._host.check_suspension()

    def cancel_steps(self) -> None:
        """Cancel every branch that is in a step, including those that the skill's cancellation does not reach."""
        for caller in self._callers:
            if not caller.cancelling():
                caller.cancel()

    async def _resolve_step(self, request: StepRequest) -> Any:
        release_count = self.queue.release_count
        position = _branch_position.get()
        if position is None or position.runner is not self:
            position = _BranchPosition(self)
        step = self._matcher.claim_in_branch(request.name, request.digest, position.last_index)
        if step is None or step.outcome is None:
            step = await self._find_unfinished_step(request, step, position.last_replayed_index)
        if step and step.cancel_time:  # Whatever cancelled it in the first run should do so again.
            self._host.check_suspension()
            await asyncio.sleep(step.cancel_time - step.start.time + _CANCELLATION_MARGIN)
        if step and step.outcome:
            await self.queue.wait_for_release(step.sequence, is_sequential=self._is_sequential(release_count))
            _branch_position.set(_BranchPosition(self, step.index, step.index))
            return decode_outcome(request.name, request.function, step.outcome)
        if request.kind is not StepKind.WAIT:
            await self._host.prepare_step()
        self._output.check_open()
        step = self._record_start(request, step, position.last_index)
        try:
            result, error = await self._execute_step(request, step)
            is_sequential = self._is_sequential(release_count)
            if not (is_sequential and self.queue.try_release(step.sequence)):
                await self.queue.wait_for_release(step.sequence, is_sequential=is_sequential)
        except asyncio.CancelledError:
            if self._output.is_open:
                self._journal.add_entry(entries.StepCancelled(step.index, time()))
            raise
        _branch_position.set(_BranchPosition(self, step.index, position.last_replayed_index))
        if error:
            raise error
        return result

    def _is_sequential(self, release_count: int) -> bool:
        return self.active_count == 1 and self.queue.release_count == release_count

    async def _find_unfinished_step(self, request: StepRequest, step: Step | None, after_index: int) -> Step | None:
        """Let the replay finish, and then return the record that `request` matches, or None if it is new."""
        name = request.name
        matcher = self._matcher
        if self.queue.is_replaying or (step is None and matcher.count_unclaimed(name)):
            await self.queue.wait_for_replay()
        if step is None and matcher.count_unclaimed(name):
            step = await matcher.claim_in_any_branch(name, request.digest)
        # A record that the branch has passed belongs to a call that was removed from the code.
        is_unmatched = step is None and matcher.count_unclaimed(name) > request.tolerated_mismatches
        if is_unmatched and matcher.get_last_unclaimed_index(name) > after_index:
            raise ReplayMismatchError(
                f"On replay, the step {name!r} was called with other arguments than were recorded. Compute values "
                "that vary, such as times and random numbers, in a step; after a code change, give it a new name=",
                name,
            )
        return step

    async def _execute_step(self, request: StepRequest, step: Step) -> tuple[object, Exception | None]:
        """Run a step, and return its result or exception once that is stored."""
        is_work = request.kind is StepKind.WORK
        self.working_count += is_work
        try:
            self._host.check_suspension()
            result, error = await self._call_step(request, step)
            self._output.check_open()  # The step may have suppressed its cancellation.
            error = self._record_outcome(request, step, result, error)
            await self._host.commit_changes()
        finally:
            self.working_count -= is_work
        return result, error

    def _record_start(self, request: StepRequest, step: Step | None, predecessor: int) -> Step:
        journal = self._journal
        if step is None:
            now = time()
            deadline = None if request.duration is None else now + request.duration
            start = entries.StepStarted(request.name, request.digest, predecessor, now, deadline)
            journal.add_entry(start, check_size=True)
            step = journal.steps[-1]
            step.is_claimed = True
            self.has_new_step = True
        elif request.kind is not StepKind.WAIT or step.cancel_time:
            journal.add_entry(entries.StepRestarted(step.index))
        return step

    async def _call_step(self, request: StepRequest, step: Step) -> tuple[object, Exception | None]:
        span = telemetry.start_span(f"step {request.name}", "INTERNAL")
        token = current_attempt.set(self._output.start_attempt(step.index, request.name))
        try:
            with telemetry.use_span(span):
                if span:
                    span.set_attribute("a2a.step.attempt", step.attempt_count)
                outcome: tuple[object, Exception | None] = (await request.execute(step), None)
        except Exception as error:
            outcome = (None, error)
        finally:
            attempt = self._output.get_attempt()
            current_attempt.reset(token)
        if self._output.is_open:
            self._output.finish_attempt(attempt)
        return outcome

    def _record_outcome(
        self, request: StepRequest, step: Step, result: object, error: Exception | None
    ) -> Exception | None:
        """Add the outcome to the journal, and return the exception that the step raises, if any."""
        if error is None:
            try:
                self._record_result(request, step, result)
            except EncodingError as encoding_error:
                error = encoding_error
        if error:
            self._journal.add_entry(entries.StepFinished(step.index, time(), error=encode_error(error)))
        return error

    def _record_result(self, request: StepRequest, step: Step, result: object) -> None:
        encoded, is_typed = encode_result(request.name, request.function, result)
        try:
            self._journal.add_entry(entries.StepFinished(step.index, time(), encoded, is_typed), check_size=True)
        except EncodingError as error:
            raise EncodingError(
                f"The result of the step {request.name!r} cannot be stored. {error}. Keep large data in a file or a "
                "database, and return a reference to it"
            ) from None
