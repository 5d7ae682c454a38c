"""Compares a durable skill's output with what its earlier attempts sent, so that readers get it exactly once."""

from collections import Counter, deque
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import accumulate
from math import inf

from msgspec.structs import replace

from a2a_async.model import APP_EVENT, Artifact, Metadata, Part
from a2a_async.server.event_log.records import build_artifact_id
from a2a_async.server.event_log.writer import BatchWriter
from a2a_async.server.execution.durable import entries
from a2a_async.server.execution.durable.artifacts import ExpectedArtifacts
from a2a_async.server.execution.durable.entries import ORDERED_PREFIX, TOP_LEVEL
from a2a_async.server.execution.durable.journal import Journal, TextArtifact
from a2a_async.server.execution.durable.results import compute_digest
from a2a_async.server.execution.output import EventOutput
from a2a_async.skills.steps import is_ordered_status

STEP_RESET = "STEP_RESET"
SCOPE_KEY = "stepIndex"
"""In the metadata of an ordered status, and of a reset: the scope that sent it."""
VOID_COUNT_KEY = "voidEventCount"
"""In the metadata of a reset: how many of the scope's latest ordered statuses are void."""

_RESPONSE_EVENTS = {"THINKING_START", "THINKING_END", "TOOL_CALL_START", "TOOL_CALL_DELTA", "TOOL_CALL_END"}


@dataclass(slots=True)
class _ExpectedText:
    """A scope's text in one artifact, of which the current attempt has repeated the first `offset` characters."""

    text: str
    offset: int = 0


@dataclass(slots=True)
class _OrderedStatus:
    turn_number: int
    content: object
    metadata: Metadata | None


@dataclass(slots=True, eq=False)
class Attempt:
    """One run of a step or of the skill's top level, with the earlier output that it has not repeated yet."""

    output: ReplayOutput
    scope: int
    name: str
    expected_texts: dict[int, _ExpectedText] = field(default_factory=dict)
    expected_statuses: Counter[str] | None = None
    expected_sequence: deque[str] = field(default_factory=deque)  # the digests of a step's ordered statuses
    omitted_sequence: list[_OrderedStatus] = field(default_factory=list)  # repeated since the last other status
    expected_artifacts: ExpectedArtifacts = field(default_factory=ExpectedArtifacts)
    repeated_artifacts: dict[str, Artifact] = field(default_factory=dict)
    diverged_numbers: set[int] = field(default_factory=set)
    has_reset: bool = False
    call_counts: dict[str, int] = field(default_factory=dict)  # of idempotency keys, by the digest of their call

    def take_status(self, digest: str) -> bool:
        """Return whether the status `digest` repeats an expected one, which is then no longer expected."""
        expected = self.expected_statuses
        if not (expected and digest in expected):
            return False
        if self.expected_sequence and digest.startswith(ORDERED_PREFIX):
            if digest != self.expected_sequence[0]:
                return False
            self.expected_sequence.popleft()
        expected[digest] -= 1
        if not expected[digest]:
            del expected[digest]
        return True


current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)
"""The step that the current asyncio task is in. The asyncio tasks that a step creates inherit it."""


class ReplayOutput(EventOutput):
    """The TurnOutput of a durable skill. The journal records which scope each piece of output belongs to.

    Attributes:
        turn_number: Starts at that of the skill's call, and grows with each question that is resolved.
    """

    def __init__(self, journal: Journal, writer: BatchWriter, skill_id: str) -> None:
        super().__init__(journal.buffer, writer)
        self.turn_number = 0
        self._journal = journal
        self._top_level = Attempt(self, TOP_LEVEL, skill_id)

    def start_replay(self) -> None:
        """Prepare for a call of the skill from the top."""
        self.turn_number = self._journal.call.turn_number
        for text in self._journal.texts.values():
            text.length = len(self._get_text(text))
        self._top_level = self.start_attempt(TOP_LEVEL, self._top_level.name)

    def get_attempt(self) -> Attempt:
        attempt = current_attempt.get()
        return attempt if attempt and attempt.output is self else self._top_level

    def start_attempt(self, scope: int, name: str) -> Attempt:
        attempt = Attempt(self, scope, name)
        if earlier := self._journal.outputs.get(scope):
            for text in earlier.texts.values():
                self._expect_text(attempt, text)
            attempt.expected_statuses = earlier.statuses.copy()
            attempt.expected_sequence.extend(earlier.ordered_digests if scope != TOP_LEVEL else ())
            attempt.expected_artifacts = ExpectedArtifacts(earlier.artifacts.values())
        return attempt

    def finish_attempt(self, attempt: Attempt) -> None:
        """Retract the earlier output that `attempt` has not repeated."""
        for number in list(attempt.expected_texts):
            self._replace_own_text(attempt, self._journal.texts[number], "")
        self._discard_statuses(attempt)
        for added in attempt.expected_artifacts.take_all():
            self._discard_artifact(attempt, added)
            # The protocol cannot delete an artifact, so it is restored to an earlier version or emptied.
            emptied = Artifact([Part("")], artifact_id=added.artifact_id) if added.has_generated_id else None
            if artifact := attempt.repeated_artifacts.get(added.artifact_id, emptied):
                self._send_artifact(artifact, is_complete=True)

    def replace_text(self, text: str, name: str | None, key: str | None) -> None:
        attempt = self.get_attempt()
        if artifact := self._find_text(key):
            self._expect_text(attempt, artifact)
        self.write_text(text, name, key)
        if artifact and artifact.start.number in attempt.expected_texts:
            self._replace_own_text(attempt, artifact, "")

    def retract_text(self, text: str, name: str | None) -> None:
        self.check_open()
        artifact = self._find_text(name)
        if not (text and artifact and self._get_text(artifact).endswith(text)):
            return
        kept_length = artifact.length - len(text)
        spans = zip(artifact.spans, self._split_text(artifact), strict=True)
        pieces = [
            (scope, piece[: kept_length - offset]) for (scope, offset), (_, piece) in spans if offset < kept_length
        ]
        self._store_pieces(artifact, pieces)

    def add_artifact(self, artifact: Artifact) -> str:
        self.check_open()
        attempt = self.get_attempt()
        digest = compute_digest(artifact)
        if repeated := attempt.expected_artifacts.take_repeated(digest):
            attempt.repeated_artifacts[repeated.artifact_id] = replace(artifact, artifact_id=repeated.artifact_id)
            return repeated.artifact_id
        has_generated_id = not artifact.artifact_id
        if replaced := attempt.expected_artifacts.take_replaced(artifact.artifact_id):
            self._discard_artifact(attempt, replaced)
            artifact.artifact_id = replaced.artifact_id
        artifact_id = super().add_artifact(artifact)
        attempt.repeated_artifacts.pop(artifact_id, None)
        self._journal.add_entry(entries.ArtifactAdded(attempt.scope, digest, artifact_id, has_generated_id))
        return artifact_id

    def add_status(self, content: object, metadata: Metadata | None) -> None:
        self.check_open()
        attempt = self.get_attempt()
        is_ordered = is_ordered_status.get() or (attempt.scope != TOP_LEVEL and _is_response_event(metadata))
        digest = (ORDERED_PREFIX if is_ordered else "") + compute_digest(content, metadata)
        if is_ordered:
            metadata = {**(metadata or {}), SCOPE_KEY: attempt.scope}
        if not attempt.take_status(digest):
            self._discard_statuses(attempt, is_ordered=is_ordered)
            super().add_status(content, metadata)
            self._journal.add_entry(entries.StatusSent(attempt.scope, digest))
        elif is_ordered:
            attempt.omitted_sequence.append(_OrderedStatus(self.turn_number, content, metadata))
        else:
            attempt.omitted_sequence.clear()

    def finish_artifacts(self, answer: Artifact | None = None) -> None:
        journal = self._journal
        self.finish_attempt(self._top_level)
        for step in [journal.steps[scope] for scope in journal.outputs if scope != TOP_LEVEL]:
            if not (step.is_claimed or step.outcome):  # It was interrupted, and the code no longer has it.
                self.finish_attempt(self.start_attempt(step.index, step.start.name))
        self._open_artifacts = {number: number for number, text in journal.texts.items() if text.is_open}
        super().finish_artifacts(answer)

    def _append_text(self, text: str, name: str | None, key: str | None) -> None:
        attempt = self.get_attempt()
        artifact = self._find_text(key)
        if artifact is None:
            number = self._start_text_artifact(text, name)
            self._journal.add_entry(entries.TextStarted(number, self.turn_number, key, name))
            artifact = self._journal.texts[number]
        else:
            number = artifact.start.number
            if attempt.expected_texts or attempt.diverged_numbers:
                text = self._skip_repeated_text(attempt, artifact, text)
                if not text:
                    return
            self.buffer.add_chunk(number, text)
        if not (artifact.is_open and artifact.spans and artifact.spans[-1][0] == attempt.scope):
            self._journal.add_entry(entries.SpanStarted(number, attempt.scope, artifact.length))
        artifact.length += len(text)

    def _skip_repeated_text(self, attempt: Attempt, artifact: TextArtifact, text: str) -> str:
        """Return the part of `text` that is still to be appended. At a difference, replace the artifact instead."""
        number = artifact.start.number
        expected = attempt.expected_texts.get(number)
        if expected is None:
            if number in attempt.diverged_numbers and any(self._is_ahead(scope) for scope, _ in artifact.spans):
                self._replace_own_text(attempt, artifact, text)
                return ""
            attempt.diverged_numbers.discard(number)
            return text
        overlap = expected.text[expected.offset : expected.offset + len(text)]
        if not text.startswith(overlap):
            self._replace_own_text(attempt, artifact, text)
            return ""
        expected.offset += len(overlap)
        if expected.offset == len(expected.text):
            del attempt.expected_texts[number]
        return text[len(overlap) :]

    def _replace_own_text(self, attempt: Attempt, artifact: TextArtifact, new_text: str) -> None:
        """Replace `artifact` with a version that has `new_text` instead of the text that was not repeated."""
        number = artifact.start.number
        expected = attempt.expected_texts.pop(number, None)
        kept_length = expected.offset if expected else inf
        pieces = []
        for scope, text in self._split_text(artifact):
            if scope == attempt.scope:
                text = text[: int(min(kept_length, len(text)))]
                kept_length -= len(text)
            pieces.append((scope, text))
        index = len(pieces)
        if attempt.scope == TOP_LEVEL:  # It precedes the text of the steps that the replay has not reached.
            attempt.diverged_numbers.add(number)
            index = next((index for index, (scope, _) in enumerate(pieces) if self._is_ahead(scope)), index)
        pieces.insert(index, (attempt.scope, new_text))
        self._send_reset(attempt)
        self._store_pieces(artifact, [piece for piece in pieces if piece[1]])

    def _store_pieces(self, artifact: TextArtifact, pieces: list[tuple[int, str]]) -> None:
        start = artifact.start
        text = "".join(text for _, text in pieces)
        self._send_replacement(start.number, text, start.name, start.turn_number)
        offsets = accumulate((len(text) for _, text in pieces), initial=0)
        spans = [(scope, offset) for (scope, _), offset in zip(pieces, offsets, strict=False)]
        self._journal.add_entry(entries.TextReplaced(start.number, spans))
        artifact.length = len(text)

    def _expect_text(self, attempt: Attempt, artifact: TextArtifact) -> None:
        if text := "".join(text for scope, text in self._split_text(artifact) if scope == attempt.scope):
            attempt.expected_texts[artifact.start.number] = _ExpectedText(text)

    def _split_text(self, artifact: TextArtifact) -> list[tuple[int, str]]:
        """Return the scope and text of each span."""
        text = self._get_text(artifact)
        ends = [*(offset for _, offset in artifact.spans[1:]), len(text)]
        return [(scope, text[offset:end]) for (scope, offset), end in zip(artifact.spans, ends, strict=False)]

    def _get_text(self, artifact: TextArtifact) -> str:
        return self.buffer.reducer.get_artifact(build_artifact_id(self.buffer.head.id, artifact.start.number)).text

    def _find_text(self, key: str | None) -> TextArtifact | None:
        return self._journal.texts_by_key.get((self.turn_number, key))

    def _is_ahead(self, scope: int) -> bool:
        return scope != TOP_LEVEL and not self._journal.steps[scope].is_claimed

    def _discard_statuses(self, attempt: Attempt, *, is_ordered: bool = False) -> None:
        """Discard the expected statuses that a new status, or the end of `attempt`, shows to be void."""
        if not (expected := attempt.expected_statuses) or (attempt.scope == TOP_LEVEL and not is_ordered):
            return
        ordered_digests = [digest for digest in expected.elements() if digest.startswith(ORDERED_PREFIX)]
        if ordered_digests:
            self._restart_sequence(attempt, len(ordered_digests))
        # The top level's other statuses may belong to concurrent branches.
        if digests := ordered_digests if attempt.scope == TOP_LEVEL else list(expected.elements()):
            self._send_reset(attempt)
            self._journal.add_entry(entries.OutputDiscarded(attempt.scope, digests))
            attempt.expected_statuses = expected - Counter(digests)

    def _restart_sequence(self, attempt: Attempt, discarded_count: int) -> None:
        """Send a reset, and the new sequence from its start, for the readers that drop all of the old one."""
        repeated = [status for status in attempt.omitted_sequence if status.turn_number == self.turn_number]
        attempt.omitted_sequence.clear()
        self._send_reset(attempt, discarded_count + len(repeated))
        for status in repeated:
            super().add_status(status.content, status.metadata)

    def _discard_artifact(self, attempt: Attempt, added: entries.ArtifactAdded) -> None:
        self._send_reset(attempt)
        self._journal.add_entry(entries.OutputDiscarded(attempt.scope, [added.digest]))

    def _send_reset(self, attempt: Attempt, void_count: int = 0) -> None:
        """Send the attempt's first reset, or one that voids its scope's latest `void_count` ordered statuses."""
        if void_count or not attempt.has_reset:
            attempt.has_reset = True
            voided = {SCOPE_KEY: attempt.scope, VOID_COUNT_KEY: void_count}
            super().add_status(None, {APP_EVENT: {"name": STEP_RESET, "data": {"step": attempt.name}}, **voided})

    def _get_turn_number(self) -> int:
        return self.turn_number


def _is_response_event(metadata: Metadata | None) -> bool:
    return metadata is not None and APP_EVENT in metadata and metadata[APP_EVENT]["name"] in _RESPONSE_EVENTS
