"""The entries of a durable task's journal. Each is one line of JSON; the tags and the field order are stored.

A `scope` is the index of the step that produced some output, or TOP_LEVEL for output outside any step.
Times are in seconds since the epoch.
"""

from typing import Any

import msgspec

from a2a_async.skills.context import TurnRequest

TOP_LEVEL = -1
ORDERED_PREFIX = "ordered:"  # of the digest of a status that is part of a model's response


class JournalEntry(msgspec.Struct, array_like=True, gc=False):
    pass


class SkillCalled(JournalEntry, tag="call"):
    """The skill starts from the top with no recorded steps. Its message is in the history, at `message_index`."""

    request: TurnRequest
    message_index: int
    turn_number: int
    trace_context: dict[str, str]


class StepStarted(JournalEntry, tag="step"):
    """A new step, whose index is the number of steps before it. `predecessor` is the last step of its branch."""

    name: str
    digest: str
    predecessor: int
    time: float
    deadline: float | None = None


class StepRestarted(JournalEntry, tag="again"):
    """A step runs again, after it was interrupted or, with `error`, after an attempt raised."""

    index: int
    error: str | None = None


class StepCancelled(JournalEntry, tag="cancel"):
    """The skill cancelled a step, as `asyncio.timeout` or a TaskGroup does, perhaps just after it had finished."""

    index: int
    time: float


class RecordedError(msgspec.Struct, array_like=True):
    """An exception: the qualified names of its class and base classes, its text, and what else can be stored."""

    class_names: list[str]
    message: str
    args: list[Any] | None
    attributes: dict[str, Any]


class StepFinished(JournalEntry, tag="done"):
    """A step's `result` or `error`. If `is_typed`, the step's return annotation decodes the result."""

    index: int
    time: float
    result: Any = None
    is_typed: bool = False
    error: RecordedError | None = None


class TaskPaused(JournalEntry, tag="pause"):
    """The task waits for the answer to the step `index`. If `has_schema`, the answer must be validated."""

    index: int
    has_schema: bool


class TaskRecovered(JournalEntry, tag="recover"):
    """A new turn replays the skill, because of a "crash", a "handover" or a "timer". See RecoveryCounts."""

    cause: str
    time: float
    crash_count: int
    blame_count: int
    text_length: int


class BlameCleared(JournalEntry, tag="clear"):
    """The task ran in quarantine without crashing its process."""


class TextStarted(JournalEntry, tag="text"):
    """The text artifact `number` was created, for the writes under `key` in one turn."""

    number: int
    turn_number: int
    key: str | None
    name: str | None


class SpanStarted(JournalEntry, tag="span"):
    """From the character `offset` on, the text of the artifact `number` belongs to `scope`."""

    number: int
    scope: int
    offset: int


class TextReplaced(JournalEntry, tag="replace"):
    """The artifact `number` was replaced. `spans` has the scope and offset of each span of its new text."""

    number: int
    spans: list[tuple[int, int]]


class StatusSent(JournalEntry, tag="status"):
    """A progress report or an application event."""

    scope: int
    digest: str


class ArtifactAdded(JournalEntry, tag="artifact"):
    scope: int
    digest: str
    artifact_id: str
    has_generated_id: bool


class OutputDiscarded(JournalEntry, tag="discard"):
    """A later attempt of `scope` did not repeat the statuses and artifacts with these digests."""

    scope: int
    digests: list[str]


class MessageReceived(JournalEntry, tag="message"):
    """A steering message was added to the history, at `index`."""

    index: int


class MessagesRead(JournalEntry, tag="read"):
    """`scope` took these steering messages. At the top level, `call_number` counts the calls that asked for them.

    If `scope` has finished, it is a `wait_for_message`, which takes its message when it returns.
    """

    scope: int
    call_number: int
    indexes: list[int]


class ChildCalled(JournalEntry, tag="send"):
    """`scope` is about to send a message with the idempotency key `key` or, if there is a `child_id`, has sent it."""

    scope: int
    key: str
    child_id: str


class ChildFailed(JournalEntry, tag="fail"):
    """The child that got `key` failed or was canceled."""

    scope: int
    key: str


class WriteApplied(JournalEntry, tag="write"):
    """`scope` has applied the write to its conversation that has the idempotency key `key`."""

    scope: int
    key: str


type AnyEntry = (
    SkillCalled
    | StepStarted
    | StepRestarted
    | StepCancelled
    | StepFinished
    | TaskPaused
    | TaskRecovered
    | BlameCleared
    | TextStarted
    | SpanStarted
    | TextReplaced
    | StatusSent
    | ArtifactAdded
    | OutputDiscarded
    | MessageReceived
    | MessagesRead
    | ChildCalled
    | ChildFailed
    | WriteApplied
)

decode_entries = msgspec.json.Decoder(AnyEntry).decode_lines
