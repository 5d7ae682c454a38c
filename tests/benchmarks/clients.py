"""Run one client against the a2a_async server: python -m tests.benchmarks.clients NAME URL

Each line of stdin holds the parameters of a workload. The reply is its operation count and CPU seconds.
"""

import json
import sys
from contextlib import asynccontextmanager
from time import process_time
from uuid import uuid4

from tests.benchmarks import workloads
from tests.benchmarks.processes import run_event_loop
from tests.benchmarks.servers.script import build_expected_text


@asynccontextmanager
async def open_a2a_async_client(url):
    from a2a_async import A2AClient, TaskArtifactUpdateEvent

    async def submit_text(text):
        return (await client.submit_task(url, text)).history[0].text

    async def stream_chunks(script):
        events = client.stream_message(url, script)
        return [event.text async for event in events if isinstance(event, TaskArtifactUpdateEvent)]

    async with A2AClient() as client:
        yield submit_text, stream_chunks


@asynccontextmanager
async def open_a2a_sdk_client(url):
    import httpx
    from a2a.client import ClientConfig, create_client
    from a2a.types import Message, Part, Role, SendMessageRequest

    def build_request(text):
        message = Message(role=Role.ROLE_USER, message_id=uuid4().hex, parts=[Part(text=text)])
        return SendMessageRequest(message=message)

    async def submit_text(text):
        [reply] = [reply async for reply in polling_client.send_message(build_request(text))]
        return reply.task.history[0].parts[0].text

    async def stream_chunks(script):
        chunks = []
        async for event in streaming_client.send_message(build_request(script)):
            if event.HasField("artifact_update"):
                if not event.artifact_update.append:
                    chunks.clear()
                chunks += [part.text for part in event.artifact_update.artifact.parts]
        return chunks

    async with httpx.AsyncClient(timeout=60, limits=httpx.Limits()) as session:
        polling_client = await create_client(url, ClientConfig(httpx_client=session, streaming=False, polling=True))
        streaming_client = await create_client(url, ClientConfig(httpx_client=session))
        yield submit_text, stream_chunks


@asynccontextmanager
async def open_bare_aiohttp_client(url):
    """Decode replies to dictionaries with msgspec, with no types, limits or resuming."""

    async def submit_text(text):
        return (await workloads.submit_task(session, url, text))["history"][0]["parts"][0]["text"]

    async def stream_chunks(script):
        async with workloads.open_stream(session, url, script) as response:
            return [chunk async for batch in workloads.read_chunk_batches(response) for chunk in batch]

    async with workloads.create_session() as session:
        yield submit_text, stream_chunks


CLIENTS = {"a2a-async": open_a2a_async_client, "a2a-sdk": open_a2a_sdk_client, "bare-aiohttp": open_bare_aiohttp_client}


async def run_workload(submit_text, stream_chunks, call_count=0, stream_count=20, chunk_count=200, interval=0):
    expected_text = build_expected_text(chunk_count)

    async def run_call(index):
        text = f"Hello, number {index}"
        workloads.check_equal(await submit_text(text), text)

    async def run_stream(_):
        workloads.check_equal("".join(await stream_chunks(f"stream {chunk_count} {interval}")), expected_text)

    if call_count:
        return await workloads.run_concurrently(16, call_count, run_call)
    return await workloads.run_concurrently(stream_count, stream_count, run_stream) * chunk_count


async def main(library, url):
    async with CLIENTS[library](url) as (submit_text, stream_chunks):
        for line in sys.stdin:
            start_time = process_time()
            operation_count = await run_workload(submit_text, stream_chunks, **json.loads(line))
            print(json.dumps([operation_count, process_time() - start_time]), flush=True)


if __name__ == "__main__":
    run_event_loop(main(*sys.argv[1:]))
