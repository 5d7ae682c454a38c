"""Converts between the contract's objects and table rows."""

import secrets
import time
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import replace

from a2a_async.model import TaskState
from a2a_async.stores.contract import REVOKED, Entry, Head, WebhookRecord

STATE_KEYS = {state: state.value.removeprefix("TASK_STATE_").encode() for state in TaskState}
SHARD_COUNT = 2048

_MAX_KEY_SIZE = 64
_DIGEST_SIZE = 16
_REVOKED_KEY = REVOKED.encode()
_decode_head = msgpack.Decoder(Head).decode
_decode_webhook = msgpack.Decoder(tuple[str, str, bytes]).decode


class TaskRow(Struct, gc=False):
    """What an append must know of a stored task. `tail` is its log after position `tail_start`."""

    task_key: int
    head: Head
    tail_start: int
    tail: bytes


class TaskKeyGenerator:
    """Generates primary keys that ascend with time, so that inserts need no round trip and touch few pages.

    A key modulo SHARD_COUNT is a random number of this generator. In the rare case that two processes generate the
    same key, one insert conflicts and is repeated with a new one.
    """

    def __init__(self) -> None:
        self._shard = secrets.randbelow(SHARD_COUNT)
        self._last_time = 0

    def generate_key(self) -> int:
        self._last_time = max(self._last_time + 1, time.time_ns() // 2000)
        return self._last_time * SHARD_COUNT + self._shard


def encode_key(text: str) -> bytes:
    """Return the value of a `key` column for `text`: its UTF-8, with a digest in place of the end of a long one."""
    data = text.encode("utf-8", "surrogatepass")
    if len(data) < _MAX_KEY_SIZE:
        return data
    return data[: _MAX_KEY_SIZE - _DIGEST_SIZE] + blake2b(data, digest_size=_DIGEST_SIZE).digest()


def hash_namespace(namespace: str) -> int:
    """Return the value of the `agent` column."""
    return int.from_bytes(blake2b(namespace.encode(errors="surrogatepass"), digest_size=8).digest()) >> 1


@lru_cache(1024)
def hash_scope(agent: int, scope: str) -> bytes:
    """Return the value of the `scope` column, which is unique across agents."""
    return blake2b(agent.to_bytes(8) + scope.encode(errors="surrogatepass"), digest_size=_DIGEST_SIZE).digest()


def hash_context(scope_hash: bytes, context_id: str) -> bytes:
    """Return the value of the `context` column, which is unique across scopes."""
    return blake2b(scope_hash + context_id.encode(errors="surrogatepass"), digest_size=_DIGEST_SIZE).digest()


def decode_head(data: bytes, owner: bytes) -> Head:
    """Return the head of a row. Revocation changes only the `owner` column."""
    head = _decode_head(data)
    return replace(head, owner=REVOKED) if owner == _REVOKED_KEY else head


def encode_entry(entry: Entry) -> dict[str, Any]:
    """Return the columns of `entry` other than its key, as parameters."""
    return {"version": entry.version.encode(), "expires": entry.expires, "data": entry.value}


def encode_webhook_key(agent: int, task_id: str, webhook_id: str) -> dict[str, Any]:
    """Return the primary key of a webhook, as parameters."""
    return {"agent": agent, "task_id": encode_key(task_id), "id": encode_key(webhook_id)}


def encode_webhook(agent: int, webhook: WebhookRecord, due_in: float | None = 0.0) -> dict[str, Any]:
    """Return the parameters of PUT_WEBHOOK."""
    return {
        **encode_webhook_key(agent, webhook.task_id, webhook.id),
        "delivered": webhook.position,
        "holder": b"",
        "duration": due_in,
        "config": msgpack.encode((webhook.task_id, webhook.id, webhook.config)),
    }


def decode_webhook(config: bytes, delivered: int) -> WebhookRecord:
    return WebhookRecord(*_decode_webhook(config), delivered)
