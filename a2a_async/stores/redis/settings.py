"""Turns a URL or a redis-py client into the settings from which the store opens its own connections."""

import re
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

type Address = tuple[str, int]

STANDALONE_ADDRESS: Address = ("", 0)
"""Stands for the one server of a client that is not a cluster's. Its real address is in the connection options."""

# These belong to the client's pool. Maintenance notifications would reach only the pool's own connections.
_POOL_OPTIONS = re.compile(r"connection_class|max_connections|response_callbacks|orig_.*|.*maint_notifications_.*")


class ConnectionSettings:
    """The addresses, credentials and TLS options of a Redis server or cluster.

    Raises:
        TypeError: If `server` is neither a URL nor an asyncio client of redis-py.
        ValueError: If the URL is malformed. The message never quotes it.
    """

    def __init__(self, server: str | Redis | RedisCluster) -> None:
        if not isinstance(server, str | Redis | RedisCluster):
            raise TypeError("A RedisStore takes a URL, or a Redis or RedisCluster from redis.asyncio")
        self._client = _parse_url(server) if isinstance(server, str) else server
        self.is_cluster = isinstance(self._client, RedisCluster)

    def get_seed_addresses(self) -> list[Address]:
        """Return the addresses at which to discover the topology."""
        if isinstance(self._client, RedisCluster):
            return [(node.host, int(node.port)) for node in self._client.nodes_manager.startup_nodes.values()]
        return [STANDALONE_ADDRESS]

    def remap_address(self, host: str, port: int) -> Address:
        """Apply the client's `address_remap` to an address that a cluster node announced."""
        assert isinstance(self._client, RedisCluster)
        return self._client.nodes_manager.remap_host_port(host, port)

    def create_connection(self, address: Address) -> AbstractConnection:
        """Return an unopened connection that never resends a command and has no timeout: its user has both."""
        given_options = self._client.get_connection_kwargs()
        options: dict[str, Any] = {
            name: value for name, value in given_options.items() if not _POOL_OPTIONS.fullmatch(name)
        }
        options.update(decode_responses=False, socket_timeout=None, health_check_interval=0)
        options.update(retry=Retry(NoBackoff(), 0))
        if isinstance(self._client, Redis):
            return self._client.connection_pool.connection_class(**options)
        # A client that reads from replicas would send READONLY, after which a demoted primary serves stale data.
        options.update(host=address[0], port=address[1], redis_connect_func=None)
        connection_class: Any = given_options["connection_class"]
        connection: AbstractConnection = connection_class(**options)
        return connection


def _parse_url(url: str) -> Redis | RedisCluster:
    scheme, colon, rest = url.partition(":")
    client_class = RedisCluster if scheme.endswith("+cluster") else Redis
    url = scheme.removesuffix("+cluster") + colon + rest
    if not _is_valid_url(url, r"/?0?" if client_class is RedisCluster else r"/?\d*"):
        raise ValueError(
            "A Redis URL looks like redis://:password@host:6379/0, with the password percent-encoded. "
            "A cluster has only database 0"
        )
    return client_class.from_url(url)


def _is_valid_url(url: str, database_pattern: str) -> bool:
    """An unencoded `/` or `#` makes a password parse as a port, which redis-py's errors would quote."""
    try:
        parse_url(url)
    except ValueError:
        return False
    parts = urlsplit(url)
    # redis-py reads a path that is not a number as database 0.
    return url.count("@") == parts.netloc.count("@") and bool(re.fullmatch(database_pattern, parts.path))
