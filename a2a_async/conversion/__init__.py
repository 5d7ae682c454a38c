"""Conversion between JSON values and typed values: Pydantic models, dataclasses, Structs and TypedDicts.

Pydantic is imported only if a type already comes from it.
"""

from typing import Any, overload

from a2a_async import jsontext
from a2a_async.conversion.caching import cache_by_type
from a2a_async.conversion.decoding import adapt_type, convert_value, get_field_names
from a2a_async.conversion.defaults import store_defaults
from a2a_async.conversion.schema import JsonSchema, SchemaBuilder, SchemaMode, describe_expected_type
from a2a_async.errors import ConversionError

__all__ = ["JsonSchema", "build_json_schema", "from_json_value", "get_field_names", "to_json_value"]

_MAX_EXACT_FLOAT = 2**53


def to_json_value(value: object) -> Any:
    """Return a copy of `value` that consists of dicts, lists, strings, numbers, booleans and None.

    Raises:
        EncodingError: If `value` has no JSON form.
    """
    return jsontext.decode(jsontext.encode_checked(value))


@overload
def from_json_value[T](value: object, target_type: type[T]) -> T: ...


@overload
def from_json_value(value: object, target_type: object) -> Any: ...


def from_json_value(value: object, target_type: object) -> Any:
    """Validate the JSON value `value` and return it as an instance of `target_type`.

    Raises:
        ConversionError: If `value` does not match. It names the field's path and the expected type.
        TypeError: If `target_type` has no JSON form.
    """
    try:
        result = _convert_leniently(value, target_type)
    except ConversionError as error:
        raise _add_expected_type(error, target_type) from None
    store_defaults(result, target_type)
    return result


def build_json_schema(target_type: object, mode: SchemaMode = "validation") -> JsonSchema:
    """Return the JSON Schema (draft 2020-12) of `target_type`, with the root type inlined.

    Args:
        target_type: The type to describe.
        mode: Whether to describe input or output. They differ only for some Pydantic models.

    Raises:
        TypeError: If `target_type` has no JSON form.
    """
    schema: JsonSchema = jsontext.decode(_encode_schema(target_type, mode))
    return schema


@cache_by_type
def _encode_schema(target_type: object, mode: SchemaMode) -> bytes:
    """Cache the schema as JSON text, so that each caller gets its own copy."""
    return jsontext.encode(SchemaBuilder(mode).build_document(adapt_type(target_type)))


def _convert_leniently(value: object, target_type: object) -> Any:
    try:
        return convert_value(value, target_type)
    except ConversionError:  # A peer that uses protobuf's Struct sends the integer 7 as 7.0.
        return convert_value(_restore_integers(value), target_type)


def _restore_integers(value: object) -> object:
    if isinstance(value, dict):
        return {key: _restore_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore_integers(item) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) <= _MAX_EXACT_FLOAT:
        return int(value)
    return value


def _add_expected_type(error: ConversionError, target_type: object) -> ConversionError:
    """Complete the two reasons that do not state the expected type."""
    if not error.reason.startswith(("Field required", "Invalid enum value")):
        return error
    expected_type = describe_expected_type(build_json_schema(target_type), error.path)
    return ConversionError(f"{error.reason}, expected `{expected_type}`", error.path) if expected_type else error
