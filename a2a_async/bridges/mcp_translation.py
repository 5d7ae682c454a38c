"""Translates A2A skills, questions and results into MCP tools, elicitations and content. No I/O."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from typing import Any
from urllib.parse import quote

from msgspec import UNSET

from a2a_async import jsontext
from a2a_async.conversion.schema import resolve_schema
from a2a_async.errors import InvalidParamsError, require_extra
from a2a_async.file_source import DEFAULT_MEDIA_TYPE
from a2a_async.model import AgentCard, AgentSkill, Part, Role, Task
from a2a_async.skills.questions import find_answer_schema

with require_extra("mcp"):
    from mcp import types

_MAX_NAME_LENGTH = 60  # With a numeric suffix, a name stays within the 64 characters that model APIs accept.
_FORM_FIELD_TYPES = ("string", "number", "integer", "boolean")
_FORM_KEYWORDS = {"type", "title", "description", "default", "enum", "minimum", "maximum", "minLength", "maxLength"}
_TEXT_SCHEMA = {"type": "string", "description": "The request, in natural language."}
_TEXT_FORM = {"type": "object", "properties": {"answer": {"type": "string", "title": "Answer"}}, "required": ["answer"]}

ANSWER_TOOL = types.Tool(
    name="answer_question",
    description="Continue a task that is waiting for input. Use it only when another tool's result says so.",
    input_schema={
        "type": "object",
        "properties": {
            "tool": {"type": "string", "description": "The name of the tool that asked."},
            "task_id": {"type": "string"},
            "answer": {"type": "string", "description": "Text, or JSON if the question has a schema."},
        },
        "required": ["tool", "task_id", "answer"],
    },
)


@dataclass(frozen=True)
class SkillTool:
    """A skill of the agent at `url`, as an MCP tool.

    Attributes:
        argument_name: The single argument that is the message's content, or None if the content is all arguments.
    """

    url: str
    skill_id: str | None
    definition: types.Tool
    argument_name: str | None

    def build_content(self, arguments: dict[str, Any]) -> Part:
        """Return the message content for a call's `arguments`, or raise InvalidParamsError."""
        if self.argument_name is None:
            return Part(data=arguments)
        if self.argument_name not in arguments:
            raise InvalidParamsError(f"The argument `{self.argument_name}` is required")
        value = arguments[self.argument_name]
        return Part(value) if self.argument_name == "message" and isinstance(value, str) else Part(data=value)


def build_tools(cards_by_url: Mapping[str, AgentCard]) -> dict[str, SkillTool]:
    """Return one tool per skill, by name. With several agents, each name starts with the agent's."""
    tools: dict[str, SkillTool] = {}
    for url, card in cards_by_url.items():
        for skill in card.skills or [AgentSkill("", card.name, card.description, [])]:
            prefix = card.name.lower() if len(cards_by_url) > 1 or not skill.id else ""
            name = _choose_name(f"{prefix}_{skill.id}", {*tools, ANSWER_TOOL.name})
            tools[name] = _build_tool(name, url, card, skill)
    return tools


def _choose_name(text: str, used_names: set[str]) -> str:
    base_name = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_")[:_MAX_NAME_LENGTH] or "skill"
    candidates = (base_name if number == 1 else f"{base_name}_{number}" for number in count(1))
    return next(name for name in candidates if name not in used_names)


def _build_tool(name: str, url: str, card: AgentCard, skill: AgentSkill) -> SkillTool:
    input_schema, output_schema = card.get_skill_schemas(skill.id)
    argument_name = None
    if input_schema is None or input_schema.get("type") != "object":  # MCP requires an object at the root.
        argument_name = "message" if input_schema is None else "input"
        input_schema = _wrap_schema(argument_name, input_schema or _TEXT_SCHEMA)
    description_lines = [f"{card.name}: {skill.description}", *(f"Example: {example}" for example in skill.examples)]
    definition = types.Tool(
        name=name,
        title=skill.name,
        description="\n".join(description_lines),
        input_schema=input_schema,
        output_schema=output_schema if output_schema and output_schema.get("type") == "object" else None,
    )
    return SkillTool(url, skill.id or None, definition, argument_name)


def _wrap_schema(argument_name: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return the schema of an object with one property. `$defs` stays at the root, where references point."""
    property_schema = {key: value for key, value in schema.items() if key != "$defs"}
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {
        "type": "object",
        "properties": {argument_name: property_schema},
        "required": [argument_name],
        **definitions,
    }


def format_question(task: Task) -> str:
    """Return the text and the data of a paused task's status message."""
    parts = _get_status_parts(task)
    lines = [task.status.text or task.text, *(part.url for part in parts)]
    lines += [jsontext.encode(part.data).decode() for part in parts if part.data is not UNSET]
    return "\n".join(filter(None, lines)) or "The agent needs more input."


def derive_question_key(task: Task) -> str:
    """Return a digest that distinguishes the question of the paused `task` from its other questions."""
    message_id = task.status.message.message_id if task.status.message else ""
    return sha256(jsontext.encode([message_id, format_question(task)])).hexdigest()[:32]


def build_elicitation(task: Task) -> types.ElicitRequestFormParams:
    """Return a form with the fields of the question's schema if a form can express them, else with one text field."""
    if form_schema := _to_form_schema(_find_answer_schema(task)):
        return types.ElicitRequestFormParams(message=task.status.text, requested_schema=form_schema)
    return types.ElicitRequestFormParams(message=format_question(task), requested_schema=_TEXT_FORM)


def build_answer(task: Task, form_values: Mapping[str, Any]) -> Part:
    """Return the message content for the values of the form that `build_elicitation` returned."""
    schema = _find_answer_schema(task)
    if not _to_form_schema(schema):
        return Part(str(form_values.get("answer", "")))
    return Part(data=dict(form_values) if "properties" in schema else form_values.get("answer"))


def _find_answer_schema(task: Task) -> dict[str, Any]:
    return find_answer_schema(_get_status_parts(task)) or {}


def _to_form_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Return `schema` in the subset that forms allow, a flat object of scalars, or None if it does not fit."""
    if "properties" not in schema:
        schema = _wrap_schema("answer", schema)
    try:
        fields = {name: _to_form_field(field, schema) for name, field in schema["properties"].items()}
    except AttributeError, KeyError, TypeError:  # The agent's schema is malformed.
        return None
    if not all(field.get("type") in _FORM_FIELD_TYPES for field in fields.values()):
        return None
    return {"type": "object", "properties": fields, "required": schema.get("required", [])}


def _to_form_field(field: dict[str, Any], document: dict[str, Any]) -> dict[str, Any]:
    field = resolve_schema(field, document) | field  # Keywords beside `anyOf` or `$ref` describe this field.
    form_field = {keyword: value for keyword, value in field.items() if keyword in _FORM_KEYWORDS and value is not None}
    if "enum" in field:
        form_field["type"] = "string" if all(isinstance(value, str) for value in field["enum"]) else None
    return form_field


def build_result(task: Task) -> types.CallToolResult:
    """Return the result of a completed task. Its data is the structured content, if that is an object."""
    parts = [part for artifact in task.artifacts for part in artifact.parts] or _get_status_parts(task)
    content = _build_content_blocks(task.text, parts) or [types.TextContent(text="The task completed with no output.")]
    if isinstance(task.data, dict):
        return types.CallToolResult(content=content, structured_content=task.data)
    return types.CallToolResult(content=content)


def build_error_result(message: str, task: Task | None = None) -> types.CallToolResult:
    """Return an error result with `message`, followed by the output that `task` has produced."""
    artifacts = task.artifacts if task else []
    parts = [part for artifact in artifacts for part in artifact.parts]
    text = task.text if task and any(artifact.text for artifact in artifacts) else ""  # Otherwise it is the status.
    output = _build_content_blocks(text, parts)
    return types.CallToolResult(content=[types.TextContent(text=message), *output], is_error=True)


def _get_status_parts(task: Task) -> list[Part]:
    message = task.status.message
    return message.parts if message and message.role is not Role.USER else []


def _build_content_blocks(text: str, parts: Iterable[Part]) -> list[types.ContentBlock]:
    blocks: list[types.ContentBlock] = [types.TextContent(text=text)] if text else []
    return blocks + [_build_content_block(part) for part in parts if part.text is None]


def _build_content_block(part: Part) -> types.ContentBlock:
    if part.url is not None:
        return types.ResourceLink(uri=part.url, name=part.filename or part.url, mime_type=part.media_type)
    if part.raw is None:
        return types.TextContent(text=jsontext.encode(part.data).decode())
    encoded_bytes = b64encode(part.raw).decode()
    media_type = part.media_type or DEFAULT_MEDIA_TYPE
    if media_type.startswith("image/"):
        return types.ImageContent(data=encoded_bytes, mime_type=media_type)
    if media_type.startswith("audio/"):
        return types.AudioContent(data=encoded_bytes, mime_type=media_type)
    uri = f"a2a-file:{quote(part.filename or 'file', safe='')}"
    return types.EmbeddedResource(
        resource=types.BlobResourceContents(uri=uri, blob=encoded_bytes, mime_type=media_type)
    )
