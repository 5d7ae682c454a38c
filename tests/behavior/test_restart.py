"""A server with a memory store restarts between accepting a message and delivering its first event."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from starlette.applications import Starlette

from a2a_async import A2AClient, A2AServer, Retry, UnsupportedOperationError
from a2a_async.testing import FlakyProxy, serve_app
from a2a_async.wire import GRPC_PROTOCOLS
from tests.agents import build_limits, wait_until
from tests.front_ends import serve_asgi_app
from tests.support import find_free_port

HANDSHAKE_BYTES = (150, 150)  # enough for the HTTP/2 handshake, but not for a first event


@asynccontextmanager
async def serve_on_port(server, front_end, port):
    if front_end == "aiohttp":
        async with serve_app(server.mount(web.Application()), port=port) as url:
            yield url
    else:
        app = Starlette(lifespan=server.lifespan)
        app.mount("/", server.create_asgi_app())
        async with serve_asgi_app(app, port=port) as url:
            yield url


@pytest.mark.parametrize("front_end", ["aiohttp", "asgi"])
@pytest.mark.parametrize("method_name", ["run_task", "submit_task"])
async def test_the_resend_is_rejected_and_the_skill_runs_once(scripted_agent, protocol, front_end, method_name):
    port = find_free_port()
    is_grpc = protocol in GRPC_PROTOCOLS
    retry = Retry(first_delay=0.01, max_delay=0.05)
    async with (
        FlakyProxy(f"http://127.0.0.1:{port}", faults=("stall",)) as proxy,
        A2AClient(protocol=protocol, reconnect=retry, retry=retry) as client,
    ):

        def start_server():
            settings = {"grpc_address": f"127.0.0.1:{port}", "grpc_public_url": proxy.url} if is_grpc else {}
            server = A2AServer(scripted_agent, protocols=[protocol], limits=build_limits(), **settings)
            return serve_on_port(server, front_end, 0 if is_grpc else port)

        async with start_server() as url:
            card = await client.discover(url if is_grpc else proxy.url, headers={"Connection": "close"})
            proxy.cut_after = HANDSHAKE_BYTES
            call = asyncio.create_task(getattr(client, method_name)(card, "hi"))
            await wait_until(lambda: scripted_agent.run_count and proxy.cuts)
            proxy.cut_after = None
        async with start_server():
            proxy.cut()
            with pytest.raises(UnsupportedOperationError, match="outcome is unknown"):
                await call
            assert scripted_agent.run_count == 1
            assert (await client.run_task(card, "a new message")).text == "a new message"
