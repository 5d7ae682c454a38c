"""The cost of each store: python -m tests.benchmarks.stores [throughput] [size] [lag] [queries] [recovery]

Linux only. It needs Redis, PostgreSQL and MariaDB, and a2a-sdk's `sqlite` extra. Every commit is synced to disk. An
argument such as `postgresql` or `a2a-sdk:postgresql` limits the run to the stores that are named.
"""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack
from operator import sub
from statistics import median, quantiles
from time import monotonic, time_ns

from msgspec.structs import replace

from a2a_async import A2AClient
from a2a_async.model import generate_id
from a2a_async.stores import AppendRequest, store_from_url
from tests.benchmarks import processes, workloads
from tests.benchmarks.deployments import NAMESPACE, start_deployment
from tests.benchmarks.throughput import PACED_STREAMS
from tests.stores.backends import RecordingListener
from tests.stores.records import read_all

PERSISTENT_STORES = ("sqlite", "postgresql", "mysql", "redis")
STORES = ("memory", *PERSISTENT_STORES)
PEER_STORES = ("a2a-sdk:sqlite", "a2a-sdk:postgresql")
RUN_COUNT = 5
THROUGHPUT_SCENARIOS = {  # the workload, its parameters, and the stores to measure
    "20 streams of 200 chunks (events)": (workloads.run_streams, {}, STORES + PEER_STORES),
    "20 streams of 5,000 chunks (events)": (workloads.run_streams, {"chunk_count": 5000}, STORES),
    "200 streams at 50 chunks a second (events)": (workloads.run_streams, PACED_STREAMS, STORES),
    "Blocking sends, 16 at once (calls)": (workloads.run_sends, {"call_count": 160}, STORES + PEER_STORES),
}


def select_stores(names):
    """Return those of `names` that the command line selects."""
    selected = set(sys.argv).intersection(STORES + PEER_STORES)
    return [name for name in names if name in selected or not selected]


async def report_throughput(session):
    """Per CPU second of server and store, and per wall-clock second; then both relative to the memory store"""
    for title, (workload, parameters, (baseline, *other_stores)) in THROUGHPUT_SCENARIOS.items():
        print(" ", title)
        store_names = [baseline, *select_stores(other_stores)]
        samples = {name: [] for name in store_names}
        async with AsyncExitStack() as stack:
            deployments = {name: await stack.enter_async_context(start_deployment(name)) for name in store_names}
            for _ in range(RUN_COUNT):
                for name, deployment in deployments.items():
                    samples[name].append(await measure_rates(session, deployment, workload, parameters))
        medians = {name: [median(rates) for rates in zip(*runs, strict=True)] for name, runs in samples.items()}
        memory_cpu_rate, memory_wall_rate = medians["memory"]
        for name, (cpu_rate, wall_rate) in medians.items():
            ratios = f"{cpu_rate / memory_cpu_rate:8.1%}{wall_rate / memory_wall_rate:8.1%}"
            print(f"    {name:19}{cpu_rate:9,.0f}{wall_rate:9,.0f}{ratios}")


async def measure_rates(session, deployment, workload, parameters):
    """Return operations per CPU second and per wall-clock second."""
    operation_count = 0
    initial_cpu_seconds = deployment.get_cpu_seconds()
    start_time = monotonic()
    while monotonic() - start_time < 1:
        operation_count += await workload(session, deployment.urls[0], **parameters)
    cpu_seconds = deployment.get_cpu_seconds() - initial_cpu_seconds
    return operation_count / cpu_seconds, operation_count / (monotonic() - start_time)


async def report_size(session):
    """One task: bytes stored, and bytes written to disk, per chunk of about 9 bytes; then KB of transient rows"""
    scenarios = [(500, 0.005), (5000, 0.005), (50_000, 0), (500_000, 0)]
    for name in select_stores(PERSISTENT_STORES + PEER_STORES):
        for chunk_count, interval in scenarios[:2] if name in PEER_STORES else scenarios:
            async with start_deployment(name) as deployment:
                await workloads.run_streams(session, deployment.urls[0], 1, 500, 0)  # Allocates the first pages.
                initial_usage = deployment.get_disk_usage()
                await workloads.run_streams(session, deployment.urls[0], 1, chunk_count, interval)
                stored, transient, written = map(sub, deployment.get_disk_usage(), initial_usage, strict=True)
            sizes = f"{stored / chunk_count:7,.0f}{written / chunk_count:9,.0f}{transient / 1000:7,.0f}"
            print(f"  {name:19}{chunk_count:7,} chunks {interval * 1000:g} ms apart{sizes}")


async def report_replica_lag(session):
    """Milliseconds from a write to a subscriber on another replica, 10 streams at 50 a second: median, 99th"""

    async def measure_stream(owner_url, other_url, index):
        await asyncio.sleep(0.002 * index)  # Stagger the streams, as real traffic does.
        task = await workloads.submit_task(session, owner_url, "stream 250 0.02 wait timestamps")
        async with workloads.subscribe_to_task(session, other_url, task) as response:
            await workloads.send_message(session, owner_url, "start")
            return await workloads.read_latencies(response)

    for name in select_stores(PERSISTENT_STORES):
        async with start_deployment(name, 2) as deployment:
            streams = await asyncio.gather(*(measure_stream(*deployment.urls, index) for index in range(10)))
        latencies = [latency for stream in streams for latency in stream]
        workloads.check_equal(len(latencies), 2500)
        print(f"  {name:11}{median(latencies):7.1f}{quantiles(latencies, n=100)[98]:7.1f}")


async def report_query_time(session):
    """Median milliseconds to get a task, and to list a page of 50, by the number of stored tasks; bytes per task"""

    async def time_request(url, method, **params):
        start_time = monotonic()
        async with session.post(url, data=workloads.encode_request(method, **params)) as response:
            workloads.check_equal("result" in await response.json(), True)
        return (monotonic() - start_time) * 1000

    for name in select_stores(PERSISTENT_STORES):
        async with start_deployment(name) as deployment:
            [url] = deployment.urls
            task = await workloads.send_message(session, url, "first")
            task_count = 0
            for batch_size in (1000, 999_000):
                task_count += await copy_task(deployment.store_url, task["id"], batch_size)
                get_time = median([await time_request(url, "GetTask", id=task["id"]) for _ in range(200)])
                list_time = median([await time_request(url, "ListTasks") for _ in range(200)])
                task_size = deployment.get_disk_usage()[0] / task_count
                print(f"  {name:11}{task_count:10,} tasks{get_time:7.2f}{list_time:7.2f}{task_size:8,.0f}")


async def copy_task(store_url, task_id, copy_count):
    """Store copies of a task under new ids, which is several times faster than sending messages."""

    async def store_copy(_):
        changes = {"id": generate_id(), "context_id": generate_id(), "updated": time_ns() // 1000, "version": 1}
        copied_log = log.replace(task_id.encode(), changes["id"].encode())
        await store.append_events(AppendRequest(replace(head, **changes), "", copied_log))

    store = store_from_url(store_url)
    await store.open(NAMESPACE, RecordingListener(), 60)
    try:
        head = await store.get_head(task_id)
        log = await read_all(store.read_log, task_id)
        return await workloads.run_concurrently(256, copy_count, store_copy)
    finally:
        await store.close()


async def report_recovery_time(session):
    """Seconds until a subscriber sees a cancel sent to another replica, and a SIGKILL of the owning replica"""
    for name in select_stores(PERSISTENT_STORES):
        async with start_deployment(name, 2) as deployment, A2AClient() as client:
            owner_url, other_url = deployment.urls
            durations = []
            for expected_state, subscriber_url in (("canceled", owner_url), ("failed", other_url)):
                task = await client.submit_task(owner_url, "stream 1 3600")
                stream = client.stream_task(subscriber_url, task)
                await anext(stream)
                start_time = monotonic()
                if expected_state == "canceled":
                    await client.cancel_task(other_url, task)
                else:
                    os.kill(deployment.pids[0], signal.SIGKILL)
                async for _ in stream:
                    pass
                workloads.check_equal(stream.task.state.label, expected_state)
                durations.append(monotonic() - start_time)
        print(f"  {name:11}{durations[0]:7.3f}{durations[1]:7.1f}")


REPORTS = {
    "throughput": report_throughput,
    "size": report_size,
    "lag": report_replica_lag,
    "queries": report_query_time,
    "recovery": report_recovery_time,
}


async def main(arguments):
    names = [argument for argument in arguments if argument not in STORES + PEER_STORES]
    if not set(names) <= REPORTS.keys():
        sys.exit(__doc__)
    async with workloads.create_session() as session:
        for name in names or REPORTS:
            print(f"{name}. {REPORTS[name].__doc__}")
            await REPORTS[name](session)


if __name__ == "__main__":
    processes.run_event_loop(main(sys.argv[1:]))
