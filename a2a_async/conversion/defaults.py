"""Stores default values in the dataclass instances that msgspec builds.

msgspec leaves an omitted field to its class attribute, but encodes only instance attributes. A value that was
decoded and then encoded would lose those fields.
"""

import dataclasses
from typing import Any

import msgspec

from a2a_async.conversion.caching import cache_by_type, get_type_key
from a2a_async.conversion.introspection import get_class, is_pydantic_type, list_child_types


def store_defaults(value: object, target_type: object) -> None:
    """Set every field as an instance attribute, in each dataclass within `value`, an instance of `target_type`."""
    if not _contains_defaults(target_type):
        return
    pending_values = [value]
    visited_ids = set()  # `__post_init__` may have created a cycle.
    while pending_values:
        item = pending_values.pop()
        if not isinstance(item, str | int | float | None) and id(item) not in visited_ids:
            visited_ids.add(id(item))
            pending_values += _visit_value(item)


def _visit_value(value: Any) -> list[object]:
    """Store the defaults of `value` if it is a dataclass, and return the values that it contains."""
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, msgspec.Struct):
        return list(msgspec.structs.astuple(value))
    if not dataclasses.is_dataclass(value):
        return []
    field_values = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    attributes = getattr(value, "__dict__", {})
    for name, field_value in field_values.items():
        attributes.setdefault(name, field_value)
    return list(field_values.values())


@cache_by_type
def _contains_defaults(target_type: object) -> bool:
    pending_types = [target_type]
    visited_keys = set()
    while pending_types:
        item = pending_types.pop()
        if (key := get_type_key(item)) in visited_keys or is_pydantic_type(item):
            continue
        visited_keys.add(key)
        record_class = get_class(item)
        if dataclasses.is_dataclass(record_class) and any(
            field.default is not dataclasses.MISSING for field in dataclasses.fields(record_class)
        ):
            return True
        pending_types += list_child_types(item)
    return False
