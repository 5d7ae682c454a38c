"""Memory: what an agent keeps between the tasks of a conversation."""

import logging
from collections.abc import Callable
from typing import Any

import msgspec

from a2a_async import jsontext
from a2a_async.model.stored_values import pack_value

logger = logging.getLogger(__name__)

type TurnPredicate = Callable[[Any], bool]


class Memory(msgspec.Struct):
    """A framework's `messages`, oldest first, and its other `state`, all as JSON values.

    `revision` is the id of the task that wrote it.
    """

    messages: list[Any] = msgspec.field(name="messages", default_factory=list)
    state: Any = msgspec.field(name="state", default=None)
    revision: str = msgspec.field(name="revision", default="")


def merge_memory(stored: Memory, updated: Memory, starts_turn: TurnPredicate) -> Memory:
    """Append the last turn of `updated` to `stored`, which other tasks wrote while this one was paused."""
    turn_indexes = [index for index, message in enumerate(updated.messages) if starts_turn(message)]
    last_turn = updated.messages[turn_indexes[-1] if turn_indexes else 0 :]
    return Memory(stored.messages + last_turn, updated.state)


def trim_memory(memory: Memory, starts_turn: TurnPredicate, max_size: int) -> Memory:
    """Drop the oldest turns until `memory` takes at most `max_size` bytes of JSON.

    Only whole turns are dropped, because a model rejects a tool result whose call is missing.
    """
    excess_bytes = _measure_stored_size(msgspec.to_builtins(memory)) - max_size
    if excess_bytes <= 0:
        return memory
    for index, message in enumerate(memory.messages):
        if excess_bytes <= 0 and starts_turn(message):
            return Memory(memory.messages[index:], memory.state)
        excess_bytes -= _measure_stored_size(message) + (index + 1 < len(memory.messages))  # and its comma
    logger.warning("The last turn of a conversation exceeds its size limit (%d bytes) and is not remembered", max_size)
    return Memory(state=memory.state if excess_bytes <= 0 else None)


def _measure_stored_size(value: object) -> int:
    return len(jsontext.encode(pack_value(value)))
