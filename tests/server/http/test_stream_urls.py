"""A stream URL opens one task's stream, on any replica, until it expires."""

import time

import aiohttp
import pytest

from a2a_async import A2AClient, AgentExtension, BearerAuth
from a2a_async.server.http import stream_urls
from tests.agents import ScriptedAgent, parse_frames

AUTH = BearerAuth({"ann-token": "ann", "bo-token": "bo"})


@pytest.fixture
async def client():
    async with A2AClient(auth_token="ann-token") as client:
        yield client


async def request_stream_url(url, task_id, token="ann-token", headers=None, **query):
    headers = {"Authorization": f"Bearer {token}", **(headers or {})}
    async with aiohttp.request("POST", f"{url}/tasks/{task_id}/stream-url", headers=headers, params=query) as response:
        return (await response.json())["url"] if response.ok else response.status


async def read_stream(url, **headers):
    async with aiohttp.request("GET", url, headers=headers) as response:
        return parse_frames(await response.text()) if response.ok else response.status


@pytest.mark.parametrize("query", [{}, {"tenant": "acme"}])
async def test_the_url_streams_and_resumes_without_credentials(serve, scripted_agent, client, query):
    async with serve(scripted_agent, auth=AUTH) as (_, url):
        task = await client.run_task(url, "hi", **query)
        stream_url = await request_stream_url(url, task.id, **query)
        frames = await read_stream(stream_url)
        assert [frame["event"] for frame in frames] == ["task", "state", "artifact", "state"]
        assert await read_stream(stream_url, **{"Last-Event-ID": frames[1]["id"]}) == frames[2:]
        assert "ann" not in stream_url


async def test_only_the_owner_gets_a_url_and_it_is_valid_for_one_task_until_it_expires(
    serve, scripted_agent, client, monkeypatch
):
    async with serve(scripted_agent, auth=AUTH) as (_, url):
        task, other_task = [await client.run_task(url, "hi") for _ in range(2)]
        assert await request_stream_url(url, task.id, "bo-token") == 404
        assert await request_stream_url(url, task.id, "wrong-token") == 401
        stream_url = await request_stream_url(url, task.id)
        base_url, token = stream_url.rsplit("/", 1)
        expiry_time, signature = token.split(".")
        for invalid_url in (
            stream_url.replace(task.id, other_task.id),
            f"{base_url}/{int(expiry_time) + 1}.{signature}",
            f"{base_url}/{10**14}.{signature}",
            f"{base_url}/{expiry_time}.{'0' * 32}",
            f"{base_url}/é",
        ):
            assert await read_stream(invalid_url) == 403
        assert await request_stream_url(url, task.id, token) == 401
        monkeypatch.setattr(stream_urls, "time", lambda: time.time() + 302)
        assert await read_stream(stream_url) == 403


async def test_the_url_is_valid_on_another_replica(serve, client, tmp_path):
    settings = {"auth": AUTH, "store": f"sqlite:///{tmp_path}/tasks.db"}
    async with serve(ScriptedAgent(), **settings) as (_, url), serve(ScriptedAgent(), **settings) as (_, other_url):
        stream_url = await request_stream_url(url, (await client.run_task(url, "hi")).id)
        assert len(await read_stream(stream_url.replace(url, other_url))) == 4


async def test_a_required_extension_is_checked_when_the_url_is_issued(serve, client):
    async with serve(ScriptedAgent(extensions=[AgentExtension("urn:required", required=True)])) as (_, url):
        task = await client.run_task(url, "hi", extensions=["urn:required"])
        assert await request_stream_url(url, task.id) == 400
        stream_url = await request_stream_url(url, task.id, headers={"A2A-Extensions": "urn:required"})
        assert len(await read_stream(stream_url)) == 4
