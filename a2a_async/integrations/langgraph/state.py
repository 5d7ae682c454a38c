"""Converts between a graph's state and a task's input, output and memory."""

from base64 import b64decode, b64encode
from collections.abc import Container
from contextlib import suppress
from typing import Any, cast

from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.types import Overwrite
from pydantic_core import to_jsonable_python

from a2a_async import jsontext
from a2a_async.integrations.core.content import Attachment, load_prompt
from a2a_async.integrations.core.driver import Completion
from a2a_async.integrations.core.memory import Memory
from a2a_async.model import Part
from a2a_async.skills.context import TaskContext

type Graph = Pregel[Any, Any, Any, Any]

_STRUCTURED_OUTPUT_KEY = "structured_response"


async def build_input(graph: Graph, task: TaskContext) -> Any:
    """Return the input of `graph` for the message of `task`.

    Raises:
        ValueError: If the graph takes no `messages`, and the message does not fit its input schema.
    """
    input_fields = graph.builder.schemas[graph.builder.input_schema] if isinstance(graph, CompiledStateGraph) else {}
    if "messages" in input_fields:
        content = await load_prompt(task)
        if len(content) == 1 and isinstance(content[0], str):
            return {"messages": [HumanMessage(content[0])]}
        return {"messages": [HumanMessage([_build_block(item) for item in content])]}
    message = task.message
    value = message.data if message.data is not None else _parse_json_object(message.text) or message.text
    if isinstance(value, dict) or not input_fields:
        return value
    properties = graph.get_input_jsonschema().get("properties", {})
    text_fields = [name for name, schema in properties.items() if schema.get("type") == "string"]
    if len(text_fields) != 1 or not isinstance(value, str):
        raise ValueError(f"Send a JSON object with the graph's input fields: {', '.join(properties)}")
    return {text_fields[0]: value}


def dump_memory(values: dict[str, Any], serde: SerializerProtocol) -> Memory:
    """Return the channel `values` as a Memory, encoded by the graph's own serializer."""
    messages = [[getattr(message, "type", ""), *_dump_value(message, serde)] for message in values.get("messages", [])]
    state = {name: value for name, value in values.items() if name not in ("messages", _STRUCTURED_OUTPUT_KEY)}
    return Memory(messages, _dump_value(state, serde))


def load_memory(memory: Memory, serde: SerializerProtocol) -> dict[str, Any]:
    values: dict[str, Any] = _load_value(memory.state, serde) if memory.state else {}
    if memory.messages:
        values["messages"] = [_load_value(message[1:], serde) for message in memory.messages]
    return values


def build_completion(graph: Graph, values: Any, memory: Memory) -> Completion:
    """Return the output in `values`, the graph's final state."""
    if isinstance(graph.output_channels, str) or "messages" not in graph.output_channels:
        if isinstance(values, dict) and not isinstance(graph.output_channels, str):
            values = {name: value for name, value in values.items() if name in graph.output_channels}
        return Completion(memory, to_jsonable_python(values, fallback=str))
    replies = _get_last_replies(values.get("messages", []))
    files = [
        Part(raw=b64decode(block["base64"]), media_type=block.get("mime_type"))
        for reply in replies
        if isinstance(reply.content, list)
        for block in cast(list[dict[str, Any]], reply.content_blocks)
        if "base64" in block
    ]
    output = values.get(_STRUCTURED_OUTPUT_KEY)
    last_text = str(replies[-1].text) if replies else ""
    is_output_text = output is not None and _parse_json_object(last_text) is not None
    return Completion(memory, output, files, superseded_text=last_text if is_output_text else "")


def find_new_replies(
    update: object, state: object = None, subgraph_messages: Container[object] = ()
) -> list[AIMessage]:
    """Return the replies in a node's `update`, in any form that LangChain accepts.

    Those of the node's input `state`, and `subgraph_messages`, are excluded.
    """
    items = update.get("messages") if isinstance(update, dict) else None
    items = items.value if isinstance(items, Overwrite) else items
    if not items:
        return []
    earlier_items = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", None)
    earlier_identities = set(map(_get_identity, earlier_items)) if isinstance(earlier_items, list) else set()
    messages = []
    for item in items if isinstance(items, list) else [items]:
        if _get_identity(item) not in earlier_identities and item not in subgraph_messages:
            with suppress(ValueError, NotImplementedError):  # The graph has a message format of its own.
                messages += convert_to_messages([item])
    return _get_last_replies(messages)


def _get_identity(message: object) -> object:
    return getattr(message, "id", None) or id(message)


def _get_last_replies(messages: list[Any]) -> list[AIMessage]:
    prompt_index = max((index for index, item in enumerate(messages) if isinstance(item, HumanMessage)), default=0)
    return [message for message in messages[prompt_index:] if isinstance(message, AIMessage)]


def _parse_json_object(text: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        if isinstance(value := jsontext.decode(text), dict):
            return value
    return None


def _dump_value(value: object, serde: SerializerProtocol) -> list[str]:
    encoding, data = serde.dumps_typed(value)
    return [encoding, b64encode(data).decode()]


def _load_value(dumped: list[str], serde: SerializerProtocol) -> Any:
    return serde.loads_typed((dumped[0], b64decode(dumped[1])))


def _build_block(item: str | Attachment) -> str | dict[str, Any]:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    block = {"type": "image", "base64": item.encode_base64(), "mime_type": item.media_type}
    return block if item.is_image else {**block, "type": "file", "filename": item.filename or "file"}
