"""Serves an agent under either HTTP front end: aiohttp, or ASGI mounted in Starlette under uvicorn."""

import asyncio
import socket
from contextlib import asynccontextmanager

import uvicorn
from starlette.applications import Starlette

from a2a_async import A2AClient, A2AServer, Limits, testing


class _NotifyingServer(uvicorn.Server):
    def __init__(self, config):
        super().__init__(config)
        self.startup_finished = asyncio.Event()

    async def startup(self, sockets=None):
        try:
            await super().startup(sockets)
        except SystemExit:
            self.should_exit = True
        finally:
            self.startup_finished.set()


@asynccontextmanager
async def serve_asgi_app(app, *, port=0, **settings):
    """Run `app` under uvicorn on the loopback `port` or a free one, with the Config `settings`, and yield its URL."""
    config = uvicorn.Config(app, log_config=None, access_log=False, proxy_headers=False, ws="none", **settings)
    server = _NotifyingServer(config)
    with socket.create_server(("127.0.0.1", port), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serve_task = asyncio.create_task(server.serve([listener]))
        try:
            await server.startup_finished.wait()
            if not server.started:
                raise RuntimeError("uvicorn did not start")
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serve_task


@asynccontextmanager
async def serve_under_asgi(agent, **settings):
    """The ASGI counterpart of `a2a_async.testing.serve`."""
    is_server = isinstance(agent, A2AServer)
    server = agent if is_server else A2AServer(agent, **{"limits": Limits(shutdown_grace=0), **settings})
    app = Starlette(lifespan=server.lifespan)
    app.mount("/", server.create_asgi_app())
    async with serve_asgi_app(app) as url, A2AClient() as client:
        yield testing.Served(client, url)


FRONT_ENDS = {"aiohttp": testing.serve, "asgi": serve_under_asgi}
