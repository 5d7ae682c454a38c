"""Migrates a file of format 1.

The first transaction renames the old tables, so every statement of a process of the old release fails from then on.
Each further transaction moves some rows to the new tables and deletes them from the old ones, so an interrupted
migration continues at the next start, and processes that start together share the work.
"""

import logging
import sqlite3
import time

from a2a_async.stores import format1
from a2a_async.stores.contract import WebhookRecord
from a2a_async.stores.sql import statements
from a2a_async.stores.sql.dialect import Dialect
from a2a_async.stores.sql.rows import SHARD_COUNT, TaskRow, encode_entry, encode_key, encode_webhook, hash_namespace
from a2a_async.stores.sql.writes import LOG, MAX_TAIL_SIZE, Write, add_record, add_task, add_values, merge_writes
from a2a_async.stores.sqlite.connection import execute_changes, execute_when_unlocked

logger = logging.getLogger(__name__)

OLD_FORMAT = 1
BATCH_SIZE = 500
"""The number of tasks, or of idempotency keys, that one transaction moves at most."""

_MAX_BATCH_BYTES = 8 * 2**20
_OLD_TABLES = ("records", "checkpoints", "saved", "hooks", "claims", "tasks")
_OLD_TRIGGERS = ("task_added", "task_moved", "task_removed")


def rename_old_tables(database: sqlite3.Connection) -> None:
    """Give the format-1 tables the prefix `old_`, in the current transaction, and drop their derived data."""
    for trigger in _OLD_TRIGGERS:
        database.execute(f"DROP TRIGGER {trigger}")
    database.execute("DROP VIEW tally")
    database.execute("DROP TABLE tallies")
    for table in _OLD_TABLES:
        database.execute(f"ALTER TABLE {table} RENAME TO old_{table}")


def move_old_rows(database: sqlite3.Connection, dialect: Dialect) -> None:
    """Move all rows of the renamed format-1 tables, if there are any, and drop those tables."""
    if _has_old_tables(database):
        logger.warning("Migrating the SQLite store from format 1; the previous release cannot use it any more")
    while _has_old_tables(database):
        with database:
            execute_when_unlocked(database, "BEGIN IMMEDIATE")
            if _has_old_tables(database):
                _move_batch(database, dialect)
        time.sleep(0.002)  # Lets another process that waits for the lock acquire it before its timeout.


def _has_old_tables(database: sqlite3.Connection) -> bool:
    return bool(execute_when_unlocked(database, "SELECT 1 FROM sqlite_master WHERE name = 'old_tasks'"))


def _move_batch(database: sqlite3.Connection, dialect: Dialect) -> None:
    if writes := _extract_tasks(database) or _extract_idempotency_keys(database):
        execute_changes(database, dialect, merge_writes(writes))
    else:
        for table in _OLD_TABLES:
            database.execute(f"DROP TABLE old_{table}")


def _extract_tasks(database: sqlite3.Connection) -> list[Write]:
    """Delete the first old tasks, and return the writes that store them in the new format."""
    cursor = database.cursor()
    cursor.row_factory = sqlite3.Row
    writes = []
    total_size = 0
    for task in cursor.execute("SELECT * FROM old_tasks ORDER BY key LIMIT ?", (BATCH_SIZE,)).fetchall():
        writes.append(_convert_task(database, task))
        database.execute("DELETE FROM old_tasks WHERE key = ?", (task["key"],))
        total_size += task["size"]
        if total_size > _MAX_BATCH_BYTES:
            break
    return writes


def _convert_task(database: sqlite3.Connection, task: sqlite3.Row) -> Write:
    agent = hash_namespace(task["agent"])
    row = TaskRow(task["key"] * SHARD_COUNT, format1.upgrade_head(dict(task)), 0, b"")
    write = Write([], [])
    select_records = "SELECT position, events FROM old_records WHERE task = ? AND position > 0 ORDER BY position"
    for end, events in database.execute(select_records, (task["key"],)):
        row.tail += format1.upgrade_record(row.head.id, events)
        if len(row.tail) > MAX_TAIL_SIZE:
            add_record(write, row.task_key, LOG, end, row.tail)
            row.tail_start = end
            row.tail = b""
    add_task(write, agent, row, task["lease"] - time.time())
    for (saved,) in database.execute("SELECT data FROM old_saved WHERE task = ?", (task["key"],)):
        add_values(write, row.task_key, format1.upgrade_saved(saved))
    select_webhooks = "SELECT due, task_id, id, config, position FROM old_hooks WHERE agent = ? AND task_id = ?"
    for due, *fields in database.execute(select_webhooks, (task["agent"], task["id"])):
        due_in = None if due is None else due - time.time()
        write.steps.append((statements.PUT_WEBHOOK, encode_webhook(agent, WebhookRecord(*fields), due_in)))
    return write


def _extract_idempotency_keys(database: sqlite3.Connection) -> list[Write]:
    """Delete the first old idempotency keys, and return the writes that store them in the new format."""
    delete_claims = """
        DELETE FROM old_claims WHERE rowid IN (SELECT rowid FROM old_claims LIMIT ?)
        RETURNING agent, key, value, expires"""
    writes = []
    for namespace, *fields in database.execute(delete_claims, (BATCH_SIZE,)).fetchall():
        key, entry = format1.upgrade_idempotency_key(*fields)
        parameters = {"agent": hash_namespace(namespace), "name": encode_key(key), **encode_entry(entry)}
        writes.append(Write([], [(statements.INSERT_ENTRY, parameters)]))
    return writes
