"""Keeps other web sites and other local users from using the inspector, and an agent's content from running."""

import hmac

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob: data:; "
    "media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


def create_access_middleware(launch_token: str) -> Middleware:
    """Return a middleware that checks `Host` and `Origin` on every request, and `launch_token` under /api/.

    The token travels in a header, as a cookie would also be sent to every other port of the host.
    """

    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if host.partition(":")[0] not in _LOOPBACK_HOSTS:  # DNS rebinding; a forwarded port may differ from ours.
            raise web.HTTPForbidden(text="The Host header must be 127.0.0.1 or localhost")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="The Origin header must be the inspector's own")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.path.startswith("/api/") and not (token.isascii() and hmac.compare_digest(token, launch_token)):
            raise web.HTTPUnauthorized(text="Open the address that the command printed: it has this launch's token")
        return await handler(request)

    return check_access


async def add_security_headers(_request: web.Request, response: web.StreamResponse) -> None:
    """Add the content security policy and the isolation headers to `response`."""
    response.headers.update(_SECURITY_HEADERS)
