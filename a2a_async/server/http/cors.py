"""Cross-origin resource sharing (CORS), for pages that call the agent from another origin."""

import re
from collections.abc import Sequence
from functools import partial

from a2a_async.server.http.messages import HttpRequest, HttpResponse, Route
from a2a_async.server.service.service import EXTENSIONS_HEADER, V03_EXTENSIONS_HEADER
from a2a_async.wire import LATEST_ID_HEADER, STORE_ID_HEADER

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:.]+\])(:[0-9]+)?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_HEADER_LIST = re.compile(r"[\w!#$%&'*+.^`|~, -]*", re.ASCII)
_PREFLIGHT_MAX_AGE = "600"
_PROTOCOL_HEADERS = (EXTENSIONS_HEADER, V03_EXTENSIONS_HEADER, LATEST_ID_HEADER, STORE_ID_HEADER)
_FILE_HEADERS = ("Accept-Ranges", "Content-Range", "Content-Disposition", "Repr-Digest")
_EXPOSED_HEADERS = ", ".join([*_PROTOCOL_HEADERS, *_FILE_HEADERS, "Retry-After", "WWW-Authenticate", "ETag"])


class CorsPolicy:
    """Allows pages of the listed origins to read responses.

    Args:
        origins: Origins such as "https://app.example", which may also send cookies. "*" allows every other
            origin, without cookies.

    Raises:
        ValueError: If an item is not an origin.
    """

    def __init__(self, origins: Sequence[str]) -> None:
        origins = [origins] if isinstance(origins, str) else origins
        self._allows_any_origin = "*" in origins
        self._origins = {_normalize_origin(origin) for origin in origins if origin != "*"}

    def set_response_headers(self, request: HttpRequest) -> None:
        """Set the CORS headers that the origin of `request` is entitled to."""
        headers = request.response_headers
        headers["Vary"] = "Origin"
        origin = request.headers.get("Origin", "")
        if origin in self._origins:
            headers["Access-Control-Allow-Origin"] = origin
            headers["Access-Control-Allow-Credentials"] = "true"
        elif self._allows_any_origin:
            headers["Access-Control-Allow-Origin"] = "*"
        else:
            return
        headers["Access-Control-Expose-Headers"] = _EXPOSED_HEADERS


def build_preflight_routes(routes: Sequence[Route]) -> list[Route]:
    """Return an OPTIONS route for each path of `routes`. A preflight request carries no credentials."""
    handler = partial(_handle_preflight, ", ".join(sorted({route.method for route in routes})))
    return [Route("OPTIONS", path, handler) for path in dict.fromkeys(route.path for route in routes)]


async def _handle_preflight(allowed_methods: str, request: HttpRequest) -> HttpResponse:
    headers = request.response_headers
    requested_headers = request.headers.get("Access-Control-Request-Headers", "")
    if "Access-Control-Allow-Origin" not in headers or not _HEADER_LIST.fullmatch(requested_headers):
        return HttpResponse(403)
    headers["Access-Control-Allow-Methods"] = allowed_methods
    headers["Access-Control-Allow-Headers"] = requested_headers  # An auth scheme may use any header.
    headers["Access-Control-Max-Age"] = _PREFLIGHT_MAX_AGE
    return HttpResponse(204)


def _normalize_origin(origin: str) -> str:
    """Return `origin` as a browser serializes it."""
    normalized = origin.lower().removesuffix("/")
    if not _ORIGIN.fullmatch(normalized):
        raise ValueError(f"cors_origins takes '*' or origins such as 'https://app.example', not {origin!r}")
    return normalized.removesuffix(_DEFAULT_PORTS.get(normalized.partition(":")[0], ""))
