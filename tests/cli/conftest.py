"""The command blocks, so the servers that it calls run on a thread of their own."""

import asyncio
import io
import json
import os
import re
import shlex
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, ExitStack
from typing import NamedTuple

import pytest
from aiohttp import web

from a2a_async.cli import main
from a2a_async.testing import serve, serve_app
from tests.cli.sample_agent import create_agent


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def get_suggested_command(self, label):
        """Return the arguments of the command that is suggested after `label`."""
        return shlex.split(re.search(rf"{label}: +a2a-async (.*)", self.err)[1])

    def get_error(self):
        """Return the exit code and the message of a command that printed one error and nothing else."""
        assert (self.out, self.err[:7], self.err.count("\n")) == ("", "Error: ", 1), self
        return self.code, self.err[7:-1]


def wait_for_result(process, out=b""):
    out += process.stdout.read()
    err = process.stderr.read()
    return Result(process.wait(), out.decode(), err.decode())


def serve_frames(frames):
    """Serve an agent that responds to every request with one stream of JSON-RPC `frames`."""

    async def handle_request(request):
        body = "".join(f"data: {json.dumps({'jsonrpc': '2.0', 'id': 1, **frame})}\n\n" for frame in frames)
        return web.Response(text=body, content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/", handle_request)
    return serve_app(app)


class BackgroundLoop:
    def __init__(self, loop):
        self.loop = loop
        self.stack = AsyncExitStack()

    def run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(30)

    def enter_context(self, manager):
        return self.run_coroutine(self.stack.enter_async_context(manager))


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PYTHONUTF8", "1")
    # Without cached bytecode, each process would spend a second on compiling.
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "")
    for name in ("A2A_TOKEN", "A2A_HEADERS", "A2A_STORE", "FORCE_COLOR", "COLUMNS", "LINES", "PYTHONUNBUFFERED"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def background_loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield (background_loop := BackgroundLoop(loop))
    try:
        background_loop.run_coroutine(background_loop.stack.aclose())
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture
def agent():
    return create_agent()


@pytest.fixture
def server_url(background_loop, agent):
    return background_loop.enter_context(serve(agent)).url


@pytest.fixture
def release_skill(background_loop, agent):
    return lambda: background_loop.loop.call_soon_threadsafe(agent.release_event.set)


@pytest.fixture
def serve_fixed_result(background_loop):
    """Serve an agent that responds to every request with one result, and return the arguments that call it."""

    def start_server(result):
        async def handle_request(request):
            return web.json_response({"jsonrpc": "2.0", "id": (await request.json())["id"], "result": result})

        app = web.Application()
        app.router.add_post("/", handle_request)
        url = background_loop.enter_context(serve_app(app))
        return url, "--protocol=1.0", f"--endpoint={url}"

    return start_server


@pytest.fixture
def run_cli(capfd, monkeypatch):
    """Run the command in this process, with its output piped."""

    def run_command(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["a2a-async", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capfd.readouterr()
        with pytest.raises(SystemExit) as caught:
            main()
        return Result(caught.value.code, *capfd.readouterr())

    return run_command


@pytest.fixture
def start_cli():
    """Start the command as a process."""
    with ExitStack() as stack:

        def start_command(*arguments, **streams):
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
            environment = os.environ | {"PYTHONWARNINGS": "error"}
            process = subprocess.Popen([sys.executable, "-m", "a2a_async.cli", *arguments], env=environment, **streams)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_command


@pytest.fixture
def start_serve(start_cli):
    """Start `serve` on a free port, and return the process and its URL."""

    def start_process(*arguments):
        process = start_cli("serve", *arguments, "--port", "0")
        line = process.stdout.readline().decode()
        assert " at http://127.0.0.1:" in line, line or process.stderr.read()
        return process, line.split()[-1]

    return start_process


class Terminal:
    """The user's side of a pseudo-terminal. `output` is all that was written to it."""

    def __init__(self, fd, process):
        self.fd = fd
        self.process = process
        self.output = b""
        self._search_start = 0

    def expect(self, text):
        while (found := self.output.find(text.encode(), self._search_start)) < 0:
            assert self._read_output(), f"no {text!r} in {self.output!r}"
        self._search_start = found + len(text.encode())

    def send_keys(self, keys):
        os.write(self.fd, keys.encode())

    def wait(self):
        while self._read_output():
            pass
        return self.process.wait()

    def _read_output(self):
        try:
            self.output += (data := os.read(self.fd, 2**16))
        except OSError:  # On Linux, EIO means that the other side has closed.
            return False
        return bool(data)


@pytest.fixture
def start_in_terminal(start_cli):
    with ExitStack() as stack:

        def start_command(*arguments, **streams):
            controller_fd, device_fd = os.openpty()
            stack.callback(os.close, controller_fd)
            process = start_cli(*arguments, **dict.fromkeys(("stdin", "stdout", "stderr"), device_fd) | streams)
            os.close(device_fd)
            return Terminal(controller_fd, process)

        yield start_command
