"""Tasks in one file, shared by the processes of one machine."""

from a2a_async.stores.sqlite.store import SQLiteStore

__all__ = ["SQLiteStore"]
