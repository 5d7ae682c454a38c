"""The resident memory of the a2a_async server's process. Linux only."""

import asyncio
import resource
import socket
from contextlib import ExitStack

from yarl import URL

from tests.benchmarks import processes, workloads
from tests.benchmarks.servers.script import build_expected_chunks

MEGABYTE = 10**6
IDLE_SECONDS = 5


async def report_memory(run_count):
    """The server's resident memory"""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    for scenario in (measure_idle_subscribers, measure_paused_tasks, measure_finished_tasks):
        print(f"  {await run_on_new_server(scenario)}")
    # The store keeps a task's output either way, so the baseline is the same task with no stalled subscriber.
    baseline_bytes = await run_on_new_server(measure_stalled_subscribers, 0)
    stalled_bytes = await run_on_new_server(measure_stalled_subscribers, 100)
    kilobytes_each = (stalled_bytes - baseline_bytes) / 100 / 1000
    print(f"  100 stalled subscribers of a task of 200,000 chunks: {kilobytes_each:.0f} KB each")


async def run_on_new_server(scenario, *arguments):
    async with processes.start_server("a2a-async") as server, workloads.create_session() as session:
        await workloads.run_sends(session, server.url, 100)
        await workloads.run_streams(session, server.url, 2, 10)
        return await scenario(session, server, *arguments)


async def measure_idle_subscribers(session, server, task_count=100, subscriber_count=100):
    tasks = [await workloads.submit_task(session, server.url, "stream 1 0 wait") for _ in range(task_count)]
    initial_bytes = server.get_resident_bytes()
    responses = []
    for task in tasks:
        requests = [workloads.subscribe_to_task(session, server.url, task) for _ in range(subscriber_count)]
        responses += await asyncio.gather(*requests)
    initial_cpu_seconds = await server.get_cpu_seconds()
    await asyncio.sleep(IDLE_SECONDS)
    bytes_each = (server.get_resident_bytes() - initial_bytes) / len(responses)
    cpu_usage = (await server.get_cpu_seconds() - initial_cpu_seconds) / IDLE_SECONDS
    for _ in tasks:
        await workloads.send_message(session, server.url, "start")
    for response in responses:
        await workloads.check_chunks(response, build_expected_chunks(1))
    return f"{len(responses):,} idle subscribers: {bytes_each / 1000:.1f} KB each, and {cpu_usage:.1%} of a core"


async def measure_paused_tasks(session, server, task_count=10_000):
    async def create_paused_task(_):
        task = await workloads.send_message(session, server.url, "pause")
        workloads.check_equal(task["status"]["state"], "TASK_STATE_INPUT_REQUIRED")

    initial_coroutine_count = await server.get_asyncio_task_count()
    initial_bytes = server.get_resident_bytes()
    await workloads.run_concurrently(16, task_count, create_paused_task)
    coroutine_count = await server.get_asyncio_task_count() - initial_coroutine_count
    bytes_each = (server.get_resident_bytes() - initial_bytes) / task_count
    return f"{task_count:,} paused tasks: {bytes_each / 1000:.1f} KB each, and {coroutine_count} more asyncio tasks"


async def measure_finished_tasks(session, server, batch_size=50_000, batch_count=4):
    sizes = []
    for _ in range(batch_count):
        await workloads.run_sends(session, server.url, batch_size)
        sizes.append(f"{server.get_resident_bytes() / MEGABYTE:.0f}")
    return f"After each {batch_size:,} of {batch_size * batch_count:,} tasks: {', '.join(sizes)} MB"


async def measure_stalled_subscribers(session, server, subscriber_count, chunk_count=200_000):
    """Return the growth, in bytes, over one task that has `subscriber_count` subscribers that never read."""
    task = await workloads.submit_task(session, server.url, f"stream {chunk_count} -1 wait")
    initial_bytes = server.get_resident_bytes()
    body = workloads.encode_request("SubscribeToTask", id=task["id"])
    headers = b"POST / HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    with ExitStack() as stack:
        for _ in range(subscriber_count):
            stalled_socket = stack.enter_context(socket.create_connection(("127.0.0.1", URL(server.url).port)))
            stalled_socket.sendall(headers % len(body) + body)
            workloads.check_equal(stalled_socket.recv(12), b"HTTP/1.1 200")
        healthy_response = await workloads.subscribe_to_task(session, server.url, task)
        await workloads.send_message(session, server.url, "start")
        await workloads.check_chunks(healthy_response, build_expected_chunks(chunk_count))
        return server.get_resident_bytes() - initial_bytes
