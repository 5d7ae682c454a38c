"""The store contract: an append-only log per task, and the bookkeeping around it.

A store never parses a record, a value, an entry or a webhook's config. They are opaque bytes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from a2a_async.errors import A2AError
from a2a_async.model import TaskState

REVOKED = "-"
"""The owner of a running task whose turn may no longer write."""


class StaleWriteError(A2AError):
    """An append expected a version or an owner that is no longer the task's. Nothing was written."""


class StoreFormatError(A2AError):
    """The database belongs to another application, or has a newer format. It was left untouched."""


class Head(Struct, frozen=True, gc=False, array_like=True):
    """The current metadata of a task. Each append replaces it. The field order is part of the stored format.

    `id`, `context_id`, `scope`, `skill` and `durable` never change.
    """

    id: str
    context_id: str
    scope: str  # the caller and tenant that the task belongs to, as one opaque string
    skill: str
    state: TaskState
    updated: int  # the timestamp of its status, in microseconds since the epoch
    position: int  # the number of events in the log
    turn_start: int  # the position just after the current turn's message was accepted
    size: int  # the bytes of all its log and journal records
    owner: str  # the fencing token of the turn that may append; empty when no turn is running
    expires: float  # when it may be deleted, in seconds since the epoch; 0 for never
    version: int  # grows by one with each append
    run: str  # identifies the writer of the last event; it is part of that event's id
    durable: bool = False
    wake_time: float = 0.0  # when a task with no owner is due, in seconds since the epoch; 0 for never


class Record(NamedTuple):
    """A segment of a log or a journal.

    In a log, `end` is the position of the segment's last event. In a journal it is the version of the last
    append that the segment covers. The concatenation of adjacent records is a valid record with the later `end`,
    so a store may merge them.
    """

    end: int
    data: bytes


class WebhookRecord(Struct, frozen=True):
    """A task's webhook, and the position up to which its events have been delivered."""

    task_id: str
    id: str
    config: bytes
    position: int


class AppendRequest(Struct, gc=False):
    """One atomic write to a task.

    Attributes:
        head: The task's new head.
        expected_owner: The owner that the stored head must have.
        events: The log record that ends at `head.position`. It is empty if the position does not advance.
        journal: The journal record that ends at `head.version`, or empty.
        values: Named values to replace. Other names keep theirs, and an empty value deletes its name. A name
            consists of up to 32 lowercase ASCII letters.
        webhook: A webhook to store as `Store.put_webhook` does.
    """

    head: Head
    expected_owner: str
    events: bytes = b""
    journal: bytes = b""
    values: Mapping[str, bytes] | None = None
    webhook: WebhookRecord | None = None


class StoredTask(Struct, frozen=True):
    """A task's head and named values, read atomically."""

    head: Head
    values: dict[str, bytes]


class Query(Struct, frozen=True):
    """Selects the tasks to list. They come in descending order of `(updated, id)`."""

    scope: str
    limit: int
    context_id: str | None = None
    state: TaskState | None = None
    updated_from: int = 0  # inclusive
    before: tuple[int, str] | None = None  # the `(updated, id)` at which the previous page ended


class Entry(Struct, frozen=True, gc=False):
    """A value that belongs to no task, such as an idempotency key or a conversation.

    Its key has the form `kind:name`, with up to 200 printable ASCII characters.
    """

    value: bytes
    version: str  # random and not empty, up to 32 ASCII characters; the writer chooses a new one for each write
    expires: float  # when it may be deleted, in seconds since the epoch


class Listener(Protocol):
    """Receives notifications on the event loop. A spurious call is harmless."""

    def on_append(self, task_id: str) -> None:
        """Another process may have appended to a watched task."""

    def on_signal(self, topic: str) -> None:
        """Some process, perhaps this one, called `broadcast_signal(topic)` or `revoke_owner(topic)`."""


class Store(ABC):
    """Persists tasks. Every method is atomic, and a write that has returned survives the process.

    A method raises UnavailableError when the store is down or full; a write may then have been applied or not.
    A string may be any Unicode text unless its description says otherwise, and a caller may be cancelled at any
    moment.

    Attributes:
        volatile_id: None, unless the data is lost with the process. Then it is a random id of this instance.
    """

    volatile_id: str | None = None

    @abstractmethod
    async def open(self, namespace: str, listener: Listener, lease: float) -> None:
        """Start serving one agent, which sees no other `namespace`. A turn's lease lasts `lease` seconds."""

    @abstractmethod
    async def close(self) -> None:
        """Release every connection, thread and asyncio task. The store may be opened again."""

    @abstractmethod
    async def append_events(self, request: AppendRequest) -> None:
        """Apply `request` whole, or not at all.

        A task that does not exist has version 0 and an empty owner. If `request.head.owner` is not empty and
        differs from `request.expected_owner`, a new lease starts.

        Raises:
            StaleWriteError: Unless the stored head has the version `request.head.version - 1` and the owner
                `request.expected_owner`.
        """

    @abstractmethod
    async def get_head(self, task_id: str) -> Head | None:
        """Return the task's head, or None."""

    @abstractmethod
    async def load_task(self, task_id: str, names: Sequence[str]) -> StoredTask | None:
        """Return the task's head with those of its values that are in `names`, or None."""

    @abstractmethod
    async def read_log(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        """Return consecutive log records, starting with the first whose `end` is greater than `after`.

        The result has that record if it exists, and no further one once the total size has reached `max_bytes`.
        It may stop earlier.
        """

    @abstractmethod
    async def read_journal(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        """Return journal records, as `read_log` returns log records."""

    @abstractmethod
    async def list_heads(self, query: Query) -> tuple[list[Head], int]:
        """Return one page of heads, and the number of matching tasks on all pages."""

    @abstractmethod
    def watch_task(self, task_id: str) -> None:
        """From this call on, call `Listener.on_append` after another process appends events to the task."""

    @abstractmethod
    def unwatch_task(self, task_id: str) -> None:
        """Undo `watch_task`. Watches are not counted."""

    @abstractmethod
    async def broadcast_signal(self, topic: str) -> None:
        """Call `Listener.on_signal` in every process, this one included. A signal may be lost in an outage."""

    @abstractmethod
    async def renew_leases(self, owners: Mapping[str, str]) -> list[str]:
        """Extend the lease of each task id in `owners` that still has that owner. Return the other ids."""

    @abstractmethod
    async def revoke_owner(self, task_id: str) -> None:
        """If the task has an owner, replace it with REVOKED and signal `task_id`. Its version and lease stay."""

    @abstractmethod
    async def list_due_tasks(self, limit: int) -> list[Head]:
        """Return up to `limit` tasks, longest due first, by the store's clock.

        A task with an owner is due when its lease has expired, and one with no owner at its `wake_time`.
        """

    @abstractmethod
    async def delete_expired(self, now: float) -> None:
        """Delete the entries, and the tasks with all their data, that have expired by `now`."""

    @abstractmethod
    async def get_entry(self, key: str) -> Entry | None:
        """Return the entry under `key`, or None. An expired entry stays until `delete_expired` deletes it."""

    @abstractmethod
    async def swap_entry(self, key: str, expected_version: str, entry: Entry | None) -> bool:
        """Store `entry` under `key`, or delete the key if it is None, provided that `expected_version` is current.

        A missing entry has the empty version. Returns whether the write was applied.
        """

    @abstractmethod
    async def put_webhook(self, webhook: WebhookRecord) -> None:
        """Add a webhook, unleased and due now, if its task exists. Of an existing one, replace only the config."""

    @abstractmethod
    async def list_webhooks(self, task_id: str) -> list[WebhookRecord]:
        """Return the task's webhooks, in order of id."""

    @abstractmethod
    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        """Delete a webhook, if it exists."""

    @abstractmethod
    async def acquire_webhook_lease(
        self, task_id: str, webhook_id: str, holder: str, position: int, duration: float
    ) -> WebhookRecord | None:
        """Acquire or renew the right to deliver for `duration` seconds, after which the webhook is due again.

        Advances its position to `position`, never backwards, and returns it. Returns None, and changes nothing,
        if the webhook is deleted or another holder's lease has not expired.
        """

    @abstractmethod
    async def release_webhook_lease(self, task_id: str, webhook_id: str, holder: str, due_in: float | None) -> None:
        """If `holder` has the lease, release it and make the webhook due in `due_in` seconds, or never."""

    @abstractmethod
    async def list_due_webhooks(self, limit: int) -> list[tuple[str, str]]:
        """Return the task id and id of up to `limit` due webhooks, longest due first."""
