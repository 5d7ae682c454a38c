"""Joins a reply that an agent streams as one Message per token. No I/O."""

from itertools import takewhile

from msgspec.structs import replace

from a2a_async.model import Message, Role


class StreamedReply:
    """The agent's latest reply, starting with `first_chunk`.

    Attributes:
        message: The reply so far. It grows in place.
        chunk_count: The number of messages in it.
        is_stored: Whether the latest snapshot's history contained the whole reply.
        is_interrupted: Whether another kind of event has arrived since its last message.
    """

    def __init__(self, first_chunk: Message) -> None:
        self.message = replace(first_chunk, parts=list(first_chunk.parts), role=Role.AGENT)
        self.chunk_count = 1
        self.is_stored = False
        self.is_interrupted = False

    def append_chunk(self, chunk: Message) -> bool:
        """Append `chunk`, or return False if it starts a new reply: it has another id and is not consecutive."""
        if self.is_interrupted and chunk.message_id != self.message.message_id:
            return False
        self.message.parts += chunk.parts
        self.chunk_count += 1
        self.is_stored = False
        self.is_interrupted = False
        return True

    def merge_into_history(self, history: list[Message]) -> list[Message]:
        """Return a snapshot's `history` with the reply at its end. An agent may store each token, all or none."""
        stored_chunks = list(takewhile(lambda message: message.role is Role.AGENT, reversed(history)))[::-1]
        stored_parts = [part for message in stored_chunks for part in message.parts]
        if stored_chunks and stored_chunks[-1].text.startswith(self.message.text):
            self.is_stored = True
            return history
        self.is_stored = self.chunk_count > 1 and len(Message(stored_parts).text) >= len(self.message.text)
        if not self.is_stored:
            return history if self.chunk_count == 1 and stored_chunks else [*history, self.message]
        return [*history[: len(history) - len(stored_chunks)], replace(self.message, parts=stored_parts)]
