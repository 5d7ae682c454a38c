"""Tracks what a stream has yielded of a task, and reduces each incoming event to what is new. No I/O.

The state changes as each event is yielded, so `task` and `resume_token` are never ahead of the caller.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from a2a_async import jsontext
from a2a_async.client.streaming.artifact_ids import ArtifactIdResolver
from a2a_async.client.streaming.artifacts import YieldedArtifacts, estimate_size
from a2a_async.client.streaming.reply import StreamedReply
from a2a_async.client.streaming.resume_token import ContentDigest, ResumeToken, compute_status_checksum
from a2a_async.client.turns import TurnBoundaries
from a2a_async.errors import ResponseTooLargeError
from a2a_async.model import (
    FROM_SNAPSHOT,
    Artifact,
    Message,
    Role,
    Snapshot,
    Task,
    TaskArtifactUpdateEvent,
    TaskEvent,
    TaskReducer,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from a2a_async.sse import Event

StreamEvent = TaskEvent | Event  # not a `type` statement, so that it works with isinstance()
"""What a TaskStream yields."""

type _Change = Task | Artifact | TaskStatus


class Tracker:
    """The caller's view of one task.

    Args:
        max_task_size: The limit that `check_size` enforces, in bytes.
        task_id: The task's id, if it is known.
        resume_token: What an earlier stream has yielded.
        new_turn_only: Whether the stream sends a follow-up message, and so omits the output of earlier turns.
        wait_for_auth: Whether the stream continues while the task is in the state auth-required.
        turns: Where the turns of tasks end, as far as the client has seen.

    Attributes:
        task: The task, assembled from the yielded events.
        last_event_id: The id of the last event that has been yielded completely.
        task_yielded: Whether the stream's first event, the Task, has been yielded.
        is_partial: Whether `task` lacks the content that was yielded before `resume_token`.
        resumes_by_event_id: Whether the server never repeats or omits content, and its snapshots never lag.
        change_count: The number of yielded events, to detect progress.
        reply: The latest reply that the agent has streamed as messages.

    Raises:
        InvalidParamsError: If `resume_token` is not a token for `task_id`.
    """

    def __init__(
        self,
        max_task_size: int,
        task_id: str = "",
        *,
        resume_token: str | None = None,
        new_turn_only: bool = False,
        wait_for_auth: bool = False,
        turns: TurnBoundaries | None = None,
    ) -> None:
        token = ResumeToken(1, task_id, "", TaskState.UNSPECIFIED, 0, None, False, new_turn_only, {})
        if resume_token:
            token = ResumeToken.decode(resume_token, task_id)
        self.last_event_id = token.last_event_id
        self.task_yielded = token.task_yielded
        self.is_partial = token.task_yielded
        self.resumes_by_event_id = False
        self.change_count = 0
        self.reply: StreamedReply | None = None
        self.max_task_size = max_task_size
        self._wait_for_auth = wait_for_auth
        self._turns = turns or TurnBoundaries()
        self._new_turn_only = token.new_turn_only
        self._follow_up_pending = new_turn_only  # Until the agent has it, a token would describe the previous turn.
        self._status_checksum: int | None = token.status_checksum  # None once `task.status` is the yielded status
        self._answered_status: TaskStatus | None = None  # the pause that the follow-up message answers
        self._message_size = 0
        self._reset_task(
            Task(id=task_id, context_id=token.context_id, status=TaskStatus(token.state)), token.artifact_digests
        )

    @property
    def is_inactive(self) -> bool:
        """Whether the task has ended or paused, other than in a pause that the stream continues through."""
        status = self.task.status
        return status.state.inactive and status is not self._answered_status and not self.awaits_auth

    @property
    def awaits_auth(self) -> bool:
        return self._wait_for_auth and self.task.state is TaskState.AUTH_REQUIRED

    @property
    def ends_with_reply(self) -> bool:
        """Whether the task is inactive only because of a message, which more tokens may follow."""
        return self.reply is not None and self.task.status.message is self.reply.message

    @property
    def size(self) -> int:
        """The approximate memory that `task` holds, in bytes."""
        return self.artifacts.size + self._message_size

    @property
    def resume_token(self) -> str | None:
        task = self.task
        if not task.id or (self._follow_up_pending and not self.task_yielded):
            return None
        return ResumeToken(
            format=1,
            task_id=task.id,
            context_id=task.context_id,
            state=task.state,
            status_checksum=self._get_status_checksum(),
            last_event_id=self.last_event_id,
            task_yielded=self.task_yielded,
            new_turn_only=self._new_turn_only,
            artifact_digests=self.artifacts.get_digests(),
        ).encode()

    def check_size(self) -> None:
        """Raise ResponseTooLargeError if `task` is too large. Call it between events, so the token stays exact."""
        if self.artifacts.size + self._message_size > self.max_task_size:
            raise ResponseTooLargeError(f"The task's output is larger than max_task_size ({self.max_task_size} bytes)")

    def apply_event(self, event: TaskEvent, event_id: str | None) -> Iterator[StreamEvent]:
        """Yield what is new in an event from a stream."""
        if isinstance(event, Task):
            is_delegated = self.task_yielded and event.id not in ("", self.task.id)
            yield from [event] if is_delegated else self.apply_snapshot(event, event_id)
            return
        if not self.task_yielded and not isinstance(event, Message):
            yield self.synthesize_task(event.task_id, event.context_id)
        self.last_event_id = event_id
        if new_event := self._apply_update(event, event_id):
            self.change_count += 1
            yield new_event

    def apply_artifact_update(self, update: TaskArtifactUpdateEvent, size: int = 0) -> TaskArtifactUpdateEvent | None:
        """Return the event to yield for `update`, or None. `size`, its encoded size, saves measuring it."""
        artifact = update.artifact
        if (not artifact.artifact_id or artifact.index is not None) and not self._id_resolver.resolve_update(update):
            return None
        if not update.context_id:
            update.task_id = update.task_id or self.task.id
            update.context_id = self.task.context_id
        new_update: TaskArtifactUpdateEvent | None = update
        if not (update.append and self.artifacts.append_chunk(update, size)):
            new_update = self.artifacts.apply_whole_artifact(update, may_repeat=not self.resumes_by_event_id)
        return None if update.metadata and self._new_turn_only and FROM_SNAPSHOT in update.metadata else new_update

    def apply_snapshot(
        self, task: Task, event_id: str | None = None, *, fetched: bool = False
    ) -> Iterator[StreamEvent]:
        """Yield the difference between the snapshot `task` and what has been yielded.

        `fetched` says that it comes from GetTask, which may lag behind the stream.
        """
        changes = self._list_changes(task, fetched)
        self.is_partial = self.is_partial and not fetched
        self.last_event_id = None if changes else event_id
        for count, change in enumerate(changes, 1):
            if count == len(changes):
                self.last_event_id = event_id
            yield self._apply_change(change)

    def apply_snapshot_artifacts(self, task: Task) -> Iterator[StreamEvent]:
        """Like `apply_snapshot`, but leave the status to a stream that is still open."""
        return map(self._apply_change, self._select_changed_artifacts(task, may_lag=not task.state.inactive))

    def synthesize_task(self, task_id: str = "", context_id: str = "") -> TaskEvent:
        """Return the first event for a stream that does not start with a Task."""
        task = self.task
        if self.reply and not task.id:  # The messages so far were not a direct reply after all.
            task.history.append(self.reply.message)
        task.id = task.id or task_id
        task.context_id = task.context_id or context_id
        has_started = task.state is not TaskState.UNSPECIFIED and not task.state.terminal
        return self._apply_change(replace(task, status=task.status if has_started else TaskStatus(TaskState.SUBMITTED)))

    def is_snapshot_inactive(self, task: Task, *, trust_ambiguous: bool = True) -> bool:
        """Like `is_inactive`, for a fetched `task`.

        With `trust_ambiguous`, a pause that cannot be distinguished from the answered one counts as a new pause.
        """
        if self._wait_for_auth and task.state is TaskState.AUTH_REQUIRED:
            return False
        return task.state.inactive and not self._is_answered_pause(task.status, trust_ambiguous)

    def record_accepted_task(self, task: Task) -> None:
        """Record the response to a unary send, in case the subscription does not start with the Task."""
        self._copy_task_fields(task)
        self._follow_up_pending = False
        if self._answered_status is None and not task.state.inactive and not self.task_yielded:
            self.task.status = task.status

    def record_paused_task(self, task: Task) -> None:
        """Record `task` before a follow-up message, because a server may present the previous turn as new."""
        self._copy_task_fields(task)
        self._record_artifacts(task)
        self._turns.record_boundary(self.task)
        self.task.status = task.status
        self._answered_status = task.status

    def restore_content(self, task: Task) -> None:
        """Copy from a fetched `task` the content that was yielded before the resume token."""
        if task.state is self.task.state:
            self._copy_task_fields(task)
            self.task.status = task.status
        self._select_changed_artifacts(task, may_lag=True)

    def finalize_task(self) -> None:
        """Merge the chunks in `task`, remove withdrawn artifacts and mark turns. No event may be applied afterwards."""
        self._reducer.merge_chunks()
        if self._withdrawn_ids:
            empty_ids = {name for name in self._withdrawn_ids if not self.artifacts.records[name].digest.length}
            self.task.artifacts = [item for item in self.task.artifacts if item.artifact_id not in empty_ids]
        self._turns.mark_turns(self.task)

    def _reset_task(self, task: Task, digests: dict[str, ContentDigest]) -> None:
        task.artifacts = [Artifact([], artifact_id=artifact_id) for artifact_id in digests]  # to keep their order
        self._reducer = TaskReducer(Snapshot(task))
        self.task = self._reducer.task
        self.artifacts = YieldedArtifacts(self._reducer, digests)
        self._id_resolver = ArtifactIdResolver(self.artifacts.records)
        self._withdrawn_ids: set[str] = set()

    def _list_changes(self, task: Task, fetched: bool) -> list[_Change]:
        if not self.task_yielded:
            self._exclude_earlier_turns(task)
        is_stale = self._is_answered_pause(task.status, fetched)
        self._copy_task_fields(task)
        changes: list[_Change] = []
        if not self.task_yielded:
            changes.append(replace(task, status=self.task.status) if is_stale else task)
        elif self.resumes_by_event_id:
            changes += self._withdraw_artifacts(task)
        changes += self._select_changed_artifacts(task, may_lag=is_stale or (fetched and not task.state.inactive))
        if not is_stale and self._reconcile_status(task.status):
            changes.append(task.status)
        return changes

    def _exclude_earlier_turns(self, task: Task) -> None:
        if self._answered_status and task.id not in ("", self.task.id):  # The follow-up has started a new task.
            self._reset_task(Task(id="", status=TaskStatus(TaskState.UNSPECIFIED)), {})
            self._answered_status = None
            self._new_turn_only = False
        elif self._new_turn_only and self._answered_status is None:
            self._record_artifacts(task)

    def _withdraw_artifacts(self, task: Task) -> list[Artifact]:
        """A snapshot in mid-stream means that the server's store has lost the run that was being read."""
        artifacts = self.artifacts.select_withdrawn(task.artifacts)
        if artifacts:
            self._withdrawn_ids.update(artifact.artifact_id for artifact in artifacts)
            self._new_turn_only = False  # A snapshot that is sent in pieces must then be yielded whole.
        return artifacts

    def _select_changed_artifacts(self, task: Task, *, may_lag: bool) -> list[Artifact]:
        return self.artifacts.select_changed(self._id_resolver.resolve_snapshot(task.artifacts), may_lag=may_lag)

    def _reconcile_status(self, status: TaskStatus) -> bool:
        """Return whether a snapshot's `status` must be yielded. If it is equivalent to the yielded one, store it."""
        if not self.task_yielded or status.state is TaskState.UNSPECIFIED:
            return status.state.inactive  # Any other status is yielded as part of the first Task.
        if self.task.status is self._answered_status:
            return True
        if compute_status_checksum(status) == self._get_status_checksum():
            self.task.status = status
            return False
        # Some servers do not store the message of the final status that they streamed.
        return not (status.state is self.task.state and status.state.inactive and status.message is None)

    def _apply_change(self, change: _Change) -> TaskEvent:
        task = self.task
        self.change_count += 1
        if isinstance(change, Artifact):
            return self.artifacts.apply_snapshot_artifact(TaskArtifactUpdateEvent(task.id, task.context_id, change))
        self._status_checksum = None
        if isinstance(change, Task):
            self.task_yielded = True
            task.status = change.status
            return replace(task, artifacts=[], history=list(task.history))
        update = TaskStatusUpdateEvent(task.id, task.context_id, change)
        self._reducer.apply_update(update)
        task.status = change  # A snapshot overrides even a terminal status from the stream.
        return update

    def _apply_update(
        self, event: Message | TaskArtifactUpdateEvent | TaskStatusUpdateEvent, event_id: str | None
    ) -> StreamEvent | None:
        if isinstance(event, Message):
            self._apply_message(event)
            return event
        if self.reply:
            self.reply.is_interrupted = True
        if isinstance(event, TaskArtifactUpdateEvent):
            return self.apply_artifact_update(event)
        if app_event := event.app_event:
            name, data = app_event
            return Event.received(name, data if isinstance(data, str) else jsontext.encode(data).decode(), event_id)
        return self._apply_status_update(event)

    def _apply_status_update(self, update: TaskStatusUpdateEvent) -> TaskStatusUpdateEvent | None:
        task = self.task
        if update.task_id not in ("", task.id):  # The status of a delegated task cannot end this one.
            return update
        is_from_snapshot = update.metadata and FROM_SNAPSHOT in update.metadata
        if is_from_snapshot and compute_status_checksum(update.status) == self._get_status_checksum():
            return None
        update.task_id = task.id
        update.context_id = update.context_id or task.context_id
        self._status_checksum = None
        entry_count = len(task.history) + len(self._reducer.transitions)
        self._reducer.apply_update(update)
        if len(task.history) + len(self._reducer.transitions) > entry_count:
            self._message_size += estimate_size(update.status.message or Message([]))
        return update

    def _apply_message(self, message: Message) -> None:
        task = self.task
        self._message_size += estimate_size(message)
        if message.role is Role.USER and task.id:
            self.reply = None
            task.history.append(message)
        elif not (self.reply and self.reply.append_chunk(message)):
            self.reply = StreamedReply(message)
            self._start_reply(self.reply.message)

    def _start_reply(self, message: Message) -> None:
        task = self.task
        if not task.id:
            task.context_id = message.context_id or ""
            task.status = Task.from_message(message).status
        elif task.status is self._answered_status:  # The agent replied and left the task paused.
            task.status = TaskStatus(task.state, message)
        else:
            task.history.append(message)

    def _copy_task_fields(self, snapshot: Task) -> None:
        task = self.task
        if snapshot.history or (self.reply and not task.id):
            history = list(snapshot.history)
            task.history = self.reply.merge_into_history(history) if self.reply else history
        task.id = snapshot.id or task.id
        task.context_id = snapshot.context_id or task.context_id
        task.metadata = snapshot.metadata or task.metadata

    def _record_artifacts(self, task: Task) -> None:
        for artifact in self._id_resolver.resolve_snapshot(task.artifacts):
            self.artifacts.put_artifact(artifact)

    def _is_answered_pause(self, status: TaskStatus, trust_ambiguous: bool) -> bool:
        # Without a timestamp or a message id, a repeated question is identical, and the stream must not wait forever.
        is_identifiable = status.timestamp or (status.message and status.message.message_id)
        return status == self._answered_status and bool(is_identifiable or not trust_ambiguous)

    def _get_status_checksum(self) -> int:
        return compute_status_checksum(self.task.status) if self._status_checksum is None else self._status_checksum
