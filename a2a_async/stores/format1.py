"""Converts the data of stored format 1 to format 2. Each store's migration calls these functions.

Webhook records are unchanged. Checkpoints are not converted: they are caches, which the engine rebuilds from the log.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from a2a_async.model import TaskState
from a2a_async.model.stored_values import encode_mapping
from a2a_async.stores.contract import Entry, Head

_COPIED_FIELDS = (
    "id", "context_id", "scope", "skill", "updated", "position", "turn_start", "size", "owner", "expires",
)  # fmt: skip


def upgrade_head(fields: Mapping[str, Any]) -> Head:
    """Return the head for the fields of a format-1 head, by their stored names."""
    return Head(
        **{name: fields[name] for name in _COPIED_FIELDS},
        state=TaskState(fields["state"]),
        version=fields["position"],
        run=_get_run(fields["id"]),
    )


def upgrade_record(task_id: str, record: bytes) -> bytes:
    """Return the log record for a format-1 record, which is a MessagePack array of events. Its `end` is unchanged."""
    events = msgspec.msgpack.decode(record, type=list[bytes])
    return b"\n".join([b"@" + _get_run(task_id).encode(), *events, b""])


def upgrade_saved(saved: bytes | None) -> dict[str, bytes]:
    """Return the named values of a task whose `task.saved` was stored as the JSON object `saved`."""
    data = encode_mapping(msgspec.json.decode(saved), "task.saved") if saved else b""
    return {"saved": data} if data else {}


def upgrade_idempotency_key(key: str, value: bytes, expires: float) -> tuple[str, Entry]:
    """Return the key and the entry for a format-1 claim."""
    return f"idempotency:{key}", Entry(value, "1", expires)


def has_format1_context(head: Head) -> bool:
    """Return whether release 0.1 last wrote the task, and its context id has the form that this release issued."""
    return head.run == _get_run(head.id) and re.fullmatch("[0-9a-f]{32}", head.context_id) is not None


def _get_run(task_id: str) -> str:
    """A format-1 event id starts with this prefix of the task id where a format-2 id has the run, so it stays valid."""
    return task_id[:8]
