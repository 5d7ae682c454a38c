"""Records the requests and responses of a task."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import aiohttp
from yarl import URL

from a2a_async.client.transports.grpc_hook import grpc_call_hook
from a2a_async.inspector.exchange import Exchange
from a2a_async.inspector.limits import InspectorLimits
from a2a_async.inspector.settings import ConnectionSettings
lazy from a2a_async.inspector.grpc_traffic import RecordingCall


class TrafficLog:
    """The first and the newest exchanges of a task. `on_change` is called when one starts, responds or fails."""

    def __init__(self, limits: InspectorLimits, on_change: Callable[[], None] = lambda: None) -> None:
        self.exchanges: dict[int, Exchange] = {}
        self.is_failing = False
        self._limits = limits
        self._on_change = on_change
        self._exchange_count = 0
        self._recorded_size = 0

    def start_exchange(
        self, settings: ConnectionSettings, method: str, url: URL, headers: list[tuple[str, str]], body: bytes
    ) -> Exchange:
        """Record a request, and return its exchange."""
        exchange = Exchange(self._exchange_count, settings, method, url, headers)
        self._add_exchange(exchange)
        exchange.request_body = self._admit_bytes(exchange, body)
        return exchange

    def record_response(self, exchange: Exchange, status: int, headers: list[tuple[str, str]], is_stream: bool) -> None:
        """Record the start of the response of `exchange`."""
        exchange.status = status
        exchange.response_headers = headers
        exchange.is_stream = is_stream
        self.is_failing = status >= 500
        self._on_change()

    def get_exchange(self, index: int) -> Exchange:
        """Return the exchange at `index`. Raises LookupError if it was evicted."""
        if index not in self.exchanges:
            raise LookupError(f"Request {index} is not among the last max_exchanges ({self._limits.max_exchanges})")
        return self.exchanges[index]

    def record_chunk(self, exchange: Exchange, chunk: bytes) -> None:
        """Append `chunk` to the response of `exchange`."""
        exchange.response_body += self._admit_bytes(exchange, chunk)

    def record_error(self, exchange: Exchange, cause: str, *, is_network_error: bool = True) -> None:
        """Record the `cause` that ended `exchange`."""
        exchange.error = cause
        self.is_failing = is_network_error
        self._on_change()

    def _add_exchange(self, exchange: Exchange) -> None:
        self.exchanges[exchange.index] = exchange
        self._exchange_count += 1
        expired_index = exchange.index - self._limits.max_exchanges + 1
        if expired_index > 0:
            expired = self.exchanges.pop(expired_index)
            self._recorded_size -= len(expired.request_body) + len(expired.response_body)
        self._on_change()

    def _admit_bytes(self, exchange: Exchange, data: bytes) -> bytes:
        capacity = 0 if exchange.is_truncated else self._limits.max_recorded_size - self._recorded_size
        exchange.is_truncated |= len(data) > capacity
        self._recorded_size += min(len(data), capacity)
        return data[:capacity]


class _RecordingReader:
    """A proxy for a response's StreamReader. The client reads every body with `readany`."""

    def __init__(self, reader: aiohttp.StreamReader, log: TrafficLog, exchange: Exchange) -> None:
        self._reader = reader
        self._log = log
        self._exchange = exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    async def readany(self) -> bytes:
        try:
            chunk = await self._reader.readany()
        except aiohttp.ClientError as error:
            self._log.record_error(self._exchange, type(error).__name__)
            raise
        self._log.record_chunk(self._exchange, chunk)
        return chunk


_current_log: ContextVar[TrafficLog | None] = ContextVar("traffic_log", default=None)


@contextmanager
def record_traffic(log: TrafficLog, settings: ConnectionSettings) -> Iterator[None]:
    """Record in `log` the calls that are made in this block, or in an asyncio task that it creates."""
    with _current_log.set(log), grpc_call_hook.set(lambda request, call: RecordingCall(log, settings, request, call)):
        yield


def create_recording_middleware(settings: ConnectionSettings) -> aiohttp.ClientMiddlewareType:
    """Return a client middleware that records the HTTP requests which are made under `record_traffic`."""

    async def record_request(
        request: aiohttp.ClientRequest, send_request: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if (log := _current_log.get()) is None:
            return await send_request(request)
        body = await request.body.as_bytes() if isinstance(request.body, aiohttp.Payload) else b""
        exchange = log.start_exchange(settings, request.method, request.url, list(request.headers.items()), body)
        try:
            response = await send_request(request)
        except (aiohttp.ClientError, OSError) as error:
            log.record_error(exchange, type(error).__name__)  # Its text may contain a URL with credentials.
            raise
        is_stream = response.content_type == "text/event-stream"
        log.record_response(exchange, response.status, list(response.headers.items()), is_stream)
        response.content = cast(aiohttp.StreamReader, _RecordingReader(response.content, log, exchange))
        return response

    return record_request
