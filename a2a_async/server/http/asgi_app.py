"""The ASGI front end: serves an HttpApp's routes, alone or mounted in FastAPI or Starlette."""

import asyncio
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from urllib.parse import quote, unquote

from a2a_async.server.http.app import HttpApp
from a2a_async.server.http.asgi_host import abort_connection, run_lifespan
from a2a_async.server.http.asgi_request import ASGIRequest
from a2a_async.server.http.messages import PATH_SAFE_CHARACTERS, HttpResponse, Route
from a2a_async.sse.writers import ASGIMessage, ASGIReceive, ASGISend, ASGIWriter

_PLACEHOLDER = re.compile(r"\\{(\w+)\\}")  # in a path that `re.escape` has processed
_NO_PARAMS: Mapping[str, str] = {}


class ASGIApp:
    """An ASGI 3 application for the routes of `http_app`. It starts and stops the server if it gets a lifespan."""

    def __init__(self, http_app: HttpApp) -> None:
        self._http_app = http_app
        self._router = _Router(http_app.routes)

    async def __call__(self, scope: ASGIMessage, receive: ASGIReceive, send: ASGISend) -> None:
        if scope["type"] != "http":
            return await (self._handle_lifespan(receive, send) if scope["type"] == "lifespan" else _reject_socket(send))
        path = _get_route_path(scope)
        route, path_params = self._router.match_route(scope["method"], path)
        request = ASGIRequest(scope, receive, send, path_params)
        if route is None:
            return await self._reject_unmatched(request, path)
        try:
            if response := await self._http_app.handle_request(route, request):
                await self._send_response(request, response)
        finally:
            if request.writer:
                request.writer.close()
        if request.writer:
            await _close_if_truncated(scope, request.writer)
        return None

    async def _send_response(self, request: ASGIRequest, response: HttpResponse) -> None:
        with suppress(OSError):  # The client has disconnected or stalled.
            if isinstance(response.body, bytes):
                return await request.send_response(response.status, response.body)
            async with aclosing(response.body) as chunks:
                if request.method == "HEAD":
                    return await request.send_response(response.status, b"")
                await self._http_app.transfers.write_chunks(await request.start_response(response.status), chunks)
        return None

    async def _reject_unmatched(self, request: ASGIRequest, path: str) -> None:
        request.response_headers["Content-Type"] = "text/plain"
        if allowed_methods := ",".join(self._router.list_methods(path)):
            request.response_headers["Allow"] = allowed_methods
            await request.send_response(405, b"405: Method Not Allowed")
        else:
            await request.send_response(404, b"404: Not Found")

    async def _handle_lifespan(self, receive: ASGIReceive, send: ASGISend) -> None:
        phase = "startup"
        await receive()
        try:
            async with run_lifespan(self._http_app.lifecycle):
                await send({"type": "lifespan.startup.complete"})
                await receive()
                phase = "shutdown"
        except Exception:
            await send({"type": f"lifespan.{phase}.failed", "message": traceback.format_exc()})
        else:
            await send({"type": "lifespan.shutdown.complete"})


class _Router:
    """Matches literal paths first, then patterns in the order of `routes`."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self._methods = sorted({route.method for route in routes})
        self._literal_routes = {(route.method, route.path): route for route in routes if "{" not in route.path}
        self._pattern_routes = [(_compile_path(route.path), route) for route in routes if "{" in route.path]

    def match_route(self, method: str, path: str) -> tuple[Route | None, Mapping[str, str]]:
        """Return the route for the percent-encoded `path`, or None, and its decoded parameters."""
        if route := self._literal_routes.get((method, path)):
            return route, _NO_PARAMS
        for pattern, route in self._pattern_routes:
            if route.method == method and (match := pattern.fullmatch(path)):
                return route, {name: unquote(value) for name, value in match.groupdict().items()}
        return None, _NO_PARAMS

    def list_methods(self, path: str) -> Iterator[str]:
        return (method for method in self._methods if self.match_route(method, path)[0])


def _compile_path(path: str) -> re.Pattern[str]:
    return re.compile(_PLACEHOLDER.sub(r"(?P<\1>[^/]+)", re.escape(path)))


def _get_route_path(scope: ASGIMessage) -> str:
    """Return the normalized, percent-encoded path below the mount point."""
    path: str = scope["path"]
    root_path = scope.get("root_path", "").rstrip("/")
    # A proxy may have stripped the leading segments of `root_path`, and not every server restores them.
    while not f"{path}/".startswith(f"{root_path}/") and root_path:
        root_path = "".join(root_path[1:].partition("/")[1:])
    route_path = path[len(root_path) :]
    raw_path = scope.get("raw_path") or b""
    if b"%" not in raw_path:
        return route_path
    # Only the raw path distinguishes an encoded slash in a parameter from a separator.
    segments = [unquote(segment) for segment in raw_path.decode("latin-1").split("/")]
    for index in range(1, len(segments)):
        if "/" + "/".join(segments[index:]) == route_path:
            return "".join("/" + quote(segment, safe=PATH_SAFE_CHARACTERS[1:]) for segment in segments[index:])
    return quote(route_path, safe=PATH_SAFE_CHARACTERS)


async def _close_if_truncated(scope: ASGIMessage, writer: ASGIWriter) -> None:
    if not writer.is_truncated:
        return
    if not abort_connection(scope):  # A middleware could turn a normal return into a complete response.
        raise ConnectionAbortedError("The response was aborted, because its reader stalled or the server is stopping")
    await asyncio.sleep(0)  # The server must see the disconnect first, or it logs an incomplete response.


async def _reject_socket(send: ASGISend) -> None:
    await send({"type": "websocket.close"})
