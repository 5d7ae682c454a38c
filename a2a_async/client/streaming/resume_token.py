"""Resume tokens: what a stream has yielded, without its content. No I/O.

Users store tokens, and the structs here are encoded by field order. Never reorder or remove a field.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Literal, Self
from zlib import crc32

import msgspec
from msgspec.structs import replace

from a2a_async import jsontext
from a2a_async.errors import InvalidAgentResponseError, InvalidParamsError
from a2a_async.model import Part, TaskState, TaskStatus


class ContentDigest(msgspec.Struct, array_like=True, frozen=True):
    """The length in bytes and the CRC-32 of content, independent of how its text is split into parts."""

    length: int = 0
    checksum: int = 0

    @classmethod
    def from_parts(cls, parts: list[Part]) -> ContentDigest:
        return cls().add_parts(parts)

    def add_parts(self, parts: list[Part]) -> ContentDigest:
        """Return the digest of this content followed by `parts`."""
        length = self.length
        checksum = self.checksum
        for part in parts:
            content = _encode_content(part)
            length += len(content)
            checksum = crc32(content, checksum)
        return ContentDigest(length, checksum)

    def remove_prefix(self, parts: list[Part]) -> list[Part] | None:
        """Return what follows this content in `parts`, or None if they do not start with it."""
        remaining_length = self.length
        checksum = 0
        for index, part in enumerate(parts):
            if not remaining_length:
                return parts[index:] if checksum == self.checksum else None
            content = _encode_content(part)
            if len(content) > remaining_length:
                if part.text is None or crc32(content[:remaining_length], checksum) != self.checksum:
                    return None
                return [replace(part, text=content[remaining_length:].decode(errors="replace")), *parts[index + 1 :]]
            remaining_length -= len(content)
            checksum = crc32(content, checksum)
        return [] if not remaining_length and checksum == self.checksum else None


class ResumeToken(msgspec.Struct, array_like=True):
    """The decoded form of a resume token.

    Attributes:
        status_checksum: `compute_status_checksum` of the last status that was yielded.
        last_event_id: The id of the last event that was yielded completely.
        task_yielded: Whether the stream's first event, the Task, was yielded.
        new_turn_only: Whether the stream omits the output of earlier turns.
        artifact_digests: The yielded content of each artifact, by id.
    """

    format: Literal[1]
    task_id: str
    context_id: str
    state: TaskState
    status_checksum: int
    last_event_id: str | None
    task_yielded: bool
    new_turn_only: bool
    artifact_digests: dict[str, ContentDigest]

    @classmethod
    def decode(cls, text: str, task_id: str) -> Self:
        """Decode `text`, or raise InvalidParamsError if it is not a token for `task_id`."""
        try:
            token = msgspec.json.decode(urlsafe_b64decode(text), type=cls)
        except ValueError, msgspec.DecodeError:
            raise InvalidParamsError("resume_token is damaged, or was not issued by a stream") from None
        if token.task_id != task_id:
            raise InvalidParamsError(f"resume_token is for task {token.task_id!r}, not {task_id!r}")
        return token

    def encode(self) -> str:
        return urlsafe_b64encode(jsontext.encode(self)).decode()


def compute_status_checksum(status: TaskStatus) -> int:
    """Return a checksum of the state and the agent's message. Ids and timestamps differ between protocols."""
    parts = status.message.parts if status.message and status.text else []
    return crc32(status.state.label.encode(), ContentDigest.from_parts(parts).checksum)


def _encode_content(part: Part) -> bytes:
    if part.text is not None:
        return part.text.encode()
    # These marker bytes never occur in UTF-8, so different kinds of content cannot collide.
    if part.raw is not None:
        return b"\xff%d:%b" % (len(part.raw), part.raw)
    if part.url is not None:
        return b"\xfe%b\xfe" % part.url.encode()
    try:
        data = b"" if part.data is msgspec.UNSET else msgspec.json.encode(part.data, order="sorted")
    except RecursionError:
        raise InvalidAgentResponseError("An artifact's data is nested too deeply") from None
    return b"\xfd%b\xfd" % data
