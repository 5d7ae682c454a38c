"""Large unary replies are shared, bounded by a budget, and subject to the write timeout."""

import asyncio
import tracemalloc
from contextlib import AsyncExitStack, suppress

import aiohttp
import pytest
from aiohttp import web

from a2a_async import A2AServer, Agent, UnavailableError
from a2a_async.testing import serve_app
from tests.agents import build_limits
from tests.server.http.clients import open_stalled_request

REPLY_SIZE = 8_000_000  # It exceeds what the kernel buffers for a stalled reader.


@pytest.fixture
def agent():
    agent = Agent("Generator")

    @agent.skill
    async def generate(task):
        return "x" * int(task.message.text)

    return agent


async def test_stalled_readers_of_one_task_share_one_copy(serve, agent):
    async with serve(agent) as (client, url), AsyncExitStack() as stack:
        task = await client.run_task(url, str(REPLY_SIZE))
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        for _ in range(10):
            _, status_line = await stack.enter_async_context(open_stalled_request(f"{url}/rest/tasks/{task.id}"))
            assert status_line == b"HTTP/1.1 200"
        assert tracemalloc.get_traced_memory()[0] < 3 * REPLY_SIZE


async def test_concurrent_polls_of_a_large_task_do_not_multiply_memory(serve, scripted_agent):
    async with serve(scripted_agent) as (client, url), AsyncExitStack() as stack:
        scripted_agent.enqueue_commands(*[lambda task: task.add_artifact("x" * (REPLY_SIZE // 20))] * 20, None)
        task = await client.run_task(url, "go", skill="driven")
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        requests = [open_stalled_request(f"{url}/rest/tasks/{task.id}") for _ in range(15)]
        await asyncio.gather(*map(stack.enter_async_context, requests))
        assert tracemalloc.get_traced_memory()[1] < 8 * REPLY_SIZE


async def test_only_large_reads_are_rejected_at_the_budget(serve, agent):
    async with serve(agent, limits=build_limits(max_reply_bytes=1)) as (client, url):
        first, second, small = [await client.run_task(url, str(size)) for size in (REPLY_SIZE, 100_000, 10)]
        async with open_stalled_request(f"{url}/rest/tasks/{first.id}"):
            with pytest.raises(UnavailableError, match="max_reply_bytes"):
                await client.get_task_status(url, second, retry=False)
            assert (await client.get_task_status(url, small)).text == "x" * 10
            async with aiohttp.request("POST", f"{url}/rest/message:send", json=build_send_body(100_000)) as response:
                assert len((await response.json())["task"]["artifacts"][0]["parts"][0]["text"]) == 100_000


@pytest.mark.usefixtures("stall_free_clock")
async def test_a_stalled_reader_is_disconnected_and_releases_the_budget(serve, agent):
    async with serve(agent, limits=build_limits(max_reply_bytes=1, write_timeout=0.2)) as (client, url):
        first, second = [await client.run_task(url, str(size)) for size in (REPLY_SIZE, 100_000)]
        async with open_stalled_request(f"{url}/rest/tasks/{first.id}") as (sock, _), asyncio.timeout(20):
            while await get_status(f"{url}/rest/tasks/{second.id}") != 200:
                await asyncio.sleep(0.02)
            received_size = 0
            with suppress(ConnectionResetError):
                while chunk := await asyncio.get_running_loop().sock_recv(sock, 2**20):
                    received_size += len(chunk)
        assert received_size < REPLY_SIZE


async def test_host_middleware_can_amend_a_large_reply(agent):
    @web.middleware
    async def amend_response(request, handler):
        response = await handler(request)
        response.headers["X-Request-ID"] = "17"
        response.enable_compression()
        return response

    app = A2AServer(agent).mount(web.Application(middlewares=[amend_response]))
    async with serve_app(app) as url, aiohttp.ClientSession() as session:
        response = await session.post(f"{url}/rest/message:send", json=build_send_body(10**6))
        assert response.headers["X-Request-ID"] == "17"
        assert len((await response.json())["task"]["artifacts"][0]["parts"][0]["text"]) == 10**6


def build_send_body(size):
    return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": str(size)}]}}


async def get_status(url):
    async with aiohttp.request("GET", url) as response:
        await response.read()
        return response.status
