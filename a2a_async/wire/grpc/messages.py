"""Converts between ProtoJSON values and protobuf messages, by functions that are compiled once per message type.

protobuf's own `json_format` costs several times as much per event, and rounds large integers silently.
"""

from base64 import b64decode
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any

from a2a_async.wire.grpc import values
from a2a_async.wire.grpc.descriptors import STRUCT, TIMESTAMP, VALUE, get_message_class

type _Converter = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def build_message(message_class: Any, members: dict[str, Any]) -> Any:
    """Return a `message_class` for the ProtoJSON object `members`. Members that are not fields are ignored.

    Raises:
        TypeError: A member has the wrong type.
        ValueError: A member is out of its field's range, or cannot be stored in a Struct.
    """
    return message_class(**_get_message_writer(message_class.DESCRIPTOR)(members))


def read_message(message: Any) -> dict[str, Any]:
    """Return the ProtoJSON object of `message`, but with bytes and datetimes as such.

    Raises:
        ValueError: A Struct contains NaN or infinity, or a timestamp is out of range.
    """
    members = {}
    for field, item in message.ListFields():
        name, read_field = _get_field_reader(field)
        members[name] = read_field(item) if read_field else item
    return members


@cache
def _get_message_writer(descriptor: Any) -> _Converter:
    """Return the function that converts a ProtoJSON object to constructor arguments, which protobuf applies in C."""
    writers = {field.json_name: (field.name, _build_field_writer(field)) for field in descriptor.fields}

    def write_members(members: dict[str, Any]) -> dict[str, Any]:
        arguments = {}
        for json_name, item in members.items():
            if json_name in writers:
                name, write_field = writers[json_name]
                arguments[name] = write_field(item) if write_field else item
        return arguments

    return write_members


def _build_field_writer(field: Any) -> _Converter | None:
    """Return the function that converts a value of `field`, or None if it needs none."""
    if field.message_type is None:
        return b64decode if field.type == field.TYPE_BYTES else None
    if _is_map(field):
        value_type = field.message_type.fields_by_name["value"].message_type
        return partial(_write_message_map, get_message_class(value_type.full_name)) if value_type else None
    write = _WELL_KNOWN_WRITERS.get(f".{field.message_type.full_name}") or _get_message_writer(field.message_type)
    return (lambda items: [write(item) for item in items]) if field.is_repeated else write


def _write_message_map(value_class: Any, members: dict[str, Any]) -> dict[str, Any]:
    return {key: build_message(value_class, item) for key, item in members.items()}


def _write_timestamp(text: str) -> dict[str, int]:
    offset = datetime.fromisoformat(text).astimezone(UTC) - _EPOCH
    return {"seconds": offset.days * 86_400 + offset.seconds, "nanos": offset.microseconds * 1000}


@cache
def _get_field_reader(field: Any) -> tuple[str, _Converter | None]:
    """Return the JSON name of `field`, and the function that converts its value if it needs one."""
    if _is_map(field):
        return field.json_name, _read_map
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return field.json_name, lambda number: names.get(number, number)
    if field.message_type is None:
        return field.json_name, list if field.is_repeated else None
    if field.is_repeated:
        return field.json_name, lambda items: [read_message(item) for item in items[:]]  # A slice iterates faster.
    return field.json_name, _WELL_KNOWN_READERS.get(f".{field.message_type.full_name}", read_message)


def _read_map(container: Any) -> dict[str, Any]:
    return {key: item if isinstance(item, str) else read_message(item) for key, item in container.items()}


def _read_timestamp(timestamp: Any) -> datetime:
    try:
        return _EPOCH + timedelta(seconds=timestamp.seconds, microseconds=timestamp.nanos // 1000)
    except OverflowError:
        raise ValueError(f"the timestamp of {timestamp.seconds} seconds is out of range") from None


def _is_map(field: Any) -> bool:
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


_WELL_KNOWN_WRITERS: dict[str, _Converter] = {
    STRUCT: values.build_struct,
    VALUE: values.build_value,
    TIMESTAMP: _write_timestamp,
}
_WELL_KNOWN_READERS: dict[str, _Converter] = {
    STRUCT: values.read_struct,
    VALUE: values.read_value,
    TIMESTAMP: _read_timestamp,
}
