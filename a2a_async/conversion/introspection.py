"""The structure of type annotations: records, their fields, and what belongs to Pydantic."""

import dataclasses
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NotRequired,
    ReadOnly,
    Required,
    TypeAliasType,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec


class RecordField(NamedTuple):
    name: str
    json_name: str
    type: Any
    required: bool


def get_class(target_type: Any) -> Any:
    """Return `list` for `list[int]`, and any type without arguments unchanged."""
    return get_origin(target_type) or target_type


def is_record(target_type: Any) -> bool:
    """Return whether `target_type` is a dataclass, Struct, TypedDict or NamedTuple."""
    record_class = get_class(target_type)
    marker_names = ("__dataclass_fields__", "__struct_fields__", "__required_keys__", "_field_defaults")
    return isinstance(record_class, type) and any(hasattr(record_class, name) for name in marker_names)


def is_pydantic_type(target_type: Any) -> bool:
    """Return whether validating `target_type` requires Pydantic, without importing it."""
    if get_origin(target_type) is Annotated:
        packages = {type(item).__module__.partition(".")[0] for item in target_type.__metadata__}
        return not packages.isdisjoint({"pydantic", "annotated_types"})
    marker_names = ("__pydantic_validator__", "__get_pydantic_core_schema__")
    return any(hasattr(get_class(target_type), name) for name in marker_names)


def list_child_types(target_type: Any) -> list[Any]:
    """Return the types that `target_type` directly contains."""
    if isinstance(get_class(target_type), TypeAliasType):
        return [resolve_alias(target_type)]
    if get_origin(target_type) is Annotated:
        return [target_type.__origin__]
    if is_record(target_type):
        return [field.type for field in list_fields(target_type)]
    return [] if get_origin(target_type) is Literal else list(get_args(target_type))


def resolve_alias(alias: Any) -> Any:
    """Return the value of a `type` alias."""
    return _substitute_arguments(get_class(alias).__value__, alias)


def list_fields(record_type: Any) -> list[RecordField]:
    """Return the constructor's fields, in order, with type arguments substituted."""
    record_class = get_class(record_type)
    annotations = get_type_hints(record_class, include_extras=True)
    return [
        RecordField(name, json_name, _substitute_arguments(_strip_qualifiers(annotations[name]), record_type), required)
        for name, json_name, required in _list_field_names(record_class, annotations)
    ]


def _list_field_names(record_class: Any, annotations: dict[str, Any]) -> list[tuple[str, str, bool]]:
    """Return each field's name, its JSON name and whether it is required."""
    if issubclass(record_class, msgspec.Struct):
        return [(field.name, field.encode_name, field.required) for field in msgspec.structs.fields(record_class)]
    if dataclasses.is_dataclass(record_class):
        return [
            (field.name, field.name, field.default is field.default_factory is dataclasses.MISSING)
            for field in dataclasses.fields(record_class)
            if field.init
        ]
    if issubclass(record_class, tuple):
        return [(name, name, name not in record_class._field_defaults) for name in annotations]
    return [(name, name, name in record_class.__required_keys__) for name in annotations]


def _strip_qualifiers(annotation: Any) -> Any:
    while get_origin(annotation) in (Required, NotRequired, ReadOnly):
        annotation = get_args(annotation)[0]
    return annotation


def _substitute_arguments(annotation: Any, generic_type: Any) -> Any:
    """Replace the type variables in `annotation` with the arguments of `generic_type`."""
    variables = getattr(get_class(generic_type), "__parameters__", ())
    arguments = dict(zip(variables, get_args(generic_type), strict=False))
    if isinstance(annotation, TypeVar):
        return arguments.get(annotation, Any)
    if arguments and get_origin(annotation) and annotation.__parameters__:
        return annotation[tuple(arguments.get(variable, Any) for variable in annotation.__parameters__)]
    return annotation
