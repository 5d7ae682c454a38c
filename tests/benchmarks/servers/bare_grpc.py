"""The limit for gRPC: grpc.aio handlers that send the same messages, with no task, store or checks."""

import grpc
from a2a.types.a2a_pb2 import TASK_STATE_COMPLETED, SendMessageRequest, SendMessageResponse, StreamResponse

from tests.benchmarks.servers.script import generate_chunks

IDS = {"task_id": "t" * 32, "context_id": "c" * 32}
COMPLETED = {"state": TASK_STATE_COMPLETED}


async def send_message(data, _context):
    message = SendMessageRequest.FromString(data).message
    artifact = {"artifact_id": "a", "parts": message.parts}
    task = {"id": IDS["task_id"], "status": COMPLETED, "artifacts": [artifact], "history": [message]}
    return SendMessageResponse(task=task).SerializeToString()


async def send_streaming_message(data, context):
    async for chunk in generate_chunks(SendMessageRequest.FromString(data).message.parts[0].text):
        update = {**IDS, "artifact": {"artifact_id": "a", "parts": [{"text": chunk}]}, "append": True}
        await context.write(StreamResponse(artifact_update=update).SerializeToString())
    await context.write(StreamResponse(status_update={**IDS, "status": COMPLETED}).SerializeToString())


async def start_server(address):
    handlers = {
        "SendMessage": grpc.unary_unary_rpc_method_handler(send_message),
        "SendStreamingMessage": grpc.unary_stream_rpc_method_handler(send_streaming_message),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("lf.a2a.v1.A2AService", handlers)])
    server.add_insecure_port(address)
    await server.start()
    return server
