"""A soak test: `python -m tests.benchmarks.soak MINUTES`.

Three replicas share a PostgreSQL server. Two run on aiohttp and one on ASGI, and all serve gRPC and AG-UI. A2A, AG-UI
and MCP callers check every task end to end, through proxies that break connections, while replicas are killed or
redeployed and the database is restarted. The first replica is never stopped, so its memory shows a leak.

It needs `npm ci --prefix tests`.
"""

import argparse
import asyncio
import itertools
import random
import signal
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from time import monotonic

from aiohttp import web

from a2a_async import A2AClient, Task, TaskPushNotificationConfig, TaskState, WebhookReceiver
from a2a_async.testing import FlakyProxy, serve_app
from tests.benchmarks.processes import build_caching_environment, get_resident_bytes, is_listening
from tests.benchmarks.soak_callers import A2ACaller, AgUiCaller, McpCaller
from tests.benchmarks.soak_server import RETRY, TOKEN
from tests.benchmarks.workloads import check_equal
from tests.stores.backends import PostgresServer
from tests.support import find_free_port, find_node

FRONT_ENDS = ("aiohttp", "aiohttp", "asgi")
PROTOCOLS = ("1.0", "rest", "0.3", "grpc")
CALLER_CLASSES = (A2ACaller, AgUiCaller, McpCaller)
CUT_RANGE = (4000, 30_000)  # response bytes per connection
FAULT_INTERVAL = 20  # seconds
JOB_TIMEOUT = 240
WEBHOOK_TIMEOUT = 60
REPORT_COUNT = 12


class Replica:
    """A server process, and the proxies in front of its HTTP and gRPC ports."""

    def __init__(self, front_end, store_url, directory):
        self._ports = [find_free_port(), find_free_port()]
        self._arguments = [front_end, *map(str, self._ports), store_url, Path(directory, "files").as_uri()]
        self._environment = build_caching_environment(directory)
        self.proxies = [FlakyProxy(f"http://127.0.0.1:{port}", cut_after=CUT_RANGE, seed=port) for port in self._ports]

    @property
    def url(self):
        return self.proxies[0].url

    def choose_call_options(self):
        """Return the client's options for a random protocol."""
        protocol = random.choice(PROTOCOLS)
        return {"protocol": protocol, "endpoint": self.proxies[1].url if protocol == "grpc" else None}

    async def start(self):
        command = [sys.executable, "-m", "tests.benchmarks.soak_server", *self._arguments, self.url]
        self.process = await asyncio.create_subprocess_exec(*command, env=self._environment)
        while not await is_listening(self._ports[0]):
            check_equal(self.process.returncode, None)
            await asyncio.sleep(0.1)

    async def stop(self, signal_number=signal.SIGKILL):
        self.process.send_signal(signal_number)
        await self.process.wait()


class Soak:
    """The state that the callers share.

    Attributes:
        unnotified_ids: The ids of the tasks whose last webhook has not arrived.
    """

    def __init__(self, client, replicas, directory):
        self.client = client
        self.replicas = replicas
        self.directory = directory
        self.counts = Counter()
        self.unnotified_ids = set()
        self.webhook = None
        self.numbers = itertools.count()

    def record_notification(self, event):
        if getattr(event, "state", None) is TaskState.COMPLETED:
            self.unnotified_ids.discard(event.id if isinstance(event, Task) else event.task_id)  # 0.3 posts the Task.

    def format_status(self):
        cut_count = sum(proxy.cuts for replica in self.replicas for proxy in replica.proxies)
        counts = ", ".join(f"{count:,} {name}" for name, count in sorted({**self.counts, "cuts": cut_count}.items()))
        return f"{counts}; {get_resident_bytes(self.replicas[0].process.pid) / 2**20:.0f} MB"

    def choose_replica(self):
        return random.choice(self.replicas)

    async def run_caller(self, caller_class, deadline):
        """Run the jobs of one caller, and replace it after an error."""
        caller = caller_class(self)
        while monotonic() < deadline:
            try:
                await asyncio.wait_for(caller.run_job(), JOB_TIMEOUT)
            except Exception:
                self.counts["errors"] += 1
                caller = caller_class(self)
                traceback.print_exc()

    async def count_unfinished_tasks(self):
        """Every caller finishes its tasks, so an unfinished one was started twice, or belongs to a failed job."""
        states = [state for state in TaskState if state is not TaskState.UNSPECIFIED and not state.terminal]
        url = self.replicas[0].url
        return len([task for state in states async for task in self.client.list_tasks(url, state=state, page_size=1)])


async def inject_faults(soak, replicas, database, deadline):
    for fault in itertools.cycle(["kills", "deploys", "kills", "deploys", "store restarts"]):
        await asyncio.sleep(FAULT_INTERVAL)
        if monotonic() > deadline:
            return
        soak.counts[fault] += 1
        if fault == "store restarts":
            await asyncio.to_thread(database.kill)
            await asyncio.to_thread(database.start)
        else:
            replica = random.choice(replicas[1:])
            await replica.stop(signal.SIGKILL if fault == "kills" else signal.SIGTERM)
            await replica.start()


async def report_progress(soak, minutes):
    for index in range(1, REPORT_COUNT):
        await asyncio.sleep(minutes * 60 / REPORT_COUNT)
        print(f"{index * minutes / REPORT_COUNT:.3g} min: {soak.format_status()}", flush=True)


@asynccontextmanager
async def start_soak(replicas, directory):
    async with AsyncExitStack() as stack:
        for replica in replicas:
            for proxy in replica.proxies:
                await stack.enter_async_context(proxy)
            await replica.start()
            stack.push_async_callback(replica.stop)
        urls = [replica.url for replica in replicas]
        client = A2AClient(auth_token=TOKEN, trusted_origins=urls, retry=RETRY, reconnect=RETRY)
        soak = Soak(await stack.enter_async_context(client), replicas, directory)
        app = web.Application()
        WebhookReceiver(soak.record_notification, token=TOKEN).mount(app)
        receiver_url = await stack.enter_async_context(serve_app(app))
        soak.webhook = TaskPushNotificationConfig(url=f"{receiver_url}/webhook", token=TOKEN)
        yield soak


async def run_soak(minutes, caller_count, database, directory):
    """Return the number of errors."""
    store_url = database.create_database()
    replicas = [Replica(front_end, store_url, directory) for front_end in FRONT_ENDS]
    async with start_soak(replicas, directory) as soak:
        deadline = monotonic() + minutes * 60
        async with asyncio.TaskGroup() as group:
            group.create_task(report_progress(soak, minutes))
            group.create_task(inject_faults(soak, replicas, database, deadline))
            for caller_class in CALLER_CLASSES * caller_count:
                group.create_task(soak.run_caller(caller_class, deadline))
        webhook_deadline = monotonic() + WEBHOOK_TIMEOUT
        while soak.unnotified_ids and monotonic() < webhook_deadline:
            await asyncio.sleep(1)
        unfinished_count = await soak.count_unfinished_tasks()
        soak.counts["errors"] += len(soak.unnotified_ids) + unfinished_count
        print(f"End: {soak.format_status()}")
        print(f"{len(soak.unnotified_ids)} tasks lack their last webhook, and {unfinished_count} are unfinished")
    return soak.counts["errors"]


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.soak", description=__doc__)
    parser.add_argument("minutes", type=float)
    parser.add_argument("--callers", type=int, default=3, help="the number of callers of each kind (3)")
    arguments = parser.parse_args()
    find_node()
    with PostgresServer(settings=()) as database, tempfile.TemporaryDirectory() as directory:
        sys.exit(1 if asyncio.run(run_soak(arguments.minutes, arguments.callers, database, directory)) else 0)


if __name__ == "__main__":
    main()
