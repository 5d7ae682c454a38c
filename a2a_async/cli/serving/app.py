"""The aiohttp application that `a2a-async serve` runs."""

from collections.abc import Collection

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from a2a_async import A2AServer
from a2a_async.cli.output.escaping import print_notice
from a2a_async.cli.serving.options import ServeOptions
from a2a_async.client.urls import is_loopback


def create_app(server: A2AServer, address: str, options: ServeOptions) -> web.Application:
    """Return the application to serve at the IP address `address`. On loopback it validates the Host header."""

    async def announce_shutdown(_: web.Application) -> None:
        if task_count := server.stats().running_tasks:
            print_notice(f"Stopping. Running tasks ({task_count}) have {server.limits.shutdown_grace:g} s to finish.")

    app = web.Application()
    app.on_shutdown.append(announce_shutdown)
    if is_loopback(address):
        allowed_hosts = {host.lower() for host in options.allowed_hosts}
        if options.public_url:
            allowed_hosts.add(URL(options.public_url).raw_host or "")
        app.middlewares.append(create_host_middleware(allowed_hosts))
    return server.mount(app)


def list_warnings(server: A2AServer, address: str) -> list[str]:
    """Return the warnings about serving `server` at the IP address `address`."""
    if server.auth or is_loopback(address):
        return []
    return [f"Warning: there is no auth, so anyone who can reach {address} can run this agent."]


def create_host_middleware(allowed_hosts: Collection[str]) -> Middleware:
    """Return a middleware against DNS rebinding: it accepts only loopback names and `allowed_hosts`."""

    @web.middleware
    async def check_host(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "localhost").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not (is_loopback(name) or name in allowed_hosts or host in allowed_hosts):
            raise web.HTTPForbidden(text="This server does not accept that Host header; see --allow-host")
        return await handler(request)

    return check_host
