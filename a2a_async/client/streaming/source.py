"""The state machine behind every stream: run a step, and after an error back off and retry, or raise."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from time import monotonic

from a2a_async.client.options import Options
from a2a_async.client.retry import Backoff, is_transient, was_never_sent
from a2a_async.client.transports.contract import Connection
from a2a_async.errors import A2AError, A2ATimeoutError, StreamInterruptedError

logger = logging.getLogger(__name__)

type Step[T] = Callable[[], Awaitable[Iterator[T] | None]]
"""Does one unit of I/O, returns the resulting events, and schedules the next step unless that is itself."""

_HEALTHY_CONNECTION_AGE = 1.0  # seconds


class Source[T, C: Connection](ABC):
    """Produces events one step at a time, so that a cancelled wait can be repeated without loss.

    Attributes:
        next_step: The step to run next, or None at the end of the stream.
        connection: The current connection, if there is one.
    """

    def __init__(self, options: Options, first_step: Step[T]) -> None:
        self.options = options
        self.backoff = Backoff(options.reconnect)
        self.next_step: Step[T] | None = first_step
        self.connection: C | None = None
        self._connect_time = 0.0
        self._next_step_time = 0.0
        self._has_failed = False

    async def read_batch(self) -> Iterator[T] | None:
        """Return the next events, which must be consumed before the next call, or None at the end."""
        while step := self.next_step:
            if self._next_step_time:
                await asyncio.sleep(self._next_step_time - monotonic())
                self._next_step_time = 0
            try:
                events = await step()
            except A2AError as error:
                self._recover_from_error(step, error)
                self._has_failed = True
            else:
                if events is not None:
                    return events
        return None

    def release_connection(self) -> None:
        """Close the connection. The next read treats that as a disconnect."""
        if self.connection:
            self.connection.close()

    def close(self) -> None:
        self.release_connection()
        self.next_step = None

    @abstractmethod
    def build_interruption(
        self, reason: str, error_type: type[StreamInterruptedError] = StreamInterruptedError
    ) -> StreamInterruptedError:
        """Return the error for a stream that ends early for `reason`."""

    @abstractmethod
    def _recover_from_error(self, step: Step[T], error: A2AError) -> None:
        """Schedule the step that follows the failure of `step`, or raise."""

    def schedule_step(self, step: Step[T], delay: float = 0) -> None:
        self.next_step = step
        self._next_step_time = monotonic() + delay if delay else 0

    def schedule_retry(self, step: Step[T], error: A2AError, *, in_progress: bool) -> None:
        """Schedule `step` after a backoff delay, or raise if `error` is permanent or the retries are exhausted.

        Args:
            step: The step to run.
            error: The failure.
            in_progress: Whether the stream has started, so that the caller can resume it with a token.
        """
        # An address that refuses the very first connection is more likely wrong than briefly down.
        is_first_attempt = not (in_progress or self._has_failed or self.options.retry)
        if not is_transient(error) or (is_first_attempt and was_never_sent(error)):
            raise error
        delay = self.backoff.record_failure(error)
        if delay is None:
            if not in_progress:
                raise error
            raise self.build_interruption(str(error)) from error
        logger.info("Retrying a stream in %.2f s: %s", delay, error)
        self.schedule_step(step, delay)

    def set_connection(self, connection: C) -> None:
        self.connection = connection
        self._connect_time = monotonic()

    def disconnect(self, error: A2AError | None = None) -> None:
        """Close and drop the connection, which failed with `error`, and update the backoff from it."""
        connection = self.connection
        self.connection = None
        if connection is None:
            return
        connection.close()
        if connection.retry_delay is not None:
            self.backoff.min_delay = connection.retry_delay
        # Proxies close idle connections. That is not a failure of the server.
        was_healthy = monotonic() - self._connect_time > _HEALTHY_CONNECTION_AGE and not connection.has_partial_event
        if was_healthy and not isinstance(error, A2ATimeoutError):
            self.backoff.record_contact(made_progress=True)
