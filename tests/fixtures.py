"""Fixtures for the tests of client and server."""

import asyncio
import logging

import pytest

from tests.agents import PROTOCOLS, ScriptedAgent
from tests.front_ends import FRONT_ENDS


@pytest.fixture
def scripted_agent():
    return ScriptedAgent()


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture(params=FRONT_ENDS)
def serve(request):
    """`a2a_async.testing.serve`, once for each HTTP front end."""
    return FRONT_ENDS[request.param]


@pytest.fixture(autouse=True)
async def check_leaks_and_errors(request, caplog):
    """Fail a test that leaks an asyncio task, or that logs an error without requesting `caplog`."""
    initial_tasks = asyncio.all_tasks()
    yield
    if leaked_tasks := asyncio.all_tasks() - initial_tasks - {asyncio.current_task()}:
        assert not (await asyncio.wait(leaked_tasks, timeout=30))[1]
    if "caplog" not in request.function.__code__.co_varnames:
        assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
