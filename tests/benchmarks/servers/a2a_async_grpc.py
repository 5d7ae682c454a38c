"""a2a_async over gRPC, with its default settings."""

from a2a_async import A2AServer
from tests.benchmarks.servers.a2a_async import agent


async def start_server(address):
    server = A2AServer(agent, grpc_address=address)
    await server.start_serving()
    return server
