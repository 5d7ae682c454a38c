"""Plans writes as data, with no I/O.

A write is planned from the row that it expects and is guarded by that row's version. It therefore needs no lock and no
read inside its transaction, and any number of writes can share one round trip.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

from msgspec import Struct, msgpack

from a2a_async.stores.contract import AppendRequest, Head
from a2a_async.stores.sql import statements
from a2a_async.stores.sql.listing import CountKey, build_count_parameters, get_count_key
from a2a_async.stores.sql.rows import STATE_KEYS, TaskRow, encode_key, encode_webhook, hash_context, hash_scope
from a2a_async.stores.sql.statements import Changes, Parameters, Statement

LOG = 0
JOURNAL = 1
MAX_TAIL_SIZE = 1024  # bytes; each append rewrites the tail

_MAX_FINAL_TAIL_SIZE = 1536  # bytes; with its head, a row stays below the 2 KB at which PostgreSQL compresses it
_PART_SIZE = 2**20
_MAX_DELETION_SIZE = 8 * 2**20  # bytes per transaction, so that expiry does not delay running tasks
_TASK_DELETIONS = (statements.DELETE_TASK, statements.DELETE_RECORDS, statements.DELETE_VALUES)


class Write(Struct, gc=False):
    """One atomic operation.

    Attributes:
        subjects: Identifies the rows that it changes. Writes with a common subject never share a transaction.
        steps: Its statements, each with one row of parameters.
        count_changes: The tasks that it adds to the listing counts (1) or removes from them (-1).
        appended_task_id: The `id` column of the task whose watchers it wakes.
        topic: The signal that it broadcasts.
    """

    subjects: list[bytes]
    steps: list[tuple[Statement, Parameters]]
    count_changes: tuple[tuple[CountKey, int], ...] = ()
    appended_task_id: bytes | None = None
    topic: str | None = None


def plan_append(agent: int, request: AppendRequest, row: TaskRow, lease: float) -> tuple[Write, TaskRow]:
    """Return the write that applies `request` to `row`, and the resulting row.

    For a new task, `row` is an empty log whose head is `request.head`.
    """
    head = request.head
    task_id = encode_key(head.id)
    write = Write([task_id], [], appended_task_id=task_id if request.events else None)
    new_row = TaskRow(row.task_key, head, row.tail_start, row.tail + request.events)
    if len(new_row.tail) > (_MAX_FINAL_TAIL_SIZE if head.state.terminal else MAX_TAIL_SIZE):
        add_record(write, row.task_key, LOG, head.position, new_row.tail)
        new_row.tail_start = head.position
        new_row.tail = b""
    if row.head is head:
        add_task(write, agent, new_row, lease)
    else:
        _add_task_update(write, agent, row.head, new_row, lease)
    if request.journal:
        add_record(write, row.task_key, JOURNAL, head.version, request.journal)
    if request.values:
        add_values(write, row.task_key, request.values)
    if webhook := request.webhook:
        parameters = encode_webhook(agent, webhook)
        write.subjects.append(get_webhook_subject(parameters))
        write.steps.append((statements.PUT_WEBHOOK, parameters))
    return write, new_row


def plan_deletion(agent: int, heads: Mapping[int, Head]) -> Write:
    """Return the write that deletes the first tasks of `heads`, by task key, provided that none has changed."""
    write = Write([], [])
    total_size = 0
    for task_key, head in heads.items():
        parameters = {"task_key": task_key, "version": head.version}
        write.subjects.append(encode_key(head.id))
        write.steps += [(statement, parameters) for statement in _TASK_DELETIONS]
        write.count_changes += ((get_count_key(agent, task_key, head), -1),)
        total_size += head.size
        if total_size > _MAX_DELETION_SIZE:
            break
    return write


def add_task(write: Write, agent: int, row: TaskRow, lease: float) -> None:
    """Make `write` insert `row`."""
    head = row.head
    scope_hash = hash_scope(agent, head.scope)
    parameters = _encode_log_columns(row)
    _add_indexed_columns(parameters, head, lease)
    parameters["agent"] = agent
    parameters["id"] = encode_key(head.id)
    parameters["scope"] = scope_hash
    parameters["context"] = hash_context(scope_hash, head.context_id)
    write.steps.append((statements.INSERT_TASK, parameters))
    write.count_changes = ((get_count_key(agent, row.task_key, head), 1),)


def add_record(write: Write, task_key: int, kind: int, end: int, data: bytes) -> None:
    """Make `write` insert a record of `kind`, which is LOG or JOURNAL."""
    record = {"task_key": task_key, "kind": kind, "record_end": end, "record_size": len(data)}
    for index, part in enumerate(_split_parts(data)):
        write.steps.append((statements.INSERT_RECORD, {**record, "part": index, "data": part}))


def add_values(write: Write, task_key: int, values: Mapping[str, bytes]) -> None:
    """Make `write` replace the named `values`."""
    for name, value in values.items():
        key = {"task_key": task_key, "name": name.encode()}
        parts = _split_parts(value)
        write.steps += [
            (statements.PUT_VALUE, {**key, "part": index, "data": part}) for index, part in enumerate(parts)
        ]
        write.steps.append((statements.TRUNCATE_VALUE, {**key, "part": len(parts)}))


def get_webhook_subject(parameters: Parameters) -> bytes:
    """Return the subject of a write to the webhook whose primary key is in `parameters`."""
    return b"%b/%b" % (parameters["task_id"], parameters["id"])


def merge_writes(writes: Iterable[Write]) -> Changes:
    """Return the transaction that applies all of `writes`."""
    rows: dict[Statement, list[Parameters]] = defaultdict(list)
    count_changes: dict[CountKey, int] = defaultdict(int)
    for write in writes:
        for statement, parameters in write.steps:
            rows[statement].append(parameters)
        for key, change in write.count_changes:
            count_changes[key] += change
    if count_changes and (counts := build_count_parameters(count_changes)):
        rows[statements.ADD_COUNT] = counts
    return {statement: rows[statement] for statement in sorted(rows, key=attrgetter("rank"))}


def _add_task_update(write: Write, agent: int, previous: Head, row: TaskRow, lease: float) -> None:
    head = row.head
    parameters = _encode_log_columns(row)
    parameters["expected_owner"] = encode_key(previous.owner)
    if _get_indexed_fields(previous) == _get_indexed_fields(head):
        write.steps.append((statements.EXTEND_TASK, parameters))
        return
    _add_indexed_columns(parameters, head, lease)
    write.steps.append((statements.UPDATE_TASK, parameters))
    previous_key = get_count_key(agent, row.task_key, previous)
    write.count_changes = ((previous_key, -1), (get_count_key(agent, row.task_key, head), 1))


def _get_indexed_fields(head: Head) -> tuple[object, ...]:
    return head.state, head.updated, head.owner, head.expires, head.wake_time


def _encode_log_columns(row: TaskRow) -> dict[str, Any]:
    return {
        "task_key": row.task_key,
        "version": row.head.version,
        "head": msgpack.encode(row.head),
        "tail_start": row.tail_start,
        "tail": row.tail,
    }


def _add_indexed_columns(parameters: dict[str, Any], head: Head, lease: float) -> None:
    parameters["state"] = STATE_KEYS[head.state]
    parameters["updated"] = head.updated
    parameters["owner"] = encode_key(head.owner)
    parameters["expires"] = head.expires or None
    parameters["duration"] = lease if head.owner else None
    parameters["due"] = head.wake_time or None


def _split_parts(data: bytes) -> list[bytes]:
    return [data[start : start + _PART_SIZE] for start in range(0, len(data), _PART_SIZE)]
