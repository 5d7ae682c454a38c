"""Throughput of a2a_async and its peers, in operations per CPU second of the process under test."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from operator import truediv
from statistics import median
from time import monotonic

from tests.benchmarks import processes
from tests.benchmarks.grpc_workloads import run_grpc_sends, run_grpc_streams
from tests.benchmarks.workloads import create_session, run_fan_out, run_sends, run_sse_streams, run_streams

A2A_ASYNC = "a2a-async"
SERVERS = (A2A_ASYNC, "a2a-sdk", "js-sdk", "bare-aiohttp")
FRONT_ENDS = (A2A_ASYNC, "a2a-async-asgi", "a2a-async-fastapi")
CLIENTS = (A2A_ASYNC, "a2a-sdk", "bare-aiohttp")
SSE_SERVERS = (A2A_ASYNC, "sse-starlette", "aiohttp-sse")
GRPC_SERVERS = ("a2a-async-grpc", "a2a-sdk-grpc", "bare-grpc")
PACED_STREAMS = {"stream_count": 200, "chunk_count": 100, "interval": 0.02}


@dataclass
class Comparison:
    """`workload` is a function of `workloads`, or None to compare clients. `parameters` are its keyword arguments."""

    title: str
    libraries: tuple[str, ...]
    workload: Callable | None
    parameters: dict = field(default_factory=dict)


COMPARISONS = {
    "send": Comparison("Blocking sends, 16 at once (calls)", SERVERS, run_sends),
    "stream": Comparison("20 streams of 200 chunks (events)", SERVERS, run_streams),
    "paced": Comparison("200 streams at 50 chunks a second (events)", SERVERS, run_streams, PACED_STREAMS),
    "fan-out": Comparison("One task, 100 subscribers, 200 chunks (deliveries)", SERVERS, run_fan_out),
    "asgi-send": Comparison("ASGI, blocking sends, 16 at once (calls)", FRONT_ENDS, run_sends),
    "asgi-stream": Comparison("ASGI, 20 streams of 200 chunks (events)", FRONT_ENDS, run_streams),
    "asgi-paced": Comparison(
        "ASGI, 200 streams at 50 chunks a second (events)", FRONT_ENDS, run_streams, PACED_STREAMS
    ),
    "grpc-send": Comparison("gRPC, blocking sends, 16 at once (calls)", GRPC_SERVERS, run_grpc_sends),
    "grpc-stream": Comparison("gRPC, 20 streams of 200 chunks (events)", GRPC_SERVERS, run_grpc_streams),
    "grpc-paced": Comparison(
        "gRPC, 200 streams at 50 chunks a second (events)", GRPC_SERVERS, run_grpc_streams, PACED_STREAMS
    ),
    "client-stream": Comparison("Client, 20 streams of 200 chunks (events)", CLIENTS, None),
    "client-paced": Comparison("Client, 200 streams at 50 chunks a second (events)", CLIENTS, None, PACED_STREAMS),
    "client-calls": Comparison("Client, sends, 16 at once (calls)", CLIENTS, None, {"call_count": 400}),
    "sse": Comparison("Bare SSE, a burst of 20,000 (events)", SSE_SERVERS, run_sse_streams),
    "sse-paced": Comparison(
        "Bare SSE, 200 streams at 50 a second (events)", SSE_SERVERS, run_sse_streams, PACED_STREAMS
    ),
}


async def measure_rates(comparison, run_count, duration=0.7):
    """Return `run_count` rates for each library. Runs are interleaved, after a warm-up for JIT compilers."""
    async with AsyncExitStack() as stack:
        start_processes = start_servers if comparison.workload else start_clients
        subjects = await start_processes(stack, comparison.libraries)
        rates = {library: [] for library in subjects}
        for process in subjects.values():
            await measure_rate(comparison, process, 5 * duration)
        for _ in range(run_count):
            for library, process in subjects.items():
                rates[library].append(await measure_rate(comparison, process, duration))
        return rates


async def measure_rate(comparison, process, duration):
    operation_count = 0
    cpu_seconds = 0
    deadline = monotonic() + duration
    async with create_session() as session:
        while not operation_count or monotonic() < deadline:
            if comparison.workload:
                cpu_seconds -= await process.get_cpu_seconds()
                operation_count += await comparison.workload(session, process.url, **comparison.parameters)
                cpu_seconds += await process.get_cpu_seconds()
            else:
                batch_count, batch_seconds = await process.send_request(comparison.parameters)
                operation_count += batch_count
                cpu_seconds += batch_seconds
    return operation_count / cpu_seconds


async def start_servers(stack, libraries):
    servers = {}
    for library in libraries:
        try:
            servers[library] = await stack.enter_async_context(processes.start_server(library))
        except processes.MissingPeerError as error:
            print(f"  {library} is skipped: {error}")
    return servers


async def start_clients(stack, libraries):
    server = await stack.enter_async_context(processes.start_server(A2A_ASYNC))
    return {name: await stack.enter_async_context(processes.start_client(name, server.url)) for name in libraries}


def format_spread(samples):
    """Format half the range of `samples` as a percentage of their median."""
    return f"±{(max(samples) - min(samples)) / 2 / median(samples):.0%}"


def print_rates(rates):
    """Print each library's rate, and the first library's ratio to it. Ratios within a round cancel out drift."""
    subject = next(iter(rates))
    for library, samples in rates.items():
        ratio = median(map(truediv, rates[subject], samples, strict=True))
        comparison = "" if library == subject else f"{subject} is {ratio:.2f}x"
        print(f"  {library:18}{median(samples):>11,.0f} {format_spread(samples):5} {comparison}")
