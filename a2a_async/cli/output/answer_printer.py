"""Prints a task's events, as the text of its answer or as JSON lines."""

from dataclasses import dataclass, field
from zlib import crc32

from msgspec import UNSET

from a2a_async import (
    AgentCard,
    Event,
    Message,
    Part,
    Role,
    StreamEvent,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatusUpdateEvent,
)
from a2a_async.cli.output.escaping import format_json, to_single_line
from a2a_async.cli.output.file_saving import is_file_continuation
from a2a_async.cli.output.resume_token import OutputPosition
from a2a_async.cli.output.screen import Screen
from a2a_async.model import RESUME_EXTENSION

_JSON_KEYS = {
    TaskArtifactUpdateEvent: "artifactUpdate",
    TaskStatusUpdateEvent: "statusUpdate",
    Task: "task",
    Message: "message",
    Event: "event",
}
_REPLACEMENT_WARNING = "The agent replaced text that was already printed. --no-stream prints only the final text."


class JsonPrinter:
    """Prints each event as one line in its A2A 1.0 form, whichever protocol delivered it."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def add_event(self, event: StreamEvent) -> None:
        value = {"name": event.event, "data": event.data} if isinstance(event, Event) else event
        key = next(key for event_type, key in _JSON_KEYS.items() if isinstance(event, event_type))
        self._screen.write_text(format_json({key: value}) + "\n")

    def print_frame(self) -> None:
        self._screen.flush()

    def finish_turn(self, task: Task) -> None:
        self._screen.flush()

    def get_position(self) -> None:
        """JSON lines are self-contained, so resuming needs no output position."""


@dataclass
class _ArtifactText:
    """The text of one artifact. `printed_count` and `checksum` also cover what an earlier command printed."""

    name: str | None
    pending_chunks: list[str] = field(default_factory=list)
    printed_chunks: list[str] = field(default_factory=list)
    printed_count: int = 0
    checksum: int = 0
    is_mid_line: bool = False
    is_finished: bool = False
    is_stale: bool = False  # The printed text has been replaced.
    is_token: bool = False  # It is one chunk of plain text, so it may be one token of a longer answer.
    saved_file: Part | None = None  # the first part of a text file that is saved instead of printed

    def reset_printed_text(self) -> None:
        self.printed_chunks = []
        self.printed_count = 0
        self.checksum = 0
        self.is_mid_line = False


class AnswerPrinter:
    """Prints text unchanged, data as JSON and a link as its URL. Each artifact starts on a new line.

    An agent may replace an artifact until its turn ends. In a terminal or a file, the replaced text is erased. A pipe
    cannot be erased, so it gets the text when the turn ends if the card declares replacements. Nothing is printed
    before `apply_card` or `finish_turn`.

    Args:
        position: Where an earlier command's output stopped.
        stream: True or False overrides when the text is printed.
        saves_files: Whether text parts with a file name are saved, and therefore not printed.

    Attributes:
        has_stale_text: Whether the output has replaced text that could not be erased.
    """

    def __init__(
        self, screen: Screen, position: OutputPosition | None, *, stream: bool | None, saves_files: bool
    ) -> None:
        self.has_stale_text = False
        self._screen = screen
        self._stream = stream
        self._prints_early = False
        self._joins_tokens = True
        self._resumed_id = position.artifact_id if position else None
        self._saves_files = saves_files
        self._artifacts: dict[str, _ArtifactText] = {}
        self._changed_artifacts: dict[str, _ArtifactText] = {}
        self._current_id: str | None = None
        if position:
            self._restore_position(position)

    def apply_card(self, card: AgentCard | None) -> None:
        """Start printing as the agent's `card`, if it has one, allows."""
        is_safe = self._screen.is_terminal or self._screen.can_erase or not (card and card.replaces_output)
        self._prints_early = is_safe if self._stream is None else self._stream
        # This package's server streams by appending, so its artifacts are never tokens.
        self._joins_tokens = not (card and card.has_extension(RESUME_EXTENSION))

    def get_position(self) -> OutputPosition | None:
        """Return where the output stops, or None if nothing was printed."""
        if self._current_id is None:
            return None
        text = self._artifacts[self._current_id]
        is_mid_line = self._screen.is_mid_line
        is_token = self._joins_tokens and text.is_token
        return OutputPosition(
            text.printed_count, text.checksum, is_mid_line, text.is_finished, self._current_id, is_token
        )

    def add_event(self, event: StreamEvent) -> None:
        """Buffer an artifact update, or show any other event as progress."""
        if isinstance(event, TaskArtifactUpdateEvent):
            self._add_artifact_update(event)
        elif isinstance(event, TaskStatusUpdateEvent):
            self._screen.set_progress(event.text or event.state.label, event.progress)
        elif isinstance(event, Task):
            self._screen.set_progress(event.status.text or event.state.label)
        elif isinstance(event, Message) and event.role is not Role.USER:
            self._screen.set_progress(event.text)

    def print_frame(self) -> None:
        """Print what may be printed before the turn ends."""
        if self._prints_early:
            self._print_changes(may_interleave=self._screen.is_terminal)
        self._screen.flush()

    def finish_turn(self, task: Task) -> None:
        """Print the buffered text. If `task` is still running, its resume token counts that text as printed."""
        if self._stream is not False or task.state.inactive:
            self._print_changes(may_interleave=True)
        if task.state is TaskState.COMPLETED:
            self._print_status_message(task)
        if task.state.inactive:
            self._screen.end_answer()

    def _restore_position(self, position: OutputPosition) -> None:
        self._current_id = position.artifact_id
        self._screen.is_mid_line = position.is_mid_line
        self._screen.can_erase = False  # The earlier command's text is unknown.
        self._artifacts[position.artifact_id] = _ArtifactText(
            name=None,
            printed_count=position.character_count,
            checksum=position.checksum,
            is_mid_line=position.is_mid_line,
            is_finished=position.is_finished,
            is_token=position.is_token,
        )

    def _add_artifact_update(self, update: TaskArtifactUpdateEvent) -> None:
        artifact = update.artifact
        text = self._artifacts.get(artifact.artifact_id)
        if text is None:
            text = _ArtifactText(artifact.name)
            self._artifacts[artifact.artifact_id] = text
            text.is_token = all(part.text is not None and not part.filename for part in artifact.parts)
            text.is_stale = update.replaces and self._resumed_id is not None  # The earlier command printed it.
        elif artifact.text:
            text.is_token = False
        text.is_finished = update.last_chunk
        self._changed_artifacts[artifact.artifact_id] = text
        if update.replaces:
            self._replace_parts(text, artifact.parts)
        else:
            self._append_parts(text, artifact.parts)

    def _replace_parts(self, text: _ArtifactText, parts: list[Part]) -> None:
        """Keep the printed text if it is a prefix of the new text: some agents stream by resending everything."""
        replacement = _ArtifactText(None)
        self._append_parts(replacement, parts)
        new_text = "".join(replacement.pending_chunks)
        if _compute_checksum(new_text[: text.printed_count]) != text.checksum:
            text.reset_printed_text()
            text.is_stale = True
        remainder = new_text[text.printed_count :]
        text.pending_chunks = [remainder] if remainder else []
        text.saved_file = replacement.saved_file

    def _append_parts(self, text: _ArtifactText, parts: list[Part]) -> None:
        for part in parts:
            if part.is_thought:
                continue
            if self._saves_files and not (text.saved_file and is_file_continuation(text.saved_file, part, True)):
                text.saved_file = part if part.filename and part.text is not None else None
            if part.text and not text.saved_file:
                text.pending_chunks.append(part.text)
            elif part.url is not None or part.data is not UNSET:
                is_mid_line = text.pending_chunks[-1][-1] != "\n" if text.pending_chunks else text.is_mid_line
                line = format_json(part.data, indent=self._screen.is_terminal) if part.url is None else part.url
                text.pending_chunks.append(f"\n{line}\n" if is_mid_line else f"{line}\n")

    def _format_parts(self, parts: list[Part]) -> str:
        text = _ArtifactText(None)
        self._append_parts(text, parts)
        return "".join(text.pending_chunks)

    def _print_changes(self, *, may_interleave: bool) -> None:
        """Print the changed artifacts. Unless `may_interleave`, each waits until the previous one is finished."""
        if self._screen.can_erase and any(map(self._requires_rewrite, self._changed_artifacts)):
            self._rewrite_screen()
        for artifact_id in sorted(self._changed_artifacts, key=lambda artifact_id: artifact_id != self._current_id):
            if (
                may_interleave
                or self._current_id in (None, artifact_id)
                or self._artifacts[self._current_id].is_finished
                or self._is_next_token(artifact_id)
            ):
                self._print_artifact(artifact_id, self._changed_artifacts.pop(artifact_id))

    def _requires_rewrite(self, artifact_id: str) -> bool:
        """A file keeps each artifact in one piece, also if an earlier rewrite has put another after it."""
        text = self._artifacts[artifact_id]
        is_split = artifact_id != self._current_id and text.printed_count and text.pending_chunks
        return text.is_stale or bool(is_split and self._screen.is_file)

    def _is_next_token(self, artifact_id: str) -> bool:
        """Return whether the artifact continues the current one: some agents give each token its own artifact id."""
        if not self._joins_tokens or self._current_id is None:
            return False
        previous = self._artifacts[self._current_id]
        text = self._artifacts[artifact_id]
        has_same_name = previous.name == text.name or self._current_id == self._resumed_id
        return previous.is_token and text.is_token and has_same_name

    def _rewrite_screen(self) -> None:
        contents = {
            artifact_id: "".join(text.printed_chunks + text.pending_chunks)
            for artifact_id, text in self._artifacts.items()
        }
        previous_id = self._current_id

        def write_answer() -> None:
            self._current_id = None
            for artifact_id, content in contents.items():
                self._write_content(artifact_id, content)

        if not self._screen.rewrite_answer(write_answer):
            self._current_id = previous_id
            return
        for text in self._artifacts.values():
            text.is_stale = False
            self._mark_printed(text)

    def _print_artifact(self, artifact_id: str, text: _ArtifactText) -> None:
        if text.is_stale:
            text.is_stale = False
            self.has_stale_text = True
            if artifact_id == self._current_id:
                self._screen.end_line()
            self._screen.print_warning(_REPLACEMENT_WARNING)
        self._write_content(artifact_id, self._mark_printed(text))

    def _mark_printed(self, text: _ArtifactText) -> str:
        """Count the pending chunks as printed, and return their text."""
        content = "".join(text.pending_chunks)
        if content:
            text.pending_chunks = []
            text.printed_count += len(content)
            text.checksum = _compute_checksum(content, text.checksum)
            text.is_mid_line = content[-1] != "\n"
            if self._screen.can_erase:
                text.printed_chunks.append(content)
        return content

    def _write_content(self, artifact_id: str, content: str) -> None:
        if not content:
            return
        if artifact_id != self._current_id and not self._is_next_token(artifact_id):
            self._screen.end_line()
            name = self._artifacts[artifact_id].name
            if name and self._current_id is not None:
                self._screen.write_caption(f"── {to_single_line(name, 60)}")
        self._screen.write_text(content)
        self._current_id = artifact_id

    def _print_status_message(self, task: Task) -> None:
        """The final status message is the answer only if this turn printed no artifact."""
        message = task.status.message
        if self._current_id is not None:
            if task.status.text and task.status.text != task.text:
                self._screen.write_caption(task.status.text)
        elif message and message.role is not Role.USER:
            self._screen.write_text(self._format_parts(message.parts))
        elif not any(artifact.text for artifact in task.artifacts):
            self._screen.write_text(task.text)


def _compute_checksum(text: str, previous_checksum: int = 0) -> int:
    return crc32(text.encode(errors="replace"), previous_checksum)
