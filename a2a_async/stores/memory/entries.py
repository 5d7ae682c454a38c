"""The memory store's entries."""

from collections import OrderedDict

from a2a_async.stores.contract import Entry


class EntryTable:
    """The entries of one kind, least recently written first. Beyond either limit, the first is evicted."""

    def __init__(self, max_count: int, max_bytes: int) -> None:
        self.entries: OrderedDict[str, Entry] = OrderedDict()
        self._max_count = max_count
        self._available_bytes = max_bytes

    def swap_entry(self, key: str, expected_version: str, entry: Entry | None) -> bool:
        current = self.entries.get(key)
        if (current.version if current else "") != expected_version:
            return False
        if current:
            self._delete_entry(key)
        if entry:
            self.entries[key] = entry
            self._available_bytes -= len(entry.value)
            while len(self.entries) > self._max_count or (self._available_bytes < 0 and len(self.entries) > 1):
                self._delete_entry(next(iter(self.entries)))
        return True

    def delete_expired(self, now: float) -> None:
        for key in [key for key, entry in dict.items(self.entries) if entry.expires <= now]:
            self._delete_entry(key)

    def _delete_entry(self, key: str) -> None:
        self._available_bytes += len(self.entries.pop(key).value)
