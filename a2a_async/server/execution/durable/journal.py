"""The state that a journal's entries add up to. A running turn and a replay build it with the same code."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from a2a_async import jsontext
from a2a_async.server.event_log.buffer import EventBuffer
from a2a_async.server.execution.durable import entries
from a2a_async.server.execution.durable.entries import ORDERED_PREFIX, TOP_LEVEL, AnyEntry, decode_entries
from a2a_async.stores import Store

_READ_SIZE = 2**20


@dataclass(slots=True, eq=False)
class Step:
    """One call of `run_step`, or one wait.

    Attributes:
        occurrence: The number of earlier steps with the same name and digest.
        sequence: The number of steps that finished before this one, in this call of the skill.
        is_claimed: Whether the current replay has requested the step.
        taken_indexes: For a `wait_for_message` that has returned, the history index of its message, if it got one.
    """

    index: int
    start: entries.StepStarted
    occurrence: int
    outcome: entries.StepFinished | None = None
    sequence: int = 0
    attempt_count: int = 1
    failure_count: int = 0
    cancel_time: float | None = None
    is_claimed: bool = False
    taken_indexes: list[int] | None = None


@dataclass(slots=True, eq=False)
class TextArtifact:
    """A text artifact, as spans of `(scope, offset)`. Its text is in the log."""

    start: entries.TextStarted
    spans: list[tuple[int, int]] = field(default_factory=list)
    length: int = 0
    is_open: bool = True


@dataclass(slots=True)
class ScopeOutput:
    """What one scope has sent and read, over all its attempts.

    Attributes:
        ordered_digests: The digests of the ordered statuses among `statuses`, in their order.
        artifacts: The artifacts in the order in which they were added, by digest and occurrence of that digest.
        child_ids: The child that got each idempotency key. It is empty while that is unknown.
        failed_keys: The keys whose children failed.
        retired_keys: The failed keys as of the last retry. A replay of the same attempt must not replace a child.
        write_keys: The idempotency keys of the writes to its conversation that are applied.
    """

    texts: dict[int, TextArtifact] = field(default_factory=dict)
    statuses: Counter[str] = field(default_factory=Counter)
    ordered_digests: list[str] = field(default_factory=list)
    artifacts: dict[tuple[str, int], entries.ArtifactAdded] = field(default_factory=dict)
    artifact_counts: dict[str, int] = field(default_factory=dict)
    read_indexes: list[int] = field(default_factory=list)
    child_ids: dict[str, str] = field(default_factory=dict)
    failed_keys: set[str] = field(default_factory=set)
    retired_keys: frozenset[str] = frozenset()
    write_keys: set[str] = field(default_factory=set)

    def add_status(self, digest: str) -> None:
        self.statuses[digest] += 1
        if digest.startswith(ORDERED_PREFIX):
            self.ordered_digests.append(digest)

    def add_artifact(self, added: entries.ArtifactAdded) -> None:
        count = self.artifact_counts.get(added.digest, 0) + 1
        self.artifact_counts[added.digest] = count
        self.artifacts[added.digest, count] = added

    def discard_output(self, digests: list[str]) -> None:
        """For each of `digests`, remove a status or the latest artifact that has it."""
        for digest in digests:
            if digest.startswith(ORDERED_PREFIX):  # A step discards only the end of its sequence.
                self.ordered_digests.pop()
            self.statuses[digest] -= 1
            if self.statuses[digest] <= 0:
                del self.statuses[digest]
            if count := self.artifact_counts.get(digest):
                del self.artifacts[digest, count]
                self.artifact_counts[digest] = count - 1


@dataclass(slots=True)
class RecoveryCounts:
    """The crashes since a task last finished a step.

    Attributes:
        blame_count: The consecutive crashes among them that the task may have caused.
        text_length: The length of its text at the last recovery, or None if text was replaced since.
    """

    crash_count: int = 0
    blame_count: int = 0
    text_length: int | None = None


class Journal:
    """Applies entries. `add_entry` also adds one to `buffer`, so it is stored atomically with the output before it.

    Attributes:
        call: The latest call of the skill from the top, whose steps start at `first_step_index`.
        pause: The question that the task waits for, if any.
        outputs: The output of the top level and of each unfinished step.
        unread_indexes: The history indexes of the steering messages that the skill has not taken.
        top_level_reads: The indexes that each top-level call of `get_new_messages` returned, by call number.
    """

    call: entries.SkillCalled

    def __init__(self, buffer: EventBuffer) -> None:
        self.buffer = buffer
        self.steps: list[Step] = []
        self.first_step_index = 0
        self.finished_count = 0
        self.pause: entries.TaskPaused | None = None
        self.recoveries: list[entries.TaskRecovered] = []
        self.counts = RecoveryCounts()
        self.texts: dict[int, TextArtifact] = {}
        self.texts_by_key: dict[tuple[int, str | None], TextArtifact] = {}
        self.outputs: dict[int, ScopeOutput] = {}
        self.unread_indexes: list[int] = []
        self.top_level_reads: dict[int, list[int]] = {}
        self._occurrences: dict[tuple[str, str], int] = {}

    @classmethod
    async def load_from_store(cls, store: Store, buffer: EventBuffer) -> Journal:
        journal = cls(buffer)
        version = 0
        while version < buffer.head.version and (
            records := await store.read_journal(buffer.head.id, version, _READ_SIZE)
        ):
            for record in records:
                for entry in decode_entries(record.data):
                    journal._apply_entry(entry)
            version = records[-1].end
            await asyncio.sleep(0)  # A long journal must not block other requests.
        return journal

    def add_entry(self, entry: AnyEntry, *, check_size: bool = False) -> None:
        """With `check_size`, raise EncodingError instead if the entry exceeds a limit."""
        data = jsontext.encode(entry)
        if check_size:
            self.buffer.check_size(len(data))
        self.buffer.add_journal_entry(data)
        self._apply_entry(entry)

    def _apply_entry(self, entry: AnyEntry) -> None:
        match entry:
            case entries.StepStarted():
                self._start_step(entry)
            case entries.StepFinished():
                self._finish_step(entry)
            case entries.StepRestarted():
                self._restart_step(entry)
            case entries.StepCancelled():
                self.steps[entry.index].cancel_time = entry.time
            case entries.SkillCalled():
                self._start_call(entry)
            case entries.TaskPaused():
                self.pause = entry
                self._close_texts()
            case entries.TaskRecovered():
                self.recoveries.append(entry)
                self.counts = RecoveryCounts(entry.crash_count, entry.blame_count, entry.text_length)
                self.pause = None
            case entries.BlameCleared():
                self.counts.blame_count = 0
            case entries.MessageReceived():
                self.unread_indexes.append(entry.index)
            case entries.MessagesRead():
                self._read_messages(entry)
            case _:
                self._apply_output_entry(entry)

    def _apply_output_entry(self, entry: AnyEntry) -> None:
        match entry:
            case entries.TextStarted():
                self.texts[entry.number] = TextArtifact(entry)
                self.texts_by_key[entry.turn_number, entry.key] = self.texts[entry.number]
            case entries.SpanStarted():
                text = self.texts[entry.number]
                self._get_output(entry.scope).texts[entry.number] = text
                text.spans.append((entry.scope, entry.offset))
                text.is_open = True
            case entries.TextReplaced():
                self.texts[entry.number].spans = entry.spans
                self.texts[entry.number].is_open = True
                self.counts.text_length = None
            case entries.StatusSent():
                self._get_output(entry.scope).add_status(entry.digest)
            case entries.ArtifactAdded():
                self._get_output(entry.scope).add_artifact(entry)
            case entries.OutputDiscarded():
                self._get_output(entry.scope).discard_output(entry.digests)
            case entries.ChildCalled():
                self._get_output(entry.scope).child_ids[entry.key] = entry.child_id
            case entries.ChildFailed():
                self._get_output(entry.scope).failed_keys.add(entry.key)
            case entries.WriteApplied():
                self._get_output(entry.scope).write_keys.add(entry.key)

    def _start_call(self, entry: entries.SkillCalled) -> None:
        self.call = entry
        self.first_step_index = len(self.steps)
        self.finished_count = 0
        self.counts = RecoveryCounts()
        self.texts.clear()
        self.texts_by_key.clear()
        self.outputs.clear()
        self.top_level_reads.clear()
        if entry.message_index in self.unread_indexes:
            self.unread_indexes.remove(entry.message_index)

    def _start_step(self, entry: entries.StepStarted) -> None:
        identity = (entry.name, entry.digest)
        occurrence = self._occurrences.get(identity, 0)
        self._occurrences[identity] = occurrence + 1
        self.steps.append(Step(len(self.steps), entry, occurrence))

    def _restart_step(self, entry: entries.StepRestarted) -> None:
        step = self.steps[entry.index]
        step.attempt_count += 1
        step.failure_count += entry.error is not None
        step.cancel_time = None
        if output := self.outputs.get(entry.index):  # The new attempt receives the same messages.
            self.unread_indexes[:0] = output.read_indexes
            output.read_indexes = []
            if entry.error is not None:
                output.retired_keys = frozenset(output.failed_keys)

    def _finish_step(self, entry: entries.StepFinished) -> None:
        step = self.steps[entry.index]
        step.outcome = entry
        step.sequence = self.finished_count
        self.finished_count += 1
        self.outputs.pop(entry.index, None)
        self.pause = None
        self.counts.crash_count = 0
        self.counts.blame_count = 0

    def _read_messages(self, entry: entries.MessagesRead) -> None:
        self.unread_indexes[:] = [index for index in self.unread_indexes if index not in entry.indexes]
        if entry.scope == TOP_LEVEL:
            self.top_level_reads[entry.call_number] = entry.indexes
        elif self.steps[entry.scope].outcome:
            self.steps[entry.scope].taken_indexes = entry.indexes
        else:
            self._get_output(entry.scope).read_indexes += entry.indexes

    def _close_texts(self) -> None:
        for text in self.texts.values():
            text.is_open = False

    def _get_output(self, scope: int) -> ScopeOutput:
        if scope not in self.outputs:
            self.outputs[scope] = ScopeOutput()
        return self.outputs[scope]
