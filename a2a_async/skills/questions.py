"""The data part that carries the JSON Schema of a question's answer."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from a2a_async.model import Message, Part, to_parts
lazy from a2a_async.conversion import build_json_schema


def attach_answer_schema(question: object, answer_type: Any) -> object:
    """Return `question` with a data part that holds the JSON Schema of `answer_type`, unless that is None."""
    if answer_type is None:
        return question
    parts = [] if question is None else to_parts(question)
    parts.append(Part(data={"schema": build_json_schema(answer_type)}))
    return replace(question, parts=parts) if isinstance(question, Message) else parts


def find_answer_schema(parts: Sequence[Part]) -> dict[str, Any] | None:
    """Return the last schema among a question's `parts`, since its own data may have a member `schema` too."""
    for part in reversed(parts):
        match part.data:
            case {"schema": dict(schema)}:
                return schema
    return None
