"""The MySQL store and its dialect."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any
from urllib.parse import unquote, urlsplit

from asyncmy.errors import MySQLError

from a2a_async.errors import StoreUnavailableError
from a2a_async.stores.mysql.connection import MySQLConnection
from a2a_async.stores.sql.dialect import DEFAULT_TABLE_PREFIX, Connection, Dialect
from a2a_async.stores.sql.schema import FORMAT, TABLES, Table, check_format
from a2a_async.stores.sql.statements import INSERT_RECORD, Insert, Statement
from a2a_async.stores.sql.store import SQLStore
from a2a_async.stores.sql.url import DatabaseURL, parse_database_url

_SCHEMA_LOCK_TIMEOUT = 60  # seconds
_INCOMPLETE = 0
# InnoDB leaves a third of each page of a busy stream's records empty, so they are compressed. A large record fills its
# pages, and compressing it would delay the group commit. This condition is part of the stored format.
_IS_LARGE_RECORD = "record_size > 65536"
_TLS_OPTIONS = {"ssl_ca": "ca", "ssl_cert": "cert", "ssl_key": "key"}
_OPTIONS = {"table_prefix", "unix_socket", "charset", "ssl", "allow_public_key_retrieval", *_TLS_OPTIONS}
_SELECT_COLUMNS = """
    SELECT CAST(table_name AS BINARY), CAST(column_name AS BINARY) FROM information_schema.columns
    WHERE table_schema = COALESCE(:schema, DATABASE()) AND CAST(table_name AS BINARY) IN :names"""


class MySQLStore(SQLStore):
    """Keeps tasks in MySQL or MariaDB, in tables beside your own. It creates them when it is first opened.

    Args:
        url: A `mysql://` or `mariadb://` URL with a database name. Its options are `table_prefix`, `unix_socket`,
            `ssl=true`, `ssl_ca`, `ssl_cert`, `ssl_key` and `allow_public_key_retrieval=true`.
        table_prefix: The start of each table's name. The URL's option overrides it.

    Raises:
        ValueError: If `url` or `table_prefix` is malformed.
    """

    def __init__(self, url: str, *, table_prefix: str = DEFAULT_TABLE_PREFIX) -> None:
        parsed = parse_database_url(url, ("mysql", "mariadb"))
        super().__init__(MySQLDialect(_build_settings(parsed), parsed.options.get("table_prefix", table_prefix)))


class MySQLDialect(Dialect):
    name = "MySQL"
    now = "UNIX_TIMESTAMP(NOW(6))"
    record_data = f"IF({_IS_LARGE_RECORD}, data, UNCOMPRESS(data))"
    column_types = MappingProxyType(
        {
            "integer": "BIGINT",
            "serial": "BIGINT AUTO_INCREMENT",
            "real": "DOUBLE",
            "key": "VARBINARY(64)",
            "blob": "LONGBLOB",
        }
    )
    driver_errors = (MySQLError, OSError)

    def __init__(self, settings: Mapping[str, Any], table_prefix: str) -> None:
        super().__init__(table_prefix)
        self._settings = settings

    async def prepare_schema(self) -> None:
        connection = MySQLConnection(self._settings, self)
        try:
            if await self._read_format(connection) == _INCOMPLETE:
                await self._create_tables(connection)
            location = f"The MySQL store with table_prefix {self.table_prefix!r}"
            check_format(await self._read_format(connection), location)
        finally:
            await connection.close()  # This releases the lock.

    def create_connection(self) -> Connection:
        return MySQLConnection(self._settings, self)

    def render_statement(self, statement: Statement, source: str = "") -> str:
        sql = super().render_statement(statement, source)
        if statement is not INSERT_RECORD:
            return sql
        return "SET @data = :data;" + sql.replace(":data", f"IF(:{_IS_LARGE_RECORD}, @data, COMPRESS(@data))")

    def render_upsert(self, statement: Insert) -> str:
        if not (column := statement.replaces or statement.increments):
            return ""
        return f" ON DUPLICATE KEY UPDATE {column} = {statement.increments and f'{column} + '}VALUES({column})"

    def render_table(self, table: Table, options: str = "ENGINE = InnoDB") -> list[str]:
        indexes = "".join(f", INDEX {name} ({columns})" for name, columns in table.indexes.items())
        definitions = self.render_definitions(table) + indexes
        return [f"CREATE TABLE IF NOT EXISTS {self.table_prefix}{table.name} ({definitions}) {options}"]

    async def _read_format(self, connection: MySQLConnection) -> int:
        """The format table is created first and filled last, since MySQL commits each CREATE TABLE by itself."""
        schema, _, prefix = self.table_prefix.rpartition(".")
        format_table = f"{prefix}format".encode()
        names = [format_table, *(f"{prefix}{table.name}".encode() for table in TABLES)]
        columns = await connection.fetch_rows(_SELECT_COLUMNS, {"schema": schema.encode() or None, "names": names})
        if not columns:
            return _INCOMPLETE
        if (format_table, b"format") not in columns:
            raise self.build_collision_error(f"table {columns[0][0].decode()} already exists")
        rows = await connection.fetch_rows("SELECT format FROM {prefix}format", {})
        return rows[0][0] if rows else _INCOMPLETE

    async def _create_tables(self, connection: MySQLConnection) -> None:
        [(is_locked,)] = await connection.fetch_rows(f"SELECT GET_LOCK('a2a_async', {_SCHEMA_LOCK_TIMEOUT})", {})
        if not is_locked:
            raise StoreUnavailableError(f"Another process has been creating MySQL tables for {_SCHEMA_LOCK_TIMEOUT} s")
        if await self._read_format(connection) != _INCOMPLETE:  # Another replica got the lock first.
            return
        statements = ["CREATE TABLE IF NOT EXISTS {prefix}format (format INTEGER PRIMARY KEY) ENGINE = InnoDB"]
        statements += [statement for table in TABLES for statement in self.render_table(table)]
        for statement in [*statements, f"INSERT INTO {{prefix}}format VALUES ({FORMAT})"]:
            await connection.fetch_rows(statement, {})


def _build_settings(url: DatabaseURL) -> dict[str, Any]:
    """Return the arguments of `asyncmy.connect` for `url`."""
    if len(url.hosts) > 1 or not url.database:
        raise ValueError("A MySQL store's URL must name one host and a database: mysql://user:password@host/database")
    if not url.options.keys() <= _OPTIONS:
        raise ValueError(f"A MySQL store's URL takes only the options {', '.join(sorted(_OPTIONS))}")
    user, password = url.get_user_and_password()
    address = urlsplit(f"//{url.hosts[0]}")
    tls_files = {name: url.get_file(option) for option, name in _TLS_OPTIONS.items() if option in url.options}
    return {
        "host": address.hostname,
        "port": address.port,
        "unix_socket": url.options.get("unix_socket"),
        "user": user,
        "password": password.encode(),
        "database": unquote(url.database),
        "ssl": tls_files or _get_flag(url, "ssl"),
        "allow_public_key_retrieval": _get_flag(url, "allow_public_key_retrieval"),
    }


def _get_flag(url: DatabaseURL, option: str) -> bool:
    value = url.options.get(option, "false").lower()
    if value not in ("true", "false"):
        raise ValueError(f"The option {option} of a MySQL store's URL must be true or false")
    return value == "true"
