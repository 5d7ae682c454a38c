"""Values derived from a log and stored beside it, so that reading or listing a task replays few events."""

from dataclasses import dataclass

import msgspec

from a2a_async import jsontext
from a2a_async.model import Message, Metadata, Snapshot, Task, TaskStatus
from a2a_async.stores import StoredTask

CHECKPOINT = "checkpoint"
SUMMARY_VALUES = ("summary", "status")

MIN_SUMMARIZED_SIZE = 16 * 1024
"""A task of more bytes than this has a summary. A smaller one is cheap to fold."""

_MIN_CHECKPOINT_EVENTS = 32
_MAX_CHECKPOINT_SIZE = 8 * 2**20  # within the default packet limit of every supported database
_SUMMARIZED_MESSAGES = 10


class Checkpoint(msgspec.Struct, array_like=True):
    """The fold of a task's events up to `position`, which `run` wrote."""

    position: int
    run: str
    snapshot: Snapshot


class _Summary(msgspec.Struct, array_like=True):
    metadata: Metadata | None
    recent_history: list[Message]
    history_length: int


decode_checkpoint = msgspec.json.Decoder(Checkpoint).decode


@dataclass(slots=True)
class CheckpointLag:
    """How far a log has grown since its checkpoint of `checkpoint_bytes`."""

    checkpoint_bytes: int = 0
    event_count: int = 0
    event_bytes: int = 0

    def add_events(self, count: int, size: int) -> bool:
        """Add `count` events of `size` bytes in total, and return whether a checkpoint is due.

        It is when the events are as large as the last one, so all checkpoints together are linear in the output.
        """
        self.event_count += count
        self.event_bytes += size
        is_large = self.event_count >= _MIN_CHECKPOINT_EVENTS and self.event_bytes >= self.checkpoint_bytes
        return is_large and self.checkpoint_bytes <= _MAX_CHECKPOINT_SIZE

    def encode_checkpoint(self, checkpoint: Checkpoint) -> dict[str, bytes]:
        """Reset the lag, and return the values that store `checkpoint`: none if it is too large."""
        data = jsontext.encode(checkpoint)
        self.checkpoint_bytes = len(data)
        self.event_count = 0
        self.event_bytes = 0
        return {CHECKPOINT: data} if len(data) <= _MAX_CHECKPOINT_SIZE else {}


class SummaryWriter:
    """Keeps the summary of a large task current: the task without its artifacts and older history."""

    def __init__(self) -> None:
        self._status: TaskStatus | None = None
        self._history_length = 0

    def encode_changes(self, task: Task) -> dict[str, bytes]:
        """Return the values that have changed since the last call."""
        values = {}
        if task.status is not self._status:
            self._status = task.status
            values["status"] = jsontext.encode(task.status)
        if len(task.history) != self._history_length:
            self._history_length = len(task.history)
            summary = _Summary(task.metadata, task.history[-_SUMMARIZED_MESSAGES:], len(task.history))
            values["summary"] = jsontext.encode(summary)
        return values


def decode_summary(stored: StoredTask, history_length: int | None) -> Task | None:
    """Return the task without artifacts, or None if its summary lacks some of the last `history_length` messages."""
    if "summary" not in stored.values:
        return None
    summary = msgspec.json.decode(stored.values["summary"], type=_Summary)
    required_length = summary.history_length if history_length is None else min(history_length, summary.history_length)
    if required_length > len(summary.recent_history):
        return None
    return Task(
        id=stored.head.id,
        context_id=stored.head.context_id,
        status=msgspec.json.decode(stored.values["status"], type=TaskStatus),
        history=summary.recent_history,
        metadata=summary.metadata,
    )
