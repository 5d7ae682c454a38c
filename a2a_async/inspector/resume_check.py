"""Checks that a stream which was disconnected on purpose delivered the task's whole output."""

from typing import Any

from a2a_async.inspector.changes import Json
from a2a_async.model import Artifact, Task, TaskArtifactUpdateEvent


class ReceivedOutput:
    """The content of each artifact, assembled from a stream's updates alone."""

    def __init__(self) -> None:
        self.replacement_count = 0
        self._chunks_by_artifact: dict[str, list[Artifact]] = {}

    def apply_update(self, update: TaskArtifactUpdateEvent) -> None:
        """Append `update`, or overwrite its artifact if it is a replacement."""
        chunks = self._chunks_by_artifact.setdefault(update.artifact.artifact_id, [])
        if update.replaces:
            self.replacement_count += 1
            chunks.clear()
        chunks.append(update.artifact)

    def matches_task(self, stored_task: Task) -> bool:
        """Return whether `stored_task` has the same content, however it is chunked."""
        received_chunks = [chunk for chunks in self._chunks_by_artifact.values() for chunk in chunks]
        return _merge_content(received_chunks) == _merge_content(stored_task.artifacts)


class ResumeCheck:
    """The outcome of one deliberate disconnect.

    Attributes:
        outcome: `disconnected`, then `resubscribed`, then `exact`, `recovered`, `mismatch` or `failed`.
    """

    def __init__(self, output: ReceivedOutput, entry_count: int) -> None:
        self.outcome = "disconnected"
        self._output = output
        self._entry_count = entry_count
        self._initial_replacement_count = output.replacement_count
        self._resumed_event_count = 0

    @property
    def is_pending(self) -> bool:
        """Whether the output has yet to be compared with the stored task."""
        return self.outcome in ("disconnected", "resubscribed")

    def count_event(self) -> None:
        """Count an event that arrived after the disconnect."""
        if self.is_pending:
            self._resumed_event_count += 1

    def compare_output(self, stored_task: Task, *, replays_events: bool) -> None:
        """Set `outcome` from `stored_task`. `replays_events` is whether the agent resumes by event id."""
        if not self._output.matches_task(stored_task):
            self.outcome = "mismatch"
        else:
            self.outcome = "exact" if replays_events else "recovered"

    def to_json(self) -> Json:
        """Return the outcome and the counts behind it."""
        return {
            "outcome": self.outcome,
            "eventsBefore": self._entry_count,
            "eventsAfter": self._resumed_event_count,
            "replacementCount": self._output.replacement_count - self._initial_replacement_count,
        }


def _merge_content(artifacts: list[Artifact]) -> tuple[str, bytes, list[Any]]:
    parts = [part for artifact in artifacts for part in artifact.parts]
    other_values = [part.url or part.data for part in parts if part.text is None and part.raw is None]
    return "".join(part.text or "" for part in parts), b"".join(part.raw or b"" for part in parts), other_values
