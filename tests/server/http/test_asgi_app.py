"""The ASGI application inside FastAPI. tests/behavior covers the protocol under this front end."""

import asyncio
import json
import logging

import aiohttp
import pytest
from fastapi import FastAPI, HTTPException, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.testclient import TestClient

from a2a_async import A2AClient, A2AServer, Agent, HTTPStatusError, TaskState, UnavailableError
from tests.agents import build_limits, build_message, collect_events, read_until_text, render_text, wait_until
from tests.front_ends import serve_asgi_app
from tests.server.http.clients import open_stalled_request

CARD_PATH = "/.well-known/agent-card.json"


def create_api(server, **settings):
    """Return a FastAPI application with `server` at /agent, behind the usual kinds of middleware."""
    api = FastAPI(lifespan=server.lifespan, **settings)
    api.add_middleware(GZipMiddleware, minimum_size=1)

    @api.middleware("http")
    async def identify_user(request, call_next):
        request.state.user = request.headers.get("X-User")
        return await call_next(request)

    api.mount("/agent", server.create_asgi_app())
    return api


async def fetch_json(url):
    async with aiohttp.request("GET", url) as response:
        return await response.json()


async def test_events_pass_through_the_hosts_middleware_as_they_are_written(scripted_agent, protocol):
    async with serve_asgi_app(create_api(A2AServer(scripted_agent))) as url, A2AClient(protocol=protocol) as client:
        scripted_agent.enqueue_commands("a")
        await read_until_text(stream := client.stream_message(f"{url}/agent", "go", skill="driven"), "a")
        scripted_agent.enqueue_commands("b" * 200_000, None)
        assert render_text(await collect_events(stream)) == "b" * 200_000
        assert len((await client.get_task_status(f"{url}/agent", stream.task)).text) == 200_001


async def test_a_middleware_that_always_replays_the_body_does_not_hang_a_stream(scripted_agent):
    app = A2AServer(scripted_agent).create_asgi_app()

    async def replay_body(scope, receive, send):
        if scope["type"] != "http":
            return await app(scope, receive, send)
        message = {"type": "http.request", "body": await Request(scope, receive).body()}

        async def receive_again():
            return message

        return await app(scope, receive_again, send)

    async with serve_asgi_app(replay_body) as url, A2AClient() as client:
        assert (await client.run_task(url, "hi")).text == "hi"


@pytest.mark.filterwarnings("ignore:.*httpx")
def test_fastapis_test_client_can_send_and_stream(scripted_agent):
    with TestClient(create_api(A2AServer(scripted_agent))) as client:
        task = client.post("/agent/tasks", json={"input": "hi"}).json()
        assert '"to":"completed"' in client.get(f"/agent/tasks/{task['id']}/stream").text


@pytest.mark.parametrize(
    ("api_settings", "uvicorn_settings", "expected_path"),
    [({}, {}, "/agent/"), ({}, {"root_path": "/v1"}, "/v1/agent/"), ({"root_path": "/v1"}, {}, "/v1/agent/")],
)
@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
async def test_the_card_respects_root_path(scripted_agent, api_settings, uvicorn_settings, expected_path):
    async with serve_asgi_app(create_api(A2AServer(scripted_agent), **api_settings), **uvicorn_settings) as url:
        card = await fetch_json(f"{url}/agent{CARD_PATH}")
    assert card["supportedInterfaces"][0]["url"] == url + expected_path


async def test_an_auth_function_reads_the_middlewares_state_and_may_raise_its_exceptions(scripted_agent):
    def get_caller(request):
        if request["user"] == "suspended":
            raise HTTPException(402, "Payment required")
        assert request.get("missing") is None
        return request.scope["state"]["user"]

    async with serve_asgi_app(create_api(A2AServer(scripted_agent, auth=get_caller))) as url, A2AClient() as client:
        assert (await client.run_task(f"{url}/agent", "hi", headers={"X-User": "ann"})).text == "hi"
        for headers, expected_status in (({}, 401), ({"X-User": "suspended"}, 402)):
            with pytest.raises(HTTPStatusError) as caught:
                await client.run_task(f"{url}/agent", "hi", headers=headers)
            assert caught.value.status == expected_status


async def test_a_missing_lifespan_is_reported(scripted_agent, caplog):
    api = FastAPI()
    api.mount("/agent", A2AServer(scripted_agent).create_asgi_app())
    async with serve_asgi_app(api) as url:
        assert "lifespan=server.lifespan" in (await fetch_json(f"{url}/agent{CARD_PATH}"))["error"]["message"]
    assert "lifespan=server.lifespan" in caplog.text


def test_mounting_in_fastapi_names_the_right_calls(scripted_agent):
    with pytest.raises(TypeError, match=r"not FastAPI.*lifespan.*create_asgi_app"):
        A2AServer(scripted_agent).mount(FastAPI())


async def test_the_application_alone_reports_a_failed_start(caplog):
    with pytest.raises(RuntimeError, match="did not start"):
        async with serve_asgi_app(A2AServer(Agent("Empty")).create_asgi_app()):
            pass
    assert "has no skill" in caplog.text


async def test_unknown_paths_and_methods_and_a_stopped_server(scripted_agent):
    server = A2AServer(scripted_agent)
    async with serve_asgi_app(server.create_asgi_app()) as url, aiohttp.ClientSession() as session:
        async with session.get(f"{url}/missing") as missing, session.put(f"{url}/tasks/1") as wrong_method:
            assert (missing.status, wrong_method.status, wrong_method.headers["Allow"]) == (404, 405, "GET")
        async with session.head(url + CARD_PATH) as response:
            assert (response.status, response.content_length > 0) == (200, True)
        await server.stop_serving()
        async with A2AClient(retry=False) as client:
            with pytest.raises(UnavailableError, match="stopped"):
                await client.submit_task(url, "hi", protocol="1.0", endpoint=url)


async def test_a_disconnect_behind_middleware_closes_the_stream_and_not_the_task(scripted_agent):
    server = A2AServer(scripted_agent, limits=build_limits())
    async with serve_asgi_app(create_api(server)) as url, A2AClient() as client:
        async with client.stream_message(f"{url}/agent", "go", skill="driven") as stream:
            await anext(stream)
        await wait_until(lambda: server.stats().open_streams == 0)
        assert (server.stats().disconnected, server.stats().running_tasks) == (1, 1)


@pytest.mark.parametrize("write_timeout", [0.2, 3600], ids=["timed-out", "open-at-shutdown"])
async def test_a_stalled_reader_behind_middleware_does_not_block_shutdown(scripted_agent, write_timeout, caplog):
    server = A2AServer(scripted_agent, limits=build_limits(write_timeout=write_timeout))
    serving = serve_asgi_app(create_api(server))
    url = await serving.__aenter__() + "/agent"
    async with A2AClient() as client:
        task = await client.submit_task(url, "go", skill="driven")
    async with open_stalled_request(f"{url}/tasks/{task.id}/stream"), asyncio.timeout(60):
        scripted_agent.enqueue_commands(*["x" * 100_000] * 80, None)
        await wait_until(lambda: server.stats().completed and (server.stats().stalled or write_timeout > 1))
        await serving.__aexit__(None, None, None)
    assert server.stats().open_streams == 0
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


async def test_a_turn_may_finish_while_uvicorn_is_stopping(scripted_agent):
    server = A2AServer(scripted_agent, limits=build_limits(shutdown_grace=3600))
    async with A2AClient(reconnect=False) as client:
        async with serve_asgi_app(create_api(server)) as url:
            scripted_agent.enqueue_commands("a")
            await read_until_text(stream := client.stream_message(f"{url}/agent", "go", skill="driven"), "a")
            scripted_agent.enqueue_commands(lambda task: asyncio.sleep(0.6), "b", None)
        await collect_events(stream)
    assert (stream.task.state, stream.task.text) == (TaskState.COMPLETED, "ab")


async def test_a_stalled_reader_raises_where_the_connection_cannot_be_reset(scripted_agent):
    server = A2AServer(scripted_agent, limits=build_limits(write_timeout=0.05))
    body = json.dumps({"message": build_message(metadata={"skill": "driven"})}).encode()
    request_messages = asyncio.Queue()
    request_messages.put_nowait({"type": "http.request", "body": body})
    headers = [(b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": "/rest/message:stream", "headers": headers}

    async def send_until_stalled(message):
        if message["type"] == "http.response.body":
            await asyncio.Future()

    async with server.lifespan():
        with pytest.raises(ConnectionAbortedError, match="stalled"):
            await server.create_asgi_app()(scope, request_messages.get, send_until_stalled)
        assert (server.stats().stalled, server.stats().open_streams) == (1, 0)
