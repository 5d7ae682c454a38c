"""Mounting in an aiohttp application."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web

from a2a_async import A2AClient, A2AServer, TaskNotFoundError
from a2a_async.testing import serve_app
from tests.agents import (
    ScriptedAgent,
    build_limits,
    build_message,
    call_rpc,
    collect_events,
    read_until_text,
    render_text,
    wait_until,
)
from tests.server.http.clients import post_body

CARD_PATH = "/.well-known/agent-card.json"


async def handle_task(request):
    return web.Response()


async def test_agents_mount_at_any_prefix_and_stay_isolated(protocol):
    app = web.Application()
    sub_app = web.Application()
    server = A2AServer(ScriptedAgent())
    for prefix in ("", "a/b/"):
        server.mount(app, prefix)
    A2AServer(ScriptedAgent()).mount(sub_app, "/agent")
    app.add_subapp("/sub", sub_app)
    assert not app.middlewares
    async with serve_app(app) as url, A2AClient(protocol=protocol) as client:
        for path in ("", "/", "/a/b", "/a/b/", "/sub/agent", "/sub/agent" + CARD_PATH):
            task = await client.run_task(url + path, "hi")
            assert task.text == "hi"
        with pytest.raises(TaskNotFoundError):
            await client.get_task_status(url, task)
        assert await client.get_task_status(url, await client.run_task(url + "/a/b", "hi"))
        assert (await call_rpc(url + "/a/b", "GetTask", {"id": "x"}))["error"]["code"] == -32001


def test_a_conflicting_route_is_rejected(scripted_agent):
    app = A2AServer(scripted_agent).mount(web.Application(), "/a")
    with pytest.raises(ValueError, match="already has a route for POST /a;"):
        A2AServer(ScriptedAgent()).mount(app, "a/")
    app.router.add_get("/tasks/{id}", handle_task)
    with pytest.raises(ValueError, match="already has a route for GET /tasks/"):
        A2AServer(ScriptedAgent()).mount(app)
    assert A2AServer(ScriptedAgent(), protocols=["1.0"]).mount(app) is app


@pytest.mark.parametrize("prefix", ["/{name}", "/data analyst", "/café", "/a%20b"])
def test_a_prefix_that_is_not_a_fixed_path_is_rejected(scripted_agent, prefix):
    with pytest.raises(ValueError, match="fixed path"):
        A2AServer(scripted_agent).mount(web.Application(), prefix)


@pytest.mark.parametrize("handler_cancellation", [False, True])
async def test_a_disconnect_does_not_fail_the_task(scripted_agent, handler_cancellation):
    server = A2AServer(scripted_agent)
    app = server.mount(web.Application())
    async with serve_app(app, handler_cancellation=handler_cancellation) as url, A2AClient() as client:
        scripted_agent.enqueue_commands("a")
        async with client.stream_message(url, "go", skill="driven") as stream:
            await read_until_text(stream, "a")
        await wait_until(lambda: server.stats().open_streams == 0)
        assert (server.stats().disconnected, server.stats().running_tasks) == (1, 1)
        scripted_agent.enqueue_commands("b", None)
        assert render_text(await collect_events(client.stream_task(url, stream.task))) == "ab"

        scripted_agent.started.clear()
        blocking = asyncio.create_task(
            call_rpc(url, "SendMessage", {"message": build_message(metadata={"skill": "driven"})})
        )
        await scripted_agent.started.wait()
        blocking.cancel()
        scripted_agent.enqueue_commands(None)
        await wait_until(lambda: server.stats().completed == 2)


@pytest.mark.parametrize("reads_first", [False, True])
async def test_max_request_size_is_independent_of_the_hosts_limit(reads_first):
    @web.middleware
    async def read_body(request, handler):
        await request.read()
        return await handler(request)

    app = (
        web.Application(middlewares=[read_body], client_max_size=2**20)
        if reads_first
        else web.Application(client_max_size=10)
    )
    A2AServer(ScriptedAgent(), limits=build_limits(max_request_size=5000)).mount(app)

    async def generate_chunks():
        for _ in range(100):
            yield b" " * 1000

    async with serve_app(app) as url:
        assert (await post_body(url + "/tasks", json.dumps({"input": "x" * 4000})))[0] == 200
        for body, headers in (
            (b" " * 5001, {}),
            (generate_chunks(), {}),
            (gzip.compress(b" " * 10**6), {"Content-Encoding": "gzip"}),
        ):
            status, reply = await post_body(url + "/tasks", body, **headers)
            assert status == 413 and "max_request_size (5000" in reply["error"]["message"]
