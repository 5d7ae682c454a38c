"""Tasks in MySQL or MariaDB, for any number of replicas."""

from a2a_async.errors import require_extra

with require_extra("mysql"):
    from a2a_async.stores.mysql.store import MySQLStore

__all__ = ["MySQLStore"]
