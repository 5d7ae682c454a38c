"""A SQLite database, inspected as the servers are."""

import sqlite3
from contextlib import closing


class SQLiteFile:
    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:///{path}"

    def execute(self, statement):
        """Run `statement`, and return its rows as lines of text."""
        with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as database:
            return ["|".join(map(str, row)) for row in database.execute(statement)]
