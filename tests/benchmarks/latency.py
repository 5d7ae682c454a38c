"""The latency from a skill's write to its subscriber, on each server."""

import asyncio
from contextlib import AsyncExitStack
from statistics import median, quantiles

from tests.benchmarks import workloads
from tests.benchmarks.throughput import SERVERS, start_servers

SCENARIOS = {  # stream count, chunk count, seconds between chunks
    "20 streams at 50 chunks a second": (20, 50, 0.02),
    "200 streams at 50 chunks a second": (200, 50, 0.02),
    "one stream at 1,000 chunks a second": (1, 500, 0.001),
}


async def measure_latencies(session, url, stream_count, chunk_count, interval):
    """Return the latency of every chunk, in milliseconds."""
    latencies = []

    async def run_stream(index):
        await asyncio.sleep(interval * index / stream_count)  # Stagger the streams, as real traffic does.
        async with workloads.open_stream(session, url, f"stream {chunk_count} {interval} timestamps") as response:
            latencies.extend(await workloads.read_latencies(response))

    await workloads.run_concurrently(stream_count, stream_count, run_stream)
    workloads.check_equal(len(latencies), stream_count * chunk_count)
    return latencies


async def report_latency(run_count):
    """From a skill's write to its subscriber, in milliseconds: the median and the 99th percentile"""
    async with AsyncExitStack() as stack, workloads.create_session() as session:
        servers = await start_servers(stack, SERVERS)
        for title, parameters in SCENARIOS.items():
            print(f"  {title}")
            percentiles = {library: [] for library in servers}
            for _ in range(run_count):
                for library, server in servers.items():
                    latencies = await measure_latencies(session, server.url, *parameters)
                    percentiles[library].append(quantiles(latencies, n=100))
            for library, runs in percentiles.items():
                print(f"    {library:14}", *(f"{median(run[index] for run in runs):9.2f}" for index in (49, 98)))
