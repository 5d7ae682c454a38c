"""Turns a skill's output into events."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NoReturn

from a2a_async.errors import EncodingError
from a2a_async.model import Artifact, Message, Metadata, Part, Role, TaskState, mark_turn
from a2a_async.server.event_log.buffer import EventBuffer
from a2a_async.server.event_log.records import build_artifact_id
from a2a_async.server.event_log.writer import BatchWriter

_REPLACEMENT_CHUNK_LENGTH = 64 * 1024  # characters


class EventOutput:
    """The TurnOutput of an ordinary skill.

    A text artifact is selected by a key, which is its name unless `write_text` is given another. It is identified
    in the log by a number: the position of its first event.

    Attributes:
        is_open: False once the turn is over.
        is_stopped: True if the turn was stopped before its skill returned.
    """

    def __init__(self, buffer: EventBuffer, writer: BatchWriter) -> None:
        self.buffer = buffer
        self.is_open = True
        self.is_stopped = False
        self.schedule_flush: Callable[[], bool] = writer.schedule_flush
        self.apply_backpressure = writer.apply_backpressure
        self._turn_number = 0
        self._open_artifacts: dict[object, int] = {}
        self._high_surrogates: dict[str | None, str] = {}

    def get_history(self) -> Sequence[Message]:
        return self.buffer.task.history

    def get_artifacts(self) -> Sequence[Artifact]:
        return self.buffer.reducer.merge_chunks().task.artifacts

    def write_text(self, text: str, name: str | None, key: str | None = None) -> None:
        if not self.is_open:
            self.raise_closed()
        key = key or name
        if self._high_surrogates or not (text.isascii() or text.isprintable()):  # A surrogate is not printable.
            text = self._join_surrogates(text, key)
        if text:
            self._append_text(text, name, key)

    def replace_text(self, text: str, name: str | None, key: str | None) -> None:
        """Replace what has been written under `key` with `text`."""
        self.check_open()
        if number := self._open_artifacts.get(key):
            self._send_replacement(number, text, name)
        else:
            self.write_text(text, name, key)

    def retract_text(self, text: str, name: str | None) -> None:
        self.check_open()
        if text and (number := self._open_artifacts.get(name)):
            written_text = self.buffer.reducer.get_artifact(build_artifact_id(self.buffer.head.id, number)).text
            if written_text.endswith(text):
                self._send_replacement(number, written_text.removesuffix(text), name)

    def add_artifact(self, artifact: Artifact) -> str:
        self.check_open()
        return self._send_artifact(artifact, is_complete=True)

    def add_status(self, content: object, metadata: Metadata | None) -> None:
        self.check_open()
        buffer = self.buffer
        message = None if content is None else buffer.build_message(content)
        buffer.add_update(buffer.build_status(TaskState.WORKING, message, metadata))

    def finish_artifacts(self, answer: Artifact | None = None) -> None:
        """End the turn's output: mark the last chunk of each text artifact, and add the skill's `answer`."""
        if self._high_surrogates:
            raise EncodingError("The written text ends with a lone surrogate, which is not valid Unicode")
        for number in self._open_artifacts.values():
            self.buffer.add_last_chunk(number)
        self._open_artifacts.clear()
        if answer:
            self._send_artifact(answer, is_complete=True)
        self._turn_number = 0

    def count_user_messages(self) -> int:
        return len([message for message in self.buffer.task.history if message.role is Role.USER])

    def check_open(self) -> None:
        if not self.is_open:
            self.raise_closed()

    def raise_closed(self) -> NoReturn:
        raise asyncio.CancelledError if self.is_stopped else RuntimeError("The task's turn has ended")

    def _append_text(self, text: str, name: str | None, key: str | None) -> None:
        if number := self._open_artifacts.get(key):
            self.buffer.add_chunk(number, text)
        else:
            self._open_artifacts[key] = self._start_text_artifact(text, name)

    def _start_text_artifact(self, text: str, name: str | None) -> int:
        self._send_artifact(Artifact([Part(text)], artifact_id="", name=name), is_complete=False)
        return self.buffer.position

    def _send_artifact(self, artifact: Artifact, *, is_complete: bool, turn_number: int = 0) -> str:
        buffer = self.buffer
        artifact.artifact_id = artifact.artifact_id or build_artifact_id(buffer.head.id, buffer.position + 1)
        buffer.add_artifact(mark_turn(artifact, turn_number or self._get_turn_number()), is_complete=is_complete)
        return artifact.artifact_id

    def _send_replacement(self, number: int, text: str, name: str | None, turn_number: int = 0) -> None:
        """Replace a text artifact. A long text is split, so that no event exceeds max_event_size."""
        length = min(_REPLACEMENT_CHUNK_LENGTH, max(self.buffer.limits.max_event_size // 12, 1))
        artifact = Artifact(
            [Part(text[:length])], artifact_id=build_artifact_id(self.buffer.head.id, number), name=name
        )
        self._send_artifact(artifact, is_complete=False, turn_number=turn_number)
        for start in range(length, len(text), length):
            self.buffer.add_chunk(number, text[start : start + length])

    def _get_turn_number(self) -> int:
        self._turn_number = self._turn_number or self.count_user_messages()
        return self._turn_number

    def _join_surrogates(self, text: str, key: str | None) -> str:
        """Return `text` as valid Unicode. An upstream service may split a surrogate pair across two chunks."""
        text = self._high_surrogates.get(key, "") + text
        suffix = text[-1] if "\ud800" <= text[-1:] <= "\udbff" else ""
        try:
            text = text.removesuffix(suffix).encode("utf-16-le", "surrogatepass").decode("utf-16-le")
        except UnicodeDecodeError:
            raise EncodingError("The text contains a lone surrogate, which is not valid Unicode") from None
        if suffix:
            self._high_surrogates[key] = suffix
        else:
            self._high_surrogates.pop(key, None)
        return text


class DirectOutput:
    """The TurnOutput of a direct skill, which has no task to write to."""

    def __init__(self, message: Message) -> None:
        self._message = message

    def get_history(self) -> Sequence[Message]:
        return [self._message]

    def get_artifacts(self) -> Sequence[Artifact]:
        return []

    def _reject_output(self, *_: object) -> NoReturn:
        raise RuntimeError("A direct skill has no task to write to; return its answer")

    write_text = _reject_output
    retract_text = _reject_output
    add_artifact = _reject_output
    add_status = _reject_output
    schedule_flush = _reject_output
    apply_backpressure = _reject_output
