"""A JSON Schema as a few readable lines. The schema comes from an agent, so any part may be malformed."""

from typing import Any

from a2a_async.cli.output.escaping import format_json


def describe_schema(schema: dict[str, Any] | None) -> list[str]:
    """Return one line per field of `schema` and one per definition. `?` marks an optional field."""
    if schema is None:
        return []
    lines = _describe_fields(schema, with_descriptions=True) or [_describe_type(schema)]
    if isinstance(definitions := schema.get("$defs"), dict):
        lines += [f"{name} = {_describe_type(definition)}" for name, definition in definitions.items()]
    return lines


def _describe_fields(schema: dict[str, Any], *, with_descriptions: bool) -> list[str]:
    properties = schema.get("properties")
    required_names = schema.get("required")
    lines = []
    for name, field in properties.items() if isinstance(properties, dict) else ():
        marker = "" if isinstance(required_names, list) and name in required_names else "?"
        description = with_descriptions and isinstance(field, dict) and field.get("description")
        lines.append(f"{name}{marker}: {_describe_type(field)}" + (f" - {description}" if description else ""))
    return lines


def _describe_type(schema: object) -> str:
    match schema:
        case {"$ref": str(reference)}:
            return reference.rpartition("/")[2]
        case {"const": value}:
            return format_json(value)
        case {"enum": list(values)}:
            return " | ".join(map(format_json, values))
        case {"anyOf": list(members)} | {"oneOf": list(members)}:
            return " | ".join(map(_describe_type, members))
        case {"properties": dict()} if isinstance(schema, dict):
            return "{" + ", ".join(_describe_fields(schema, with_descriptions=False)) + "}"
        case {"type": "array", "items": dict(item_schema)}:
            return f"[{_describe_type(item_schema)}]"
        case {"type": str(type_name), "format": str(format_name)}:
            return f"{type_name} ({format_name})"
        case {"type": str(type_name)}:
            return type_name
    return "any"
