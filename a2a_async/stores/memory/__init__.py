"""The default store: one process, bounded, and lost when the process ends."""

from a2a_async.stores.memory.store import MemoryStore

__all__ = ["MemoryStore"]
