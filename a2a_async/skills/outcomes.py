"""Return values with which a skill ends its turn without completing the task."""

from dataclasses import dataclass
from typing import ClassVar

from a2a_async.model import TaskState


@dataclass(frozen=True)
class Outcome:
    """The state in which a turn leaves its task.

    Attributes:
        content: The status message for the caller: text, a JSON value, bytes or parts.
    """

    state: ClassVar[TaskState]
    content: object = None


class InputRequired(Outcome):
    """Pause the task with a question. The caller's answer starts another turn of the same skill."""

    state = TaskState.INPUT_REQUIRED


class AuthRequired(Outcome):
    """Pause the task until the caller has granted authorization and sends another message."""

    state = TaskState.AUTH_REQUIRED


class Failed(Outcome):
    """Fail the task, with a reason that is visible to the caller."""

    state = TaskState.FAILED


class Rejected(Outcome):
    """Reject the task, with a reason that is visible to the caller."""

    state = TaskState.REJECTED
