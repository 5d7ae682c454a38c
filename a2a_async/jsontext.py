"""JSON encoding and decoding, with clear errors where msgspec would be silent or obscure."""

from codecs import BOM_UTF8
from math import isfinite
from os import PathLike, fspath
from typing import Any

import msgspec

from a2a_async.errors import EncodingError

MAX_DEPTH = 100

# Legal inside a JSON string, but some SSE parsers treat them as line terminators.
_LINE_TERMINATOR_ESCAPES = [(char.encode(), b"\\u%04x" % ord(char)) for char in "\u2028\u2029\x85"]
_BRACES_TO_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))


def _convert_unsupported(value: object) -> object:
    """Convert what msgspec rejects: a Pydantic model, a path, or a scalar's subclass such as `numpy.float64`."""
    if serializer := getattr(type(value), "__pydantic_serializer__", None):
        return serializer.to_python(value, mode="json", by_alias=True)
    match value:
        case str():
            return str.__str__(value)
        case float():
            return float.__float__(value)
        case int():
            return int.__int__(value)
        case PathLike():
            return fspath(value)
        case bytes():
            return bytes(memoryview(value))
    raise TypeError(f"objects of type {type(value).__name__} are unsupported")


_encode = msgspec.json.Encoder(enc_hook=_convert_unsupported).encode
_decode = msgspec.json.Decoder().decode


def encode(value: object) -> bytes:
    """Return `value` as one line of JSON.

    Raises:
        EncodingError: `value` has no JSON form, or contains invalid Unicode.
    """
    try:
        data = _encode(value)
    except RecursionError:
        raise EncodingError("The value is nested too deeply, or contains itself") from None
    except UnicodeEncodeError:
        raise EncodingError("The text contains a lone surrogate, which is not valid Unicode") from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise EncodingError(f"The value is not JSON: {error}") from None
    if not data.isascii():
        for terminator, escape in _LINE_TERMINATOR_ESCAPES:
            if terminator[0] in data:  # A search for one byte is many times faster than one for several.
                data = data.replace(terminator, escape)
    return data


def encode_checked(value: object, max_depth: int = MAX_DEPTH) -> bytes:
    """Return a user-supplied `value` as one line of JSON.

    Raises:
        EncodingError: As for `encode`, or `value` has more than `max_depth` levels, or contains NaN or infinity.
    """
    data = encode(value)
    if exceeds_depth(data, max_depth):
        raise EncodingError(f"The value is nested more than {max_depth} levels deep")
    if b"null" in data and not _is_finite(to_builtins(value)):  # msgspec encodes NaN as null.
        raise EncodingError("The value contains NaN or infinity, which JSON cannot represent")
    return data


def to_builtins(value: object) -> Any:
    """Return an encodable `value` as dicts, sequences and scalars."""
    return msgspec.to_builtins(value, str_keys=True, enc_hook=_convert_unsupported)


def decode(data: bytes | str) -> Any:
    """Parse the JSON text `data`.

    Raises:
        ValueError: `data` is not JSON, or is nested too deeply.
    """
    try:
        return _decode(data if isinstance(data, str) else data.removeprefix(BOM_UTF8))
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def deep_copy[T](value: T, target_type: type[T]) -> T:
    """Copy `value` by encoding it as JSON and decoding that as `target_type`.

    Raises:
        EncodingError: `value` has no JSON form.
        msgspec.ValidationError: The JSON does not match `target_type`.
    """
    return msgspec.json.decode(encode(value), type=target_type)


def exceeds_depth(data: bytes, max_depth: int) -> bool:
    """Return whether the JSON text `data` has more than `max_depth` levels, without parsing its values."""
    if len(data) <= 2 * max_depth or data.count(b"[") + data.count(b"{") <= max_depth:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = b"".join(unescaped.translate(_BRACES_TO_BRACKETS, _NON_STRUCTURAL_BYTES).split(b'"')[::2])
    for _ in range(max_depth):
        brackets = brackets.replace(b"[]", b"")  # Each pass removes the innermost level.
    return b"[]" in brackets


def _is_finite(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_finite, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or isfinite(value)
