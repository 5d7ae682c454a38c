import asyncio
import hashlib
import random
from contextlib import suppress

import pytest
from aiohttp import web

from a2a_async import (
    A2AClient,
    A2AConnectionError,
    A2AError,
    A2ATimeoutError,
    BearerAuth,
    HTTPStatusError,
    InvalidAgentResponseError,
    Part,
    ResponseTooLargeError,
    UnsupportedOperationError,
)
from a2a_async.file_source import FileSource
from a2a_async.testing import FlakyProxy, serve, serve_app
from tests.agents import FAST_RETRY, PROTOCOLS, ScriptedAgent, build_limits

CONTENT = random.Random(0).randbytes(3 * 2**20 + 5)
METADATA = {"size": len(CONTENT), "sha256": hashlib.sha256(CONTENT).hexdigest()}


async def iterate_content(content=CONTENT):
    yield content[:2]
    yield content[2:]


def serve_handler(handler):
    app = web.Application()
    app.router.add_get("/file", handler)
    return serve_app(app)


@pytest.fixture
async def served_agent():
    async with serve(ScriptedAgent()) as served_agent:
        yield served_agent


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_file_goes_both_ways_with_progress(served_agent, tmp_path, protocol):
    client, url = served_agent
    source = tmp_path / "résumé 1.pdf"
    source.write_bytes(CONTENT)
    reports = []
    part = await client.upload_file(url, source, protocol=protocol, on_progress=lambda *sizes: reports.append(sizes))
    assert (part.filename, part.media_type, part.metadata) == (source.name, "application/pdf", METADATA)
    assert (len(reports), reports[-1]) == (4, (len(CONTENT), len(CONTENT)))
    echoed_part = (await client.run_task(url, part, protocol=protocol)).artifacts[0].parts[0]
    reports.clear()
    await client.download_file(url, echoed_part, tmp_path / "copy", on_progress=lambda *sizes: reports.append(sizes))
    assert (tmp_path / "copy").read_bytes() == CONTENT
    assert reports[-1] == (len(CONTENT), len(CONTENT))
    assert len(list(tmp_path.iterdir())) == 2


async def test_bytes_iterables_empty_files_and_inline_parts(served_agent, tmp_path):
    client, url = served_agent
    for content, expected in [(b"", b""), (CONTENT, CONTENT), (iterate_content(), CONTENT)]:
        await client.download_file(url, await client.upload_file(url, content), tmp_path / "file")
        assert (tmp_path / "file").read_bytes() == expected
    await client.download_file(url, Part(raw=b"inline"), tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == b"inline"


@pytest.mark.parametrize("fault", ["cut", "close", "503"])
async def test_a_download_resumes_after_each_disconnect(served_agent, tmp_path, fault):
    async with FlakyProxy(served_agent.url, cut_after=(200_000, 900_000), faults=(fault,)) as proxy:
        part = await served_agent.client.upload_file(proxy.url, CONTENT)
        await served_agent.client.download_file(proxy.url, part, tmp_path / "file", reconnect=FAST_RETRY)
    assert proxy.cuts >= 3
    assert (tmp_path / "file").read_bytes() == CONTENT


async def test_a_later_call_continues_a_partial_download(served_agent, tmp_path):
    client = served_agent.client
    (tmp_path / "file").write_bytes(b"previous")
    async with FlakyProxy(served_agent.url, cut_after=(2 * 2**20, 2 * 2**20), faults=("close",)) as proxy:
        part = await client.upload_file(proxy.url, CONTENT)
        with pytest.raises(A2AConnectionError):
            await client.download_file(proxy.url, part, tmp_path / "file", reconnect=False)
        assert (tmp_path / "file").read_bytes() == b"previous"
        await client.download_file(proxy.url, part, tmp_path / "file", reconnect=False)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [CONTENT]


@pytest.mark.parametrize(
    ("body", "max_size", "error_type"),
    [
        (CONTENT[::-1], 2**30, InvalidAgentResponseError),
        (CONTENT[1:], 2**30, InvalidAgentResponseError),
        (CONTENT, 2**20, ResponseTooLargeError),
    ],
    ids=["digest", "size", "max_size"],
)
async def test_a_wrong_file_is_an_error_and_leaves_nothing(tmp_path, body, max_size, error_type):
    async def send_body(request):
        return web.Response(body=body)

    async with serve_handler(send_body) as url, A2AClient() as client:
        with pytest.raises(error_type):
            await client.download_file(
                url, Part(url=f"{url}/file", metadata=METADATA), tmp_path / "f", max_size=max_size
            )
    assert list(tmp_path.iterdir()) == []


async def test_a_file_with_no_validator_is_restarted_and_never_spliced(tmp_path):
    range_headers = []

    async def send_changing_file(request):
        range_headers.append(request.headers.get("Range"))
        if len(range_headers) > 1:
            return web.Response(body=b"second")
        response = web.StreamResponse(headers={"Content-Length": "100"})
        await response.prepare(request)
        await response.write(b"first")
        request.transport.close()
        return response

    async with serve_handler(send_changing_file) as url, A2AClient(reconnect=FAST_RETRY) as client:
        await client.download_file(url, Part(url=f"{url}/file"), tmp_path / "file")
    assert range_headers == [None, None]
    assert (tmp_path / "file").read_bytes() == b"second"


async def test_another_origin_gets_no_credentials(tmp_path):
    async def echo_credentials(request):
        return web.Response(text=f"{request.headers.get('Authorization')} {request.headers.get('X-Key')}")

    async with (
        serve_handler(echo_credentials) as agent_url,
        serve_handler(echo_credentials) as other_url,
        A2AClient(auth_token="token", headers={"X-Key": "key"}) as client,
    ):
        for url, expected in [(agent_url, "Bearer token key"), (other_url, "None None")]:
            await client.download_file(agent_url, Part(url=f"{url}/file"), tmp_path / "file")
            assert (tmp_path / "file").read_text() == expected


async def test_a_stalled_download_times_out(served_agent, tmp_path):
    async with FlakyProxy(served_agent.url, cut_after=(100_000, 100_000), faults=("stall",)) as proxy:
        part = await served_agent.client.upload_file(proxy.url, CONTENT)
        for options in ({"idle_timeout": 0.1}, {"timeout": 0.1}):
            with pytest.raises(A2ATimeoutError):
                await served_agent.client.download_file(proxy.url, part, tmp_path / "file", reconnect=False, **options)


async def test_an_error_of_the_source_is_raised_as_it_is(served_agent, tmp_path):
    async def fail_midway():
        yield CONTENT
        raise PermissionError("source")

    with pytest.raises(PermissionError, match="source"):
        await served_agent.client.upload_file(served_agent.url, fail_midway())
    with pytest.raises(FileNotFoundError):
        await served_agent.client.upload_file(served_agent.url, tmp_path / "missing")


async def test_a_new_token_resends_bytes_but_never_the_rest_of_an_iterable():
    def create_client():
        tokens = iter(["expired-token", "current-token"])
        return A2AClient(auth_token=lambda _: next(tokens))

    async with serve(ScriptedAgent(), auth=BearerAuth({"current-token": "ada"})) as (_, url):
        async with create_client() as client:
            assert (await client.upload_file(url, b"content")).metadata["size"] == 7
        async with create_client() as client:
            with pytest.raises(A2AError, match="can be read only once"):
                await client.upload_file(url, iterate_content(b"content"))


async def test_an_upload_that_the_agent_cannot_take_is_a_clear_error():
    async with serve(ScriptedAgent(), files=False) as (client, url):
        with pytest.raises(UnsupportedOperationError, match="takes no uploads"):
            await client.upload_file(url, CONTENT)
    async with serve(ScriptedAgent(), limits=build_limits(max_file_size=10)) as (client, url):
        with pytest.raises(HTTPStatusError, match=r"max_file_size \(10 bytes\)"):
            await client.upload_file(url, bytes(11))


async def test_concurrent_downloads_to_one_path_do_not_corrupt_it(tmp_path):
    requests = asyncio.Queue()
    progress_reports = asyncio.Queue()
    split_offset = 3 * 2**20

    async def send_in_two_pieces(request):
        may_finish = asyncio.Event()
        requests.put_nowait(may_finish)
        response = web.StreamResponse(headers={"Content-Length": str(len(CONTENT))})
        await response.prepare(request)
        await response.write(CONTENT[:split_offset])
        await may_finish.wait()
        with suppress(ConnectionError):
            await response.write(CONTENT[split_offset:])
        return response

    def interrupt_download(*sizes):
        raise InterruptedError

    async with serve_handler(send_in_two_pieces) as url, A2AClient() as client:
        arguments = (url, Part(url=f"{url}/file", metadata=METADATA), tmp_path / "file")
        first_download = asyncio.create_task(
            client.download_file(*arguments, on_progress=lambda size, _: progress_reports.put_nowait(size))
        )
        while await progress_reports.get() < 2 * 2**20:
            pass
        # The second download restarts from offset 0, because the server ignores Range.
        with pytest.raises(InterruptedError):
            await client.download_file(*arguments, on_progress=interrupt_download)
        while not requests.empty():
            requests.get_nowait().set()
        await first_download
    assert [hashlib.sha256(path.read_bytes()).hexdigest() for path in tmp_path.iterdir()] == [METADATA["sha256"]]


async def test_an_upload_succeeds_if_the_response_precedes_the_read_of_eof(served_agent, monkeypatch):
    async def iter_chunks_without_eof(source):
        yield b"content"
        await asyncio.Event().wait()

    monkeypatch.setattr(FileSource, "iter_chunks", iter_chunks_without_eof)
    part = await served_agent.client.upload_file(served_agent.url, b"content")
    assert part.metadata["sha256"] == hashlib.sha256(b"content").hexdigest()
