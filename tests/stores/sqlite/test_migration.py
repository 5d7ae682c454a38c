"""The migration from format 1, when it is interrupted or races others. `test_formats.py` checks the migrated tasks."""

import asyncio
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from a2a_async.stores import Query, format1
from a2a_async.stores.sqlite import migration
from tests.stores.backends import SQLiteFile
from tests.stores.formats.dumps import restore_sqlite
from tests.stores.records import read_all

# Kills itself in the given transaction, after its writes and before its commit.
KILLED_MIGRATION = """
import asyncio, itertools, os, signal, sys
from a2a_async.stores import SQLiteStore
from a2a_async.stores.sqlite import migration

def count_calls(function):
    def call_and_count(*arguments):
        function(*arguments)
        if next(numbers) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
    return call_and_count

numbers = itertools.count()
migration.BATCH_SIZE = 2
migration.rename_old_tables = count_calls(migration.rename_old_tables)
migration._move_batch = count_calls(migration._move_batch)
asyncio.run(SQLiteStore(sys.argv[1]).open("Worker", None, 60))
"""

# Statements of release 0.1.0 for every table that it writes, with values for their parameters.
OLD_STATEMENTS = [
    "INSERT INTO tasks VALUES (NULL, 'Worker', 'new', '', '', '', '', 0, 1, 1, 0, '', 0, 0) ON CONFLICT DO NOTHING",
    "UPDATE tasks SET position = 4, size = 900 WHERE agent = 'Worker' AND id = 'new' AND position = 1 AND owner = ''",
    "INSERT INTO records VALUES (NULL, (SELECT key FROM tasks WHERE agent = 'Worker' AND id = 'new'), 1, x'90', 7)",
    "REPLACE INTO checkpoints VALUES ((SELECT key FROM tasks WHERE agent = 'Worker' AND id = 'new'), 1, x'00')",
    "REPLACE INTO saved VALUES ((SELECT key FROM tasks WHERE agent = 'Worker' AND id = 'new'), x'7b7d')",
    "INSERT INTO claims VALUES ('Worker', 'key', x'00', 1) ON CONFLICT DO NOTHING RETURNING 1",
    "UPDATE hooks SET holder = '', due = 1 + 1 WHERE agent = 'Worker' AND task_id = 'new' AND id = '' AND holder = ''",
    "DELETE FROM tasks WHERE rowid IN (SELECT rowid FROM tasks WHERE agent = 'Worker' AND expires BETWEEN 1 AND 2)",
]


@pytest.fixture
def sqlite_file(tmp_path):
    return restore_sqlite("1.sql", SQLiteFile(tmp_path / "tasks.db"))


@pytest.fixture
def read_contents(sqlite_file, open_store):
    """Opens a file, and returns everything that is stored in it."""
    keys = [format1.upgrade_idempotency_key(key, b"", 0)[0] for key in sqlite_file.execute("SELECT key FROM claims")]

    async def read_contents(sqlite_file):
        store = await open_store(sqlite_file.url, "Worker")
        heads, total = await store.list_heads(Query('["ada"]', 10))
        return {
            "total": total,
            "tasks": [await store.load_task(head.id, ["saved"]) for head in heads],
            "logs": [await read_all(store.read_log, head.id) for head in heads],
            "webhooks": [await store.list_webhooks(head.id) for head in heads],
            "due": (await store.list_due_tasks(10), await store.list_due_webhooks(10)),
            "entries": [await store.get_entry(key) for key in keys],
            "schema": sqlite_file.execute("SELECT name FROM sqlite_master ORDER BY name"),
        }

    return read_contents


@pytest.fixture
async def expected_contents(read_contents, tmp_path):
    """The result of an undisturbed migration."""
    contents = await read_contents(restore_sqlite("1.sql", SQLiteFile(tmp_path / "expected.db")))
    assert contents["total"] == len(contents["entries"]) == 3
    assert all([*contents["logs"], *contents["entries"]])
    assert not [name for name in contents["schema"] if "old_" in name]
    return contents


# The transactions rename the tables, move tasks twice, move idempotency keys twice, and drop the old tables.
@pytest.mark.parametrize("transaction_index", [0, 2, 4, 5])
async def test_a_killed_migration_loses_nothing_and_continues(
    sqlite_file, read_contents, expected_contents, transaction_index
):
    process = subprocess.run([sys.executable, "-c", KILLED_MIGRATION, sqlite_file.path, str(transaction_index)])
    assert process.returncode == -signal.SIGKILL
    assert await read_contents(sqlite_file) == expected_contents


async def test_stores_that_open_together_migrate_once(sqlite_file, read_contents, expected_contents, monkeypatch):
    monkeypatch.setattr(migration, "BATCH_SIZE", 1)
    assert await asyncio.gather(*(read_contents(sqlite_file) for _ in range(4))) == [expected_contents] * 4


async def test_a_replica_of_the_old_release_cannot_write_during_or_after_it(
    sqlite_file, read_contents, expected_contents, monkeypatch
):
    def assert_old_statements_fail():
        for statement in OLD_STATEMENTS:
            with pytest.raises(sqlite3.OperationalError, match="no such table"), old_replica:
                old_replica.execute(statement)
        checks.append(True)

    def check_and_move_rows(*arguments):
        assert_old_statements_fail()
        move_old_rows(*arguments)

    checks = []
    move_old_rows = migration.move_old_rows
    monkeypatch.setattr(migration, "move_old_rows", check_and_move_rows)
    with closing(sqlite3.connect(sqlite_file.path, check_same_thread=False)) as old_replica:
        for statement in OLD_STATEMENTS:  # They are valid, and now also in the connection's statement cache.
            old_replica.execute(statement).fetchall()
        old_replica.rollback()
        assert await read_contents(sqlite_file) == expected_contents
        assert_old_statements_fail()
    assert len(checks) == 2
    assert sqlite_file.execute("PRAGMA user_version") == ["2"]  # The old release does not start on this.
