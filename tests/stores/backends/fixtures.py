"""Fixtures for databases. Another test directory imports them in its `conftest.py`."""

import uuid
from contextlib import AsyncExitStack

import pytest

from a2a_async.stores import MemoryStore, store_from_url
from tests.stores.backends import MySQLServer, PgBouncer, PostgresServer, RecordingListener, RedisServer, redis_cluster
from tests.stores.backends.redis import redis_server as redis_server

SQL_DATABASES = ["sqlite", "postgresql", "mysql"]
DATABASES = [*SQL_DATABASES, "redis"]
SHARED_DATABASES = [*DATABASES, "pgbouncer", "cluster"]


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with redis_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgresql():
    with PostgresServer() as server:
        server.url = server.create_database()
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgresql):
    with PgBouncer(postgresql) as server:
        server.url = server.create_database()
        yield server


@pytest.fixture(scope="session")
def mysql():
    with MySQLServer() as server:
        server.url = server.create_database()
        yield server


def create_database(request, kind):
    """Return the URL of an empty database of `kind`, for the test of `request` alone."""
    if kind == "sqlite":
        return f"sqlite:///{request.getfixturevalue('tmp_path')}/tasks.db"
    if kind == "redis":
        return request.getfixturevalue("redis_server").url
    return request.getfixturevalue(kind).create_database()


def get_shared_database(request, kind):
    """Return the URL of a database of `kind` that other tests use too, under other namespaces."""
    return create_database(request, kind) if kind == "sqlite" else request.getfixturevalue(kind).url


@pytest.fixture(params=DATABASES)
def database_url(request):
    """The URL of an empty database of each kind."""
    return create_database(request, request.param)


@pytest.fixture(params=SHARED_DATABASES)
def shared_url(request):
    """The URL of a database of each kind, in which the test must use a namespace of its own."""
    return get_shared_database(request, request.param)


@pytest.fixture
async def open_store():
    """Opens a store, or the one at a URL, until the test ends. Its listener is `store.listener`."""
    test_namespace = uuid.uuid4().hex
    async with AsyncExitStack() as stack:

        async def open_store(store, namespace=test_namespace, lease=60):
            store = store_from_url(store) if isinstance(store, str) else store
            store.listener = RecordingListener()
            await store.open(namespace, store.listener, lease)
            stack.push_async_callback(store.close)
            return store

        yield open_store


@pytest.fixture(params=["memory", *SHARED_DATABASES])
def unopened_store(request):
    return MemoryStore() if request.param == "memory" else store_from_url(get_shared_database(request, request.param))


@pytest.fixture
async def store(unopened_store, open_store):
    return await open_store(unopened_store)
