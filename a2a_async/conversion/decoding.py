"""JSON values to typed values.

msgspec does the conversion. Each type that it does not support (a Pydantic type, an untagged union of
records, or a record that contains one) is replaced by a placeholder, which msgspec passes to a converter.
"""

import re
from abc import ABC, abstractmethod
from contextvars import ContextVar
from functools import cached_property
from pathlib import PurePath
from types import NoneType
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin

import msgspec
lazy import pydantic

from a2a_async import jsontext
from a2a_async.conversion.caching import cache_by_type, get_type_key
from a2a_async.conversion.introspection import (
    get_class,
    is_pydantic_type,
    is_record,
    list_child_types,
    list_fields,
    resolve_alias,
)
from a2a_async.conversion.schema import REF_PREFIX, JsonSchema, SchemaBuilder
from a2a_async.errors import ConversionError

_MSGSPEC_PATH = re.compile(r" - at (?:`key` in )?`\$([^`]*)`$")
_MISSING_FIELD = re.compile(r"Object missing required field `(.*)`")

_union_results: ContextVar[dict[tuple[int, int], tuple[object, object]] | None] = ContextVar(
    "union_results", default=None
)


def convert_value(value: object, target_type: object) -> Any:
    """Return `value` as an instance of `target_type`, or raise ConversionError."""
    adapted_type = adapt_type(target_type)
    try:
        return msgspec.convert(value, adapted_type, str_keys=True, dec_hook=_call_converter)
    except msgspec.ValidationError as error:
        raise _translate_error(error) from None


def _call_converter(placeholder: Any, value: object) -> object:
    return placeholder.converter.convert_value(value)


def _translate_error(error: msgspec.ValidationError) -> ConversionError:
    reason, *path_parts = _MSGSPEC_PATH.split(str(error))
    path = "$" + "".join(path_parts)
    if isinstance(cause := error.__cause__, ConversionError):
        return ConversionError(cause.reason, path + cause.path.removeprefix("$"))
    if missing_field := _MISSING_FIELD.fullmatch(reason):
        return ConversionError("Field required", f"{path}.{missing_field[1]}")
    return ConversionError(reason[:300], path)


class _Converter(ABC):
    def __init__(self, target_type: Any) -> None:
        self.target_type = target_type

    @abstractmethod
    def convert_value(self, value: object) -> object: ...

    @abstractmethod
    def build_schema(self, builder: SchemaBuilder) -> JsonSchema: ...


class _Placeholder(type):
    """The metaclass of the placeholders, each of which has a `converter` attribute."""

    def __instancecheck__(cls, instance: object) -> bool:
        return True  # msgspec checks the converter's result against the placeholder.


class _PathConverter(_Converter):
    def convert_value(self, value: object) -> object:
        return self.target_type(convert_value(value, str))

    def build_schema(self, builder: SchemaBuilder) -> JsonSchema:
        return {"type": "string"}


class _PydanticConverter(_Converter):
    @cached_property
    def _type_adapter(self) -> pydantic.TypeAdapter[object]:
        return pydantic.TypeAdapter(self.target_type)

    def convert_value(self, value: object) -> object:
        try:  # In JSON mode a strict model accepts dates, tuples and enums in their JSON form.
            return self._type_adapter.validate_json(jsontext.encode(value), by_alias=True, by_name=True)
        except pydantic.ValidationError as error:
            first_error = error.errors(include_url=False)[0]
            path = "".join(f"[{key}]" if isinstance(key, int) else f".{key:.100}" for key in first_error["loc"])
            raise ConversionError(first_error["msg"][:300], "$" + path) from None

    def build_schema(self, builder: SchemaBuilder) -> JsonSchema:
        return builder.merge_definitions(
            lambda suffix: self._type_adapter.json_schema(
                mode=builder.mode, ref_template=f"{REF_PREFIX}{{model}}{suffix}"
            )
        )


class _UnionConverter(_Converter):
    """An untagged union. Of the members that match, the first with the most matching field names is chosen.

    Results are memoized within the outermost union: backtracking in a recursive union would be exponential.
    """

    def convert_value(self, value: object) -> object:
        if not isinstance(value, dict | list):
            return self._convert_first_match(value)
        if (results := _union_results.get()) is None:
            with _union_results.set({}):
                return self._convert_first_match(value)
        key = (id(self), id(value))  # The entry references `value`, so its id cannot be reused.
        if key not in results:
            try:
                results[key] = (value, self._convert_first_match(value))
            except ConversionError as error:
                results[key] = (value, error)
        if isinstance(result := results[key][1], ConversionError):
            raise result
        return result

    def _convert_first_match(self, value: object) -> object:
        members = list(get_args(self.target_type))
        if isinstance(value, dict):
            members.sort(key=lambda member: len(value.keys() - get_field_names(member)))
        reasons = []
        for member in members:
            try:
                return convert_value(value, member)
            except ConversionError as error:
                reasons.append(f"{getattr(member, '__name__', member)}: {error}")
        raise ConversionError(f"No member of the union matches ({'; '.join(reasons):.1000})")

    def build_schema(self, builder: SchemaBuilder) -> JsonSchema:
        return {"anyOf": [builder.build_schema(adapt_type(member)) for member in get_args(self.target_type)]}


@cache_by_type
def get_field_names(target_type: object) -> frozenset[str]:
    """Return the JSON names of the fields of `target_type`, or an empty set if it is not a record."""
    return frozenset(SchemaBuilder("validation").build_document(adapt_type(target_type)).get("properties", ()))


class _AliasConverter(_Converter):
    """A `type` alias. It is resolved on use, because it may be recursive."""

    def convert_value(self, value: object) -> object:
        return convert_value(value, resolve_alias(self.target_type))

    def build_schema(self, builder: SchemaBuilder) -> JsonSchema:
        return builder.build_reference(adapt_type(resolve_alias(self.target_type)), self.target_type.__name__)


class _RecordConverter(_Converter):
    """A record that contains an unsupported type. It is converted through a Struct with adapted field types."""

    @cached_property
    def _struct_type(self) -> type[msgspec.Struct]:
        record_class = get_class(self.target_type)
        options: dict[str, Any] = {"array_like": issubclass(record_class, tuple)}
        if config := getattr(record_class, "__struct_config__", None):
            options = {
                name: getattr(config, name) for name in ("tag", "tag_field", "array_like", "forbid_unknown_fields")
            }
        fields = []
        for field in list_fields(self.target_type):
            default = msgspec.NODEFAULT if field.required else msgspec.UNSET
            fields.append((field.name, adapt_type(field.type), msgspec.field(name=field.json_name, default=default)))
        return msgspec.defstruct(record_class.__name__, fields, kw_only=True, **options)

    def convert_value(self, value: object) -> object:
        values = msgspec.structs.asdict(convert_value(value, self._struct_type))
        arguments = {name: item for name, item in values.items() if item is not msgspec.UNSET}
        return get_class(self.target_type)(**arguments)

    def build_schema(self, builder: SchemaBuilder) -> JsonSchema:
        return builder.build_reference(self._struct_type, self._struct_type.__name__)


@cache_by_type
def adapt_type(target_type: Any) -> Any:
    """Return `target_type` with a placeholder for each part that msgspec does not support.

    Raises:
        TypeError: If a part of `target_type` has no JSON form.
    """
    if not _needs_adapting(target_type, set()):
        return target_type
    if target_type is object:
        return Any
    if converter_class := _select_converter(target_type):
        return _Placeholder("Placeholder", (), {"converter": converter_class(target_type)})
    if get_origin(target_type) is Annotated:
        return Annotated[adapt_type(target_type.__origin__), *target_type.__metadata__]
    return get_origin(target_type)[tuple(map(adapt_type, get_args(target_type)))]


def _select_converter(target_type: Any) -> type[_Converter] | None:
    """Return the converter for a type that needs adapting, or None if only its arguments do."""
    if is_pydantic_type(target_type):
        return _PydanticConverter
    if _is_path(target_type):
        return _PathConverter
    if isinstance(get_class(target_type), TypeAliasType):
        return _AliasConverter
    if _has_alternatives(target_type):
        return _UnionConverter
    return _RecordConverter if is_record(target_type) else None


def _needs_adapting(target_type: Any, visited_keys: set[object]) -> bool:
    key = get_type_key(target_type)
    if isinstance(target_type, _Placeholder) or key in visited_keys:
        return False
    visited_keys.add(key)
    if target_type is object or is_pydantic_type(target_type) or _is_path(target_type):
        return True
    child_results = [_needs_adapting(child, visited_keys) for child in list_child_types(target_type)]
    if any(child_results):
        return True
    if _has_alternatives(target_type):
        return not _is_supported_union(target_type)
    if not child_results and isinstance(target_type, type):
        _check_supported_class(target_type)
    return False


def _is_path(target_type: Any) -> bool:
    return isinstance(target_type, type) and issubclass(target_type, PurePath)


def _has_alternatives(target_type: Any) -> bool:
    """Return whether `target_type` is a union of at least two types besides None."""
    members = get_args(target_type) if get_origin(target_type) is Union else ()
    return sum(member not in (NoneType, msgspec.UnsetType) for member in members) > 1


def _is_supported_union(union_type: Any) -> bool:
    try:
        msgspec.json.Decoder(union_type)
    except TypeError:
        return False
    return True


def _check_supported_class(target_class: type) -> None:
    if target_class is not msgspec.UnsetType and isinstance(
        msgspec.inspect.type_info(target_class), msgspec.inspect.CustomType
    ):
        raise TypeError(
            f"The type {target_class.__qualname__} has no JSON form; "
            "use a Pydantic model, a dataclass, a Struct or a TypedDict"
        )
