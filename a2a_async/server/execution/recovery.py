"""Decides what happens to a task that is due: its lease has expired, its timer has fired, or it was handed over."""

import logging
from contextlib import suppress
from contextvars import Context
from time import monotonic, time
from typing import TYPE_CHECKING

from a2a_async import telemetry
from a2a_async.concurrency import log_failure
from a2a_async.errors import TaskNotFoundError
from a2a_async.model import TaskState
from a2a_async.server.event_log.buffer import EventBuffer
from a2a_async.server.execution.children import CHILDREN, ChildCanceller, decode_children, encode_children
from a2a_async.server.execution.durable import entries
from a2a_async.server.execution.durable.journal import Journal, RecoveryCounts
from a2a_async.server.execution.durable.probe import ProbeTurn
from a2a_async.server.execution.durable.quarantine import Quarantine
from a2a_async.server.execution.durable.turn import DurableTurn
from a2a_async.server.execution.turn import TURN_VALUES
from a2a_async.skills.agent import Skill
from a2a_async.stores import REVOKED, Head, StaleWriteError
from a2a_async.stores.retrying import RetryingStore

if TYPE_CHECKING:
    from a2a_async.server.execution.engine import Engine

logger = logging.getLogger(__name__)

AMNESTY_SIGNAL = "quarantine:amnesty"

_MAX_DUE_TASKS = 1000
_DURABLE_POLL_INTERVAL = 0.25
_CRASHES_BEFORE_QUARANTINE = 2
_CHILD_CANCEL_PERIOD = 3600  # seconds for which a child's unreachable server is tried again


class RecoveryManager:
    def __init__(self, engine: Engine) -> None:
        self.quarantine = Quarantine()
        self._engine = engine
        self._event_log = engine.event_log
        self._limits = engine.limits
        self._first_seen: dict[tuple[str, str], float] = {}  # by the id and owner of each due task
        self._deadlines: dict[tuple[str, str], float] = {}  # likewise, if this replica lacks its skill
        self._recovering_ids: set[str] = set()
        self._foreign_count = 0  # of due tasks whose skill this replica lacks
        self._quarantine_threshold = min(_CRASHES_BEFORE_QUARANTINE, engine.limits.max_recoveries)

    @property
    def poll_interval(self) -> float:
        if any(skill.durable for skill in self._engine.agent.skills.values()):
            return min(self._limits.lease / 10, _DURABLE_POLL_INTERVAL)
        return self._limits.lease / 4

    async def recover_due_tasks(self) -> None:
        previous = self._first_seen
        self._first_seen = {}  # If the store is down, the clock starts again: owners could not renew meanwhile.
        # Tasks that stay due must not hide the others.
        limit = _MAX_DUE_TASKS + len(self._recovering_ids) + self._foreign_count
        heads = await self._engine.store.list_due_tasks(limit)
        self._foreign_count = sum(head.durable and not self._find_durable_skill(head) for head in heads)
        now = monotonic()
        self._first_seen = {(head.id, head.owner): previous.get((head.id, head.owner), now) for head in heads}
        self._deadlines = {key: deadline for key, deadline in self._deadlines.items() if key in self._first_seen}
        for head in heads:
            if self._is_ready(head, now - self._first_seen[head.id, head.owner]):
                self.start_recovery(head)

    def start_recovery(self, head: Head) -> None:
        if head.id not in self._recovering_ids:
            self._recovering_ids.add(head.id)
            task = self._engine.periodic_tasks.start_task(log_failure(self.recover_task(head)), Context())
            task.add_done_callback(lambda _: self._recovering_ids.discard(head.id))

    async def recover_task(self, due_head: Head) -> None:
        """Continue or end a due task. Of the replicas that try, the store lets one succeed."""
        with suppress(StaleWriteError, TaskNotFoundError):
            buffer, values = await self._event_log.open_buffer(due_head.id, None, TURN_VALUES)
            head = buffer.head
            buffer.needs_cleanup = CHILDREN in values
            if (head.version, head.owner) != (due_head.version, due_head.owner):
                return
            if head.state.terminal:
                await self._cancel_children(buffer, values)
            elif head.owner == REVOKED:  # The replica that was cancelling it has died.
                await self._engine.end_task(buffer, TaskState.CANCELED)
            elif not head.durable:
                await self._fail_task(buffer, "The server running this task stopped unexpectedly")
            elif skill := self._find_durable_skill(head):
                await self._resume_task(skill, await Journal.load_from_store(self._engine.store, buffer), values)
            elif await self._load_deadline(head) <= time():
                timeout = self._limits.recovery_timeout
                reason = f"No server had the durable skill {head.skill!r} within recovery_timeout ({timeout} s)"
                await self._fail_task(buffer, reason)

    def _is_ready(self, head: Head, due_duration: float) -> bool:
        if self._engine.has_turn(head.id) or (not head.owner and head.wake_time > time()):
            return False
        if head.durable and not head.state.terminal and head.owner != REVOKED:
            if not self._find_durable_skill(head):  # Another replica may have it, as during a deploy.
                is_overdue = self._deadlines.get((head.id, head.owner), 0) <= time()
                return is_overdue and due_duration > min(self._limits.lease, self._limits.recovery_timeout)
            if not self._engine.has_capacity(head.id):
                return False
        # A living owner may renew late, as after an outage of the store.
        return not head.owner or due_duration > self._limits.lease / 5

    async def _load_deadline(self, head: Head) -> float:
        """Return when a task that no replica runs must fail. It is stored, so that restarts do not postpone it."""
        timeout = self._limits.recovery_timeout
        store = RetryingStore(self._engine.store, self._limits.store_timeout)
        value = await store.update_value(
            f"recovery:{head.id}:{head.version}",
            lambda value: value or b"%f" % (time() + timeout),
            timeout + self._limits.get_retention(),
        )
        self._deadlines[head.id, head.owner] = float(value)
        return float(value)

    def _find_durable_skill(self, head: Head) -> Skill | None:
        skill = self._engine.agent.skills.get(head.skill)
        return skill if skill and skill.durable and head.durable else None

    async def _resume_task(self, skill: Skill, journal: Journal, values: dict[str, bytes]) -> None:
        head = journal.buffer.head
        counts = journal.counts
        if not head.owner:
            is_timer = any(step.start.deadline == head.wake_time for step in reversed(journal.steps))
            await self._start_turn(skill, journal, values, "timer" if is_timer else "handover")
            return
        if counts.text_length is not None and _measure_text(journal.buffer) > counts.text_length:
            counts = RecoveryCounts()  # It has extended its output, which is progress too.
            journal.counts = counts
        max_recoveries = self._limits.max_recoveries
        if counts.blame_count >= max_recoveries:
            reason = f"The task's server crashed again after max_recoveries ({max_recoveries}) with no progress"
            await self._fail_task(journal.buffer, reason)
            await self._engine.store.broadcast_signal(AMNESTY_SIGNAL)
            return
        counts.crash_count += 1
        if counts.crash_count < self._quarantine_threshold:
            counts.blame_count += 1
            await self._start_turn(skill, journal, values, "crash")
        else:
            await self._resume_in_quarantine(skill, journal, values)

    async def _resume_in_quarantine(self, skill: Skill, journal: Journal, values: dict[str, bytes]) -> None:
        if not await self.quarantine.acquire_slot(journal.counts):
            await self._start_turn(skill, journal, values, "crash")
            return
        turn = None
        try:
            await self.quarantine.clear_suspect()
            journal.counts.blame_count += 1
            turn = await self._start_turn(skill, journal, values, "crash")
        finally:
            self.quarantine.release_slot(turn)

    async def _start_turn(self, skill: Skill, journal: Journal, values: dict[str, bytes], cause: str) -> DurableTurn:
        counts = journal.counts
        text_length = _measure_text(journal.buffer)
        journal.add_entry(entries.TaskRecovered(cause, time(), counts.crash_count, counts.blame_count, text_length))
        turn = DurableTurn(self._engine.environment, skill, None, journal, values)
        with telemetry.attach_context(journal.call.trace_context):
            await self._engine.run_turn(turn, respond_early=True)
        level = logging.WARNING if cause == "crash" else logging.DEBUG
        logger.log(level, "Task %s continues after a %s", turn.task_id, cause)
        if cause != "timer":
            self._count_recovery("resumed")
        self._engine.on_task_changed(turn.task_id)
        return turn

    async def _fail_task(self, buffer: EventBuffer, reason: str) -> None:
        await self._engine.end_task(buffer, TaskState.FAILED, reason)
        logger.warning("Task %s has failed: %s", buffer.head.id, reason)
        self._count_recovery("failed")

    def _count_recovery(self, outcome: str) -> None:
        if metrics := self._event_log.metrics:
            metrics.count_recovery(outcome)

    async def _cancel_children(self, buffer: EventBuffer, values: dict[str, bytes]) -> None:
        """Try the clients that the skill used, which have the credentials, and then the default client."""
        head = buffer.head
        environment = self._engine.environment
        canceller = ChildCanceller(decode_children(values.get(CHILDREN, b"")))
        for client in environment.child_clients.get_clients(head.id):
            await canceller.cancel_with_client(client)
        if canceller.remaining and (skill := self._find_durable_skill(head)) and await self._is_safe_to_replay(buffer):
            await ProbeTurn.replay_task(environment, skill, head.id, canceller)
        if canceller.remaining:
            await canceller.cancel_without_credentials(environment.child_clients.get_default_client())
        if canceller.remaining and canceller.may_retry and time() - head.updated / 1e6 < _CHILD_CANCEL_PERIOD:
            buffer.wake_time = time() + self._limits.lease
        else:
            environment.child_clients.forget_clients(head.id)
            if child_ids := [child.task_id for child in canceller.remaining]:
                logger.warning("The child tasks %r of task %s could not be canceled", child_ids, head.id)
        buffer.values[CHILDREN] = encode_children(canceller.remaining)
        await self._event_log.append_events(buffer.take_append())

    async def _is_safe_to_replay(self, buffer: EventBuffer) -> bool:
        """A skill that crashes its process would do so in each attempt to cancel its children, on every replica."""
        counts = (await Journal.load_from_store(self._engine.store, buffer)).counts
        return counts.crash_count < self._quarantine_threshold


def _measure_text(buffer: EventBuffer) -> int:
    return sum(len(artifact.text) for artifact in buffer.reducer.task.artifacts)
