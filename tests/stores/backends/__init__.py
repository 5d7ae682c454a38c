"""Real database servers on loopback ports. `fixtures.py` starts them for tests."""

from tests.stores.backends.listener import RecordingListener
from tests.stores.backends.mysql import MySQLServer
from tests.stores.backends.postgres import PgBouncer, PostgresServer
from tests.stores.backends.process import stop_temporarily
from tests.stores.backends.redis import RedisServer, redis_cluster
from tests.stores.backends.sqlite import SQLiteFile

__all__ = [
    "MySQLServer",
    "PgBouncer",
    "PostgresServer",
    "RecordingListener",
    "RedisServer",
    "SQLiteFile",
    "redis_cluster",
    "stop_temporarily",
]
