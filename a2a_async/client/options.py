"""The settings of a client, which each call may override."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict, get_args

from a2a_async.client.retry import Retry
from a2a_async.model import Metadata, TaskPushNotificationConfig

type Protocol = Literal["1.0", "rest", "grpc", "0.3", "rest-0.3", "grpc-0.3", "plain"]

_PROTOCOLS = get_args(Protocol.__value__)
_TIMEOUT_NAMES = ("timeout", "connect_timeout", "idle_timeout", "first_event_timeout")


class CallOptions(TypedDict, total=False):
    """Keyword arguments of A2AClient and of each of its calls. docs/client.md describes them."""

    timeout: float | None
    connect_timeout: float
    idle_timeout: float
    first_event_timeout: float
    retry: Retry | int | None
    reconnect: Retry | bool
    wait_for_auth: bool
    protocol: Protocol | None
    endpoint: str | None
    tenant: str | None
    extensions: Sequence[str]
    headers: Mapping[str, str]


class SendOptions(CallOptions, total=False):
    """Additional keyword arguments of the calls that send a message."""

    skill: str | None
    task_id: str | None
    context_id: str | None
    metadata: Metadata | None
    webhook: TaskPushNotificationConfig | str | None
    accepted_output_modes: list[str] | None
    history_length: int | None
    idempotency_key: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """Validated `CallOptions`, with their defaults."""

    timeout: float | None = 30
    connect_timeout: float = 10
    idle_timeout: float = 45  # three missed heartbeats
    first_event_timeout: float = 600  # Abandoning a request that cannot be repeated only loses its response.
    retry: Retry | int | None = None
    reconnect: Retry | bool = True
    wait_for_auth: bool = False
    protocol: Protocol | None = None
    endpoint: str | None = None
    tenant: str | None = None
    extensions: Sequence[str] = ()
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.protocol is not None and self.protocol not in _PROTOCOLS:
            raise ValueError(f"protocol must be one of {list(_PROTOCOLS)}, not {self.protocol!r}")
        if isinstance(self.extensions, str):
            raise TypeError("extensions must be a list of URIs")
        for name in _TIMEOUT_NAMES:
            if (seconds := getattr(self, name)) is not None and not seconds > 0:
                raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")

    def merge_call_options(self, overrides: CallOptions) -> Options:
        """Return these options with `overrides` applied. Headers are added to the existing ones."""
        if "headers" in overrides:
            overrides = overrides | {"headers": {**self.headers, **overrides["headers"]}}
        return replace(self, **overrides) if overrides else self

    def merge_stream_options(self, overrides: CallOptions) -> tuple[Options, float | None]:
        """Return the options and the overall timeout of a stream. The existing `timeout` still bounds each request."""
        merged = self.merge_call_options(overrides)
        if "timeout" not in overrides:
            return merged, None
        return replace(merged, timeout=self.timeout), merged.timeout
