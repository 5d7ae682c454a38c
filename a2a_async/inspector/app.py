"""Serves the inspector's page and API on loopback."""

import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import web

from a2a_async.concurrency import BackgroundTasks
from a2a_async.inspector import api
from a2a_async.inspector.access import add_security_headers, create_access_middleware
from a2a_async.inspector.limits import InspectorLimits
from a2a_async.inspector.settings import ConnectionSettings
from a2a_async.inspector.workspace import Workspace
lazy from a2a_async.server.server import A2AServer

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_SHUTDOWN_TIMEOUT = 0.1  # seconds; a long poll is always open, and is safe to abort.


@asynccontextmanager
async def serve_inspector(
    settings: ConnectionSettings | None = None,
    *,
    port: int = 0,
    server: A2AServer | None = None,
    limits: InspectorLimits | None = None,
) -> AsyncIterator[str]:
    """Serve the inspector on 127.0.0.1, and yield its URL, which contains this launch's token.

    Args:
        settings: The agent to connect to, in the background. Without it the page asks for one.
        port: The port to listen on, or 0 for a free one.
        server: The server behind `settings`, if it runs in this process. The page then shows durable steps.
        limits: The bounds on memory and waits.

    Raises:
        OSError: `port` cannot be bound.
    """
    launch_token = secrets.token_urlsafe()
    workspace = Workspace(limits or InspectorLimits(), {settings.url: server} if settings and server else {})
    runner = web.AppRunner(_create_app(workspace, launch_token), access_log=None, shutdown_timeout=_SHUTDOWN_TIMEOUT)
    background_tasks = BackgroundTasks()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(workspace.close)
        stack.push_async_callback(background_tasks.cancel_all, _SHUTDOWN_TIMEOUT)
        stack.push_async_callback(runner.cleanup)
        await runner.setup()
        if settings:
            background_tasks.start_task(workspace.connect_agent(settings))
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/#token={launch_token}"


def _create_app(workspace: Workspace, launch_token: str) -> web.Application:
    middlewares = [create_access_middleware(launch_token), api.convert_errors]
    app = web.Application(middlewares=middlewares, client_max_size=workspace.limits.max_file_size)
    app[api.WORKSPACE] = workspace
    app.on_response_prepare.append(add_security_headers)
    app.add_routes(api.routes)
    app.router.add_get("/", _serve_page)
    app.router.add_static("/static", _STATIC_DIRECTORY)
    return app


async def _serve_page(_request: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC_DIRECTORY / "index.html")
