"""Interprets the `files` argument of A2AServer."""

import os
from typing import Literal
lazy import tempfile

from a2a_async.stores import Store
from a2a_async.stores.blobs import BlobStore, FileSystemBlobStore, create_blob_store

type FilesSetting = BlobStore | str | os.PathLike[str] | Literal[False] | None


def select_blob_store(files: FilesSetting, store: Store) -> BlobStore | None:
    """Return the blob store that `files` names, or the default for `store`. None means that files are off.

    Raises:
        TypeError: If `files` has another type.
        ValueError: If `files` is an unsupported URL.
    """
    if files is None:
        return _select_default(store)
    if isinstance(files, str | os.PathLike):
        return create_blob_store(files)
    if files is False:
        return None
    if not isinstance(files, BlobStore):
        raise TypeError(f"files must be a path, a URL, a BlobStore or False, not {type(files).__name__}")
    return files


def _select_default(store: Store) -> BlobStore | None:
    """A local directory is the default only where every replica runs on this machine."""
    if store.volatile_id:
        return FileSystemBlobStore(tempfile.gettempdir())
    database_path = getattr(store, "path", None)  # SQLiteStore is not imported, because that would load its driver.
    return FileSystemBlobStore(f"{database_path}-files") if isinstance(database_path, os.PathLike) else None
