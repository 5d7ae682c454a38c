"""Driver: the interface that each framework implements for `run_driver`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from a2a_async.integrations.core.memory import Memory
from a2a_async.integrations.core.pauses import Pause
from a2a_async.integrations.core.publisher import EventPublisher
from a2a_async.model import Part
from a2a_async.skills.outcomes import Outcome


@dataclass(frozen=True)
class Completion:
    """The result of a run that ended normally.

    Attributes:
        memory: What the next task of the conversation starts from.
        output: A structured output, or text that was not streamed.
        files: The files that the model generated.
        superseded_text: Streamed text that `output` replaces.
    """

    memory: Memory
    output: object = None
    files: list[Part] = field(default_factory=list)
    superseded_text: str = ""


type RunResult = Completion | Pause | Outcome


class Driver(ABC):
    """Runs one framework's agent for one task, and publishes its raw events."""

    framework: ClassVar[str]
    """The key of the paused state in `task.saved`, and the prefix of the memory's key."""

    has_lifecycle_events: ClassVar[bool] = False
    """Whether the framework has raw events of its own for the start, the pauses and the end of a run."""

    def __init__(self, publisher: EventPublisher, agent_name: str) -> None:
        self.publisher = publisher
        self.task = publisher.task
        self.agent_name = agent_name
        self.session_id = self.task.id  # `run_driver` sets the conversation's key, if it opens one.

    @abstractmethod
    async def start_run(self, memory: Memory) -> RunResult:
        """Answer the task's message, continuing from `memory`."""

    @abstractmethod
    async def resume_run(self, answer: Any) -> RunResult:
        """Continue a paused run with `answer`, the result of its `Pause.parse_answer`."""

    @abstractmethod
    def dump_state(self) -> object:
        """Return the paused run as a JSON value. A durable skill replays its steps instead."""

    @abstractmethod
    async def load_state(self, state: Any) -> Pause:
        """Restore a run from the result of `dump_state`, and return what it waits for."""

    @staticmethod
    @abstractmethod
    def starts_turn(message: Any) -> bool:
        """Return whether an item of `Memory.messages` is a user's prompt."""
