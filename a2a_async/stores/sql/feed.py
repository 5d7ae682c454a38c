"""Carries appends and signals to other processes, through the `notifications` table.

A transaction adds one row, with a checksum of each task id that it appended to and the topics that it signals. Every
process reads the new rows when its `Notifier` wakes it, and at an interval, so a lost wakeup only adds latency.
"""

import asyncio
import secrets
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from msgspec import msgpack

from a2a_async.errors import UnavailableError
from a2a_async.stores.batching import TIMEOUT
from a2a_async.stores.contract import Listener
from a2a_async.stores.sql import statements
from a2a_async.stores.sql.dialect import Dialect, Row
from a2a_async.stores.sql.pool import ConnectionPool
from a2a_async.stores.sql.rows import encode_key
from a2a_async.stores.sql.statements import Changes
from a2a_async.stores.sql.writes import Write

RETENTION = TIMEOUT
"""The seconds for which a row is kept at least, and for which a missing serial number is awaited."""

_PAGE_SIZE = 1000
_MAX_GAPS = 200
_RETRY_DELAY = 0.1  # seconds

_COLUMNS = "serial_number, CASE WHEN agent = :agent AND origin <> :origin THEN data END AS data"
_SELECT_NEW = f"""
    SELECT {_COLUMNS} FROM {{prefix}}notifications WHERE serial_number >= :position
    ORDER BY serial_number LIMIT {_PAGE_SIZE}"""
_SELECT_GAPS = f"SELECT {_COLUMNS} FROM {{prefix}}notifications WHERE serial_number IN :gaps"
_SELECT_LATEST = f"SELECT serial_number FROM {{prefix}}notifications ORDER BY serial_number DESC LIMIT {_MAX_GAPS}"

_decode_notification = msgpack.Decoder(tuple[list[int], list[str]]).decode


class ChangeFeed:
    """One process's reader and publisher of notifications.

    Transactions commit out of serial order, so a number that was skipped is kept as a gap and is read again. Whenever
    a row may have been missed, every watched task is reported as appended to.

    Attributes:
        notifier: Wakes this process and the others.
    """

    def __init__(self, dialect: Dialect, pool: ConnectionPool, agent: int, listener: Listener) -> None:
        self._watched_by_checksum: dict[int, set[str]] = {}
        self._pool = pool
        self._listener = listener
        self._identity = {"agent": agent, "origin": secrets.randbits(31)}
        self.notifier = dialect.create_notifier(**self._identity)
        self._position = 0
        self._gap_deadlines: dict[int, float] = {}
        self._cleanup_position = 0
        self._cleanup_time = 0.0
        self._poller: asyncio.Task[NoReturn] | None = None

    async def start_polling(self) -> None:
        await self._skip_to_end()
        self._poller = asyncio.create_task(self._poll_forever())

    async def stop_polling(self) -> None:
        if self._poller:
            self._poller.cancel()
            await asyncio.wait([self._poller])

    def watch_task(self, task_id: str) -> None:
        self._watched_by_checksum.setdefault(_compute_checksum(task_id), set()).add(task_id)

    def unwatch_task(self, task_id: str) -> None:
        checksum = _compute_checksum(task_id)
        if remaining := self._watched_by_checksum.pop(checksum, set()) - {task_id}:
            self._watched_by_checksum[checksum] = remaining

    def plan_notification(self, writes: Sequence[Write]) -> Changes:
        """Return the statements that publish `writes`, and from time to time delete old notifications."""
        task_ids = [write.appended_task_id for write in writes if write.appended_task_id is not None]
        topics = [write.topic for write in writes if write.topic is not None]
        if not task_ids and not topics:
            return {}
        notification = {**self._identity, "data": msgpack.encode(([*map(zlib.crc32, task_ids)], topics))}
        return {statements.INSERT_NOTIFICATION: [notification], **self._plan_cleanup()}

    def announce_writes(self, writes: Sequence[Write]) -> None:
        """Deliver the signals of the committed `writes` in this process, and wake the others."""
        for write in writes:
            if write.topic is not None:
                self._listener.on_signal(write.topic)
        if any(write.appended_task_id is not None or write.topic is not None for write in writes):
            self.notifier.notify_replicas()

    def _plan_cleanup(self) -> Changes:
        if (now := time.monotonic()) < self._cleanup_time:
            return {}
        expired_position = self._cleanup_position
        self._cleanup_position = self._position
        self._cleanup_time = now + RETENTION
        return {statements.DELETE_NOTIFICATIONS: [{"serial_number": expired_position}]}

    async def _poll_forever(self) -> NoReturn:
        wakeup = self.notifier.wakeup
        while True:
            timer = asyncio.get_running_loop().call_later(self.notifier.poll_interval, wakeup.set)
            try:
                await wakeup.wait()
            finally:
                timer.cancel()
            wakeup.clear()
            try:
                await self._read_new_rows()
                await self._read_gaps()
            except UnavailableError:
                await self._wait_for_recovery()

    async def _wait_for_recovery(self) -> None:
        """Wait for the end of an outage, after which the database may have reused serial numbers."""
        while True:
            await asyncio.sleep(_RETRY_DELAY)
            with suppress(UnavailableError):
                await self._read_new_rows()
                break
        self._report_all_watched()

    async def _read_new_rows(self) -> None:
        rows = await self._pool.fetch_rows(_SELECT_NEW, {**self._identity, "position": self._position})
        if self._position and not (rows and rows[0][0] == self._position):  # It was deleted, or lost in a failover.
            await self._skip_to_end()
            self._report_all_watched()
            return
        for row in rows[bool(self._position) :]:
            self._advance_to(row[0])
            self._dispatch_row(row)
        if len(rows) == _PAGE_SIZE:
            self.notifier.wakeup.set()

    async def _read_gaps(self) -> None:
        if not self._gap_deadlines:
            return
        now = time.monotonic()
        for row in await self._pool.fetch_rows(_SELECT_GAPS, {**self._identity, "gaps": list(self._gap_deadlines)}):
            del self._gap_deadlines[row[0]]
            self._dispatch_row(row)
        pending = {number: deadline for number, deadline in self._gap_deadlines.items() if deadline > now}
        if len(pending) < len(self._gap_deadlines):
            self._gap_deadlines = pending
            self._report_all_watched()

    async def _skip_to_end(self) -> None:
        numbers = [number for (number,) in await self._pool.fetch_rows(_SELECT_LATEST, {})]
        self._position = min(numbers, default=0)
        self._cleanup_position = 0
        self._gap_deadlines.clear()
        for number in reversed(numbers):
            self._advance_to(number)

    def _advance_to(self, serial_number: int) -> None:
        if skipped := range(self._position + 1, serial_number):
            self._gap_deadlines |= dict.fromkeys(skipped[-_MAX_GAPS:], time.monotonic() + RETENTION)
            for number in list(self._gap_deadlines)[:-_MAX_GAPS]:
                del self._gap_deadlines[number]
        self._position = serial_number

    def _dispatch_row(self, row: Row) -> None:
        if row[1] is None:
            return
        checksums, topics = _decode_notification(row[1])
        self._report_appends(checksums)
        for topic in topics:
            self._listener.on_signal(topic)

    def _report_all_watched(self) -> None:
        self._report_appends(list(self._watched_by_checksum))

    def _report_appends(self, checksums: list[int]) -> None:
        for checksum in checksums:
            for task_id in list(self._watched_by_checksum.get(checksum, ())):
                self._listener.on_append(task_id)


def _compute_checksum(task_id: str) -> int:
    """Return the checksum of the `id` column. A collision causes only a spurious notification."""
    return zlib.crc32(encode_key(task_id))
