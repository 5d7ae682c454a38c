"""Sends a stream's message in an asyncio task of its own, so that a cancelled wait does not abort the request."""

import asyncio
from time import monotonic

from a2a_async.client.messages import OutgoingMessage, unwrap_send_response
from a2a_async.client.retry import is_transient
from a2a_async.client.transports.contract import EventConnection, Headers, StreamResult, Transport
from a2a_async.errors import A2AError
from a2a_async.wire.operations import SEND, SEND_STREAMING

type _Request = asyncio.Task[StreamResult]


class MessageSender:
    """Makes one attempt to send `message`, as a streaming call or a unary one.

    A unary response has no heartbeats, so a slow direct reply cannot be distinguished from a dead connection, and
    a resend would not get that reply. The request therefore stays open, and where the agent supports idempotency
    a hedged request follows after each `idle_timeout`. The first response wins.
    """

    def __init__(self, message: OutgoingMessage, transport: Transport, *, streaming: bool, resume: bool) -> None:
        self._message = message
        self._transport = transport
        self._streaming = streaming
        self._resume = resume
        self._closed = False
        self._unclaimed_connection: EventConnection | None = None
        self._hedge: _Request | None = None
        self._hedge_time: float | None = None
        message.set_return_immediately(not streaming)
        self._primary = self._start_request()
        if not streaming and transport.endpoint.supports_idempotency and transport.options.reconnect:
            self._hedge_time = monotonic() + transport.options.idle_timeout

    async def wait_for_response(self) -> StreamResult:
        """Return the first successful response, or raise the primary request's error. Call `close` afterwards."""
        while not self._primary.done():
            if self._hedge and self._hedge.done() and (result := self._take_hedge_result(self._hedge)):
                return result
            if self._hedge_time is not None and monotonic() >= self._hedge_time:
                self._start_hedge()
            timeout = None if self._hedge_time is None else self._hedge_time - monotonic()
            requests = [self._primary, self._hedge] if self._hedge else [self._primary]
            await asyncio.wait(requests, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        self._unclaimed_connection = None
        return self._primary.result()

    def close(self) -> None:
        """Abort the requests in progress, and close a connection that `wait_for_response` has not returned."""
        self._closed = True
        if self._unclaimed_connection:
            self._unclaimed_connection.close()
        for request in (self._primary, self._hedge):
            if request:
                request.cancel()

    def _start_request(self) -> _Request:
        return asyncio.create_task(self._send_request(self._message.begin_attempt(self._transport.endpoint)))

    def _start_hedge(self) -> None:
        if self._hedge:
            self._hedge.cancel()
        self._hedge = self._start_request()
        self._hedge_time = monotonic() + self._transport.options.idle_timeout

    def _take_hedge_result(self, hedge: _Request) -> StreamResult | None:
        self._hedge = None
        try:
            return hedge.result()
        except A2AError as error:
            self._message.record_failure(error)
            if not is_transient(error):  # The agent is already processing the primary request.
                self._hedge_time = None
            return None

    async def _send_request(self, headers: Headers) -> StreamResult:
        transport = self._transport
        request = self._message.request
        if not self._streaming:
            timeout = transport.options.first_event_timeout
            return unwrap_send_response(await transport.call_operation(SEND, request, timeout, headers))
        timeout = get_first_event_timeout(transport)
        result = await transport.open_stream(SEND_STREAMING, request, timeout, headers, resume=self._resume)
        if isinstance(result, EventConnection):
            self._unclaimed_connection = result
            if self._closed:
                result.close()
        return result


def get_first_event_timeout(transport: Transport) -> float:
    """Return how long a stream waits for its first event. It waits longer if the message cannot be resent."""
    options = transport.options
    return options.idle_timeout if transport.endpoint.supports_idempotency else options.first_event_timeout
