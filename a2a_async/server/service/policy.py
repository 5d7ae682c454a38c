"""Authentication, rate limits and stream limits, for every front end."""

import re
from collections import Counter, OrderedDict
from collections.abc import Sequence
from time import monotonic

from a2a_async.errors import HTTPStatusError, UnavailableError
from a2a_async.server.auth import Auth, AuthResult, Identity
from a2a_async.server.limits import Limits
from a2a_async.server.request import CallContext, RequestInfo

_MAX_TRACKED_CALLERS = 100_000
_FORWARDED_PAIR = re.compile(r'(\w+)="?([^";\s]*)')


class RequestPolicy:
    """Decides whether a request may proceed. Limits count per process, and an anonymous caller by IP address.

    Args:
        auth: The authentication schemes. With none, every caller is anonymous.
        limits: The server's limits.
        trust_forwarded: Whether the nearest proxy's forwarding headers are trusted.
    """

    def __init__(self, auth: Sequence[Auth], limits: Limits, *, trust_forwarded: bool) -> None:
        self.auth = auth
        self.streams = ConcurrencyLimiter(self, "max_streams", limits.max_streams, limits.max_streams_per_caller)
        self._limits = limits
        self.trusts_forwarded = trust_forwarded
        self._arrival_times: OrderedDict[str, float] = OrderedDict()

    async def authenticate_request(self, request: RequestInfo) -> Identity:
        """Return the caller according to the first scheme that accepts `request`.

        Raises:
            HTTPStatusError: 401 if no scheme accepts it, or 429 if its address also exceeds the rate limit.
            TypeError: If a scheme returns something other than a name or an Identity.
        """
        native_request = request.get_native_request()
        for scheme in self.auth:
            if identity := _to_identity(await scheme.identify(native_request)):
                return identity
        self.check_rate_limit(request, None)
        raise HTTPStatusError("This agent requires valid credentials; its card lists the schemes", 401)

    def check_rate_limit(self, request: RequestInfo, caller: str | None) -> None:
        """Count one request against `max_requests_per_second` (GCRA, with a burst of one second).

        Raises:
            HTTPStatusError: 429, with `retry_after`, if the limit is exceeded.
        """
        rate = self._limits.max_requests_per_second
        if not rate:
            return
        caller_key = self.get_caller_key(request, caller)
        now = monotonic()
        arrival_time = max(self._arrival_times.get(caller_key, now), now)
        delay = arrival_time - now - max(1 - 1 / rate, 0)
        if delay > 1e-9:
            raise HTTPStatusError(f"The caller exceeds max_requests_per_second ({rate})", 429, retry_after=delay)
        self._arrival_times[caller_key] = arrival_time + 1 / rate
        self._arrival_times.move_to_end(caller_key)
        if len(self._arrival_times) > _MAX_TRACKED_CALLERS:
            self._arrival_times.popitem(last=False)

    def get_forwarded_value(self, request: RequestInfo, name: str) -> str:
        """Return the trusted proxy's value for `name` ("for", "host", "proto" or "prefix"), or an empty string."""
        if not self.trusts_forwarded:
            return ""
        if value := _get_last_element(request, f"X-Forwarded-{name}"):
            return value
        pairs = _FORWARDED_PAIR.findall(_get_last_element(request, "Forwarded"))
        return next((value for key, value in pairs if key.lower() == name), "")

    def get_caller_key(self, request: RequestInfo, caller: str | None) -> str:
        """Return the key under which per-caller limits count `request`: its `caller`, or else its address."""
        if caller:
            return f"caller {caller}"
        return f"address {self.get_forwarded_value(request, 'for') or request.address}"


class ConcurrencyLimiter:
    """Counts concurrent calls against the limits named `name` and `{name}_per_caller`.

    Attributes:
        active_count: The number of acquired slots.
    """

    def __init__(self, policy: RequestPolicy, name: str, limit: int, limit_per_caller: int | None) -> None:
        self.active_count = 0
        self._policy = policy
        self._name = name
        self._limit = limit
        self._limit_per_caller = limit_per_caller
        self._caller_counts: Counter[str] = Counter()

    def acquire_slot(self, call: CallContext) -> None:
        """Count `call`, until `release_slot`.

        Raises:
            HTTPStatusError: 503 at the server's limit, or 429 at the caller's.
        """
        if self.active_count >= self._limit:
            raise UnavailableError(f"The server is at {self._name} ({self._limit})")
        if limit := self._limit_per_caller:
            caller_key = self._policy.get_caller_key(call.request, call.caller)
            if self._caller_counts[caller_key] >= limit:
                raise HTTPStatusError(f"The caller is at {self._name}_per_caller ({limit})", 429, retry_after=1)
            self._caller_counts[caller_key] += 1
        self.active_count += 1

    def release_slot(self, call: CallContext) -> None:
        """Undo `acquire_slot`."""
        self.active_count -= 1
        if self._limit_per_caller:
            caller_key = self._policy.get_caller_key(call.request, call.caller)
            self._caller_counts[caller_key] -= 1
            if not self._caller_counts[caller_key]:
                del self._caller_counts[caller_key]


def _get_last_element(request: RequestInfo, header: str) -> str:
    """Return the nearest proxy's element of a list header. The client controls the earlier elements."""
    return request.headers.getall(header, [""])[-1].rpartition(",")[2].strip()


def _to_identity(result: AuthResult) -> Identity | None:
    if not result:
        return None
    identity = result if isinstance(result, Identity) else Identity(result)
    if not isinstance(identity.name, str):
        raise TypeError(f"Auth must name the caller with a string, not a {type(identity.name).__name__}")
    return identity if identity.name else None
