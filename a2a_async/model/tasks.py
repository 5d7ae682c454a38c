"""A task, and the events that change it."""

from datetime import datetime
from itertools import groupby
from typing import Annotated, Any

from msgspec import UNSET, Meta

from a2a_async.model.content import Artifact, Message, Metadata, Model, Part, Role
from a2a_async.model.states import TaskState

type Timestamp = Annotated[datetime, Meta(tz=True)]

# This package's metadata keys. docs/protocol.md describes them for other clients.
PROGRESS = "progress"
APP_EVENT = "appEvent"
PREVIOUS_STATE = "previousState"
FROM_SNAPSHOT = "fromSnapshot"
TURN_NUMBER = "taskTurn"

_TURN_SEPARATOR = "\n\n"


class TaskStatus(Model):
    """A task's state, with the message that accompanies it."""

    state: TaskState
    message: Message | None = None
    timestamp: Timestamp | None = None

    @property
    def text(self) -> str:
        """The text of the agent's status message, or an empty string."""
        return self.message.text if self.message and self.message.role is not Role.USER else ""


class Task(Model, kw_only=True):
    """A snapshot of one unit of work."""

    id: str
    context_id: str = ""
    status: TaskStatus
    artifacts: list[Artifact] = []
    history: list[Message] = []
    metadata: Metadata | None = None

    @classmethod
    def from_message(cls, message: Message) -> Task:
        """Return a completed task with no id, whose answer is `message`."""
        return cls(id="", context_id=message.context_id or "", status=TaskStatus(TaskState.COMPLETED, message))

    @property
    def state(self) -> TaskState:
        """The state in `status`."""
        return self.status.state

    @property
    def text(self) -> str:
        """The answer: the text of the artifacts, else the agent's message on ending or pausing.

        The artifacts of one turn are concatenated, and a blank line separates turns. Thoughts are excluded.
        """
        turns = groupby(self.artifacts, _get_turn_number)
        answers = ["".join([artifact.text for artifact in artifacts]) for _, artifacts in turns]
        text = _TURN_SEPARATOR.join(filter(None, answers))
        if text or not self.state.inactive:
            return text
        last_message = self.history[-1] if self.history else None
        # On a task that did not succeed, the last message is an earlier question or progress, not an answer.
        has_answer = self.state.paused or self.state is TaskState.COMPLETED
        if has_answer and last_message and last_message.role is Role.AGENT:
            return self.status.text or last_message.text
        return self.status.text

    @property
    def data(self) -> Any:
        """The value of the last data part among the artifacts, else the data in the status, or None."""
        parts = (part for artifact in reversed(self.artifacts) for part in reversed(artifact.parts))
        status_data = self.status.message.data if self.status.message and self.state.inactive else None
        return next((part.data for part in parts if part.data is not UNSET), status_data)

    def parse_data[T](self, target_type: type[T]) -> T:
        """Return `data`, or else `text` parsed as JSON, as an instance of `target_type`.

        Raises:
            ConversionError: If there is neither, or the value does not match `target_type`.
        """
        data = self.data
        return Message([Part(self.text) if data is None else Part(data=data)]).parse_data(target_type)


class TaskStatusUpdateEvent(Model):
    """The task changed state, or reported progress."""

    task_id: str
    context_id: str
    status: TaskStatus
    metadata: Metadata | None = None

    @property
    def state(self) -> TaskState:
        """The state in `status`."""
        return self.status.state

    @property
    def text(self) -> str:
        """The text of the agent's status message, or an empty string."""
        return self.status.text

    @property
    def progress(self) -> float | None:
        """The progress from 0 to 100, or None if the update reports none."""
        value = self.metadata.get(PROGRESS) if self.metadata else None
        return value if type(value) in (int, float) else None

    @property
    def app_event(self) -> tuple[str, Any] | None:
        """The name and data of the application event that this update carries, or None."""
        app_event = self.metadata and self.metadata.get(APP_EVENT)
        if isinstance(app_event, dict) and isinstance(app_event.get("name"), str) and "data" in app_event:
            return app_event["name"], app_event["data"]
        return None


class TaskArtifactUpdateEvent(Model):
    """The task produced an artifact or, with `append`, another chunk of one."""

    task_id: str
    context_id: str
    artifact: Artifact
    append: bool = False
    last_chunk: bool = False
    metadata: Metadata | None = None

    @property
    def text(self) -> str:
        """The text of this update's chunk."""
        return self.artifact.text

    @property
    def replaces(self) -> bool:
        """True if this update overwrites content that the stream has already yielded."""
        return isinstance(self, Replacement)


class Replacement(TaskArtifactUpdateEvent):
    """An update whose `replaces` is true. It depends on what the client has received, so it is not encoded."""


# These are not `type` statements, so that they work with isinstance().
Update = TaskStatusUpdateEvent | TaskArtifactUpdateEvent
TaskEvent = Task | Message | Update


class StreamResponse(Model):
    """The envelope of one event, on the wire and in the log. Exactly one field is set."""

    artifact_update: TaskArtifactUpdateEvent | None = None
    status_update: TaskStatusUpdateEvent | None = None
    task: Task | None = None
    message: Message | None = None

    @classmethod
    def from_event(cls, event: TaskEvent) -> StreamResponse:
        """Return the envelope of `event`."""
        if isinstance(event, TaskArtifactUpdateEvent):
            return cls(event)
        if isinstance(event, TaskStatusUpdateEvent):
            return cls(None, event)
        return cls(task=event) if isinstance(event, Task) else cls(message=event)

    @property
    def event(self) -> TaskEvent | None:
        """The value of the field that is set."""
        return self.artifact_update or self.status_update or self.task or self.message


def mark_turn(artifact: Artifact, turn_number: int) -> Artifact:
    """Record on `artifact` that turn `turn_number` of its task produced it, and return it.

    `Task.text` separates turns by this mark. Turns count from 1, and the first turn needs no mark.
    """
    if turn_number > 1:
        artifact.metadata = {**(artifact.metadata or {}), TURN_NUMBER: turn_number}
    return artifact


def _get_turn_number(artifact: Artifact) -> object:
    return artifact.metadata.get(TURN_NUMBER, 1) if artifact.metadata else 1
