"""The thread's messages as the client holds them, and the events that change them.

AG-UI can only append to a message. To retract anything, the server sends all the messages again, so it keeps them.
"""

from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import NamedTuple

from a2a_async.server.http.ag_ui.run_input import Json


@dataclass(slots=True, eq=False)
class ToolCall:
    """A tool call of the assistant message `parent`, which is None while the client does not have the call."""

    id: str
    name: str
    parent: Entry | None = None
    argument_chunks: list[str] = field(default_factory=list)
    is_open: bool = False

    def to_json(self) -> Json:
        function = {"name": self.name, "arguments": "".join(self.argument_chunks)}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(slots=True, eq=False)
class Entry:
    """One message. `chunks` and `tool_calls` override the same members of `fields`, unless they are None."""

    fields: Json
    chunks: list[str] | None = None
    tool_calls: list[ToolCall] | None = None

    @property
    def id(self) -> str:
        return str(self.fields["id"])

    def get_text(self) -> str:
        return str(self.fields.get("content") or "") if self.chunks is None else "".join(self.chunks)

    def to_json(self) -> Json:
        message = {name: value for name, value in self.fields.items() if value is not None}
        if self.chunks is not None:
            message["content"] = self.get_text()
        if self.tool_calls is not None:
            message["toolCalls"] = [call.to_json() for call in self.tool_calls]
        return message


class Chunk(NamedTuple):
    """The text at `offset` in `chunks`, which are a tool call's arguments or the text of the message `reasoning`."""

    chunks: list[str]
    offset: int
    reasoning: Entry | None = None


class Transcript:
    """Queues events in an order that AG-UI's verifier accepts.

    Args:
        messages: The messages of the run's input.
        run_key: The prefix of the ids of this run's messages.
    """

    def __init__(self, messages: list[Json], run_key: str) -> None:
        self.entries: dict[str, Entry] = {}
        self._run_key = run_key
        self._numbers = count(1)
        self._events: list[Json] = []
        self._open_texts: dict[str, Entry] = {}  # by artifact key
        self._texts: dict[str, list[Entry]] = {}  # by artifact key
        self._open_reasoning: Entry | None = None
        self._emptied_reasoning: list[Entry] = []  # It keeps its position for the reasoning that replaces it.
        self._has_removed_reasoning = False
        self._has_sent_placeholder = False
        self._input_messages = messages

    def add_event(self, event_type: str, **fields: object) -> None:
        self._events.append({"type": event_type, **fields})

    def take_events(self) -> list[Json]:
        """Return the queued events, and empty the queue."""
        events = self._events
        self._events = []
        return events

    def load_input(self) -> None:
        """Take over the input's messages. Those from an earlier connection to this run are retracted."""
        own_entries = []
        for entry in map(Entry, self._input_messages):
            self.entries[entry.id] = entry
            if entry.id.startswith(self._run_key):
                own_entries.append(entry)
            elif entry.fields["role"] == "assistant":
                self._texts.setdefault(entry.id.rpartition(".")[2], []).append(entry)
        if own_entries:
            self._remove_entries(own_entries)

    def add_entry(self, role: str, suffix: str = "", **fields: object) -> Entry:
        """Add a message, whose id is the same on every connection to this run. It sends no event."""
        entry = Entry({"id": f"{self._run_key}.{next(self._numbers)}.{suffix or role}", "role": role, **fields})
        self.entries[entry.id] = entry
        return entry

    def send_snapshot(self) -> None:
        """Send all the messages, except activities, which the client then keeps."""
        messages = [entry.to_json() for entry in self.entries.values() if entry.fields["role"] != "activity"]
        # The client also keeps all its reasoning if a snapshot has none, so an empty message replaces the last of it.
        has_reasoning = any(message["role"] == "reasoning" for message in messages)
        self._has_sent_placeholder = self._has_removed_reasoning and not has_reasoning
        if self._has_sent_placeholder:
            messages.append({"id": f"{self._run_key}.0.reasoning", "role": "reasoning", "content": ""})
        self.add_event("MESSAGES_SNAPSHOT", messages=messages)

    def append_text(self, key: str, text: str, name: str | None = None) -> None:
        """Append `text` to the artifact `key`, in a new message if the artifact has no open one."""
        if not text:
            return
        self.end_reasoning()
        self._remove_emptied_reasoning()
        entry = self._open_texts.get(key) or self._start_text(key, name)
        assert entry.chunks is not None
        entry.chunks.append(text)
        self.add_event("TEXT_MESSAGE_CONTENT", messageId=entry.id, delta=text)

    def replace_text(self, key: str, text: str, name: str | None) -> None:
        """Make `text` the whole text of the artifact `key`. The messages that it starts with are kept."""
        entries = self._texts.get(key, [])
        offset = 0
        for index, entry in enumerate(entries):
            if not text.startswith(entry_text := entry.get_text(), offset):
                self.end_text(key)
                self._retract_texts(entries[index:])
                del entries[index:]
                break
            offset += len(entry_text)
        self.append_text(key, text[offset:], name)

    def end_text(self, key: str) -> None:
        if entry := self._open_texts.pop(key, None):
            self.add_event("TEXT_MESSAGE_END", messageId=entry.id)

    def append_reasoning(self, text: str) -> Chunk | None:
        if not text:
            return None
        entry = self._open_reasoning or self._start_reasoning()
        assert entry.chunks is not None
        entry.chunks.append(text)
        self.add_event("REASONING_MESSAGE_CONTENT", messageId=entry.id, delta=text)
        return Chunk(entry.chunks, len(entry.chunks) - 1, entry)

    def end_reasoning(self) -> None:
        if entry := self._open_reasoning:
            self._open_reasoning = None
            self.add_event("REASONING_MESSAGE_END", messageId=entry.id)
            self.add_event("REASONING_END", messageId=entry.id)

    def retract_chunks(self, chunks: list[Chunk]) -> None:
        """Erase `chunks`, and remove each reasoning message that has no others.

        One that text follows is only emptied for now: that text may stay, and a snapshot cannot insert a message.
        """
        for chunk in chunks:
            chunk.chunks[chunk.offset] = ""
        if changed_entries := dict.fromkeys(chunk.reasoning for chunk in chunks if chunk.reasoning):
            self.end_reasoning()
            empty_entries = [entry for entry in changed_entries if not entry.get_text()]
            self._emptied_reasoning += filter(self._precedes_text, empty_entries)
            self._remove_entries([entry for entry in empty_entries if entry not in self._emptied_reasoning])

    def end_messages(self) -> None:
        """End the open text and reasoning, so that later text follows whatever is added next."""
        self.end_reasoning()
        self._remove_emptied_reasoning()
        for key in list(self._open_texts):
            self.end_text(key)

    def select_call_parent(self) -> Entry:
        """Return the message for a new tool call: the last one if it is this run's assistant message, or a new one."""
        entry = next(reversed(self.entries.values()), None)
        if entry and entry.fields["role"] == "assistant" and entry.id.startswith(self._run_key):
            return entry
        return self.add_entry("assistant")

    def _precedes_text(self, entry: Entry) -> bool:
        later_entries = takewhile(lambda other: other is not entry, reversed(self.entries.values()))
        return any(other.fields["role"] == "assistant" and other.get_text() for other in later_entries)

    def _remove_emptied_reasoning(self) -> None:
        if entries := self._emptied_reasoning:
            self._emptied_reasoning = []
            self._remove_entries(entries)

    def _remove_entries(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.entries.pop(entry.id, None)
            self._has_removed_reasoning |= entry.fields["role"] == "reasoning"
        self.send_snapshot()

    def _start_text(self, key: str, name: str | None) -> Entry:
        fields = {"metadata": {"artifactName": name}} if name else {}
        entry = self.add_entry("assistant", key, **fields)
        self._open_texts[key] = entry
        entry.chunks = []
        self._texts.setdefault(key, []).append(entry)
        self.add_event("TEXT_MESSAGE_START", messageId=entry.id, role="assistant", **fields)
        return entry

    def _start_reasoning(self) -> Entry:
        if self._emptied_reasoning:
            entry = self._emptied_reasoning.pop(0)
        else:
            self.end_messages()
            entry = self.add_entry("reasoning")
        self._open_reasoning = entry
        entry.chunks = []
        if self._has_sent_placeholder:
            self.send_snapshot()  # It now has other reasoning, so the client drops the placeholder.
        self.add_event("REASONING_START", messageId=entry.id)
        self.add_event("REASONING_MESSAGE_START", messageId=entry.id, role="reasoning")
        return entry

    def _retract_texts(self, entries: list[Entry]) -> None:
        for entry in entries:
            entry.chunks = []
            if not (entry.tool_calls or entry.fields.get("toolCalls")):
                self.entries.pop(entry.id, None)
        self.send_snapshot()
