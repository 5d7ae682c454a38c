"""Closing streams, exiting their loops and cancelling their waits."""

import asyncio
import gc
from contextlib import suppress

import aiohttp
import pytest

from a2a_async import A2AClient, A2AError, A2AServer, Retry, StreamInterruptedError
from a2a_async.testing import FlakyProxy, serve
from tests.agents import build_limits, collect_events, read_until_text, render_text, summarize_events, wait_until
from tests.client.peers import HANG, OPENING_EVENTS, build_task, serve_a2a_peer


@pytest.mark.parametrize("exit_method", ["break", "raise", "aclose", "drop"])
async def test_exiting_early_releases_connection_and_keeps_task_running(scripted_agent, exit_method):
    server = A2AServer(scripted_agent, limits=build_limits())
    async with serve(server) as (client, url):
        gc.disable()
        try:
            stream = client.stream_message(url, "go", skill="driven")
            if exit_method in ("break", "raise"):
                with suppress(LookupError):
                    async for _ in stream:
                        if exit_method == "raise":
                            raise LookupError
                        break
            else:
                await anext(stream)
                stream = await stream.aclose() if exit_method == "aclose" else None
            await wait_until(lambda: server.stats().disconnected == 1)
        finally:
            gc.enable()
        assert server.stats().running_tasks == 1


@pytest.mark.parametrize("phase", ["before", "connecting", "reading", "backing off"])
async def test_aclose_works_in_any_phase_from_another_asyncio_task(scripted_agent, phase):
    async with serve(scripted_agent) as (client, url), FlakyProxy(url, faults=("stall",)) as proxy:
        running = await client.submit_task(url, "go", skill="driven")
        proxy.cut_after = (1, 1) if phase == "connecting" else None
        proxy.down = phase == "backing off"
        stream = client.stream_task(proxy.url, running, reconnect=Retry(first_delay=1000, max_delay=1000))
        read_task = asyncio.create_task(collect_events(stream))
        if phase != "before":
            await asyncio.sleep(0.1)
        for _ in range(2):
            await stream.aclose()
        assert summarize_events(await read_task) in ([], [("task", "submitted"), ("working", "")])


async def test_closing_client_raises_in_its_streams_and_calls():
    async with serve_a2a_peer(SendStreamingMessage=[[build_task("working"), HANG]], GetTask=[[HANG]]) as (
        client,
        url,
        requests,
    ):
        await anext(stream := client.stream_message(url, "go"))
        pending_calls = asyncio.gather(collect_events(stream), client.get_task_status(url, "t"), return_exceptions=True)
        await wait_until(lambda: "GetTask" in requests)
        await client.aclose()
        interrupted, closed = await pending_calls
        assert isinstance(interrupted, StreamInterruptedError) and interrupted.resume_token
        assert isinstance(closed, A2AError) and "closed" in str(closed)
        with pytest.raises(A2AError, match="closed"):
            await client.get_task_status(url, "t")


async def test_cancelled_wait_for_next_event_loses_nothing(scripted_agent):
    server = A2AServer(scripted_agent)
    async with serve(server) as (client, url):
        scripted_agent.enqueue_commands("a")
        await read_until_text(stream := client.stream_message(url, "go", skill="driven"), "a")
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.01)
        scripted_agent.enqueue_commands("b", None)
        assert summarize_events(await collect_events(stream))[0] == ("text", "b")
    assert server.stats().disconnected == 0


async def test_second_loop_continues_after_first_one_exits():
    async with serve_a2a_peer(
        SendStreamingMessage=[[*OPENING_EVENTS, HANG]], GetTask=[build_task("completed", "one two")]
    ) as (client, url, _):
        await read_until_text(stream := client.stream_message(url, "go"), "one ")
        aiter(stream)
        assert render_text(await collect_events(stream)) == "two"


async def test_stream_closed_while_connecting_leaks_no_connection(scripted_agent):
    async def close_stream_on_response(request, handler):
        response = await handler(request)
        if response.content_type == "text/event-stream":
            await stream.aclose()
        return response

    server = A2AServer(scripted_agent, limits=build_limits())
    async with (
        serve(server) as (_, url),
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=2)) as session,
        A2AClient(session=session, middlewares=[close_stream_on_response]) as client,
    ):
        running = await client.submit_task(url, "go", skill="driven")
        for _ in range(3):  # The session has capacity for one stream.
            await collect_events(stream := client.stream_task(url, running))
        await wait_until(lambda: not server.stats().open_streams)


async def test_repeatedly_cancelled_waits_still_detect_dead_connection():
    script = {"SendStreamingMessage": [[*OPENING_EVENTS, HANG]], "GetTask": [build_task("completed", "one two")]}
    async with serve_a2a_peer(**script) as (client, url, _), asyncio.timeout(10):
        await read_until_text(stream := client.stream_message(url, "go", idle_timeout=0.5), "one ")
        while stream.task.text != "one two":
            with suppress(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.2)
