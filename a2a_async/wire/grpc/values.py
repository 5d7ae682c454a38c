"""Converts between JSON values and google.protobuf.Struct and Value, without losing a number's value or type.

A Value has only a double for numbers. An integer beyond 2**53 is therefore sent as a decimal string, as ProtoJSON does
for int64, and a whole number is read as an int. Where those two rules would change a value's type, the Value also gets
an unknown field that tells this package to restore the type. Other implementations ignore that field.
"""

from math import isfinite
from typing import Any

from a2a_async.wire.grpc.descriptors import STRUCT, VALUE, get_message_class

MAX_DEPTH = 30
"""protobuf parsers accept 100 levels of messages, and each level of a JSON object takes three."""

_MAX_EXACT_INTEGER = 2**53
_MIN_INEXACT_DIGIT_COUNT = len(str(_MAX_EXACT_INTEGER))
_TYPE_MARKER = b"\xf8\x7f\x01"  # Field 2047, a varint of 1.
_UNMARKED_NUMBER_SIZE = 9  # A tag and a double.

_Struct = get_message_class(STRUCT.removeprefix("."))
_Value = get_message_class(VALUE.removeprefix("."))


def build_struct(members: dict[str, Any]) -> Any:
    """Return the JSON object `members` as a Struct.

    Raises:
        ValueError: `members` is nested more than `MAX_DEPTH` levels deep, or contains NaN or infinity.
    """
    struct = _Struct()
    _write_struct(struct, members, 0)
    return struct


def build_value(item: Any) -> Any:
    """Return the JSON value `item` as a Value. Raises as `build_struct` does."""
    value = _Value()
    _write_value(value, item, 0)
    return value


def _write_struct(struct: Any, members: dict[str, Any], depth: int) -> None:
    _check_depth(depth)
    struct.SetInParent()
    fields = struct.fields
    for name, item in members.items():
        _write_value(fields[name], item, depth + 1)


def _write_value(value: Any, item: Any, depth: int) -> None:
    match item:
        case str():
            value.string_value = item
        case bool():
            value.bool_value = item
        case int() | float():
            _write_number(value, item)
        case None:
            value.null_value = 0
        case dict():
            _write_struct(value.struct_value, item, depth)
        case _:
            _check_depth(depth)
            value.list_value.SetInParent()
            for element in item:
                _write_value(value.list_value.values.add(), element, depth + 1)


def read_struct(struct: Any) -> dict[str, Any]:
    """Return the JSON object in the Struct `struct`, with sorted keys, because a protobuf map has no order.

    Raises:
        ValueError: `struct` contains NaN or infinity.
    """
    fields = struct.fields
    return {name: read_value(fields[name]) for name in sorted(fields)}


def read_value(value: Any) -> Any:
    """Return the JSON value in the Value `value`. Raises as `read_struct` does."""
    match value.WhichOneof("kind"):
        case "string_value":
            return _read_string(value)
        case "number_value":
            return _read_number(value)
        case "bool_value":
            return value.bool_value
        case "struct_value":
            return read_struct(value.struct_value)
        case "list_value":
            return list(map(read_value, value.list_value.values))
    return None


def _write_number(value: Any, number: float) -> None:
    if isinstance(number, float):
        value.number_value = _check_finite(number)
        needs_marker = number.is_integer()
    elif needs_marker := abs(number) > _MAX_EXACT_INTEGER:
        value.string_value = str(number)
    else:
        value.number_value = number
    if needs_marker:
        value.MergeFromString(_TYPE_MARKER)


def _read_string(value: Any) -> str | int:
    text: str = value.string_value
    may_be_integer = len(text) >= _MIN_INEXACT_DIGIT_COUNT and text[-1].isdigit()
    return int(text) if may_be_integer and value.SerializeToString().endswith(_TYPE_MARKER) else text


def _read_number(value: Any) -> float:
    number = _check_finite(value.number_value)
    is_integer = number.is_integer() and abs(number) <= _MAX_EXACT_INTEGER
    return int(number) if is_integer and value.ByteSize() == _UNMARKED_NUMBER_SIZE else number


def _check_finite(number: float) -> float:
    if not isfinite(number):
        raise ValueError("a value is NaN or infinity, which JSON cannot represent")
    return number


def _check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise ValueError(f"a value is nested more than {MAX_DEPTH} levels deep, which protobuf parsers reject")
