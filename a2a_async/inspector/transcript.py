"""Reduces a task's messages and artifact updates to the blocks of the chat. No I/O."""

from collections import defaultdict, deque
from typing import Any

from a2a_async.inspector.blocks import Block, PartBlock, TextBlock
from a2a_async.inspector.changes import ChangeFeed
from a2a_async.model import Message, Part, TaskArtifactUpdateEvent

THINKING_SOURCE = "thinking"
"""The source id of reasoning that arrives outside an artifact."""


class Transcript:
    """The blocks of one task, in the order of their first events.

    Attributes:
        has_output: Whether the agent has sent any content since the user's last message.
    """

    def __init__(self, feed: ChangeFeed, session_id: str, max_blocks: int) -> None:
        self.blocks: list[Block] = []
        self.has_output = False
        self._feed = feed
        self._session_id = session_id
        self._max_blocks = max_blocks
        self._open_text_blocks: dict[tuple[str, str | None], TextBlock] = {}  # by kind and artifact name
        self._text_blocks: defaultdict[str, dict[TextBlock, None]] = defaultdict(dict)  # by source id
        self._part_blocks: defaultdict[str, list[PartBlock]] = defaultdict(list)  # by source id

    def add_block[T: Block](self, block_type: type[T], **fields: Any) -> T:
        """Append a block and return it. Any block but an answer ends the text before it."""
        if fields.get("kind") != "answer":
            self._open_text_blocks.clear()
        if len(self.blocks) == self._max_blocks:
            text = f"The chat shows only the first {self._max_blocks:,} blocks (max_blocks). See the timeline."
            self._append_block(Block(self._feed, self._session_id, len(self.blocks), kind="error", text=text))
        if len(self.blocks) > self._max_blocks:
            return block_type(ChangeFeed(), self._session_id, -1, **fields)  # No page reads this feed.
        return self._append_block(block_type(self._feed, self._session_id, len(self.blocks), **fields))

    def add_user_message(self, message: Message) -> Block:
        """Append `message`, and return the block of its text."""
        self.has_output = False
        block = self.add_block(Block, kind="user", text=message.text, skill=(message.metadata or {}).get("skill"))
        for part in message.parts:
            if part.text is None:
                self.add_block(PartBlock, role="user").set_parts(part)
        return block

    def add_agent_message(self, message: Message) -> None:
        """Append the parts of `message` as a paragraph of their own."""
        self._open_text_blocks.clear()
        self.add_parts(f"message:{len(self.blocks)}", message.parts)
        self._open_text_blocks.clear()

    def add_artifact_update(self, update: TaskArtifactUpdateEvent) -> None:
        """Merge `update` into the blocks of its artifact, or overwrite them if it is a replacement."""
        artifact = update.artifact
        source_id = f"artifact:{artifact.artifact_id}"
        if update.replaces:
            self._replace_parts(source_id, artifact.parts, artifact.name)
        else:
            self.add_parts(source_id, artifact.parts, artifact.name, is_continuation=update.append)

    def add_parts(
        self, source_id: str, parts: list[Part], name: str | None = None, *, is_continuation: bool = False
    ) -> None:
        """Append `parts` to the output of `source_id`, whose title is `name`."""
        for part in parts:
            if part.text is None:
                self._add_file_or_data(source_id, part, name, is_continuation)
            elif part.text and not (part.is_thought and self._has_thought(part.text)):
                self.add_text("thinking" if part.is_thought else "answer", source_id, part.text, name)

    def add_text(self, kind: str, source_id: str, text: str, name: str | None = None) -> None:
        """Append `text` to the open block of `kind` and `name`, or start one."""
        source_blocks = self._text_blocks[source_id]
        if source_blocks and name is None and kind == "answer":
            name = next(reversed(source_blocks)).fields["name"]  # Only an artifact's first chunk has its name.
        block = self._open_text_blocks.get((kind, name))
        if block is None:
            self._open_text_blocks.pop(("thinking", None), None)
            block = self.add_block(TextBlock, kind=kind, name=name)
            self._open_text_blocks[kind, name] = block
        source_blocks[block] = None
        block.append_text(source_id, text)
        self.has_output |= kind == "answer"

    def _has_thought(self, text: str) -> bool:
        """Google's ADK repeats in the final artifact a thought that it has sent in a status update."""
        return any(text in block.get_text(THINKING_SOURCE) for block in self._text_blocks[THINKING_SOURCE])

    def _append_block[T: Block](self, block: T) -> T:
        self.blocks.append(block)
        block.publish_change()
        return block

    def _add_file_or_data(self, source_id: str, part: Part, name: str | None, is_continuation: bool) -> None:
        blocks = self._part_blocks[source_id]
        if not (is_continuation and blocks and blocks[-1].append_chunk(part)):
            blocks.append(self.add_block(PartBlock, role="agent", name=name))
            blocks[-1].set_parts(part)
        self.has_output = True

    def _replace_parts(self, source_id: str, parts: list[Part], name: str | None) -> None:
        """Reuse the source's blocks, so that repeated replacement adds none."""
        text_blocks: dict[str, TextBlock] = {}
        for text_block in self._text_blocks[source_id]:
            text_block.clear_source(source_id)
            text_blocks[text_block.fields["kind"]] = text_block
        part_blocks = deque(self._part_blocks[source_id])
        for part in parts:
            if part.text is None and part_blocks:
                part_blocks.popleft().set_parts(part)
            elif part.text and (block := text_blocks.get("thinking" if part.is_thought else "answer")):
                block.append_text(source_id, part.text)
            else:
                self.add_parts(source_id, [part], name)
        for unused_block in part_blocks:
            unused_block.set_parts()
