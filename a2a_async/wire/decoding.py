"""Lenient decoding of JSON into the model's types.

Well-formed input takes msgspec's typed decode. Any other input is first normalized by one traversal of the schema:
snake_case, nulls, unknown and missing fields, and other spellings of enums, timestamps and bytes. The traversal never
enters `data` or `metadata`, whose keys belong to the user.
"""

from collections.abc import Callable, Hashable
from datetime import UTC, datetime
from enum import Enum
from functools import cache, lru_cache, partial
from typing import Any, cast, get_args, get_origin

import msgspec
from msgspec import inspect as schema

from a2a_async import jsontext
from a2a_async.model import AgentCard, Message, Part, Role, TaskState, TaskStatus
from a2a_async.wire.normalization import NORMALIZERS

type _Normalizer = Callable[[Any], Any]

_ENUM_SYNONYMS = {"CANCELLED": "CANCELED", "PENDING": "SUBMITTED", "RUNNING": "WORKING", "ASSISTANT": "AGENT"}
_MAX_ENUM_NAME_LENGTH = 64
_DEFAULT_FACTORIES: dict[type[schema.Type], Callable[[], object]] = {
    schema.StrType: str,
    schema.IntType: int,
    schema.ListType: list,
    schema.StructType: dict,
    schema.EnumType: int,
}
_get_decoder: Callable[[type], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)


def decode[T](data: bytes | msgspec.Raw, target_type: type[T]) -> T:
    """Decode the JSON text `data` as `target_type`.

    Raises:
        ValueError: `data` is not JSON or does not match `target_type`. The message names the field.
    """
    try:
        value: T = _get_decoder(target_type).decode(data)
    except msgspec.DecodeError, ValueError, RecursionError:
        return convert_document(jsontext.decode(bytes(data)), target_type)
    return value


def convert[T](value: object, target_type: type[T]) -> T:
    """Like `decode`, for a parsed `value`."""
    try:
        return msgspec.convert(value, target_type)
    except msgspec.ValidationError, RecursionError:
        return convert_document(value, target_type)


def convert_document[T](value: object, target_type: type[T]) -> T:
    """Normalize the parsed JSON `value`, and convert it to `target_type`.

    Raises:
        ValueError: `value` does not match `target_type`. The message names the field.
    """
    try:
        return msgspec.convert(_get_normalizer(cast(Hashable, target_type))(value), target_type, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def read_status(state: object, timestamp: object) -> TaskStatus:
    """Return the status for any spelling of `state` and `timestamp`."""
    return convert_document({"state": state, "timestamp": timestamp}, TaskStatus)


@cache
def _get_normalizer(target_type: Hashable) -> _Normalizer:
    return _build_normalizer(schema.type_info(target_type)) or (lambda value: value)


def _build_normalizer(node: schema.Type) -> _Normalizer | None:
    """Return the normalizer for the schema `node`, or None if its values need no normalization."""
    match node:
        case schema.StructType():
            return _build_struct_normalizer(node)
        case schema.UnionType(types=types):
            return _build_normalizer(next(member for member in types if not isinstance(member, schema.NoneType)))
        case schema.ListType(item_type=item_type) if normalize_item := _build_normalizer(item_type):
            return lambda value: [normalize_item(item) for item in value] if type(value) is list else value
        case schema.EnumType(cls=enum_type):
            return _build_enum_normalizer(enum_type)
        case schema.DateTimeType():
            return lambda value: _parse_timestamp(value) or value
        case schema.BytesType():
            return _normalize_base64
    return None


def _build_field_normalizers(node: schema.StructType) -> dict[str, tuple[str, _Normalizer | None]]:
    """Map each spelling of each field of `node` to the field's encoded name and normalizer."""
    normalizers = {field.name: _build_normalizer(field.type) for field in node.fields}
    if node.cls is TaskStatus:  # An unknown state or an invalid timestamp must not lose the event.
        normalizers["state"] = _build_enum_normalizer(TaskState, fallback=TaskState.UNSPECIFIED)
        normalizers["timestamp"] = _parse_timestamp
    elif node.cls is Message:
        normalizers["role"] = _build_enum_normalizer(Role, fallback=Role.UNSPECIFIED)
    return {
        spelling: (field.encode_name, normalizers[field.name])
        for field in node.fields
        for spelling in (field.name, field.encode_name)
    }


def _build_struct_normalizer(node: schema.StructType) -> _Normalizer:
    fields = _build_field_normalizers(node)
    required = [(field.encode_name, _DEFAULT_FACTORIES[type(field.type)]) for field in node.fields if field.required]
    normalize_schema = NORMALIZERS.get(node.cls)
    repair_fields = partial(_repair_fields, node.cls) if node.cls.__module__ == AgentCard.__module__ else None
    nullable_key = "data" if node.cls is Part else None

    def normalize_struct(value: Any) -> Any:
        if normalize_schema:
            value = normalize_schema(value)
        if type(value) is not dict:
            return value
        result = {}
        for key, item in value.items():
            if key in fields and (item is not None or key == nullable_key):
                name, normalize_field = fields[key]
                result[name] = normalize_field(item) if normalize_field else item
        if repair_fields:
            result = repair_fields(result)
        for name, create_default in required:
            if name not in result:  # As in protobuf, a missing field has its type's default value.
                normalize_field = fields[name][1]
                result[name] = normalize_field(create_default()) if normalize_field else create_default()
        return result

    return normalize_struct


def _repair_fields(struct_type: type[msgspec.Struct], values: dict[str, Any]) -> dict[str, Any]:
    """Coerce or drop each mistyped field of a card's `struct_type`, so that it does not invalidate the card."""
    types = _get_field_types(struct_type)
    repaired = {name: _coerce_value(value, types[name]) for name, value in values.items()}
    return {name: value for name, value in repaired.items() if value is not None}


@cache
def _get_field_types(struct_type: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.encode_name: field.type for field in msgspec.structs.fields(struct_type)}


def _coerce_value(value: Any, target_type: Any) -> Any:
    """Return `value` as `target_type`, or None. A number becomes a string, and a single item a list."""
    if get_origin(target_type) is list:
        items = [_coerce_value(item, *get_args(target_type)) for item in (value if type(value) is list else [value])]
        return [item for item in items if item is not None]
    if type(value) in (int, float) and target_type in (str, str | None):
        return str(value)
    try:
        return msgspec.convert(value, target_type, strict=False)
    except msgspec.ValidationError:
        return None


def _build_enum_normalizer(enum_type: type[Enum], fallback: Enum | None = None) -> _Normalizer:
    members = {str(number): member for number, member in enumerate(enum_type)}
    members |= {member.name: member for member in enum_type}

    @lru_cache(64)
    def find_member(spelling: str) -> Enum | None:
        name = spelling.upper().replace("-", "_").removeprefix("TASK_STATE_").removeprefix("ROLE_")
        return members.get(_ENUM_SYNONYMS.get(name, name), fallback)

    # Truncation bounds the size of the cache's keys.
    return lambda value: find_member(str(value)[:_MAX_ENUM_NAME_LENGTH]) or value


def _parse_timestamp(value: Any) -> datetime | None:
    try:
        timestamp = value if type(value) is datetime else datetime.fromisoformat(value)
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    except TypeError, ValueError, OverflowError:
        return None


def _normalize_base64(value: Any) -> Any:
    if type(value) is not str:
        return value
    text = "".join(value.split()).replace("-", "+").replace("_", "/")
    return text + "=" * (-len(text) % 4)
