"""The stored form of a task's events.

A record is a sequence of lines, so adjacent records can be concatenated:

    @1f3a9c07       the run, that is, the writer of the following events
    {"task":...}    an event, as the JSON of a StreamResponse
    3"text"         a text chunk, appended to the artifact that event 3 created
    $3              the last, empty chunk of that artifact
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import inf
from typing import NamedTuple

import msgspec

from a2a_async import jsontext
from a2a_async.model import Artifact, Part, StreamResponse, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from a2a_async.stores import Head, Record

decode_json_event = msgspec.json.Decoder(StreamResponse).decode
_decode_texts = msgspec.json.Decoder(list[str]).decode

_JSON_MARK = ord("{")
_LAST_CHUNK_MARK = ord("$")


class EventId(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """Identifies an event. If a store loses writes, a position can be written again, but never by the same run."""

    run: str
    position: int

    def __str__(self) -> str:
        return f"{self.run}.{self.position}"


class Segment(NamedTuple):
    """Consecutive events of one run."""

    run: str
    events: list[bytes]


def encode_record(run: str, events: list[bytes]) -> bytes:
    return b"@%b\n%b\n" % (run.encode(), b"\n".join(events))


def decode_records(records: Sequence[Record], after: int) -> list[Segment]:
    """Return the events of consecutive `records` whose position is greater than `after`."""
    blocks = b"".join([record.data for record in records])[1:-1].split(b"\n@")
    parsed_blocks = [block.split(b"\n") for block in blocks]
    skip_count = after - records[-1].end + sum(map(len, parsed_blocks)) - len(blocks)
    segments: list[Segment] = []
    for run, *events in parsed_blocks:
        remaining_events = events[max(skip_count, 0) :]
        skip_count -= len(events)
        if segments and segments[-1].run == run.decode():
            segments[-1].events.extend(remaining_events)
        elif remaining_events:
            segments.append(Segment(run.decode(), remaining_events))
    return segments


def build_artifact_id(task_id: str, number: int) -> str:
    """The task's prefix keeps an artifact that is forwarded from another task from replacing one of this task."""
    return f"{task_id[:8]}-{number}"


def encode_last_chunk(number: int) -> bytes:
    return b"$%d" % number


def is_json_event(event: bytes) -> bool:
    return event[0] == _JSON_MARK


def is_last_chunk(event: bytes) -> bool:
    return event[0] == _LAST_CHUNK_MARK


def has_last_chunk(events: list[bytes]) -> bool:
    return min(events)[0] == _LAST_CHUNK_MARK  # It sorts before the first byte of any other event.


def decode_status_update(event: bytes) -> TaskStatusUpdateEvent | None:
    """Return the status update that `event` is, without the cost of decoding any other kind of event."""
    return decode_json_event(event).status_update if event.startswith(b'{"statusUpdate"') else None


class EventDecoder:
    """Restores the stored events of the task with `head`, whose compact chunks omit the ids."""

    def __init__(self, head: Head) -> None:
        self._task_id = head.id
        self._context_id = head.context_id

    def expand_event(self, event: bytes) -> bytes:
        """Return the JSON of `event`."""
        return event if is_json_event(event) else jsontext.encode(self.decode_event(event))

    def decode_event(self, event: bytes) -> StreamResponse:
        if event[0] == _JSON_MARK:
            return decode_json_event(event)
        if event[0] == _LAST_CHUNK_MARK:
            return self._build_chunk(event[1:], "", is_last=True)
        text_start = event.index(b'"')
        return self._build_chunk(event[:text_start], jsontext.decode(event[text_start:]))

    def decode_merged(self, events: list[bytes], max_bytes: float = inf) -> Iterator[tuple[int, StreamResponse]]:
        """Decode `events`, merging consecutive chunks of an artifact unless they exceed `max_bytes` together.

        Each result comes with the number of events that it represents.
        """
        for prefix, group in groupby(events, lambda event: event[: event.find(b'"')]):
            similar_events = list(group)
            if prefix.isdigit() and sum(map(len, similar_events)) <= max_bytes:
                texts = _decode_texts(b"[%b]" % b",".join([event[len(prefix) :] for event in similar_events]))
                yield len(texts), self._build_chunk(prefix, "".join(texts))
            else:
                for event in similar_events:
                    yield 1, self.decode_event(event)

    def _build_chunk(self, number: bytes, text: str, *, is_last: bool = False) -> StreamResponse:
        artifact = Artifact([Part(text)], artifact_id=build_artifact_id(self._task_id, int(number)))
        return StreamResponse(TaskArtifactUpdateEvent(self._task_id, self._context_id, artifact, True, is_last))
