"""The reducer: a task is the fold of its events. The server and the client both use it."""

from itertools import groupby
from operator import attrgetter

from msgspec import field
from msgspec.structs import replace

from a2a_async.model.content import Artifact, Model, Part, Role
from a2a_async.model.tasks import Task, TaskArtifactUpdateEvent, TaskStatus, Update

_get_non_text_fields = attrgetter(*(name for name in Part.__struct_fields__ if name != "text"))


class Snapshot(Model):
    """A task, with its skill and each state that it has been in. A checkpoint stores it under these field names."""

    task: Task = field(name="task")
    skill: str = field(name="skill", default="")
    transitions: list[TaskStatus] = field(name="transitions", default=[])


class TaskReducer:
    """Applies updates to `task` in place, each in constant time. It never modifies an update."""

    __slots__ = ("_artifact_indexes", "_unmerged_starts", "skill", "task", "transitions")

    def __init__(self, initial: Snapshot) -> None:
        task = initial.task
        self.task = replace(task, artifacts=[], history=list(task.history))
        self.skill = initial.skill
        self.transitions = list(initial.transitions) or [_omit_message(task.status)]
        self._artifact_indexes: dict[str, int] = {}
        self._unmerged_starts: dict[str, int] = {}  # the index of each artifact's first unmerged chunk
        for artifact in task.artifacts:
            self.put_artifact(artifact)

    def apply_update(self, update: Update) -> None:
        if not isinstance(update, TaskArtifactUpdateEvent):
            if not update.app_event:
                self.apply_status(update.status)
            return
        chunk = update.artifact
        index = self._artifact_indexes.get(chunk.artifact_id)
        if index is None or not update.append:
            self.put_artifact(chunk)
            return
        artifact = self.task.artifacts[index]
        if chunk.artifact_id not in self._unmerged_starts:
            self._unmerged_starts[chunk.artifact_id] = len(artifact.parts)
        artifact.parts.extend(chunk.parts)
        if chunk.metadata:
            artifact.metadata = {**(artifact.metadata or {}), **chunk.metadata}

    def get_artifact(self, artifact_id: str) -> Artifact:
        return self.task.artifacts[self._artifact_indexes[artifact_id]]

    def put_artifact(self, artifact: Artifact) -> None:
        """Add an artifact, or replace the one with its id."""
        index = self._artifact_indexes.setdefault(artifact.artifact_id, len(self._artifact_indexes))
        self.task.artifacts[index : index + 1] = [replace(artifact, parts=list(artifact.parts))]
        self._unmerged_starts.pop(artifact.artifact_id, None)

    def merge_chunks(self) -> Snapshot:
        """Merge each sequence of appended text into one part. The result is no copy: later updates modify it."""
        for artifact_id, start in self._unmerged_starts.items():
            parts = self.get_artifact(artifact_id).parts
            parts[max(start - 1, 0) :] = _merge_text_parts(parts[max(start - 1, 0) :])
        self._unmerged_starts.clear()
        return Snapshot(self.task, self.skill, self.transitions)

    def copy_snapshot(self) -> Snapshot:
        """Like `merge_chunks`, but return a copy that later updates do not modify."""
        task = self.merge_chunks().task
        artifacts = [replace(artifact, parts=list(artifact.parts)) for artifact in task.artifacts]
        copy = replace(task, artifacts=artifacts, history=list(task.history))
        return Snapshot(copy, self.skill, list(self.transitions))

    def apply_status(self, status: TaskStatus) -> None:
        task = self.task
        old_state = task.status.state
        if old_state.terminal:
            return
        if status.state is not old_state:
            self.transitions.append(_omit_message(status))
        if message := status.message:
            is_from_caller = message.role is Role.USER
            # An agent's message while it works is progress, which is not part of the history.
            if (is_from_caller or status.state.inactive) and task.history[-1:] != [message]:
                task.history.append(message)
            if is_from_caller:
                status = _omit_message(status)
        task.status = status


def _omit_message(status: TaskStatus) -> TaskStatus:
    return TaskStatus(status.state, None, status.timestamp) if status.message else status


def _merge_text_parts(parts: list[Part]) -> list[Part]:
    merged = []
    for _, group in groupby(parts, _get_non_text_fields):
        similar_parts = list(group)
        texts = [part.text for part in similar_parts if part.text is not None]
        merged += (
            [replace(similar_parts[0], text="".join(texts))] if len(texts) == len(similar_parts) else similar_parts
        )
    return merged
