"""Peer implementations, each in a subprocess, and an a2a_async agent with the same scripted behavior."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

import pytest
from aiohttp import web
from joserfc.jwk import ECKey

from a2a_async import Agent, Failed, InputRequired
from a2a_async.testing import serve_app
from tests.support import find_node, find_peer_python

PEERS_DIRECTORY = Path(__file__).parent / "peers"
TEST_TIMEOUT = 120
PYTHON_VARIABLES = {
    "sdk03_server": "A2A_V03_PYTHON",
    "fasta2a_server": "A2A_V03_PYTHON",
    "legacy_clients": "A2A_V03_PYTHON",
    "adk_agents": "A2A_ADK_PYTHON",
    "strands_agents": "A2A_STRANDS_PYTHON",
}

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # Otherwise importing a2a-sdk emits a warning.


def build_peer_command(script):
    if script.startswith("js_"):
        return [find_node(), PEERS_DIRECTORY / f"{script}.mjs"]
    variable_name = PYTHON_VARIABLES.get(script)
    return [find_peer_python(variable_name) if variable_name else sys.executable, PEERS_DIRECTORY / f"{script}.py"]


@contextmanager
def start_peer(script, *arguments, **popen_options):
    with subprocess.Popen([*build_peer_command(script), *arguments], **popen_options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="session")
def peer_key():
    return ECKey.generate_key("P-256", {"kid": "peer"})


@pytest.fixture(scope="session")
def start_server(peer_key):
    """Return a function that starts a peer server once and returns its URL, after its first response."""
    with ExitStack() as stack:

        @cache
        def get_server_url(script):
            private_key = json.dumps(peer_key.as_dict(private=True))
            with socket.create_server(("127.0.0.1", 0)) as listener:
                descriptor = listener.fileno()
                port = listener.getsockname()[1]
                stack.enter_context(start_peer(script, str(descriptor), private_key, pass_fds=[descriptor]))
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("HEAD", "/ready")
                connection.getresponse()
            return f"http://127.0.0.1:{port}"

        yield get_server_url


@pytest.fixture(scope="session")
def run_client():
    """Return a function that sends a command to a peer's client process, and yields each JSON line of its reply."""
    with ExitStack() as stack:

        @cache
        def get_process(script):
            return stack.enter_context(start_peer(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

        async def iterate_results(script, *command):
            process = get_process(script)
            print(json.dumps(command), file=process.stdin, flush=True)
            while (result := json.loads(await asyncio.to_thread(process.stdout.readline))) is not None:
                yield result

        yield iterate_results


@pytest.fixture(autouse=True)
async def cancel_after_timeout():
    """Cancel a test whose peer keeps a stream open indefinitely."""
    timer = asyncio.get_running_loop().call_later(TEST_TIMEOUT, lambda: [task.cancel() for task in asyncio.all_tasks()])
    yield
    timer.cancel()


@pytest.fixture
def release_events():
    """Setting `release_events[task_id]` unblocks the agent's `hold` command."""
    return defaultdict(asyncio.Event)


@pytest.fixture
def agent(release_events):
    agent = Agent("Ours", "Un agent d'été", route=lambda message: "reply" if message.text == "reply" else None)

    @agent.skill
    async def act(task):
        if task.saved:
            return f"got {task.message.text}"
        await task.progress("starting", 0)
        await task.emit("PLAN", {"step": 1})
        match task.message.parts[0].text:
            case "ask":
                task.saved["asked"] = True
                await task.add_artifact("before ")
                return InputRequired("Which?")
            case "fail":
                return Failed("no luck")
            case "echo":
                return task.message.parts[1:]
            case "hold":
                await task.write("one ")
                await release_events[task.id].wait()
                await task.write("two ")
            case text:
                for character in text:
                    await task.write(character)
        return None

    @agent.skill(direct=True)
    async def reply(task):
        return "directly"

    return agent


@pytest.fixture
async def webhook_endpoint():
    """A webhook's URL, and a queue of the headers and JSON of each post to it."""
    posts = asyncio.Queue()
    app = web.Application()

    async def receive_webhook(request):
        posts.put_nowait((request.headers, await request.json()))
        return web.Response()

    app.router.add_post("/", receive_webhook)
    async with serve_app(app) as url:
        yield url, posts
