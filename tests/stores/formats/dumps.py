"""Converts a database to the text of a dump in this directory, and back. A dump's suffix is its kind of database.

In a dump, every lease has expired and every pending webhook is due, by any clock.
"""

import ast
import math
import sqlite3
from contextlib import closing
from pathlib import Path

from a2a_async.stores.sql.schema import TABLES
from tests.stores.backends.postgres import find_postgres_program

DIRECTORY = Path(__file__).parent
MAKE_DUE = [f"UPDATE a2a_{name} SET due = 1 WHERE due IS NOT NULL" for name in ("tasks", "webhooks")]


def read_dump(name, replacements):
    """Return the dump `name` after `replacements`, which are pairs of strings of equal length."""
    dump = (DIRECTORY / name).read_text("utf-8")
    for old, new in replacements:
        assert len(old) == len(new)
        old_hex = old.encode().hex()
        new_hex = new.encode().hex()
        dump = dump.replace(old, new).replace(old_hex, new_hex).replace(old_hex.upper(), new_hex.upper())
    return dump


def restore_sqlite(name, file, *replacements):
    """Fill the SQLiteFile `file` from the dump `name`, and return it."""
    with closing(sqlite3.connect(file.path)) as database:
        database.executescript(read_dump(name, replacements))
        database.execute("PRAGMA journal_mode = WAL")
    return file


def restore_redis(name, server, *replacements):
    """Fill the RedisServer `server` from the dump `name`, and return it."""
    from redis import Redis

    with Redis("127.0.0.1", server.port) as client, client.pipeline(transaction=False) as pipeline:
        for line in read_dump(name, replacements).splitlines():
            pipeline.execute_command(*ast.literal_eval(line))
        pipeline.execute()
    return server


def restore_on_server(name, server, *replacements):
    """Return the URL of a new database on the PostgreSQL or MySQL `server`, filled from the dump `name`."""
    url = server.create_database()
    server.execute(read_dump(name, replacements), url)
    return url


def dump_sqlite(file):
    with closing(sqlite3.connect(file.path)) as database:
        database.executescript(";".join(MAKE_DUE))
        for name in ("application_id", "user_version"):
            yield f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
        yield from database.iterdump()


def dump_postgresql(server, url):
    server.execute(";".join(MAKE_DUE), url)
    dump = server.run_program(find_postgres_program("pg_dump"), "--no-owner", "--inserts", url)
    return (line for line in dump.splitlines() if line and not line.startswith(("--", "\\", "SET ")))


def dump_mysql(server, url):
    server.execute(";".join(MAKE_DUE), url)
    for name in ("a2a_format", *(f"a2a_{table.name}" for table in TABLES)):
        yield server.fetch_rows(f"SHOW CREATE TABLE {name}", url)[0][1] + ";"
        for row in server.fetch_rows(f"SELECT * FROM {name}", url):
            yield f"INSERT INTO {name} VALUES ({', '.join(map(render_literal, row))});"


def render_literal(value):
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    return "NULL" if value is None else repr(value)


def dump_redis(server):
    from redis import Redis

    with Redis("127.0.0.1", server.port) as client:
        for key in sorted(client.keys()):
            yield from map(repr, build_redis_commands(client, key))


def build_redis_commands(client, key):
    match client.type(key):
        case b"string":
            yield b"SET", key, client.get(key)
        case b"hash":
            yield from ((b"HSET", key, *field) for field in client.hgetall(key).items())
        case b"zset":
            for member, score in client.zrange(key, 0, -1, withscores=True):
                yield b"ZADD", key, b"%a" % (1 if b":due-" in key and math.isfinite(score) else score), member
        case _:
            for entry_id, fields in client.xrange(key):
                yield b"XADD", key, entry_id, *(item for field in fields.items() for item in field)
