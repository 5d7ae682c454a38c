"""Starts, cancels and drains turns."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from time import time

from a2a_async.concurrency import BackgroundTasks, StallTolerantTimeout, log_failure
from a2a_async.errors import InternalError, TaskNotCancelableError, UnavailableError, UnsupportedOperationError
from a2a_async.model import Message, Snapshot, TaskState
from a2a_async.server.event_log.buffer import EventBuffer
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.execution.children import CHILDREN, ChildClients
from a2a_async.server.execution.conversations.store import ConversationStore
from a2a_async.server.execution.direct import call_direct_skill
from a2a_async.server.execution.durable.journal import Journal
from a2a_async.server.execution.durable.probe import check_answer
from a2a_async.server.execution.durable.report import TaskSteps, build_report
from a2a_async.server.execution.durable.turn import DurableTurn
from a2a_async.server.execution.environment import TurnEnvironment
from a2a_async.server.execution.leases import LeaseKeeper
from a2a_async.server.execution.recovery import AMNESTY_SIGNAL, RecoveryManager
from a2a_async.server.execution.signals import SignalWaiters
from a2a_async.server.execution.steering import MAILBOX_PREFIX, MessageRouter
from a2a_async.server.execution.turn import Turn, check_unread_count
from a2a_async.server.execution.watchdog import LoopWatchdog
from a2a_async.server.files.service import TaskFileService
from a2a_async.skills.agent import Agent, Skill
from a2a_async.skills.context import TurnRequest
from a2a_async.stores import REVOKED, StaleWriteError
from a2a_async.stores.encryption import open_with_keys

logger = logging.getLogger(__name__)

SHUTDOWN_STEP_TIMEOUT = 2.0
"""The seconds that each step of a shutdown may take after the grace period."""


class Engine:
    """One engine serves every store. It interacts with other processes only through that store.

    Attributes:
        running_count: The number of running turns and direct skills.
        outcome_counts: The number of turns that have ended in this process, by state.
        periodic_tasks: The background jobs that run until the store closes.
        on_task_changed: Called with the id of a task that got events although no turn was running.
    """

    def __init__(
        self, agent: Agent, event_log: EventLog, files: TaskFileService, *, deps: object = None, debug: bool = False
    ) -> None:
        self.agent = agent
        self.event_log = event_log
        self.store = event_log.store
        self.limits = event_log.limits
        self.running_count = 0
        self.outcome_counts: Counter[str] = Counter()
        self.periodic_tasks = BackgroundTasks()
        self.on_task_changed: Callable[[str], None] = lambda _: None
        self._is_accepting = False
        self._is_grace_period_over = False
        self._skill_tasks = BackgroundTasks()
        self._turns: dict[str, Turn] = {}
        self._signals = SignalWaiters()
        self._watchdog: LoopWatchdog | None = None
        self._leases = LeaseKeeper(event_log, self._turns)
        self._recovery = RecoveryManager(self)
        self.router = MessageRouter(event_log, self._turns, self._signals)
        self.conversations = ConversationStore(event_log, self._signals)
        self.environment = TurnEnvironment(
            event_log=event_log,
            tasks=self._skill_tasks,
            conversations=self.conversations,
            child_clients=ChildClients(),
            files=files,
            deps=deps,
            debug=debug,
            on_accepted=self._add_turn,
            on_done=self._remove_turn,
            confirm_lease=self._leases.confirm_lease,
        )

    async def start(self, namespace: str, *, is_encrypted: bool) -> None:
        lease = self.limits.lease
        if is_encrypted:
            await self.store.open(namespace, self, lease)
        else:  # No job may run before it is known that the data needs no key.
            await open_with_keys(self.store, namespace, self, lease, key_ids=())
        self._is_accepting = True
        self._is_grace_period_over = False
        self._watchdog = LoopWatchdog()
        self.conversations.namespace = namespace
        self.event_log.set_wait_error(None)
        self.periodic_tasks.run_periodically(lease / 4, self._leases.renew_all_leases)
        self.periodic_tasks.run_periodically(self._recovery.poll_interval, self._recovery.recover_due_tasks)
        self.periodic_tasks.run_periodically(self._recovery.poll_interval, self._flush_journals)
        self.periodic_tasks.run_periodically(lease / 4, self.conversations.locks.maintain_locks)
        self.periodic_tasks.run_periodically(lease / 4, lambda: self.store.delete_expired(time()))
        self.periodic_tasks.run_periodically(lease * 6, self.event_log.check_watched_tasks)

    async def drain_turns(self) -> None:
        """Reject new work, and give the running turns `shutdown_grace`. Then hand over or fail the rest."""
        self._is_accepting = False
        for turn in self._turns.values():
            self._request_handover(turn)
        await self._skill_tasks.wait_for_all(self.limits.shutdown_grace)
        self._is_grace_period_over = True
        for turn in list(self._turns.values()):
            turn.abandon_task()
        await self._skill_tasks.wait_for_all(SHUTDOWN_STEP_TIMEOUT)
        await self._skill_tasks.cancel_all(SHUTDOWN_STEP_TIMEOUT)
        self.event_log.set_wait_error(UnavailableError("The server is stopping"))

    async def close(self) -> None:
        await self.periodic_tasks.cancel_all(SHUTDOWN_STEP_TIMEOUT)
        await self._skill_tasks.cancel_all(SHUTDOWN_STEP_TIMEOUT)
        await self.environment.child_clients.close()
        if self._watchdog:
            self._watchdog.stop()
        await self.store.close()

    def has_turn(self, task_id: str) -> bool:
        return task_id in self._turns

    def has_capacity(self, task_id: str | None = None) -> bool:
        """The task `task_id` may exceed the limit if turns wait for its conversation, as they cannot finish first."""
        return self._is_accepting and (
            self.running_count < self.limits.max_running_tasks
            or (task_id is not None and self.conversations.locks.is_waiting_for(task_id))
        )

    def check_capacity(self, task_id: str | None = None) -> None:
        """Raise UnavailableError unless another turn may start."""
        if not self._is_accepting:
            raise UnavailableError("The server is stopping")
        if not self.has_capacity(task_id):
            raise UnavailableError(f"The server is at max_running_tasks ({self.limits.max_running_tasks})")

    async def create_turn(
        self, skill: Skill, request: TurnRequest, buffer: EventBuffer, values: dict[str, bytes]
    ) -> Turn:
        """Return the turn for the message that is pending in `buffer`.

        Raises:
            InvalidParamsError: The message is not a valid answer to a durable skill's question.
        """
        head = buffer.head
        if not head.durable:
            return Turn(self.environment, skill, request, buffer, values)
        if not skill.durable:
            raise UnsupportedOperationError(f"The task is durable, but on this server the skill {head.skill!r} is not")
        journal = await Journal.load_from_store(self.store, buffer)
        if head.state is TaskState.WORKING:
            check_unread_count(journal.unread_indexes, buffer)
        elif journal.pause and journal.pause.has_schema:
            await check_answer(self.environment, skill, journal, request.message)
        return DurableTurn(self.environment, skill, request, journal, values)

    def run_turn(self, turn: Turn, *, respond_early: bool) -> Awaitable[None]:
        """Start `turn`, and wait as `Turn.start` does."""
        self.check_capacity(turn.task_id)
        self.running_count += 1
        return turn.start(respond_early=respond_early)

    async def run_direct_skill(self, skill: Skill, request: TurnRequest, scope: str) -> Message:
        """Return the answer of a direct skill. It has no task, so its work belongs to the request."""
        self.check_capacity()
        self.running_count += 1
        task = self._skill_tasks.start_task(call_direct_skill(self.environment, skill, request, scope))
        try:
            await asyncio.wait([task])
        finally:
            self.running_count -= 1
            task.cancel()
        if task.cancelled():
            raise InternalError("The agent was stopped before it answered")
        return task.result()

    async def cancel_task(self, task_id: str, scope: str) -> Snapshot:
        await self.event_log.get_head(task_id, scope)
        if turn := self._turns.get(task_id):
            turn.stop(TaskState.CANCELED)
            try:
                async with StallTolerantTimeout(self.limits.lease):
                    snapshot = await turn.wait_for_result()
            except TimeoutError:
                raise UnavailableError("The skill was stopped, but the store has not recorded it yet") from None
            if snapshot and turn.final_state is TaskState.CANCELED:
                return snapshot
        # A caller that disconnects must not leave the task revoked but not ended.
        return await asyncio.shield(self._skill_tasks.start_task(self._cancel_stored_task(task_id)))

    async def end_task(self, buffer: EventBuffer, state: TaskState, reason: str | None = None) -> None:
        """End a task that no turn is running. Raises StaleWriteError if it has changed since `buffer` was opened."""
        buffer.set_state(state, reason)
        await self.event_log.append_events(buffer.take_append())
        self._record_outcome(buffer)
        self.on_task_changed(buffer.head.id)

    async def get_steps(self, task_id: str) -> TaskSteps:
        buffer, _ = await self.event_log.open_buffer(task_id, None)
        return build_report(await Journal.load_from_store(self.store, buffer))

    def on_append(self, task_id: str) -> None:
        self.event_log.notify_cursors(task_id)

    def on_signal(self, topic: str) -> None:
        if turn := self._turns.get(topic):
            self.periodic_tasks.start_task(log_failure(self._leases.confirm_lease(turn)), Context())
        elif topic.startswith(MAILBOX_PREFIX):
            self.periodic_tasks.start_task(log_failure(self.router.collect_message(topic)), Context())
        elif topic == AMNESTY_SIGNAL:
            self._recovery.quarantine.grant_amnesty()
        else:
            self._signals.deliver_signal(topic)

    async def _cancel_stored_task(self, task_id: str) -> Snapshot:
        while True:
            buffer, values = await self.event_log.open_buffer(task_id, None, [CHILDREN])
            head = buffer.head
            if head.state.terminal:
                raise TaskNotCancelableError(f"Task {task_id} is already {head.state}")
            if head.owner not in ("", REVOKED):
                await self.store.revoke_owner(task_id)  # Otherwise a busy owner would win every race to append.
                continue
            buffer.needs_cleanup = CHILDREN in values
            with suppress(StaleWriteError):
                await self.end_task(buffer, TaskState.CANCELED)
                return buffer.reducer.merge_chunks()

    async def _flush_journals(self) -> None:
        """A step's start costs no append of its own, unless the step is still running now."""
        for turn in self._turns.values():
            if turn.buffer.pending_journal:
                turn.writer.start_flush()

    def _request_handover(self, turn: Turn) -> None:
        if self.store.volatile_id is None:  # No other process could continue a task in this one's memory.
            turn.request_handover()

    def _add_turn(self, turn: Turn) -> None:
        if stale_turn := self._turns.get(turn.task_id):  # The store has lost its ownership, and rejects this append.
            stale_turn.stop(TaskState.FAILED)
        self._turns[turn.task_id] = turn
        logger.debug("Task %s started a turn", turn.task_id)
        if self._is_grace_period_over:
            turn.abandon_task()
        elif not self._is_accepting:
            self._request_handover(turn)

    def _remove_turn(self, turn: Turn) -> None:
        self.running_count -= 1
        if self._turns.get(turn.task_id) is turn:
            del self._turns[turn.task_id]
            if not turn.children:  # The task may end on another replica, and its clients hold whole messages.
                self.environment.child_clients.forget_clients(turn.task_id)
        if turn.final_state:
            self._record_outcome(turn.buffer)

    def _record_outcome(self, buffer: EventBuffer) -> None:
        head = buffer.head
        self.outcome_counts[head.state.label] += 1
        logger.debug("Task %s is %s", head.id, head.state)
        if head.state.terminal:
            if head.wake_time:  # It has children to cancel.
                self._recovery.start_recovery(head)
            else:
                self.environment.child_clients.forget_clients(head.id)
