"""Encodes the Python values that skills store, so that they come back equal. It is JSON, never pickle.

A value that JSON lacks is an object with the key `$`: `{"$": "tuple", "v": [1, 2]}`.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from math import isfinite
from typing import Any
lazy from decimal import Decimal
lazy from uuid import UUID
lazy from zoneinfo import ZoneInfo

import msgspec

from a2a_async import jsontext
from a2a_async.errors import EncodingError
from a2a_async.model.content import Artifact, Message, Part
from a2a_async.model.tasks import Task

_MODELS: dict[str, type] = {"Artifact": Artifact, "Message": Message, "Part": Part, "Task": Task}
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAX_JSON_INTEGER = 2**63

_DECODERS: dict[str, Callable[[Any], object]] = {
    "int": lambda digits: int(digits, 16),
    "float": float,
    "bytes": b64decode,
    "bytearray": lambda text: bytearray(b64decode(text)),
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": datetime.fromisoformat,
    "zoned": lambda fields: datetime.fromisoformat(fields[0]).replace(tzinfo=ZoneInfo(fields[1]), fold=fields[2]),
    "timedelta": lambda fields: timedelta(*fields),
    "Decimal": lambda text: Decimal(text),
    "UUID": lambda text: UUID(text),
}


def pack_value(value: object, *, exact: bool = False) -> Any:
    """Return `value` as JSON values, from which `unpack_value` restores it.

    Args:
        value: The value to store.
        exact: Reject instances of subclasses, which would come back equal but as their base class.

    Raises:
        EncodingError: `value` contains an unsupported type, or is nested too deeply.
    """
    try:
        return _pack_nested(value, exact, jsontext.MAX_DEPTH)
    except RecursionError:
        raise EncodingError("the value is nested too deeply, or contains itself") from None


def unpack_value(packed: Any) -> Any:
    if type(packed) is list:
        return [unpack_value(item) for item in packed]
    if type(packed) is not dict:
        return packed
    if (tag := packed.get("$")) is None:
        return {key: unpack_value(item) for key, item in packed.items()}
    if tag == "dict":
        return dict(unpack_value(packed["v"]))
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](unpack_value(packed["v"]))
    if tag in _MODELS:
        return msgspec.convert(packed["v"], _MODELS[tag])
    return _DECODERS[tag](packed["v"])


def encode_mapping(mapping: Mapping[Any, object], name: str) -> bytes:
    """Encode the dict that users know as `name`. Raises EncodingError, which names the key at fault."""
    pairs = []
    for key, value in mapping.items():
        try:
            pairs.append(jsontext.encode([pack_value(key), pack_value(value)]))
        except EncodingError as error:
            raise EncodingError(f"{name}[{key!r:.100}] cannot be stored: {error}") from None
    return b"[%b]" % b",".join(pairs) if pairs else b""


def decode_mapping(data: bytes) -> dict[Any, Any]:
    return dict(unpack_value(jsontext.decode(data))) if data else {}


def _pack_nested(value: object, exact: bool, depth: int) -> Any:
    if value is None or type(value) in (str, bool):
        return value
    if depth == 0:
        raise RecursionError
    base_type, packed = _pack_collection(value, exact, depth - 1) or _pack_scalar(value)
    if exact and type(value) is not base_type:
        raise EncodingError(f"a {type(value).__name__} would come back as a {base_type.__name__}")
    return packed


def _pack_collection(value: object, exact: bool, depth: int) -> tuple[type, Any] | None:
    if isinstance(value, list):
        return list, [_pack_nested(item, exact, depth) for item in value]
    if isinstance(value, dict):
        if "$" not in value and all(type(key) is str for key in value):
            return dict, {key: _pack_nested(item, exact, depth) for key, item in value.items()}
        return _tag_value(dict, [[_pack_nested(item, exact, depth) for item in pair] for pair in value.items()])
    if isinstance(value, tuple | set | frozenset):
        base_type = next(candidate for candidate in _COLLECTIONS.values() if isinstance(value, candidate))
        return _tag_value(base_type, [_pack_nested(item, exact, depth) for item in value])
    return None


def _pack_scalar(value: object) -> tuple[type, Any]:
    match value:
        case str():
            return str, str.__str__(value)
        case int():
            return (int, int(value)) if abs(value) < _MAX_JSON_INTEGER else _tag_value(int, hex(value))
        case float():
            return (float, float(value)) if isfinite(value) else _tag_value(float, str(float(value)))
        case bytes() | bytearray():
            return _tag_value(bytes if isinstance(value, bytes) else bytearray, b64encode(value).decode())
        case datetime():
            return _pack_datetime(value)
        case date():
            return _tag_value(date, value.isoformat())
        case time() if value.tzinfo is None or isinstance(value.tzinfo, timezone):
            return _tag_value(time, value.isoformat())
        case timedelta():
            return _tag_value(timedelta, [value.days, value.seconds, value.microseconds])
        case Artifact() | Message() | Part() | Task():
            return _tag_value(type(value), jsontext.decode(jsontext.encode_checked(value)))
        case Decimal():
            return _tag_value(Decimal, str(value))
        case UUID():
            return _tag_value(UUID, str(value))
    raise EncodingError(f"a {type(value).__name__} would not come back equal; convert it to built-in types")


def _pack_datetime(value: datetime) -> tuple[type, Any]:
    if zone_name := getattr(value.tzinfo, "key", None):
        return datetime, {"$": "zoned", "v": [value.replace(tzinfo=None).isoformat(), zone_name, value.fold]}
    return _tag_value(datetime, value.isoformat())


def _tag_value(base_type: type, packed: object) -> tuple[type, Any]:
    return base_type, {"$": base_type.__name__, "v": packed}
