"""Load generators for the servers. Each `run_*` function verifies every reply and returns its operation count."""

import asyncio
from itertools import count
from time import monotonic_ns

import aiohttp
from msgspec.json import decode, encode

from tests.benchmarks.servers.script import build_expected_chunks, build_expected_text

_request_ids = count(1)


class WrongReplyError(Exception):
    """A reply differs from the expected value, so the measurement is invalid."""


def check_equal(actual, expected):
    if actual != expected:
        raise WrongReplyError(f"Expected {expected!r:.300}, but got {actual!r:.300}")


def create_session():
    headers = {"Content-Type": "application/json", "A2A-Version": "1.0"}
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers)


def encode_request(method, **params):
    return encode({"jsonrpc": "2.0", "id": next(_request_ids), "method": method, "params": params})


def build_message(text):
    return {"role": "ROLE_USER", "messageId": f"message-{next(_request_ids)}", "parts": [{"text": text}]}


async def run_concurrently(concurrency, total_count, operation):
    """Await `operation(index)` for each index below `total_count`, `concurrency` at a time."""
    indexes = iter(range(total_count))

    async def run_worker():
        for index in indexes:
            await operation(index)

    await asyncio.gather(*(run_worker() for _ in range(concurrency)))
    return total_count


async def send_message(session, url, text, **params):
    body = encode_request("SendMessage", message=build_message(text), **params)
    async with session.post(url, data=body) as response:
        return decode(await response.read())["result"]["task"]


async def submit_task(session, url, text):
    return await send_message(session, url, text, configuration={"returnImmediately": True})


def open_stream(session, url, script):
    return session.post(url, data=encode_request("SendStreamingMessage", message=build_message(script)))


def subscribe_to_task(session, url, task):
    return session.post(url, data=encode_request("SubscribeToTask", id=task["id"]))


async def read_data_lines(response):
    """Yield the SSE `data` values of each network read."""
    remainder = b""
    async for data in response.content.iter_any():
        *lines, remainder = (remainder + data).split(b"\n")
        yield [line[6:].rstrip(b"\r") for line in lines if line.startswith(b"data: ")]


async def read_chunk_batches(response):
    """Yield the new text chunks of each network read. The stream must end with the task completed.

    An update that replaces the artifact is not yielded, and must equal the chunks before it.
    """
    event = None
    received_chunks = []
    async for lines in read_data_lines(response):
        batch_start = len(received_chunks)
        for line in lines:
            event = decode(line)["result"]
            if update := event.get("artifactUpdate"):
                chunks = [part["text"] for part in update["artifact"]["parts"] if part["text"]]
                if received_chunks and not update.get("append"):
                    check_equal("".join(chunks), "".join(received_chunks))
                else:
                    received_chunks += chunks
        yield received_chunks[batch_start:]
    check_equal(event["statusUpdate"]["status"]["state"], "TASK_STATE_COMPLETED")


async def check_chunks(response, expected_chunks):
    check_equal([chunk async for batch in read_chunk_batches(response) for chunk in batch], expected_chunks)


async def read_latencies(response):
    """Return the milliseconds from write to arrival for each chunk of a script with the `timestamps` flag."""
    return [(monotonic_ns() - int(chunk)) / 1e6 async for batch in read_chunk_batches(response) for chunk in batch]


async def run_sends(session, url, call_count=800):
    async def run_call(index):
        text = f"Hello, number {index}"
        task = await send_message(session, url, text)
        check_equal(task["status"]["state"], "TASK_STATE_COMPLETED")
        check_equal(task["artifacts"][0]["parts"][0]["text"], text)

    return await run_concurrently(16, call_count, run_call)


async def run_streams(session, url, stream_count=20, chunk_count=200, interval=0):
    expected_chunks = build_expected_chunks(chunk_count)

    async def run_stream(_):
        async with open_stream(session, url, f"stream {chunk_count} {interval}") as response:
            await check_chunks(response, expected_chunks)

    return await run_concurrently(stream_count, stream_count, run_stream) * chunk_count


async def run_fan_out(session, url, subscriber_count=100, chunk_count=200):
    task = await submit_task(session, url, f"stream {chunk_count} 0 wait")
    expected_chunks = build_expected_chunks(chunk_count)
    responses = await asyncio.gather(*(subscribe_to_task(session, url, task) for _ in range(subscriber_count)))
    checks = [check_chunks(response, expected_chunks) for response in responses]
    await asyncio.gather(send_message(session, url, "start"), *checks)
    return subscriber_count * chunk_count


async def run_sse_streams(session, url, stream_count=1, chunk_count=20_000, interval=-1):
    expected_body = build_expected_text(chunk_count).encode()

    async def run_stream(_):
        async with session.get(f"{url}/events", params={"script": f"stream {chunk_count} {interval}"}) as response:
            check_equal(b"".join([b"".join(lines) async for lines in read_data_lines(response)]), expected_body)

    return await run_concurrently(stream_count, stream_count, run_stream) * chunk_count
