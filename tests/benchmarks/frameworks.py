"""Measure what each integration adds to its framework's CPU time per token: python -m tests.benchmarks.frameworks

The framework streams one long response from a model server in another process. The baseline is its own streaming
call with an empty loop body. The other columns run it in a skill on the memory store, including `task.write`.

The machine's speed drifts by more than the differences being measured. Each round therefore runs every variant once, in
shuffled order, and a figure is the median of the rounds' ratios to the baseline, with its 95% confidence interval. The
control repeats the baseline, so its interval should contain zero.
"""

import asyncio
import gc
import sys
from contextlib import asynccontextmanager
from functools import partial
from math import sqrt
from random import Random
from statistics import median
from time import process_time

import agents
from agentscope.message import UserMsg
from openai import AsyncOpenAI

from tests.benchmarks.workloads import check_equal
from tests.integrations.frameworks import FRAMEWORKS, serve_skill_body

TOKEN_COUNT = 1000
ROUND_COUNT = 25
MODEL_SERVER = f"""
import asyncio
from tests.integrations.model_server import serve_model

async def main():
    async with serve_model(["word "] * {TOKEN_COUNT}) as model:
        print(model.url, flush=True)
        await asyncio.Future()

asyncio.run(main())
"""


async def drain_stream(stream):
    async for _ in stream:
        pass


async def run_pydantic_ai(agent):
    await agent.run("Go", event_stream_handler=lambda _, stream: drain_stream(stream))


async def run_agentscope(agent):
    agent.state.context.clear()
    await drain_stream(agent.reply_stream(UserMsg("user", "Go")))


BASELINES = {
    "langgraph": lambda graph: drain_stream(graph.astream({"messages": ["Go"]}, stream_mode="messages")),
    "pydantic_ai": run_pydantic_ai,
    "openai_agents": lambda agent: drain_stream(agents.Runner.run_streamed(agent, "Go").stream_events()),
    "agentscope": run_agentscope,
}


async def measure_cpu_seconds(function, argument):
    gc.collect()
    start_time = process_time()
    await function(argument)
    return process_time() - start_time


@asynccontextmanager
async def serve_measured_skill(skill_body, *, durable):
    """Yield a function that runs one task and returns the CPU seconds of `skill_body`."""
    is_submitted = asyncio.Semaphore(0)
    samples = asyncio.Queue()

    async def run_skill(task):
        await is_submitted.acquire()  # The client is in this process, so it must be idle during a measurement.
        samples.put_nowait(await measure_cpu_seconds(skill_body, task))

    async def measure_task():
        task = await client.submit_task(url, "Go")
        is_submitted.release()
        cpu_seconds = await asyncio.wait_for(samples.get(), 60)
        await drain_stream(stream := client.stream_task(url, task))
        check_equal(stream.task.text, "word " * TOKEN_COUNT)
        return cpu_seconds

    async with serve_skill_body(run_skill, durable=durable) as (client, url):
        yield measure_task


async def measure_framework(name, openai_client):
    """Return the CPU seconds of each round: of the baseline, the control, an ordinary skill and a durable one."""
    framework = FRAMEWORKS[name]
    measure_baseline = partial(measure_cpu_seconds, BASELINES[name], framework.build_agent(openai_client))
    skill_body = framework.build_skill_body(openai_client)
    random = Random(0)
    async with (
        serve_measured_skill(skill_body, durable=False) as measure_ordinary,
        serve_measured_skill(skill_body, durable=True) as measure_durable,
    ):
        variants = [
            (measure, []) for measure in (measure_baseline, measure_baseline, measure_ordinary, measure_durable)
        ]
        for _ in range(1 + ROUND_COUNT):
            for measure, samples in random.sample(variants, len(variants)):
                samples.append(await measure())
    return [samples[1:] for _, samples in variants]  # The first round is a warm-up.


def format_overhead(samples, baseline_samples):
    """Format the median overhead, and its confidence interval from the order statistics."""
    overheads = sorted(sample / baseline - 1 for sample, baseline in zip(samples, baseline_samples, strict=True))
    index = max(int(len(overheads) / 2 - 0.98 * sqrt(len(overheads))), 0)
    return f"{median(overheads):+.0%} ({overheads[index]:+.0%} to {overheads[-1 - index]:+.0%})"


async def main():
    gc.freeze()  # A full collection of the frameworks' modules would cost as much as a run.
    server = await asyncio.create_subprocess_exec(sys.executable, "-c", MODEL_SERVER, stdout=asyncio.subprocess.PIPE)
    try:
        url = (await server.stdout.readline()).decode().strip()
        print(f"{'framework':16}{'alone, µs':>12}{'control':>24}{'in a skill':>24}{'durable':>24}")
        async with AsyncOpenAI(base_url=url, api_key="unused") as openai_client:
            for name in sys.argv[1:] or FRAMEWORKS:
                baseline, *variants = await measure_framework(name, openai_client)
                overheads = "".join(f"{format_overhead(samples, baseline):>24}" for samples in variants)
                print(f"{name:16}{median(baseline) / TOKEN_COUNT * 1e6:12.0f}{overheads}", flush=True)
    finally:
        server.terminate()
        await server.wait()


if __name__ == "__main__":
    asyncio.run(main())
