"""The liveness and readiness probes."""

import asyncio

import aiohttp
import pytest

from a2a_async import A2AServer, BearerAuth
from a2a_async.errors import StoreUnavailableError
from a2a_async.server.http import health
from a2a_async.stores import MemoryStore
from tests.agents import build_limits


class UnreliableStore(MemoryStore):
    failure = None

    async def get_head(self, task_id):
        if self.failure == "silent":
            await asyncio.Future()
        if self.failure:
            raise StoreUnavailableError("Cannot connect to db.internal")
        return await super().get_head(task_id)


async def fetch_probe(url):
    async with aiohttp.request("GET", url) as response:
        return response.status, (await response.json())["status"] if response.status != 404 else None


async def test_probes_are_off_by_default(serve, scripted_agent):
    async with serve(scripted_agent) as (_, url):
        assert await fetch_probe(f"{url}/readyz") == (404, None)


@pytest.mark.parametrize("failure", ["error", "silent"])
@pytest.mark.usefixtures("stall_free_clock")
async def test_readiness_follows_the_store_and_liveness_does_not(serve, scripted_agent, monkeypatch, failure):
    monkeypatch.setattr(health, "_STORE_PROBE_TIMEOUT", 0.05)
    store = UnreliableStore()
    settings = {"auth": BearerAuth({"token": "ann"}), "limits": build_limits(max_requests_per_second=0.01)}
    async with serve(scripted_agent, store=store, health=True, **settings) as (_, url):
        store.failure = failure
        assert await fetch_probe(f"{url}/readyz") == (503, "store unavailable")
        assert await fetch_probe(f"{url}/healthz") == (200, "ok")
        store.failure = None
        assert await fetch_probe(f"{url}/readyz") == (200, "ok")


async def test_a_draining_server_is_live_but_not_ready(serve, scripted_agent):
    server = A2AServer(scripted_agent, health=True, limits=build_limits(shutdown_grace=3600))
    async with serve(server) as (client, url):
        await client.submit_task(url, "go", skill="driven")
        shutdown = asyncio.create_task(server.stop_serving())
        assert await fetch_probe(f"{url}/readyz") == (503, "draining")
        assert await fetch_probe(f"{url}/healthz") == (200, "ok")
        scripted_agent.enqueue_commands(None)
        await shutdown
