"""Liveness and readiness probes."""

import asyncio
import logging

from a2a_async.concurrency import StallTolerantTimeout
from a2a_async.errors import UnavailableError
from a2a_async.server.http.messages import JSON_MEDIA_TYPE, HttpRequest, HttpResponse, Route
from a2a_async.server.lifecycle import Lifecycle
from a2a_async.stores import Store

logger = logging.getLogger(__name__)

_STORE_PROBE_TIMEOUT = 2.0


class HealthProbes:
    """Serves `/healthz` and `/readyz`. They require no credentials, and reveal only a status."""

    def __init__(self, store: Store, lifecycle: Lifecycle) -> None:
        self._store = store
        self._lifecycle = lifecycle
        self._store_probe: asyncio.Task[bool] | None = None

    def build_routes(self) -> list[Route]:
        """Return the routes of both probes."""
        handlers = {"/healthz": self._get_liveness, "/readyz": self._get_readiness}
        return [Route(method, path, handler) for path, handler in handlers.items() for method in ("GET", "HEAD")]

    async def is_ready(self) -> bool:
        """Return whether the server accepts work and its store responds."""
        if not self._lifecycle.is_accepting:
            return False
        if self._store_probe is None or self._store_probe.done():  # Concurrent requests share one query.
            self._store_probe = asyncio.create_task(self._probe_store())
        return await asyncio.shield(self._store_probe)

    async def _get_liveness(self, request: HttpRequest) -> HttpResponse:
        return _build_response(request, 200, b"ok")

    async def _get_readiness(self, request: HttpRequest) -> HttpResponse:
        if await self.is_ready():
            return _build_response(request, 200, b"ok")
        return _build_response(request, 503, b"store unavailable" if self._lifecycle.is_accepting else b"draining")

    async def _probe_store(self) -> bool:
        try:
            async with StallTolerantTimeout(_STORE_PROBE_TIMEOUT):
                await self._store.get_head("readiness-probe")
        except (UnavailableError, TimeoutError) as error:
            logger.info("The readiness probe cannot reach the store: %r", error)
            return False
        return True


def _build_response(request: HttpRequest, status: int, state: bytes) -> HttpResponse:
    request.response_headers.update({"Content-Type": JSON_MEDIA_TYPE, "Cache-Control": "no-store"})
    return HttpResponse(status, b'{"status":"%b"}' % state)
