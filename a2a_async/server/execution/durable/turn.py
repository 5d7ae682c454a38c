"""A turn of a durable skill: it replays the journal, and can suspend the task or hand it over."""

import asyncio
from time import time

from msgspec.structs import replace

from a2a_async import jsontext, telemetry
from a2a_async.model import Message, TaskState
from a2a_async.server.execution.durable import entries
from a2a_async.server.execution.durable.journal import Journal, Step
from a2a_async.server.execution.durable.output import ReplayOutput
from a2a_async.server.execution.durable.runtime import DurableRuntime, Question
from a2a_async.server.execution.environment import TurnEnvironment
from a2a_async.server.execution.steering import OwnerChangedError
from a2a_async.server.execution.turn import Turn
from a2a_async.skills.agent import Skill
from a2a_async.skills.context import TaskContext, TurnRequest
from a2a_async.skills.questions import attach_answer_schema
from a2a_async.stores import StaleWriteError

# A shorter sleep keeps its coroutine. The bound grows with the journal, so that replays stay a small share of the time.
_MIN_SUSPENDED_SLEEP = 1.0
_SLEEP_PER_RECORDED_STEP = 0.001


class DurableTurn(Turn):
    """Starts from a new message, given as `request`, or else from a recovery that is pending in the journal."""

    output: ReplayOutput
    runtime: DurableRuntime | None

    def __init__(
        self,
        environment: TurnEnvironment,
        skill: Skill,
        request: TurnRequest | None,
        journal: Journal,
        values: dict[str, bytes],
    ) -> None:
        super().__init__(environment, skill, request or journal.call.request, journal.buffer, values)
        self.journal = journal
        self.initial_version = journal.buffer.head.version
        self.output = ReplayOutput(journal, self.writer, skill.card.id)
        self.unread_indexes = journal.unread_indexes
        self._has_new_message = request is not None
        self._is_handing_over = False

    async def start(self, *, respond_early: bool) -> None:
        is_steering = self._has_new_message and self.buffer.head.state is TaskState.WORKING
        try:
            await super().start(respond_early=respond_early)
        except StaleWriteError:
            if is_steering:  # Another message or a timer woke the task first, so it may still accept this one.
                raise OwnerChangedError(self.task_id) from None
            raise

    async def prepare_step(self) -> None:
        if self.runtime and self.runtime.conversation:
            self.check_suspension()
            await self.runtime.conversation.restore_lock()
        if self._is_handing_over:
            self.check_suspension()
            await asyncio.Future()  # The next owner runs the step.
        # After a long freeze, another replica may be running this very step.
        while self.output.is_open and time() - self.lease_time > self.buffer.limits.lease * 0.9:
            await self.environment.confirm_lease(self)

    def commit_changes(self) -> asyncio.Future[None]:
        return self.writer.commit_changes()

    def check_suspension(self) -> None:
        if self.runtime and (self.runtime.waits or self._is_handing_over):
            self.runtime.steps.queue.call_when_idle(self._suspend_if_blocked)

    def request_handover(self) -> None:
        """Start no more steps, and hand the task over when the running ones have finished."""
        self._is_handing_over = True
        self.check_suspension()

    def abandon_task(self) -> None:
        self._release_task(time())

    def interrupt_skill(self) -> bool:
        was_open = super().interrupt_skill()
        if self.runtime:
            self.runtime.steps.cancel_steps()
        return was_open

    def _suspend_if_blocked(self) -> None:
        runtime = self.runtime
        if runtime is None or not self.output.is_open or not runtime.steps.active_count:
            return
        if len(runtime.waits) == runtime.steps.active_count:
            self._suspend_task(runtime.waits)
        elif self._is_handing_over and not runtime.steps.working_count:
            self._release_task(time())

    def _suspend_task(self, waits: dict[Step, Question | None]) -> None:
        wake_time = min((step.start.deadline for step in waits if step.start.deadline is not None), default=0.0)
        for step, question in waits.items():
            if question:
                return self._pause_task(step, question, wake_time)
        min_duration = _MIN_SUSPENDED_SLEEP + _SLEEP_PER_RECORDED_STEP * len(self.journal.steps)
        if self._is_handing_over or wake_time - time() > min_duration:
            self._release_task(wake_time)
        return None

    def _pause_task(self, step: Step, question: Question, wake_time: float) -> None:
        try:
            self.output.finish_artifacts()
            self.buffer.set_state(question.state, attach_answer_schema(question.content, question.schema))
        except Exception as error:
            self._log_failure(error)
            self._fail_task(error)
        else:
            self.journal.add_entry(entries.TaskPaused(step.index, question.schema is not None))
            if question.schema is not None:
                self.environment.answer_schemas.add_schema(self.journal, question.schema)
            self.buffer.wake_time = wake_time
            if wake_time:  # The timer must not be lost with an expired task.
                self.buffer.expiry_start = wake_time
        self.interrupt_skill()
        self.writer.start_flush()

    def _release_task(self, wake_time: float) -> None:
        """Give up the ownership of the task, which stays working and is due at `wake_time`."""
        if self.interrupt_skill():
            self.buffer.wake_time = wake_time
            self.buffer.releases_task = True
            self.writer.start_flush()

    def _prepare_acceptance(self) -> None:
        super()._prepare_acceptance()
        if not self._has_new_message:
            return
        journal = self.journal
        index = len(self.buffer.task.history) - 1
        if journal.pause:
            journal.add_entry(entries.StepFinished(journal.pause.index, time(), index))
        elif self.buffer.head.state is TaskState.WORKING:
            self._add_unread_message(index)
        else:
            self._record_call(self.request, index)

    def _add_unread_message(self, index: int) -> None:
        self.journal.add_entry(entries.MessageReceived(index))

    def _select_next_message(self) -> None:
        self._record_call(self.journal.call.request, self.unread_indexes[0])

    def _record_call(self, request: TurnRequest, message_index: int) -> None:
        trace_context: dict[str, str] = {}
        telemetry.inject_context(trace_context)
        # The log already has the message and, for the first one, the metadata.
        stored_request = replace(request, message=Message([]), metadata=request.metadata if message_index else None)
        turn_number = self.output.count_user_messages()
        self.journal.add_entry(entries.SkillCalled(stored_request, message_index, turn_number, trace_context))

    def _create_context(self) -> TaskContext:
        call = self.journal.call
        task = self.buffer.task
        request = replace(call.request, message=task.history[call.message_index])
        request.metadata = request.metadata or task.metadata
        self.request = jsontext.deep_copy(request, TurnRequest)  # The skill may modify it.
        self.output.start_replay()
        self.runtime = DurableRuntime(self)
        return self._build_context(self.runtime)
