"""A store that encrypts private data on its way into another store."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from a2a_async.errors import UnavailableError
from a2a_async.stores.contract import (
    AppendRequest,
    Entry,
    Head,
    Listener,
    Query,
    Record,
    Store,
    StoredTask,
    WebhookRecord,
)
from a2a_async.stores.encryption.cipher import Cipher
from a2a_async.stores.encryption.registry import open_with_keys, register_key

_DERIVED_VALUES = frozenset({"checkpoint", "summary", "status"})  # caches of the log, which is not encrypted
_REGISTRATION_INTERVAL = 3600


class EncryptedStore(Store):
    """Encrypts webhook configs, journals, entries and task values such as `saved`. Plaintext is read as it is.

    Args:
        store: The store that holds the data.
        keys: The secrets, newest first. The first encrypts, and all decrypt.
        retention: The seconds for which data may live after it is written. A key is required for that long.

    Raises:
        EncryptionKeyError: From `open`, and from any read, if the data needs a key that `keys` lacks.
    """

    def __init__(self, store: Store, keys: Sequence[str | bytes], retention: float) -> None:
        self._store = store
        self._cipher = Cipher(keys)
        self._retention = retention
        self._registration_time = 0.0
        self.volatile_id = store.volatile_id

    async def open(self, namespace: str, listener: Listener, lease: float) -> None:
        await open_with_keys(self._store, namespace, listener, lease, self._cipher.key_ids)
        try:
            await self._register_primary_key()
        except BaseException:
            await self._store.close()
            raise

    async def delete_expired(self, now: float) -> None:
        if time.time() - self._registration_time > _REGISTRATION_INTERVAL / 2:
            await self._register_primary_key()
        await self._store.delete_expired(now)

    async def append_events(self, request: AppendRequest) -> None:
        if request.journal or request.values or request.webhook:
            task_id = request.head.id
            request = replace(
                request,
                journal=request.journal and self._cipher.encrypt(request.journal, f"journal of task {task_id}"),
                values=request.values and self._encrypt_values(task_id, request.values),
                webhook=request.webhook and self._encrypt_webhook(request.webhook),
            )
        await self._store.append_events(request)

    async def load_task(self, task_id: str, names: Sequence[str]) -> StoredTask | None:
        task = await self._store.load_task(task_id, names)
        if task is None:
            return None
        values = {
            name: value if name in _DERIVED_VALUES else self._cipher.decrypt(value, f"value {name} of task {task_id}")
            for name, value in task.values.items()
        }
        return StoredTask(task.head, values)

    async def read_journal(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        records = await self._store.read_journal(task_id, after, max_bytes)
        return [Record(end, self._cipher.decrypt(data, f"journal of task {task_id}")) for end, data in records]

    async def get_entry(self, key: str) -> Entry | None:
        stored_entry = await self._store.get_entry(key)
        if stored_entry is None:
            return None
        entry = replace(stored_entry, value=self._cipher.decrypt(stored_entry.value, f"entry {key}"))
        if not self._cipher.uses_primary_key(stored_entry.value):
            # An entry may outlive a retired key. Its version stays, so no writer's compare-and-swap is disturbed.
            with suppress(UnavailableError):  # A full store can still be read.
                await self.swap_entry(key, entry.version, entry)
        return entry

    async def swap_entry(self, key: str, expected_version: str, entry: Entry | None) -> bool:
        entry = entry and replace(entry, value=self._cipher.encrypt(entry.value, f"entry {key}"))
        return await self._store.swap_entry(key, expected_version, entry)

    async def put_webhook(self, webhook: WebhookRecord) -> None:
        await self._store.put_webhook(self._encrypt_webhook(webhook))

    async def list_webhooks(self, task_id: str) -> list[WebhookRecord]:
        return [self._decrypt_webhook(webhook) for webhook in await self._store.list_webhooks(task_id)]

    async def acquire_webhook_lease(
        self, task_id: str, webhook_id: str, holder: str, position: int, duration: float
    ) -> WebhookRecord | None:
        webhook = await self._store.acquire_webhook_lease(task_id, webhook_id, holder, position, duration)
        return webhook and self._decrypt_webhook(webhook)

    async def _register_primary_key(self) -> None:
        now = time.time()
        await register_key(self._store, self._cipher.key_ids[0], now + _REGISTRATION_INTERVAL + self._retention)
        self._registration_time = now

    def _encrypt_values(self, task_id: str, values: Mapping[str, bytes]) -> dict[str, bytes]:
        encrypted_values = {
            name: self._cipher.encrypt(value, f"value {name} of task {task_id}")
            for name, value in values.items()
            if value and name not in _DERIVED_VALUES
        }
        return {**values, **encrypted_values}

    def _encrypt_webhook(self, webhook: WebhookRecord) -> WebhookRecord:
        return replace(webhook, config=self._cipher.encrypt(webhook.config, f"webhook of task {webhook.task_id}"))

    def _decrypt_webhook(self, webhook: WebhookRecord) -> WebhookRecord:
        return replace(webhook, config=self._cipher.decrypt(webhook.config, f"webhook of task {webhook.task_id}"))

    # The remaining methods carry no private data.

    async def close(self) -> None:
        await self._store.close()

    async def get_head(self, task_id: str) -> Head | None:
        return await self._store.get_head(task_id)

    async def read_log(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        return await self._store.read_log(task_id, after, max_bytes)

    async def list_heads(self, query: Query) -> tuple[list[Head], int]:
        return await self._store.list_heads(query)

    def watch_task(self, task_id: str) -> None:
        self._store.watch_task(task_id)

    def unwatch_task(self, task_id: str) -> None:
        self._store.unwatch_task(task_id)

    async def broadcast_signal(self, topic: str) -> None:
        await self._store.broadcast_signal(topic)

    async def renew_leases(self, owners: Mapping[str, str]) -> list[str]:
        return await self._store.renew_leases(owners)

    async def revoke_owner(self, task_id: str) -> None:
        await self._store.revoke_owner(task_id)

    async def list_due_tasks(self, limit: int) -> list[Head]:
        return await self._store.list_due_tasks(limit)

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        await self._store.delete_webhook(task_id, webhook_id)

    async def release_webhook_lease(self, task_id: str, webhook_id: str, holder: str, due_in: float | None) -> None:
        await self._store.release_webhook_lease(task_id, webhook_id, holder, due_in)

    async def list_due_webhooks(self, limit: int) -> list[tuple[str, str]]:
        return await self._store.list_due_webhooks(limit)
