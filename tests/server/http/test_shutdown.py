"""Connections during the shutdown of an aiohttp application."""

import asyncio
import socket

from aiohttp import web

from a2a_async import A2AServer


async def test_a_connection_that_is_registered_after_shutdown_began_does_not_delay_it(scripted_agent):
    """A connection that was accepted just before the listener closed reaches aiohttp after its `pre_shutdown`."""
    client_socket, server_socket = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=client_socket)

    async def send_late_request(_):
        await asyncio.get_running_loop().connect_accepted_socket(runner.server, server_socket)
        writer.write(b"GET /tasks/none HTTP/1.1\r\nHost: agent\r\n\r\n")
        await reader.readuntil(b"\r\n\r\n")

    app = web.Application()
    app.on_shutdown.append(send_late_request)
    runner = web.AppRunner(A2AServer(scripted_agent).mount(app), shutdown_timeout=3600)
    await runner.setup()
    try:
        await asyncio.wait_for(runner.cleanup(), 30)
    finally:
        writer.close()
