"""The content that callers and agents exchange: parts, messages and artifacts."""

import os
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import asdict

from a2a_async import jsontext
from a2a_async.errors import ConversionError, EncodingError
lazy from a2a_async.conversion import from_json_value

type Metadata = dict[str, Any]


class Model(Struct, rename="camel", omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Base of the protocol's types.

    A field with no default is always encoded. Unknown fields are rejected so that a typed decode never drops
    data silently; `wire.decoding` handles the input that the typed decode rejects. JSON has no cycles, so
    instances are not tracked by the garbage collector.
    """


def generate_id() -> str:
    """Return a random 128-bit id in hexadecimal."""
    return os.urandom(16).hex()


class Role(Enum):
    """The sender of a message."""

    UNSPECIFIED = "ROLE_UNSPECIFIED"
    USER = "ROLE_USER"
    AGENT = "ROLE_AGENT"


class Part(Model):
    """One unit of content: `text`, the bytes of a file (`raw`), a file's `url`, or a JSON value (`data`)."""

    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = UNSET
    filename: str | None = None
    media_type: str | None = None
    metadata: Metadata | None = None

    def __post_init__(self) -> None:
        # `data: null` is a value, unless the peer writes null for every unset field.
        if self.data is None and (self.text, self.raw, self.url) != (None, None, None):
            self.data = UNSET

    @property
    def is_thought(self) -> bool:
        """True if the part is marked as a model's reasoning, as Google's ADK does, and so is not part of the answer."""
        return self.metadata is not None and self.metadata.get("adk_thought") is True

    def __repr__(self) -> str:
        """Show the size of `raw` instead of its bytes, to keep logs short."""
        fields = [
            f"raw=<{len(value)} bytes>" if name == "raw" else f"{name}={value!r}"
            for name, value in asdict(self).items()
            if value is not (UNSET if name == "data" else None)
        ]
        return f"Part({', '.join(fields)})"


class _HasParts(Model):
    parts: list[Part]

    @property
    def text(self) -> str:
        """The concatenated text of all parts except thoughts."""
        parts = self.parts
        if len(parts) == 1 and parts[0].metadata is None:  # The fast path for streamed chunks.
            return parts[0].text or ""
        return "".join([part.text for part in parts if part.text and not part.is_thought])

    @property
    def data(self) -> Any:
        """The value of the first data part, or None."""
        return next((part.data for part in self.parts if part.data is not UNSET), None)

    def parse_data[T](self, target_type: type[T]) -> T:
        """Return the first data part, or else the text parsed as JSON, as an instance of `target_type`.

        For `str`, and for a type that accepts the text as a string, such as an enum, the text need not be JSON.

        Raises:
            ConversionError: If there is neither, or the value does not match `target_type`.
        """
        if target_type is str and self.data is None:
            return from_json_value(self.text, target_type)
        try:
            value = read_json_value(self.parts, self.text)
        except ConversionError:
            with suppress(ConversionError):
                return from_json_value(self.text.strip(), target_type)
            raise
        return from_json_value(value, target_type)


def read_json_value(parts: Iterable[Part], text: str) -> Any:
    """Return the value of the first data part among `parts`, or else `text` parsed as JSON.

    Raises:
        ConversionError: If there is no data part and `text` is not JSON.
    """
    for part in parts:
        if part.data is not UNSET:
            return part.data
    try:
        if jsontext.exceeds_depth(encoded_text := text.encode(), jsontext.MAX_DEPTH):
            raise ValueError(f"it is nested more than {jsontext.MAX_DEPTH} levels deep")
        return jsontext.decode(encoded_text)
    except ValueError as error:
        raise ConversionError(f"Expected a data part or JSON text, got {text[:40]!r} ({error})") from None


class Message(_HasParts, kw_only=True):
    """One message of a conversation. The client sets `role` and `message_id` if they are omitted."""

    role: Role = Role.UNSPECIFIED
    message_id: str = ""
    context_id: str | None = None
    task_id: str | None = None
    metadata: Metadata | None = None
    extensions: list[str] | None = None
    reference_task_ids: list[str] | None = None


class Artifact(_HasParts, kw_only=True):
    """One output of a task."""

    artifact_id: str
    name: str | None = None
    description: str | None = None
    metadata: Metadata | None = None
    extensions: list[str] | None = None
    index: int | None = None  # Not in A2A 1.0, and never sent. Some agents number an artifact's chunks.


def to_parts(content: object) -> list[Part]:
    """Convert `content` to parts: text, bytes, a Part, a list of parts, a Message, an Artifact or any JSON value.

    Raises:
        EncodingError: A Part's `text` or `raw`, or an item of `parts`, has the wrong type.
    """
    if isinstance(content, str):
        return [Part(content)]
    if isinstance(content, bytes | bytearray | memoryview):
        return [Part(raw=bytes(content))]
    if isinstance(content, Part):
        # JSON encodes bytes as base64 text, so swapping `text` and `raw` would silently change the content.
        if not isinstance(content.text, str | None) or isinstance(content.raw, str):
            raise EncodingError("A Part's `text` must be a str and its `raw` bytes; any other value is its `data`")
        return [content]
    if isinstance(content, _HasParts):
        if not all(isinstance(part, Part) for part in content.parts):
            raise EncodingError(f'{type(content).__name__}() takes a list of parts, such as [Part("text")]')
        return [part for item in content.parts for part in to_parts(item)]
    if isinstance(content, list | tuple) and any(isinstance(item, Part) for item in content):
        return [part for item in content for part in to_parts(item)]
    return [Part(data=content)]


def validate_parts(parts: list[Part], max_parts: int) -> list[Part]:
    """Return `parts` unchanged if they are valid.

    Raises:
        EncodingError: There are none or more than `max_parts`, or a part does not have exactly one content field.
    """
    if not 0 < len(parts) <= max_parts:
        raise EncodingError(f"`parts` must contain from 1 to max_parts ({max_parts}) parts, not {len(parts)}")
    for index, part in enumerate(parts):
        if (part.text is None) + (part.raw is None) + (part.url is None) + (part.data is UNSET) != 3:
            raise EncodingError(f"`parts[{index}]` must have exactly one of `text`, `raw`, `url` and `data`")
    return parts
