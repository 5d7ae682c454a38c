"""Renders statements as text with literals, since a multi-statement packet takes no parameters."""

import base64
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from a2a_async.stores.sql import statements
from a2a_async.stores.sql.dialect import PLACEHOLDER, Dialect
from a2a_async.stores.sql.statements import Insert, Parameters, Statement

# Only stored programs can raise an error portably, so a failed guard makes a scalar subquery return two rows.
_GUARD = ";SET @guard = (SELECT 1 UNION ALL SELECT 1 FROM DUAL WHERE ROW_COUNT() <> {})"
_MAX_HEX_SIZE = 4096  # bytes; base64 is shorter, which lets a larger value fit a packet


def render_rows(dialect: Dialect, statement: Statement, rows: list[Parameters]) -> Iterator[str]:
    """Yield the SQL that executes `statement` for `rows`. The statements of each append take all rows at once."""
    sql = _render_statement(dialect, statement)
    if statement in (statements.INSERT_TASK, statements.ADD_COUNT):
        assert isinstance(statement, Insert)
        start, values, end = sql.partition(dialect.expand_macros(statement.render_values()))
        yield start + ",".join([bind_parameters(values, row) for row in rows]) + end
    elif statement in (statements.EXTEND_TASK, statements.UPDATE_TASK):
        yield _bind_tasks(sql, rows) + _GUARD.format(len(rows))
    else:
        guard = _GUARD.format(1) if statement.is_guarded else ""
        yield from (bind_parameters(sql, row) + guard for row in rows)


def bind_parameters(sql: str, parameters: Parameters) -> str:
    template, names = _parse_placeholders(sql)
    return template.format(*[_render_literal(parameters[name]) for name in names])


def _bind_tasks(sql: str, rows: list[Parameters]) -> str:
    """Return an update of all the tasks in `rows`. A join would copy their blobs to a temporary table on disk."""
    template, names = _parse_placeholders(sql.replace("task_key = :task_key", "task_key IN :task_key"))
    task_keys = [row["task_key"] for row in rows]
    expressions = {name: _render_cases(task_keys, [row[name] for row in rows]) for name in {*names} - {"task_key"}}
    expressions["task_key"] = _render_literal(task_keys)
    return template.format(*[expressions[name] for name in names])


def _render_cases(task_keys: list[int], values: list[Any]) -> str:
    """Return an expression that has, in the row of each of `task_keys`, the corresponding one of `values`."""
    if values.count(values[0]) == len(values):
        return _render_literal(values[0])
    cases = [f"WHEN {key} THEN {_render_literal(value)}" for key, value in zip(task_keys, values, strict=True)]
    return f"CASE task_key {' '.join(cases)} END"


@lru_cache(256)
def _render_statement(dialect: Dialect, statement: Statement) -> str:
    return dialect.expand_macros(dialect.render_statement(statement))


@lru_cache(256)
def _parse_placeholders(sql: str) -> tuple[str, list[str]]:
    """Return `sql` as a format string, and the parameter name for each of its fields."""
    return PLACEHOLDER.sub("{}", sql), PLACEHOLDER.findall(sql)


def _render_literal(value: bytes | float | list[Any] | None) -> str:
    """No parameter is text, and bytes are written in hexadecimal or base64, so nothing needs escaping."""
    match value:
        case bytes() if len(value) <= _MAX_HEX_SIZE:
            return f"x'{value.hex()}'"
        case bytes():
            return f"FROM_BASE64('{base64.b64encode(value).decode()}')"
        case int():
            return f"{value:d}"
        case float():
            return f"{min(value, sys.float_info.max):.17e}"
        case list():
            return f"({', '.join(map(_render_literal, value or [None]))})"
        case None:
            return "NULL"
