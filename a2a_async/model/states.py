"""Task states and the table of valid transitions."""

from enum import Enum


class TaskState(Enum):
    """The state of a task. It prints as its `label`, such as `input-required`.

    A `terminal` state is final. A `paused` task waits for its caller. Both are `inactive`: no turn
    is running.
    """

    # In the order of the protocol's enum numbers.
    UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    REJECTED = "TASK_STATE_REJECTED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"

    def __init__(self, value: str) -> None:
        self.label = value.removeprefix("TASK_STATE_").lower().replace("_", "-")
        self.terminal = self.label in ("completed", "failed", "canceled", "rejected")
        self.paused = self.label in ("input-required", "auth-required")
        self.inactive = self.terminal or self.paused

    __hash__ = object.__hash__  # Enum's own is a Python function, and every transition hashes a state.

    def __str__(self) -> str:
        return self.label

    def can_transition_to(self, state: TaskState) -> bool:
        """Return whether a task in this state may transition to `state`."""
        return state in _TRANSITIONS.get(self, ())


STATES_BY_LABEL = frozendict({state.label: state for state in TaskState if state is not TaskState.UNSPECIFIED})

_STATES_AFTER_PAUSE = (TaskState.WORKING, TaskState.CANCELED, TaskState.FAILED)
_TRANSITIONS = {
    TaskState.SUBMITTED: (TaskState.WORKING, TaskState.CANCELED, TaskState.FAILED, TaskState.REJECTED),
    TaskState.WORKING: tuple(state for state in TaskState if state.inactive),
    TaskState.INPUT_REQUIRED: _STATES_AFTER_PAUSE,
    TaskState.AUTH_REQUIRED: _STATES_AFTER_PAUSE,
}
