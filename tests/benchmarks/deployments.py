"""Replicas on a new database, and the resources that they use together."""

import asyncio
import os
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

from a2a_async import A2AClient, A2AServer, Limits
from tests.benchmarks import processes
from tests.benchmarks.servers.a2a_async import agent
from tests.stores.backends import MySQLServer, PostgresServer, RedisServer, SQLiteFile

NAMESPACE = "benchmark"
TRANSIENT_TABLE = "a2a_notifications"  # Its rows are deleted within seconds.
SUM_MEMORY_USAGE = """
local total = 0
for _, key in ipairs(redis.call('KEYS', '*')) do total = total + redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0) end
return total"""


async def run_replica(store_name, store_url, descriptor):
    """The entry point of a server subprocess, which inherits its listening socket."""
    listener = socket.socket(fileno=int(descriptor))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if store_name.startswith("a2a-sdk"):
        from uvicorn import Config, Server

        await Server(Config(create_peer_app(store_url), log_level="error")).serve([listener])
    else:
        limits = Limits(max_stored_tasks=10**6)
        server = A2AServer(agent, store=store_url or None, namespace=NAMESPACE, limits=limits, auth=lambda _: "caller")
        runner = web.AppRunner(server.mount(web.Application()), access_log=None)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=2048).start()
        await asyncio.Future()


def create_peer_app(store_url):
    from a2a.server.tasks import DatabaseTaskStore
    from sqlalchemy.ext.asyncio import create_async_engine

    from tests.benchmarks.servers import a2a_sdk

    if store_url.startswith("sqlite"):
        engine = create_async_engine(store_url.replace(":", "+aiosqlite:", 1), connect_args={"timeout": 600})
    else:
        engine = create_async_engine(store_url.replace(":", "+asyncpg:", 1), pool_size=20)
    return a2a_sdk.create_app(DatabaseTaskStore(engine))


class Deployment:
    """A database of `kind`, which `stack` removes, and the `urls` and `pids` of the replicas that use it."""

    def __init__(self, kind, stack):
        self.kind = kind
        self.urls = []
        self.pids = []
        self.store_url = ""
        self._server = None
        directory = stack.enter_context(TemporaryDirectory())
        if kind == "sqlite":
            self._file = SQLiteFile(Path(directory, "tasks.db"))
            self.store_url = self._file.url
        elif kind == "redis":
            options = ["--appendonly", "yes", "--appendfsync", "always"]
            self._server = stack.enter_context(RedisServer(directory, *options))
            self.store_url = self._server.url
        elif kind != "memory":
            self._server = stack.enter_context({"postgresql": PostgresServer, "mysql": MySQLServer}[kind](settings=()))
            self.store_url = self._server.create_database()

    def get_cpu_seconds(self):
        """Return the CPU time of the replicas and the database, with that of its processes that have exited."""
        nanoseconds = sum(int(text.split()[0]) for text in self._read_process_files("task/*/schedstat"))
        child_times = (text.rpartition(")")[2].split()[13:15] for text in self._read_process_files("stat"))
        return nanoseconds / 1e9 + sum(int(user) + int(system) for user, system in child_times) / os.sysconf(
            "SC_CLK_TCK"
        )

    def get_disk_usage(self):
        """Return the bytes stored permanently, stored in TRANSIENT_TABLE, and written so far."""
        sizes = {name: int(size) for name, _, size in (row.rpartition("|") for row in self._list_table_sizes())}
        transient_bytes = sizes.pop(TRANSIENT_TABLE, 0)
        written_bytes = sum(int(text.split("write_bytes:")[1].split()[0]) for text in self._read_process_files("io"))
        return sum(sizes.values()), transient_bytes, written_bytes

    def _list_table_sizes(self):
        if self.kind == "sqlite":
            return self._file.execute("SELECT name, sum(pgsize) FROM dbstat GROUP BY name")
        if self.kind == "redis":
            return [f"keys|{self._server.execute_command('EVAL', SUM_MEMORY_USAGE, 0)}"]
        if self.kind == "postgresql":
            query = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"
        else:
            self._server.execute(
                f"ANALYZE TABLE a2a_tasks, a2a_records, a2a_task_values, {TRANSIENT_TABLE}", self.store_url
            )
            query = """
                SELECT table_name, data_length + index_length FROM information_schema.tables
                WHERE table_schema = DATABASE()"""
        return self._server.execute(query, self.store_url)

    def _read_process_files(self, pattern):
        pids = list(self.pids)
        if self._server:
            server_pid = self._server.process.pid
            pids += [server_pid, *Path(f"/proc/{server_pid}/task/{server_pid}/children").read_text().split()]
        for pid in pids:
            with suppress(FileNotFoundError, ProcessLookupError):
                yield from (path.read_text() for path in Path(f"/proc/{pid}").glob(pattern))


@asynccontextmanager
async def start_deployment(store_name, replica_count=1):
    """Yield a Deployment. A `store_name` such as `a2a-sdk:sqlite` runs a2a-sdk's server on that kind of database."""
    async with AsyncExitStack() as stack:
        deployment = Deployment(store_name.rpartition(":")[2], stack)
        client = await stack.enter_async_context(A2AClient(protocol="1.0"))
        for _ in range(replica_count):
            with socket.create_server(("127.0.0.1", 0)) as listener:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                descriptor = listener.fileno()
                command = [sys.executable, "-m", __spec__.name, store_name, deployment.store_url, str(descriptor)]
                process = await asyncio.create_subprocess_exec(
                    *command, env=processes.ENVIRONMENT, pass_fds=[descriptor]
                )
            stack.push_async_callback(kill_process, process)
            deployment.urls.append(url)
            deployment.pids.append(process.pid)
            await client.run_task(url, "ready?", endpoint=url)
        yield deployment


async def kill_process(process):
    if process.returncode is None:
        process.kill()
    await process.wait()


if __name__ == "__main__":
    processes.run_event_loop(run_replica(*sys.argv[1:]))
