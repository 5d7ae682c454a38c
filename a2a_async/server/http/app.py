"""HttpApp: everything that the aiohttp and ASGI front ends share."""

import logging
from collections.abc import Sequence

from a2a_async.errors import HTTPStatusError, UnavailableError
from a2a_async.server.http.cors import CorsPolicy, build_preflight_routes
from a2a_async.server.http.handler import NULL_ID
from a2a_async.server.http.messages import HttpRequest, HttpResponse, Route
from a2a_async.server.http.replies import build_error_response
from a2a_async.server.http.transfers import Transfers
from a2a_async.server.lifecycle import Lifecycle
from a2a_async.server.service.service import Service

logger = logging.getLogger(__name__)

_NOT_STARTED = (
    "The A2AServer has not been started. Pass lifespan=server.lifespan to the host application, or enter "
    "`async with server.lifespan()` in its own lifespan, and do not disable the ASGI server's lifespan support"
)


class HttpApp:
    """A server's HTTP routes, with the CORS and error handling that applies to each.

    A front end matches a request to one of `routes`, calls `handle_request`, and sends the response.

    Args:
        routes: The routes to serve.
        service: Decides what a caller may see of an error.
        transfers: Writes the bodies that are generators.
        lifecycle: Starts and stops the server with its host application.
        cors_origins: The origins whose pages may call the routes.
    """

    def __init__(
        self,
        routes: Sequence[Route],
        service: Service,
        transfers: Transfers,
        lifecycle: Lifecycle,
        cors_origins: Sequence[str],
    ) -> None:
        self.routes = [*routes, *build_preflight_routes(routes)] if cors_origins else routes
        self.transfers = transfers
        self.lifecycle = lifecycle
        self._service = service
        self._cors = CorsPolicy(cors_origins) if cors_origins else None

    async def handle_request(self, route: Route, request: HttpRequest) -> HttpResponse | None:
        """Return the response to `request`, or None if the handler of `route` has streamed it."""
        if self._cors:
            self._cors.set_response_headers(request)
        try:
            if not self.lifecycle.is_open:
                raise self._build_closed_error()
            return await route.handler(request)
        except Exception as error:
            if request.is_host_exception(error):
                raise
            public_error = self._service.to_public_error(error)
            return build_error_response(self._service, request, public_error, route.error_codec, NULL_ID)

    def _build_closed_error(self) -> HTTPStatusError:
        if self.lifecycle.has_started:
            return UnavailableError("The server has stopped")
        logger.error(_NOT_STARTED)
        return HTTPStatusError(_NOT_STARTED, 500)
