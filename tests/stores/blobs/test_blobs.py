import asyncio
import importlib.util
import os
import random
import stat

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from a2a_async.errors import StoreUnavailableError
from a2a_async.stores.blobs import create_blob_store
from tests.stores.blobs.s3_server import s3_environment, s3_url  # noqa: F401
from tests.support import require_dependency

MiB = 2**20


@pytest.fixture(params=["directory", "s3"])
def blob_store(request, tmp_path):
    return create_blob_store(request.getfixturevalue("s3_url") if request.param == "s3" else tmp_path / "files")


async def split_content(content, chunk_size=300_001):
    for offset in range(0, len(content), chunk_size):
        yield content[offset : offset + chunk_size]


async def read_range(blob_store, start, stop):
    return b"".join([chunk async for chunk in blob_store.read_blob("agent", "blob", start, stop)])


@pytest.mark.parametrize("size", [0, 1, 11 * MiB + 3])
async def test_any_range_of_a_blob_is_read_back(blob_store, size):
    content = random.Random(size).randbytes(size)
    await blob_store.write_blob("agent", "blob", split_content(content))
    assert await blob_store.list_blobs("agent") == ["blob"]
    for start, stop in [(0, size), (size // 3, size), (size // 2, size * 2 // 3), (size, size)]:
        assert await read_range(blob_store, start, stop) == content[start:stop]


async def test_directories_are_separate_and_deletion_is_idempotent(blob_store):
    assert await blob_store.list_blobs("agent") == []
    for directory in ("agent", "agent-2"):
        await blob_store.write_blob(directory, "blob", split_content(b"content"))
    for _ in range(2):
        await blob_store.delete_blob("agent", "blob")
    assert await blob_store.list_blobs("agent") == []
    assert await blob_store.list_blobs("agent-2") == ["blob"]
    with pytest.raises(FileNotFoundError):
        await read_range(blob_store, 0, 1)


async def test_an_error_of_the_source_propagates_and_the_partial_blob_can_be_deleted(blob_store):
    async def fail_midway():
        yield bytes(6 * MiB)
        raise ConnectionResetError("source")

    with pytest.raises(ConnectionResetError, match="source"):
        await blob_store.write_blob("agent", "blob", fail_midway())
    await blob_store.delete_blob("agent", "blob")
    assert await blob_store.list_blobs("agent") == []


async def test_files_are_private_to_the_user(tmp_path):
    await create_blob_store((tmp_path / "a b").as_uri()).write_blob("agent", "blob", split_content(b"x"))
    assert stat.S_IMODE((tmp_path / "a b/agent/blob").stat().st_mode) == 0o600


async def test_an_unwritable_directory_is_unavailable(tmp_path):
    (tmp_path / "occupied").touch()
    with pytest.raises(StoreUnavailableError, match="Not a directory"):
        await create_blob_store(tmp_path / "occupied").write_blob("agent", "blob", split_content(b"x"))


async def test_a_bucket_with_wrong_credentials_is_unavailable(s3_url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StoreUnavailableError, match="403"):
        await create_blob_store(s3_url).write_blob("agent", "blob", split_content(b"x"))


@pytest.fixture
async def mock_bucket(monkeypatch):
    """Yields an S3BlobStore on a loopback mock, the requests that it has received, and its statuses by method."""

    async def handle_request(request):
        await request.read()
        requests.append((request.method, *sorted(request.query)))
        body = "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
        return web.Response(status=statuses.get(request.method, 200), text=body, headers={"ETag": "1"})

    require_dependency(importlib.util.find_spec("obstore"), "obstore (the `s3` extra)")
    from obstore.store import S3Store

    from a2a_async.stores.blobs import S3BlobStore

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    requests = []
    statuses = {}
    app = web.Application(client_max_size=8 * MiB)
    app.router.add_route("*", "/{path:.*}", handle_request)
    async with TestServer(app, host="127.0.0.1") as server:
        settings = {"endpoint": str(server.make_url("")), "access_key_id": "key", "secret_access_key": "secret"}
        yield S3BlobStore(S3Store("bucket", client_options={"allow_http": True}, **settings)), requests, statuses


@pytest.mark.parametrize("abort_status", [204, 403])
async def test_a_failed_multipart_upload_is_aborted(mock_bucket, abort_status):
    async def fail_midway():
        yield bytes(6 * MiB)
        raise ConnectionResetError("source")

    blob_store, requests, statuses = mock_bucket
    statuses["DELETE"] = abort_status
    with pytest.raises(ConnectionResetError, match="source"):
        await blob_store.write_blob("agent", "blob", fail_midway())
    assert [request for request in requests if request[0] != "PUT"] == [("POST", "uploads"), ("DELETE", "uploadId")]


@pytest.mark.parametrize("size", [1, 6 * MiB])
async def test_a_missing_bucket_is_unavailable(mock_bucket, size):
    blob_store, _, statuses = mock_bucket
    statuses.update(GET=404, PUT=404, POST=404)
    with pytest.raises(StoreUnavailableError, match="404"):
        await blob_store.write_blob("agent", "blob", split_content(bytes(size)))
    with pytest.raises(StoreUnavailableError, match="404"):
        await blob_store.list_blobs("agent")


@pytest.mark.parametrize(
    "location", ["", "ftp://host/path", "file://relative/path", "s3://key:hunter2@bucket", "s3://"]
)
def test_an_invalid_location_is_rejected_without_quoting_it(location):
    with pytest.raises(ValueError, match="s3://bucket/prefix") as caught:
        create_blob_store(location)
    assert "hunter2" not in str(caught.value)


async def test_a_cancellation_waits_for_the_thread_so_that_deletion_cannot_precede_creation(tmp_path):
    blob_store = create_blob_store(tmp_path)
    write = asyncio.create_task(blob_store.write_blob("agent", "blob", split_content(b"x")))
    await asyncio.sleep(0)  # A thread is now creating the file.
    write.cancel()
    await asyncio.wait([write])
    assert (tmp_path / "agent/blob").exists()
