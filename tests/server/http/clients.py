"""Low-level HTTP clients."""

import asyncio
import socket
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL


@asynccontextmanager
async def open_stalled_request(url):
    """Send a GET for `url`, and yield the socket and the start of the response. Nothing more is read."""
    parsed_url = URL(url)
    loop = asyncio.get_running_loop()
    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.setblocking(False)
        await loop.sock_connect(sock, ("127.0.0.1", parsed_url.port))
        await loop.sock_sendall(sock, f"GET {parsed_url.raw_path_qs} HTTP/1.1\r\nHost: agent\r\n\r\n".encode())
        yield sock, await loop.sock_recv(sock, 12)


async def post_body(url, body, content_type="application/json", **headers):
    async with aiohttp.request("POST", url, data=body, headers={"Content-Type": content_type, **headers}) as reply:
        return reply.status, await reply.json()
