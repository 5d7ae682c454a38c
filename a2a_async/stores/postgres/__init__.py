"""Tasks in PostgreSQL, for any number of replicas."""

from a2a_async.errors import require_extra

with require_extra("postgresql"):
    from a2a_async.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
