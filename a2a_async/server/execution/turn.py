"""One call of a skill, from storing the message that starts it to storing its outcome."""

import asyncio
import logging
from time import monotonic, time

from msgspec.structs import replace

from a2a_async import jsontext, telemetry
from a2a_async.errors import EncodingError, HTTPStatusError, InternalError, UnavailableError, UnsupportedOperationError
from a2a_async.model import Message, Snapshot, Task, TaskState
from a2a_async.model.stored_values import decode_mapping, encode_mapping
from a2a_async.server.event_log.buffer import EventBuffer
from a2a_async.server.event_log.records import EventId
from a2a_async.server.event_log.writer import BatchWriter
from a2a_async.server.execution.children import CHILDREN, Child, ChildClient, decode_children, encode_children
from a2a_async.server.execution.environment import TurnEnvironment
from a2a_async.server.execution.failures import SKILL_FAILED, describe_failure, is_rejection
from a2a_async.server.execution.output import EventOutput
from a2a_async.server.execution.runtime import TurnRuntime
from a2a_async.server.execution.watchdog import current_skill
from a2a_async.skills.agent import Skill
from a2a_async.skills.context import TaskContext, TurnRequest, to_artifact
from a2a_async.skills.outcomes import Outcome

logger = logging.getLogger(__name__)

_SAVED = "saved"

TURN_VALUES = (_SAVED, CHILDREN)
"""The names of the task's values that a turn starts with."""


class Turn:
    """Runs in its own asyncio task, so that nothing that happens to the request can leave it half started.

    Attributes:
        position: The position just after the turn's message.
        initial_snapshot: The task at that position, if the caller is answered before the turn ends.
        final_state: The inactive state that the turn has stored, once it has.
        lease_time: When the lease was last known to be granted, in seconds since the epoch.
        unread_indexes: The history indexes of the steering messages that the skill has not taken.
    """

    is_dry_run = False
    initial_snapshot: Snapshot | None = None
    final_state: TaskState | None = None

    def __init__(
        self,
        environment: TurnEnvironment,
        skill: Skill,
        request: TurnRequest,
        buffer: EventBuffer,
        values: dict[str, bytes],
    ) -> None:
        self.environment = environment
        self.skill = skill
        self.request = request
        self.buffer = buffer
        self.task_id = buffer.head.id
        self.start_time = monotonic()
        self.lease_time = time()
        self.position = buffer.position
        self.writer = BatchWriter(buffer, environment.event_log, environment.tasks, self._finish_turn)
        self.output = EventOutput(buffer, self.writer)
        self.runtime: TurnRuntime | None = None
        self.children = decode_children(values.get(CHILDREN, b""))
        self.unread_indexes: list[int] = []
        self._saved = values.get(_SAVED, b"")
        self._task: asyncio.Task[None] | None = None
        self._accept_error: BaseException | None = None
        self._is_acknowledged = False
        self._is_done = False
        self._is_stored = False
        self._change: asyncio.Event | None = None  # It exists only while a coroutine waits for the turn.
        self._received: dict[str, tuple[Message, EventId]] = {}  # by message id
        buffer.needs_cleanup = bool(self.children)

    async def start(self, *, respond_early: bool) -> None:
        """Start the turn. Return when its message is stored if `respond_early`, or else when the turn is over.

        Raises:
            StaleWriteError: Another writer changed the task first.
            UnavailableError: The store is down, or the server is stopping.
        """
        if respond_early:
            self.initial_snapshot = self.buffer.reducer.copy_snapshot()
        run = self._run_traced_turn if telemetry.is_tracing() else self._run_turn
        self.environment.tasks.start_task(run(), eager_start=True)
        while not (self._is_acknowledged or self._is_done):
            await self.wait_for_change()
        if self._accept_error:
            raise self._accept_error

    async def wait_for_result(self) -> Snapshot | None:
        """Wait until the turn is over. Returns the task, or None if this turn did not make it inactive."""
        while not self._is_done:
            await self.wait_for_change()
        if self.final_state is None:
            return None
        # The next turn of a paused task may reuse the reducer.
        return self.buffer.reducer.merge_chunks() if self.final_state.terminal else self.buffer.reducer.copy_snapshot()

    def get_stored_task(self) -> Task:
        """Return the task as this turn has it, but still working unless the store has recorded the turn's end."""
        task = self.buffer.reducer.copy_snapshot().task
        return task if self._is_stored else replace(task, status=replace(task.status, state=TaskState.WORKING))

    def stop(self, state: TaskState, reason: str | None = None) -> None:
        """End the task now, however the skill handles its cancellation. Does nothing if the turn is over."""
        if self.interrupt_skill():
            self.buffer.set_state(state, reason)
            self.writer.start_flush()

    def request_handover(self) -> None:
        """The server has begun to stop. An ordinary skill cannot be handed over, so it continues."""

    def abandon_task(self) -> None:
        """The server's grace period is over."""
        logger.warning("Task %s has failed, as the server is shutting down", self.task_id)
        self.stop(TaskState.FAILED, "The server shut down before the task finished")

    def interrupt_skill(self) -> bool:
        """Close the output and cancel the skill. Returns False if the output was already closed."""
        if not self.output.is_open:
            return False
        self.output.is_open = False
        self.output.is_stopped = True
        if self._task:
            self._task.cancel()
        return True

    def set_children(self, children: list[Child]) -> None:
        self.children = children
        self.buffer.values[CHILDREN] = encode_children(children)
        self.buffer.needs_cleanup = bool(children)

    async def register_client(self, client: ChildClient) -> None:
        """The skill is about to delegate with `client`."""
        self.environment.child_clients.remember_client(self.task_id, client)

    async def receive_message(self, message: Message) -> EventId:
        """Store a steering message for the skill, and return the id of its event. A repeat is not stored again."""
        earlier_message, event_id = self._received.get(message.message_id, (None, None))
        if event_id is None or earlier_message != message:
            event_id = self._buffer_message(message)
        commit = self.writer.commit_changes()
        await asyncio.wait([commit])
        if commit.cancelled() and not self._is_stored:
            raise InternalError("The task's turn was stopped. The task's history shows if it has the message")
        return event_id

    async def wait_for_change(self) -> None:
        """Wait until the turn is acknowledged, receives a message or ends."""
        self._change = self._change or asyncio.Event()
        await self._change.wait()

    def _notify_waiters(self) -> None:
        if self._change:
            self._change.set()
            self._change = None

    def _buffer_message(self, message: Message) -> EventId:
        buffer = self.buffer
        if not self.output.is_open:
            if buffer.task.state.inactive:
                raise UnsupportedOperationError(f"Task {self.task_id} became {buffer.task.state} before the message")
            raise UnavailableError(f"Task {self.task_id} is being suspended; send the message again")
        check_unread_count(self.unread_indexes, buffer)
        try:
            buffer.accept_message(message)
        except EncodingError as error:
            raise HTTPStatusError(str(error), 413) from None
        self._add_unread_message(len(buffer.task.history) - 1)
        event_id = EventId(buffer.run, buffer.position)
        self._received[message.message_id] = (buffer.task.history[-1], event_id)
        self._notify_waiters()
        return event_id

    def _add_unread_message(self, index: int) -> None:
        self.unread_indexes.append(index)

    async def _run_traced_turn(self) -> None:
        with telemetry.use_span(span := telemetry.start_span(f"turn {self.skill.card.id}", "INTERNAL")):
            await self._run_turn()
            state = self.buffer.task.state
            span.set_attributes({"a2a.task_id": self.task_id, "a2a.state": state.label})
            if state is TaskState.FAILED:
                telemetry.mark_span_failed(span, "The task failed")

    async def _run_turn(self) -> None:
        """Store what is pending, which makes this turn the task's owner, and then run the skill."""
        current_skill.set(self.skill.card.id)
        try:
            self._prepare_acceptance()
            await self.environment.event_log.append_events(self.buffer.take_append())
        except BaseException as error:
            self._accept_error = error if isinstance(error, Exception) else UnavailableError("The server is stopping")
            self._finish_turn(False)
            return
        self._task = asyncio.current_task()
        self.environment.on_accepted(self)
        await self._run_skill()

    def _prepare_acceptance(self) -> None:
        if self.buffer.task.status.state is not TaskState.WORKING:
            self.buffer.set_state(TaskState.WORKING)

    async def _run_skill(self) -> None:
        output = self.output
        try:
            if self.initial_snapshot:
                self._is_acknowledged = True
                self._notify_waiters()
                await asyncio.sleep(0)  # The caller is answered before the skill can block the event loop.
            while output.is_open and not await self._call_skill():
                self._select_next_message()
        except KeyboardInterrupt, GeneratorExit:
            raise
        except BaseException as error:  # Even `sys.exit()` in a skill must fail only its own task.
            if output.is_open or isinstance(error, Exception):
                self._log_failure(error)
            if output.is_open:
                self._fail_task(error)
        if output.is_open:
            output.is_open = False
            await self.writer.flush_inline()

    async def _call_skill(self) -> bool:
        """Call the skill once. Returns False if a steering message is unread, and so starts the next turn."""
        context = self._create_context()
        result = await self.skill.run(context)
        if not self.output.is_open:
            return True
        outcome = result if isinstance(result, Outcome) else None
        if outcome is None or outcome.state.paused or self.unread_indexes:
            self.output.finish_artifacts(None if outcome or result is None else to_artifact(result))
        if self.unread_indexes or (outcome and outcome.state.paused):
            self._store_saved(context.saved)
        if not self.unread_indexes:
            self.buffer.set_state(outcome.state if outcome else TaskState.COMPLETED, outcome and outcome.content)
            return True
        if outcome and outcome.content is not None:
            self.output.add_status(outcome.content, None)
        self._finish_runtime()
        return False

    def _select_next_message(self) -> None:
        message = self.buffer.task.history[self.unread_indexes.pop(0)]
        self.request = replace(self.request, message=jsontext.deep_copy(message, Message))

    def _create_context(self) -> TaskContext:
        self.runtime = TurnRuntime(self)
        return self._build_context(self.runtime)

    def _build_context(self, runtime: TurnRuntime) -> TaskContext:
        if self.buffer.has_changes:
            self.output.schedule_flush()
        return TaskContext(self.request, self.output, runtime, decode_mapping(self._saved), self.environment.deps)

    def _store_saved(self, saved: dict[object, object]) -> None:
        data = encode_mapping(saved, "task.saved")
        if len(data) > self.buffer.limits.max_event_size:
            raise EncodingError(f"task.saved exceeds max_event_size ({self.buffer.limits.max_event_size} bytes)")
        if data != self._saved:
            self._saved = data
            self.buffer.values[_SAVED] = data

    def _log_failure(self, error: BaseException) -> None:
        if not is_rejection(error):
            logger.error("The skill %r failed on task %s", self.skill.card.id, self.task_id, exc_info=error)

    def _fail_task(self, error: BaseException) -> None:
        try:
            self.buffer.set_state(TaskState.FAILED, describe_failure(error, debug=self.environment.debug))
        except EncodingError:  # The task has no capacity left for a long reason.
            self.buffer.set_state(TaskState.FAILED, SKILL_FAILED)

    def _finish_runtime(self) -> None:
        runtime = self.runtime
        self.runtime = None  # It refers to this turn, and a cycle would be work for the garbage collector.
        if runtime:
            runtime.finish_call()

    def _finish_turn(self, is_stored: bool) -> None:
        self._is_stored = is_stored
        state = self.buffer.head.state
        if is_stored and state.inactive:
            self.final_state = state
        if is_stored and not state.terminal:
            self.environment.event_log.cache_buffer(self.buffer)
        self.interrupt_skill()
        self._finish_runtime()
        self._task = None
        self._is_done = True
        self._notify_waiters()
        self.environment.on_done(self)


def check_unread_count(unread_indexes: list[int], buffer: EventBuffer) -> None:
    """Raise HTTPStatusError (429) if the task cannot take another steering message."""
    if len(unread_indexes) >= (limit := buffer.limits.max_unread_messages):
        raise HTTPStatusError(f"The task is at max_unread_messages ({limit})", 429, retry_after=1)
