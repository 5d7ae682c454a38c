"""Load generators for the gRPC servers. Like those of `workloads`, they verify every reply."""

from itertools import count

import grpc
from a2a.types import a2a_pb2, a2a_pb2_grpc

from tests.benchmarks.servers.script import build_expected_chunks
from tests.benchmarks.workloads import check_equal, run_concurrently

METADATA = (("a2a-version", "1.0"),)

_message_ids = count(1)


def open_channel(url):
    return grpc.aio.insecure_channel(url.removeprefix("http://"))


def build_request(text):
    message = {"role": "ROLE_USER", "message_id": f"message-{next(_message_ids)}", "parts": [{"text": text}]}
    return a2a_pb2.SendMessageRequest(message=message)


async def run_grpc_sends(_session, url, call_count=800):
    async def run_call(index):
        text = f"Hello, number {index}"
        task = (await stub.SendMessage(build_request(text), metadata=METADATA)).task
        check_equal((task.status.state, task.artifacts[0].parts[0].text), (a2a_pb2.TASK_STATE_COMPLETED, text))

    async with open_channel(url) as channel:
        stub = a2a_pb2_grpc.A2AServiceStub(channel)
        return await run_concurrently(16, call_count, run_call)


async def run_grpc_streams(_session, url, stream_count=20, chunk_count=200, interval=0):
    expected_chunks = build_expected_chunks(chunk_count)

    async def run_stream(_):
        call = stub.SendStreamingMessage(build_request(f"stream {chunk_count} {interval}"), metadata=METADATA)
        check_equal(await read_chunks(call), expected_chunks)

    async with open_channel(url) as channel:
        stub = a2a_pb2_grpc.A2AServiceStub(channel)
        return await run_concurrently(stream_count, stream_count, run_stream) * chunk_count


async def read_chunks(call):
    """Return the text chunks of a stream that completes. An update that replaces them must equal them."""
    received_chunks = []
    async for event in call:
        chunks = [part.text for part in event.artifact_update.artifact.parts if part.text]
        if chunks and received_chunks and not event.artifact_update.append:
            check_equal("".join(chunks), "".join(received_chunks))
        else:
            received_chunks += chunks
    check_equal(event.status_update.status.state, a2a_pb2.TASK_STATE_COMPLETED)
    return received_chunks
