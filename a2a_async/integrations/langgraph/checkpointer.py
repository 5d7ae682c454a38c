"""A LangGraph checkpointer whose contents are stored with a task."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from compression import zstd
from typing import Any, NamedTuple, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.pregel import Pregel

_CHECKPOINT_FORMAT = 4
_CONFIG_KEYS = ("thread_id", "checkpoint_ns", "checkpoint_id")


class _Call(NamedTuple):
    """One serialized call of `put`, or of `put_writes` for the graph task `task_id`."""

    task_id: str | None
    encoding: str
    data: bytes


class CallLog:
    """The write calls of a checkpointer, which it converts to and from JSON records.

    Every checkpoint repeats the whole message list. Each record is therefore compressed as a delta from an earlier
    one, so that storage grows linearly. Records must be decoded in the order in which they were taken.
    """

    def __init__(self) -> None:
        self.pending_calls: list[_Call] = []
        self._reference = b"\0" * 8  # zstd's minimum dictionary size

    def has_writes(self, task_id: str) -> bool:
        return any(call.task_id == task_id for call in self.pending_calls)

    def take_records(self, through_task_id: str | None = None) -> list[list[str]]:
        """Remove and encode the pending calls: all, or those up to the last writes of `through_task_id`."""
        count = len(self.pending_calls)
        while through_task_id and self.pending_calls[count - 1].task_id != through_task_id:
            count -= 1
        calls = self.pending_calls[:count]
        del self.pending_calls[:count]
        return [self._encode_call(call) for call in calls]

    def decode_record(self, record: list[str]) -> tuple[str, bytes]:
        encoding, compressed = record
        data = zstd.decompress(b64decode(compressed), zstd_dict=self._get_prefix())
        self._update_reference(data)
        return encoding, data

    def _encode_call(self, call: _Call) -> list[str]:
        compressed = zstd.compress(call.data, zstd_dict=self._get_prefix())
        self._update_reference(call.data)
        return [call.encoding, b64encode(compressed).decode()]

    def _get_prefix(self) -> Any:
        return zstd.ZstdDict(self._reference, is_raw=True).as_prefix

    def _update_reference(self, data: bytes) -> None:
        if len(data) > len(self._reference):
            self._reference = data


class TaskCheckpointer(InMemorySaver):
    """Serves one task's checkpoints from memory, and logs each write call so that another process can repeat it."""

    def __init__(self, serde: SerializerProtocol | None) -> None:
        super().__init__(serde=serde)
        self.log = CallLog()  # LangGraph may make shallow copies of a checkpointer, and they share this.
        self.sent_message_ids: set[str] = set()  # `apply_records` adds those of an earlier process or turn.

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        new_values = {name: value for name, value in checkpoint["channel_values"].items() if name in new_versions}
        self._log_call(None, config, {**checkpoint, "channel_values": new_values}, metadata, new_versions)
        return super().put(config, checkpoint, metadata, new_versions)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._log_call(task_id, config, list(writes), task_id, task_path)
        super().put_writes(config, writes, task_id, task_path)

    def apply_records(self, records: list[list[str]]) -> None:
        """Repeat the calls in `records`, which came from `log.take_records`."""
        for record in records:
            task_id, configurable, *args = self.serde.loads_typed(self.log.decode_record(record))
            write = super().put if task_id is None else super().put_writes
            write({"configurable": configurable}, *args)
            if task_id is not None:
                self.sent_message_ids.update(_find_message_ids(args[0]))

    def get_subgraph_messages(self, node: str) -> Any:
        """Return the `messages` of the subgraph that ran in the namespace `node`, or an empty list."""
        for thread_id in self.storage:
            if checkpoint := self.get({"configurable": {"thread_id": thread_id, "checkpoint_ns": node}}):
                return checkpoint["channel_values"].get("messages") or []
        return []

    def seed_thread(self, thread_id: str, values: dict[str, Any]) -> None:
        """Start `thread_id` with the channel `values`, bypassing the reducers."""
        checkpoint = empty_checkpoint()
        checkpoint["v"] = _CHECKPOINT_FORMAT
        checkpoint["channel_values"] = values
        checkpoint["channel_versions"] = {name: self.get_next_version(None, None) for name in values}
        config: RunnableConfig = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        self.put(config, checkpoint, {"source": "update", "step": -1, "parents": {}}, checkpoint["channel_versions"])

    def _log_call(self, task_id: str | None, config: RunnableConfig, *args: object) -> None:
        configurable = {key: config["configurable"].get(key) for key in _CONFIG_KEYS}
        self.log.pending_calls.append(_Call(task_id, *self.serde.dumps_typed([task_id, configurable, *args])))


def create_checkpointer(graph: Pregel[Any, Any, Any, Any]) -> TaskCheckpointer:
    """Return an empty checkpointer with the serializer of `graph`, and its allowlist of types in strict mode."""
    checkpointer = TaskCheckpointer(getattr(graph.checkpointer, "serde", None))
    allowlist = getattr(graph, "_serde_allowlist", None)
    return cast(TaskCheckpointer, checkpointer.with_allowlist(allowlist)) if allowlist else checkpointer


def _find_message_ids(value: object) -> Iterator[str]:
    if isinstance(value, BaseMessage) and value.id:
        yield value.id
    elif isinstance(value, dict) and "content" in value and isinstance(value.get("id"), str):
        yield value["id"]
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _find_message_ids(item)
