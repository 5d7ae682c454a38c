"""Starting, draining and stopping a server."""

import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from a2a_async import A2AClient, A2AServer, Limits, TaskFailedError, TaskState, UnavailableError
from a2a_async.stores import MemoryStore
from a2a_async.testing import serve_app
from tests.agents import (
    FAST_RETRY,
    ScriptedAgent,
    build_limits,
    collect_events,
    parse_frames,
    summarize_events,
    wait_until,
)
from tests.server.http.clients import open_stalled_request


@pytest.mark.usefixtures("stall_free_clock")
async def test_shutdown_waits_for_the_grace_period_then_fails_turns_and_ends_streams(scripted_agent):
    server = A2AServer(scripted_agent, limits=Limits(shutdown_grace=1))
    async with A2AClient(reconnect=False) as client, aiohttp.ClientSession() as session:
        async with serve_app(server.mount(app := web.Application())) as url:
            paused = await client.run_task(url, "a", skill="ask")
            watcher = await session.get(f"{url}/tasks/{paused.id}/stream")
            runs = [asyncio.create_task(client.run_task(url, "go", skill="driven")) for _ in range(2)]
            await wait_until(lambda: server.stats().running_tasks == 2)
            stopping = asyncio.create_task(app.shutdown())
            with pytest.raises(UnavailableError, match="stopping"):
                await client.submit_task(url, "hi")
            scripted_agent.enqueue_commands("in time", None)
            await stopping
        done, failed = sorted(
            await asyncio.gather(*runs, return_exceptions=True), key=lambda r: isinstance(r, Exception)
        )
        assert done.state is TaskState.COMPLETED
        assert isinstance(failed, TaskFailedError) and "shut down" in failed.task.status.text
        last = parse_frames(await watcher.text())[-1]
    assert (last["event"], last["data"]["error"]["status"]) == ("error", "UNAVAILABLE")
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.usefixtures("stall_free_clock")
@pytest.mark.parametrize("is_streaming", [False, True])
async def test_a_turn_that_is_stored_after_the_grace_period_fails_like_the_others(serve, scripted_agent, is_streaming):
    append_started = asyncio.Event()
    append_released = asyncio.Event()

    class SlowStore(MemoryStore):
        async def append_events(self, request):
            append_started.set()
            await append_released.wait()
            await super().append_events(request)

    server = A2AServer(scripted_agent, store=SlowStore(), limits=Limits(shutdown_grace=0))
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "go"}], "metadata": {"skill": "driven"}}
    async with serve(server) as (client, url), aiohttp.ClientSession() as session:
        route = f"{url}/rest/message:{'stream' if is_streaming else 'send'}"
        sending = asyncio.ensure_future(session.post(route, json={"message": message}))
        await append_started.wait()
        stopping = asyncio.create_task(server.stop_serving())
        with pytest.raises(UnavailableError, match="stopping"):
            await client.submit_task(url, "hi")
        append_released.set()
        assert "The server shut down before the task finished" in await (await sending).text()
        await stopping


@pytest.mark.parametrize("path", ["/.well-known/agent-card.json", "/tasks/none"])
async def test_an_idle_connection_is_closed_as_shutdown_begins(scripted_agent, path):
    runner = web.AppRunner(A2AServer(scripted_agent, limits=Limits(shutdown_grace=3600)).mount(web.Application()))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with A2AClient() as client:
        await client.submit_task("http://{}:{}".format(*runner.addresses[0]), "go", skill="driven")
    reader, writer = await asyncio.open_connection(*runner.addresses[0])
    writer.write(f"GET {path} HTTP/1.1\r\nHost: agent\r\n\r\n".encode())
    await reader.readuntil(b"\r\n\r\n")
    stopping = asyncio.create_task(runner.cleanup())
    try:
        await asyncio.wait_for(reader.read(), 30)
        assert not stopping.done()
    finally:
        writer.close()
        scripted_agent.enqueue_commands(None)
        await stopping


async def test_a_paused_task_continues_after_a_restart(scripted_agent):
    store = MemoryStore()
    async with A2AClient(reconnect=FAST_RETRY, retry=FAST_RETRY) as client:
        async with serve_app(A2AServer(scripted_agent, store=store).mount(web.Application())) as url:
            task = await client.run_task(url, "a", skill="ask")
        async with serve_app(
            A2AServer(scripted_agent, store=store).mount(web.Application()), port=int(url.split(":")[2])
        ):
            assert (await client.run_task(url, "b", task_id=task.id)).status.text == "After 2?"


async def test_a_server_in_an_app_and_its_sub_app_ends_streams_at_shutdown(scripted_agent):
    server = A2AServer(scripted_agent, limits=build_limits())
    app = server.mount(web.Application())
    app.add_subapp("/sub", server.mount(web.Application()))
    async with A2AClient(reconnect=False) as client:
        async with serve_app(app) as url:
            stream = client.stream_message(url + "/sub", "go", skill="driven")
            await anext(stream)
        assert summarize_events(await collect_events(stream))[-1] == (
            "failed",
            "The server shut down before the task finished",
        )


async def test_a_server_keeps_running_until_its_last_app_stops(serve, scripted_agent):
    server = A2AServer(scripted_agent)
    async with serve(server) as (client, url):
        async with serve(server):
            pass
        assert (await client.run_task(url, "hi")).text == "hi"


@pytest.mark.parametrize("uses_sub_apps", [False, True])
async def test_the_servers_of_an_app_drain_concurrently(uses_sub_apps):
    """No turn ends until every server is draining, so sequential draining would never finish."""
    agents = [ScriptedAgent() for _ in range(3)]
    servers = [A2AServer(agent, limits=Limits(shutdown_grace=3600)) for agent in agents]
    app = web.Application()
    for index, server in enumerate(servers):
        if uses_sub_apps:
            app.add_subapp(f"/{index}", server.mount(web.Application()))
        else:
            server.mount(app, f"/{index}")
    async with serve_app(app) as url, A2AClient(retry=False) as client:
        for index in range(3):
            await client.submit_task(f"{url}/{index}", "go", skill="driven")
        shutdown = asyncio.create_task(app.shutdown())
        try:
            for index in range(3):
                with pytest.raises(UnavailableError, match="stopping"):
                    await client.submit_task(f"{url}/{index}", "hi")
        finally:
            for agent in agents:
                agent.enqueue_commands(None)
            await shutdown
    assert [server.stats().completed for server in servers] == [1, 1, 1]


async def test_an_unfinished_upload_and_download_do_not_delay_shutdown(serve, scripted_agent):
    server = A2AServer(scripted_agent, limits=build_limits(request_timeout=3600, write_timeout=3600))
    async with AsyncExitStack() as connections, asyncio.timeout(50), serve(server) as (client, url):
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
        connections.callback(writer.close)
        writer.write(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{")
        task = await client.run_task(url, "x" * 4_000_000)
        await connections.enter_async_context(open_stalled_request(f"{url}/rest/tasks/{task.id}"))
        await server.stop_serving()
        assert b" 408 " in await reader.readline()


async def test_concurrent_starts_open_the_store_once(scripted_agent):
    class CountingStore(MemoryStore):
        open_count = 0

        async def open(self, *arguments):
            self.open_count += 1
            await asyncio.sleep(0)
            await super().open(*arguments)

    server = A2AServer(scripted_agent, store=CountingStore())
    await asyncio.gather(server.start_serving(), server.start_serving())
    await server.stop_serving()
    assert server.store.open_count == 1
