"""The tables of format 2, with column types that each dialect maps to its own.

Strings are stored as bytes, so that no character set or collation can alter or confuse them. Times are seconds since
the epoch, except `updated`, which is in microseconds.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from a2a_async.stores.contract import StoreFormatError

FORMAT = 2

type ColumnType = Literal["integer", "serial", "real", "key", "blob"]
"""A `key` is at most 64 bytes and may be indexed. A `serial` is an integer that the database assigns."""


class Table(NamedTuple):
    """A table, named without the prefix. An index omits the rows in which one of its columns is NULL."""

    name: str
    columns: Mapping[str, ColumnType]
    primary_key: str
    indexes: Mapping[str, str] = {}
    constraints: tuple[str, ...] = ()


NULLABLE_COLUMNS = {"due", "expires"}

# `head` is the encoded Head; the columns before it repeat what queries and fencing need. `tail` is the log after
# position `tail_start`. It moves to `records` when it grows, so a small append writes one row and adds none.
TASKS = Table(
    "tasks",
    {
        "task_key": "integer",
        "agent": "integer",
        "id": "key",
        "scope": "key",
        "context": "key",
        "state": "key",
        "updated": "integer",
        "version": "integer",
        "owner": "key",
        "due": "real",
        "expires": "real",
        "tail_start": "integer",
        "head": "blob",
        "tail": "blob",
    },
    "task_key",
    {
        "by_state": "scope, state, updated, id",
        "by_context": "context",
        "by_due": "agent, due",
        "by_expiry": "agent, expires",
    },
    ("UNIQUE (agent, id)",),
)

# Records and values are split into parts, which fit MySQL's default `max_allowed_packet`.
RECORDS = Table(
    "records",
    {
        "task_key": "integer",
        "kind": "integer",
        "record_end": "integer",
        "part": "integer",
        "record_size": "integer",
        "data": "blob",
    },
    "task_key, kind, record_end, part",
)

VALUES = Table(
    "task_values", {"task_key": "integer", "name": "key", "part": "integer", "data": "blob"}, "task_key, name, part"
)

# `config` is the encoded task id, webhook id and config.
WEBHOOKS = Table(
    "webhooks",
    {
        "agent": "integer",
        "task_id": "key",
        "id": "key",
        "delivered": "integer",
        "holder": "key",
        "due": "real",
        "config": "blob",
    },
    "agent, task_id, id",
    {"by_due": "agent, due"},
    ("FOREIGN KEY (agent, task_id) REFERENCES {prefix}tasks (agent, id) ON DELETE CASCADE",),
)

ENTRIES = Table(
    "entries",
    {"agent": "integer", "name": "key", "version": "key", "expires": "real", "data": "blob"},
    "agent, name",
    {"by_expiry": "agent, expires"},
)

# See listing.py.
COUNTS = Table(
    "counts",
    {
        "scope": "key",
        "shift": "integer",
        "bucket": "integer",
        "state": "key",
        "shard": "integer",
        "task_count": "integer",
    },
    "scope, shift, bucket, state, shard",
)

# See feed.py.
NOTIFICATIONS = Table(
    "notifications",
    {"serial_number": "serial", "agent": "integer", "origin": "integer", "data": "blob"},
    "serial_number",
)

TABLES = (TASKS, RECORDS, VALUES, WEBHOOKS, ENTRIES, COUNTS, NOTIFICATIONS)


def check_format(stored_format: int, location: str) -> None:
    """Raise StoreFormatError, naming `location`, unless `stored_format` is the format of this release."""
    if stored_format != FORMAT:
        raise StoreFormatError(f"{location} has format {stored_format}, and this a2a_async reads format {FORMAT}")
