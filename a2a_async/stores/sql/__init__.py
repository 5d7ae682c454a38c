"""The store contract on a SQL database. SQLite, PostgreSQL and MySQL each add a `Dialect` to it."""
