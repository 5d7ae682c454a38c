"""Where task logs are kept: the contract, and the stores that implement it."""

import re
from urllib.parse import unquote

from a2a_async.errors import StoreUnavailableError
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
    StoreFormatError,
    WebhookRecord,
)
from a2a_async.stores.memory import MemoryStore

# A database's driver is imported only when its store is used.
lazy from a2a_async.stores.mysql import MySQLStore
lazy from a2a_async.stores.postgres import PostgresStore
lazy from a2a_async.stores.redis import RedisStore
lazy from a2a_async.stores.sqlite import SQLiteStore

__all__ = [
    "REVOKED",
    "AppendRequest",
    "Entry",
    "Head",
    "Listener",
    "MemoryStore",
    "MySQLStore",
    "PostgresStore",
    "Query",
    "Record",
    "RedisStore",
    "SQLiteStore",
    "StaleWriteError",
    "Store",
    "StoreFormatError",
    "StoreUnavailableError",
    "StoredTask",
    "WebhookRecord",
    "store_from_url",
]


def store_from_url(url: str) -> Store:
    """Return the store that `url` names.

    `sqlite:///tasks.db` is a relative path and `sqlite:////var/lib/tasks.db` an absolute one. PostgreSQL is
    `postgresql://` or `postgres://`, and MySQL is `mysql://` or `mariadb://`. Redis is `redis://`, or `rediss://` with
    TLS, or either with `+cluster` after the scheme.

    Raises:
        ValueError: If `url` is malformed. The message never quotes it, since it may contain a password.
        ModuleNotFoundError: If the store's extra is not installed.
    """
    if path := re.fullmatch(r"sqlite:///([^?]+)", url):
        return SQLiteStore(unquote(path[1]))
    if re.match(r"postgres(ql)?(\+\w+)?://", url):
        return PostgresStore(url)
    if re.match(r"(mysql|mariadb)(\+\w+)?://", url):
        return MySQLStore(url)
    if re.match(r"rediss?(\+cluster)?://", url):
        return RedisStore(url)
    raise ValueError(
        "A store's URL is sqlite:///relative/path or sqlite:////absolute/path, with no options, or starts with "
        "postgresql://, mysql://, redis://, rediss://, redis+cluster:// or rediss+cluster://"
    )
