from functools import partial
from types import SimpleNamespace

import pytest

from tests.stores.backends import SQLiteFile
from tests.stores.backends.fixtures import SQL_DATABASES


@pytest.fixture(params=SQL_DATABASES)
def database(request, tmp_path):
    """An empty database of each SQL `kind`, with its `url`, its `server` and a function to `execute` SQL in it."""
    if request.param == "sqlite":
        file = SQLiteFile(tmp_path / "tasks.db")
        return SimpleNamespace(kind="sqlite", url=file.url, server=None, execute=file.execute)
    server = request.getfixturevalue(request.param)
    url = server.create_database()
    return SimpleNamespace(kind=request.param, url=url, server=server, execute=partial(server.execute, url=url))
