"""Durable steps beside DBOS on the same database, the cost of a replay, and the cost of durable streaming.

Each sample runs in a new process, with default settings, and counts that process's CPU time.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
from statistics import median
from time import perf_counter, process_time

from tests.benchmarks.processes import PROJECT_ROOT, run_event_loop
from tests.benchmarks.workloads import check_equal
from tests.stores.backends import PostgresServer

RUN_COUNT = 3
STEP_COUNTS = {"a2a-async": 4000, "dbos": 400}


async def increment_number(number):
    return number + 1


async def time_call(call):
    start_cpu = process_time()
    start_time = perf_counter()
    await call
    return {"cpu": process_time() - start_cpu, "wall": perf_counter() - start_time}


async def time_tasks(run_task, task_count, step_count):
    async def run_tasks(steps_per_task):
        results = await asyncio.gather(*(run_task(steps_per_task) for _ in range(task_count)))
        check_equal(results, [steps_per_task] * task_count)

    await run_tasks(2)
    return await time_call(run_tasks(step_count // task_count))


async def measure_our_steps(url, task_count, step_count):
    from a2a_async import Agent
    from a2a_async.testing import serve

    agent = Agent("Benchmark")

    @agent.skill(durable=True)
    async def count(task):
        number = 0
        for _ in range(task.message.data):
            number = await task.run_step(increment_number, number)
        if task.metadata.get("pause"):
            await task.request_input("Replay?")
        return number

    async with serve(agent, store=url) as (client, agent_url):

        async def run_task(steps_per_task):
            return (await client.run_task(agent_url, steps_per_task)).data

        if task_count:
            return await time_tasks(run_task, task_count, step_count)
        paused = await client.run_task(agent_url, step_count, metadata={"pause": True})

        async def replay_task():
            check_equal((await client.run_task(agent_url, "yes", task_id=paused.id)).data, step_count)

        return await time_call(replay_task())


async def measure_dbos_steps(url, task_count, step_count):
    from dbos import DBOS

    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
    step = DBOS.step()(increment_number)

    @DBOS.workflow()
    async def count(steps_per_task):
        number = 0
        for _ in range(steps_per_task):
            number = await step(number)
        return number

    DBOS.launch()
    try:
        return await time_tasks(count, task_count, step_count)
    finally:
        DBOS.destroy()


async def measure_streaming(url, is_durable, chunk_count):
    from a2a_async import Agent
    from a2a_async.testing import serve
    from tests.agents import build_message, open_rpc

    agent = Agent("Benchmark")

    async def write_chunks(task):
        for _ in range(chunk_count):
            await task.write("word ")
            await asyncio.sleep(0)

    @agent.skill(durable=is_durable)
    async def stream(task):
        await (task.run_step(write_chunks, task) if is_durable else write_chunks(task))

    async def read_stream(agent_url):
        async with open_rpc(agent_url, "SendStreamingMessage", {"message": build_message()}) as response:
            check_equal((await response.read()).count(b'"word "'), chunk_count)

    async with serve(agent, store=url) as (_, agent_url):
        return await time_call(read_stream(agent_url))


def run_samples(function_name, create_url, *arguments):
    """Return the median CPU time and wall time of a measurement."""
    samples = []
    for _ in range(RUN_COUNT):
        command = [sys.executable, "-m", __spec__.name, json.dumps([function_name, create_url(), *arguments])]
        samples.append(json.loads(subprocess.check_output(command, cwd=PROJECT_ROOT).splitlines()[-1]))
    return median(sample["cpu"] for sample in samples), median(sample["wall"] for sample in samples)


def report_steps(store_name, create_url):
    rates = {}
    for library, function_name in (("a2a-async", "measure_our_steps"), ("dbos", "measure_dbos_steps")):
        step_count = STEP_COUNTS[library]
        cpu_seconds, _ = run_samples(function_name, create_url, 20, step_count)
        _, wall_seconds = run_samples(function_name, create_url, 1, step_count // 4)
        rates[library] = (step_count / cpu_seconds, 1000 * wall_seconds / (step_count // 4))
    (our_rate, our_time), (their_rate, their_time) = rates.values()
    ratio = our_rate / their_rate
    print(f"{store_name}, 20 tasks: {our_rate:,.0f} steps per CPU second, DBOS {their_rate:,.0f}: {ratio:.1f}x")
    print(f"{store_name}, 1 task: {our_time:.2f} ms per step, DBOS {their_time:.2f}: {our_time / their_time:.2f}x")


def main():
    with tempfile.TemporaryDirectory() as directory:

        def create_sqlite_url():
            return f"sqlite:///{tempfile.mkdtemp(dir=directory)}/steps.db"

        report_steps("SQLite", create_sqlite_url)
        with PostgresServer(settings=()) as server:
            report_steps("PostgreSQL", server.create_database)
        for step_count in (1000, 10_000):
            cpu_seconds, _ = run_samples("measure_our_steps", create_sqlite_url, 0, step_count)
            print(f"Replay of {step_count:,} steps: {cpu_seconds:.3f} CPU seconds")
        ordinary, durable = [
            run_samples("measure_streaming", create_sqlite_url, flag, 100_000)[0] for flag in (False, True)
        ]
        print(f"Token streaming in a step: {ordinary / durable:.0%} of an ordinary skill's rate")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        name, *arguments = json.loads(sys.argv[1])
        print(json.dumps(run_event_loop(globals()[name](*arguments))))
    else:
        main()
