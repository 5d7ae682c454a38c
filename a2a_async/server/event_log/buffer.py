"""A task as its writer sees it: the stored log, and the events that are not stored yet."""

from datetime import UTC, datetime
from time import time

import msgspec
from msgspec.structs import replace

from a2a_async import jsontext
from a2a_async.errors import EncodingError
from a2a_async.model import (
    PREVIOUS_STATE,
    Artifact,
    Message,
    Metadata,
    Part,
    Role,
    Snapshot,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskReducer,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
    Update,
    generate_id,
    to_parts,
    validate_parts,
)
from a2a_async.server.event_log.checkpoints import MIN_SUMMARIZED_SIZE, Checkpoint, CheckpointLag, SummaryWriter
from a2a_async.server.event_log.records import build_artifact_id, decode_json_event, encode_last_chunk, encode_record
from a2a_async.server.limits import Limits
from a2a_async.stores import AppendRequest, Head, WebhookRecord

BATCH_LENGTH = 512  # events; a compact chunk is about 200 bytes larger on the wire
_MAX_PENDING_SIZE = 96 * 1024  # bytes
_MAX_CLOSING_SIZE = 1024  # bytes; an event that ends a task and is this small is exempt from max_task_size
_MAX_UNREDUCED_CHUNKS = 4096


class PendingAppend(AppendRequest):
    """An append, with what its readers need: its events as `lines`, the run before them, and an ended task's fold."""

    lines: list[bytes] = msgspec.field(default_factory=list)
    previous_run: str = ""
    final_reducer: TaskReducer | None = None


class _Chunks(msgspec.Struct, gc=False):
    """The `texts` that were appended to one artifact, and the `prefix` that each is stored with."""

    prefix: bytes
    texts: list[str]


class EventBuffer:
    """Collects the next append. Each buffer is a writer of its own, identified by its `owner` token and its `run`.

    Attributes:
        head: The head after the last append that was taken.
        task: The task, with the pending events applied to its status and history. For its artifacts, use `reducer`.
        values: The named values to store with the next append.
        webhook: The webhook to store with the next append.
        wake_time: When the task is due once it has no owner, in seconds since the epoch, or 0.
        releases_task: Whether the next append gives up the ownership of a task that is still working.
        expiry_start: The earliest time from which the time to live of a paused task is counted.
        needs_cleanup: Whether the task is due at once if it ends other than by completing.
    """

    def __init__(self, limits: Limits, head: Head, reducer: TaskReducer, checkpoint_lag: CheckpointLag) -> None:
        self.limits = limits
        self.head = head
        self.task = reducer.task
        self.owner = generate_id()
        self.run = self.owner[:8]
        self.pending_events: list[bytes] = []
        self.pending_journal: list[bytes] = []
        self.pending_size = 0
        self.values: dict[str, bytes] = {}
        self.webhook: WebhookRecord | None = None
        self.wake_time = 0.0
        self.releases_task = False
        self.expiry_start = 0.0
        self.needs_cleanup = False
        self.checkpoint_lag = checkpoint_lag
        self._reducer = reducer
        self._unreduced_chunks: dict[int, _Chunks] = {}  # by artifact number
        self._turn_start = head.turn_start
        self._unchecked_size = min(limits.max_event_size, limits.max_task_size)
        self._head_status: TaskStatus | None = None
        self._summary: SummaryWriter | None = None

    @classmethod
    def create_task(
        cls, limits: Limits, message: Message, metadata: Metadata | None, scope: str, skill_id: str, durable: bool
    ) -> EventBuffer:
        """Return the buffer of a new task, whose ids are in `message`. Raises EncodingError if it is too large."""
        task = Task(
            id=message.task_id or "",
            context_id=message.context_id or "",
            status=TaskStatus(TaskState.SUBMITTED, None, datetime.now(UTC)),
            history=[message],
            metadata=metadata,
        )
        event = jsontext.encode(StreamResponse(task=task))
        head = Head(task.id, task.context_id, scope, skill_id, TaskState.SUBMITTED, 0, 0, 1, 0, "", 0, 0, "", durable)
        # The skill may modify its message and the metadata.
        if metadata is None and (copy := _copy_text_message(message)):
            task.history = [copy]
        else:
            task = decode_json_event(event).task or task
        buffer = cls(limits, head, TaskReducer(Snapshot(task, skill_id)), CheckpointLag())
        buffer._push_event(event)
        return buffer

    @property
    def position(self) -> int:
        return self.head.position + len(self.pending_events)

    @property
    def has_changes(self) -> bool:
        return self.pending_size > 0 or self.releases_task or bool(self.values)

    @property
    def is_full(self) -> bool:
        """Whether so much is pending that backpressure applies."""
        return self.pending_size > _MAX_PENDING_SIZE or len(self.pending_events) >= BATCH_LENGTH

    @property
    def reducer(self) -> TaskReducer:
        """The fold of the stored and pending events."""
        if self._unreduced_chunks:
            self._reduce_chunks()
        return self._reducer

    def add_chunk(self, artifact_number: int, text: str) -> None:
        """Append `text` to an artifact. This is the hot path of streaming, so the chunk is folded later."""
        chunks = self._unreduced_chunks.get(artifact_number) or self._start_chunks(artifact_number)
        self._push_event(chunks.prefix + jsontext.encode(text))
        chunks.texts.append(text)
        if len(chunks.texts) > _MAX_UNREDUCED_CHUNKS:
            self._reduce_chunks()

    def add_last_chunk(self, artifact_number: int) -> None:
        self._push_event(encode_last_chunk(artifact_number), is_closing=True)

    def add_artifact(self, artifact: Artifact, *, is_complete: bool) -> None:
        """Add or replace an artifact, or raise EncodingError. The reducer gets a copy."""
        copy = _copy_text_artifact(artifact)
        update = TaskArtifactUpdateEvent(self.head.id, self.head.context_id, copy or artifact, False, is_complete)
        if copy:
            self._push_event(jsontext.encode(StreamResponse(update)))
            self.reducer.put_artifact(copy)
        else:
            validate_parts(artifact.parts, self.limits.max_parts)
            self.add_update(update)

    def add_update(self, update: Update, *, is_closing: bool = False) -> None:
        """Add an event with a skill's values in it, or raise EncodingError. The reducer gets a copy."""
        event = jsontext.encode_checked(StreamResponse.from_event(update), self.limits.max_depth)
        try:
            copy = decode_json_event(event)
        except msgspec.ValidationError as error:
            raise EncodingError(f"The value does not conform to the protocol: {error}") from None
        self._push_event(event, is_closing)
        if copy.artifact_update:
            self.reducer.apply_update(copy.artifact_update)
        elif copy.status_update:
            self._reducer.apply_update(copy.status_update)

    def add_journal_entry(self, entry: bytes) -> None:
        """Add one line to the journal. The caller checks the size of an entry that holds a skill's value."""
        self.pending_journal.append(entry)
        self.pending_size += len(entry)

    def accept_message(self, message: Message) -> None:
        """Add a caller's message. If the task is paused, the message starts a turn."""
        is_answer = self.task.state.paused
        if is_answer:
            update = self._build_transition(TaskState.WORKING, message)
        else:
            update = self.build_status(TaskState.WORKING, message, None)
        event = jsontext.encode(StreamResponse(None, update))
        self._push_event(event)
        self._reducer.apply_update(decode_json_event(event).status_update or update)
        if is_answer:
            self._turn_start = self.position

    def set_state(self, state: TaskState, content: object = None) -> None:
        """Change the task's state, with `content` as its status message. A task of any size can end."""
        if content is None:
            update = self._build_transition(state, None)
            self._push_event(jsontext.encode(StreamResponse(None, update)), is_closing=True)
            self._reducer.apply_status(update.status)
        else:
            self.add_update(self._build_transition(state, self.build_message(content)), is_closing=state.terminal)

    def build_message(self, content: object) -> Message:
        return build_agent_message(content, self.limits, self.head.context_id, self.head.id)

    def build_status(
        self, state: TaskState, message: Message | None, metadata: Metadata | None
    ) -> TaskStatusUpdateEvent:
        status = TaskStatus(state, message, datetime.now(UTC))
        return TaskStatusUpdateEvent(self.head.id, self.head.context_id, status, metadata)

    def check_size(self, size: int) -> None:
        """Raise EncodingError unless an event of `size` bytes is within the limits."""
        limits = self.limits
        if size > limits.max_event_size:
            raise EncodingError(f"An event of {size} bytes exceeds max_event_size ({limits.max_event_size})")
        if self.head.size + self.pending_size + size > limits.max_task_size:
            raise EncodingError(f"The task would exceed max_task_size ({limits.max_task_size} bytes)")

    def take_append(self) -> PendingAppend:
        """Return everything that is pending as one append, and advance `head` to its result."""
        previous = self.head
        events = self.pending_events
        run = self.run if events else previous.run
        record = encode_record(run, events) if events else b""
        journal = b""
        if self.pending_journal:
            journal = b"\n".join(self.pending_journal) + b"\n"
            self.pending_journal.clear()
        position = previous.position + len(events)
        size = previous.size + len(record) + len(journal)
        if self.task.status is self._head_status and previous.owner and not self.releases_task:
            head = replace(previous, position=position, size=size, version=previous.version + 1, run=run)
        else:
            head = self._build_head(position, size, run)
        self.head = head
        values = self.values
        if self.checkpoint_lag.add_events(len(events), len(record)):
            checkpoint = Checkpoint(position, run, self.reducer.merge_chunks())
            values |= self.checkpoint_lag.encode_checkpoint(checkpoint)
        if size > MIN_SUMMARIZED_SIZE:
            self._summary = self._summary or SummaryWriter()
            values |= self._summary.encode_changes(self.task)
        reducer = self.reducer if head.state.terminal else None
        append = PendingAppend(
            head, previous.owner, record, journal, values, self.webhook, events, previous.run, reducer
        )
        self.pending_events = []
        self.pending_size = 0
        self.values = {}
        self.webhook = None
        return append

    def _build_head(self, position: int, size: int, run: str) -> Head:
        """Return the head of an append that changes the task's status or owner."""
        old = self.head
        status = self.task.status
        state = status.state
        owner = "" if state.inactive or self.releases_task else self.owner
        expires = 0.0
        if state.paused:
            expires = max(time(), self.expiry_start) + self.limits.paused_ttl
        elif old.state.terminal:
            expires = old.expires
        elif state.terminal:
            expires = time() + self.limits.finished_ttl
            self.wake_time = time() if self.needs_cleanup and state is not TaskState.COMPLETED else 0.0
        self._head_status = status
        return Head(
            old.id, old.context_id, old.scope, old.skill, state, to_microseconds(status.timestamp), position,
            self._turn_start, size, owner, expires, old.version + 1, run, old.durable, 0.0 if owner else self.wake_time,
        )  # fmt: skip

    def _start_chunks(self, artifact_number: int) -> _Chunks:
        chunks = _Chunks(b"%d" % artifact_number, [])
        self._unreduced_chunks[artifact_number] = chunks
        return chunks

    def _reduce_chunks(self) -> None:
        head = self.head
        for number, chunks in self._unreduced_chunks.items():
            artifact = Artifact([Part("".join(chunks.texts))], artifact_id=build_artifact_id(head.id, number))
            self._reducer.apply_update(TaskArtifactUpdateEvent(head.id, head.context_id, artifact, True))
        self._unreduced_chunks.clear()

    def _build_transition(self, state: TaskState, message: Message | None) -> TaskStatusUpdateEvent:
        previous = self.task.status.state
        assert previous.can_transition_to(state), (previous, state)
        return self.build_status(state, message, {PREVIOUS_STATE: previous})

    def _push_event(self, event: bytes, is_closing: bool = False) -> None:
        size = len(event)
        pending_size = self.pending_size + size
        # Nearly every event passes this first comparison, which spares the call.
        if self.head.size + pending_size > self._unchecked_size and (not is_closing or size > _MAX_CLOSING_SIZE):
            self.check_size(size)
        self.pending_events.append(event)
        self.pending_size = pending_size


def build_agent_message(content: object, limits: Limits, context_id: str, task_id: str | None) -> Message:
    """Return a skill's `content` as a message. If it is a Message, its metadata and references are kept."""
    template = content if isinstance(content, Message) else Message([])
    return replace(
        template,
        parts=validate_parts(to_parts(content), limits.max_parts),
        role=Role.AGENT,
        message_id=template.message_id or generate_id(),
        context_id=context_id,
        task_id=task_id,
    )


def _copy_text_message(message: Message) -> Message | None:
    """Return a copy of a valid `message` if it has only ids and one text, which spares a deep copy."""
    copy = Message(
        [Part(message.parts[0].text)], role=message.role, message_id=message.message_id,
        context_id=message.context_id, task_id=message.task_id,
    )  # fmt: skip
    return copy if copy == message else None


def _copy_text_artifact(artifact: Artifact) -> Artifact | None:
    """Return a copy of `artifact` if it has only an id and one text, which spares validation and a deep copy."""
    text = artifact.parts[0].text if artifact.parts else None
    copy = Artifact([Part(text)], artifact_id=artifact.artifact_id)
    return copy if type(text) is str and type(copy.artifact_id) is str and copy == artifact else None


def to_microseconds(timestamp: datetime | None) -> int:
    return round(timestamp.timestamp() * 1e6) if timestamp else 0
