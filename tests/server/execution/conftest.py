from contextlib import AsyncExitStack

import pytest

from a2a_async import A2AServer
from a2a_async.testing import serve
from tests.agents import build_limits
from tests.stores.backends.fixtures import *  # noqa: F403


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/tasks.db"


@pytest.fixture
async def start_server(sqlite_url):
    """Serves an agent in this process, by default on the test's SQLite file. `await server.stop()` stops it early."""
    async with AsyncExitStack() as test_stack:

        async def start_server(agent, *, store=sqlite_url, limits=None, **settings):
            server = A2AServer(agent, store=store, limits=build_limits(**limits or {}), **settings)
            stack = await test_stack.enter_async_context(AsyncExitStack())
            server.client, server.url = await stack.enter_async_context(serve(server))
            server.stop = stack.aclose
            return server

        yield start_server
