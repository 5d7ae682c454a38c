"""Every event of a task with its arrival time, and the latency and throughput of its latest turn."""

from collections import deque
from dataclasses import dataclass
from itertools import islice
from time import monotonic, time

from a2a_async import jsontext
from a2a_async.inspector.blocks import format_json, truncate_text
from a2a_async.inspector.changes import Json
from a2a_async.model import Message, Part, Role, Task, TaskArtifactUpdateEvent, TaskEvent, TaskStatusUpdateEvent
from a2a_async.sse import Event

_MAX_SUMMARY_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Annotation:
    """An entry that the inspector adds, such as a disconnect or an error."""

    kind: str
    text: str


type Entry = TaskEvent | Event | Annotation


class Timeline:
    """The newest `max_events` entries of a task.

    Attributes:
        entry_count: The number of entries ever added.
    """

    def __init__(self, max_events: int) -> None:
        self.entry_count = 0
        self._entries: deque[tuple[float, Entry]] = deque(maxlen=max_events)
        self._start_time = monotonic()
        self._start_timestamp = time()
        self._turn_start_time: float | None = None
        self._first_token_time = 0.0
        self._last_token_time = 0.0
        self._token_count = 0

    @property
    def _first_index(self) -> int:
        """The index of the oldest entry that is kept."""
        return self.entry_count - len(self._entries)

    def start_turn(self) -> None:
        """Measure from now. A task that is only opened has no metrics, since its events are replayed."""
        self._turn_start_time = monotonic()
        self._token_count = 0

    def add_entry(self, entry: Entry) -> None:
        """Append `entry` with the current time. Each chunk of the agent's text counts as one token."""
        now = monotonic()
        self._entries.append((now - self._start_time, entry))
        self.entry_count += 1
        if _is_token(entry):
            if not self._token_count:
                self._first_token_time = now
            self._last_token_time = now
            self._token_count += 1

    def get_metrics(self) -> Json:
        """Return the entry count, the seconds to the first token, and the tokens per second after it."""
        metrics: Json = {"entryCount": self.entry_count, "firstEntryIndex": self._first_index}
        if self._turn_start_time is not None and self._token_count:
            metrics["timeToFirstToken"] = self._first_token_time - self._turn_start_time
            if duration := self._last_token_time - self._first_token_time:
                metrics["tokensPerSecond"] = (self._token_count - 1) / duration
        return metrics

    def list_entries(self, offset: int, limit: int) -> list[Json]:
        """Return up to `limit` entries from the index `offset`, or from the oldest that is kept."""
        first_index = self._first_index
        offset = max(offset, first_index)
        entries = islice(self._entries, offset - first_index, offset - first_index + limit)
        return [self._describe_entry(index, *entry) for index, entry in enumerate(entries, offset)]

    def format_entry(self, index: int) -> str:
        """Return the entry at `index` as JSON text.

        Raises:
            LookupError: The entry is not kept.
        """
        if not self._first_index <= index < self.entry_count:
            raise LookupError(f"Event {index} is not among the last max_events ({self._entries.maxlen})")
        entry = self._entries[index - self.entry_count][1]
        return format_json({"event": entry.event, "data": entry.data} if isinstance(entry, Event) else entry)

    def _describe_entry(self, index: int, elapsed: float, entry: Entry) -> Json:
        kind, summary = _summarize_entry(entry)
        times = {"elapsed": elapsed, "timestamp": self._start_timestamp + elapsed}
        return {"index": index, "kind": kind, "summary": truncate_text(summary, _MAX_SUMMARY_LENGTH), **times}


def _is_token(entry: Entry) -> bool:
    if isinstance(entry, TaskArtifactUpdateEvent):
        return bool(entry.text) and not entry.replaces
    return isinstance(entry, Message) and entry.role is not Role.USER and bool(entry.text)


def _summarize_entry(entry: Entry) -> tuple[str, str]:
    match entry:
        case Annotation():
            return entry.kind, entry.text
        case Event():
            return "event", f"{entry.event} {entry.text}"
        case Task():
            return "task", entry.state.label
        case TaskStatusUpdateEvent():
            progress = "" if entry.progress is None else f"{entry.progress:g}%"
            return "status", " · ".join(filter(None, [entry.state.label, progress, entry.text]))
        case Message():
            return "sent" if entry.role is Role.USER else "message", _summarize_parts(entry.parts)
        case _:
            kind = "replace" if entry.replaces else "chunk" if entry.append else "artifact"
            return kind, _summarize_parts(entry.artifact.parts) or "(end of artifact)"


def _summarize_parts(parts: list[Part]) -> str:
    return " ".join(_summarize_part(part) for part in parts if part.text != "")


def _summarize_part(part: Part) -> str:
    if part.text is not None:
        return jsontext.encode(part.text[:_MAX_SUMMARY_LENGTH]).decode()  # The quotes show whitespace.
    return part.filename or ("(data)" if part.raw is None and part.url is None else "(file)")
