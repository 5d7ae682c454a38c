"""`a2a-async serve --workers 2` beside one worker, on its default store, by the wall clock. This is also its agent."""

import asyncio
import os
import sys
from collections import Counter
from contextlib import asynccontextmanager
from statistics import median
from tempfile import TemporaryDirectory
from time import monotonic, process_time, thread_time
from typing import NamedTuple

from a2a_async import Agent
from tests.benchmarks.processes import PROJECT_ROOT, build_caching_environment
from tests.benchmarks.workloads import check_equal, create_session, send_message

SKILL_MILLISECONDS = (0, 2, 10)
CONNECTION_COUNT = 32
RUN_DURATION = 2  # seconds

agent = Agent("Workers")


@agent.skill
async def spend_cpu(task):
    """Compute for as many milliseconds as the message says, and answer with that and the process id."""
    deadline = thread_time() + int(task.message.text) / 1000
    while thread_time() < deadline:
        pass
    return f"{task.message.text} {os.getpid()}"


class Sample(NamedTuple):
    """Calls per second, the share of them that the busiest worker served, and the load generator's share of a core."""

    rate: float
    busiest_share: float
    generator_load: float


@asynccontextmanager
async def start_workers(worker_count, directory):
    options = [f"--workers={worker_count}", "--port=0", f"--store=sqlite:///{directory}/{worker_count}.db"]
    command = [sys.executable, "-m", "a2a_async.cli", "serve", __spec__.name, *options]
    process = await asyncio.create_subprocess_exec(
        *command, stdout=asyncio.subprocess.PIPE, cwd=PROJECT_ROOT, env=build_caching_environment(directory)
    )
    try:
        yield (await process.stdout.readline()).decode().split()[-1]
    finally:
        process.terminate()
        await process.wait()


async def measure_sample(url, milliseconds):
    call_counts = Counter()

    async def send_calls(session):
        while monotonic() < start_time + RUN_DURATION:
            task = await send_message(session, url, str(milliseconds))
            text, pid = task["artifacts"][0]["parts"][0]["text"].split()
            check_equal((task["status"]["state"], text), ("TASK_STATE_COMPLETED", str(milliseconds)))
            call_counts[pid] += 1

    start_time = monotonic()
    start_cpu_seconds = process_time()
    async with create_session() as session:
        await asyncio.gather(*(send_calls(session) for _ in range(CONNECTION_COUNT)))
    duration = monotonic() - start_time
    generator_load = (process_time() - start_cpu_seconds) / duration
    return Sample(call_counts.total() / duration, max(call_counts.values()) / call_counts.total(), generator_load)


async def measure_medians(urls, milliseconds, run_count):
    """Return the median Sample of each of `urls`, from alternating runs."""
    runs = [[await measure_sample(url, milliseconds) for url in urls] for _ in range(run_count)]
    return [Sample(*map(median, zip(*samples, strict=True))) for samples in zip(*runs, strict=True)]


async def report_workers(run_count):
    """Blocking sends per second on SQLite, over 32 connections"""
    print("| CPU time of the skill | One worker | Two | Ratio | Share of the busier worker | Load generator's core |")
    print("|---" * 6 + "|")
    with TemporaryDirectory() as directory:
        async with start_workers(1, directory) as single_url, start_workers(2, directory) as double_url:
            for milliseconds in SKILL_MILLISECONDS:
                single, double = await measure_medians([single_url, double_url], milliseconds, run_count)
                rates = f"{single.rate:,.0f} | {double.rate:,.0f} | {double.rate / single.rate:.2f}"
                print(f"| {milliseconds} ms | {rates} | {double.busiest_share:.0%} | {double.generator_load:.0%} |")
