"""The PostgreSQL store and its dialect."""

from types import MappingProxyType

import asyncpg

from a2a_async.stores.postgres.connection import PostgresConnection
from a2a_async.stores.postgres.notifier import PostgresNotifier
from a2a_async.stores.postgres.sources import DRIVER_ERRORS, ConnectionSource, PoolSource, URLSource
from a2a_async.stores.sql.dialect import DEFAULT_TABLE_PREFIX, Connection, Dialect, Notifier
from a2a_async.stores.sql.schema import FORMAT, TABLES, TASKS, check_format
from a2a_async.stores.sql.store import SQLStore
from a2a_async.stores.sql.url import parse_database_url

_SCHEMA_LOCK = int.from_bytes(b"a2a_sync")
# A page is pruned when less than this reserve is free. It exceeds one row, so an append stays in its page (HOT).
_TASKS_OPTIONS = "WITH (fillfactor = 80)"
_SELECT_TABLE = """
    SELECT 1 FROM pg_class WHERE relname = $2
    AND CASE WHEN $1 = '' THEN pg_table_is_visible(oid) ELSE relnamespace = to_regnamespace($1) END"""


class PostgresStore(SQLStore):
    """Keeps tasks in PostgreSQL, in tables beside your own. It creates them when it is first opened.

    Args:
        database: A `postgresql://` URL, or an asyncpg pool, which remains yours to close after the server has stopped.
            The store keeps one connection of a pool for LISTEN, and borrows up to four more.
        table_prefix: The start of each table's name, optionally with a schema, as in `agents.a2a_`. The URL's option
            `table_prefix` overrides it.

    Raises:
        ValueError: If the URL or `table_prefix` is malformed, or if the pool has a `max_size` of 1.
    """

    def __init__(self, database: str | asyncpg.Pool, *, table_prefix: str = DEFAULT_TABLE_PREFIX) -> None:
        source: ConnectionSource
        if isinstance(database, str):
            url = parse_database_url(database, ("postgresql", "postgres"))
            table_prefix = url.options.pop("table_prefix", table_prefix)
            source = URLSource(url)
        else:
            source = PoolSource(database)
        super().__init__(PostgresDialect(source, table_prefix))


class PostgresDialect(Dialect):
    name = "PostgreSQL"
    now = "date_part('epoch', statement_timestamp())"
    column_types = MappingProxyType(
        {
            "integer": "bigint",
            "serial": "bigint GENERATED ALWAYS AS IDENTITY",
            "real": "float8",
            "key": "bytea",
            "blob": "bytea",
        }
    )
    driver_errors = DRIVER_ERRORS

    def __init__(self, source: ConnectionSource, table_prefix: str) -> None:
        super().__init__(table_prefix)
        self._source = source

    async def prepare_schema(self) -> None:
        async with self._source.hold_connection() as connection:
            if not await self._has_tables(connection):
                await self._create_tables(connection)
            try:
                statement = await connection.prepare(f"SELECT format FROM {self.table_prefix}format", name="")
            except asyncpg.UndefinedColumnError as error:
                raise self.build_collision_error(str(error)) from None
            check_format(await statement.fetchval(), f"The PostgreSQL store with table_prefix {self.table_prefix!r}")

    def create_connection(self) -> Connection:
        return PostgresConnection(self._source, self)

    def create_notifier(self, agent: int, origin: int) -> Notifier:
        return PostgresNotifier(self._source, f"a2a_async_{agent:x}", f"{origin:x}")

    async def _has_tables(self, connection: asyncpg.Connection) -> bool:
        schema, _, name = f"{self.table_prefix}format".rpartition(".")
        statement = await connection.prepare(_SELECT_TABLE, name="")
        return bool(await statement.fetchval(schema, name))

    async def _create_tables(self, connection: asyncpg.Connection) -> None:
        statements = [f"CREATE TABLE {self.table_prefix}format AS SELECT {FORMAT} AS format"]
        for table in TABLES:
            statements += self.render_table(table, _TASKS_OPTIONS if table is TASKS else "")
        async with connection.transaction(isolation="read_committed"):
            await connection.execute(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
            if await self._has_tables(connection):  # Another replica got the lock first.
                return
            try:
                await connection.execute(";".join(statements))
            except asyncpg.DuplicateTableError as error:
                raise self.build_collision_error(str(error)) from None
