import resource
import sqlite3
from contextlib import closing

import pytest

from a2a_async.errors import UnavailableError
from a2a_async.stores import SQLiteStore, StoredTask, StoreFormatError
from a2a_async.stores.sqlite import connection
from a2a_async.stores.sqlite.connection import open_database
from tests.stores.backends import SQLiteFile
from tests.stores.records import append_to, create_task, read_all


@pytest.fixture
def sqlite_file(tmp_path):
    return SQLiteFile(tmp_path / "tasks.db")


@pytest.mark.parametrize("exists", [False, True])
async def test_only_their_owner_can_read_the_files(sqlite_file, open_store, exists):
    if exists:
        sqlite_file.path.touch(0o644)
    await create_task(await open_store(sqlite_file.url))
    modes = {path.name: path.stat().st_mode & 0o777 for path in sqlite_file.path.parent.iterdir()}
    assert modes == dict.fromkeys(["tasks.db", "tasks.db-wal", "tasks.db-shm"], 0o600)


async def test_a_url_with_three_slashes_is_relative(tmp_path, open_store, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await open_store("sqlite:///my%20tasks%3F#1.db")
    assert (tmp_path / "my tasks?#1.db").stat().st_size


@pytest.mark.parametrize("reason", ["not a SQLite", "another application", "format 3"])
async def test_a_foreign_or_newer_file_is_rejected_untouched(sqlite_file, open_store, reason):
    if reason == "not a SQLite":
        sqlite_file.path.write_text("Notes that happen to have this name. " * 10)
    elif reason == "another application":
        sqlite_file.execute("CREATE TABLE tasks (id)")
    else:
        await (await open_store(sqlite_file.url)).close()
        sqlite_file.execute("PRAGMA user_version = 3")
    sqlite_file.path.chmod(0o644)
    content = sqlite_file.path.read_bytes()
    with pytest.raises(StoreFormatError, match=reason):
        await open_store(sqlite_file.url)
    assert (sqlite_file.path.read_bytes(), sqlite_file.path.stat().st_mode & 0o777) == (content, 0o644)
    assert list(sqlite_file.path.parent.iterdir()) == [sqlite_file.path]


async def test_a_missing_directory_is_named(tmp_path, open_store):
    with pytest.raises(UnavailableError, match=r"nowhere.*No such file"):
        await open_store(SQLiteStore(tmp_path / "nowhere" / "tasks.db"))


async def test_a_held_lock_blocks_only_writes_and_costs_no_lease(sqlite_file, open_store, monkeypatch):
    store = await open_store(sqlite_file.url, lease=60)
    head = await create_task(store)
    monkeypatch.setattr(connection, "BUSY_TIMEOUT", 0.05)
    with closing(sqlite3.connect(sqlite_file.path)) as other:
        other.execute("UPDATE a2a_tasks SET due = 1")
        with pytest.raises(UnavailableError, match="locked"):
            await append_to(store, head)
        assert await store.get_head("t") == head
        other.commit()
    assert await store.list_due_tasks(9) == []
    assert await (await open_store(sqlite_file.url)).list_due_tasks(9) == [head]
    assert await append_to(store, head) == await store.get_head("t")


async def test_a_full_disk_rejects_whole_writes_and_still_reads(sqlite_file, open_store):
    store = await open_store(sqlite_file.url)
    head = await create_task(store)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**23, limits[1]))
    try:
        with pytest.raises(UnavailableError, match="disk"):
            for _ in range(9):
                head = await append_to(store, head, bytes(2**21), values={"saved": b"%d" % head.position})
        assert await store.load_task("t", ["saved"]) == StoredTask(head, {"saved": b"%d" % (head.position - 1)})
        assert len(await read_all(store.read_log)) == head.size
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert await append_to(store, head, bytes(2**21)) == await store.get_head("t")
    assert sqlite_file.execute("PRAGMA integrity_check") == ["ok"]


def test_a_query_with_a_limit_placeholder_is_compiled_once(tmp_path):
    query = "SELECT name FROM sqlite_master LIMIT ?"
    (tmp_path / "tasks.db").touch()
    compiled_actions = []
    with closing(open_database(tmp_path / "tasks.db")) as database:
        database.execute("SELECT * FROM sqlite_master")  # Loads the schema.
        database.set_authorizer(lambda action, *_: compiled_actions.append(action) or sqlite3.SQLITE_OK)
        for limit in range(1, 4):
            database.execute(query, [limit])
    assert compiled_actions.count(sqlite3.SQLITE_SELECT) == 1
