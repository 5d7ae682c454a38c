"""The aiohttp front end: adds an HttpApp's routes to an application, and starts and stops with it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from functools import partial
from urllib.parse import quote
from weakref import WeakKeyDictionary, WeakSet

from aiohttp import web
from aiohttp.http import HttpProcessingError

from a2a_async.errors import HTTPStatusError
from a2a_async.server.http.app import HttpApp
from a2a_async.server.http.messages import PATH_SAFE_CHARACTERS, HttpRequest, HttpResponse, Route
from a2a_async.server.http.transfers import Transfers
from a2a_async.server.request import MountLocation
from a2a_async.sse.writers import AiohttpWriter, ResponseWriter
from a2a_async.wire import CARD_PATHS

_NO_PARAMS: Mapping[str, str] = {}

_shutdown_groups: WeakKeyDictionary[web.Application, WeakSet[_Mount]] = WeakKeyDictionary()


class AiohttpRequest(HttpRequest):
    """Adapts an aiohttp `request` whose route has `route_depth` path segments below the mount point."""

    __slots__ = ("_request", "_route_depth", "started_response")

    def __init__(self, request: web.Request, route_depth: int = 0) -> None:
        super().__init__(request.headers, request.remote, request.method, request.match_info)
        self.started_response: web.StreamResponse | None = None
        self._request = request
        self._route_depth = route_depth

    def get_native_request(self) -> web.Request:
        return self._request

    def get_mount_location(self) -> MountLocation:
        request = self._request
        path = request.rel_url.raw_path.rsplit("/", self._route_depth)[0]
        return MountLocation(request.scheme, request.host, path)

    def get_query_params(self) -> Mapping[str, str]:
        url = self._request.rel_url
        return url.query if url.raw_query_string else _NO_PARAMS

    def get_buffered_body(self) -> bytes | None:
        content = self._request.content
        if content.is_eof() and not content.at_eof() and not content.exception():
            return content.read_nowait()
        return None if self._request.body_exists else b""

    async def iter_body(self) -> AsyncIterator[bytes]:
        content = self._request.content
        try:
            if content.at_eof():  # A middleware has consumed the stream, and the request has cached the body.
                yield await self._request.read()
            while chunk := await content.readany():
                yield chunk
        except (ConnectionError, web.RequestPayloadError, HttpProcessingError) as error:
            raise HTTPStatusError(f"The request's body cannot be read: {error!r:.200}", 400) from None

    async def start_response(self) -> ResponseWriter:
        self.started_response = web.StreamResponse(headers=self.response_headers)
        await self.started_response.prepare(self._request)
        return AiohttpWriter(self._request, self.started_response)

    def is_host_exception(self, error: Exception) -> bool:
        return isinstance(error, web.HTTPException)


def mount_app(http_app: HttpApp, app: web.Application, prefix: str) -> None:
    """Add the routes of `http_app` to `app` under `prefix`, and tie the server's lifecycle to that of `app`.

    Raises:
        ValueError: If `prefix` is not a fixed path, or `app` already has one of the routes.
    """
    if quote(prefix, safe=PATH_SAFE_CHARACTERS) != prefix:  # aiohttp would match only some of the routes.
        raise ValueError(f"The prefix must be a fixed path that needs no percent-encoding, not {prefix!r}")
    prefix = ("/" + prefix.strip("/")).rstrip("/")
    routes = [route for route in http_app.routes if prefix + route.path]
    _check_conflicts(app, prefix, routes)
    mount = _Mount(http_app, app)
    for route in routes:
        handler = partial(mount.handle_request, route, route.path.count("/"))
        app.router.add_route(route.method, prefix + route.path.replace("}", ":[^/]+}"), handler)
    app.cleanup_ctx.append(mount.serve_while_running)
    app.on_shutdown.insert(0, mount.disable_keep_alive)
    app.on_shutdown.append(mount.drain_group)


def _check_conflicts(app: web.Application, prefix: str, routes: list[Route]) -> None:
    """aiohttp would silently let the earlier of two equal routes win. An application may serve its own card."""
    existing = {(route.method, route.resource.canonical) for route in app.router.routes() if route.resource}
    for route in routes:
        if (route.method, prefix + route.path) in existing and route.path not in CARD_PATHS:
            raise ValueError(
                f"The app already has a route for {route.method} {prefix + route.path}; mount at another prefix"
            )


class _Mount:
    """One server at one prefix of one application.

    aiohttp runs shutdown handlers sequentially, so the first to run drains all mounts of its root application
    concurrently. A sub-application has no reference to its root, so a mount learns it from a request.
    """

    def __init__(self, http_app: HttpApp, app: web.Application) -> None:
        self._http_app = http_app
        self._is_stopping = False
        self._transports: dict[asyncio.Task[None], asyncio.Transport] = {}  # by the task of their connection
        self._join_group(app)

    async def handle_request(self, route: Route, route_depth: int, native_request: web.Request) -> web.StreamResponse:
        if native_request.task not in self._transports:
            self._add_connection(native_request)
        request = AiohttpRequest(native_request, route_depth)
        response = self._build_native_response(request, await self._http_app.handle_request(route, request))
        if self._is_stopping:
            response.force_close()
        return response

    async def serve_while_running(self, app: web.Application) -> AsyncIterator[None]:
        self._is_stopping = False
        await self._http_app.lifecycle.add_host(self)
        yield
        await self._http_app.lifecycle.remove_host(self)

    async def disable_keep_alive(self, app: web.Application) -> None:
        """Close each connection after its next response.

        aiohttp has just done that for the connections that it knows, but one that was accepted a moment earlier
        registers later. Once idle, it would delay the shutdown by the runner's whole `shutdown_timeout`.
        """
        self._is_stopping = True

    async def drain_group(self, app: web.Application) -> None:
        await asyncio.gather(*(mount._http_app.lifecycle.drain_host(mount) for mount in self._group))

    def _build_native_response(self, request: AiohttpRequest, response: HttpResponse | None) -> web.StreamResponse:
        if request.started_response is not None:
            return request.started_response
        assert response is not None
        if isinstance(response.body, bytes):
            return web.Response(status=response.status, body=response.body or None, headers=request.response_headers)
        return _GeneratorResponse(request, response.status, response.body, self._http_app.transfers)

    def _add_connection(self, request: web.Request) -> None:
        """Learn the root application, and close the connection of `request` as soon as aiohttp stops reading it.

        At shutdown aiohttp ends the task of each idle connection, but leaves its socket open until the application
        has stopped. A request sent on it would hang for all of `shutdown_grace`, and then fail with an unknown outcome.
        """
        self._join_group(request.match_info.apps[0])
        if transport := request.transport:
            self._transports[request.task] = transport
            request.task.add_done_callback(lambda task: self._transports.pop(task).close())

    def _join_group(self, app: web.Application) -> None:
        self._group = _shutdown_groups.setdefault(app, WeakSet())
        self._group.add(self)


class _GeneratorResponse(web.StreamResponse):
    """Writes its body after the handler has returned, so that the host's middleware can still add headers."""

    def __init__(self, request: HttpRequest, status: int, chunks: AsyncGenerator[bytes], transfers: Transfers) -> None:
        super().__init__(status=status, headers=request.response_headers)
        self._native_request: web.Request = request.get_native_request()
        self._chunks: AsyncGenerator[bytes] | None = chunks
        self._transfers = transfers

    async def write_eof(self, data: bytes = b"") -> None:
        if (chunks := self._chunks) is not None:
            self._chunks = None  # The writer calls this method again to terminate the body.
            async with aclosing(chunks):
                if self._native_request.method != "HEAD":
                    await self._transfers.write_chunks(AiohttpWriter(self._native_request, self), chunks)
        await super().write_eof(data)
