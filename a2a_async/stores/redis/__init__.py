"""Tasks in Redis or Valkey, shared by any number of machines."""

from a2a_async.errors import require_extra

with require_extra("redis"):
    from a2a_async.stores.redis.store import RedisStore

__all__ = ["RedisStore"]
