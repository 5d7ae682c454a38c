"""A TCP proxy that injects network faults."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any, Literal, Self

from yarl import URL

type Fault = Literal["cut", "close", "stall", "502", "503"]

_ERROR_RESPONSE = b"HTTP/1.1 %b Proxy Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class FlakyProxy:
    """A loopback proxy that breaks connections. Use it with `async with`, and call `url` instead of the target.

    Args:
        target: The URL of the server.
        cut_after: A range `(low, high)`. Each connection breaks after a random number of response bytes in it.
        faults: The ways to break one. "cut" resets it, "close" ends it cleanly, "stall" stops forwarding, and "502"
            and "503" reset it and answer the next connection with that status.
        seed: The seed of the random choices.
        on_cut: Called with each fault.

    Attributes:
        cuts: The number of broken connections.
        down: While it is true, every connection is answered with a 503.
    """

    def __init__(
        self,
        target: str,
        *,
        cut_after: tuple[int, int] | None = None,
        faults: tuple[Fault, ...] = ("cut",),
        seed: int = 0,
        on_cut: Callable[[Fault], object] | None = None,
    ) -> None:
        self.url = ""
        self.cuts = 0
        self.down = False
        self.cut_after = cut_after
        self._target = URL(target)
        self._faults = faults
        self._random = Random(seed)
        self._on_cut = on_cut
        self._next_status = b""
        self._connections: dict[asyncio.Task[Any], asyncio.StreamWriter] = {}

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._handle_connection, "127.0.0.1", 0, backlog=1024)
        port = self._server.sockets[0].getsockname()[1]
        self.url = str(self._target.with_host("127.0.0.1").with_port(port)).rstrip("/")
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        await asyncio.sleep(0)  # A connection that was just accepted must be registered before it can be aborted.
        for writer in self._connections.values():
            writer.transport.abort()
        if self._connections:
            await asyncio.wait(self._connections)

    def cut(self) -> None:
        """Reset every open connection."""
        for writer in self._connections.values():
            self.cuts += 1
            writer.transport.abort()

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._connections[task] = writer
        status = b"503" if self.down else self._next_status
        self._next_status = b""
        try:
            with suppress(OSError):
                if status:
                    await reader.read(1)
                    writer.write(_ERROR_RESPONSE % status)
                    await _copy_stream(reader, None)
                elif self._server.is_serving():
                    await self._relay_connection(reader, writer)
        finally:
            del self._connections[task]
            writer.close()

    async def _relay_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        upstream_reader, upstream_writer = await asyncio.open_connection(self._target.host, self._target.port)
        directions = [
            asyncio.create_task(_copy_stream(reader, upstream_writer)),
            asyncio.create_task(self._forward_responses(upstream_reader, writer)),
        ]
        try:
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        finally:
            upstream_writer.transport.abort()
            for direction in directions:
                direction.cancel()
            await asyncio.gather(*directions, return_exceptions=True)

    async def _forward_responses(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not self.cut_after:
            await _copy_stream(reader, writer)
            return
        byte_limit = self._random.randint(*self.cut_after)
        fault = self._random.choice(self._faults)
        forwarded = bytearray()
        while len(forwarded) < byte_limit:
            if not (data := await reader.read(byte_limit - len(forwarded))):
                return
            writer.write(data)
            forwarded += data
            await writer.drain()
        if fault == "close":
            await _end_chunked_body(bytes(forwarded), reader, writer)
        self.cuts += 1
        if self._on_cut:
            self._on_cut(fault)
        if fault == "stall":
            await asyncio.Future()
        self._next_status = fault.encode() if fault.isdigit() else b""


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter | None) -> None:
    while data := await reader.read(2**16):
        if writer:
            writer.write(data)
            await writer.drain()


async def _end_chunked_body(forwarded: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """If a chunked body is in progress, complete its current chunk and terminate it."""
    headers, _, body = forwarded[forwarded.rfind(b"HTTP/1.1 ") :].partition(b"\r\n\r\n")
    if b"chunked" not in headers.lower() or not body:
        return
    while body:
        size, separator, remainder = body.partition(b"\r\n")
        if not separator or not int(size, 16):
            return
        if (missing_count := int(size, 16) + 2 - len(remainder)) > 0:
            writer.write(await reader.readexactly(missing_count))
        body = remainder[int(size, 16) + 2 :]
    writer.write(b"0\r\n\r\n")
