"""The blocks of a transcript: each is one element of the chat."""

import asyncio
from typing import Any

import msgspec

from a2a_async import jsontext
from a2a_async.inspector.changes import ChangeFeed, FeedItem, Json
from a2a_async.inspector.markdown import MarkdownDocument
from a2a_async.model import Part

_MAX_PREVIEW_LENGTH = 200_000


def format_json(value: object) -> str:
    """Return `value` as indented JSON text. The page shows it unparsed, so large integers stay exact."""
    return truncate_text(msgspec.json.format(jsontext.encode(value)).decode())


def truncate_text(text: str, max_length: int = _MAX_PREVIEW_LENGTH) -> str:
    """Return at most `max_length` characters of `text`, and the number of those that are omitted."""
    omitted_count = len(text) - max_length
    return f"{text[:max_length]}… ({omitted_count:,} more characters)" if omitted_count > 0 else text


class Block(FeedItem):
    """A block whose `fields` go to the page as they are. `fields["kind"]` selects its renderer."""

    def __init__(self, feed: ChangeFeed, session_id: str, index: int, **fields: Any) -> None:
        super().__init__(feed)
        self.fields: Json = {"type": "block", "sessionId": session_id, "index": index, **fields}

    def update(self, **fields: Any) -> None:
        """Set `fields` and publish the block."""
        self.fields.update(fields)
        self.publish_change()

    async def to_json(self, since: int) -> Json:
        return dict(self.fields)


class TextBlock(Block):
    """Markdown that is assembled from the chunks of one or more sources, such as artifacts."""

    def __init__(self, feed: ChangeFeed, session_id: str, index: int, **fields: Any) -> None:
        super().__init__(feed, session_id, index, **fields)
        self._chunks_by_source: dict[str, list[str]] = {}
        self._document = MarkdownDocument()

    def append_text(self, source_id: str, text: str) -> None:
        """Append `text` to the chunks of `source_id`."""
        self._chunks_by_source.setdefault(source_id, []).append(text)
        self.publish_change()

    def clear_source(self, source_id: str) -> None:
        """Delete the text of `source_id`, and keep its position."""
        self._chunks_by_source[source_id] = []
        self.publish_change()

    def get_text(self, source_id: str) -> str:
        """Return the text of `source_id`."""
        return "".join(self._chunks_by_source[source_id])

    async def to_json(self, since: int) -> Json:
        text = "".join(map(self.get_text, self._chunks_by_source))
        await asyncio.to_thread(self._document.update, text, self.version)  # An agent may share this event loop.
        segments = [segment.html if segment.version > since else None for segment in self._document.segments]
        return self.fields | {"segments": segments}


class PartBlock(Block):
    """A file or a JSON value.

    Attributes:
        parts: One part, the chunks of one file, or nothing after the artifact was replaced.
    """

    def __init__(self, feed: ChangeFeed, session_id: str, index: int, **fields: Any) -> None:
        super().__init__(feed, session_id, index, **fields)
        self.parts: list[Part] = []

    def set_parts(self, *parts: Part) -> None:
        """Replace the block's content."""
        self.parts = list(parts)
        self.publish_change()

    def append_chunk(self, part: Part) -> bool:
        """Append `part` if it continues this block's file, and return whether it does."""
        first_part = self.parts[0] if self.parts else Part()
        if part.raw is None or first_part.raw is None or part.filename not in (None, first_part.filename):
            return False
        self.parts.append(part)
        self.publish_change()
        return True

    async def to_json(self, since: int) -> Json:
        if not self.parts:
            return self.fields | {"kind": "removed"}
        part = self.parts[0]
        if part.raw is None and part.url is None:
            return self.fields | {
                "kind": "data",
                "json": format_json(None if part.data is msgspec.UNSET else part.data),
            }
        size = None if part.raw is None else sum(len(chunk.raw or b"") for chunk in self.parts)
        file_fields = {"filename": part.filename, "mediaType": part.media_type, "url": part.url, "size": size}
        return self.fields | {"kind": "file", **file_fields}
