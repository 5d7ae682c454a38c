"""JSON Schema documents that combine the schemas of msgspec and Pydantic."""

import re
from collections.abc import Callable
from itertools import count
from typing import Any, Literal

import msgspec

from a2a_async import jsontext
from a2a_async.conversion.caching import get_type_key

type JsonSchema = dict[str, Any]
type SchemaMode = Literal["validation", "serialization"]

REF_PREFIX = "#/$defs/"


class SchemaBuilder:
    """Builds one document, and collects the definitions of all nested schemas in its `$defs`."""

    def __init__(self, mode: SchemaMode) -> None:
        self.mode = mode
        self._definitions: dict[str, JsonSchema] = {}
        self._reserved_names: dict[object, str] = {}

    def build_document(self, adapted_type: object) -> JsonSchema:
        """Return the complete schema of a type that `adapt_type` returned."""
        schema = _inline_root(self.build_schema(adapted_type), self._definitions)
        if schema.keys() == {"$ref"}:  # The root type is recursive, so its definition stays too.
            schema = self._definitions[schema["$ref"].removeprefix(REF_PREFIX)]
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def build_schema(self, adapted_type: object) -> JsonSchema:
        """Return the schema of `adapted_type`, without its definitions."""
        return self.merge_definitions(
            lambda suffix: msgspec.json.schema(
                adapted_type,
                schema_hook=lambda placeholder: placeholder.converter.build_schema(self),  # type: ignore[attr-defined]
                ref_template=f"{REF_PREFIX}{{name}}{suffix}",
            )
        )

    def build_reference(self, adapted_type: object, name: str) -> JsonSchema:
        """Return a reference to the definition of `adapted_type`, which may contain itself."""
        key = get_type_key(adapted_type)
        if key not in self._reserved_names:
            name = next(
                name + suffix for suffix in map(_format_suffix, count(1)) if name + suffix not in self._definitions
            )
            self._reserved_names[key] = name
            self._definitions[name] = {}
            self._definitions[name] = self.build_schema(adapted_type)
        return {"$ref": REF_PREFIX + self._reserved_names[key]}

    def merge_definitions(self, generate_schema: Callable[[str], JsonSchema]) -> JsonSchema:
        """Generate a schema and move its definitions into the document.

        Args:
            generate_schema: Takes a suffix for the names in references, which resolves name collisions.
        """
        for attempt in count(1):
            suffix = _format_suffix(attempt)
            schema = generate_schema(suffix)
            definitions = {name + suffix: body for name, body in schema.pop("$defs", {}).items()}
            schema = _inline_root(schema, definitions)
            if all(self._definitions.get(name, body) == body for name, body in definitions.items()):
                break
        self._definitions |= definitions
        return schema


def _format_suffix(attempt: int) -> str:
    return "" if attempt == 1 else str(attempt)


def _inline_root(schema: JsonSchema, definitions: dict[str, JsonSchema]) -> JsonSchema:
    """If `schema` is the only reference to one of `definitions`, remove and return that definition."""
    if schema.keys() != {"$ref"} or jsontext.encode(schema["$ref"]) in jsontext.encode(definitions):
        return schema
    return definitions.pop(schema["$ref"].removeprefix(REF_PREFIX), schema)


def describe_expected_type(document: JsonSchema, path: str) -> str | None:
    """Return the type that `document` expects at the JSON path `path`, or None if it is not a single type."""
    schema = document
    for field_name in re.findall(r"\.([^.\[]+)|\[[^]]*\]", path):
        schema = resolve_schema(schema, document)
        child = schema.get("properties", {}).get(field_name) or schema.get("items", schema.get("additionalProperties"))
        if not isinstance(child, dict):
            return None
        schema = child
    schema = resolve_schema(schema, document)
    return " | ".join(map(repr, schema.get("enum", ()))) or schema.get("type")


def resolve_schema(schema: JsonSchema, document: JsonSchema) -> JsonSchema:
    """Unwrap an optional type, and follow a reference into `document`."""
    members = [member for member in schema.get("anyOf", ()) if member != {"type": "null"}]
    if len(members) == 1:
        schema = members[0]
    if "$ref" in schema:
        schema = document["$defs"][schema["$ref"].removeprefix(REF_PREFIX)]
    return schema
