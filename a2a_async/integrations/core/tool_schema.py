"""Describes a remote agent's skills to a model, as a tool's description and the JSON Schema of its parameters."""

from typing import Any

from a2a_async.model import AgentCard, AgentSkill

type JsonSchema = dict[str, Any]

_TASK_ID_DESCRIPTION = "Only to answer a question that an earlier call returned: the task_id of that result."


def describe_agent(card: AgentCard, skills: list[AgentSkill]) -> str:
    """Return the description of a tool that offers `skills`."""
    lines = [f"{card.name}: {card.description}" if card.description else card.name, "Skills:"]
    for skill in skills:
        takes_data = " Its input goes in `data`." if card.get_skill_schemas(skill.id).input_schema else ""
        examples = f" Examples: {'; '.join(skill.examples)}" if skill.examples else ""
        lines.append(f"- {skill.id}: {skill.description}{takes_data}{examples}")
    return "\n".join(lines)


def build_parameters_schema(card: AgentCard, skills: list[AgentSkill]) -> JsonSchema:
    """Return the schema of the parameters `message`, `data`, `skill` and `task_id`, as far as `skills` need them."""
    properties: dict[str, JsonSchema] = {"message": {"type": "string", "description": "The request, as text."}}
    definitions: dict[str, JsonSchema] = {}
    data_schemas = [
        {**_hoist_definitions(schema, f"skill{index}_", definitions), "title": skill.id}
        for index, skill in enumerate(skills)
        if (schema := card.get_skill_schemas(skill.id).input_schema)
    ]
    required = [] if data_schemas else ["message"]
    if data_schemas:
        properties["data"] = data_schemas[0] if len(data_schemas) == 1 else {"anyOf": data_schemas}
    if len(skills) > 1:
        properties["skill"] = {"type": "string", "enum": [skill.id for skill in skills]}
        required.append("skill")
    properties["task_id"] = {"type": "string", "description": _TASK_ID_DESCRIPTION}
    schema = {"type": "object", "properties": properties, "required": required}
    return {**schema, "$defs": definitions} if definitions else schema


def _hoist_definitions(schema: JsonSchema, prefix: str, definitions: dict[str, JsonSchema]) -> JsonSchema:
    """Move the `$defs` of `schema` to `definitions` under `prefix`, because references resolve from the root."""
    rewritten: JsonSchema = _prefix_references(schema, prefix)
    rewritten.pop("$schema", None)
    definitions.update({prefix + name: definition for name, definition in rewritten.pop("$defs", {}).items()})
    return rewritten


def _prefix_references(value: Any, prefix: str) -> Any:
    if isinstance(value, list):
        return [_prefix_references(item, prefix) for item in value]
    if not isinstance(value, dict):
        return value
    result = {key: _prefix_references(item, prefix) for key, item in value.items()}
    if isinstance(reference := result.get("$ref"), str):
        result["$ref"] = reference.replace("#/$defs/", f"#/$defs/{prefix}", 1)
    return result
