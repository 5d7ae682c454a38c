"""Finds the turns in the artifacts of servers that do not mark them, so that `Task.text` separates them. No I/O."""

from a2a_async.client.streaming.resume_token import ContentDigest
from a2a_async.model import TURN_NUMBER, Task, mark_turn

MAX_REMEMBERED_TASKS = 10_000


class TurnBoundaries:
    """The output that each task had when this client answered it. A2A does not relate an artifact to a turn.

    A boundary is a digest of content, because a peer's artifact ids may be missing or reused by the next turn.
    """

    def __init__(self) -> None:
        self._digests: dict[str, set[ContentDigest]] = {}  # by task id, the least recently answered first

    def record_boundary(self, task: Task) -> None:
        """Record that any output after that of the paused `task` belongs to a later turn."""
        digests = self._digests.pop(task.id, set())
        digests.add(ContentDigest.from_parts([part for artifact in task.artifacts for part in artifact.parts]))
        self._digests[task.id] = digests
        if len(self._digests) > MAX_REMEMBERED_TASKS:
            del self._digests[next(iter(self._digests))]

    def mark_turns(self, task: Task) -> Task:
        """Mark the artifacts of `task` that follow a recorded boundary, and return `task`."""
        boundaries = self._digests.get(task.id)
        if not boundaries or any(TURN_NUMBER in (artifact.metadata or ()) for artifact in task.artifacts):
            return task
        digest = ContentDigest()
        passed_boundaries = set()
        for artifact in task.artifacts:
            if digest in boundaries:
                passed_boundaries.add(digest)
            mark_turn(artifact, len(passed_boundaries) + 1)
            digest = digest.add_parts(artifact.parts)
        return task
