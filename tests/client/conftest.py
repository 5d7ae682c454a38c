import inspect
from functools import partial
from unittest.mock import Mock

import aiohttp
import pytest
from aioresponses import aioresponses, core

from a2a_async import A2AClient
from a2a_async.client.streaming.strategies import base
from tests.fixtures import check_leaks_and_errors, protocol, scripted_agent  # noqa: F401


@pytest.fixture(autouse=True)
def short_poll_interval(monkeypatch):
    monkeypatch.setattr(base, "MIN_POLL_INTERVAL", 0.001)


@pytest.fixture
def mock_http(monkeypatch):
    """aioresponses, patched for aiohttp 3.14. It rejects every request that has not been registered."""
    if "stream_writer" not in inspect.getsource(core):
        monkeypatch.setattr(core, "ClientResponse", partial(aiohttp.ClientResponse, stream_writer=Mock(output_size=0)))
    monkeypatch.setattr(core, "stream_reader_factory", lambda loop=None: aiohttp.StreamReader(Mock(), 2**30, loop=loop))
    with aioresponses() as mocked:
        yield mocked


@pytest.fixture
async def client():
    async with A2AClient() as client:
        yield client
