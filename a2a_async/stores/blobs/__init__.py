"""Storage for the content of large files: the contract, a directory and S3."""

import os
from urllib.parse import urlsplit
lazy from pathlib import Path

from a2a_async.stores.blobs.contract import BlobStore
from a2a_async.stores.blobs.filesystem import FileSystemBlobStore
lazy from a2a_async.stores.blobs.s3 import S3BlobStore

__all__ = ["BlobStore", "FileSystemBlobStore", "S3BlobStore", "create_blob_store"]


def create_blob_store(location: str | os.PathLike[str]) -> BlobStore:
    """Return the blob store at `location`: a directory's path, a `file://` URL or an `s3://` URL.

    Raises:
        ValueError: If `location` is empty or any other URL. The message does not quote it, as it may hold a secret.
    """
    if not isinstance(location, str) or (location and "://" not in location):
        return FileSystemBlobStore(location)
    url = urlsplit(location)
    if url.scheme == "file" and not url.netloc:
        return FileSystemBlobStore(Path.from_uri(location))
    if url.scheme == "s3" and url.netloc and "@" not in location and not url.query:
        return S3BlobStore(location)
    raise ValueError(
        "files must be a directory's path, file:///absolute/path or s3://bucket/prefix. "
        "S3 reads its credentials and endpoint from the AWS_* environment variables"
    )
