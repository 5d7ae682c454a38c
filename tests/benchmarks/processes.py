"""Each library under test runs in a subprocess, which replies to a line of stdin with a line of JSON."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from tests.support import NODE_MODULES, find_free_port

PROJECT_ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false", "NODE_ENV": "production"}
EVENT_LOOP = "uvloop" if find_spec("uvloop") else "asyncio"


class MissingPeerError(Exception):
    """A library under test is not installed."""


def run_event_loop(coroutine):
    """Run `coroutine` on the event loop that every Python library under test uses."""
    return import_module(EVENT_LOOP).run(coroutine)


def build_caching_environment(directory):
    """Return the environment of a Python process that caches its bytecode in `directory`."""
    return ENVIRONMENT | {"PYTHONPYCACHEPREFIX": str(directory), "PYTHONDONTWRITEBYTECODE": ""}


def get_resident_bytes(pid):
    page_count = Path(f"/proc/{pid}/statm").read_text().split()[1]
    return int(page_count) * os.sysconf("SC_PAGE_SIZE")


class BenchmarkProcess:
    def __init__(self, process):
        self._process = process
        self.url = None

    async def send_request(self, request=None):
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        if not (line := await self._process.stdout.readline()):
            raise RuntimeError(f"Benchmark process {self._process.pid} exited; its stderr is above")
        return json.loads(line)

    async def get_cpu_seconds(self):
        return (await self.send_request())["cpu_seconds"]

    async def get_asyncio_task_count(self):
        return (await self.send_request())["asyncio_task_count"]

    def get_resident_bytes(self):
        return get_resident_bytes(self._process.pid)


@asynccontextmanager
async def start_process(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*command, **pipes, cwd=PROJECT_ROOT, env=ENVIRONMENT)
    try:
        yield BenchmarkProcess(process)
    finally:
        await process.communicate(b"")  # The process exits when its stdin closes.


@asynccontextmanager
async def start_server(library):
    """Start the server for `library` from `servers/`, and wait until it accepts connections."""
    port = find_free_port()
    async with start_process(*build_server_command(library), str(port)) as process:
        process.url = f"http://127.0.0.1:{port}"
        while await process.send_request() and not await is_listening(port):
            await asyncio.sleep(0.02)
        yield process


def start_client(library, url):
    """Start the client for `library` from `clients.py`."""
    return start_process(sys.executable, "-m", "tests.benchmarks.clients", library, url)


def build_server_command(library):
    if library != "js-sdk":
        return [sys.executable, "-m", "tests.benchmarks.servers", library.replace("-", "_")]
    if not (shutil.which("node") and NODE_MODULES.is_dir()):
        raise MissingPeerError("it needs Node.js and `npm ci --prefix tests`")
    return ["node", "--no-warnings", Path(__file__).parent / "servers" / "js_sdk.mjs"]


async def is_listening(port):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        return False
    writer.close()
    return True
