"""Exponential backoff, and the classification of errors that decides whether to retry."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import uniform
from time import monotonic

from a2a_async.errors import A2AConnectionError, A2AError, A2ATimeoutError, AuthTokenError, HTTPStatusError

_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)


@dataclass(frozen=True, kw_only=True)
class Retry:
    """A retry policy: exponential backoff with jitter.

    A delay is never shorter than the server requests with `Retry-After` or the SSE `retry:` field.

    Attributes:
        patience: The number of seconds of consecutive failures after which the error is raised.
        attempts: The number of consecutive failed retries after which the error is raised, or None for no limit.
        first_delay: The first backoff delay, in seconds. Each later delay is twice the previous one.
        max_delay: The longest backoff delay, in seconds.
    """

    patience: float = 90
    attempts: int | None = None
    first_delay: float = 0.1
    max_delay: float = 5


class ProtocolSwitchedError(A2AConnectionError):
    """The request ran nothing, because the endpoint turned out to use another protocol. Repeat it at once."""


_DEFAULT_POLICY = Retry()


class Backoff:
    """The state of one sequence of failures.

    Args:
        setting: A policy, a number of retries, True for the default policy, or a false value for no retries.
        failure_count: The number of failures that another process has already counted.
    """

    def __init__(self, setting: Retry | int | None, failure_count: int = 0) -> None:
        self.enabled = bool(setting)
        self.min_delay = 0.0
        self._policy = _resolve_policy(setting)
        self._delay_count = 0
        self._failure_count = failure_count
        self._first_failure_time = monotonic()

    def record_contact(self, *, made_progress: bool) -> None:
        """End the sequence of failures. If `made_progress`, also restart the delays at `first_delay`."""
        self._failure_count = 0
        if made_progress:
            self._delay_count = 0

    def record_failure(self, error: Exception) -> float | None:
        """Return the delay in seconds before the next attempt, or None if the policy is exhausted."""
        now = monotonic()
        if not self._failure_count:
            self._first_failure_time = now
        self._failure_count += 1
        retry_after = getattr(error, "retry_after", None) or 0
        if now + max(retry_after, self.min_delay) - self._first_failure_time > self._policy.patience:
            return None
        if self._policy.attempts is not None and self._failure_count > self._policy.attempts:
            return None
        return max(self.take_delay(), retry_after * uniform(1, 1.2))

    def take_delay(self) -> float:
        """Return the next delay in seconds, and double the one after it."""
        upper_bound = min(self._policy.first_delay * 2.0 ** min(self._delay_count, 60), self._policy.max_delay)
        self._delay_count += 1
        return max(uniform(upper_bound / 2, upper_bound), self.min_delay)


async def call_with_retry[T](
    attempt: Callable[[], Awaitable[T]], setting: Retry | int | None, *, idempotent: bool = True
) -> T:
    """Await `attempt()`, and repeat it after transient errors as `setting` allows.

    Unless it is `idempotent`, an attempt is repeated only if its request was never sent.
    """
    backoff = None
    while True:
        try:
            return await attempt()
        except ProtocolSwitchedError:
            continue
        except A2AError as error:
            if not (is_transient(error) and (idempotent or was_never_sent(error))):
                raise
            backoff = backoff or Backoff(setting)
            if (delay := backoff.record_failure(error)) is None:
                raise
        await asyncio.sleep(delay)


def is_transient(error: A2AError) -> bool:
    """Return whether the same request may succeed later."""
    if isinstance(error, HTTPStatusError):
        return error.status in _TRANSIENT_STATUSES
    if isinstance(error, AuthTokenError):
        return error.retryable
    return isinstance(error, A2AConnectionError | A2ATimeoutError)


def was_never_sent(error: A2AError) -> bool:
    """Return whether the request certainly did not reach the agent."""
    if isinstance(error, A2AConnectionError | A2ATimeoutError):
        return not error.sent
    return isinstance(error, AuthTokenError)


def is_missing_route(error: A2AError) -> bool:
    """Return whether the server has no handler for the request's method and path, so that nothing ran."""
    return isinstance(error, HTTPStatusError) and error.status in (404, 405, 501)


def _resolve_policy(setting: Retry | int | None) -> Retry:
    if isinstance(setting, Retry):
        return setting
    return _DEFAULT_POLICY if setting is True else Retry(attempts=setting or 0)
