import asyncio
import logging
import socket
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from a2a_async.sse import SSEParser, to_event


class SSEServer:
    """One handler on a real loopback server, and the readers that connect to it."""

    def __init__(self, stack, cancels_handlers):
        self.cancels_handlers = cancels_handlers
        self.app = web.Application()
        self.handler_finished = asyncio.Event()  # set when a handler has ended, in any way
        self._stack = stack

    async def serve(self, handler):
        async def run_handler(request):
            try:
                return await handler(request)
            finally:
                self.handler_finished.set()

        self.app.router.add_get("/", run_handler)
        self.runner = web.AppRunner(self.app, handler_cancellation=self.cancels_handlers, shutdown_timeout=60)
        await self.runner.setup()
        self._stack.push_async_callback(self.runner.cleanup)
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        self.address = self.runner.addresses[0]
        self.url = "http://{}:{}/".format(*self.address)
        self.session = await self._stack.enter_async_context(aiohttp.ClientSession())

    async def open_reader(self):
        response = await self.session.get(self.url)
        self._stack.callback(response.close)
        return Reader(response)

    async def serve_and_read(self, handler):
        """Serve `handler`, and return all the events of one request."""
        await self.serve(handler)
        return await (await self.open_reader()).read_remaining()

    async def open_socket(self, version="1.1"):
        """Send a request from a socket with a small window, which reads only when the test does."""
        sock = self._stack.enter_context(socket.socket())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        sock.connect(self.address)
        sock.sendall(f"GET / HTTP/{version}\r\nHost: test\r\nConnection: close\r\n\r\n".encode())
        sock.setblocking(False)
        return RawReader(sock)


class Reader:
    def __init__(self, response):
        self.response = response
        self.disconnect = response.close
        self._parser = SSEParser(2**24)
        self._pending_frames = []

    async def read_event(self):
        while not self._pending_frames:
            chunk = await self.response.content.readany()
            assert chunk, "the stream ended"
            self._pending_frames += self._parser.feed(chunk)
        return to_event(self._pending_frames.pop(0))

    async def read_remaining(self):
        return [to_event(frame) for frame in self._pending_frames + self._parser.feed(await self.response.read())]


class RawReader:
    def __init__(self, sock):
        self.sock = sock
        self.disconnect = sock.close
        self.received = bytearray()

    async def read(self):
        chunk = await asyncio.get_running_loop().sock_recv(self.sock, 65536)
        self.received += chunk
        return chunk

    async def read_until(self, marker):
        while marker not in self.received:
            assert await self.read(), "the stream ended"

    async def read_remaining(self):
        while await self.read():
            pass
        return bytes(self.received)

    async def read_events(self):
        """All the events of an HTTP/1.0 reply, which has no chunks."""
        body = (await self.read_remaining()).partition(b"\r\n\r\n")[2]
        return [to_event(frame) for frame in SSEParser(2**24).feed(body)]


@pytest.fixture(params=[False, True], ids=["handler-continues", "handler-is-cancelled"])
async def sse_server(request, caplog):
    async with AsyncExitStack() as stack:
        yield SSEServer(stack, request.param)
    assert [r for r in caplog.get_records("call") if r.name == "asyncio" and r.levelno >= logging.ERROR] == []


@pytest.fixture
def get_logged_errors(caplog):
    """Return a function that gives the exceptions logged so far."""
    return lambda: [r.exc_info and r.exc_info[1] for r in caplog.records if r.levelno >= logging.WARNING]
