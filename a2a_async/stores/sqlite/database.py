"""The database file: its permissions, its format and its tables."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from a2a_async.errors import StoreUnavailableError
from a2a_async.stores.contract import StoreFormatError
from a2a_async.stores.sql.dialect import Dialect
from a2a_async.stores.sql.schema import COUNTS, FORMAT, TABLES, check_format
from a2a_async.stores.sqlite import migration
from a2a_async.stores.sqlite.connection import execute_when_unlocked, open_database

_APPLICATION_ID = int.from_bytes(b"a2a_")
_EMPTY = 0


def prepare_file(path: Path, dialect: Dialect) -> None:
    """Make `path` a database of the current format: create it if it is missing or empty, and migrate format 1.

    Raises:
        StoreFormatError: If it belongs to another application or has a newer format.
        StoreUnavailableError: If it cannot be opened or written.
    """
    try:
        # Never open a file that exists: closing it would drop the locks of this process's other connections.
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        with closing(open_database(path)) as database:
            if _read_format(database, path) != FORMAT:
                _create_tables(database, path, dialect)
            execute_when_unlocked(database, "PRAGMA journal_mode = WAL")
            migration.move_old_rows(database, dialect)
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
            raise StoreFormatError(f"{path} is not a SQLite database") from None
        raise StoreUnavailableError(f"Cannot open the SQLite store {path}: {error}") from error


def _read_format(database: sqlite3.Connection, path: Path) -> int:
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    [(application_id, stored_format, object_count)] = execute_when_unlocked(database, query)
    if not (application_id or stored_format or object_count):
        return _EMPTY
    if application_id != _APPLICATION_ID:
        raise StoreFormatError(f"{path} is another application's database; give the store a file of its own")
    if stored_format != migration.OLD_FORMAT:
        check_format(stored_format, str(path))
    return int(stored_format)


def _create_tables(database: sqlite3.Connection, path: Path, dialect: Dialect) -> None:
    with database:
        execute_when_unlocked(database, "BEGIN EXCLUSIVE")
        stored_format = _read_format(database, path)
        if stored_format == FORMAT:  # Another process got the lock first.
            return
        if stored_format == _EMPTY:
            path.chmod(0o600)  # SQLite gives its -wal and -shm files the same mode.
        else:
            migration.rename_old_tables(database)
        database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {FORMAT}")
        for table in TABLES:
            for statement in dialect.render_table(table, "WITHOUT ROWID" if table is COUNTS else ""):
                database.execute(statement)
