"""The change feed, when transactions commit out of order and when rows are lost."""

import pytest
from msgspec import msgpack

from a2a_async.stores.sql import feed
from a2a_async.stores.sql.rows import hash_namespace
from tests.stores.backends import SQLiteFile
from tests.stores.records import poll_until


@pytest.fixture
def sqlite_file(tmp_path):
    return SQLiteFile(tmp_path / "tasks.db")


def publish_signal(sqlite_file, serial_number):
    """Insert a notification as another process would, with its serial number as the topic."""
    data = msgpack.encode(([], [str(serial_number)])).hex()
    sqlite_file.execute(
        f"INSERT INTO a2a_notifications VALUES ({serial_number}, {hash_namespace('agent')}, 0, x'{data}')"
    )


async def test_a_row_that_commits_after_a_later_one_is_delivered_once(sqlite_file, open_store):
    store = await open_store(sqlite_file.url, "agent")
    for serial_number in (1, 4, 2, 5, 3, 6):
        publish_signal(sqlite_file, serial_number)
        assert await store.listener.wait_for_call("signal", str(serial_number)) == []


async def test_a_row_that_was_uncommitted_at_startup_is_delivered(sqlite_file, open_store):
    await open_store(sqlite_file.url, "other")
    publish_signal(sqlite_file, 1)
    publish_signal(sqlite_file, 3)
    store = await open_store(sqlite_file.url, "agent")
    publish_signal(sqlite_file, 2)
    assert await store.listener.wait_for_call("signal", "2") == []


async def test_watchers_are_woken_when_the_feed_has_lost_rows(sqlite_file, open_store):
    store = await open_store(sqlite_file.url, "agent")
    store.watch_task("t")
    publish_signal(sqlite_file, 9)
    await store.listener.wait_for_call("signal", "9")
    sqlite_file.execute("DELETE FROM a2a_notifications")
    await store.listener.wait_for_call("append", "t")
    publish_signal(sqlite_file, 1)
    await store.listener.wait_for_call("signal", "1")


async def test_watchers_are_woken_when_a_gap_is_given_up(sqlite_file, open_store, monkeypatch):
    monkeypatch.setattr(feed, "RETENTION", 0)
    store = await open_store(sqlite_file.url, "agent")
    store.watch_task("t")
    publish_signal(sqlite_file, 2)
    assert await store.listener.wait_for_call("append", "t") == [("signal", "2")]


async def test_old_rows_are_deleted(sqlite_file, open_store, monkeypatch):
    async def is_first_row_deleted():
        await store.broadcast_signal("topic")
        return sqlite_file.execute("SELECT min(serial_number) > 1 FROM a2a_notifications") == ["1"]

    monkeypatch.setattr(feed, "RETENTION", 0)
    store = await open_store(sqlite_file.url)
    await poll_until(is_first_row_deleted)
