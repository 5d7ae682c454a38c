"""Wakes other replicas with LISTEN and NOTIFY."""

import asyncio
import logging
from contextlib import suppress

import asyncpg

from a2a_async.concurrency import StallTolerantTimeout
from a2a_async.stores.batching import TIMEOUT
from a2a_async.stores.postgres.connection import has_own_session
from a2a_async.stores.postgres.sources import DRIVER_ERRORS, ConnectionSource
from a2a_async.stores.sql.dialect import POLL_INTERVAL, Notifier

logger = logging.getLogger(__name__)

LISTENING_POLL_INTERVAL = 1.0  # seconds
KEEPALIVE_INTERVAL = 30.0
"""The seconds after which an idle connection sends a NOTIFY anyway. A NAT gateway may drop it without notice."""

_MIN_NOTIFY_INTERVAL = 0.002  # seconds
_RECONNECT_DELAY = 0.5  # seconds
_CLOSE_TIMEOUT = 0.1  # seconds
_GREETING = "?"


class PostgresNotifier(Notifier):
    """Sends `origin` on `channel`, and wakes this process when another origin does.

    A commit with a NOTIFY takes a lock for the whole server, so it is sent apart from writes, once for many of them.
    A process that starts to listen sends a greeting, which the others answer, so a lone one knows to send nothing.
    While it cannot LISTEN, as behind PgBouncer, the process polls as often as on other databases.
    """

    def __init__(self, source: ConnectionSource, channel: str, origin: str) -> None:
        super().__init__()
        self._source = source
        self._channel = channel
        self._origin = origin
        self._pending = asyncio.Event()
        self._is_alone = False
        self._is_closing = False
        self._task = asyncio.create_task(self._reconnect_until_closed())

    def notify_replicas(self) -> None:
        if not self._is_alone:
            self._pending.set()

    async def close(self) -> None:
        self._is_closing = True
        self._pending.set()
        await asyncio.wait([self._task], timeout=_CLOSE_TIMEOUT)
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _reconnect_until_closed(self) -> None:
        while not self._is_closing:
            try:
                async with self._source.hold_connection() as connection:
                    await self._use_connection(connection)
            except DRIVER_ERRORS as error:
                logger.debug("The PostgreSQL store's LISTEN connection failed: %r", error)
                self._is_alone = False
                self.poll_interval = POLL_INTERVAL
                self.wakeup.set()
                await asyncio.sleep(_RECONNECT_DELAY)

    async def _use_connection(self, connection: asyncpg.Connection) -> None:
        try:
            await self._start_listening(connection)
            await self._send_notifications(connection)
        except BaseException:
            with suppress(asyncpg.InterfaceError):  # A pool has already taken a closed connection back.
                connection.terminate()
            raise
        connection.remove_termination_listener(self._handle_termination)
        await connection.remove_listener(self._channel, self._handle_notification)

    async def _start_listening(self, connection: asyncpg.Connection) -> None:
        connection.add_termination_listener(self._handle_termination)
        async with StallTolerantTimeout(TIMEOUT):
            if await has_own_session(connection):
                await connection.add_listener(self._channel, self._handle_notification)
                self._is_alone = True
                await connection.execute(f"NOTIFY {self._channel}, '{self._origin}{_GREETING}'")
                self.poll_interval = LISTENING_POLL_INTERVAL

    async def _send_notifications(self, connection: asyncpg.Connection) -> None:
        while self._pending.is_set() or not self._is_closing:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._pending.wait(), KEEPALIVE_INTERVAL)
            self._pending.clear()
            async with StallTolerantTimeout(TIMEOUT):
                await connection.execute(f"NOTIFY {self._channel}, '{self._origin}'")
            await asyncio.sleep(_MIN_NOTIFY_INTERVAL)

    def _handle_notification(self, connection: object, process_id: int, channel: str, payload: str) -> None:
        if payload.removesuffix(_GREETING) == self._origin:
            return
        self.wakeup.set()
        if self._is_alone or payload.endswith(_GREETING):
            self._is_alone = False
            self._pending.set()

    def _handle_termination(self, connection: object) -> None:
        self._pending.set()  # The next NOTIFY fails, which starts a reconnect.
