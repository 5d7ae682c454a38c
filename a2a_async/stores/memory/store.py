"""The store contract, in Python objects."""

import heapq
import time
from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from a2a_async.errors import UnavailableError
from a2a_async.model import TaskState, generate_id
from a2a_async.stores.batching import limit_records
from a2a_async.stores.contract import (
    REVOKED,
    AppendRequest,
    Entry,
    Head,
    Listener,
    Query,
    Record,
    StaleWriteError,
    Store,
    StoredTask,
    WebhookRecord,
)
from a2a_async.stores.memory.entries import EntryTable
from a2a_async.stores.memory.listing import ListingIndex

_MERGED_RECORD_SIZE = 1024  # bytes; smaller records are merged, since each object costs about 80 bytes
_ABSENT = Head("", "", "", "", TaskState.UNSPECIFIED, 0, 0, 0, 0, "", 0, 0, "")  # the head before the first append


@dataclass(slots=True)
class _Delivery:
    webhook: WebhookRecord
    holder: str = ""


class _Records(Struct, gc=False):  # It is in no cycle, and the collector would traverse every stored task.
    ends: list[int]
    segments: list[bytes]

    def append_record(self, end: int, data: bytes) -> None:
        if self.ends and len(self.segments[-1]) + len(data) <= _MERGED_RECORD_SIZE:
            self.ends[-1] = end
            self.segments[-1] += data
        else:
            self.ends.append(end)
            self.segments.append(data)

    def read_records(self, after: int, max_bytes: int) -> list[Record]:
        indexes = range(bisect_right(self.ends, after), len(self.ends))
        return limit_records(((self.ends[index], self.segments[index]) for index in indexes), max_bytes)


class _Task(Struct, gc=False):
    head: Head
    log: _Records
    journal: _Records | None = None
    values: dict[str, bytes] | None = None


class MemoryStore(Store):
    """Keeps tasks in the memory of one process.

    To stay within its limits it evicts the tasks that ended longest ago, except those that are being read or
    delivered. A running or paused task is never evicted: when only those remain, new work is rejected.

    Args:
        max_tasks: The maximum number of tasks. Twice as many entries of each kind are kept.
        max_bytes: The maximum size of all tasks, and also of the entries of each kind.
    """

    def __init__(self, max_tasks: int = 50_000, max_bytes: int = 512 * 2**20) -> None:
        self.volatile_id = generate_id()
        self._max_tasks = max_tasks
        self._max_bytes = max_bytes
        self._used_bytes = 0
        self._tasks: dict[str, _Task] = {}
        self._index = ListingIndex()
        self._ended: OrderedDict[str, None] = OrderedDict()
        self._paused: OrderedDict[str, None] = OrderedDict()
        # A repeated message must not create an evicted task again, which would run it twice.
        self._evicted: OrderedDict[str, None] = OrderedDict()
        self._entries: dict[str, EntryTable] = defaultdict(lambda: EntryTable(2 * max_tasks, max_bytes))
        self._task_due_times: dict[str, float] = {}
        self._deliveries: dict[str, dict[str, _Delivery]] = {}
        self._webhook_due_times: dict[tuple[str, str], float] = {}
        self._watched: set[str] = set()
        self._listener: Listener | None = None
        self._lease = 0.0

    async def open(self, namespace: str, listener: Listener, lease: float) -> None:
        if self._listener:
            raise RuntimeError("This MemoryStore already serves an agent; give each server its own")
        self._listener = listener
        self._lease = lease

    async def close(self) -> None:
        self._listener = None

    async def append_events(self, request: AppendRequest) -> None:
        head = request.head
        task = self._tasks.get(head.id) or self._create_task(head.id)
        previous = task.head
        if previous.version != head.version - 1 or previous.owner != request.expected_owner:
            raise _build_stale_error(head.id)
        growth = head.size - previous.size
        values = task.values
        if request.values:
            values = {name: value for name, value in {**(values or {}), **request.values}.items() if value}
            growth += _measure_values(values) - _measure_values(task.values)
        if self._used_bytes + growth > self._max_bytes or previous is _ABSENT:
            self._reserve_capacity(growth, head)
            self._tasks[head.id] = task
        self._used_bytes += growth
        task.head = head
        task.values = values
        self._index.changes[head.id] = head
        if request.events:
            task.log.append_record(head.position, request.events)
        if request.journal:
            task.journal = task.journal or _Records([], [])
            task.journal.append_record(head.version, request.journal)
        if head.owner != previous.owner or not head.owner:
            self._schedule_task(head)
        if request.webhook:
            await self.put_webhook(request.webhook)

    async def get_head(self, task_id: str) -> Head | None:
        task = self._tasks.get(task_id)
        return task.head if task else None

    async def load_task(self, task_id: str, names: Sequence[str]) -> StoredTask | None:
        if (task := self._tasks.get(task_id)) is None:
            return None
        values = task.values or {}
        return StoredTask(task.head, {name: values[name] for name in names if name in values})

    async def read_log(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        task = self._tasks.get(task_id)
        return task.log.read_records(after, max_bytes) if task else []

    async def read_journal(self, task_id: str, after: int, max_bytes: int) -> list[Record]:
        task = self._tasks.get(task_id)
        return task.journal.read_records(after, max_bytes) if task and task.journal else []

    async def list_heads(self, query: Query) -> tuple[list[Head], int]:
        task_ids, total = self._index.select_page(query)
        return [self._tasks[task_id].head for task_id in task_ids], total

    def watch_task(self, task_id: str) -> None:
        self._watched.add(task_id)

    def unwatch_task(self, task_id: str) -> None:
        self._watched.discard(task_id)

    async def broadcast_signal(self, topic: str) -> None:
        if self._listener:
            self._listener.on_signal(topic)

    async def renew_leases(self, owners: Mapping[str, str]) -> list[str]:
        lost_task_ids = []
        for task_id, owner in owners.items():
            if (task := self._tasks.get(task_id)) and task.head.owner == owner:
                self._task_due_times[task_id] = time.time() + self._lease
            else:
                lost_task_ids.append(task_id)
        return lost_task_ids

    async def revoke_owner(self, task_id: str) -> None:
        if (task := self._tasks.get(task_id)) and task.head.owner:
            task.head = replace(task.head, owner=REVOKED)
            await self.broadcast_signal(task_id)

    async def list_due_tasks(self, limit: int) -> list[Head]:
        return [self._tasks[task_id].head for task_id in _select_due(self._task_due_times, limit)]

    async def delete_expired(self, now: float) -> None:
        # All tasks of a queue have the same lifetime, so it is in order of expiry.
        for queue in (self._ended, self._paused):
            while queue and self._tasks[task_id := next(iter(queue))].head.expires <= now:
                self._delete_task(task_id)
        for table in self._entries.values():
            table.delete_expired(now)

    async def get_entry(self, key: str) -> Entry | None:
        return self._entries[key.partition(":")[0]].entries.get(key)

    async def swap_entry(self, key: str, expected_version: str, entry: Entry | None) -> bool:
        return self._entries[key.partition(":")[0]].swap_entry(key, expected_version, entry)

    async def put_webhook(self, webhook: WebhookRecord) -> None:
        if webhook.task_id not in self._tasks:
            return
        deliveries = self._deliveries.setdefault(webhook.task_id, {})
        if delivery := deliveries.get(webhook.id):
            delivery.webhook = replace(delivery.webhook, config=webhook.config)
        else:
            deliveries[webhook.id] = _Delivery(webhook)
            self._webhook_due_times[webhook.task_id, webhook.id] = time.time()

    async def list_webhooks(self, task_id: str) -> list[WebhookRecord]:
        return [delivery.webhook for _, delivery in sorted(self._deliveries.get(task_id, {}).items())]

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        self._deliveries.get(task_id, {}).pop(webhook_id, None)
        self._webhook_due_times.pop((task_id, webhook_id), None)

    async def acquire_webhook_lease(
        self, task_id: str, webhook_id: str, holder: str, position: int, duration: float
    ) -> WebhookRecord | None:
        delivery = self._deliveries.get(task_id, {}).get(webhook_id)
        key = (task_id, webhook_id)
        if not delivery or (delivery.holder not in ("", holder) and self._webhook_due_times[key] > time.time()):
            return None
        delivery.holder = holder
        delivery.webhook = replace(delivery.webhook, position=max(position, delivery.webhook.position))
        self._webhook_due_times[key] = time.time() + duration
        return delivery.webhook

    async def release_webhook_lease(self, task_id: str, webhook_id: str, holder: str, due_in: float | None) -> None:
        delivery = self._deliveries.get(task_id, {}).get(webhook_id)
        if delivery and delivery.holder == holder:
            delivery.holder = ""
            if due_in is None:
                self._webhook_due_times.pop((task_id, webhook_id), None)
            else:
                self._webhook_due_times[task_id, webhook_id] = time.time() + due_in

    async def list_due_webhooks(self, limit: int) -> list[tuple[str, str]]:
        return _select_due(self._webhook_due_times, limit)

    def _create_task(self, task_id: str) -> _Task:
        """Return the state that precedes a task's first append."""
        if task_id in self._evicted:
            raise _build_stale_error(task_id)
        return _Task(_ABSENT, _Records([], []))

    def _schedule_task(self, head: Head) -> None:
        """Update the task's due time and its position in the expiry queues."""
        self._paused.pop(head.id, None)
        if due_time := time.time() + self._lease if head.owner else head.wake_time:
            self._task_due_times[head.id] = due_time
        else:
            self._task_due_times.pop(head.id, None)
        if head.expires:
            (self._ended if head.state.terminal else self._paused)[head.id] = None

    def _reserve_capacity(self, growth: int, head: Head) -> None:
        """Evict tasks until the task with `head` can grow by `growth` bytes."""
        is_new = head.version == 1
        while self._used_bytes + growth > self._max_bytes or len(self._tasks) + is_new > self._max_tasks:
            oldest = next((key for key in self._ended if key not in self._watched and key != head.id), None)
            if oldest is None:
                if head.state.terminal and not is_new:  # A task must always be able to end.
                    break
                raise UnavailableError(
                    f"The memory store is full of unfinished tasks (max_stored_tasks is {self._max_tasks}, "
                    f"max_stored_bytes is {self._max_bytes})"
                )
            self._delete_task(oldest)
            self._evicted[oldest] = None
            if len(self._evicted) > self._max_tasks:
                self._evicted.popitem(last=False)

    def _delete_task(self, task_id: str) -> None:
        task = self._tasks.pop(task_id)
        self._used_bytes -= task.head.size + _measure_values(task.values)
        self._index.remove_task(task_id)
        self._ended.pop(task_id, None)
        self._paused.pop(task_id, None)
        self._task_due_times.pop(task_id, None)
        for webhook_id in self._deliveries.pop(task_id, ()):
            self._webhook_due_times.pop((task_id, webhook_id), None)


def _measure_values(values: dict[str, bytes] | None) -> int:
    return sum(map(len, values.values())) if values else 0


def _build_stale_error(task_id: str) -> StaleWriteError:
    return StaleWriteError(f"Task {task_id} has another version or owner")


def _select_due[Key](due_times: Mapping[Key, float], limit: int) -> list[Key]:
    now = time.time()
    return heapq.nsmallest(
        limit, (key for key, due_time in due_times.items() if due_time <= now), due_times.__getitem__
    )
