"""Uploads and downloads as any HTTP client makes them, on both front ends."""

import asyncio
import base64
import hashlib
import io
import os
import tempfile

import aiohttp
import pytest

from a2a_async import BearerAuth
from tests.agents import ScriptedAgent, build_limits, wait_until
from tests.front_ends import FRONT_ENDS

CONTENT = bytes(range(256)) * 40
ADA = {"Authorization": "Bearer token-of-ada"}
BOB = {"Authorization": "Bearer token-of-bob"}
LIMITS = {
    "max_file_size": 2 * len(CONTENT),
    "max_file_bytes_per_caller": 3 * len(CONTENT),
    "max_file_transfers": 3,
    "max_file_transfers_per_caller": 2,
}


@pytest.fixture(params=FRONT_ENDS)
async def url(request, tmp_path):
    auth = BearerAuth({"token-of-ada": "ada", "token-of-bob": "bob"})
    settings = {"files": tmp_path, "auth": auth, "limits": build_limits(**LIMITS)}
    async with FRONT_ENDS[request.param](ScriptedAgent(), **settings) as served:
        yield served.url


async def post_file(url, content=None, caller=ADA, **headers):
    content = io.BytesIO(CONTENT) if content is None else content
    headers = {"Content-Disposition": "attachment", **caller, **headers}
    headers = {name: value for name, value in headers.items() if value is not None}
    async with aiohttp.request("POST", f"{url}/a2a-files", data=content, headers=headers) as response:
        return response.status, await response.json(content_type=None)


async def get_file(url, method="GET", caller=ADA, **headers):
    async with aiohttp.request(method, url, headers={**caller, **headers}) as response:
        return response.status, response.headers, await response.read()


async def repeat_content(count):
    for _ in range(count):
        yield CONTENT


def list_blobs(directory):
    return list(directory.glob("a2a-files-*/*"))


async def test_a_download_is_an_attachment_that_a_browser_never_runs(url):
    headers = {"Content-Disposition": 'attachment; filename="page.html"', "Content-Type": "text/html"}
    status, part = await post_file(url, **headers)
    digest = hashlib.sha256(CONTENT)
    assert status == 201
    assert (part["filename"], part["mediaType"]) == ("page.html", "text/html")
    assert part["metadata"] == {"size": len(CONTENT), "sha256": digest.hexdigest()}
    for method, expected_body in [("GET", CONTENT), ("HEAD", b"")]:
        status, headers, body = await get_file(part["url"], method)
        assert (status, body, headers["Content-Length"]) == (200, expected_body, str(len(CONTENT)))
        assert headers["Content-Type"] == "application/octet-stream"
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert headers["Content-Security-Policy"].startswith("sandbox")
        assert headers["Content-Disposition"] == "attachment; filename*=UTF-8''page.html"
        assert headers["Repr-Digest"] == f"sha-256=:{base64.b64encode(digest.digest()).decode()}:"


async def test_ranges(url):
    _, part = await post_file(url)
    size = len(CONTENT)
    ranges = {"0-0": (0, 1), "1000-": (1000, size), "-7": (size - 7, size), f"5-{size * 2}": (5, size)}
    for text, (start, stop) in ranges.items():
        status, headers, body = await get_file(part["url"], Range=f"bytes={text}")
        assert (status, body) == (206, CONTENT[start:stop])
        assert headers["Content-Range"] == f"bytes {start}-{stop - 1}/{size}"
    for text in ["bytes=0-1,5-6", "bytes=9-1", "bytes=-", "lines=1-2"]:
        assert (await get_file(part["url"], Range=text))[::2] == (200, CONTENT)
    assert (await get_file(part["url"], Range="bytes=1-", **{"If-Range": headers["ETag"]}))[0] == 206
    assert (await get_file(part["url"], Range="bytes=1-", **{"If-Range": '"other"'}))[0] == 200
    status, headers, _ = await get_file(part["url"], Range=f"bytes={size}-")
    assert (status, headers["Content-Range"]) == (416, f"bytes */{size}")


async def test_a_file_belongs_to_its_caller(url):
    _, part = await post_file(url, b"")
    assert (await get_file(part["url"]))[::2] == (200, b"")
    assert (await get_file(part["url"], caller=BOB))[0] == 404
    assert (await get_file(part["url"], caller={}))[0] == 401
    assert (await post_file(url, b"", caller={}))[0] == 401
    assert (await get_file(f"{url}/a2a-files/%2E%2E%2Fsecret"))[0] == 404


async def test_filenames_are_decoded_and_lose_their_directory(url):
    filenames = {
        "filename*=UTF-8''r%C3%A9sum%C3%A9%E2%80%AF1.pdf": "résumé\u202f1.pdf",
        'filename="../../etc/passwd"': "passwd",
        "filename*=UTF-8''C%3A%5Cdata%5Ca.txt": "a.txt",
        'filename=".."': None,
    }
    for parameter, expected_name in filenames.items():
        _, part = await post_file(url, b"x", **{"Content-Disposition": f"attachment; {parameter}"})
        assert part.get("filename") == expected_name


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Content-Disposition": None}, 400),
        ({"Content-Disposition": "attachment; filename*=UTF-8''a%0D%0Ab"}, 400),
        ({"Content-Type": "multipart/form-data; boundary=x"}, 415),
    ],
)
async def test_a_malformed_upload_is_rejected(url, tmp_path, headers, expected_status):
    assert (await post_file(url, b"x", **headers))[0] == expected_status
    assert list_blobs(tmp_path) == []


async def test_size_limit_and_quota(url, tmp_path):
    for content in (io.BytesIO(CONTENT * 2 + b"x"), repeat_content(3)):
        status, error = await post_file(url, content)
        assert status == 413
        assert "max_file_size" in str(error)
    assert list_blobs(tmp_path) == []
    assert [(await post_file(url, repeat_content(count)))[0] for count in (2, 2, 1)] == [201, 413, 201]
    status, error = await post_file(url, b"")
    assert status == 413
    assert "max_file_bytes_per_caller" in str(error)
    assert (await post_file(url, b"", caller=BOB))[0] == 201


async def test_transfers_are_limited_per_caller_and_an_interrupted_upload_releases_its_slot(url, tmp_path):
    async def generate_stalled_body():
        yield CONTENT
        await asyncio.Future()

    uploads = [asyncio.create_task(post_file(url, generate_stalled_body())) for _ in range(2)]
    await wait_until(lambda: len(list_blobs(tmp_path)) == 2)
    status, error = await post_file(url, b"x")
    assert status == 429
    assert "max_file_transfers_per_caller (2)" in str(error)
    uploads.append(asyncio.create_task(post_file(url, generate_stalled_body(), BOB)))
    await wait_until(lambda: len(list_blobs(tmp_path)) == 3)
    status, error = await post_file(url, b"x", BOB)
    assert status == 503
    assert "max_file_transfers (3)" in str(error)
    for upload in uploads:
        upload.cancel()
    await wait_until(lambda: not list_blobs(tmp_path))
    assert [(await post_file(url, repeat_content(count)))[0] for count in (2, 1)] == [201, 201]


@pytest.mark.parametrize("damage_blob", [os.unlink, lambda path: os.truncate(path, 0)], ids=["missing", "truncated"])
async def test_a_lost_blob_is_an_error_and_not_an_empty_file(url, tmp_path, damage_blob):
    _, part = await post_file(url)
    damage_blob(list_blobs(tmp_path)[0])
    status, _, body = await get_file(part["url"])
    assert status == 503
    assert os.fsencode(tmp_path.name) not in body


@pytest.mark.parametrize("front_end", FRONT_ENDS)
async def test_the_memory_store_uses_a_temporary_directory(front_end, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    async with FRONT_ENDS[front_end](ScriptedAgent()) as (client, url):
        assert list(tmp_path.iterdir()) == []
        await client.upload_file(url, b"x")
        assert len(list_blobs(tmp_path)) == 1
    assert list(tmp_path.iterdir()) == []
