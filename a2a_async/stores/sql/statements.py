"""Every statement that writes. Each is executed for many rows of parameters at once.

A transaction executes its statements in the order of this file, so all replicas lock rows in the same order.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from a2a_async.stores.sql.schema import COUNTS, ENTRIES, NOTIFICATIONS, RECORDS, TASKS, VALUES, WEBHOOKS, Table

type Parameters = Mapping[str, Any]
"""The values of a statement's `:name` placeholders: bytes, numbers, None, or a list after `IN`."""


@dataclass(frozen=True, eq=False)
class Statement:
    """If it `is_guarded`, each row of parameters must affect one row, or the transaction is rolled back."""

    table: Table
    is_guarded: bool = field(default=False, kw_only=True)
    rank: int = field(default_factory=itertools.count().__next__, init=False)


@dataclass(frozen=True, eq=False)
class Insert(Statement):
    """Sets each column to the parameter of the same name, or to its entry in `expressions`.

    If the primary key exists, it replaces the column `replaces` or adds to the column `increments`. With neither, the
    transaction is rolled back.
    """

    expressions: Mapping[str, str] = field(default_factory=dict)
    replaces: str = ""
    increments: str = ""

    def get_values(self) -> dict[str, str]:
        """Return the SQL expression for each column."""
        columns = [name for name, column_type in self.table.columns.items() if column_type != "serial"]
        return {name: self.expressions.get(name, f":{name}") for name in columns}

    def render_values(self) -> str:
        """Return the SQL for one row of a VALUES clause."""
        return f"({', '.join(self.get_values().values())})"


@dataclass(frozen=True, eq=False)
class Update(Statement):
    assignments: str
    condition: str


@dataclass(frozen=True, eq=False)
class Delete(Statement):
    condition: str


type Changes = dict[Statement, list[Parameters]]
"""The statements of one transaction, in order, each with its rows of parameters."""

_DUE = "COALESCE({now} + :duration, :due)"
_FENCE = "task_key = :task_key AND version = :version - 1 AND owner = :expected_owner"
_LOG = "version = :version, head = :head, tail_start = :tail_start, tail = :tail"
_TASK = "agent = :agent AND id = :id"
_WEBHOOK = "agent = :agent AND task_id = :task_id AND id = :id"
_ENTRY = "agent = :agent AND name = :name"

INSERT_TASK = Insert(TASKS, {"due": _DUE})
# Most appends only extend the log. Assigning no indexed column leaves every index untouched.
EXTEND_TASK = Update(TASKS, _LOG, _FENCE, is_guarded=True)
UPDATE_TASK = Update(
    TASKS,
    # `due` is first, because in MySQL an assignment sees the earlier ones.
    f"due = CASE WHEN length(owner) > 0 AND owner = :owner THEN due ELSE {_DUE} END, "
    f"{_LOG}, state = :state, updated = :updated, owner = :owner, expires = :expires",
    _FENCE,
    is_guarded=True,
)
DELETE_TASK = Delete(TASKS, "task_key = :task_key AND version = :version", is_guarded=True)
RENEW_LEASE = Update(TASKS, "due = {now} + :duration", f"{_TASK} AND owner = :owner")
REVOKE_OWNER = Update(TASKS, "owner = :owner", f"{_TASK} AND length(owner) > 0")

INSERT_ENTRY = Insert(ENTRIES)
UPDATE_ENTRY = Update(
    ENTRIES,
    "version = :version, expires = :expires, data = :data",
    f"{_ENTRY} AND version = :expected_version",
    is_guarded=True,
)
DELETE_ENTRY = Delete(ENTRIES, f"{_ENTRY} AND version = :expected_version", is_guarded=True)
DELETE_EXPIRED_ENTRY = Delete(ENTRIES, f"{_ENTRY} AND expires <= :expires")

INSERT_RECORD = Insert(RECORDS)
DELETE_RECORDS = Delete(RECORDS, "task_key = :task_key")

PUT_VALUE = Insert(VALUES, replaces="data")
TRUNCATE_VALUE = Delete(VALUES, "task_key = :task_key AND name = :name AND part >= :part")
DELETE_VALUES = Delete(VALUES, "task_key = :task_key")

PUT_WEBHOOK = Insert(WEBHOOKS, {"due": "{now} + :duration"}, replaces="config")
ACQUIRE_WEBHOOK = Update(
    WEBHOOKS,
    "holder = :holder, due = {now} + :duration, "
    "delivered = CASE WHEN delivered < :delivered THEN :delivered ELSE delivered END",
    f"{_WEBHOOK} AND (holder = :holder OR length(holder) = 0 OR due <= {{now}})",
)
RELEASE_WEBHOOK = Update(
    WEBHOOKS, "holder = :holder, due = {now} + :duration", f"{_WEBHOOK} AND holder = :expected_holder"
)
DELETE_WEBHOOK = Delete(WEBHOOKS, _WEBHOOK)

ADD_COUNT = Insert(COUNTS, increments="task_count")
DELETE_ZERO_COUNT = Delete(
    COUNTS,
    "scope = :scope AND shift = :shift AND bucket = :bucket AND state = :state AND shard = :shard AND task_count = 0",
)

INSERT_NOTIFICATION = Insert(NOTIFICATIONS)
DELETE_NOTIFICATIONS = Delete(NOTIFICATIONS, "serial_number < :serial_number")
