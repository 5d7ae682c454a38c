"""The limits of a server, in one value object."""

from dataclasses import dataclass, fields

MiB = 2**20
GiB = 2**30
DAY = 24 * 3600

LARGE_REPLY_SIZE = 64 * 1024  # A smaller reply fits in the transport's buffer, so writing it never blocks.


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    """Sizes are in bytes and times in seconds. docs/limits.md says what happens at each."""

    max_request_size: int = 8 * MiB
    max_request_values: int = 250_000  # JSON values; each takes 30 to 300 bytes once decoded
    max_batch_size: int = 100
    max_reply_bytes: int = 256 * MiB  # of all large replies in transit
    max_depth: int = 100
    max_parts: int = 10_000
    max_event_size: int = 9 * MiB  # with any protocol's envelope, this stays under the client's 10 MiB
    max_task_size: int = 256 * MiB
    max_running_tasks: int = 10_000
    max_streams: int = 50_000
    max_subscribers_per_task: int = 1000
    max_webhooks_per_task: int = 10
    max_file_size: int = 5 * GiB
    max_file_bytes_per_caller: int = 10 * GiB
    max_file_transfers: int = 256
    max_file_transfers_per_caller: int = 64
    max_unread_messages: int = 100  # per task
    max_conversation_size: int = 2 * MiB
    max_recoveries: int = 5
    max_streams_per_caller: int | None = None
    max_requests_per_second: float | None = None  # per caller
    max_stored_tasks: int = 50_000  # this and the next bound the memory store
    max_stored_bytes: int = 512 * MiB

    finished_ttl: float = DAY
    paused_ttl: float = 7 * DAY
    conversation_ttl: float = 30 * DAY
    recovery_timeout: float = 3600
    turn_timeout: float = DAY
    request_timeout: float = 60
    write_timeout: float = 30
    webhook_timeout: float = 10
    store_timeout: float = 60
    stream_url_ttl: float = 300
    heartbeat: float = 15
    lease: float = 10
    shutdown_grace: float = 10

    def get_retention(self) -> float:
        """Return the longest time from a message to the expiry of its task, unless another turn follows."""
        return self.turn_timeout + max(self.paused_ttl, self.finished_ttl)

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if not isinstance(value, int | float) or not (
                0 < value < float("inf") or (value == 0 and field.name == "shutdown_grace")
            ):
                raise ValueError(f"Limits.{field.name} must be a positive, finite number, not {value!r}")
