"""The aiohttp session behind a client: its lifetime, its proxy and its middlewares."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

from a2a_async.client.urls import is_loopback, parse_url
from a2a_async.errors import A2AError, DiscoveryError


class ConnectionPool:
    """Provides the user's `session`, or else one of its own for the current event loop.

    Attributes:
        middlewares: The middlewares of each request, or None for those of the session alone.
    """

    def __init__(
        self,
        session: aiohttp.ClientSession | None,
        middlewares: Sequence[aiohttp.ClientMiddlewareType],
        trace_configs: Sequence[aiohttp.TraceConfig],
    ) -> None:
        if session and trace_configs:
            raise ValueError("Pass trace_configs to your own session when you create it")
        # A request's middlewares replace those of its session, which has no public accessor for them.
        session_middlewares = session._middlewares if session else ()
        self.middlewares = (*(session_middlewares or ()), *middlewares) if middlewares else None
        self._session = session
        self._owns_session = session is None
        self._trace_configs = list(trace_configs)
        self._session_lifetime: AsyncGenerator[aiohttp.ClientSession] | None = None
        self._proxies: dict[str, str] = getproxies_environment() if session is None else {}

    @property
    def has_credentials(self) -> bool:
        """Whether the session adds default authentication or headers, which may be secret, to every request."""
        session = self._session
        return bool(session and (session.auth or any(name.lower() != "user-agent" for name in session.headers)))

    @property
    def connection_limit(self) -> int | None:
        """The number of simultaneous connections to one host that the session allows, or None for no limit."""
        connector = self._session and self._session.connector
        return min(filter(None, (connector.limit, connector.limit_per_host)), default=None) if connector else None

    async def get_session(self) -> aiohttp.ClientSession:
        """Return the session, or raise A2AError if it is closed or belongs to another event loop."""
        session = self._session
        if self._owns_session and (session is None or session.closed or session._loop.is_closed()):
            self._session_lifetime = _open_session(self._trace_configs)
            session = await anext(self._session_lifetime)
            self._session = session
        if session is None or session.closed:
            raise A2AError("The session that was passed to the client is closed")
        if session._loop is not asyncio.get_running_loop():
            raise A2AError(
                "The client's session belongs to another event loop. Create a client in each loop, or use SyncA2AClient"
            )
        return session

    def get_proxy(self, url: URL) -> URL | None:
        """Return the proxy for `url`, as `select_proxy` does. The user's session has its own settings."""
        return select_proxy(url, self._proxies)

    async def aclose(self) -> None:
        """Close the session, unless it is the user's."""
        lifetime = self._session_lifetime
        self._session_lifetime = None
        if lifetime:
            await lifetime.aclose()


def select_proxy(url: URL, proxies: Mapping[str, str]) -> URL | None:
    """Return the proxy for `url` from `proxies`, which has `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`.

    A loopback address has no proxy: there it would name the proxy's own machine, and the proxy could read the
    secret for an http `token_url`. aiohttp's `trust_env` would also send the credentials in `~/.netrc`.

    Raises:
        A2AError: If the variable is not an http or https URL.
    """
    proxy = proxies.get(url.scheme)
    if not proxy or is_loopback(url.host or ""):
        return None
    if proxy_bypass_environment(f"{url.raw_host}:{url.port}", proxies):
        return None
    try:
        return parse_url(proxy if "://" in proxy else f"http://{proxy}")
    except DiscoveryError:
        raise A2AError(f"{url.scheme.upper()}_PROXY must be an http or https URL") from None


async def _open_session(trace_configs: list[aiohttp.TraceConfig]) -> AsyncGenerator[aiohttp.ClientSession]:
    """`asyncio.run` closes suspended async generators before its loop, so the session never outlives the loop."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # Open streams must never delay a cancel request.
        cookie_jar=aiohttp.DummyCookieJar(),
        trace_configs=trace_configs,
    ) as session:
        yield session
