from contextlib import AsyncExitStack

import pytest

from a2a_async import A2AClient, Retry
from tests.stores.backends.fixtures import *  # noqa: F403
from tests.stores.replica import TOKEN, Replica


@pytest.fixture
async def start_replica():
    """Starts a replica, which is killed when the test ends."""
    async with AsyncExitStack() as stack:

        async def start_replica(store, **limits):
            replica = Replica(store, **limits)
            stack.push_async_callback(replica.kill)
            return await replica.start()

        yield start_replica


@pytest.fixture
async def client():
    async with A2AClient(auth_token=TOKEN, reconnect=Retry(patience=30, max_delay=0.2)) as client:
        yield client
