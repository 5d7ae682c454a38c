"""Counts the fields of a serialized message without parsing it, to bound the memory that parsing would take."""

from collections.abc import Iterator
from typing import Any

_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
_MIN_FIELD_SIZE = 2  # A tag and a varint.


def exceeds_field_count(descriptor: Any, data: bytes, max_count: int) -> bool:
    """Return whether `data`, a message of the type `descriptor`, has more than `max_count` fields at all depths.

    Raises:
        ValueError: `data` is large enough to be scanned, and is not a protobuf message.
    """
    if len(data) <= _MIN_FIELD_SIZE * max_count:
        return False
    field_count = 0
    pending = [(descriptor, 0, len(data))]
    while pending:
        descriptor, start, end = pending.pop()
        for number, content_start, content_end in _iterate_fields(data, start, end):
            field_count += 1
            if field_count > max_count:
                return True
            field = descriptor.fields_by_number.get(number)
            if field and field.message_type and content_start < content_end:
                pending.append((field.message_type, content_start, content_end))
    return False


def _iterate_fields(data: bytes, offset: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Yield each field's number and the offsets of its content, which is empty unless it is length-delimited."""
    while offset < end:
        tag, offset = _read_varint(data, offset)
        wire_type = tag & 7
        size = 0
        if wire_type == _LENGTH_DELIMITED:
            size, offset = _read_varint(data, offset)
        elif wire_type == _VARINT:
            _, offset = _read_varint(data, offset)
        elif wire_type in _FIXED_SIZES:
            offset += _FIXED_SIZES[wire_type]
        else:
            raise ValueError(f"the wire type {wire_type} is not valid in proto3")
        yield (tag >> 3) & 0x1FFFFFFF, offset, offset + size
        offset += size


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the varint at `offset`, and the offset after it."""
    value = 0
    for index, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, offset + index + 1
    raise ValueError("the message is truncated")
