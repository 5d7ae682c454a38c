"""Where connections come from: a URL, or the application's pool."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import asyncpg

from a2a_async.stores.batching import TIMEOUT
from a2a_async.stores.sql.url import DatabaseURL

DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

_TLS_FILE_OPTIONS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")

type ConnectionSource = URLSource | PoolSource


class URLSource:
    """Connects to whichever host of `url` is the primary."""

    def __init__(self, url: DatabaseURL) -> None:
        credentials = url.credentials and f"{url.credentials}@"
        tls_files = {option: url.get_file(option) for option in _TLS_FILE_OPTIONS if url.options.get(option)}
        options = urlencode({"application_name": "a2a_async", **url.options, **tls_files})
        self._urls = deque(f"postgresql://{credentials}{host}/{url.database}?{options}" for host in url.hosts)

    async def connect(self) -> asyncpg.Connection:
        """Return a new connection. Each host has its own timeout, since a failed primary may not respond at all."""
        *first_urls, last_url = self._urls
        for url in first_urls:
            try:
                return await self._connect_to(url)
            except DRIVER_ERRORS:
                if self._urls[0] == url:
                    self._urls.rotate(-1)
        return await self._connect_to(last_url)

    @asynccontextmanager
    async def hold_connection(self) -> AsyncIterator[asyncpg.Connection]:
        connection = await self.connect()
        try:
            yield connection
        finally:
            connection.terminate()

    async def _connect_to(self, url: str) -> asyncpg.Connection:
        timeout = TIMEOUT if len(self._urls) == 1 else TIMEOUT / 3
        return await asyncpg.connect(url, timeout=timeout, statement_cache_size=0, target_session_attrs="read-write")


class PoolSource:
    """Borrows connections from `pool`."""

    def __init__(self, pool: asyncpg.Pool) -> None:
        if pool.get_max_size() < 2:
            raise ValueError("The pool's max_size must be at least 2, since the store keeps one connection for LISTEN")
        self._pool = pool

    @asynccontextmanager
    async def hold_connection(self) -> AsyncIterator[asyncpg.Connection]:
        async with self._pool.acquire(timeout=TIMEOUT) as connection:
            yield connection
