"""Reads the body of a streaming HTTP response in chunks, with an idle timeout."""

from math import inf
from time import monotonic

import aiohttp

from a2a_async.client.transports.http_errors import NETWORK_ERRORS, convert_network_error
from a2a_async.client.transports.session import HttpSession
from a2a_async.client.urls import redact_url
from a2a_async.concurrency import ReusableTimeout
from a2a_async.errors import A2AConnectionError, A2ATimeoutError


class BodyReader:
    """The body of the unread `response` that `session.open_stream` returned."""

    def __init__(self, session: HttpSession, response: aiohttp.ClientResponse) -> None:
        self._session = session
        self._response = response
        self._timeout = ReusableTimeout()
        self._idle_start_time = 0.0
        self._closed = False

    async def read_chunk(self, timeout: float | None) -> bytes:
        """Return the next bytes, or b"" at the end. Idle time accumulates across cancelled reads.

        Raises:
            A2ATimeoutError: If nothing arrives for `timeout` seconds. The reader stays usable.
            A2AConnectionError: If the connection fails, or the reader is closed.
        """
        if self._closed:
            raise A2AConnectionError("The connection was released when the loop over the stream exited")
        self._idle_start_time = self._idle_start_time or monotonic()
        self._timeout.deadline = self._idle_start_time + (timeout or inf)
        try:
            with self._timeout:
                chunk = await self._response.content.readany()
        except TimeoutError:
            self._idle_start_time = 0
            raise A2ATimeoutError(f"{redact_url(self._response.url)} sent nothing for {timeout} s") from None
        except NETWORK_ERRORS as error:
            raise convert_network_error(error, self._response.url) from None
        self._idle_start_time = 0
        return chunk

    def close(self) -> None:
        self._closed = True
        self._timeout.cancel_timer()
        self._session.release_stream(self._response)
