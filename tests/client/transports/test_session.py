"""Size limits and timeouts of HTTP requests."""

import asyncio
import contextlib
import tracemalloc
import zlib

import pytest
from aiohttp import web

from a2a_async import A2ATimeoutError, HTTPStatusError, ResponseTooLargeError, StreamInterruptedError
from tests.agents import collect_events
from tests.client.peers import HANG, build_chunk, build_task, serve_a2a_peer, serve_plain_peer

MEBIBYTE = 2**20


def build_flood(piece, *, start=b"", status=200, **headers):
    async def reply(request):
        response = web.StreamResponse(status=status, headers={k.replace("_", "-"): v for k, v in headers.items()})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            await response.write(start)
            for _ in range(10_000 if piece else 0):
                await response.write(piece)
        return response

    return reply


@pytest.fixture(scope="module")
def gzip_bomb():
    compressor = zlib.compressobj(wbits=31)
    return b"".join(
        [
            compressor.compress(b"data: "),
            *(compressor.compress(b"0" * MEBIBYTE) for _ in range(200)),
            compressor.flush(),
        ]
    )


@pytest.mark.parametrize("kind", ["reply", "error", "line", "lines", "gzip reply", "gzip event"])
async def test_oversized_response_is_rejected_in_bounded_memory(kind, gzip_bomb):
    sse = {"Content_Type": "text/event-stream"}
    reply = {
        "reply": build_flood(b"0" * 2**16),
        "error": build_flood(b"0" * 2**16, status=400),
        "line": build_flood(b"0" * 2**16, start=b"data: ", **sse),
        "lines": build_flood(b"data: 0000000000000000000000000\n" * 2**11, **sse),
        "gzip reply": build_flood(b"", start=gzip_bomb, Content_Encoding="gzip"),
        "gzip event": build_flood(b"", start=gzip_bomb, Content_Encoding="gzip", **sse),
    }[kind]
    async with serve_a2a_peer(SendStreamingMessage=[reply], settings={"max_response_size": MEBIBYTE}) as (
        client,
        url,
        _,
    ):
        tracemalloc.start()
        try:
            with pytest.raises(HTTPStatusError if kind == "error" else ResponseTooLargeError):
                await client.run_task(url, "go")
            assert tracemalloc.get_traced_memory()[1] < 12 * MEBIBYTE
        finally:
            tracemalloc.stop()


async def test_max_response_size_limits_each_event_and_max_task_size_their_sum():
    script = [build_task("working"), *[build_chunk("x" * 900)] * 100, build_task("completed")]
    async with serve_a2a_peer(SendStreamingMessage=[script], settings={"max_response_size": 2000}) as (client, url, _):
        assert len((await client.run_task(url, "go")).text) == 90_000
    async with serve_a2a_peer(SendStreamingMessage=[script], settings={"max_task_size": 50_000}) as (client, url, _):
        with pytest.raises(ResponseTooLargeError, match="max_task_size"):
            await client.run_task(url, "go")


@pytest.mark.parametrize("reply", [lambda request: asyncio.Future(), [b"{", HANG]], ids=["headers", "body"])
async def test_call_times_out(reply):
    async with serve_plain_peer(status=[reply]) as (client, url, _):
        with pytest.raises(A2ATimeoutError, match=r"0\.05 s"):
            await client.get_task_status(url, "t", protocol="plain", timeout=0.05)


@pytest.mark.usefixtures("stall_free_clock")
async def test_malformed_http_chunk_does_not_hang_stream():
    async def send_malformed_chunk(request):
        request.transport.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        await asyncio.sleep(0.05)
        request.transport.write(b"zz\r\n")
        await asyncio.Future()

    async with serve_plain_peer(stream=[send_malformed_chunk]) as (client, url, _):
        with pytest.raises(StreamInterruptedError):
            await collect_events(client.stream_events(f"{url}/tasks/t/stream", idle_timeout=0.2))
