"""Publishes the stream of a graph, and finds the points at which a durable skill can record it."""

import asyncio
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage

from a2a_async.integrations.core import events
from a2a_async.integrations.core.content import to_text
from a2a_async.integrations.core.publisher import EventPublisher
from a2a_async.integrations.langgraph.checkpointer import TaskCheckpointer
from a2a_async.integrations.langgraph.events import CustomPart, NodeResult
from a2a_async.integrations.langgraph.state import find_new_replies

STREAM_MODES = ["messages", "custom", "tasks", "updates"]

_NODE_KEY = "langgraph_checkpoint_ns"
_TOOL_NODE_PREFIX = "tools:"

type _Metadata = dict[str, Any]


@dataclass
class _StreamedCall:
    id: str
    name: str
    argument_chunks: list[str] = field(default_factory=list)


class StreamPublisher:
    """Publishes the parts of `astream`. The responses of concurrent model calls are sent one at a time.

    A node is identified by its namespace, which ends in the id of its graph task. A model call is identified by the
    metadata object that its chunks share, because some providers vary the message id within a response.
    """

    def __init__(
        self, publisher: EventPublisher, denied_call_ids: Container[str], checkpointer: TaskCheckpointer
    ) -> None:
        self._publisher = publisher
        self._denied_call_ids = denied_call_ids
        self._checkpointer = checkpointer
        self._streaming_metadata: _Metadata | None = None
        self._deferred_responses: dict[int, tuple[_Metadata, list[BaseMessage]]] = {}
        self._unfinished_nodes: set[str] = set()  # Those with output, which a recovery would produce again.
        self._silent_task_inputs: dict[str, object] = {}  # of the running graph tasks that have no output, by id
        self._calls: dict[object, _StreamedCall] = {}

    async def publish_part(self, part: dict[str, Any]) -> str | None:
        """Publish `part`. If it ends a graph task and no other has output in progress, return that task's id."""
        data = part["data"]
        if part["type"] == "messages":
            await self._accept_message(*data)
        elif part["type"] == "custom":
            await self._publisher.publish_event(CustomPart(data))
        elif part["type"] == "updates":
            if data.get("__metadata__", {}).get("cached"):
                await self._publish_cached_replies(data)
        elif "input" in data:
            self._silent_task_inputs[data["id"]] = data["input"]
        else:
            await self._finish_node(data, part["ns"])
            if not (self._unfinished_nodes or data["error"] or data["interrupts"]):
                await asyncio.sleep(0)  # LangGraph passes the writes to the checkpointer in a background task.
                return str(data["id"])
        return None

    async def flush_messages(self) -> None:
        self._unfinished_nodes.clear()
        await self._release_responses()

    async def _accept_message(self, message: BaseMessage, metadata: _Metadata) -> None:
        node = metadata[_NODE_KEY]
        sent_message_ids = self._checkpointer.sent_message_ids
        if message.id in sent_message_ids and not isinstance(message, AIMessageChunk):
            return  # A subgraph returns all its messages again.
        if message.id and isinstance(message, AIMessage):
            sent_message_ids.add(message.id)
        if isinstance(message, AIMessage) and _is_inside_tool(node):
            self._publisher.tap_event(message)  # A model call inside a tool is not part of the answer.
            return
        if node not in self._unfinished_nodes:
            self._unfinished_nodes.add(node)
            for segment in node.split("|"):
                self._silent_task_inputs.pop(segment.rpartition(":")[2], None)
        await self._publish_message(message, metadata)
        if self._deferred_responses:
            await self._release_responses()

    async def _release_responses(self) -> None:
        """Publish deferred responses, one at a time, until one is in progress."""
        while True:
            if self._streaming_metadata is not None:
                node = self._streaming_metadata[_NODE_KEY]
                if node in self._unfinished_nodes:
                    return
                await self._end_incomplete_response(node)
            if not self._deferred_responses:
                return
            metadata, messages = self._deferred_responses.pop(next(iter(self._deferred_responses)))
            for message in messages:
                await self._publish_message(message, metadata)

    async def _publish_message(self, message: BaseMessage, metadata: _Metadata) -> None:
        if self._streaming_metadata is not None and self._streaming_metadata is not metadata:
            self._deferred_responses.setdefault(id(metadata), (metadata, []))[1].append(message)
        elif isinstance(message, AIMessage):
            await self._publish_model_message(message, metadata)
        elif isinstance(message, ToolMessage) and message.tool_call_id in self._denied_call_ids:
            await self._publisher.publish_event(
                message.model_copy(update={"response_metadata": {"a2a_state": "denied"}})
            )
        else:
            await self._publisher.publish_event(message)

    async def _publish_model_message(self, message: AIMessage, metadata: _Metadata) -> None:
        if self._streaming_metadata is None and not _is_empty(message):
            self._streaming_metadata = metadata
            await self._publisher.start_response()
        await self._publisher.publish_event(message)
        if isinstance(message, AIMessageChunk):
            for chunk in message.tool_call_chunks:
                await self._publish_call_chunk(chunk["index"], chunk["id"], chunk["name"], chunk["args"])
            if message.chunk_position != "last":
                return
        else:
            for index, call in enumerate(message.tool_calls):
                await self._publish_call_chunk(index, call["id"], call["name"], to_text(call["args"]))
        await self._end_response()

    async def _publish_call_chunk(
        self, index: int | None, call_id: str | None, name: str | None, delta: str | None
    ) -> None:
        key = call_id if index is None else index
        if key not in self._calls:
            self._calls[key] = _StreamedCall(call_id or str(key), name or "")
            await self._publisher.publish_event(events.build_tool_call_start(self._calls[key].id, name or ""))
        if delta:
            self._calls[key].argument_chunks.append(delta)
            await self._publisher.publish_event(events.build_tool_call_delta(self._calls[key].id, delta))

    async def _end_response(self) -> None:
        for call in self._calls.values():
            await self._publisher.publish_event(events.build_tool_call_end(call.id))
            await self._publisher.publish_plan(call.name, "".join(call.argument_chunks))
        self._calls.clear()
        self._streaming_metadata = None

    async def _end_incomplete_response(self, node: str) -> None:
        """End a response that had no last chunk. If `node` has a later one, as after a retry, retract it."""
        call_ids = [call.id for call in self._calls.values()]
        await self._end_response()
        if any(metadata[_NODE_KEY] == node for metadata, _ in self._deferred_responses.values()):
            await self._publisher.retract_response()
            for call_id in call_ids:
                await self._publisher.publish_event(events.build_tool_result(call_id, "interrupted"))

    async def _publish_cached_replies(self, updates: dict[str, Any]) -> None:
        """LangGraph streams no message of a node that its cache answers, or that finished before a pause."""
        for name, update in updates.items():
            for message in find_new_replies(update):
                if message.id:  # Without an id, a reply that was sent before the pause cannot be recognized.
                    await self._accept_message(message, {_NODE_KEY: name})
            self._unfinished_nodes.discard(name)

    async def _finish_node(self, result: dict[str, Any], parent_namespace: tuple[str, ...]) -> None:
        if result["id"] in self._silent_task_inputs:  # LangGraph does not stream a reply that is a dict or a tuple.
            node = "|".join((*parent_namespace, f"{result['name']}:{result['id']}"))
            state = self._silent_task_inputs.pop(result["id"])
            for message in find_new_replies(result["result"], state, self._checkpointer.get_subgraph_messages(node)):
                await self._accept_message(message, {_NODE_KEY: node})
        self._unfinished_nodes = {node for node in self._unfinished_nodes if result["id"] not in node}
        await self._release_responses()
        await self._publisher.publish_event(NodeResult(result["name"], result["result"]))


def _is_inside_tool(node: str) -> bool:
    return node.startswith(_TOOL_NODE_PREFIX) or f"|{_TOOL_NODE_PREFIX}" in node


def _is_empty(message: AIMessage) -> bool:
    return not (message.content or message.additional_kwargs or message.tool_calls or message.invalid_tool_calls)
