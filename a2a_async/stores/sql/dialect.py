"""What differs between SQL databases: syntax, the driver, and how other processes are woken."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from a2a_async.errors import StoreUnavailableError
from a2a_async.stores.contract import StoreFormatError
from a2a_async.stores.sql.schema import NULLABLE_COLUMNS, ColumnType, Table
from a2a_async.stores.sql.statements import Changes, Delete, Insert, Parameters, Statement, Update

DEFAULT_TABLE_PREFIX = "a2a_"
PLACEHOLDER = re.compile(r":(\w+)")
POLL_INTERVAL = 0.025  # seconds

type Row = Sequence[Any]


class WriteConflictError(Exception):
    """A guard or a constraint failed, and the transaction was rolled back."""


class DeadlockError(WriteConflictError):
    """The database rolled the transaction back in favor of another one. It may succeed if it is repeated."""


class OversizedWriteError(WriteConflictError):
    """A row exceeds a limit of the database, which the message names. Nothing was written."""


class Connection(ABC):
    """Connects on first use, and again after a failure. It executes one call at a time.

    In a query, `{prefix}` is the table prefix, `{now}` is the database's time and `{record_data}` is a record's data.
    """

    @abstractmethod
    async def fetch_rows(self, query: str, parameters: Parameters) -> Sequence[Row]:
        """Return the rows of `query`, from one snapshot."""

    @abstractmethod
    async def commit_changes(self, changes: Changes) -> None:
        """Apply `changes` in one transaction, or raise WriteConflictError."""

    @abstractmethod
    def discard(self) -> None:
        """Make the next call use a new network connection."""

    @abstractmethod
    async def close(self) -> None:
        """Release the socket or the thread."""


class Notifier:
    """Tells other processes when to read the change feed. This default cannot, so they poll it.

    Attributes:
        poll_interval: The seconds after which this process reads the feed even if it was not woken.
        wakeup: Set when this process should read the feed.
    """

    def __init__(self) -> None:
        self.poll_interval = POLL_INTERVAL
        self.wakeup = asyncio.Event()

    def notify_replicas(self) -> None:
        """Wake the other processes soon."""

    async def close(self) -> None:
        """Release any connection."""


class Dialect(ABC):
    """One kind of database, and the address of one instance.

    Raises:
        ValueError: If `table_prefix` is not a plain SQL name.
    """

    name: ClassVar[str]
    now: ClassVar[str]
    record_data: ClassVar[str] = "data"
    column_types: ClassVar[Mapping[ColumnType, str]]
    driver_errors: ClassVar[tuple[type[Exception], ...]]

    def __init__(self, table_prefix: str = DEFAULT_TABLE_PREFIX) -> None:
        if not re.fullmatch(r"([a-z_][a-z0-9_]{0,62}\.)?([a-z_][a-z0-9_]{0,31})?", table_prefix) or not table_prefix:
            raise ValueError(
                "table_prefix, as an argument or in a store URL, must have 1 to 32 lowercase letters, digits and "
                "underscores, optionally after a schema name and a dot: 'a2a_' or 'agents.a2a_'"
            )
        self.table_prefix = table_prefix

    @abstractmethod
    async def prepare_schema(self) -> None:
        """Create or migrate the tables if necessary. Concurrent calls do so once.

        Raises:
            StoreFormatError: If the tables belong to another application or have a newer format.
        """

    @abstractmethod
    def create_connection(self) -> Connection:
        """Return a connection that is not yet connected."""

    def create_notifier(self, agent: int, origin: int) -> Notifier:
        """Return the notifier of the process `origin`, which serves `agent`."""
        return Notifier()

    def convert_error(self, error: Exception) -> StoreUnavailableError:
        """Return the error to raise for one of `driver_errors`."""
        return StoreUnavailableError(f"The {self.name} store is unavailable: {str(error) or type(error).__name__}")

    def build_collision_error(self, reason: str) -> StoreFormatError:
        """Return the error for a table that has one of the store's names and belongs to another application."""
        return StoreFormatError(
            f"The {self.name} database has another application's table with the prefix {self.table_prefix!r} "
            f"({reason}); set another table_prefix"
        )

    def expand_macros(self, sql: str) -> str:
        return sql.format(prefix=self.table_prefix, now=self.now, record_data=self.record_data)

    def render_statement(self, statement: Statement, source: str = "") -> str:
        """Return `statement` with its placeholders and macros. `source` is a table expression to join it with."""
        table = "{prefix}" + statement.table.name
        match statement:
            case Insert():
                values = statement.get_values()
                selection = f"SELECT {', '.join(values.values())} FROM {source}"
                rows = selection if source else f"VALUES {statement.render_values()}"
                return f"INSERT INTO {table} ({', '.join(values)}) {rows}{self.render_upsert(statement)}"
            case Update():
                join = source and f" FROM {source}"
                return f"UPDATE {table} SET {statement.assignments}{join} WHERE {statement.condition}"
            case _:
                assert isinstance(statement, Delete)
                join = source and f" USING {source}"
                return f"DELETE FROM {table}{join} WHERE {statement.condition}"

    def render_upsert(self, statement: Insert) -> str:
        """Return the clause of `statement` for an existing primary key."""
        if not (column := statement.replaces or statement.increments):
            return ""
        addend = statement.increments and f"{{prefix}}{statement.table.name}.{column} + "
        return f" ON CONFLICT ({statement.table.primary_key}) DO UPDATE SET {column} = {addend}excluded.{column}"

    def render_definitions(self, table: Table) -> str:
        """Return the columns and constraints of `table`, for CREATE TABLE."""
        columns = [
            f"{name} {self.column_types[column_type]}{'' if name in NULLABLE_COLUMNS else ' NOT NULL'}"
            for name, column_type in table.columns.items()
        ]
        return self.expand_macros(", ".join([*columns, f"PRIMARY KEY ({table.primary_key})", *table.constraints]))

    def render_table(self, table: Table, options: str = "") -> list[str]:
        """Return the statements that create `table` and its indexes."""
        name = self.table_prefix + table.name
        statements = [f"CREATE TABLE {name} ({self.render_definitions(table)}) {options}"]
        for index_name, columns in table.indexes.items():
            last_column = columns.rpartition(" ")[2]
            condition = f" WHERE {last_column} IS NOT NULL" if last_column in NULLABLE_COLUMNS else ""
            statements.append(f"CREATE INDEX {name.rpartition('.')[2]}_{index_name} ON {name} ({columns}){condition}")
        return statements
