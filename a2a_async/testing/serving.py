"""Serves an agent or an aiohttp application on a free loopback port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiohttp import web

from a2a_async.client.client import A2AClient
from a2a_async.server.limits import Limits
from a2a_async.server.server import A2AServer
from a2a_async.skills.agent import Agent


class Served(NamedTuple):
    """A client, and the URL of the agent that it can call."""

    client: A2AClient
    url: str


@asynccontextmanager
async def serve(agent: Agent | A2AServer, **settings: Any) -> AsyncIterator[Served]:
    """Serve `agent` with the keyword arguments `settings` of A2AServer, and yield a client and the URL.

    On exit, running turns are stopped at once, unless `limits` gives them a grace period.

    Raises:
        TypeError: `agent` is an A2AServer, and `settings` is not empty.
    """
    if isinstance(agent, Agent):
        agent = A2AServer(agent, **{"limits": Limits(shutdown_grace=0), **settings})
    elif settings:
        raise TypeError("Pass the settings to the A2AServer itself")
    async with serve_app(agent.mount(web.Application())) as url, A2AClient() as client:
        yield Served(client, url)


@asynccontextmanager
async def serve_app(app: web.Application, *, port: int = 0, **runner_settings: Any) -> AsyncIterator[str]:
    """Serve `app` on the loopback `port`, or a free one, and yield its URL. `runner_settings` go to its AppRunner."""
    runner = web.AppRunner(app, **{"shutdown_timeout": 1, "access_log": None, **runner_settings})
    try:
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
