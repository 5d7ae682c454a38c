"""Real ASGI servers, stopped by SIGTERM while streams are open."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest

from a2a_async import A2AClient, Retry
from tests.agents import collect_events, parse_frames, read_until_text, render_text, summarize_events
from tests.support import find_free_port

MODULE = "tests.server.http.asgi_agent"
COMMANDS = {
    "uvicorn": "uvicorn --port {port} {app}",
    "hypercorn": "hypercorn --bind 127.0.0.1:{port} {app}",
    "granian": "granian --interface asgi --port {port} {app}",
}


@asynccontextmanager
async def start_asgi_server(name, app_name, **environment):
    """Yield the process of the ASGI server `name` and the agent's URL, once the card can be fetched."""
    port = find_free_port()
    arguments = COMMANDS[name].format(port=port, app=f"{MODULE}:{app_name}").split()
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", *arguments, env=os.environ | environment, start_new_session=True
    )
    url = f"http://127.0.0.1:{port}" + ("/agent" if app_name == "mounted_app" else "")
    try:
        async with A2AClient() as client:
            await client.discover(url, retry=Retry(attempts=1000, first_delay=0.1, max_delay=0.1))
        yield process, url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


@pytest.mark.parametrize(
    ("name", "app_name"), [("uvicorn", "mounted_app"), ("hypercorn", "standalone_app"), ("granian", "standalone_app")]
)
async def test_sigterm_ends_open_streams_and_the_process(name, app_name):
    async with (
        start_asgi_server(name, app_name) as (process, url),
        A2AClient(reconnect=False) as client,
        aiohttp.ClientSession() as session,
    ):
        paused_task = await client.run_task(url, "question", tenant="a/b", protocol="rest")
        assert paused_task.status.text == "question"
        subscription = await session.get(f"{url}/rest/a%2Fb/tasks/{paused_task.id}:subscribe")
        await read_until_text(stream := client.stream_message(url, "go", skill="wait_forever"), "started")
        process.terminate()
        state, reason = summarize_events(await collect_events(stream))[-1]
        assert (state, "shut down" in reason) == ("failed", True)
        assert parse_frames(await subscription.text())[-1]["data"]["error"]["status"] == "UNAVAILABLE"
        assert await process.wait() in (0, -signal.SIGTERM)


async def test_a_durable_task_is_handed_over_when_uvicorn_stops(tmp_path):
    environment = {"STORE_URL": f"sqlite:///{tmp_path}/tasks.db"}
    async with (
        start_asgi_server("uvicorn", "mounted_app", **environment) as (first_process, first_url),
        start_asgi_server("uvicorn", "mounted_app", **environment) as (second_process, second_url),
        A2AClient() as client,
    ):
        task = await client.submit_task(first_url, "go", skill="report_processes")
        async with client.stream_task(first_url, task) as first_stream:
            await read_until_text(first_stream, f"{first_process.pid} ")
            first_process.terminate()
            await first_process.wait()
        events = await collect_events(client.stream_task(second_url, task, resume_token=first_stream.resume_token))
    assert render_text(events) == str(second_process.pid)
    assert summarize_events(events)[-1] == ("completed", "")
