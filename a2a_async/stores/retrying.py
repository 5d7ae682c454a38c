"""The calls that a running skill makes beside its appends. Like those, each is retried during an outage."""

from collections.abc import Callable
from time import time

from a2a_async.concurrency import retry_while_unavailable
from a2a_async.model import generate_id
from a2a_async.stores.contract import Entry, Head, Store


class RetryingStore:
    """Reads heads, and reads and writes entries, in `store`.

    Each method raises UnavailableError once the store has been down for `timeout` seconds.
    """

    def __init__(self, store: Store, timeout: float) -> None:
        self._store = store
        self._timeout = timeout

    async def get_head(self, task_id: str) -> Head | None:
        return await retry_while_unavailable(lambda: self._store.get_head(task_id), self._timeout)

    async def get_entry(self, key: str) -> Entry | None:
        return await retry_while_unavailable(lambda: self._store.get_entry(key), self._timeout)

    async def swap_entry(self, key: str, expected_version: str, entry: Entry | None) -> bool:
        """The result is also False if a failed attempt was applied, and another writer has replaced it since."""
        if await retry_while_unavailable(lambda: self._store.swap_entry(key, expected_version, entry), self._timeout):
            return True
        stored_entry = entry and await self.get_entry(key)  # An attempt that raised may have been applied.
        return bool(entry and stored_entry and stored_entry.version == entry.version)

    async def load_value(self, key: str) -> tuple[bytes, str]:
        """Return an entry's value and version. The value of a missing or expired entry is empty."""
        entry = await self.get_entry(key)
        return (entry.value if entry.expires > time() else b"", entry.version) if entry else (b"", "")

    async def swap_value(self, key: str, version: str, value: bytes, lifetime: float) -> bool:
        """Replace the entry that has `version`, and return whether it was current. An empty `value` deletes it."""
        entry = Entry(value, generate_id(), time() + lifetime) if value else None
        return await self.swap_entry(key, version, entry)

    async def update_value(
        self, key: str, update: Callable[[bytes], bytes], lifetime: float, *, is_renewal: bool = False
    ) -> bytes:
        """Replace an entry's value with `update(value)`, atomically, and return it. `update` must be idempotent."""
        while True:
            old_value, version = await self.load_value(key)
            value = update(old_value)
            if (value == old_value and not is_renewal) or await self.swap_value(key, version, value, lifetime):
                return value
