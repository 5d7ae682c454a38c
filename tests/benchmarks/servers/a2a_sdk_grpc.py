"""The official Python SDK over gRPC, with its memory store."""

import grpc
from a2a.server.request_handlers import GrpcHandler
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server

from tests.benchmarks.servers.a2a_sdk import create_request_handler


async def start_server(address):
    server = grpc.aio.server()
    add_A2AServiceServicer_to_server(GrpcHandler(create_request_handler()), server)
    server.add_insecure_port(address)
    await server.start()
    return server
