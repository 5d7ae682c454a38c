"""An open SSEStream delays the shutdown of its aiohttp server by its grace period at most."""

import asyncio

import aiohttp
import pytest

from a2a_async import SSEStream


@pytest.mark.parametrize("ignores_stream", [False, True])
async def test_an_open_stream_is_aborted_after_its_grace_period(sse_server, ignores_stream):
    stream = SSEStream(shutdown_grace=0, heartbeat=0.1)

    async def handle_request(request):
        response = await stream.init_response(request)
        await stream.send_event("ready")
        await (asyncio.Future() if ignores_stream else stream.wait_closed())
        return response

    await sse_server.serve(handle_request)
    reader = await sse_server.open_reader()
    await reader.read_event()
    await asyncio.wait_for(sse_server.runner.cleanup(), 30)
    assert stream.close_reason == "shutdown"
    with pytest.raises(aiohttp.ClientPayloadError):
        await reader.read_remaining()


async def test_a_stream_may_finish_within_its_grace_period(sse_server):
    stream = SSEStream(shutdown_grace=3600, heartbeat=0.02)
    await sse_server.serve(stream.serve)
    reader = await sse_server.open_reader()
    cleanup = asyncio.create_task(sse_server.runner.cleanup())
    for _ in range(3):
        assert await reader.response.content.readline() == b": heartbeat\n"
    await stream.send_event("last")
    await stream.close()
    assert [event.event for event in await reader.read_remaining()] == ["last"]
    await cleanup
